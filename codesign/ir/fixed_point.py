"""Real scales as `multiplier / 2**shift`, and the ways of rounding a scaled integer."""

import math
from typing import Any

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.base.numbers import ceil_div, ceil_log2

MULTIPLIER_BITS = 31
MIN_SHIFT, MAX_SHIFT = 1, 62
MAX_SCALE = 2**29

# "away": to nearest, ties away from zero.  "even": ties to even.  "up": ties upward.
# "double": first to 31 fewer bits with ties upward, then the rest with ties away from zero.
ROUNDINGS = ("away", "even", "double", "up")

IDENTITY = (1 << 30, 30)


def scale_parts(scale: float) -> tuple[int, int]:
    """The nearest `(multiplier, shift)`. A scale too small for the shift becomes zero."""
    if not 0 <= scale < MAX_SCALE:
        raise InputError(f"a scale must be at least 0 and below 2**29, not {scale}")
    fraction, exponent = math.frexp(scale)
    multiplier = math.floor(fraction * 2**MULTIPLIER_BITS + 0.5)
    if multiplier == 2**MULTIPLIER_BITS:
        multiplier, exponent = multiplier // 2, exponent + 1
    shift = MULTIPLIER_BITS - exponent
    return (multiplier, shift) if shift <= MAX_SHIFT else (0, MULTIPLIER_BITS)


def inverse_parts(count: int) -> tuple[int, int]:
    """Return `1 / count` rounded up, so that a tie goes away from zero as in exact division."""
    shift = 30 + ceil_log2(count)
    return ceil_div(2**shift, count), shift


def scale_arrays(scales: Array) -> tuple[Array, Array]:
    """Return the `scale_parts` of each scale, as two int32 arrays in the shape of `scales`."""
    parts = np.array([scale_parts(float(scale)) for scale in scales.flat], np.int32)
    return parts[:, 0].reshape(scales.shape), parts[:, 1].reshape(scales.shape)


def high_product(a: Any, b: Any) -> Any:
    """The product of two numbers with 31 bits below the point, ties upward."""
    return (a * b + 2**30) >> 31


def shift_away(value: Any, bits: Any) -> Any:
    """`value / 2**bits` for at least one bit, ties away from zero."""
    return (value + (1 << (bits - 1)) - (value < 0)) >> bits


def rescale(values: Array, multiplier: Array, shift: Array, rounding: str) -> Array:
    """`values * multiplier / 2**shift`, rounded, as int64."""
    product = values.astype(np.int64) * multiplier.astype(np.int64)
    shift = shift.astype(np.int64)
    if rounding == "up":
        upward: Array = (product + (np.int64(1) << (shift - 1))) >> shift
        return upward
    if rounding == "double":
        first = np.minimum(shift, MULTIPLIER_BITS)
        product = (product + (np.int64(1) << (first - 1))) >> first
        shift = shift - first
    quotient, remainder = np.divmod(np.abs(product), np.int64(1) << shift)
    excess = 2 * remainder - (np.int64(1) << shift)
    tie_goes_up = quotient % 2 == 1 if rounding == "even" else True
    rounded: Array = np.sign(product) * (quotient + ((excess > 0) | (excess == 0) & tie_goes_up))
    return rounded
