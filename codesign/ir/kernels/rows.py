"""Kernels that need a whole row: normalisation and softmax along the last axis, and reductions."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import check_choice
from codesign.ir.dtypes import Spec, item_bits, limits
from codesign.ir.fixed_point import high_product, shift_away
from codesign.ir.kernels.base import Declared, Kernel, check_value, check_within, require
from codesign.ir.kernels.quantized import KNOTS, TABLE_ENTRIES, between_knots

MAX_ROW = 2**14
FACTOR_BITS = 17  # of what a row is multiplied by: the most that one DSP block takes unsigned
# By the bits of an element: those below the point of a row's mean, and of a normalised value.
MEAN_BITS = {8: 4, 16: 0}
NORMAL_BITS = {8: 20, 16: 23}
MOST_SQUARE_SHIFT = 15
WHOLE = 2**31 - 1  # the share that is everything
MOST_POWER = 2**15 - 1

_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "min": np.min,
    "product": np.prod,
    "peak": lambda x, axis: abs(x).max(axis),
    "argmax": np.argmax,
    "argmin": np.argmin,
}

SUM_BITS = 12  # the sum of the exponentials has this many bits above the point
MAX_CLASSES = 2**SUM_BITS - 1
# The line that is nearest to 1/x from 1/2 to 1, with 29 bits below the point: its offset and slope.
FIRST_GUESS = round(48 / 17 * 2**29), round(-32 / 17 * 2**29)


@dataclass(frozen=True)
class Rowwise(Declared):
    """Its result at a point depends on that row of `x`, and on all of any other operand."""


@dataclass(frozen=True)
class Normalize(Rowwise):
    """`(x - mean) / sqrt(variance + epsilon)`, for floats."""

    NAME = "cd:normalize"

    epsilon: float

    def infer(self, *operands: Spec) -> list[Spec]:
        check_value("epsilon", self.epsilon, "float32")
        return super().infer(*operands)

    def evaluate(self, *operands: Array) -> list[Array]:
        x = operands[0].astype(np.float64)
        deviation = np.sqrt(x.var(axis=-1, keepdims=True) + self.epsilon)
        return [((x - x.mean(axis=-1, keepdims=True)) / deviation).astype(np.float32)]

    def elements(self, *operands: Spec) -> int:
        return 3 * operands[0].size


@dataclass(frozen=True)
class IntegerRows(Rowwise):
    """Three passes over a row of bytes or int16: for its centre, for the sum of its terms, and to
    multiply each term by a factor that follows from the sum. The result is int32."""

    CONSTANTS = (1,)

    def infer(self, *operands: Spec) -> list[Spec]:
        cols = operands[0].cols
        require(cols <= MAX_ROW, f"a row of {cols:,} is over the limit of {MAX_ROW:,}")
        return super().infer(*operands)

    def elements(self, *operands: Spec) -> int:
        return 3 * operands[0].size


@dataclass(frozen=True)
class TableSoftmax(IntegerRows):
    """Each element's share of `WHOLE`. `powers[d]` is the weight of lying `d` below the top.

    For int16 it is that of lying `128 * d` below, and lines join those.
    """

    NAME = "cd:table_softmax"
    OPERANDS = ("x", "powers")

    def infer(self, *operands: Spec) -> list[Spec]:
        results, (x, powers) = super().infer(*operands), operands
        entries = KNOTS if x.dtype == "int16" else TABLE_ENTRIES
        require(powers.size == entries, f"the softmax of {x} needs {entries} powers, not {powers}")
        return results

    def check_constant(self, position: int, values: Array) -> None:
        check_within(values, 0, MOST_POWER)

    def evaluate(self, *operands: Array) -> list[Array]:
        x, table = (operand.astype(np.int64) for operand in operands)
        below = x.max(axis=-1, keepdims=True) - x
        powers = between_knots(table, below) if len(table) == KNOTS else table[below]
        factor = WHOLE // np.maximum(powers.sum(axis=-1, keepdims=True), 1)
        return [(powers * np.minimum(factor, 2**FACTOR_BITS - 1)).astype(np.int32)]


@dataclass(frozen=True)
class FixedNormalize(IntegerRows):
    """`Normalize`, with `NORMAL_BITS` below the point. `epsilon` adds to the row's sum of squares,
    which has twice `MEAN_BITS`. A deviation under half a step of a byte, or 64 steps of int16,
    counts as that.

    An epsilon that is too large for that comes as a pair, with a shift. One factor of each square
    is then shifted right, so the result is larger by the square root of two to that power.
    """

    NAME = "cd:fixed_normalize"
    OPERANDS = ("x", "epsilon")

    def infer(self, *operands: Spec) -> list[Spec]:
        results, epsilon = super().infer(*operands), operands[1]
        require(epsilon.shape in ((), (2,)), f"epsilon must be one number or two, not {epsilon}")
        return results

    def check_constant(self, position: int, values: Array) -> None:
        check_within(values, 0, limits("int32")[1])
        check_within(values.ravel()[1:], 0, MOST_SQUARE_SHIFT)

    @staticmethod
    def parts(epsilon: Array) -> tuple[int, int]:
        """Return what is added to the sum of squares, and their shift."""
        return int(epsilon.flat[0]), int(epsilon.flat[1]) if epsilon.size > 1 else 0

    def evaluate(self, *operands: Array) -> list[Array]:
        bits, (added, shift) = item_bits(operands[0].dtype.name), self.parts(operands[1])
        x, count = operands[0].astype(np.int64) << MEAN_BITS[bits], operands[0].shape[-1]
        terms = x - x.sum(axis=-1, keepdims=True) // count
        squares = (terms * (terms >> shift)).sum(axis=-1, keepdims=True) + added
        ratios = (count << 2 * NORMAL_BITS[bits]) // np.maximum(squares, 1)
        factor = np.reshape(list(map(math.isqrt, ratios.ravel().tolist())), ratios.shape)
        return [(terms * np.minimum(factor, 2**FACTOR_BITS - 1)).astype(np.int32)]


@dataclass(frozen=True)
class Reduce(Kernel):
    """The middle one of three axes, by `mode`. "peak" is the greatest magnitude, and a position is
    the first that has the extreme. Sums, means and maxima are `Pool`'s."""

    NAME = "cd:reduce"

    mode: str

    def infer(self, *operands: Spec) -> list[Spec]:
        [x] = operands
        check_choice("mode", self.mode, _REDUCTIONS)
        require(len(x.shape) == 3, f"expected three axes, not {x}")
        require(self.mode != "peak" or x.dtype == "float32", f"a peak is of float32, not {x}")
        return [Spec(x.shape[::2], self._dtype(x.dtype))]

    def _dtype(self, given: str) -> str:
        return "int32" if self.mode.startswith("arg") else given

    def evaluate(self, *operands: Array) -> list[Array]:
        [x] = operands
        return [_REDUCTIONS[self.mode](x, axis=1).astype(self._dtype(x.dtype.name))]

    def elements(self, *operands: Spec) -> int:
        return operands[0].size


