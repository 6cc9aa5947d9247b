"""The state of a translation, and what the operators' translations share."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from codesign.base.arrays import Array, not_finite
from codesign.base.errors import InputError
from codesign.base.progress import notice
from codesign.frontends.tflite.flatbuffer import Model, ModelOperator, ModelTensor
from codesign.frontends.tflite.numerics import round_away
from codesign.ir.draft import Draft
from codesign.ir.dtypes import DTYPES, Spec, limits
from codesign.ir.fixed_point import scale_arrays
from codesign.ir.kernels.arithmetic import Clamp, Requantize
from codesign.ir.kernels.base import Kernel, require
from codesign.ir.workload import Workload

BOUNDS = {
    "RELU": (0.0, math.inf),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
    "RELU_0_TO_1": (0.0, 1.0),
}

# By operator name: a function that adds the current operator, and returns its result.
Translations: TypeAlias = dict[str, Callable[["Translator"], str]]


def _check_storage(tensor: ModelTensor) -> None:
    require(not tensor.unsupported, f"{tensor.name!r} {tensor.unsupported}, which is not supported")


def spec_of(tensor: ModelTensor) -> Spec:
    _check_storage(tensor)
    require(tensor.dtype in DTYPES, f"{tensor.name!r} has the unsupported type {tensor.dtype}")
    require(min(tensor.shape, default=1) > 0, f"{tensor.name!r} has the shape {tensor.shape}")
    return Spec(tensor.shape, tensor.dtype)


def scales_of(tensor: ModelTensor) -> Array:
    _check_storage(tensor)
    if found := not_finite(tensor.scales):
        raise InputError(f"the scales of {tensor.name!r} have {found}")
    usable = tensor.scales.size and np.all(tensor.scales > 0)
    require(bool(usable), f"{tensor.name!r} has no scale, or one that is not positive")
    return tensor.scales.astype(np.float64)


def affine(tensor: ModelTensor, dtypes: tuple[str, ...] = ("int8",)) -> tuple[float, int]:
    """Return the scale and the zero point of a quantised tensor that has one of each."""
    require(tensor.dtype in dtypes, f"{tensor.name!r} is {tensor.dtype}, not {' or '.join(dtypes)}")
    single = scales_of(tensor).size == tensor.zero_points.size == 1
    require(single, f"{tensor.name!r} must have one scale and one zero point")
    low, high = limits(tensor.dtype)
    require(low <= tensor.zero_points[0] <= high, f"{tensor.name!r} has an impossible zero point")
    return float(tensor.scales[0]), int(tensor.zero_points[0])


class Translator:
    """`operator` is the one being translated; operands are named by their position in it."""

    operator: ModelOperator

    def __init__(self, model: Model) -> None:
        self._model = model
        self._values: dict[int, str] = {}
        self.draft = Draft()

    def workload(self, name: str, translations: Translations) -> Workload:
        model, self.place = self._model, f"{name}: the inputs"
        try:
            for index in model.inputs:
                spec = spec_of(model.tensors[index])
                self._values[index] = self.draft.input(self._port_name(index, "input"), spec)
            for position, self.operator in enumerate(model.operators):
                self.place = f"{name}: operator {position} ({self.operator.name})"
                self.draft.label = f"{self.operator.name.lower()}_{position}"
                require(len(self.operator.outputs) == 1, "it must have one output")
                declared = spec_of(self.output)
                with np.errstate(all="ignore"):  # absurd scales are refused once they are formed
                    result = translations[self.operator.name](self)
                made = self.draft.specs[result]
                require(made == declared, f"its output is {made}, but the model says {declared}")
                self._values[self.operator.outputs[0]] = result
            self.place = f"{name}: the outputs"
            require(bool(model.outputs), "the model has none")
            for index in model.outputs:
                self.draft.output(self._port_name(index, "output"), self._value_of(index))
        except InputError as error:
            raise InputError(f"{self.place}: {error}") from error
        return self.draft.finish(name)

    def _port_name(self, index: int, direction: str) -> str:
        name = self._model.tensors[index].name or direction
        while name in self.draft.ports[direction]:
            name = f"{name}_{index}"
        return name

    def _value_of(self, index: int) -> str:
        if index not in self._values:
            tensor = self._model.tensors[index]
            spec_of(tensor)
            require(
                not tensor.is_variable,
                f"{tensor.name!r} is a variable; state that is kept between runs is not supported",
            )
            if tensor.data is None:
                raise InputError(f"{tensor.name!r} has no data, and no earlier operator writes it")
            self.notice_not_finite(tensor, allow_infinity=True)
            self._values[index] = self.draft.constant(tensor.data, tensor.name)
        return self._values[index]

    def notice_not_finite(self, tensor: ModelTensor, *, allow_infinity: bool = False) -> None:
        """Name a constant's first NaN or infinity, by its index in the file's own layout."""
        if tensor.data is not None and (
            found := not_finite(tensor.data, allow_infinity=allow_infinity)
        ):
            notice(f"{self.place}: the constant {tensor.name!r} has {found}")

    def check_shape(self, shape: Sequence[int]) -> None:
        """Compare the output's declared shape with `shape`, which the operator's options give.

        LiteRT goes by the options. A difference is refused if a later operator could compute
        other values because of it, and otherwise gets a notice.
        """
        if tuple(shape) == self.output.shape:
            return
        difference = (
            f"its options give the shape {tuple(shape)}, but the model says {self.output.shape}"
        )
        readers = (op for op in self._model.operators if self.operator.outputs[0] in op.inputs)
        require(all(reader.name == "RESHAPE" for reader in readers), difference)
        notice(f"{self.place}: {difference}, which is used")

    @property
    def output(self) -> ModelTensor:
        return self._model.tensors[self.operator.outputs[0]]

    @property
    def quantised(self) -> bool:
        return self.output.dtype != "float32"

    def has(self, position: int) -> bool:
        return position < len(self.operator.inputs) and self.operator.inputs[position] >= 0

    def tensor(self, position: int) -> ModelTensor:
        require(self.has(position), f"its input {position} is missing")
        return self._model.tensors[self.operator.inputs[position]]

    def value(self, position: int) -> str:
        self.tensor(position)
        return self._value_of(self.operator.inputs[position])

    def integers(self, position: int) -> list[int]:
        data = self.tensor(position).data
        if data is None or data.dtype.kind != "i":
            raise InputError(f"its input {position} must be constant integers")
        return list(map(int, data.flat))

    def apply(self, kernel: Kernel, *operands: str) -> str:
        return self.draft.op(kernel, *operands)

    def constant(self, values: Array, role: str) -> str:
        """Add a constant that is labelled with the current operator and its role there."""
        return self.draft.constant(values, f"{self.draft.label}_{role}")

    def requantize(self, x: str, kernel: Requantize, parts: tuple[Array, Array]) -> str:
        multiplier = self.constant(parts[0], "multiplier")
        return self.apply(kernel, x, multiplier, self.constant(parts[1], "shift"))

    def rescale(self, x: str, scales: Array | float, x_zero_point: int = 0) -> str:
        """Requantise `x` to the output's type and zero point, rounding twice as LiteRT does."""
        dtype = self.output.dtype
        kernel = Requantize(dtype, "double", affine(self.output, (dtype,))[1], x_zero_point)
        return self.requantize(x, kernel, scale_arrays(np.asarray(scales)))

    def bounds(self, activation: str) -> tuple[int, int]:
        """Return an activation's range, in the steps of an int8 output."""
        require(
            activation in ("NONE", *BOUNDS), f"the fused activation {activation} is not supported"
        )
        scale, zero = affine(self.output)
        real = np.array(BOUNDS.get(activation, (-math.inf, math.inf)), np.float32)
        low, high = np.clip(zero + round_away(real / np.float32(scale)), *limits("int8"))
        return int(low), int(high)

    def activate(self, x: str, activation: str | None = None) -> str:
        """Apply an activation: the operator's fused one unless another is named."""
        activation = activation or self.operator.activation
        if activation == "NONE":
            return x
        if self.quantised:
            bounds = self.bounds(activation)
            return x if bounds == limits("int8") else self.apply(Clamp(*bounds), x)
        require(activation in BOUNDS, f"the fused activation {activation} is not supported")
        return self.apply(Clamp(*(b if math.isfinite(b) else None for b in BOUNDS[activation])), x)
