"""Reductions and softmax."""

import math
from collections.abc import Callable
from functools import partial

from codesign.frontends.algebra import Algebra, Value
from codesign.frontends.onnx.node import Node, Translations, axes_within
from codesign.ir.dtypes import INTEGERS
from codesign.ir.kernels.rows import Softmax
from codesign.ir.kernels.windows import Pool


def _mean(g: Algebra, x: Value, axes: list[int]) -> Value:
    if x.dtype not in INTEGERS:
        return g.reduce("average", x, axes)
    return g.binary("divide", g.reduce("sum", x, axes), math.prod(x.shape[axis] for axis in axes))


def _log_sum_exp(g: Algebra, x: Value, axes: list[int]) -> Value:
    top = g.reduce("max", x, axes)
    total = g.reduce("sum", g.unary("exp", g.binary("subtract", x, top)), axes)
    return g.add(g.unary("log", total), top)


def _squares(g: Algebra, x: Value, axes: list[int]) -> Value:
    return g.reduce("sum", g.multiply(x, x), axes)


_REDUCTIONS: dict[str, Callable[[Algebra, Value, list[int]], Value]] = {
    "Sum": lambda g, x, axes: g.reduce("sum", x, axes),
    "Max": lambda g, x, axes: g.reduce("max", x, axes),
    "Min": lambda g, x, axes: g.reduce("min", x, axes),
    "Prod": lambda g, x, axes: g.reduce("product", x, axes),
    "Mean": _mean,
    "L1": lambda g, x, axes: g.reduce("sum", g.unary("abs", x), axes),
    "L2": lambda g, x, axes: g.unary("sqrt", _squares(g, x, axes)),
    "SumSquare": _squares,
    "LogSum": lambda g, x, axes: g.unary("log", g.reduce("sum", x, axes)),
    "LogSumExp": _log_sum_exp,
}


def _finished(n: Node, result: Value, axes: list[int]) -> Value:
    if n.attribute("keepdims", 1):
        return result
    return n.g.reshape(result, [size for axis, size in enumerate(result.shape) if axis not in axes])


def reduce(name: str, n: Node) -> Value:
    x = n.input()
    axes = axes_within(n.integers("axes", 1, []), x.rank)
    if not n.attribute("noop_with_empty_axes", 0):
        axes = axes or list(range(x.rank))
    return _finished(n, n.g.cast(_REDUCTIONS[name](n.g, x, axes), x.dtype), axes)


def _position(mode: str, n: Node) -> Value:
    g, x = n.g, n.input()
    axis = n.axis(x.rank, 0)
    if not n.attribute("select_last_index", 0):
        return _finished(n, g.reduce(mode, x, [axis]), [axis])
    found = g.reduce(mode, _flipped(g, x, axis), [axis])
    return _finished(n, g.binary("subtract", x.shape[axis] - 1, found), [axis])


def _flipped(g: Algebra, x: Value, axis: int) -> Value:
    return g.take(
        x, [range(size)[:: -1 if other == axis else 1] for other, size in enumerate(x.shape)]
    )


def _running_sum(n: Node) -> Value:
    g, x, backwards = n.g, n.input(), n.attribute("reverse", 0)
    [axis] = axes_within(n.integers("axis", 1), x.rank)
    count, inner = x.shape[axis], math.prod(x.shape[axis + 1 :])
    padding = (0, 0, 0, count - 1) if backwards else (0, 0, count - 1, 0)
    line = g.reshape(x, (x.size // count // inner, 1, count, inner))
    sums = g.apply(Pool(mode="sum", size=(1, count), padding=padding), line)
    sums = g.cast(g.reshape(sums, x.shape), x.dtype)
    return g.binary("subtract", sums, x) if n.attribute("exclusive", 0) else sums


def _over_rows(function: Callable[[Algebra, Value, int], Value], n: Node) -> Value:
    """Before opset 13, a row is all the axes from `axis` on."""
    x = n.input()
    axis = n.axis(x.rank, -1 if n.opset >= 13 else 1)
    if n.opset >= 13:
        return function(n.g, x, axis)
    rows = n.g.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    return n.g.reshape(function(n.g, rows, axis), x.shape)


softmax = partial(_over_rows, lambda g, x, axis: g.along(Softmax(), x, axis))


def _log_softmax(g: Algebra, x: Value, axis: int) -> Value:
    x = g.binary("subtract", x, g.reduce("max", x, [axis]))
    return g.binary("subtract", x, g.unary("log", g.reduce("sum", g.unary("exp", x), [axis])))


OPERATORS: Translations = {
    **{f"Reduce{name}": partial(reduce, name) for name in _REDUCTIONS},
    "ArgMax": partial(_position, "argmax"),
    "ArgMin": partial(_position, "argmin"),
    "CumSum": _running_sum,
    "Softmax": softmax,
    "LogSoftmax": partial(_over_rows, _log_softmax),
}
