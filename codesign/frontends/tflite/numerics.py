"""The scales and the int8 tables under which our kernels give LiteRT's reference results."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from codesign.base.arrays import Array
from codesign.ir.fixed_point import (
    MAX_SHIFT,
    MULTIPLIER_BITS,
    high_product,
    rescale,
    scale_arrays,
    scale_parts,
    shift_away,
)
from codesign.ir.kernels.base import require

# Further from its zero point than this, every 8-bit result saturates.
_REACH = 256

Affine: TypeAlias = tuple[float, int]  # a scale and a zero point
Options: TypeAlias = Mapping[str, Any]

# Each int8 value, in the order of its bits.
_VALUES = np.arange(256).astype(np.int8).astype(np.int64)
_F32 = np.float32


def round_away(values: Array) -> Array:
    wide = values.astype(np.float64)
    whole = np.trunc(wide)
    return np.asarray(whole + np.sign(wide) * (abs(wide - whole) >= 0.5))


def mean_scale(ratio: float, count: int) -> tuple[Array, Array]:
    """Return `ratio / count` in fixed point. The multiplier is divided, and rounded down."""
    multiplier, shift = scale_parts(ratio)
    extra = min(count.bit_length() - 1, 32, MAX_SHIFT - shift)
    return np.array((multiplier << extra) // count, np.int32), np.array(shift + extra, np.int32)


def matching_float64(scales: Array) -> tuple[Array, Array, bool]:
    """Return multipliers and shifts that round each sum to the 8-bit result that `scales` would.

    LiteRT's fully connected kernel multiplies by a float64. The nearest 31-bit multiplier can
    fall on the wrong side of a tie (3 x 1/6), and then its neighbour is the one that agrees.
    The last result says whether every channel has one that does.
    """
    multiplier, shift = (part.reshape(-1, 1) for part in scale_arrays(scales))
    real = scales.reshape(-1, 1)
    steps = np.floor((np.arange(_REACH) + 0.5) / np.maximum(real, 2.0**-40))
    sums = np.clip(np.hstack([steps - 1, steps, steps + 1]), 0, 2**31 - 1)
    wanted = np.minimum(round_away(sums * real), _REACH)
    candidates = np.clip(multiplier + np.array([0, 1, -1]), 0, 2**MULTIPLIER_BITS - 1)
    misses = [
        (np.minimum(rescale(sums, candidate[:, None], shift, "away"), _REACH) != wanted).sum(axis=1)
        for candidate in candidates.T
    ]
    best = candidates[np.arange(len(real)), np.argmin(misses, axis=0)]
    exact = not np.min(misses, axis=0).any()
    return best.astype(np.int32).reshape(scales.shape), shift.reshape(scales.shape), exact


def _saturated(values: Array) -> Array:
    return np.asarray(np.clip(np.nan_to_num(values), -128, 127), np.int8)


def _sampled(
    function: Callable[[Array, Options], Array], x: Affine, y: Affine, options: Options
) -> Array:
    real = function(_F32(x[0]) * (_VALUES - x[1]).astype(_F32), options).astype(_F32)
    return _saturated(round_away(real * (_F32(1) / _F32(y[0]))) + y[1])


def _rounded(function: Callable[[Array], Array], x: Array) -> Array:
    """Apply a function as C's float one would. NumPy's float32 ones vary between machines."""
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
    """Return the table of `x * clip(x / 6 + 1 / 2, 0, 1)`, in 16-bit fixed point."""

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
    """Return `exp(-step * d)` for each distance `d`, with 31 bits below the point.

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
