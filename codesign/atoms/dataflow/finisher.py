"""Adding finishes to a layer, while following the true bounds of each of its channels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from codesign.atoms.dataflow.layer import (
    Bounds,
    Layer,
    Levels,
    Limit,
    MeanOfInside,
    Offset,
    Scale,
    Table,
)
from codesign.base.arrays import Array
from codesign.ir.dtypes import limits
from codesign.ir.fixed_point import inverse_parts, rescale
from codesign.ir.kernels.arithmetic import Clamp, FineBias, Relu
from codesign.ir.kernels.base import require
from codesign.ir.kernels.coding import Threshold

MOST_THRESHOLDS = 255  # enough for every level of a byte
MOST_PADDED_TAPS = 31  # along each axis of a mean


class Finisher:
    """`ends` has two rows: the least and the greatest value that each channel can have so far.

    Every finish but a table keeps the order of its values, so it need only be applied to those.
    """

    def __init__(self, layer: Layer) -> None:
        self._layer, self._has_wrapped = layer, False
        self.ends: Array = np.repeat(np.array(layer.x)[:, None], layer.channels, axis=1)

    def reaching(self, ends: Array, dtype: str = "int32") -> Bounds:
        """Take new ends, and return their bounds once they have wrapped into a type."""
        low, high = limits(dtype)
        if ends.min() < low or ends.max() > high:
            self._has_wrapped, ends = True, np.broadcast_to([[low], [high]], ends.shape)
        self.ends = ends.astype(np.int64)
        return Bounds.of(ends)

    def offset(self, values: Array, dtype: str, *, is_fine: bool = False) -> None:
        """Add a constant to each channel. A plain sum takes it for nothing, as its start."""
        layer, given = self._layer, self._layer.output.bounds
        is_plain_sum = not (layer.finishes or layer.is_maximum or self._has_wrapped)
        ends = FineBias().evaluate(self.ends, values)[0] if is_fine else self.ends + values
        gives = self.reaching(ends, dtype)
        if is_plain_sum and not is_fine:
            layer.start, layer.sums = layer.start + values, gives
        else:
            layer.finishes.append(Offset(given, gives, (values,), is_fine))

    def scale(
        self, scale: Sequence[Array | int], rounding: str, zero_point: int, within: tuple[int, int]
    ) -> None:
        """Requantise by a multiplier and a shift, and saturate `within` some bounds."""
        layer, given = self._layer, self._layer.output.bounds
        multiplier, shift = (np.broadcast_to(each, layer.channels) for each in scale)
        ends = rescale(self.ends, multiplier, shift, rounding) + zero_point
        gives = self.reaching(np.clip(ends, *within))
        layer.finishes.append(Scale(given, gives, (multiplier, shift), rounding, zero_point))

    def mean_of_inside(self) -> None:
        """Divide a window's sum by the number of its taps that lie in the image."""
        layer, window = self._layer, self._layer.window
        is_small = max(window.down.taps, window.across.taps) <= MOST_PADDED_TAPS
        require(is_small, f"a padded mean has at most {MOST_PADDED_TAPS} taps along an axis")
        scales = np.array([inverse_parts(max(count, 1)) for count in window.inside_counts.tolist()])
        gives = self.reaching(np.repeat(np.array(layer.x)[:, None], layer.channels, axis=1))
        layer.finishes.append(MeanOfInside(layer.sums, gives, tuple(scales.T), "away", 0))

    def clamp(self, kernel: Clamp | Relu) -> None:
        finishes, given = self._layer.finishes, self._layer.output.bounds
        gives = self.reaching(kernel.evaluate(self.ends.astype(np.int32))[0])
        if finishes and isinstance(finishes[-1], Scale | Limit):
            finishes[-1] = replace(finishes[-1], gives=gives)
        elif gives != given:
            finishes.append(Limit(given, gives, ()))

    def look_up(self, entries: Array) -> None:
        layer, given = self._layer, self._layer.output.bounds
        gives = self.reaching(np.repeat([[entries.min()], [entries.max()]], layer.channels, axis=1))
        layer.finishes.append(Table(given, gives, (), entries))

    def count_levels(self, kernel: Threshold, rows: Array) -> None:
        layer, given = self._layer, self._layer.output.bounds
        require(rows.shape[1] <= MOST_THRESHOLDS, f"it has over {MOST_THRESHOLDS} thresholds")
        require(layer.channels % len(rows) == 0, "its thresholds are not the same for every pixel")
        rows = np.tile(rows, (layer.channels // len(rows), 1)).clip(given.low, given.high + 1)
        gives = self.reaching(kernel.evaluate(self.ends, rows)[0])
        layer.finishes.append(Levels(given, gives, tuple(rows.T), kernel.first, kernel.stride))
