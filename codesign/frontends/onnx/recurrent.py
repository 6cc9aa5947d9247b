"""`LSTM`, `GRU` and `RNN`, unrolled from a given state or from zero."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from codesign.base.errors import check_choice
from codesign.frontends.algebra import Value, indices
from codesign.frontends.onnx.elementwise import hard_sigmoid, softsign, thresholded
from codesign.frontends.onnx.model import text
from codesign.frontends.onnx.node import Node, Translations
from codesign.frontends.recurrent import Activation, LstmCell, State, clipped, unroll
from codesign.ir.kernels.arithmetic import Relu
from codesign.ir.kernels.base import require
from codesign.ir.kernels.functions import Select

# The positions of the inputs.
_X, _WEIGHTS, _RECURRENT, _BIASES, _LENGTHS, _FIRST_STATE, _PEEPHOLES = 0, 1, 2, 3, 4, 5, 7
# Each activation, and the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "Sigmoid": (lambda g, x: g.unary("sigmoid", x), ()),
    "Tanh": (lambda g, x: g.unary("tanh", x), ()),
    "Relu": (lambda g, x: g.map(Relu(), x), ()),
    "Softplus": (lambda g, x: g.unary("softplus", x), ()),
    "Softsign": (softsign, ()),
    "LeakyRelu": (lambda g, x, alpha: g.unary("leaky_relu", x, alpha), (0.01,)),
    "Elu": (lambda g, x, alpha: g.unary("elu", x, alpha), (1.0,)),
    "ThresholdedRelu": (thresholded, (1.0,)),
    "HardSigmoid": (hard_sigmoid, (0.2, 0.5)),
    "Affine": (lambda g, x, alpha, beta: g.add(g.multiply(x, alpha), beta), (1.0, 0.0)),
    "ScaledTanh": (
        lambda g, x, alpha, beta: g.multiply(g.unary("tanh", g.multiply(x, beta)), alpha),
        (1.0, 1.0),
    ),
}

_Step = Callable[[list[Value], State], State]


class _Direction(NamedTuple):
    """One direction of a layer. Each list has an entry for each gate, in the format's order."""

    n: Node
    number: int
    weights: list[Value]  # `[inputs, cells]`
    recurrent: list[Value]  # `[cells, cells]`
    biases: list[tuple[Value, Value]]  # of the input's product and of the state's; or empty
    activations: list[Activation]

    def term(self, x: Value, gate: int, *, both_biases: bool = True) -> Value:
        """Return the input's part of a gate's sum, for all steps at once."""
        g, product = self.n.g, self.n.g.matmul(x, self.weights[gate])
        if not self.biases:
            return product
        return g.add(product, g.add(*self.biases[gate]) if both_biases else self.biases[gate][0])

    def limited(self, activation: Activation) -> Activation:
        """Return the activation of a sum that is first clipped."""
        bound = self.n.attribute("clip", 0.0)
        return lambda x: activation(clipped(self.n.g, x, bound))


