"""Quantised operators. Each is read as its float one between `Decode` and `Encode`, which is what
the QDQ form says outright; `quantize.integers` then finds the integer form of both."""

from collections.abc import Callable
from functools import partial

import numpy as np

from codesign.base.arrays import not_finite
from codesign.frontends.algebra import Algebra, Value, indices
from codesign.frontends.onnx import elementwise, layout, products, reductions, windows
from codesign.frontends.onnx.model import NIBBLES, stored_type
from codesign.frontends.onnx.node import Node, Translations
from codesign.ir.dtypes import BYTES, limits
from codesign.ir.kernels.arithmetic import Clamp, Matmul
from codesign.ir.kernels.base import require
from codesign.ir.kernels.coding import Decode, Encode

_Float = Callable[[Node], Value | list[Value]]


def _aligned(g: Algebra, given: Value, x: Value, axis: int, block: int = 0) -> Value:
    """A scale or a zero point, so that it broadcasts against `x`."""
    if given.size == 1:
        return g.reshape(given, ())
    require(-x.rank <= axis < x.rank, f"{x} has no axis {axis}")
    if block:
        return g.gather(given, axis % x.rank, indices(x.shape[axis]) // block)
    return g.reshape(given, given.shape + (1,) * (x.rank - 1 - axis % x.rank) * (given.rank == 1))


def _single(g: Algebra, zero: Value | None) -> int | None:
    """The zero point, if it is one constant for all."""
    known = np.zeros(1) if zero is None else g.known(zero)
    return None if known is None or known.min() != known.max() else int(known.min())


def _scale(g: Algebra, scale: Value, x: Value, axis: int, block: int) -> Value:
    known = g.known(scale)
    if known is not None:
        label = g.draft.nodes[scale.tensor].label
        require(not (found := not_finite(known)), f"the scale {label!r} has {found}")
        require(bool(np.all(known > 0)), "a scale is not positive")
    return _aligned(g, scale, x, axis, block)


def _less(g: Algebra, x: Value, zero: Value, axis: int, block: int = 0) -> Value:
    wide = "int16" if x.dtype in BYTES else "int32"
    return g.binary("subtract", g.cast(x, wide), g.cast(_aligned(g, zero, x, axis, block), wide))


def _decoded(
    g: Algebra, x: Value, scale: Value, zero: Value | None, axis: int = 1, block: int = 0
) -> Value:
    if (single := _single(g, zero)) is None and zero:
        x = _less(g, x, zero, axis, block)
    return g.map(Decode(single or 0), x, _scale(g, scale, x, axis, block))


def _encoded(
    g: Algebra,
    x: Value,
    scale: Value,
    zero: Value | None,
    dtype: str,
    axis: int = 1,
    block: int = 0,
    bounds: tuple[int, int] | None = None,
) -> Value:
    step, dtype = _scale(g, scale, x, axis, block), zero.dtype if zero else dtype
    if (single := _single(g, zero)) is not None or zero is None:
        return g.map(Encode(dtype, single or 0, *bounds or ()), x, step)
    steps = g.unary("round", g.binary("divide", x, step))
    moved = g.add(steps, g.cast(_aligned(g, zero, x, axis, block), "float32"))
    return g.cast(g.map(Clamp(*map(float, bounds or limits(dtype))), moved), dtype)


def _quantize(n: Node) -> Value:
    n.ignore("saturate", "precision")
    number, x = n.attribute("output_dtype", 0) or 2, n.g.cast(n.input(), "float32")
    along = n.attribute("axis", 1), n.attribute("block_size", 0)
    bounds = n.bounds[2] if n.optional(2) else NIBBLES.get(number)
    return _encoded(n.g, x, n.input(1), n.optional(2), stored_type(number), *along, bounds)


def _dequantize(n: Node) -> Value:
    n.ignore("output_dtype")
    along = n.attribute("axis", 1), n.attribute("block_size", 0)
    return _decoded(n.g, n.input(), n.input(1), n.optional(2), *along)


def _dynamic(n: Node) -> list[Value]:
    g, x = n.g, n.input()
    low, high = (g.reshape(g.reduce(mode, x, range(x.rank)), ()) for mode in ("min", "max"))
    low, high = g.map(Clamp(high=0.0), low), g.map(Clamp(low=0.0), high)
    scale = g.binary("divide", g.binary("subtract", high, low), 255)
    scale = g.add(scale, g.cast(g.binary("equal", high, low), "float32"))  # 1 for all zeros
    zero = _encoded(g, g.unary("negate", low), scale, None, "uint8")
    return [_encoded(g, x, scale, zero, "uint8"), scale, zero]


def _operand(n: Node, first: int, axis: int = 1) -> Value:
    """The float tensor that three inputs stand for."""
    return _decoded(n.g, n.input(first), n.input(first + 1), n.optional(first + 2), axis)


def _result(n: Node, y: Value | list[Value], first: int, dtype: str) -> Value:
    assert isinstance(y, Value)
    return _encoded(n.g, y, n.input(first), n.optional(first + 1), dtype)


def _bias(n: Node, position: int, factor: float = 1.0) -> Value | None:
    if (bias := n.optional(position)) is None:
        return None
    step = n.g.multiply(n.g.multiply(n.g.reshape(n.input(1), ()), n.input(4)), factor)
    return _decoded(n.g, bias, step, None, -1)


def _conv(n: Node) -> Value:
    y = windows.conv(n.on(_operand(n, 0), _operand(n, 3, 0), _bias(n, 8)))
    return _result(n, y, 6, n.input().dtype)


def _matmul(n: Node) -> Value:
    y = products.matmul(n.on(_operand(n, 0, -2), _operand(n, 3, -1)))
    return _result(n, y, 6, n.input().dtype)


def _gemm(n: Node) -> Value:
    w = _operand(n, 3, 0 if n.attribute("transB", 0) else 1)
    y = products.gemm(n.on(_operand(n, 0), w, _bias(n, 6, n.attribute("alpha", 1.0))))
    return _result(n, y, 7, n.input().dtype) if n.optional(7) else y


def _binary(function: _Float, n: Node) -> Value:
    return _result(n, function(n.on(_operand(n, 0), _operand(n, 3))), 6, n.input().dtype)


def _unary(function: _Float, n: Node) -> Value:
    x = _operand(n, 0)
    last = n.attribute("channels_last", 0)
    order = [0, x.rank - 1, *range(1, x.rank - 1)] if last else list(range(x.rank))
    y = function(n.on(x.transposed(order), opset=n.attribute("opset", n.opset)))
    return _result(n, y.restored(order) if last and isinstance(y, Value) else y, 3, n.input().dtype)


def _concat(n: Node) -> Value:
    pieces = (_operand(n, first) for first in range(2, len(n.inputs), 3))
    return _result(n, layout.concat(n.on(*pieces)), 0, n.input(2).dtype)


def _where(n: Node) -> Value:
    chosen = elementwise.OPERATORS["Where"](n.on(n.input(), _operand(n, 1), _operand(n, 4)))
    return _result(n, chosen, 7, n.input(1).dtype)


def _integer_product(product: Callable[..., Value], w_axis: int, n: Node) -> Value:
    """A zero point of `x` that comes at run time is taken off afterwards, so that the product
    itself stays one of bytes."""
    g, x, w, x_zero, w_zero = n.g, n.input(0), n.input(1), n.optional(2), n.optional(3)
    if (w_single := _single(g, w_zero)) is None and w_zero:
        w = _less(g, w, w_zero, w_axis)
    x_single = _single(g, x_zero)
    if x_single is None and x_zero and (x_zero.size > 1 or not w_axis):
        x, x_single = _less(g, x, x_zero, -2), 0
    if x.dtype == "int16" or w.dtype == "int16":
        x, w = g.cast(x, "int16"), g.cast(w, "int16")
    sums = product(n.on(x, w), x_zero_point=x_single or 0, w_zero_point=w_single or 0)
    if x_single is not None or x_zero is None:
        return sums
    columns = g.reduce("sum", g.binary("subtract", g.cast(w, "int32"), w_single or 0), [w.rank - 2])
    columns = g.reshape(columns, w.shape[-1:]) if w.rank == 2 else columns
    return g.binary("subtract", sums, g.multiply(columns, g.cast(g.reshape(x_zero, ()), "int32")))


def _integer_matmul(n: Node, **zero_points: int) -> Value:
    return n.g.matmul(n.input(0), n.input(1), Matmul(**zero_points))


_FLOAT = elementwise.OPERATORS
_CONTRIBUTED: Translations = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "QGemm": _gemm,
    "QLinearAdd": partial(_binary, _FLOAT["Add"]),
    "QLinearMul": partial(_binary, _FLOAT["Mul"]),
    "QLinearAveragePool": partial(_unary, partial(windows.pool, "average")),
    "QLinearGlobalAveragePool": partial(_unary, partial(windows.global_pool, "average")),
    "QLinearConcat": _concat,
    "QLinearLeakyRelu": partial(_unary, _FLOAT["LeakyRelu"]),
    "QLinearSigmoid": partial(_unary, _FLOAT["Sigmoid"]),
    "QLinearSoftmax": partial(_unary, reductions.softmax),
    "QLinearWhere": _where,
}
OPERATORS: Translations = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _dynamic,
    "QLinearConv": _conv,
    "QLinearMatMul": _matmul,
    "ConvInteger": partial(_integer_product, windows.conv, 0),
    "MatMulInteger": partial(_integer_product, _integer_matmul, -1),
    **{f"com.microsoft.{name}": how for name, how in _CONTRIBUTED.items()},
}
