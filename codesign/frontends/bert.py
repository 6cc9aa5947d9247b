"""BERT-base's encoder as a float graph, with seeded weights."""

import math

from codesign.base.errors import InputError
from codesign.frontends.algebra import Algebra, Value
from codesign.frontends.quantize.simplify import simplified
from codesign.ir.dims import Dims
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.constants import Seeded
from codesign.ir.kernels.rows import Normalize, Softmax
from codesign.ir.workload import Workload

_SIZES = {"batch": 1, "sequence": 128, "layers": 12, "hidden": 768}
_HEAD = 64
_MOST_LAYERS = 1000


def bert(name: str, dims: Dims) -> Workload:
    """From the embeddings to the last hidden states."""
    batch, sequence, layers, hidden = (dims.get(key) or usual for key, usual in _SIZES.items())
    if hidden % _HEAD or layers > _MOST_LAYERS:
        raise InputError(
            f"hidden must be a multiple of {_HEAD}, and layers at most {_MOST_LAYERS:,}"
        )
    g = Algebra()
    x = g.value(g.draft.input("embeddings", Spec((batch, sequence, hidden), "float32")))
    for layer in range(layers):
        x = _Layer(g, layer)(x)
    g.draft.output("hidden_states", g.tensor(x))
    return simplified(g.draft.finish(name))


class _Layer:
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
