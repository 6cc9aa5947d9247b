"""Transcendental functions in fixed point, rounded at each step as TFLite's kernels round them.

They only fill tables. A number has a sign, `whole` bits above the point, and the rest below it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.ir.fixed_point import shift_away


class Fixed(NamedTuple):
    """Arithmetic on numbers of 16 or 32 bits, which are held in int64."""

    bits: int

    @property
    def one(self) -> int:
        """The nearest to 1 that a number with no whole bits comes."""
        return int(2 ** (self.bits - 1) - 1)

    def number(self, real: float, whole: int = 0) -> int:
        wide = round(real * 2 ** (31 - whole))
        return wide if self.bits == 32 else int(shift_away(wide, 16))

    def product(self, a: Any, b: Any) -> Any:
        """Return the product, whose whole bits are those of both factors together."""
        return (a * b + 2 ** (self.bits - 2)) >> (self.bits - 1)

    def doubled(self, value: Any, times: int) -> Any:
        """Return `value * 2**times`, saturated or rounded."""
        if times < 0:
            return shift_away(value, -times)
        return np.clip(value << times, -self.one - 1, self.one)

    def exp(self, x: Array, whole: int) -> Array:
        """Return `exp(x)` for `x` of at most 0, with no whole bits.

        The last quarter of `x` goes through a Taylor series round -1/8, and each higher bit
        multiplies that by a constant.
        """
        point = self.bits - 1 - whole
        last_quarter = (x & (2 ** (point - 2) - 1)) - 2 ** (point - 2)
        near = self.doubled(last_quarter, whole) + self.number(1 / 8)
        square = self.product(near, near)
        higher = shift_away(self.product(square, square), 2) + self.product(square, near)
        series = near + shift_away(self.product(higher, self.number(1 / 3)) + square, 1)
        centre = self.number(math.exp(-1 / 8))
        result = np.minimum(centre + self.product(centre, series), self.one)
        for power in range(-2, min(whole, 5)):
            has_bit = (last_quarter - x) >> (point + power) & 1
            factor = self.number(math.exp(-(2.0**power)))
            result = np.where(has_bit, self.product(result, factor), result)
        return np.where(x == 0, self.one, result * (x >= -(32 << point)))

    def _twice_inverse(self, x: Array) -> Any:
        """Return `2 / (1 + x)` with two whole bits, by Newton's method. `x` is from 0 to 1."""
        half = (x + self.one + 1) >> 1
        result = self.number(48 / 17, 2) + self.product(half, self.number(-32 / 17, 2))
        for _ in range(3):
            error = self.number(1, 2) - self.product(half, result)
            result = result + self.doubled(self.product(result, error), 2)
        return result

    def inverse(self, x: Array) -> Any:
        """Return `1 / (1 + x)`, for `x` from 0 to 1."""
        return self.doubled(self._twice_inverse(x), 1)

    def logistic(self, x: Array, whole: int) -> Array:
        upper = self.inverse(self.exp(-abs(x), whole))
        return np.where(x == 0, self.number(1 / 2), np.where(x > 0, upper, self.one - upper))

    def tanh(self, x: Array, whole: int) -> Array:
        power = self.exp(-abs(x), whole + 1)  # one more whole bit doubles it
        size = self.doubled(self._twice_inverse(power) - self.number(1, 2), 2)
        return np.asarray(np.sign(x) * size)


SHORT, LONG = Fixed(16), Fixed(32)


def bit_lengths(values: Array) -> Array:
    return np.asarray(np.frexp(values)[1], np.int64)


def inverse_root(values: Array) -> tuple[Array, Array]:
    """Return a multiplier and a shift for `1 / sqrt(value)`, for small whole numbers from 1."""
    pairs = (31 - bit_lengths(values)) // 2 - 1
    half = shift_away(values << 2 * pairs >> 1, 1)
    root = np.full_like(values, LONG.number(1, 3))
    for _ in range(5):  # Newton's method, with three whole bits
        cube = LONG.doubled(LONG.product(LONG.product(root, root), root), 6)
        step = LONG.product(LONG.number(3 / 2, 3), root) - LONG.product(half, cube)
        root = LONG.doubled(step, 3)
    root, shift = LONG.product(root, LONG.number(math.sqrt(1 / 2))), 11 - pairs
    multiplier = np.where(values > 1, root << np.maximum(-shift, 0), LONG.one)
    return multiplier, 31 + np.maximum(shift, 0) * (values > 1)
