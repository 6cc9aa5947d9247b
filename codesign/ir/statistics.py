"""What calibration learns of a float tensor, from which the quantiser takes its ranges.

A *range* is the greatest magnitude that the integers will hold. Magnitudes are counted in bins that
are a fixed share of their size, so one pass over the samples is enough, in any order.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from codesign.base.arrays import Array

PEAK = "peak"  # the greatest magnitude
TOP = "top"  # the same, of those elements that a softmax over the rows can notice
CLIP = "clip"  # the range at which bytes hold the tensor with the least squared error
OF_TENSOR = PEAK, TOP, CLIP
# These have a number for each position of the last axis.
EQUALISED = "equalised"  # `CLIP`, but less for the ordinary channels if a few others are huge
PARTS = "parts"  # `PEAK`, but less for the channels that are far smaller than all the others
MEAN = "mean"
OF_CHANNELS = EQUALISED, PARTS, MEAN

_UNNOTICED = 10  # below its row's greatest, an element's exponential is nothing in 15 bits
_RANGE_BITS = 7  # statistics are rounded to so few, so that the last bits of a float seldom matter
_SMALLEST_RANGE, _LARGEST_RANGE = 2.0**-20, 2.0**120
_BIN_SHIFT = 24 - _RANGE_BITS  # a bin is a float32's exponent, and its leading bits
_FINITE_BINS = 255 << (23 - _BIN_SHIFT)
_MOST_CLIPPED = 3 << (23 - _BIN_SHIFT)  # the bins of three octaves
_ENOUGH_ROWS = 64  # with fewer, a channel's peak says too little of other samples
_FAR_SMALLER = 16
_MARGIN = 1.5  # on the peak of only some channels, which other samples are likelier to pass


class Observed:
    """The statistics of one tensor. Elements that are not finite do not count."""

    def __init__(self) -> None:
        self._rows, self._top, self._has_negatives = 0, 0.0, False
        self._counts = np.zeros(_FINITE_BINS, np.int64)
        self._peaks: Array = np.zeros(1)
        self._sums: Array = np.zeros(1)

    def add(self, values: Array) -> None:
        """Count the values of some samples, which lie along the first axis."""
        rows = np.asarray(values, np.float32).reshape(
            -1, values.shape[-1] if values.ndim > 1 else 1
        )
        tops = rows.max(axis=1)
        noticed = np.append(tops, np.maximum(rows.min(axis=1), tops - _UNNOTICED))
        self._top = max(self._top, float(abs(noticed).max(where=np.isfinite(noticed), initial=0)))
        bins = (rows.ravel().view(np.uint32) & 0x7FFFFFFF) >> _BIN_SHIFT
        counts = np.bincount(bins, minlength=_FINITE_BINS)
        self._counts += counts[:_FINITE_BINS]
        if len(counts) > _FINITE_BINS:
            rows = np.where(np.isfinite(rows), rows, 0)
        least = rows.min(axis=0)
        self._has_negatives |= bool(least.min() < 0)
        self._peaks = np.maximum(self._peaks, np.maximum(rows.max(axis=0), -least))
        self._sums = self._sums + rows.sum(axis=0, dtype=np.float64)
        self._rows += len(rows)

    def take(self, name: str) -> Array:
        """Return the statistic of that name, as float32."""
        if name == MEAN:
            fraction, exponent = np.frexp(self._sums / max(self._rows, 1))
            kept = np.rint(np.ldexp(fraction, _RANGE_BITS))
            return np.asarray(np.ldexp(kept, exponent - _RANGE_BITS), np.float32)
        ranges: dict[str, Callable[[], Any]] = {
            PEAK: self._peaks.max,
            TOP: lambda: self._top,
            CLIP: self._clip,
            EQUALISED: self._equalised,
            PARTS: self._parts,
        }
        fraction, exponent = np.frexp(np.clip(ranges[name](), _SMALLEST_RANGE, _LARGEST_RANGE))
        kept = np.ceil(np.ldexp(fraction, _RANGE_BITS))
        return np.asarray(np.ldexp(kept, exponent - _RANGE_BITS), np.float32)

    def _clip(self) -> float:
        """Weigh the rounding of all elements against the saturation of the largest."""
        last = int(np.flatnonzero(self._counts).max(initial=0))
        first = max(last - _MOST_CLIPPED, 1)
        if last < first or last + 1 == _FINITE_BINS:
            return float(self._peaks.max())
        numbers = np.arange(first, last + 2, dtype=np.uint32)
        edges = (numbers << _BIN_SHIFT).view(np.float32).astype(np.float64)
        ranges, middles = edges[1:], (edges[1:] + edges[:-1]) / 2
        saturation = np.maximum(middles - ranges[:, None], 0) ** 2 @ self._counts[first : last + 1]
        steps = ranges / (127 if self._has_negatives else 255)
        rounding = steps**2 / 12 * self._counts[1:].sum()  # a zero is exact
        return float(min(ranges[(saturation + rounding).argmin()], self._peaks.max()))

    def _equalised(self) -> Array:
        """The reader's weights take over each channel's scale, and lose what the channel gains. So
        an ordinary channel moves only halfway to its own range, on a logarithmic scale."""
        whole, greatest = self._clip(), self._peaks.max()
        if self._rows < _ENOUGH_ROWS:
            return np.full(self._peaks.shape, whole)
        typical = max(np.median(self._peaks), greatest / 1024)
        least = 2 * np.sqrt(greatest * typical)
        return np.asarray(np.minimum(np.maximum(_MARGIN * self._peaks, least), whole))

    def _parts(self) -> Array:
        """The channels below the first wide gap share a range, since one alone may have been quiet
        in these samples by chance."""
        falling = np.sort(self._peaks)[::-1]
        below = falling[1:][falling[1:] * _FAR_SMALLER <= falling[:-1]]
        if self._rows < _ENOUGH_ROWS or not len(below) or not below[0]:
            return np.full(self._peaks.shape, falling[0])
        return np.asarray(np.where(self._peaks <= below[0], _MARGIN * below[0], falling[0]))
