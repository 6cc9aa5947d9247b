"""`UNIDIRECTIONAL_SEQUENCE_LSTM`, unrolled from a state of zero."""

from functools import partial

import numpy as np

from codesign.frontends.algebra import Value
from codesign.frontends.recurrent import LstmCell, State, clipped, unroll
from codesign.frontends.tflite.fixed_functions import SHORT
from codesign.frontends.tflite.quantization import Affine, affine
from codesign.frontends.tflite.tables import TABLES, power_of_two
from codesign.frontends.tflite.translator import Translation, Translations, Translator
from codesign.ir.fixed_point import scale_arrays
from codesign.ir.kernels.arithmetic import Bias, Matmul, Requantize
from codesign.ir.kernels.base import require
from codesign.ir.kernels.quantized import Multiply

# Where the operator's inputs are. A gate's own follow each first position, in the order of _GATES.
_GATES = "input", "forget", "cell", "output"
_WEIGHTS, _RECURRENT, _BIASES, _NORMS = 1, 5, 12, 20
_PEEPHOLES = {"input": 9, "forget": 10, "output": 11}
_PROJECTION, _PROJECTION_BIAS, _HIDDEN, _CELL = 16, 17, 18, 19

_GATE_EXPONENT = -12  # of the scale of a gate's integer sum
_UNIT = 2.0**-15  # the scale of a gate's values


def _lstm(t: Translator) -> Value:
    x, options = t.value(0), t.operator.options
    require(x.rank == 3, f"its input must have 3 axes, not {x.rank}")
    require(not t.has(_NORMS + 1), "layer normalisation within it is not supported")
    require(not options["DiagonalRecurrentTensors"], "diagonal weights are not supported")
    t.notice_once("its state starts at zero for each sample, where LiteRT keeps it between runs")
    order = (0, 1, 2) if options["TimeMajor"] else (1, 0, 2)
    gates = {gate: at for at, gate in enumerate(_GATES) if at or t.has(_WEIGHTS)}
    unrolled = _of_integers if t.quantised else _of_floats
    return unrolled(t, x.transposed(order), gates).transposed(order)


def _matrix(t: Translator, position: int) -> Value:
    w = t.weights(position)
    require(w.rank == 2, f"its input {position} must be a matrix")
    return t.laid_out(w.transposed((1, 0)))


def _of_floats(t: Translator, x: Value, gates: dict[str, int]) -> Value:
    g, options, name = t.g, t.operator.options, t.operator.activation
    activation = partial(g.unary, "tanh") if name == "TANH" else t.activate
    cell = LstmCell(
        g,
        {gate: _matrix(t, _RECURRENT + at) for gate, at in gates.items()},
        {gate: t.weights(at) for gate, at in _PEEPHOLES.items() if t.has(at)},
        (partial(g.unary, "sigmoid"), activation, activation),
        options["CellClip"],
    )
    projection = _matrix(t, _PROJECTION) if t.has(_PROJECTION) else None

    def step(terms: list[Value], state: State) -> State:
        hidden, memory = cell.step(terms, state)
        if projection:
            hidden = g.matmul(hidden, projection)
            hidden = g.add(hidden, t.value(_PROJECTION_BIAS)) if t.has(_PROJECTION_BIAS) else hidden
            hidden = clipped(g, hidden, options["ProjClip"])
        return hidden, memory

    terms = [
        g.add(g.matmul(x, _matrix(t, _WEIGHTS + at)), t.value(_BIASES + at))
        for at in gates.values()
    ]
    zero = g.constant(0, "float32")
    state = tuple(g.expand(zero, (x.shape[1], size)) for size in cell.weights["cell"].shape)
    return unroll(g, step, terms, state)[0]


def _table(t: Translator, name: str, exponent: int) -> Value:
    """Return a function of int16 with the scale `2**exponent`, with 15 bits below the point."""
    given = Affine(2.0**exponent, 0, "int16")
    if t.micro:
        return t.constant(TABLES[name](given, Affine(_UNIT, 0, "int16"), {}), "table")
    function = SHORT.tanh if name == "TANH" else SHORT.logistic
    return t.constant(function(given.steps, 15 + exponent).astype(np.int16), "table")


