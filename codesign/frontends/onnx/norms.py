"""Normalisations."""

import math

from codesign.frontends.algebra import Algebra, Value
from codesign.frontends.onnx.node import Node, Translations
from codesign.ir.kernels.base import require
from codesign.ir.kernels.rows import Normalize
from codesign.ir.kernels.windows import Pool


def _by_channel(g: Algebra, values: Value, x: Value) -> Value:
    return g.reshape(values, values.shape + (1,) * (x.rank - 1 - values.rank))


def _scaled(g: Algebra, x: Value, gain: Value, bias: Value) -> Value:
    return g.add(g.multiply(x, _by_channel(g, gain, x)), _by_channel(g, bias, x))


def _normalized(n: Node, x: Value, rows: tuple[int, ...]) -> Value:
    """`rows` is the shape that is left of `x` without the axes that are normalised together."""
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
    return [
        result,
        mean,
        g.binary("divide", 1, _root_mean_square(n, g.binary("subtract", x, mean))),
    ]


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
    "BatchNormalization": _batch,
    "LayerNormalization": _layer,
    "RMSNormalization": _rms,
    "InstanceNormalization": _instance,
    "GroupNormalization": _group,
    "LRN": _local_response,
}
