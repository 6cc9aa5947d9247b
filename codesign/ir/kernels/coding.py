"""Quantisation whose scales are tensors, so that a graph can be explored before they are known."""

from dataclasses import dataclass, replace

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import check_choice
from codesign.ir.dtypes import INTEGERS, Spec, limits, narrow_limits
from codesign.ir.fixed_point import MAX_SCALE, MAX_SHIFT, MIN_SHIFT, MULTIPLIER_BITS, scale_arrays
from codesign.ir.geometry import Projection
from codesign.ir.kernels.arithmetic import Clamp, Elementwise
from codesign.ir.kernels.base import (
    Kernel,
    broadcast,
    broadcasting,
    check_integers,
    check_value,
    check_within,
    require,
)
from codesign.ir.kernels.layout import Transpose
from codesign.ir.kernels.quantized import ScaledAdd, ScaledSum

_PARTS: dict[str, int | slice] = {"multiplier": 0, "shift": 1, "both": slice(None)}
WEIGHTS = Spec((3, 2), "int32")
_TRIED_STEPS = 16


@dataclass(frozen=True)
class Encode(Elementwise):
    """`round(x / step) + zero_point`, ties to even, saturated. NaN gives the least.

    It saturates at `low` and `high`, or else at the ends of its type.
    """

    NAME = "cd:encode"
    OPERANDS = ("x", "step")

    dtype: str
    zero_point: int = 0
    low: int | None = None
    high: int | None = None

    @property
    def bounds(self) -> tuple[int, int]:
        least, most = limits(self.dtype)
        return least if self.low is None else self.low, most if self.high is None else self.high

    def infer(self, *operands: Spec) -> list[Spec]:
        result = broadcast("encode", *operands)
        require(result.dtype == "float32", f"only float32 is encoded, not {result}")
        check_choice("dtype", self.dtype, INTEGERS)
        check_value("zero_point", self.zero_point, self.dtype)
        return Clamp(*self.bounds).infer(Spec(result.shape, self.dtype))

    def evaluate(self, *operands: Array) -> list[Array]:
        low, high = self.bounds
        steps = np.rint(operands[0] / operands[1]).astype(np.float64) + self.zero_point
        return [np.asarray(np.fmin(np.fmax(steps, low), high)).astype(self.dtype)]


@dataclass(frozen=True)
class Decode(Elementwise):
    """`(x - zero_point) * step`, as float32."""

    NAME = "cd:decode"
    OPERANDS = ("x", "step")

    zero_point: int = 0

    def infer(self, *operands: Spec) -> list[Spec]:
        x, step = operands
        require(x.dtype in INTEGERS, f"only integers are decoded, not {x}")
        check_value("zero_point", self.zero_point, x.dtype)
        return [broadcast("decode", Spec(x.shape, "float32"), step)]

    def evaluate(self, *operands: Array) -> list[Array]:
        x, step = operands
        return [(x.astype(np.int64) - self.zero_point).astype(np.float32) * step]


@dataclass(frozen=True)
class EncodeInput(Kernel):
    """A float model's input, transposed and encoded in one pass."""

    NAME = "cd:encode_input"
    OPERANDS = ("x", "step")

    axes: tuple[int, ...]
    dtype: str
    zero_point: int = 0
    low: int | None = None
    high: int | None = None

    @property
    def parts(self) -> tuple[Transpose, Encode]:
        return Transpose(self.axes), Encode(self.dtype, self.zero_point, self.low, self.high)

    def infer(self, *operands: Spec) -> list[Spec]:
        return self.parts[1].infer(*self.parts[0].infer(operands[0]), operands[1])

    def evaluate(self, *operands: Array) -> list[Array]:
        return self.parts[1].evaluate(*self.parts[0].evaluate(operands[0]), operands[1])


@dataclass(frozen=True)
class DecodeOutput(Decode):
    """`Decode`, of a tensor that only an output wants."""

    NAME = "cd:decode_output"


@dataclass(frozen=True)
class Threshold(Elementwise):
    """`first + stride * count`, where `count` is of the thresholds that `x` is not below.

    `thresholds` is a constant, with a rising row for each position of the last axis or one for all.
    """

    NAME = "cd:threshold"
    OPERANDS = ("x", "thresholds")
    CONSTANTS = (1,)

    dtype: str
    first: int = 0
    stride: int = 1

    def bounds(self, thresholds: Spec) -> tuple[int, int]:
        return self.first, self.first + self.stride * thresholds.cols

    def infer(self, *operands: Spec) -> list[Spec]:
        x, thresholds = operands
        fits = thresholds.shape[:-1] in ((1,), x.shape[-1:]) and len(thresholds.shape) == 2
        require(fits and thresholds.dtype == x.dtype, f"{thresholds} are no thresholds for {x}")
        check_choice("dtype", self.dtype, INTEGERS)
        check_integers("stride", (self.stride,), 1)
        check_value("first", self.first, self.dtype)
        check_value("its last level", self.bounds(thresholds)[1], self.dtype)
        return [Spec(x.shape, self.dtype)]

    def check_constant(self, position: int, values: Array) -> None:
        require(bool(np.all(values[:, :-1] <= values[:, 1:])), "must not fall along a row")

    def evaluate(self, *operands: Array) -> list[Array]:
        x, thresholds = operands
        count = np.zeros(x.shape, np.int64)
        for level in thresholds.T:
            count += x >= (level if x.ndim else level[0])
        return [np.asarray(self.first + self.stride * count).astype(self.dtype)]

    def projections(self, *operands: Spec) -> list[Projection]:
        x, thresholds = operands
        rank = len(x.shape)
        row = rank - 1 if thresholds.rows > 1 else None
        own = Projection.following([row, None], thresholds.shape, rank)
        return [*broadcasting([x], x.shape), own]

    def elements(self, *operands: Spec) -> int:
        return operands[0].size * operands[1].cols.bit_length()  # a host searches by halves


