"""int8 functions as tables of 256 entries, each worked out as LiteRT works out that value."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from codesign.base.arrays import Array
from codesign.frontends.tflite.scales import round_away
from codesign.ir.fixed_point import high_product, rescale, scale_arrays, scale_parts, shift_away
from codesign.ir.kernels.base import require

Affine: TypeAlias = tuple[float, int]  # a scale and a zero point
Options: TypeAlias = Mapping[str, Any]

# Each int8 value, in the order of its bits.
_VALUES = np.arange(256).astype(np.int8).astype(np.int64)
_F32 = np.float32


def _saturated(values: Array) -> Array:
    return np.asarray(np.clip(np.nan_to_num(values), -128, 127), np.int8)


def _sampled(
    function: Callable[[Array, Options], Array], x: Affine, y: Affine, options: Options
) -> Array:
    real = function(_F32(x[0]) * (_VALUES - x[1]).astype(_F32), options).astype(_F32)
    return _saturated(round_away(real * (_F32(1) / _F32(y[0]))) + y[1])


def _rounded(function: Callable[[Array], Array], x: Array) -> Array:
    """As C's float functions give it. NumPy's own float32 ones differ from machine to machine."""
    return function(x.astype(np.float64)).astype(_F32)


def _gelu(x: Array, options: Options) -> Array:
    if options["Approximate"]:
        inner = _F32(math.sqrt(2 / math.pi)) * (x + _F32(0.044715) * x * x * x)
        return np.asarray(_F32(0.5) * x * (1 + _rounded(np.tanh, inner)))
    return np.asarray(_F32(0.5) * x * _rounded(np.vectorize(math.erfc), x * _F32(-math.sqrt(0.5))))


def _leaky_relu(x: Affine, y: Affine, options: Options) -> Array:
    values, alpha = _VALUES - x[1], options["Alpha"]
    ratios = _F32(x[0]) * np.where(values < 0, _F32(abs(alpha)), _F32(1)) / _F32(y[0])
    signed = np.where(values < 0, values * np.sign(alpha), values)
    return _saturated(rescale(np.nan_to_num(signed), *scale_arrays(ratios), "double") + y[1])


def _hard_swish(x: Affine, y: Affine, options: Options) -> Array:
    """`x * clip(x / 6 + 1 / 2, 0, 1)` in 16-bit fixed point."""

    def short_scale(ratio: Any) -> tuple[int, int]:
        multiplier, shift = scale_parts(float(ratio))
        return min((multiplier + 2**15) >> 16, 2**15 - 1), 31 - shift

    def product(a: Array, b: int) -> Any:
        return (a * b + 2**14) >> 15

    def doubled(value: Array, times: int) -> Any:
        return (
            np.clip(value << times, -(2**15), 2**15 - 1)
            if times >= 0
            else shift_away(value, -times)
        )

    fine, values = _F32(x[0]) / _F32(128), (_VALUES - x[1]) << 7
    multiplier, exponent = short_scale(fine / _F32(y[0]))
    require(exponent <= 0, "its output's scale is too fine for its input's")
    gate_multiplier, gate_exponent = short_scale(fine / _F32(3 / 2**15))
    gate = product(doubled(values, max(gate_exponent - 1, 0)), gate_multiplier)
    gate = (doubled(gate, min(gate_exponent, 1)) + 2**15) >> 1
    gated = gate * product(values, multiplier)
    return _saturated(doubled(np.sign(gated) * (abs(gated) >> 15), exponent) + y[1])


ACTIVATIONS: dict[str, Callable[[Affine, Affine, Options], Array]] = {
    "LOGISTIC": partial(_sampled, lambda x, _: 1 / (1 + _rounded(np.exp, -x))),
    "TANH": partial(_sampled, lambda x, _: _rounded(np.tanh, x)),
    "EXP": partial(_sampled, lambda x, _: _rounded(np.exp, x)),
    "ELU": partial(_sampled, lambda x, _: np.where(x < 0, _rounded(np.expm1, x), x)),
    "GELU": partial(_sampled, _gelu),
    "LEAKY_RELU": _leaky_relu,
    "HARD_SWISH": _hard_swish,
}


def softmax_powers(step: float) -> Array:
    """`exp(-step * d)` for each distance `d`, with 31 bits below the point.

    The argument has 26 such bits. Its last quarter goes through a Taylor series round -1/8, and
    each higher bit multiplies that by a constant.
    """
    require(step * 2**26 > 1, "its input's scale times beta is too small")
    multiplier, shift = scale_parts(min(step * 2**26, 2**31 - 1) / 4)
    doublings = 33 - shift
    distances = np.arange(256, dtype=np.int64)
    in_range = distances <= (31 << 26) >> doublings
    argument = high_product(-(distances * in_range) << doublings, multiplier)

    def fixed(real: float) -> int:
        return round(real * 2**31)

    last_quarter = (argument & (2**24 - 1)) - 2**24
    x = (last_quarter << 5) + fixed(1 / 8)
    square = high_product(x, x)
    higher = shift_away(high_product(square, square), 2) + high_product(square, x)
    series = x + shift_away(high_product(higher, fixed(1 / 3)) + square, 1)
    powers = fixed(math.exp(-1 / 8)) + high_product(fixed(math.exp(-1 / 8)), series)
    for power in range(-2, 5):
        has_bit = (last_quarter - argument) >> (26 + power) & 1
        powers = np.where(has_bit, high_product(powers, fixed(math.exp(-(2.0**power)))), powers)
    return np.asarray(np.where(argument == 0, 2**31 - 1, powers) * in_range, np.int32)
