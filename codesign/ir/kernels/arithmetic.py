"""Kernels that compute. Integer sums wrap; only `Requantize` and `Clamp` saturate."""

from dataclasses import dataclass

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import check_choice
from codesign.ir.dtypes import BYTES, INTEGERS, Spec, limits, narrow_limits
from codesign.ir.fixed_point import MAX_SHIFT, MIN_SHIFT, MULTIPLIER_BITS, ROUNDINGS, rescale
from codesign.ir.geometry import Projection
from codesign.ir.kernels.base import (
    Declared,
    Kernel,
    Sums,
    broadcasting,
    check_value,
    check_within,
    require,
)

FINE_BITS = 12  # below the point of a fine bias
FINE_REACH = 2 ** (30 - FINE_BITS)  # the magnitude at which a sum that takes one saturates


@dataclass(frozen=True)
class Matmul(Kernel):
    """`(x - x_zero_point) @ (w - w_zero_point)`, in int32 for integers of any type.

    `w` is one matrix, or a batch of them for the batch of matrices in `x`.

    `x_bits` and `w_bits` say that an operand is of bytes which use only so many bits. That changes
    no result, but lets hardware pack the weights and narrow its multipliers. Such weights must be
    constant int8, and `ir/bounds.py` must find such activations in range.
    """

    NAME = "cd:matmul"
    OPERANDS = ("x", "w")

    x_zero_point: int = 0
    w_zero_point: int = 0
    x_bits: int = 0
    w_bits: int = 0

    @property
    def CONSTANTS(self) -> tuple[int, ...]:  # type: ignore[override]
        return (1,) if self.w_bits else ()

    def check_constant(self, position: int, values: Array) -> None:
        check_within(values, *narrow_limits("int8", self.w_bits))
        require(self.w_bits > 1 or bool(values.all()), "must be -1 or 1")

    def infer(self, *operands: Spec) -> list[Spec]:
        x, w = operands
        batched = len(x.shape) == len(w.shape) == 3 and x.shape[0] == w.shape[0]
        fits = bool(x.shape) and (batched or len(w.shape) == 2) and x.cols == w.shape[-2]
        forms = "[..., K] and [K, N], or [B, M, K] and [B, K, N]"
        require(fits, f"cannot multiply {x} by {w}: expected shapes {forms}")
        integer = x.dtype in INTEGERS
        require(integer == (w.dtype in INTEGERS), f"cannot multiply {x} by {w}: mixed types")
        check_value("x_zero_point", self.x_zero_point, x.dtype)
        check_value("w_zero_point", self.w_zero_point, w.dtype)
        require(integer or self == Matmul(), "a product of floats has no zero points")
        for name, bits, zero_point, spec, allowed in (
            ("x_bits", self.x_bits, self.x_zero_point, x, BYTES),
            ("w_bits", self.w_bits, self.w_zero_point, w, ("int8",)),
        ):
            require(type(bits) is int and 0 <= bits < 8, f"{name} must be from 1 to 7")
            if bits:
                require(spec.dtype in allowed, f"{name} is not for {spec.dtype}")
                low, high = narrow_limits(spec.dtype, bits)
                require(low <= zero_point <= high, f"a zero point has more bits than {name}")
        return [Spec((*x.shape[:-1], w.cols), "int32" if integer else x.dtype)]

    def evaluate(self, *operands: Array) -> list[Array]:
        x, w = operands
        if x.dtype.kind == "f":
            return [x @ w]
        # Sums of narrow products are exact in float64, where NumPy multiplies far faster.
        bits = 8 * (x.itemsize + w.itemsize) + x.shape[-1].bit_length()
        exact = np.float64 if bits <= 53 else np.int64
        product = (x.astype(exact) - self.x_zero_point) @ (w.astype(exact) - self.w_zero_point)
        return [product.astype(np.int64).astype(np.int32)]

    def projections(self, *operands: Spec) -> list[Projection]:
        x, w = operands
        rank = len(x.shape)
        return [
            Projection.following([*range(rank - 1), None], x.shape, rank),
            Projection.following([0, None, rank - 1][-len(w.shape) :], w.shape, rank),
        ]

    def sums(self, *operands: Spec) -> Sums:
        x, w = operands
        return Sums([{0: len(x.shape) - 1, 1: len(w.shape) - 2}])

    def macs(self, *operands: Spec) -> int:
        x, w = operands
        return x.size * w.cols

    def elements(self, *operands: Spec) -> int:
        return 0