@dataclass(frozen=True)
class BestSteps(Kernel):
    """For each column of a matrix, the step at which `bits` bits hold it with least squared error.

    Few bits do better if the largest values saturate. With one bit, each value keeps just its sign.
    """

    NAME = "cd:best_steps"
    FOLDS_ONLY = True

    bits: int

    def infer(self, *operands: Spec) -> list[Spec]:
        [x] = operands
        require(x.dtype == "float32" and len(x.shape) == 2, f"{x} is no matrix of float32")
        require(type(self.bits) is int and 0 < self.bits < 8, "bits must be from 1 to 7")
        return [Spec((x.cols,), "float32")]

    def evaluate(self, *operands: Array) -> list[Array]:
        [x] = operands
        if self.bits == 1:
            return [abs(x).mean(axis=0, dtype=np.float64).astype(np.float32)]
        low, high = narrow_limits("int8", self.bits)
        whole = np.maximum(x.max(axis=0) / high, x.min(axis=0) / low)
        shares = np.linspace(1, min(self.bits / 10, 0.6), _TRIED_STEPS, dtype=np.float32)
        steps = np.maximum(whole * shares[:, None], np.finfo(np.float32).tiny)
        errors = np.empty(steps.shape)
        for error, step in zip(errors, steps, strict=True):
            missed = np.clip(np.rint(x / step), low, high) * step - x
            error[:] = np.square(missed).sum(axis=0, dtype=np.float64)
        return [steps[errors.argmin(axis=0), np.arange(x.shape[1])]]


@dataclass(frozen=True)
class ScaleParts(Kernel):
    """The `part` of each real scale's fixed-point form; "both" adds an axis for the two."""

    NAME = "cd:scale_parts"
    FOLDS_ONLY = True

    part: str

    def infer(self, *operands: Spec) -> list[Spec]:
        [x] = operands
        check_choice("part", self.part, _PARTS)
        require(x.dtype == "float32", f"a scale is float32, not {x}")
        return [Spec((*x.shape, 2) if self.part == "both" else x.shape, "int32")]

    def evaluate(self, *operands: Array) -> list[Array]:
        scales = np.clip(np.nan_to_num(operands[0]), 0, MAX_SCALE / 2)
        return [np.stack(scale_arrays(scales), axis=-1)[..., _PARTS[self.part]]]


@dataclass(frozen=True, kw_only=True)
class WeightedAdd(ScaledSum):
    """`ScaledAdd`, with its three scales as the rows of a constant; `swapped` exchanges two."""

    NAME = "cd:weighted_add"
    OPERANDS = ("x", "y", "scales")
    CONSTANTS = (2,)

    swapped: bool = False

    def commuted(self) -> "WeightedAdd":
        zero_points = {"x_zero_point": self.y_zero_point, "y_zero_point": self.x_zero_point}
        return replace(self, swapped=not self.swapped, **zero_points)

    def given(self, scales: Array) -> ScaledAdd:
        x_scale, y_scale, scale = map(tuple, scales.tolist())
        if self.swapped:
            x_scale, y_scale = y_scale, x_scale
        shared = {name: value for name, value in vars(self).items() if name != "swapped"}
        return ScaledAdd(x_scale=x_scale, y_scale=y_scale, scale=scale, **shared)

    def infer(self, *operands: Spec) -> list[Spec]:
        require(operands[2] == WEIGHTS, f"scales must be {WEIGHTS}, not {operands[2]}")
        require(type(self.swapped) is bool, "swapped must be true or false")
        return super().infer(*operands[:2])

    def check_constant(self, position: int, values: Array) -> None:
        check_within(values[:, 0], 0, 2**MULTIPLIER_BITS - 1)
        check_within(values[:2, 1], MULTIPLIER_BITS, MAX_SHIFT)
        check_within(values[2, 1], MIN_SHIFT, MAX_SHIFT)

    def evaluate(self, *operands: Array) -> list[Array]:
        return self.given(operands[2]).evaluate(*operands[:2])

    def projections(self, *operands: Spec) -> list[Projection]:
        shape = self.infer(*operands)[0].shape
        scales = Projection.following([None, None], WEIGHTS.shape, len(shape))
        return [*broadcasting(operands[:2], shape), scales]
