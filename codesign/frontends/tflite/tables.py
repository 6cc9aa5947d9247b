"""What LiteRT's quantised functions give for every value of their input, as tables.

Each is in the order of the input's bits, so a negative value counts from the end.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from codesign.base.arrays import Array
from codesign.frontends.tflite.fixed_functions import LONG, SHORT, inverse_root
from codesign.frontends.tflite.numerics import round_away, scaled
from codesign.frontends.tflite.quantization import Affine
from codesign.ir.dtypes import limits
from codesign.ir.fixed_point import high_product, rescale, scale_parts, shift_away
from codesign.ir.kernels.base import require

Options: TypeAlias = Mapping[str, Any]
Table: TypeAlias = Callable[[Affine, Affine, Options], Array]  # of the input, and the output

_F32 = np.float32
_SEGMENT_BITS = 7  # a function of int16 is a line between every 128th value and the next

# The logistic function of int16 has knots at each 1/24. These lie one above the nearest integer,
# which makes the lines between them fit better.
_RAISED_KNOTS = [4, 8, 12, 14, 15, 16, 17, 19, 20, 21, 22, 25, 27, 28, 29, 30, 31, 33, 34, 35, 37]
_RAISED_KNOTS += [39, 40, 41, 43, 44, 45, 46, 49, 50, 54, 62, 63, 64, 66, 82, 86, 93, 100, 103]
_RAISED_KNOTS += [112, 116, 135, 255]


def _rounded(function: Callable[[Array], Array], x: Array) -> Array:
    """Apply a function as C's float one would. NumPy's float32 ones vary between machines."""
    return function(x.astype(np.float64)).astype(_F32)


def sampled(
    function: Callable[[Array], Array], x: Affine, y: Affine, knots_in: type = _F32
) -> Array:
    """Return the table of a float function: exact for bytes, and in line segments for int16."""
    if x.dtype != "int16":
        real = function(_F32(x.scale) * x.steps.astype(_F32)).astype(_F32)
        return y.saturated(round_away(np.nan_to_num(real * (_F32(1) / _F32(y.scale)))))
    knots, values = _knots(function, x, y, knots_in), x.steps + x.zero_point
    segment, within = len(knots) // 2 + (values >> _SEGMENT_BITS), values % 2**_SEGMENT_BITS
    slopes = np.diff(knots).astype(np.int16).astype(np.int64)
    rise = (slopes[segment] * within + 2 ** (_SEGMENT_BITS - 1)) >> _SEGMENT_BITS
    return np.asarray(knots[segment] + rise).astype(np.int16)


def _knots(function: Callable[[Array], Array], x: Affine, y: Affine, real: Any) -> Array:
    """Return the ends of the segments. Each is moved by half of the error at its middle."""
    (first, last), (low, high) = (
        real(each.scale) * (np.array(limits("int16"), real) - each.zero_point) for each in (x, y)
    )
    count = 2 ** (16 - _SEGMENT_BITS)
    step, gain = (last - first) / real(count), real(2**16) / (high - low)

    def at(places: Array) -> Array:
        return np.asarray(np.nan_to_num(function(places).astype(real) * gain))

    places = first + np.arange(count + 1, dtype=real) * step
    ends = at(places)
    starts = round_away(ends[:-1]).astype(real)
    middles = round_away(at(places[:-1] + step / real(2)))
    errors = round_away((ends[1:] + starts) / real(2)) - middles
    knots = np.r_[starts - round_away(errors / 2), round_away(at(np.array([last])))]
    return np.asarray(np.clip(np.nan_to_num(knots), *limits("int16")), np.int64)


def _logistic(real: Array) -> Array:
    return np.asarray(1 / (1 + _rounded(np.exp, -real)))


def _of(function: Callable[[Array], Array]) -> Table:
    return lambda x, y, _: sampled(function, x, y)


def _gelu(x: Affine, y: Affine, options: Options) -> Array:
    def approximate(x: Array) -> Any:
        inner = _F32(math.sqrt(2 / math.pi)) * (x + _F32(0.044715) * x * x * x)
        return _F32(0.5) * x * (1 + _rounded(np.tanh, inner))

    def exact(x: Array) -> Any:
        return _F32(0.5) * x * _rounded(np.vectorize(math.erfc), x * _F32(-math.sqrt(0.5)))

    return sampled(approximate if options["Approximate"] else exact, x, y)


def _leaky_relu(x: Affine, y: Affine, options: Options) -> Array:
    steps, alpha = x.steps, options["Alpha"]
    negative = scaled(steps * int(np.sign(alpha)), x.scale * abs(alpha) / y.scale)
    return y.saturated(np.where(steps < 0, negative, scaled(steps, x.scale / y.scale)))


def _hard_swish(x: Affine, y: Affine, options: Options) -> Array:
    """Return the table of `x * clip(x / 6 + 1 / 2, 0, 1)`, in 16-bit fixed point."""

    def short_scale(ratio: Any) -> tuple[int, int]:
        multiplier, shift = scale_parts(float(ratio))
        return min((multiplier + 2**15) >> 16, SHORT.one), 31 - shift

    fine, values = _F32(x.scale) / _F32(128), x.steps << 7
    multiplier, exponent = short_scale(fine / _F32(y.scale))
    require(exponent <= 0, "its output's scale is too fine for its input's")
    gate_multiplier, gate_exponent = short_scale(fine / _F32(3 / 2**15))
    gate = SHORT.product(SHORT.doubled(values, max(gate_exponent - 1, 0)), gate_multiplier)
    gate = (SHORT.doubled(gate, min(gate_exponent, 1)) + 2**15) >> 1
    gated = gate * SHORT.product(values, multiplier)
    return y.saturated(SHORT.doubled(np.sign(gated) * (abs(gated) >> 15), exponent))


def power_of_two(scale: float) -> int | None:
    """Return the logarithm of a scale that TFLite takes for a power of two, or else None."""
    exponent = math.log2(scale)
    return round(exponent) if abs(exponent - round(exponent)) < 1e-3 else None


def _squashed(name: str, x: Affine, y: Affine, options: Options) -> Array:
    """Return the table of "LOGISTIC" or "TANH". For int16, both join the same knots."""
    is_tanh = name == "TANH"
    if x.dtype != "int16":
        return sampled(partial(_rounded, np.tanh) if is_tanh else _logistic, x, y)
    usual = x.zero_point == y.zero_point == 0 and power_of_two(y.scale) == -15
    require(usual, "its zero points must be 0, and its output's scale 1/32768")
    exponent, multiplier, shift = power_of_two(x.scale), x.scale * 3 * 2**12, 0
    if exponent == -12 or (is_tanh and exponent == -11):
        multiplier = round(multiplier)
    else:
        while multiplier <= SHORT.one / 2 and shift <= 30:
            multiplier, shift = 2 * multiplier, shift + 1
    require(multiplier < 2**16, "its input's scale is too coarse")
    places = (x.steps * int(multiplier) + (1 << shift >> 1)) >> shift
    knots = np.rint(2**16 / (1 + np.exp(-np.arange(256) / 24))).astype(np.int64)
    knots[_RAISED_KNOTS] += 1
    bits = 8 if is_tanh else 9  # tanh(x) is 2 * logistic(2 * x) - 1
    segment, within = np.divmod(abs(places), 2**bits)
    inside = np.minimum(segment, len(knots) - 2)
    line = (knots[inside] << bits) + within * np.diff(knots)[inside]
    upper = np.where(segment > inside, (2**16 - 2 + is_tanh) << bits, line)
    if is_tanh:
        result = np.where(places >= 0, upper - 2**23, 2**23 - upper - 1) + 2**7 >> 8
    else:
        result = np.where(places >= 0, upper, 2**25 - upper - 1) + 2**9 >> 10
    return np.asarray(result).astype(np.int16)


def _squashed_in_fixed_point(name: str, x: Affine, y: Affine, options: Options) -> Array:
    """Return the table of TFLite Micro's "LOGISTIC" or "TANH". Its argument has 4 whole bits."""
    if x.dtype != "int8":
        return _squashed(name, x, y, options)
    radius = math.floor(15 * 2.0 ** (27 - math.frexp(x.scale * 2**27)[1]))
    argument = scaled(x.steps * (abs(x.steps) < radius), x.scale * 2**27)
    if name == "TANH":
        result = shift_away(LONG.tanh(argument, 4), 24)
    else:
        result = shift_away(LONG.logistic(argument, 4), 23) - 128
    result = np.where(x.steps <= -radius, -128, np.where(x.steps >= radius, 127, result))
    return np.asarray(np.clip(result, *limits("int8")), np.int8)


