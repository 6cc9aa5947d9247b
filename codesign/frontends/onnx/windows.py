"""Convolutions and pools, along one axis or two."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from codesign.base.numbers import ceil_div
from codesign.frontends.algebra import Algebra, Value, indices
from codesign.frontends.composites import WindowAxis, motion, transposed_conv
from codesign.frontends.onnx.node import Node, Translations
from codesign.ir.kernels.base import require
from codesign.ir.kernels.windows import Conv, Pool


def _axes(n: Node, x: Value, taps: Sequence[int]) -> list[WindowAxis]:
    """With the padding as it is written; a line is an image of height 1."""
    count = x.rank - 2
    require(count in (1, 2), f"only 1-D and 2-D windows are supported, and this is on {x}")
    ones, pads = [1] * count, n.integers("pads", default=[0, 0] * count)
    steps = n.integers("strides", default=ones), n.integers("dilations", default=ones)
    fits = len(pads) == 2 * count and all(len(each) == count for each in (taps, *steps))
    require(fits, f"its window, strides, dilations and pads must be for {count} axes")
    require(
        min(*taps, *steps[0], *steps[1]) > 0, "its window, strides and dilations must be positive"
    )
    axes = list(map(WindowAxis, x.shape[2:], taps, *steps, pads[:count], pads[count:]))
    return [WindowAxis(1, 1)] * (2 - count) + axes


def _auto_pad(n: Node) -> str:
    return n.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "") or "NOTSET"


def _sliding(n: Node, x: Value, taps: Sequence[int]) -> list[WindowAxis]:
    axes, mode = _axes(n, x, taps), _auto_pad(n)
    if mode == "NOTSET":
        return axes
    return [a.padded_by(a.same_padding * (mode != "VALID"), mode == "SAME_UPPER") for a in axes]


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
    window: dict[str, Any] = motion(_sliding(n, x, w.shape[2:])) | zero_points
    kernel = Conv(groups=n.attribute("group", 1), **window)
    result = g.apply(kernel, _image(g, x), _planar(g, w).transposed((2, 3, 1, 0)))
    result = g.add(result, bias) if (bias := n.optional(2)) else result
    return _channels_first(g, result, x.rank)


def _cropped(n: Node, x: Value, w: Value) -> list[tuple[WindowAxis, int]]:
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
    g, x, w, groups = n.g, n.input(0), n.input(1), n.attribute("group", 1)
    n.ignore("kernel_shape")

    def biased(sums: Value) -> Value:
        if (bias := n.optional(2)) is None:
            return sums
        by_position = groups, sums.shape[3] // bias.size, w.shape[1]
        rows = g.expand(g.reshape(bias, (groups, 1, w.shape[1])), by_position)
        return g.add(sums, g.reshape(rows, sums.shape[3:]))

    cropped = _cropped(n, x, w)
    y = transposed_conv(g, Conv(groups=groups), (_image(g, x), _planar(g, w)), cropped, biased)
    return _channels_first(g, y, x.rank)


def _outputs(axis: WindowAxis, ceil: bool) -> int:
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
    with_padding = n.attribute("count_include_pad", 0) and any(motion(axes)["padding"])
    size = tuple(axis.taps for axis in axes)
    kernel = Pool(mode="sum" if with_padding else mode, size=size, **motion(reached))
    result = g.apply(kernel, _image(g, x))
    if with_padding:  # which does not go for what `ceil_mode` adds to it
        down, across = map(_taps_within, axes, counts)
        if down[-1] * across[-1] == math.prod(size):
            result = g.multiply(result, 1 / math.prod(size))
        else:
            for counted in (down[:, None, None], across[:, None]):
                result = g.multiply(result, g.constant(1 / counted, "float32"))
    return _channels_first(g, result, x.rank)


def _taps_within(axis: WindowAxis, outputs: int) -> Any:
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
