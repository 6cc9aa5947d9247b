"""Elementwise kernels on quantised tensors, and the conversions to and from floats."""

from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import check_choice
from codesign.ir.dtypes import BYTES, INTEGERS, Spec, limits
from codesign.ir.fixed_point import MAX_SHIFT, MIN_SHIFT, MULTIPLIER_BITS, rescale
from codesign.ir.kernels.arithmetic import Clamp, Elementwise
from codesign.ir.kernels.base import Declared, broadcast, check_integers, check_value, require

HEADROOM_BITS = 20
TABLE_ENTRIES = 256
SEGMENT_BITS = 7  # a function of int16 is a line from every 128th value to the next
KNOTS = 2 ** (16 - SEGMENT_BITS) + 1


@dataclass(frozen=True, kw_only=True)
class ScaledSum(Elementwise):
    """The sum of two 8-bit tensors that have scales of their own, as TFLite defines it.

    Each operand, less its zero point, gains `HEADROOM_BITS` and is rescaled; so is the sum, which
    is then clamped. Each scale is a multiplier and a shift, and each rounding is "double".
    """

    x_zero_point: int = 0
    y_zero_point: int = 0
    zero_point: int = 0
    low: int
    high: int

    @abstractmethod
    def commuted(self) -> "ScaledSum": ...

    def infer(self, *operands: Spec) -> list[Spec]:
        result = broadcast("add", *operands)
        require(result.dtype in BYTES, f"a scaled sum takes 8-bit tensors, not {result}")
        for name in ("x_zero_point", "y_zero_point", "zero_point", "low", "high"):
            check_value(name, getattr(self, name), result.dtype)
        return Clamp(self.low, self.high).infer(result)


@dataclass(frozen=True, kw_only=True)
class ScaledAdd(ScaledSum):
    NAME = "cd:scaled_add"
    OPERANDS = ("x", "y")

    x_scale: tuple[int, ...]
    y_scale: tuple[int, ...]
    scale: tuple[int, ...]

    def commuted(self) -> "ScaledAdd":
        scaled = replace(self, x_scale=self.y_scale, y_scale=self.x_scale)
        return replace(scaled, x_zero_point=self.y_zero_point, y_zero_point=self.x_zero_point)

    def infer(self, *operands: Spec) -> list[Spec]:
        # An operand's scale is at most 1, so that it stays within 32 bits.
        for name, least in (
            ("x_scale", MULTIPLIER_BITS),
            ("y_scale", MULTIPLIER_BITS),
            ("scale", MIN_SHIFT),
        ):
            check_integers(name, getattr(self, name), 0, 2)
            multiplier, shift = getattr(self, name)
            valid = multiplier < 2**MULTIPLIER_BITS and least <= shift <= MAX_SHIFT
            require(valid, f"{name} must be a 31-bit multiplier, and a shift from {least} to 62")
        return super().infer(*operands)

    def evaluate(self, *operands: Array) -> list[Array]:
        def scaled(values: Array, scale: tuple[int, ...]) -> Array:
            return rescale(values, np.array(scale[0]), np.array(scale[1]), "double")

        x, y = (operand.astype(np.int64) for operand in operands)
        total = scaled((x - self.x_zero_point) << HEADROOM_BITS, self.x_scale)
        total = total + scaled((y - self.y_zero_point) << HEADROOM_BITS, self.y_scale)
        result = np.clip(scaled(total, self.scale) + self.zero_point, self.low, self.high)
        return [result.astype(operands[0].dtype)]


@dataclass(frozen=True)
class Multiply(Elementwise):
    """`(x - x_zero_point) * (y - y_zero_point)`, broadcast; in int32 for integers."""

    NAME = "cd:multiply"
    OPERANDS = ("x", "y")

    x_zero_point: int = 0
    y_zero_point: int = 0

    def commuted(self) -> "Multiply":
        return Multiply(self.y_zero_point, self.x_zero_point)

    def infer(self, *operands: Spec) -> list[Spec]:
        result = broadcast("multiply", *operands)
        for name, zero_point in self.params().items():
            require(result.dtype in INTEGERS, "a product of floats has no zero points")
            check_value(name, zero_point, result.dtype)
        return [Spec(result.shape, "int32") if result.dtype in INTEGERS else result]

    def evaluate(self, *operands: Array) -> list[Array]:
        x, y = operands
        if x.dtype.kind == "f":
            return [x * y]
        product = (x.astype(np.int64) - self.x_zero_point) * (
            y.astype(np.int64) - self.y_zero_point
        )
        return [product.astype(np.int32)]


