"""Reductions, and the operators that are made of them: softmax and the normalisations."""

import math
from collections.abc import Callable
from functools import partial

from codesign.frontends.algebra import Algebra, Value
from codesign.frontends.onnx.node import Node, Translations, axes_within
from codesign.ir.dtypes import INTEGERS
from codesign.ir.kernels.base import require
from codesign.ir.kernels.rows import Normalize, Softmax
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
    found = g.reduce(mode, g.take_along(x, axis, range(x.shape[axis])[::-1]), [axis])
    return _finished(n, g.binary("subtract", x.shape[axis] - 1, found), [axis])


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
    """Apply `function` to each row. Before opset 13, a row is all the axes from `axis` on."""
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


def _by_channel(g: Algebra, values: Value, x: Value) -> Value:
    return g.reshape(values, values.shape + (1,) * (x.rank - 1 - values.rank))


def _scaled(g: Algebra, x: Value, gain: Value, bias: Value) -> Value:
    return g.add(g.multiply(x, _by_channel(g, gain, x)), _by_channel(g, bias, x))


def _normalized(n: Node, x: Value, rows: tuple[int, ...]) -> Value:
    """Normalise `x` over all the axes that follow the leading shape `rows`."""
    n.ignore("stash_type")
    flat = n.g.reshape(x, (*rows, x.size // math.prod(rows)))
    return n.g.reshape(n.g.apply(Normalize(n.attribute("epsilon", 1e-5)), flat), x.shape)


def _batch(n: Node) -> Value:
    n.ignore("momentum", "spatial")
    require(not n.attribute("training_mode", 0), "training is not supported")
    g, (x, gain, bias, mean, variance) = n.g, map(n.input, range(5))
    gain = g.binary("divide", gain, g.unary("sqrt", g.add(variance, n.attribute("epsilon", 1e-5))))
    return _scaled(g, x, gain, g.binary("subtract", bias, g.multiply(mean, gain)))


def _layer(n: Node) -> list[Value]:
    g, x = n.g, n.input()
    axis = n.axis(x.rank, -1)
    result = g.multiply(_normalized(n, x, x.shape[:axis]), n.input(1))
    result = g.add(result, bias) if (bias := n.optional(2)) else result
    if n.outputs == 1:
        return [result]
    mean = g.reduce("average", x, range(axis, x.rank))
    deviation = _root_mean_square(n, g.binary("subtract", x, mean))
    return [result, mean, g.binary("divide", 1, deviation)]


def _root_mean_square(n: Node, x: Value) -> Value:
    squares = n.g.reduce("average", n.g.multiply(x, x), range(n.axis(x.rank, -1), x.rank))
    return n.g.unary("sqrt", n.g.add(squares, n.attribute("epsilon", 1e-5)))


def _rms(n: Node) -> Value:
    n.ignore("stash_type")
    return n.g.multiply(
        n.g.binary("divide", n.input(), _root_mean_square(n, n.input())), n.input(1)
    )


def _instance(n: Node) -> Value:
    x = n.input()
    return _scaled(n.g, _normalized(n, x, x.shape[:2]), n.input(1), n.input(2))


def _group(n: Node) -> Value:
    g, x, groups = n.g, n.input(), n.attribute("num_groups")
    require(groups > 0 and x.shape[1] % groups == 0, f"{x} does not have {groups} equal groups")
    normal = _normalized(n, x, (x.shape[0], groups))
    if n.opset < 21:  # its gain and its bias are then by group
        normal = g.reshape(normal, (x.shape[0], groups, x.size // x.shape[0] // groups))
    return g.reshape(_scaled(g, normal, n.input(1), n.input(2)), x.shape)


def _local_response(n: Node) -> Value:
    g, x, size = n.g, n.input(), n.attribute("size")
    order = [*(axis for axis in x.order if axis != 1), 1]
    squares = g.multiply(x, x).transposed(order)
    lines = g.reshape(squares, (x.size // x.shape[1], 1, x.shape[1], 1))
    window = Pool(mode="sum", size=(1, size), padding=(0, 0, (size - 1) // 2, size // 2))
    sums = g.reshape(g.apply(window, lines), squares.shape).restored(order)
    base = g.add(g.multiply(sums, n.attribute("alpha", 1e-4) / size), n.attribute("bias", 1.0))
    return g.binary("divide", x, g.binary("power", base, n.attribute("beta", 0.75)))


OPERATORS: Translations = {
    **{f"Reduce{name}": partial(reduce, name) for name in _REDUCTIONS},
    "ArgMax": partial(_position, "argmax"),
    "ArgMin": partial(_position, "argmin"),
    "CumSum": _running_sum,
    "Softmax": softmax,
    "LogSoftmax": partial(_over_rows, _log_softmax),
    "BatchNormalization": _batch,
    "LayerNormalization": _layer,
    "RMSNormalization": _rms,
    "InstanceNormalization": _instance,
    "GroupNormalization": _group,
    "LRN": _local_response,
}
