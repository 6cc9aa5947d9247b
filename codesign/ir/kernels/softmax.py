"""Softmax along the last axis, in floats and in fixed point."""

from dataclasses import dataclass

import numpy as np

from codesign.base.arrays import Array
from codesign.ir.dtypes import Spec
from codesign.ir.fixed_point import high_product, shift_away
from codesign.ir.kernels.base import check_value, check_within, require
from codesign.ir.kernels.rows import Rowwise

SUM_BITS = 12  # the sum of the exponentials has this many bits above the point
MAX_CLASSES = 2**SUM_BITS - 1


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
        inverse = round(48 / 17 * 2**29) + high_product(divisor, round(-32 / 17 * 2**29))
        for _ in range(3):
            inverse += 4 * high_product(inverse, 2**29 - high_product(divisor, inverse))
        shares = shift_away(high_product(np.minimum(2 * inverse, 2**31 - 1), powers), bits + 3)
        return [np.clip(shares - 128, -128, 127).astype(np.int8)]

    def exponentials(self, *operands: Spec) -> int:
        return operands[0].size

    def constant_operands(self) -> tuple[int, ...]:
        return (1,)

    def check_constant(self, position: int, values: Array) -> None:
        check_within(values, 0, 2**31 - 1)
