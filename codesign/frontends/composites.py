"""Operators that several formats have and no one kernel does, each spelt once."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, Literal, NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.base.numbers import ceil_div
from codesign.frontends.algebra import Algebra, Value, indices
from codesign.ir.dtypes import INTEGERS
from codesign.ir.kernels.base import require
from codesign.ir.kernels.functions import Select
from codesign.ir.kernels.layout import Pad
from codesign.ir.kernels.windows import Conv


class WindowAxis(NamedTuple):
    """How a window moves along an axis of `size` elements, which is padded `before` and `after`."""

    size: int
    taps: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def same_padding(self) -> int:
        """The padding, in all, with which there is one window for each stride."""
        return max((ceil_div(self.size, self.stride) - 1) * self.stride + self.span - self.size, 0)

    def padded_by(self, total: int, upper: bool) -> "WindowAxis":
        """Share out the padding. With `upper`, an odd element goes after."""
        before = total // 2 if upper else total - total // 2
        return self._replace(before=before, after=total - before)


def motion(axes: Sequence[WindowAxis]) -> dict[str, Any]:
    """Return the parameters of a kernel whose window moves so, down and across."""
    return {
        "strides": tuple(axis.stride for axis in axes),
        "dilations": tuple(axis.dilation for axis in axes),
        "padding": tuple(side for axis in axes for side in (axis.before, axis.after)),
    }


def transposed_conv(
    g: Algebra,
    kernel: Conv,
    operands: tuple[Value, Value],
    cropped: Sequence[tuple[WindowAxis, int]],
    finish: Callable[[Value], Value],
) -> Value:
    """Return a transposed convolution of images by weights `[channels, filters, down, across]`.

    It is a convolution with filters for each position within a stride, and then their interleaving,
    so no product is spent on the zeros that a stride stands for. `kernel` gives the groups and the
    zero points. `cropped` has each axis, with what is cut from the start of the whole result, and
    the size that is kept. `finish` gets the sums, whose channels are by group, position and filter.
    """
    (image, w), groups = operands, kernel.groups
    filters = w.shape[1]
    w = g.apply(Pad((0,) * 4, (0, 0, 1, 1), kernel.w_zero_point), w)  # taps that count as nothing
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
    y = finish(g.apply(replace(kernel, padding=tuple(padding)), image, w))
    batch, lines, pixels, _ = y.shape
    y = g.reshape(y, (batch, lines, pixels, groups, down, across, filters))
    y = y.transposed((0, 1, 4, 2, 5, 3, 6))
    y = g.reshape(y, (batch, lines * down, pixels * across, groups * filters))
    return g.take(y, [range(batch), *kept, range(groups * filters)])


def interpolate(g: Algebra, x: Value, axis: int, taps: Array, weights: Array) -> Value:
    """Return, for each `i` along the axis, the sum over `t` of `weights[t, i] * x[taps[t, i]]`.

    A tap beyond an edge reads the edge. The quantiser knows this spelling, and makes it a product.
    """
    weights = weights.reshape(*taps.shape, *[1] * (x.rank - axis - 1))
    terms = (
        g.multiply(g.gather(x, axis, tap), g.constant(weight, x.dtype))
        for tap, weight in zip(np.clip(taps, 0, x.shape[axis] - 1), weights, strict=True)
    )
    return reduce(g.add, terms)


def continued(
    g: Algebra,
    x: Value,
    axis: int,
    ends: tuple[int, int],
    mode: Literal["reflect", "symmetric", "edge", "wrap"],
) -> Value:
    """Return `x` padded along one axis with its own elements, as NumPy's `pad` does."""
    own = indices(x.shape[axis] + sum(ends))[: x.shape[axis]]
    return g.gather(x, axis, np.pad(own, ends, mode)) if any(ends) else x


def tile(g: Algebra, x: Value, repeats: Sequence[int]) -> Value:
    require(len(repeats) == x.rank, f"it must give {x.rank} repeats")
    for axis, (size, times) in enumerate(zip(x.shape, repeats, strict=True)):
        if times != 1:
            before, after = x.shape[:axis], x.shape[axis + 1 :]
            x = g.expand(g.reshape(x, (*before, 1, size, *after)), (times, size, *after))
            x = g.reshape(x, (*before, times * size, *after))
    return x


def remainder(g: Algebra, x: Value, y: Value | float, *, like_divisor: bool = True) -> Value:
    """Return what a division of integers leaves, with the sign of the divisor or else of `x`."""
    require(x.dtype in INTEGERS, "only integers are supported")
    rest = g.binary("subtract", x, g.multiply(g.binary("divide", x, y), y))
    if not like_divisor:
        return rest
    sign = g.unary("sign", y) if isinstance(y, Value) else math.copysign(1, y)
    return g.map(Select(), g.binary("less", g.multiply(rest, sign), 0), g.add(rest, y), rest)


def floor_divide(g: Algebra, x: Value, y: Value | float) -> Value:
    if x.dtype == "float32":
        return g.unary("floor", g.binary("divide", x, y))
    return g.binary("divide", g.binary("subtract", x, remainder(g, x, y)), y)


def parametric_relu(g: Algebra, x: Value, slopes: Value) -> Value:
    """The quantiser knows this spelling, and gives it an integer form."""
    return g.map(Select(), g.binary("less", x, 0), g.multiply(x, slopes), x)


def logical_not(g: Algebra, x: Value) -> Value:
    return g.binary("equal", x, 0)
