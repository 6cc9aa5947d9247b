"""Built-in workloads, with seeded weights. Users name them as `example:NAME`."""

import math
from collections.abc import Callable

import numpy as np

from codesign.base.errors import InputError, check_choice, located
from codesign.frontends.algebra import Algebra, Value
from codesign.frontends.quantize.simplify import simplified
from codesign.ir.builder import Graph, Symbol
from codesign.ir.dims import Dims
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.constants import Seeded
from codesign.ir.kernels.rows import Normalize, Softmax
from codesign.ir.workload import Workload

_BERT_SIZES = {"batch": 1, "sequence": 128, "layers": 12, "hidden": 768}
_HEAD = 64
_MOST_LAYERS = 1000


def _weights(graph: Graph, rows: int, cols: int, seed: int) -> Symbol:
    # RandomState's stream is frozen, so an example is the same under every NumPy.
    return graph.constant(np.random.RandomState(seed).randint(-127, 128, (rows, cols)), "int8")


def _dense(graph: Graph, x: Symbol, cols: int, seed: int) -> Symbol:
    depth = x.shape[-1]
    bias = graph.constant(np.random.RandomState(seed).randint(-2000, 2000, cols), "int32")
    sums = graph.bias(x @ _weights(graph, depth, cols, seed), bias)
    return graph.requantize(sums, 1 / (80 * depth**0.5))


def _vecmat32(graph: Graph) -> None:
    """Add a 1x32 by 32x32 product."""
    graph.output("y", graph.input("x", (1, 32)) @ _weights(graph, 32, 32, seed=0))


def _mlp(graph: Graph) -> None:
    """Add a perceptron of three layers, on a batch of 16."""
    x = graph.input("x", (16, 196))
    for seed, cols in enumerate((96, 48)):
        x = graph.relu(_dense(graph, x, cols, seed))
    graph.output("y", _dense(graph, x, 10, seed=2))


def _residual(graph: Graph) -> None:
    """Add two branches of one input, which are summed before they are requantised."""
    x = graph.input("x", (32, 64))
    hidden = graph.relu(_dense(graph, x, 128, seed=0))
    total = hidden @ _weights(graph, 128, 64, seed=1) + x @ _weights(graph, 64, 64, seed=2)
    graph.output("y", graph.relu(graph.requantize(total, 1 / 1000)))


def _convnet(graph: Graph) -> None:
    """Add a convolution, pooling, a depthwise-separable layer, and a classifier."""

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
    """Return the built-in workload of that name. Only BERT has sizes for `dims` to set."""
    with located(where := f"example:{name}"):
        check_choice("example", name, [*EXAMPLES, "bert-base"])
        if name in EXAMPLES:
            EXAMPLES[name](graph := Graph(where))
        workload = graph.workload() if name in EXAMPLES else _bert(where, dims)
    dims.check_used(where)
    return workload


def _bert(name: str, dims: Dims) -> Workload:
    """Return BERT-base's encoder in floats, from the embeddings to the last hidden states."""
    batch, sequence, layers, hidden = (dims.get(key) or usual for key, usual in _BERT_SIZES.items())
    if hidden % _HEAD or layers > _MOST_LAYERS:
        raise InputError(
            f"hidden must be a multiple of {_HEAD}, and layers at most {_MOST_LAYERS:,}"
        )
    g = Algebra()
    x = g.value(g.draft.input("embeddings", Spec((batch, sequence, hidden), "float32")))
    for layer in range(layers):
        x = _BertLayer(g, layer)(x)
    g.draft.output("hidden_states", g.tensor(x))
    return simplified(g.draft.finish(name))


class _BertLayer:
    def __init__(self, g: Algebra, number: int) -> None:
        self._g, self._number = g, number

    def __call__(self, x: Value) -> Value:
        g, (batch, sequence, hidden) = self._g, x.shape
        heads = batch, sequence, hidden // _HEAD, _HEAD
        query, key, value = (
            g.reshape(self._dense(n, x, hidden), heads) for n in ("query", "key", "value")
        )
        self._begin("scores")
        scores = g.matmul(query.transposed((0, 2, 1, 3)), key.transposed((0, 2, 3, 1)))
        self._begin("softmax")
        shares = g.apply(Softmax(), g.multiply(scores, 1 / math.sqrt(_HEAD)))
        self._begin("context")
        context = g.matmul(shares, value.transposed((0, 2, 1, 3))).transposed((0, 2, 1, 3))
        attended = self._dense("attention_output", g.reshape(context, x.shape), hidden)
        x = self._normalized("attention_norm", attended, x)
        wide = self._dense("intermediate", x, 4 * hidden)
        self._begin("gelu")
        return self._normalized(
            "output_norm", self._dense("output", g.unary("gelu", wide), hidden), x
        )

    def _begin(self, name: str) -> None:
        self._g.draft.label = f"layer{self._number}.{name}"

    def _weights(self, shape: tuple[int, ...], centre: float, spread: float) -> Value:
        seed = len(self._g.draft.nodes)
        return self._g.apply(Seeded(shape, "float32", seed, centre - spread, centre + spread))

    def _dense(self, name: str, x: Value, cols: int) -> Value:
        self._begin(name)
        w = self._weights((x.shape[-1], cols), 0, math.sqrt(3 / x.shape[-1]))
        return self._g.add(self._g.matmul(x, w), self._weights((cols,), 0, 0.1))

    def _normalized(self, name: str, x: Value, residual: Value) -> Value:
        g, row = self._g, x.shape[-1:]
        self._begin(name)
        normal = g.apply(Normalize(1e-12), g.add(x, residual))
        return g.add(g.multiply(normal, self._weights(row, 1, 0.2)), self._weights(row, 0, 0.1))
