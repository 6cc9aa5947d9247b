"""Constants, and the operators that reshape, join, cut and pick elements."""

import math

import numpy as np

from codesign.base.numbers import ceil_div
from codesign.frontends.algebra import Value, indices
from codesign.frontends.composites import continued, remainder, tile
from codesign.frontends.onnx.model import narrowed
from codesign.frontends.onnx.node import Node, Translations, axes_within
from codesign.ir.dtypes import MAX_RANK
from codesign.ir.kernels.base import require
from codesign.ir.kernels.functions import Select
from codesign.ir.kernels.layout import Pad


def _sizes(n: Node, values: object) -> Value:
    array = np.array(values, np.int64)
    require(bool(np.all(array < 2**31)), "a size that is computed with must be below 2**31")
    return n.g.constant(array, "int32")


def _constant(n: Node) -> Value:
    for name in ("value_float", "value_floats", "value_int", "value_ints"):
        if name in n.attributes:
            array = narrowed(np.array(n.attribute(name), "int64" if "int" in name else "float32"))
            return n.g.constant(array, array.dtype.name)
    return _tensor(n.attribute("value"))


def _tensor(attribute: object) -> Value:
    require(isinstance(attribute, Value), "its value must be a tensor")
    assert isinstance(attribute, Value)
    return attribute


def _shape_input(n: Node, position: int) -> list[int]:
    shape = n.integers("shape", position)
    require(len(shape) <= MAX_RANK, f"{len(shape):,} axes is over the limit of {MAX_RANK}")
    return shape


def _filled(n: Node) -> Value:
    value = _tensor(n.attribute("value", n.g.constant(0, "float32")))
    return n.g.expand(n.g.reshape(value, ()), _shape_input(n, 0))


def _range(n: Node) -> Value:
    n.ignore("stash_type")
    start, limit, delta = (n.known(position).item() for position in range(3))
    steps = indices(max(math.ceil((limit - start) / delta), 0))
    return n.g.constant(start + steps * delta, n.input().dtype)


def _shape(n: Node) -> Value:
    shape = n.input().shape
    return _sizes(n, shape[n.attribute("start", 0) : n.attribute("end", len(shape))])


def _reshape(n: Node) -> Value:
    x, shape = n.input(), _shape_input(n, 1)
    if not n.attribute("allowzero", 0):
        shape = [x.shape[axis] if size == 0 else size for axis, size in enumerate(shape)]
    if shape.count(-1) == 1 and (rest := -math.prod(shape)) > 0 and x.size % rest == 0:
        shape[shape.index(-1)] = x.size // rest
    require(min(shape, default=0) >= 0, f"cannot reshape {x} to {shape}")
    return n.g.reshape(x, shape)


def _flatten(n: Node) -> Value:
    x, axis = n.input(), n.attribute("axis", 1)
    require(-x.rank <= axis <= x.rank, f"{x} has no axis {axis}")
    return n.g.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def _squeeze(n: Node) -> Value:
    x = n.input()
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    axes = axes_within(n.integers("axes", 1, ones), x.rank)
    return n.g.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


def _unsqueeze(n: Node) -> Value:
    shape, axes = list(n.input().shape), n.integers("axes", 1)
    require(len(axes) <= MAX_RANK, f"{len(axes):,} axes is over the limit of {MAX_RANK}")
    for axis in sorted(axes_within(axes, len(shape) + len(axes))):
        shape.insert(axis, 1)
    return n.g.reshape(n.input(), shape)


def _transpose(n: Node) -> Value:
    x = n.input()
    return x.transposed(n.integers("perm", default=range(x.rank)[::-1]))


def _depth_to_space(n: Node) -> Value:
    (batch, channels, height, width), side = n.input().shape, n.attribute("blocksize")
    depth = channels // side**2
    if n.choice("mode", "DCR", "CRD") == "DCR":
        split, order = (side, side, depth), (0, 3, 4, 1, 5, 2)
    else:
        split, order = (depth, side, side), (0, 1, 4, 2, 5, 3)
    x = n.g.reshape(n.input(), (batch, *split, height, width)).transposed(order)
    return n.g.reshape(x, (batch, depth, height * side, width * side))


def _space_to_depth(n: Node) -> Value:
    (batch, channels, height, width), side = n.input().shape, n.attribute("blocksize")
    order = (0, 3, 5, 1, 2, 4) if n.choice("mode", "DCR", "CRD") == "DCR" else (0, 1, 3, 5, 2, 4)
    x = n.g.reshape(n.input(), (batch, channels, height // side, side, width // side, side))
    shape = batch, channels * side**2, height // side, width // side
    return n.g.reshape(x.transposed(order), shape)


def concat(n: Node) -> Value:
    pieces = [piece for piece in n.every_input if piece.size] or [n.input()]
    return n.g.concat(pieces, n.axis(pieces[0].rank, 1))


def _split(n: Node) -> list[Value]:
    x = n.input()
    axis, count = n.axis(x.rank, 0), n.attribute("num_outputs", n.outputs)
    require(count == n.outputs, f"it has {n.outputs} outputs, not {count}")
    whole, each = x.shape[axis], ceil_div(x.shape[axis], count)
    sizes = n.integers("split", 1, [each] * (count - 1) + [whole - each * (count - 1)])
    require(sum(sizes) == whole and len(sizes) == count, f"cannot split {whole} into {count} so")
    return n.g.split(x, axis, sizes)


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
        x = n.g.take_along(x, axis, range(max(-first, 0), x.shape[axis] + min(last, 0)))
        before[axis], after[axis] = ends = max(first, 0), max(last, 0)
        if mode != "constant":
            x = continued(g, x, axis, ends, mode)  # type: ignore[arg-type]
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
            one = n.g.take_along(x, axis, range(size)[int(known) :][:1])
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
    rows = g.constant(indices(x.shape[-2])[:, None], "int32")
    cols = g.constant(indices(x.shape[-1]), "int32")
    sides = g.add(rows, diagonal), cols
    kept = g.binary("less_equal", *sides[:: 1 if n.attribute("upper", 1) else -1])
    return g.map(Select(), kept, x, g.constant(0, x.dtype))


OPERATORS: Translations = {
    "Constant": _constant,
    "ConstantOfShape": _filled,
    "Range": _range,
    "Shape": _shape,
    "Size": lambda n: _sizes(n, n.input().size),
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Transpose": _transpose,
    "Expand": lambda n: n.g.expand(n.input(), _shape_input(n, 1)),
    "Tile": lambda n: tile(n.g, n.input(), _shape_input(n, 1)),
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
    "Concat": concat,
    "Split": _split,
    "Slice": _slice,
    "Pad": _pad,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "Trilu": _triangle,
}
