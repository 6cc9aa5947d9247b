"""TFLite operators in terms of our kernels."""

import math
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.frontends.tflite_file import Model, ModelOperator, ModelTensor, read_model
from codesign.frontends.tflite_scales import matching_float64, nearest
from codesign.ir.draft import Draft
from codesign.ir.dtypes import DTYPES, Spec, limits
from codesign.ir.kernels.arithmetic import Add, Bias, Clamp, Matmul, Requantize
from codesign.ir.kernels.base import Kernel, require
from codesign.ir.kernels.layout import Reshape, Transpose
from codesign.ir.workload import Workload

_BOUNDS = {"RELU": (0.0, None), "RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0)}
_ADD_HEADROOM = 2.0**20  # LiteRT widens both operands of an 8-bit sum by this much


def read_tflite(path: Path) -> Workload:
    model = read_model(path)
    _refuse_unsupported(model, path)
    translator = _Translator(model)
    try:
        return translator.workload(str(path))
    except InputError as error:
        raise InputError(f"{path}: {translator.place}: {error}") from error


def _refuse_unsupported(model: Model, path: Path) -> None:
    positions = defaultdict(list)
    for position, operator in enumerate(model.operators):
        if operator.name not in _OPERATORS:
            positions[operator.name].append(str(position))
    if positions:
        listed = "".join(f"\n  {name} at {', '.join(found)}" for name, found in positions.items())
        raise InputError(
            f"{path}: unsupported operators, with their positions:{listed}\n"
            f"Supported: {', '.join(sorted(_OPERATORS))}"
        )


def _spec(tensor: ModelTensor) -> Spec:
    require(tensor.dtype in DTYPES, f"{tensor.name!r} has the unsupported type {tensor.dtype}")
    require(min(tensor.shape, default=1) > 0, f"{tensor.name!r} has the shape {tensor.shape}")
    return Spec(tensor.shape, tensor.dtype)


def _scales(tensor: ModelTensor) -> Array:
    usable = tensor.scales.size and np.all(np.isfinite(tensor.scales) & (tensor.scales > 0))
    require(bool(usable), f"{tensor.name!r} has no scale, or one that is not positive")
    return tensor.scales.astype(np.float64)


def _affine(tensor: ModelTensor) -> tuple[float, int]:
    """The scale and zero point of an int8 tensor that has one of each."""
    require(tensor.dtype == "int8", f"only int8 and float32 are supported, not {tensor.dtype}")
    single = _scales(tensor).size == tensor.zero_points.size == 1
    require(single, f"{tensor.name!r} must have one scale and one zero point")
    return float(tensor.scales[0]), int(tensor.zero_points[0])


class _Translator:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.draft = Draft()
        self.values: dict[int, str] = {}
        self.place = "the inputs"
        self.label = ""

    def workload(self, name: str) -> Workload:
        for index in self.model.inputs:
            spec = _spec(self.model.tensors[index])
            self.values[index] = self.draft.input(self._port_name(index, "input"), spec)
        for position, operator in enumerate(self.model.operators):
            self.place = f"operator {position} ({operator.name})"
            self.label = f"{operator.name.lower()}_{position}"
            require(len(operator.outputs) == 1, "it must have one output")
            result = _OPERATORS[operator.name](self, operator)
            made, declared = self.draft.specs[result], _spec(self._output(operator))
            require(made == declared, f"its output is {made}, but the model says {declared}")
            self.values[operator.outputs[0]] = result
        self.place = "the outputs"
        require(bool(self.model.outputs), "the model has none")
        for index in self.model.outputs:
            self.draft.output(self._port_name(index, "output"), self._value(index))
        return self.draft.finish(name)

    def _port_name(self, index: int, direction: str) -> str:
        name = self.model.tensors[index].name or direction
        while name in self.draft.ports[direction]:
            name = f"{name}_{index}"
        return name

    def _value(self, index: int) -> str:
        if index not in self.values:
            tensor = self.model.tensors[index]
            _spec(tensor)
            if tensor.data is None:
                raise InputError(f"{tensor.name!r} has no data, and no earlier operator writes it")
            self.values[index] = self.draft.constant(tensor.data, tensor.name)
        return self.values[index]

    def _inputs(self, operator: ModelOperator, count: int) -> list[ModelTensor]:
        present = [index for index in operator.inputs[:count] if index >= 0]
        require(len(present) == count, f"it must have {count} inputs")
        return [self.model.tensors[index] for index in present]

    def _output(self, operator: ModelOperator) -> ModelTensor:
        return self.model.tensors[operator.outputs[0]]

    def _apply(self, kernel: Kernel, *operands: str) -> str:
        return self.draft.apply(kernel, operands, self.label)[0]

    def _requantize(self, x: str, kernel: Requantize, parts: tuple[Array, Array]) -> str:
        multiplier = self.draft.constant(parts[0], f"{self.label}_multiplier")
        return self._apply(
            kernel, x, multiplier, self.draft.constant(parts[1], f"{self.label}_shift")
        )

    def _rescale(self, x: str, scale: float, dtype: str, zero: int = 0, x_zero: int = 0) -> str:
        kernel = Requantize(dtype, "double", zero, x_zero)
        return self._requantize(x, kernel, nearest(np.array(scale)))

    def _activate(self, x: str, activation: str, output: ModelTensor) -> str:
        if activation == "NONE":
            return x
        require(activation in _BOUNDS, f"the fused activation {activation} is not supported")
        if output.dtype == "float32":
            return self._apply(Clamp(*_BOUNDS[activation]), x)
        scale, zero = _affine(output)

        def quantised(bound: float | None) -> int:
            steps = float(np.float32(bound) / np.float32(scale)) if bound is not None else math.inf
            rounded = np.copysign(np.floor(abs(steps) + 0.5), steps)
            return int(np.clip(zero + rounded, *limits("int8")))

        bounds = tuple(map(quantised, _BOUNDS[activation]))
        return x if bounds == limits("int8") else self._apply(Clamp(*bounds), x)

    def fully_connected(self, operator: ModelOperator) -> str:
        (x, w), output = self._inputs(operator, 2), self._output(operator)
        require(not operator.options.get("WeightsFormat"), "shuffled weights are not supported")
        require(len(_spec(w).shape) == 2, f"its weights must be a matrix, not {_spec(w)}")
        require(x.dtype == w.dtype, f"{x.dtype} inputs with {w.dtype} weights are not supported")
        cols, depth = w.shape
        if w.data is None:
            weights = self._apply(Transpose((1, 0)), self._value(operator.inputs[1]))
        else:
            weights = self.draft.constant(np.ascontiguousarray(w.data.T), w.name)
        rows = self.draft.shaped(self._value(operator.inputs[0]), (*output.shape[:-1], depth))

        quantised = x.dtype != "float32"
        w_zeros = set(map(int, w.zero_points)) or {0}
        require(len(w_zeros) == 1, "its weights must share one zero point")
        product = Matmul(_affine(x)[1], w_zeros.pop()) if quantised else Matmul()
        result = self._apply(product, rows, weights)
        if len(operator.inputs) > 2 and operator.inputs[2] >= 0:
            bias = self.draft.shaped(self._value(operator.inputs[2]), (cols,))
            result = self._apply(Bias(), result, bias)
        if quantised:
            require(w.scales.size in (1, cols), f"its weights must have 1 or {cols} scales")
            scale, zero = _affine(output)
            scales = (_affine(x)[0] * _scales(w) / scale).squeeze()
            kernel = Requantize("int8", "away", zero)
            result = self._requantize(result, kernel, matching_float64(scales))
        return self._activate(result, operator.activation, output)

    def add(self, operator: ModelOperator) -> str:
        tensors, output = self._inputs(operator, 2), self._output(operator)
        operands = [self._value(index) for index in operator.inputs[:2]]
        if output.dtype == "float32":
            return self._activate(self._apply(Add(), *operands), operator.activation, output)
        affines = [_affine(tensor) for tensor in tensors]
        common = 2 * max(scale for scale, _ in affines)
        for side, (scale, zero) in enumerate(affines):
            widened = self._rescale(operands[side], _ADD_HEADROOM, "int32", x_zero=zero)
            operands[side] = self._rescale(widened, scale / common, "int32")
        scale, zero = _affine(output)
        total = self._apply(Add(), *operands)
        result = self._rescale(total, common / (_ADD_HEADROOM * scale), "int8", zero)
        return self._activate(result, operator.activation, output)

    def activation(self, operator: ModelOperator) -> str:
        [x], output = self._inputs(operator, 1), self._output(operator)
        result = self._value(operator.inputs[0])
        if output.dtype != "float32":
            (x_scale, x_zero), (scale, zero) = _affine(x), _affine(output)
            if (x_scale, x_zero) != (scale, zero):
                ratio = float(np.float32(x_scale) / np.float32(scale))
                result = self._rescale(result, ratio, "int8", zero, x_zero)
        return self._activate(result, operator.name, output)

    def reshape(self, operator: ModelOperator) -> str:
        self._inputs(operator, 1)
        return self._apply(Reshape(self._output(operator).shape), self._value(operator.inputs[0]))

    def transpose(self, operator: ModelOperator) -> str:
        x, order = self._inputs(operator, 2)
        if order.data is None or order.data.dtype.kind != "i":
            raise InputError("its order of axes must be constant integers")
        axes = tuple(int(axis) + len(x.shape) * int(axis < 0) for axis in order.data.flat)
        return self._apply(Transpose(axes), self._value(operator.inputs[0]))


_OPERATORS: dict[str, Callable[[_Translator, ModelOperator], str]] = {
    "ADD": _Translator.add,
    "FULLY_CONNECTED": _Translator.fully_connected,
    "RESHAPE": _Translator.reshape,
    "TRANSPOSE": _Translator.transpose,
    **dict.fromkeys(_BOUNDS, _Translator.activation),
}