@dataclass(frozen=True)
class Elementwise(Kernel):
    """A kernel whose result at a point depends on its operands at that point alone."""

    def projections(self, *operands: Spec) -> list[Projection]:
        return broadcasting(operands, self.infer(*operands)[0].shape)


@dataclass(frozen=True)
class Add(Declared, Elementwise):
    """`x + y`, broadcast as in NumPy."""

    NAME = "cd:add"
    OPERANDS = ("x", "y")

    def evaluate(self, *operands: Array) -> list[Array]:
        return [np.add(*operands)]


@dataclass(frozen=True)
class Bias(Declared, Elementwise):
    """`x + bias`, with one value for each position of the last axis."""

    NAME = "cd:bias"
    OPERANDS = ("x", "bias")

    def evaluate(self, *operands: Array) -> list[Array]:
        return [np.add(*operands)]


@dataclass(frozen=True)
class FineBias(Bias):
    """`x * 2**FINE_BITS + bias`, once the int32 `x` is held within `FINE_REACH`.

    So a requantiser can follow a batch normalisation whose offset is no whole number of sums.
    """

    NAME = "cd:fine_bias"
    CONSTANTS = (1,)

    def evaluate(self, *operands: Array) -> list[Array]:
        x, bias = operands
        return [(np.clip(x, -FINE_REACH, FINE_REACH - 1) << FINE_BITS) + bias]


@dataclass(frozen=True)
class Clamp(Declared, Elementwise):
    """`x` held within `low` and `high`, either of which may be absent."""

    NAME = "cd:clamp"

    low: float | None = None
    high: float | None = None

    def infer(self, *operands: Spec) -> list[Spec]:
        [x] = super().infer(*operands)
        for name, bound in self.params().items():
            check_value(name, bound, x.dtype)
        ordered = self.low is None or self.high is None or self.low <= self.high
        require(ordered, f"low ({self.low}) is above high ({self.high})")
        return [x]

    def evaluate(self, *operands: Array) -> list[Array]:
        [x] = operands
        if self.low is not None:
            x = np.maximum(x, self.low)
        return [x if self.high is None else np.minimum(x, self.high)]


@dataclass(frozen=True)
class Relu(Declared, Elementwise):
    """`max(x, 0)`."""

    NAME = "cd:relu"

    def evaluate(self, *operands: Array) -> list[Array]:
        return [np.maximum(operands[0], 0)]


@dataclass(frozen=True)
class Requantize(Elementwise):
    """`round((x - x_zero_point) * multiplier / 2**shift) + zero_point`, saturated to `dtype`.

    `multiplier` and `shift` are constants: one pair in all, or one for each position of the
    last axis.
    """

    NAME = "cd:requantize"
    OPERANDS = ("x", "multiplier", "shift")
    CONSTANTS = (1, 2)

    dtype: str
    rounding: str
    zero_point: int = 0
    x_zero_point: int = 0

    def infer(self, *operands: Spec) -> list[Spec]:
        x, multiplier, shift = operands
        require(x.dtype in INTEGERS, f"cannot requantise {x}: it is not of an integer type")
        check_choice("integer dtype", self.dtype, INTEGERS)
        check_choice("rounding", self.rounding, ROUNDINGS)
        check_value("zero_point", self.zero_point, self.dtype)
        check_value("x_zero_point", self.x_zero_point, x.dtype)
        require(x.dtype != "int32" or not self.x_zero_point, "an int32 operand has no zero point")
        allowed = (Spec((), "int32"), Spec(x.shape[-1:], "int32"))
        require(
            multiplier == shift and shift in allowed,
            f"multiplier and shift must both be {allowed[0]} or {allowed[1]}, "
            f"not {multiplier} and {shift}",
        )
        return [Spec(x.shape, self.dtype)]

    def check_constant(self, position: int, values: Array) -> None:
        bounds = (0, 2**MULTIPLIER_BITS - 1) if position == 1 else (MIN_SHIFT, MAX_SHIFT)
        check_within(values, *bounds)

    def evaluate(self, *operands: Array) -> list[Array]:
        x, multiplier, shift = operands
        scaled = rescale(x.astype(np.int64) - self.x_zero_point, multiplier, shift, self.rounding)
        return [np.clip(scaled + self.zero_point, *limits(self.dtype)).astype(self.dtype)]