@dataclass(frozen=True)
class Lookup(Declared, Elementwise):
    """`table[x]` for 8-bit `x`. A negative `x` counts from the end, as its bits do."""

    NAME = "cd:lookup"
    OPERANDS = ("x", "table")

    def evaluate(self, *operands: Array) -> list[Array]:
        x, table = operands
        return [table[x]]


@dataclass(frozen=True)
class Interpolate(Lookup):
    """A function of int16 in line segments. `table[i]` is its value at `128 * i - 32768`."""

    NAME = "cd:interpolate"

    def evaluate(self, *operands: Array) -> list[Array]:
        x, table = operands
        return [between_knots(table, x.astype(np.int64) + 2**15).astype(np.int16)]


def between_knots(knots: Array, position: Array) -> Array:
    """Return the points of the line segments at positions from 0 to 65535. Ties go upward."""
    segment, within = np.divmod(position, 2**SEGMENT_BITS)
    first, second = (knots[segment + end].astype(np.int64) for end in range(2))
    rise = (second - first) * within + 2 ** (SEGMENT_BITS - 1)
    return np.asarray(first + (rise >> SEGMENT_BITS))


def knots_of(table: Array) -> Array | None:
    """Return the knots with which `Interpolate` gives exactly `table[x]`, if there are any."""
    wanted, length = np.roll(table, 2**15).astype(np.int64), 2**SEGMENT_BITS
    firsts, positions = wanted[::length], np.arange(len(wanted))
    # The last knot lies just beyond the table, so each that is near its line is tried.
    near = firsts[-1] + (wanted[-1] - firsts[-1]) * length // (length - 1)
    for last in np.clip(near + np.arange(-1, 3), *limits("int16")):
        if np.array_equal(between_knots(knots := np.append(firsts, last), positions), wanted):
            return knots.astype(np.int16)
    return None


@dataclass(frozen=True)
class Quantize(Elementwise):
    """`round(x / scale) + zero_point`, ties away from zero, saturated. NaN gives the least."""

    NAME = "cd:quantize"

    dtype: str
    scale: float
    zero_point: int = 0

    def infer(self, *operands: Spec) -> list[Spec]:
        [x] = operands
        require(x.dtype == "float32", f"only float32 is quantised, not {x}")
        check_choice("dtype", self.dtype, INTEGERS[:3])
        _check_affine(self.scale, self.zero_point, self.dtype)
        return [Spec(x.shape, self.dtype)]

    def evaluate(self, *operands: Array) -> list[Array]:
        with np.errstate(over="ignore"):
            steps = (operands[0] / np.float32(self.scale)).astype(np.float64)
        low, high = limits(self.dtype)
        rounded = np.copysign(np.floor(abs(steps) + 0.5), steps) + self.zero_point
        return [np.fmin(np.fmax(rounded, low), high).astype(self.dtype)]


@dataclass(frozen=True)
class Dequantize(Elementwise):
    """`(x - zero_point) * scale`, as float32."""

    NAME = "cd:dequantize"

    scale: float
    zero_point: int = 0

    def infer(self, *operands: Spec) -> list[Spec]:
        [x] = operands
        require(x.dtype in INTEGERS[:3], f"only 8-bit and 16-bit integers are dequantised, not {x}")
        _check_affine(self.scale, self.zero_point, x.dtype)
        return [Spec(x.shape, "float32")]

    def evaluate(self, *operands: Array) -> list[Array]:
        return [(operands[0].astype(np.float32) - self.zero_point) * np.float32(self.scale)]


def _check_affine(scale: float, zero_point: int, dtype: str) -> None:
    check_value("scale", scale, "float32")
    require(bool(np.float32(scale) > 0), f"scale must be positive, not {scale}")
    check_value("zero_point", zero_point, dtype)