def _log(x: Affine, y: Affine, options: Options) -> Array:
    least = _F32(limits(y.dtype)[0] - y.zero_point) * _F32(y.scale)
    return sampled(lambda real: np.where(real > 0, _rounded(np.log, real), least), x, y)


def _sqrt(x: Affine, y: Affine, options: Options) -> Array:
    real = np.sqrt(_F32(x.scale) * np.maximum(x.steps, 0).astype(_F32))
    return y.saturated(np.trunc(real / _F32(y.scale)))


def _rsqrt(x: Affine, y: Affine, options: Options) -> Array:
    """LiteRT stops at a negative byte. Here that gives the greatest value, as 0 does."""
    most = limits(y.dtype)[1]
    if x.dtype == "int16":
        greatest = _F32(most) * _F32(y.scale)
        return sampled(lambda real: np.where(real > 0, 1 / np.sqrt(real), greatest), x, y)
    multiplier, shift = inverse_root(np.maximum(x.steps, 1))
    roots = rescale(np.array(1), multiplier, shift - 20, "double")  # with 20 bits below the point
    ratio = 1 / float(np.sqrt(_F32(x.scale)) * _F32(y.scale))
    return np.where(x.steps > 0, y.saturated(scaled(roots, ratio / 2**20)), most)


def _abs(x: Affine, y: Affine, options: Options) -> Array:
    return y.saturated(scaled(abs(x.steps), x.scale / y.scale))


