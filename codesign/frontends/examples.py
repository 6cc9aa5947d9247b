"""Built-in workloads, with seeded weights. Users name them as `example:NAME`."""

from collections.abc import Callable

import numpy as np

from codesign.base.errors import InputError, check_choice
from codesign.frontends.bert import bert
from codesign.ir.builder import Graph, Symbol
from codesign.ir.dims import Dims
from codesign.ir.workload import Workload


def _weights(graph: Graph, rows: int, cols: int, seed: int) -> Symbol:
    # RandomState's stream is frozen, so an example is the same under every NumPy.
    return graph.constant(np.random.RandomState(seed).randint(-127, 128, (rows, cols)), "int8")


def _dense(graph: Graph, x: Symbol, cols: int, seed: int) -> Symbol:
    depth = x.shape[-1]
    bias = graph.constant(np.random.RandomState(seed).randint(-2000, 2000, cols), "int32")
    sums = graph.bias(x @ _weights(graph, depth, cols, seed), bias)
    return graph.requantize(sums, 1 / (80 * depth**0.5))


def _vecmat32(graph: Graph) -> None:
    """A 1x32 by 32x32 product."""
    graph.output("y", graph.input("x", (1, 32)) @ _weights(graph, 32, 32, seed=0))


def _mlp(graph: Graph) -> None:
    """A perceptron of three layers, on a batch of 16."""
    x = graph.input("x", (16, 196))
    for seed, cols in enumerate((96, 48)):
        x = graph.relu(_dense(graph, x, cols, seed))
    graph.output("y", _dense(graph, x, 10, seed=2))


def _residual(graph: Graph) -> None:
    """Two branches of one input, summed before they are requantised."""
    x = graph.input("x", (32, 64))
    hidden = graph.relu(_dense(graph, x, 128, seed=0))
    total = hidden @ _weights(graph, 128, 64, seed=1) + x @ _weights(graph, 64, 64, seed=2)
    graph.output("y", graph.relu(graph.requantize(total, 1 / 1000)))


def _convnet(graph: Graph) -> None:
    """A convolution, pooling, a depthwise-separable layer, and a classifier."""

    def layer(x: Symbol, taps: int, filters: int, seed: int, groups: int = 1) -> Symbol:
        shape = (taps, taps, x.shape[-1] // groups, filters)
        depth = taps * taps * shape[2]
        w = graph.reshape(_weights(graph, depth, filters, seed), shape)
        sums = graph.conv(x, w, padding=(taps // 2,) * 4, groups=groups)
        return graph.relu(graph.requantize(sums, 1 / (60 * depth**0.5)))

    x = graph.pool(layer(graph.input("x", (1, 24, 24, 3)), 3, 16, seed=0), "max", (2, 2))
    x = layer(layer(x, 3, 16, seed=1, groups=16), 1, 32, seed=2)
    x = graph.reshape(graph.pool(x, "average", (12, 12)), (1, 32))
    graph.output("y", _dense(graph, x, 10, seed=3))


EXAMPLES: dict[str, Callable[[Graph], None]] = {
    "convnet": _convnet,
    "mlp": _mlp,
    "residual": _residual,
    "vecmat32": _vecmat32,
}


def example(name: str, dims: Dims) -> Workload:
    where = f"example:{name}"
    try:
        check_choice("example", name, [*EXAMPLES, "bert-base"])
        if name in EXAMPLES:
            EXAMPLES[name](graph := Graph(where))
        workload = graph.workload() if name in EXAMPLES else bert(where, dims)
    except InputError as error:
        raise InputError(f"{where}: {error}") from error
    dims.check_used(where)
    return workload
