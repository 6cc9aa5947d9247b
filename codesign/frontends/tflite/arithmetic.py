"""Elementwise operators of two tensors: arithmetic, comparisons and choices."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from codesign.base.arrays import Array
from codesign.frontends import composites
from codesign.frontends.algebra import Value
from codesign.frontends.bytewise import complemented, exact_sum
from codesign.frontends.tflite.fixed_functions import LONG, bit_lengths
from codesign.frontends.tflite.numerics import scaled
from codesign.frontends.tflite.quantization import QUANTISED, Affine, affine
from codesign.frontends.tflite.tables import power_of_two
from codesign.frontends.tflite.translator import (
    EVERY_TYPE,
    REAL,
    WHOLE,
    Translation,
    Translations,
    Translator,
)
from codesign.ir.dtypes import BYTES, Spec
from codesign.ir.fixed_point import MAX_SHIFT, rescale, scale_arrays, scale_parts
from codesign.ir.kernels.arithmetic import Clamp, Requantize
from codesign.ir.kernels.base import broadcast, require
from codesign.ir.kernels.functions import Select
from codesign.ir.kernels.quantized import HEADROOM_BITS, TABLE_ENTRIES, Multiply, ScaledAdd
from codesign.ir.kernels.windows import Pool


def _operands(t: Translator) -> tuple[Value, Value]:
    x, y = t.value(0), t.value(1)
    first, second = t.tensor(0).dtype, t.tensor(1).dtype
    require(first == second, f"its inputs are {first} and {second}")
    if t.output.dtype == "int64" and not t.g.draft.fixed >= {x.tensor, y.tensor}:
        t.notice_once("int64 is computed in 32 bits, so a result of 2**31 or more would be wrong")
    return x, y


def _levelled(t: Translator, position: int, bits: int, scale: float) -> Value:
    """Return an operand less its zero point, with `bits` more bits and then scaled, as int32."""
    widen = Requantize("int32", "double", 0, t.affine(position).zero_point)
    wide = t.requantize(t.value(position), widen, scale_arrays(np.array(2.0**bits)))
    return t.scaled(wide, scale, "int32")


def _ratios(t: Translator) -> tuple[float, float, float]:
    """Return each operand's scale over a common one that is coarser than both, and that one."""
    common = 2 * max(t.affine(0).scale, t.affine(1).scale)
    return t.affine(0).scale / common, t.affine(1).scale / common, common


def _combined(t: Translator, x: Value, y: Value) -> Value:
    return t.g.add(x, y) if t.operator.name == "ADD" else t.g.binary("subtract", x, y)


def _sum(t: Translator) -> Value:
    """Return a sum or a difference."""
    x, y = _operands(t)
    if not t.quantised:
        return t.activate(_combined(t, x, y))
    if x.dtype in BYTES and (result := _sum_of_bytes(t, x, y)):
        return result
    exponents = [power_of_two(each.scale) for each in (t.affine(0), t.affine(1), affine(t.output))]
    may_shift = x.dtype == "int16" and t.operator.options["PotScaleInt16"] and not t.micro
    if may_shift and None not in exponents:
        first, second, own = (2.0**exponent for exponent in exponents if exponent is not None)
        terms = (
            t.scaled(x, first / own, "int32", "away"),
            t.scaled(y, second / own, "int32", "away"),
        )
        return t.activate(t.rescale(_combined(t, *terms), 1))
    bits, (x_ratio, y_ratio, common) = 15 if x.dtype == "int16" else HEADROOM_BITS, _ratios(t)
    total = _combined(t, _levelled(t, 0, bits, x_ratio), _levelled(t, 1, bits, y_ratio))
    return t.activate(t.rescale(total, common / (2**bits * affine(t.output).scale)))