@dataclass(frozen=True)
class Softmax(Rowwise):
    """`exp(beta * x)` over its sum, for floats."""

    NAME = "cd:softmax"

    beta: float = 1.0

    def infer(self, *operands: Spec) -> list[Spec]:
        check_value("beta", self.beta, "float32")
        return super().infer(*operands)

    def evaluate(self, *operands: Array) -> list[Array]:
        [x] = operands
        powers = np.exp((x - x.max(axis=-1, keepdims=True)) * np.float32(self.beta))
        return [powers / powers.sum(axis=-1, keepdims=True)]

    def exponentials(self, *operands: Spec) -> int:
        return operands[0].size


@dataclass(frozen=True)
class FixedSoftmax(Rowwise):
    """TFLite's int8 softmax, whose result has the scale 1/256 and the zero point -128.

    `powers[d]`, a constant, is the exponential of being `d` steps below the row's greatest value,
    with 31 bits below the point.
    """

    NAME = "cd:fixed_softmax"
    OPERANDS = ("x", "powers")
    CONSTANTS = (1,)

    def infer(self, *operands: Spec) -> list[Spec]:
        cols = operands[0].cols
        require(cols <= MAX_CLASSES, f"{cols} classes is over the limit of {MAX_CLASSES}")
        return super().infer(*operands)

    def evaluate(self, *operands: Array) -> list[Array]:
        x, table = (operand.astype(np.int64) for operand in operands)
        powers = table[x.max(axis=-1, keepdims=True) - x]
        total = np.maximum(shift_away(powers, SUM_BITS).sum(axis=-1, keepdims=True), 1)
        bits = np.frexp(total)[1].astype(np.int64)
        # Newton's method for the reciprocal of the sum, once that is scaled to lie from 1/2 to 1.
        divisor = total << (31 - bits)
        inverse = FIRST_GUESS[0] + high_product(divisor, FIRST_GUESS[1])
        for _ in range(3):
            inverse += 4 * high_product(inverse, 2**29 - high_product(divisor, inverse))
        shares = shift_away(high_product(np.minimum(2 * inverse, 2**31 - 1), powers), bits + 3)
        return [np.clip(shares - 128, -128, 127).astype(np.int8)]

    def exponentials(self, *operands: Spec) -> int:
        return operands[0].size

    def check_constant(self, position: int, values: Array) -> None:
        check_within(values, 0, 2**31 - 1)
