"""Resizing images, with the coordinates and the rounding of LiteRT's reference kernels."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.base.numbers import ceil_div
from codesign.frontends.algebra import Value, indices
from codesign.frontends.composites import floor_divide, interpolate, remainder
from codesign.frontends.tflite.numerics import round_away
from codesign.frontends.tflite.translator import REAL, Translation, Translations, Translator
from codesign.ir.dtypes import BYTES, limits
from codesign.ir.kernels.base import require
from codesign.ir.kernels.windows import Conv

_F32 = np.float32
_ONE = 2**10  # a pixel, in the coordinates of signed integers
_FACTORS = 1, 2, 4, 8, 16, 32
_MOST_REPEATS = 16  # of each pixel; beyond that a filter has too many taps to pay


class _Line(NamedTuple):
    """For each output along an axis, two inputs and their weights, which add up to `_ONE`."""

    taps: Array
    weights: Array


class _Upsample(NamedTuple):
    """An axis with `factor` outputs for each input. The first lies on its input, or else the
    `factor` outputs are centred on it."""

    outputs: int
    factor: int
    is_centred: bool

    @property
    def lead(self) -> int:
        """The outputs that lie before the first input."""
        return self.factor // 2 * self.is_centred


def _sizes(t: Translator) -> list[tuple[int, int, int]]:
    """Return each of the two axes, with its old size and its new one."""
    x, sizes = t.value(0), t.integers(1)
    require(x.rank == 4 and len(sizes) == 2, "it takes 4 axes, and a height and a width")
    require(min(sizes) > 0, "its result is empty")
    return [(axis, x.shape[axis], size) for axis, size in enumerate(sizes, 1)]


def _spans(t: Translator, old: int, new: int) -> tuple[int, int]:
    """Return lengths in the input and in the output that match."""
    is_aligned = t.operator.options["AlignCorners"] and new > 1
    return (old - 1, new - 1) if is_aligned else (old, new)


def _scaled_centres(t: Translator, old: int, new: int) -> Array:
    scale = np.divide(*np.array(_spans(t, old, new), _F32))
    offset = _F32(0.5 * t.operator.options["HalfPixelCenters"])
    return np.asarray((indices(new).astype(_F32) + offset) * scale)


def _nearest(t: Translator) -> Value:
    x, rounded = t.value(0), round_away if t.operator.options["AlignCorners"] else np.floor
    for axis, old, new in _sizes(t):
        x = _picked(t, x, axis, np.minimum(rounded(_scaled_centres(t, old, new)), old - 1))
    return x


def _picked(t: Translator, x: Value, axis: int, picks: Array) -> Value:
    is_same = np.array_equal(picks, np.arange(x.shape[axis]))
    return x if is_same else t.g.gather(x, axis, picks)


def _float_line(t: Translator, old: int, new: int) -> _Line:
    at = _scaled_centres(t, old, new) - _F32(0.5 * t.operator.options["HalfPixelCenters"])
    taps = np.array([np.maximum(np.floor(at), 0), np.minimum(np.ceil(at), old - 1)])
    return _Line(taps.astype(int), np.array([1 - (at - taps[0]), at - taps[0]]) * _ONE)


def _integer_line(t: Translator, old: int, new: int) -> _Line:
    inputs, outputs = _spans(t, old, new)
    step = (_ONE * inputs + outputs // 2) // outputs
    at = indices(new) * step + (step // 2 - _ONE // 2) * t.operator.options["HalfPixelCenters"]
    first = np.maximum(at, 0) // _ONE
    taps = np.minimum([first, (at + _ONE - 1) // _ONE], old - 1)
    return _Line(taps, np.array([_ONE - (at - _ONE * first), at - _ONE * first]))


def _bilinear(t: Translator) -> Value:
    g, x = t.g, t.value(0)
    line_of = _integer_line if x.dtype in ("int8", "int16") else _float_line
    lines = [line_of(t, old, new) for _, old, new in _sizes(t)]
    if x.dtype == "float32":
        for axis, (taps, weights) in enumerate(lines, 1):
            x = interpolate(g, x, axis, taps, weights / _ONE)
        return x
    # Floats are exact too, as long as the weights have few bits.
    if any(np.any(line.weights % (_ONE // 2**7)) for line in lines) and x.dtype == "uint8":
        return _in_floats(t, x, lines)
    lines = [_Line(taps, weights.astype(np.int64)) for taps, weights in lines]
    if all(np.all((taps[0] == taps[1]) | (weights[1] == 0)) for taps, weights in lines):
        return _picked(t, _picked(t, x, 1, lines[0].taps[0]), 2, lines[1].taps[0])
    down, across = map(_upsample, lines)
    if down and across and down.factor * across.factor <= _MOST_REPEATS:
        return _as_filter(t, x, (down, across))
    if down and across and x.dtype in BYTES:
        return _as_products(t, x, (down, across))
    return _in_integers(t, x, lines)


def _upsample(line: _Line) -> _Upsample | None:
    """Return the upsample by a power of two that puts every output where the line does, if any."""
    places, outputs = (line.taps * line.weights).sum(axis=0), line.taps.shape[1]
    for factor, is_centred in product(_FACTORS, (False, True)):
        halves = 2 * np.arange(outputs) - (factor - 1) * is_centred
        if np.array_equal(
            np.clip(halves * _ONE // (2 * factor), 0, line.taps.max() * _ONE), places
        ):
            return _Upsample(outputs, factor, is_centred)
    return None


def _as_filter(t: Translator, x: Value, axes: Sequence[_Upsample]) -> Value:
    """Return the result as a depthwise convolution of repeated pixels.

    To repeat each pixel `f` times and then average `f` neighbours is to interpolate. Where outputs
    are centred, they lie between two such averages.
    """
    boxes = [np.convolve([1] * (1 + axis.is_centred), [1] * axis.factor) for axis in axes]
    for number, (axis, box) in enumerate(zip(axes, boxes, strict=True), 1):
        places = np.arange(axis.outputs + len(box) - 1) - axis.lead
        x = _picked(t, x, number, np.clip(places // axis.factor, 0, x.shape[number] - 1))
    w = np.outer(*boxes)[:, :, None, None].repeat(x.shape[3], axis=3)
    sums = t.g.apply(Conv(groups=x.shape[3]), x, t.constant(w.astype(x.dtype), "weights"))
    return t.scaled(sums, 1 / w[..., 0].sum(), x.dtype, "away")


def _as_products(t: Translator, x: Value, axes: Sequence[_Upsample]) -> Value:
    """Return the result cell by cell. All outputs between four pixels are one matrix times those.

    A weight that no byte holds is shared among copies of its pixel.
    """
    g, (images, height, width, channels) = t.g, x.shape
    corners, matrices = [], []
    for axis, size in zip(axes, (height, width), strict=True):
        cells = np.arange(ceil_div(axis.outputs + axis.lead, axis.factor)) - axis.is_centred
        corners.append(np.clip(cells[:, None] + [0, 1], 0, size - 1))
        nearness = 2 * np.arange(axis.factor) + axis.is_centred
        matrices.append(
            np.transpose([2 * axis.factor - nearness, nearness]) // (2 - axis.is_centred)
        )
    matrix = np.kron(*matrices)
    copies = ceil_div(matrix.max(), limits("uint8")[1])
    shares = (matrix[:, :, None] + np.arange(copies)) // copies
    picks = (corners[0][:, None, :, None] * width + corners[1][:, None]).repeat(copies, axis=3)
    pixels = g.reshape(x, (images, height * width, channels))
    pixels = g.gather(pixels, 1, picks.reshape(-1, 4 * copies))
    sums = g.matmul(t.constant(shares.reshape(len(matrix), -1).astype(np.uint8), "weights"), pixels)
    (down, across), (rows, cols) = axes, map(len, corners)
    y = g.reshape(sums, (images * rows * cols, len(matrix), channels))
    y = t.scaled(y, 1 / matrix[0].sum(), x.dtype, "away")
    y = g.reshape(y, (images, rows, cols, down.factor, across.factor, channels))
    shape = images, rows * down.factor, cols * across.factor, channels
    kept = (range(axis.lead, axis.lead + axis.outputs) for axis in axes)
    whole = g.reshape(y.transposed((0, 1, 3, 2, 4, 5)), shape)
    return g.take(whole, [range(images), *kept, range(channels)])


def _in_integers(t: Translator, x: Value, lines: list[_Line]) -> Value:
    g, units = t.g, [int(np.gcd.reduce(line.weights, axis=None)) for line in lines]
    down, across = (_Line(taps, w // unit) for (taps, w), unit in zip(lines, units, strict=True))
    scale = math.prod(units) / _ONE**2
    columns = interpolate(g, g.cast(x, "int32"), 1, *down)
    if x.dtype in BYTES or scale >= 2**-14:
        return t.scaled(interpolate(g, columns, 2, *across), scale, x.dtype, "away")
    # The sums would pass 32 bits, so their lowest 10 go apart. Those can only break a tie.
    high, low = (
        interpolate(g, part(g, columns, _ONE), 2, *across) for part in (floor_divide, remainder)
    )
    whole = g.add(high, floor_divide(g, low, _ONE))
    doubled = g.add(g.add(whole, whole), g.unary("sign", remainder(g, low, _ONE)))
    return t.scaled(doubled, scale * _ONE / 2, x.dtype, "away")


def _in_floats(t: Translator, x: Value, lines: list[_Line]) -> Value:
    """Return the result for uint8, whose four float terms LiteRT adds in this order."""
    g, real, (down, across) = t.g, t.g.cast(x, "float32"), lines
    rows = [interpolate(g, real, 1, down.taps[[at]], down.weights[[at]] / _ONE) for at in (0, 1)]
    terms = (
        interpolate(g, row, 2, across.taps[[at]], across.weights[[at]] / _ONE)
        for at in (0, 1)
        for row in rows
    )
    return g.cast(g.add(reduce(g.add, terms), 0.5), x.dtype)


OPERATORS: Translations = {
    "RESIZE_NEAREST_NEIGHBOR": Translation(_nearest, REAL),
    "RESIZE_BILINEAR": Translation(_bilinear, REAL),
}