def _sum_of_bytes(t: Translator, x: Value, y: Value) -> Value | None:
    """Return the sum or the difference as the kernel that atoms have, unless that differs.

    A difference is the sum with the opposite. But a term's first rounding takes ties upward, which
    changes a result at about one scale in ten thousand.
    """
    (x_ratio, y_ratio, common), result = _ratios(t), affine(t.output)
    low, high = t.bounds(t.operator.activation)
    ratio = common / (2**HEADROOM_BITS * result.scale)
    kernel = ScaledAdd(
        x_scale=scale_parts(x_ratio),
        y_scale=scale_parts(y_ratio),
        scale=scale_parts(ratio),
        x_zero_point=t.affine(0).zero_point,
        y_zero_point=t.affine(1).zero_point,
        zero_point=result.zero_point,
        low=low,
        high=high,
    )
    if t.operator.name == "SUB":
        first = scaled(t.affine(0).steps << HEADROOM_BITS, x_ratio)[:, None]
        steps = t.affine(1).steps << HEADROOM_BITS
        totals = first - scaled(steps, y_ratio), first + scaled(-steps, y_ratio)
        theirs, ours = (result.saturated(scaled(total, ratio)) for total in totals)
        if not np.array_equal(theirs, ours):
            return None
        opposite, zero_point = complemented(t.g.draft, y.tensor, kernel.y_zero_point)
        kernel, y = replace(kernel, y_zero_point=zero_point), t.g.value(opposite)
    return t.g.apply(kernel, x, y)


def _multiply(t: Translator) -> Value:
    if not t.quantised:
        return t.activate(t.g.multiply(*_operands(t)))
    return t.activate(_product(t, *_operands(t)))


def _product(t: Translator, x: Value, y: Value) -> Value:
    """Return the product of values that are quantised as the two operands are."""
    first, second = t.affine(0), t.affine(1)
    ratio = first.scale * second.scale / affine(t.output).scale
    return t.rescale(t.g.apply(Multiply(first.zero_point, second.zero_point), x, y), ratio)


def _divide(t: Translator) -> Value:
    g, (x, y) = t.g, _operands(t)
    if not t.quantised:
        return t.activate(g.binary("divide", x, y))
    table = _quotients(t.affine(0), t.affine(1), affine(t.output))
    if (divisor := g.known(y)) is not None and y.size == 1 and y.rank <= x.rank:
        return t.activate(t.look_up(x, table[:, divisor.item()].copy()))
    every = np.arange(TABLE_ENTRIES, dtype=np.int32)
    pairs = g.add(t.look_up(x, every * TABLE_ENTRIES), t.look_up(y, every))
    return t.activate(t.look_up(pairs, table.ravel()))


def _quotients(x: Affine, y: Affine, result: Affine) -> Array:
    """Return the quotient of each byte by each other. LiteRT stops at a divisor of 0, which here
    counts as one step; and its shift overflows for a quotient near 0, which here is 0."""
    divisors = np.maximum(abs(y.steps), 1)
    lengths = bit_lengths(divisors)
    inverses = LONG.inverse((divisors << (32 - lengths)) - 2**31)
    dividends = x.steps[:, None] * np.where(y.steps < 0, -1, 1)
    room = 31 - bit_lengths(np.where(dividends < 0, ~dividends, dividends))
    quotients = LONG.product(dividends << room, inverses)
    multiplier, shift = scale_parts(x.scale / (y.scale * result.scale))
    shifts = shift + lengths - 1 + room
    steps = rescale(quotients, np.array(multiplier), np.clip(shifts, 1, MAX_SHIFT), "double")
    return result.saturated(steps * (shifts <= MAX_SHIFT))


def _squared_difference(t: Translator) -> Value:
    g, (x, y) = t.g, _operands(t)
    if not t.quantised:
        return g.multiply(difference := g.binary("subtract", x, y), difference)
    bits, (x_ratio, y_ratio, common) = 7, _ratios(t)
    terms = _levelled(t, 0, bits, x_ratio), _levelled(t, 1, bits, y_ratio)
    square = g.multiply(difference := g.binary("subtract", *terms), difference)
    return t.rescale(square, common**2 / (4**bits * affine(t.output).scale))


def _extreme(function: str, t: Translator) -> Value:
    """Return the "maximum" or the "minimum". Quantised values are compared as they are stored."""
    g, (x, y) = t.g, sorted(_operands(t), key=lambda each: (-each.size, -each.rank))
    if (bound := g.known(y)) is not None and y.size == 1 and np.isfinite(bound).all():
        side = "low" if function == "maximum" else "high"
        return g.ranked(g.apply(Clamp(**{side: bound.item()}), x), max(x.rank, y.rank))
    if x.dtype not in BYTES:
        return g.binary(function, x, y)

    # Atoms have a maximum only as a pool, so the two become lines of one image.
    def flipped(value: Value) -> Value:
        return g.value(complemented(g.draft, value.tensor)[0]) if function == "minimum" else value

    whole = broadcast("compare", Spec(x.shape, x.dtype), Spec(y.shape, y.dtype))
    lines = (g.expand(flipped(each), whole.shape) for each in (x, y))
    image = g.concat([g.reshape(line, (1, whole.rows, 1, whole.cols)) for line in lines], 2)
    return g.reshape(flipped(g.apply(Pool(mode="max", size=(1, 2)), image)), whole.shape)


