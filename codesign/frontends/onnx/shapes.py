"""Constants, and operators that only give or change a shape."""

import math

import numpy as np

from codesign.frontends.algebra import Value, indices
from codesign.frontends.onnx.node import Node, Translations, axes_within
from codesign.frontends.onnx.tensors import narrowed
from codesign.ir.dtypes import MAX_RANK
from codesign.ir.kernels.base import require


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


def _tile(n: Node) -> Value:
    x, repeats = n.input(), _shape_input(n, 1)
    require(len(repeats) == x.rank, f"it must give {x.rank} repeats")
    for axis, (size, times) in enumerate(zip(x.shape, repeats, strict=True)):
        if times != 1:
            before, after = x.shape[:axis], x.shape[axis + 1 :]
            x = n.g.expand(n.g.reshape(x, (*before, 1, size, *after)), (times, size, *after))
            x = n.g.reshape(x, (*before, times * size, *after))
    return x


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
    "Tile": _tile,
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
}
