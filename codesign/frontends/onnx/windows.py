"""Convolutions and pools, along one axis or two."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from codesign.base.numbers import ceil_div
from codesign.frontends.algebra import Algebra, Value, indices
from codesign.frontends.onnx.node import Node, Translations
from codesign.ir.kernels.base import require
from codesign.ir.kernels.layout import Pad
from codesign.ir.kernels.windows import Conv, Pool


class _Axis(NamedTuple):
    size: int
    taps: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def padded_by(self, total: int, upper: bool) -> "_Axis":
        before = total // 2 if upper else total - total // 2
        return self._replace(before=before, after=total - before)


def _axes(n: Node, x: Value, taps: Sequence[int]) -> list[_Axis]:
    """With the padding as it is written; a line is an image of height 1."""
    count = x.rank - 2
    require(count in (1, 2), f"only 1-D and 2-D windows are supported, and this is on {x}")
    ones, pads = [1] * count, n.integers("pads", default=[0, 0] * count)
    motion = n.integers("strides", default=ones), n.integers("dilations", default=ones)
    fits = len(pads) == 2 * count and all(len(each) == count for each in (taps, *motion))
    require(fits, f"its window, strides, dilations and pads must be for {count} axes")
    require(
        min(*taps, *motion[0], *motion[1]) > 0, "its window, strides and dilations must be positive"
    )
    axes = list(map(_Axis, x.shape[2:], taps, *motion, pads[:count], pads[count:]))
    return [_Axis(1, 1)] * (2 - count) + axes


def _auto_pad(n: Node) -> str:
    return n.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "") or "NOTSET"


def _sliding(n: Node, x: Value, taps: Sequence[int]) -> list[_Axis]:
    axes, mode = _axes(n, x, taps), _auto_pad(n)
    if mode == "NOTSET":
        return axes
    reaches = ((ceil_div(a.size, a.stride) - 1) * a.stride + a.span - a.size for a in axes)
    totals = (max(reach, 0) * (mode != "VALID") for reach in reaches)
    return [a.padded_by(total, mode == "SAME_UPPER") for a, total in zip(axes, totals, strict=True)]


def _motion(axes: Sequence[_Axis]) -> dict[str, Any]:
    return {
        "strides": tuple(axis.stride for axis in axes),
        "dilations": tuple(axis.dilation for axis in axes),
        "padding": tuple(side for axis in axes for side in (axis.before, axis.after)),
    }


def _planar(g: Algebra, x: Value) -> Value:
    return g.reshape(x, (*x.shape[:2], *[1] * (4 - x.rank), *x.shape[2:]))


def _image(g: Algebra, x: Value) -> Value:
    return _planar(g, x).transposed((0, 2, 3, 1))


def _channels_first(g: Algebra, image: Value, rank: int) -> Value:
    x = image.transposed((0, 3, 1, 2))
    return g.reshape(x, (*x.shape[:2], *x.shape[6 - rank :]))


def conv(n: Node, **zero_points: int) -> Value:
    g, x, w = n.g, n.input(0), n.input(1)
    n.ignore("kernel_shape")
    motion = _motion(_sliding(n, x, w.shape[2:]))
    kernel = Conv(groups=n.attribute("group", 1), **motion, **zero_points)  # type: ignore[arg-type]
    result = g.apply(kernel, _image(g, x), _planar(g, w).transposed((2, 3, 1, 0)))
    result = g.add(result, bias) if (bias := n.optional(2)) else result
    return _channels_first(g, result, x.rank)


def _cropped(n: Node, x: Value, w: Value) -> list[tuple[_Axis, int]]:
    """Each axis, with what is cut from the start of the whole result, and what is left of that."""
    axes, mode, missing = _axes(n, x, w.shape[2:]), _auto_pad(n), 4 - x.rank
    extra = [0] * missing + n.integers("output_padding", default=[0] * (x.rank - 2))
    whole = [(a.size - 1) * a.stride + a.span + more for a, more in zip(axes, extra, strict=True)]
    sizes = [1, *n.integers("output_shape", default=[])[2 - x.rank :]][-2:]
    if "output_shape" not in n.attributes:
        if not mode.startswith("SAME"):
            return [(a, size - a.before - a.after) for a, size in zip(axes, whole, strict=True)]
        sizes = [axis.size * axis.stride for axis in axes]
    return [
        (axis.padded_by(max(full - size, 0), mode == "SAME_UPPER"), size)
        for axis, full, size in zip(axes, whole, sizes, strict=True)
    ]


def conv_transpose(n: Node) -> Value:
    """A convolution with filters for each position within a stride, and then their interleaving.
    So no product is spent on the zeros that a strided one stands for."""
    g, x, w, groups = n.g, n.input(0), n.input(1), n.attribute("group", 1)
    n.ignore("kernel_shape")
    cropped, filters = _cropped(n, x, w), w.shape[1]
    w = g.apply(Pad((0,) * 4, (0, 0, 1, 1), 0.0), _planar(g, w))  # taps that count as nothing
    padding, kept = [], []
    for position, (axis, size) in zip((2, 4), cropped, strict=True):
        taps = ceil_div(axis.span, axis.stride)
        places = indices(taps * axis.stride).reshape(taps, axis.stride)[::-1]
        real = (places % axis.dilation == 0) & (places < axis.span)
        w = g.gather(w, position, np.where(real, places // axis.dilation, axis.taps))
        before = max(taps - 1 - axis.before // axis.stride, 0)
        padding += [before, max((axis.before + size - 1) // axis.stride - axis.size + 1, 0)]
        kept.append(range(first := axis.before + (before - taps + 1) * axis.stride, first + size))
    channels, _, height, down, width, across = w.shape
    w = g.reshape(w, (groups, channels // groups, *w.shape[1:])).transposed((3, 5, 1, 0, 4, 6, 2))
    w = g.reshape(w, (height, width, channels // groups, groups * down * across * filters))
    y = g.apply(Conv(groups=groups, padding=tuple(padding)), _image(g, x), w)
    phases = groups, down, across, filters
    if bias := n.optional(2):
        y = g.add(
            y, g.reshape(g.expand(g.reshape(bias, (groups, 1, 1, filters)), phases), y.shape[3:])
        )
    batch, lines, pixels, _ = y.shape
    y = g.reshape(y, (batch, lines, pixels, *phases)).transposed((0, 1, 4, 2, 5, 3, 6))
    y = g.reshape(y, (batch, lines * down, pixels * across, groups * filters))
    return _channels_first(g, g.take(y, [range(batch), *kept, range(groups * filters)]), x.rank)


def _outputs(axis: _Axis, ceil: bool) -> int:
    room = axis.size + axis.before + axis.after - axis.span
    count = (ceil_div(room, axis.stride) if ceil else room // axis.stride) + 1
    require(count > 0, f"a window of {axis.span} does not fit a size of {axis.size}")
    return count - int(ceil and (count - 1) * axis.stride >= axis.size + axis.before)


def pool(mode: str, n: Node) -> Value:
    g, x = n.g, n.input()
    n.ignore("storage_order")
    axes = _sliding(n, x, n.integers("kernel_shape"))
    counts = [
        _outputs(axis, n.attribute("ceil_mode", 0) and _auto_pad(n) == "NOTSET") for axis in axes
    ]
    reached = [
        a._replace(after=max((count - 1) * a.stride + a.span - a.size - a.before, 0))
        for a, count in zip(axes, counts, strict=True)
    ]
    with_padding = n.attribute("count_include_pad", 0) and any(_motion(axes)["padding"])
    size = tuple(axis.taps for axis in axes)
    kernel = Pool(mode="sum" if with_padding else mode, size=size, **_motion(reached))
    result = g.apply(kernel, _image(g, x))
    if with_padding:  # which does not go for what `ceil_mode` adds to it
        down, across = map(_taps_within, axes, counts)
        if down[-1] * across[-1] == math.prod(size):
            result = g.multiply(result, 1 / math.prod(size))
        else:
            for counted in (down[:, None, None], across[:, None]):
                result = g.multiply(result, g.constant(1 / counted, "float32"))
    return _channels_first(g, result, x.rank)


def _taps_within(axis: _Axis, outputs: int) -> Any:
    room = axis.size + axis.before + axis.after - indices(outputs) * axis.stride
    return np.minimum(ceil_div(room, axis.dilation), axis.taps)


def global_pool(mode: str, n: Node) -> Value:
    return n.g.reduce(mode, n.input(), range(2, n.input().rank))


def _lp_pool(summed: Any, n: Node) -> Value:
    g, power = n.g, n.attribute("p", 2)
    powers = g.binary("power", g.unary("abs", n.input()), power)
    return g.binary("power", summed("sum", n.on(powers)), 1 / power)


OPERATORS: Translations = {
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "MaxPool": partial(pool, "max"),
    "AveragePool": partial(pool, "average"),
    "LpPool": partial(_lp_pool, pool),
    "GlobalMaxPool": partial(global_pool, "max"),
    "GlobalAveragePool": partial(global_pool, "average"),
    "GlobalLpPool": partial(_lp_pool, global_pool),
}