def _parametric_relu(t: Translator) -> Value:
    """Where one side's result is not the zero point, the other's is; so the two are added."""
    g, x, slopes = t.g, t.value(0), t.value(1)
    if not t.quantised:
        return composites.parametric_relu(g, x, slopes)
    given, result = t.affine(0), affine(t.output)
    above = t.rescale(x, given.scale / result.scale, given.zero_point)
    above = g.apply(Clamp(low=result.zero_point), above)
    below = _product(t, g.apply(Clamp(high=given.zero_point), x), g.cast(slopes, x.dtype))
    if x.dtype not in BYTES:
        return g.add(above, below)
    return g.value(exact_sum(g.draft, above.tensor, below.tensor, result.zero_point))


def _compare(
    function: str, t: Translator, *, swapped: bool = False, negated: bool = False
) -> Value:
    x, y = _operands(t)
    if t.tensor(0).dtype in QUANTISED and t.tensor(0).scales.size:
        x, y = (_levelled(t, position, 8, t.affine(position).scale) for position in (0, 1))
    result = t.g.binary(function, *((y, x) if swapped else (x, y)))
    return composites.logical_not(t.g, result) if negated else result


def _select(t: Translator) -> Value:
    condition, x = t.value(0), t.value(1)
    if t.operator.name == "SELECT" and condition.rank == 1 < x.rank:  # it picks whole slices
        condition = t.g.reshape(condition, (*condition.shape, *[1] * (x.rank - 1)))
    return t.g.apply(Select(), condition, x, t.value(2))


def _plain(operation: Callable[..., Value]) -> Callable[[Translator], Value]:
    return lambda t: operation(t.g, *_operands(t))


def _binary(function: str) -> Callable[[Translator], Value]:
    return lambda t: t.g.binary(function, *_operands(t))


_NUMBERS = (*REAL, *WHOLE)
_ORDERED = (*BYTES, "float32", *WHOLE)
OPERATORS: Translations = {
    **dict.fromkeys(("ADD", "SUB"), Translation(_sum, _NUMBERS)),
    "MUL": Translation(_multiply, _NUMBERS),
    "DIV": Translation(_divide, (*BYTES, "float32", "int32")),
    "FLOOR_DIV": Translation(_plain(composites.floor_divide), ("float32", "int32")),
    "FLOOR_MOD": Translation(_plain(composites.remainder), WHOLE),
    "POW": Translation(_binary("power"), ("float32",)),
    "SQUARED_DIFFERENCE": Translation(_squared_difference, ("int8", "float32", "int32")),
    "MAXIMUM": Translation(partial(_extreme, "maximum"), _NUMBERS),
    "MINIMUM": Translation(partial(_extreme, "minimum"), _NUMBERS),
    "PRELU": Translation(_parametric_relu, REAL),
    "EQUAL": Translation(partial(_compare, "equal"), (*_ORDERED, "bool")),
    "NOT_EQUAL": Translation(partial(_compare, "equal", negated=True), (*_ORDERED, "bool")),
    "LESS": Translation(partial(_compare, "less"), _ORDERED),
    "LESS_EQUAL": Translation(partial(_compare, "less_equal"), _ORDERED),
    "GREATER": Translation(partial(_compare, "less", swapped=True), _ORDERED),
    "GREATER_EQUAL": Translation(partial(_compare, "less_equal", swapped=True), _ORDERED),
    "LOGICAL_AND": Translation(_binary("minimum"), ("bool",)),
    "LOGICAL_OR": Translation(_binary("maximum"), ("bool",)),
    **dict.fromkeys(("SELECT", "SELECT_V2"), Translation(_select, EVERY_TYPE, subject=1)),
}