def _negate(x: Affine, y: Affine, options: Options) -> Array:
    """LiteRT negates the stored integers, whatever their scale and zero point."""
    return (-x.steps - x.zero_point).astype(x.dtype)


TABLES: dict[str, Table] = {
    "LOGISTIC": partial(_squashed, "LOGISTIC"),
    "TANH": partial(_squashed, "TANH"),
    "EXP": _of(partial(_rounded, np.exp)),
    "ELU": _of(lambda real: np.where(real < 0, _rounded(np.expm1, real), real)),
    "GELU": _gelu,
    "LEAKY_RELU": _leaky_relu,
    "HARD_SWISH": _hard_swish,
    "LOG": _log,
    "SQRT": _sqrt,
    "RSQRT": _rsqrt,
    "ABS": _abs,
    "NEG": _negate,
}
MICRO_TABLES = TABLES | {
    name: partial(_squashed_in_fixed_point, name) for name in ("LOGISTIC", "TANH")
}


def softmax_powers(step: float) -> Array:
    """Return `exp(-step * d)` for each distance `d` between bytes, with 31 bits below the point."""
    require(step * 2**26 > 1, "its input's scale times beta is too small")
    multiplier, shift = scale_parts(min(step * 2**26, 2**31 - 1) / 4)
    doublings = 33 - shift
    distances = np.arange(256, dtype=np.int64)
    in_range = distances <= (31 << 26) >> doublings
    argument = high_product(-(distances * in_range) << doublings, multiplier)
    return np.asarray(LONG.exp(argument, 5) * in_range, np.int32)


def wide_softmax_tables(step: float, *, micro: bool) -> tuple[Array, Array]:
    """Return `exp(-step * d)` for each distance `d` between values of int16; and `1 / (1 + x)` for
    each `x` from 0 to 1, in steps of 1/65535. Both have 15 bits below the point."""
    span, (low, high) = 2**16 - 1, limits("int16")
    share = Affine(2 / span, 0, "int16")
    powers = sampled(partial(_rounded, np.exp), Affine(10 / span, high, "int16"), share)
    inverses = sampled(
        lambda real: 1 / (1 + real),
        Affine(1 / span, low, "int16"),
        share,
        _F32 if micro else np.float64,
    )
    places = np.maximum(scaled(-np.arange(span + 1), step / (10 / span)) + high, low)
    return powers[places].astype(np.int32), inverses[np.arange(low, high + 1)].astype(np.int32)
