"""Operators that join, cut and pick elements."""

import math
from itertools import accumulate, pairwise

import numpy as np

from codesign.base.numbers import ceil_div
from codesign.frontends.algebra import Value, indices
from codesign.frontends.onnx.elementwise import remainder
from codesign.frontends.onnx.node import Node, Translations, axes_within
from codesign.ir.kernels.base import require
from codesign.ir.kernels.functions import Select
from codesign.ir.kernels.layout import Concat, Pad


def concat(n: Node) -> Value:
    pieces = [piece for piece in n.every_input if piece.size] or [n.input()]
    axis = n.axis(pieces[0].rank, 1)
    if len(pieces) == 1:
        return pieces[0]
    order = max(pieces, key=lambda piece: piece.size).order
    joined = n.g.apply(Concat(order.index(axis)), *(piece.transposed(order) for piece in pieces))
    return joined.restored(order)


def _part(n: Node, x: Value, axis: int, taken: range) -> Value:
    return n.g.take(
        x, [taken if other == axis else range(size) for other, size in enumerate(x.shape)]
    )


def _split(n: Node) -> list[Value]:
    x = n.input()
    axis, count = n.axis(x.rank, 0), n.attribute("num_outputs", n.outputs)
    require(count == n.outputs, f"it has {n.outputs} outputs, not {count}")
    whole, each = x.shape[axis], ceil_div(x.shape[axis], count)
    sizes = n.integers("split", 1, [each] * (count - 1) + [whole - each * (count - 1)])
    require(sum(sizes) == whole and len(sizes) == count, f"cannot split {whole} into {count} so")
    return [_part(n, x, axis, range(*ends)) for ends in pairwise(accumulate(sizes, initial=0))]


def _slice(n: Node) -> Value:
    x, starts, ends = n.input(), n.integers("starts", 1), n.integers("ends", 2)
    axes = axes_within(n.integers("axes", 3, range(len(starts))), x.rank)
    positions = list(map(range, x.shape))
    steps = n.integers("steps", 4, [1] * len(axes))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        positions[axis] = positions[axis][max(start, -x.shape[axis]) : end : step]
    return n.g.take(x, positions)


def _pad(n: Node) -> Value:
    g, x, widths = n.g, n.input(), n.integers("pads", 1)
    axes = axes_within(n.integers("axes", 3, range(x.rank)), x.rank)
    require(len(widths) == 2 * len(axes), f"it must give {2 * len(axes)} pads")
    mode = n.choice("mode", "constant", "reflect", "edge", "wrap")
    value = (
        n.known(2).item() if (given := n.optional(2)) and given.size else n.attribute("value", 0.0)
    )
    before, after = [0] * x.rank, [0] * x.rank
    for axis, first, last in zip(axes, widths, widths[len(axes) :], strict=False):
        x = _part(n, x, axis, range(max(-first, 0), x.shape[axis] + min(last, 0)))
        before[axis], after[axis] = ends = max(first, 0), max(last, 0)
        if mode != "constant" and any(ends):
            own = indices(x.shape[axis] + sum(ends))[: x.shape[axis]]
            x = g.gather(x, axis, np.pad(own, ends, mode))  # type: ignore[call-overload]
    if mode != "constant" or not any(before + after):
        return x
    sides = (tuple(side[axis] for axis in x.order) for side in (before, after))
    kernel = Pad.filled(next(sides), next(sides), value if x.dtype == "float32" else int(value))
    return g.apply(kernel, x.transposed(x.order)).restored(x.order)


def _gather(n: Node) -> Value:
    x, picks = n.input(0), n.input(1)
    axis, known = n.axis(x.rank, 0), n.g.known(picks)
    if known is not None:
        size = x.shape[axis]
        require(bool(np.all((-size <= known) & (known < size))), f"an index is not within {size}")
        if not picks.rank:
            one = _part(n, x, axis, range(size)[int(known) :][:1])
            return n.g.reshape(one, x.shape[:axis] + x.shape[axis + 1 :])
    return n.g.gather(x, axis, picks)


def _gather_elements(n: Node) -> Value:
    g, x, picks = n.g, n.input(0), n.input(1)
    axis = n.axis(x.rank, 0)
    require(picks.rank == x.rank and x.size < 2**31, f"cannot index {x} with {picks}")
    points = np.unravel_index(indices(picks.size).reshape(picks.shape), picks.shape)
    firsts = np.ravel_multi_index([*points[:axis], 0 * points[axis], *points[axis + 1 :]], x.shape)
    steps = g.multiply(remainder(g, picks, x.shape[axis]), math.prod(x.shape[axis + 1 :]))
    return g.gather(g.reshape(x, [x.size]), 0, g.add(steps, g.constant(firsts, "int32")))


def _triangle(n: Node) -> Value:
    g, x = n.g, n.input()
    diagonal = int(n.known(1).item()) if n.optional(1) else 0
    rows, cols = (
        g.constant(indices(x.shape[-2])[:, None], "int32"),
        g.constant(indices(x.shape[-1]), "int32"),
    )
    sides = g.add(rows, diagonal), cols
    kept = g.binary("less_equal", *sides[:: 1 if n.attribute("upper", 1) else -1])
    return g.map(Select(), kept, x, g.constant(0, x.dtype))


OPERATORS: Translations = {
    "Concat": concat,
    "Split": _split,
    "Slice": _slice,
    "Pad": _pad,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "Trilu": _triangle,
}
