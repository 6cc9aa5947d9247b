"""Quantisation whose scales are tensors, so that a graph can be explored before they are known."""

from dataclasses import dataclass, replace

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import check_choice
from codesign.ir.dtypes import INTEGERS, Spec, limits
from codesign.ir.fixed_point import MAX_SCALE, MAX_SHIFT, MIN_SHIFT, MULTIPLIER_BITS, scale_arrays
from codesign.ir.geometry import Projection
from codesign.ir.kernels.arithmetic import Elementwise
from codesign.ir.kernels.base import (
    Kernel,
    broadcast,
    broadcasting,
    check_value,
    check_within,
    require,
)
from codesign.ir.kernels.layout import Transpose
from codesign.ir.kernels.quantized import ScaledAdd, ScaledSum

_PARTS: dict[str, int | slice] = {"multiplier": 0, "shift": 1, "both": slice(None)}
WEIGHTS = Spec((3, 2), "int32")


@dataclass(frozen=True)
class Encode(Elementwise):
    """`round(x / step) + zero_point`, ties to even, saturated. NaN gives the least."""

    NAME = "cd:encode"
    OPERANDS = ("x", "step")

    dtype: str
    zero_point: int = 0

    def infer(self, *operands: Spec) -> list[Spec]:
        result = broadcast("encode", *operands)
        require(result.dtype == "float32", f"only float32 is encoded, not {result}")
        check_choice("dtype", self.dtype, INTEGERS)
        check_value("zero_point", self.zero_point, self.dtype)
        return [Spec(result.shape, self.dtype)]

    def evaluate(self, *operands: Array) -> list[Array]:
        low, high = limits(self.dtype)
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

    @property
    def parts(self) -> tuple[Transpose, Encode]:
        return Transpose(self.axes), Encode(self.dtype, self.zero_point)

    def infer(self, *operands: Spec) -> list[Spec]:
        return self.parts[1].infer(*self.parts[0].infer(operands[0]), operands[1])

    def evaluate(self, *operands: Array) -> list[Array]:
        return self.parts[1].evaluate(*self.parts[0].evaluate(operands[0]), operands[1])


@dataclass(frozen=True)
class DecodeOutput(Decode):
    """`Decode`, of a tensor that only an output wants."""

    NAME = "cd:decode_output"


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