def _by_gate(n: Node, position: int, direction: int, count: int) -> list[Value]:
    g, whole = n.g, n.input(position)
    own = g.reshape(g.take_along(whole, 0, range(direction, direction + 1)), whole.shape[1:])
    parts = g.split(own, 0, [own.shape[0] // count] * count)
    return [g.value(g.tensor(part.transposed(range(part.rank)[::-1]))) for part in parts]


def _activations(n: Node, defaults: list[str]) -> Iterator[Activation]:
    g, given = n.g, [iter(n.attribute(f"activation_{each}", [])) for each in ("alpha", "beta")]
    names = [text(name) for name in n.attribute("activations", defaults)]
    require(len(names) >= len(defaults), f"it must name {len(defaults)} activations")

    def activated(name: str, numbers: list[float], x: Value) -> Value:
        return _ACTIVATIONS[name][0](g, x, *numbers)

    for name in names:
        check_choice("activation", name, _ACTIVATIONS)
        usual = _ACTIVATIONS[name][1]
        numbers = [next(own, default) for own, default in zip(given, usual, strict=False)]
        yield partial(activated, name, numbers)


def _plain(own: _Direction, x: Value) -> tuple[_Step, list[Value]]:
    g, activation = own.n.g, own.limited(own.activations[0])

    def step(terms: list[Value], state: State) -> State:
        return (activation(g.add(terms[0], g.matmul(state[0], own.recurrent[0]))),)

    return step, [own.term(x, 0)]


def _gated(own: _Direction, x: Value) -> tuple[_Step, list[Value]]:
    g, (squash, activation) = own.n.g, map(own.limited, own.activations)
    resets_product = bool(own.n.attribute("linear_before_reset", 0))

    def step(terms: list[Value], state: State) -> State:
        [hidden] = state
        update, reset = (
            squash(g.add(terms[at], g.matmul(hidden, own.recurrent[at]))) for at in (0, 1)
        )
        if resets_product:
            past = g.matmul(hidden, own.recurrent[2])
            past = g.multiply(reset, g.add(past, own.biases[2][1]) if own.biases else past)
        else:
            past = g.matmul(g.multiply(reset, hidden), own.recurrent[2])
        fresh = g.multiply(g.binary("subtract", 1, update), activation(g.add(terms[2], past)))
        return (g.add(fresh, g.multiply(update, hidden)),)

    return step, [own.term(x, 0), own.term(x, 1), own.term(x, 2, both_biases=not resets_product)]


def _long_short(own: _Direction, x: Value) -> tuple[_Step, list[Value]]:
    n, names = own.n, ("input", "output", "forget", "cell")
    is_coupled = n.attribute("input_forget", 0)
    gates = {name: at for at, name in enumerate(names) if not (is_coupled and name == "forget")}
    peepholes = _by_gate(n, _PEEPHOLES, own.number, 3) if n.optional(_PEEPHOLES) else []
    cell = LstmCell(
        n.g,
        {name: own.recurrent[at] for name, at in gates.items()},
        dict(zip(names, peepholes, strict=False)),
        [*map(own.limited, own.activations[:2]), own.activations[2]],
    )
    return cell.step, [own.term(x, at) for at in gates.values()]


class _Kind(NamedTuple):
    gates: int
    states: int
    activations: tuple[str, ...]
    cell: Callable[[_Direction, Value], tuple[_Step, list[Value]]]


def _within_lengths(n: Node, step: _Step) -> _Step:
    """Return a step whose last term says which sequences are still running. The others keep their
    state, and give zero. That output comes before the state."""

    def masked(terms: list[Value], state: State) -> State:
        running, new = terms[-1], step(terms[:-1], state[1:])
        olds = n.g.constant(0, "float32"), *state[1:]
        pairs = zip((new[0], *new), olds, strict=True)
        return tuple(n.g.map(Select(), running, *pair) for pair in pairs)

    return masked


def _layer(kind: _Kind, n: Node) -> list[Value]:
    g, way = n.g, n.choice("direction", "forward", "reverse", "bidirectional")
    is_batch_first, count = n.attribute("layout", 0), 1 + (way == "bidirectional")
    order = (1, 0, 2) if is_batch_first else (0, 1, 2)
    n.ignore("hidden_size")
    require(n.input(_X).rank == 3, f"its input must have 3 axes, not {n.input(_X).rank}")
    require(n.input(_WEIGHTS).shape[0] == count, f"its weights must be for {count} directions")
    x, each = n.input(_X).transposed(order), len(kind.activations)
    steps, batch, cells = *x.shape[:2], n.input(_RECURRENT).shape[2]
    activations = list(_activations(n, list(kind.activations) * count))
    lengths = n.optional(_LENGTHS)
    if lengths and (known := g.known(lengths)) is not None and np.all(known == steps):
        lengths = None
    outputs, ends = [], []
    for number in range(count):
        biases = _by_gate(n, _BIASES, number, 2 * kind.gates) if n.optional(_BIASES) else []
        own = _Direction(
            n,
            number,
            _by_gate(n, _WEIGHTS, number, kind.gates),
            _by_gate(n, _RECURRENT, number, kind.gates),
            list(zip(biases[: kind.gates], biases[kind.gates :], strict=True)),
            activations[number * each :][:each],
        )
        step, terms = kind.cell(own, x)
        state = tuple(
            g.reshape(
                g.take_along(given.transposed(order), 0, range(number, number + 1)), (batch, cells)
            )
            if (given := n.optional(_FIRST_STATE + part))
            else g.expand(g.constant(0, "float32"), (batch, cells))
            for part in range(kind.states)
        )
        if lengths:
            times = g.constant(indices(steps)[:, None, None], "int32")
            terms.append(g.binary("less", times, g.reshape(lengths, (batch, 1))))
            step, state = _within_lengths(n, step), (state[0], *state)
        output, state = unroll(g, step, terms, state, backwards=way == "reverse" or number > 0)
        outputs.append(g.reshape(output, (steps, 1, batch, cells)))
        ends.append([g.reshape(part, (1, batch, cells)) for part in state[-kind.states :]])
    whole = g.concat(outputs, 1).transposed((2, 0, 1, 3) if is_batch_first else range(4))
    return [whole, *(g.concat(parts, 0).transposed(order) for parts in zip(*ends, strict=True))]


OPERATORS: Translations = {
    "RNN": partial(_layer, _Kind(1, 1, ("Tanh",), _plain)),
    "GRU": partial(_layer, _Kind(3, 1, ("Sigmoid", "Tanh"), _gated)),
    "LSTM": partial(_layer, _Kind(4, 2, ("Sigmoid", "Tanh", "Tanh"), _long_short)),
}