def _of_integers(t: Translator, x: Value, gates: dict[str, int]) -> Value:
    """Gates and cells are int16, and each of their functions is a table.

    All gates are side by side in one product, with a scale for each column.
    """
    g, hidden = t.g, affine(t.tensor(_HIDDEN), ("int8",))
    is_plain = not any(map(t.has, (*_PEEPHOLES.values(), _PROJECTION)))
    require(is_plain, "in integers, peepholes and a projection are not supported")
    require(len(t.operator.intermediates) == 5, "in integers, it must have 5 intermediate tensors")
    exponent = power_of_two(affine(t.tensor(_CELL), ("int16",)).scale)
    require(exponent in range(-15, -8), "its cells' scale must be a power of two, 2**-15 to 2**-9")
    assert exponent is not None
    size = _matrix(t, _RECURRENT + 1).shape[1]
    # TFLite Micro works out its scales in float64, and saturates each term of a sum by itself.
    real, term = (np.float64, "int16") if t.micro else (np.float32, "int32")

    def side_by_side(first: int, given: Affine) -> tuple[Value, tuple[Value, Value]]:
        """Return the gates' weights, and the multipliers and shifts of their sums."""
        each = [affine(t.tensor(first + at), ("int8",)).scale for at in gates.values()]
        scales: np.ndarray = np.array(each, real)
        ratios = (scales * given.scale * 2**-_GATE_EXPONENT).repeat(size)
        multiplier, shift = map(t.constant, scale_arrays(ratios), ("multiplier", "shift"))
        return g.concat([_matrix(t, first + at) for at in gates.values()], 1), (multiplier, shift)

    w, scales = side_by_side(_WEIGHTS, t.affine(0))
    sums = g.matmul(x, w, Matmul(t.affine(0).zero_point))
    sums = g.apply(Bias(), sums, g.concat([t.value(_BIASES + at) for at in gates.values()], 0))
    terms = g.apply(Requantize("int16", "double"), sums, *scales)

    logistic, tanh = (_table(t, name, _GATE_EXPONENT) for name in ("LOGISTIC", "TANH"))
    cell_tanh = _table(t, "TANH", exponent)
    recurrent, recurrent_scales = side_by_side(_RECURRENT, hidden)
    inner = affine(t.intermediate(4), ("int8",))
    output = Requantize("int8", "double", inner.zero_point)
    output_scale = scale_arrays(np.asarray(_UNIT**2 / inner.scale, real))
    clip = int(np.clip(t.operator.options["CellClip"] / 2.0**exponent, 0, SHORT.one))

    def product(a: Value, b: Value, scale: float) -> Value:
        return t.scaled(g.apply(Multiply(), a, b), scale, term, "double" if t.micro else "away")

    def saturated_sum(a: Value, b: Value) -> Value:
        return t.scaled(g.add(g.cast(a, "int32"), g.cast(b, "int32")), 1, "int16")

    def step(now: list[Value], state: State) -> State:
        sums = g.matmul(state[0], recurrent, Matmul(hidden.zero_point))
        sums = g.apply(Requantize(term, "double"), sums, *recurrent_scales)
        totals = saturated_sum(sums, now[0])
        own = {
            gate: t.look_up(total, tanh if gate == "cell" else logistic)
            for gate, total in zip(gates, g.split(totals, 1, [size] * len(gates)), strict=True)
        }
        taken = own.get("input") or g.binary("subtract", SHORT.one, own["forget"])
        parts = (
            product(own["forget"], state[1], _UNIT),
            product(taken, own["cell"], _UNIT**2 / 2**exponent),
        )
        cell = clipped(g, saturated_sum(*parts), clip)
        gated = g.apply(Multiply(), own["output"], t.look_up(cell, cell_tanh))
        return t.requantize(gated, output, output_scale), cell

    first = g.constant(hidden.zero_point, "int8"), g.constant(0, "int16")
    return unroll(g, step, [terms], tuple(g.expand(each, (x.shape[1], size)) for each in first))[0]


OPERATORS: Translations = {
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Translation(_lstm, ("int8", "float32")),
}
