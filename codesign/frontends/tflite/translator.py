"""Translating a TFLite model's operators, one by one, and what their translations share.

Shapes follow from the inputs and the operators' options, as they do in LiteRT. So free sizes can be
set, and the shapes that the model declares are only checked.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

import numpy as np

from codesign.base.arrays import Array, not_finite
from codesign.base.errors import InputError
from codesign.base.progress import notice
from codesign.frontends.algebra import Algebra, Value, translating
from codesign.frontends.tflite.flatbuffer import Model, ModelOperator, ModelTensor
from codesign.frontends.tflite.numerics import round_away
from codesign.frontends.tflite.quantization import (
    QUANTISED,
    Affine,
    affine,
    check_storage,
    real_values,
)
from codesign.ir.dims import Dims
from codesign.ir.dtypes import BYTES, DTYPES, INTEGERS, Spec, inner_type, limits
from codesign.ir.fixed_point import scale_arrays
from codesign.ir.kernels.arithmetic import Clamp, Requantize
from codesign.ir.kernels.base import require
from codesign.ir.kernels.layout import Gather
from codesign.ir.kernels.quantized import Interpolate, Lookup, knots_of
from codesign.ir.workload import Workload

BOUNDS = {
    "RELU": (0.0, math.inf),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
    "RELU_0_TO_1": (0.0, 1.0),
}
REAL = (*QUANTISED, "float32")  # the types that stand for real numbers
SIGNED = ("int8", "int16", "float32")
WHOLE = ("int32", "int64")
EVERY_TYPE = (*REAL, *WHOLE, "bool")


class Translation(NamedTuple):
    """`add` adds the current operator, and returns its results. `types` are those that its input
    at the position `subject` may have."""

    add: Callable[["Translator"], Value | list[Value]]
    types: tuple[str, ...]
    subject: int = 0


Translations: TypeAlias = dict[str, Translation]  # by the operator's name


def _check_tensor(tensor: ModelTensor) -> None:
    check_storage(tensor)
    is_known = tensor.dtype in (*DTYPES, "int64", "bool")
    require(is_known, f"{tensor.name!r} has the unsupported type {tensor.dtype}")


class Translator:
    """`operator` is the one being translated; its operands are named by their positions."""

    operator: ModelOperator

    def __init__(self, model: Model, name: str, *, micro: bool) -> None:
        self._model, self._name, self.micro = model, name, micro
        self.g, self.place = Algebra(), name
        self._values: dict[int, Value] = {}
        self._makers: dict[int, int] = {}  # the position of each tensor's operator
        self._noticed: set[str] = set()
        self._is_resized = False

    def workload(self, dims: Dims, translations: Translations) -> Workload:
        model, g = self._model, self.g
        self._add_inputs(dims)
        for position, operator in enumerate(model.operators):
            with self.at(position), translating(self.place):
                require(bool(operator.outputs), "it has no output")
                made = translations[operator.name].add(self)
                results = [made] if isinstance(made, Value) else made
                require(len(results) == len(operator.outputs), f"it has {len(results)} outputs")
                for index, result in zip(operator.outputs, results, strict=True):
                    self._values[index] = self._as_declared(index, self.laid_out(result))
                    self._makers[index] = position
        self.place = f"{self._name}: the outputs"
        with translating(self.place):
            require(bool(model.outputs), "the model has none")
            for index in model.outputs:
                g.draft.label = name = self._port_name(index, "output")
                value = self._value_of(index)
                require(value.size > 0, f"{value} has no elements")
                g.draft.output(name, g.cast(value, model.tensors[index].dtype).tensor)
        return g.draft.finish_pruned(self._name)

    @contextmanager
    def at(self, position: int) -> Iterator[None]:
        """Make an operator the current one for a while."""
        before = getattr(self, "operator", None), self.place, self.g.draft.label
        self.operator = self._model.operators[position]
        self.place = f"{self._name}: operator {position} ({self.operator.name})"
        self.g.draft.label = f"{self.operator.name.lower()}_{position}"
        yield
        self.operator, self.place, self.g.draft.label = before[0] or self.operator, *before[1:]

    def _add_inputs(self, dims: Dims) -> None:
        g, unset = self.g, list[str]()
        for index in self._model.inputs:
            tensor = self._model.tensors[index]
            g.draft.label = name = self._port_name(index, "input")
            shape = list(tensor.shape)
            for axis in tensor.free_axes:
                size = dims.get(f"{name}:{axis}")
                unset += [] if size else [f"--dim {name}:{axis}={shape[axis]}"]
                shape[axis] = size or shape[axis]
            self._is_resized |= tuple(shape) != tensor.shape
            with translating(f"{self._name}: the inputs"):
                _check_tensor(tensor)
                require(min(shape, default=1) > 0, f"{name!r} has the shape {tuple(shape)}")
                given = g.value(g.draft.input(name, Spec(tuple(shape), tensor.dtype)))
                self._values[index] = g.cast(given, inner_type(tensor.dtype))
        dims.check_used(self._name)
        if unset:
            notice(
                f"{self._name}: its inputs have free sizes, which are taken as {' '.join(unset)}; "
                "give those options to set others"
            )

    def _as_declared(self, index: int, result: Value) -> Value:
        """Compare a result with the model's tensor.

        Another shape is refused if a later operator could compute other values because of it.
        """
        declared = self._model.tensors[index]
        _check_tensor(declared)
        fits = result.dtype == inner_type(declared.dtype)
        require(fits, f"its output is {result}, but the model says {declared.dtype}")
        if self._is_resized or result.shape == declared.shape:
            return result
        if declared.free_axes or not declared.shape:  # the converter did not know it
            return result
        difference = (
            f"its options give the shape {result.shape}, but the model says {declared.shape}"
        )
        readers = {op.name for op in self._model.operators if index in op.inputs}
        is_harmless = readers <= {"RESHAPE"} and min(declared.shape) > 0
        require(is_harmless and math.prod(declared.shape) == result.size, difference)
        notice(f"{self.place}: {difference}, which is used")
        return self.g.reshape(result, declared.shape)

    def _port_name(self, index: int, direction: str) -> str:
        name = self._model.tensors[index].name or direction
        while name in self.g.draft.ports[direction]:
            name = f"{name}_{index}"
        return name

    def _value_of(self, index: int) -> Value:
        if index not in self._values:
            _check_tensor(tensor := self._model.tensors[index])
            require(
                not tensor.is_variable,
                f"{tensor.name!r} is a variable; state that is kept between runs is not supported",
            )
            data = np.zeros(tensor.shape, tensor.dtype) if 0 in tensor.shape else tensor.data
            if data is None:
                raise InputError(f"{tensor.name!r} has no data, and no earlier operator writes it")
            inner = data.astype(inner_type(tensor.dtype), copy=False)
            fits = tensor.dtype != "int64" or np.array_equal(inner, data)
            require(fits, f"{tensor.name!r} needs over 32 bits, but int64 is computed in 32")
            self.notice_not_finite(tensor, allow_infinity=True)
            self._values[index] = self.g.value(self.g.draft.constant(inner, tensor.name))
        return self._values[index]

    def notice_once(self, message: str) -> None:
        """Say something of the current operator, unless it was said of an earlier one."""
        if message not in self._noticed:
            self._noticed.add(message)
            notice(f"{self.place}: {message}")

    def notice_not_finite(self, tensor: ModelTensor, *, allow_infinity: bool = False) -> None:
        """Name a constant's first NaN or infinity, by its index in the file's own layout."""
        if tensor.data is not None and (
            found := not_finite(tensor.data, allow_infinity=allow_infinity)
        ):
            notice(f"{self.place}: the constant {tensor.name!r} has {found}")

    # The current operator.

    @property
    def output(self) -> ModelTensor:
        return self._model.tensors[self.operator.outputs[0]]

    @property
    def quantised(self) -> bool:
        return self.output.dtype in QUANTISED

    def has(self, position: int) -> bool:
        return position < len(self.operator.inputs) and self.operator.inputs[position] >= 0

    def tensor(self, position: int) -> ModelTensor:
        require(self.has(position), f"its input {position} is missing")
        return self._model.tensors[self.operator.inputs[position]]

    def intermediate(self, position: int) -> ModelTensor:
        listed = self.operator.intermediates
        require(position < len(listed), f"its intermediate tensor {position} is missing")
        return self._model.tensors[listed[position]]

    def affine(self, position: int) -> Affine:
        return affine(self.tensor(position))

    def value(self, position: int) -> Value:
        self.tensor(position)
        return self._value_of(self.operator.inputs[position])

    def weights(self, position: int) -> Value:
        """Return a factor. Beside float activations, int8 weights are the floats they stand for."""
        tensor = self.tensor(position)
        if self.output.dtype == "float32" and tensor.dtype == "int8":
            self.notice_once(
                "int8 weights beside float activations are read as floats, here and later. "
                "LiteRT quantises those activations as it runs, so its results differ a little"
            )
            return self.g.value(self.g.draft.constant(real_values(tensor), tensor.name))
        if tensor.data is not None and not not_finite(tensor.data, allow_infinity=True):
            self.notice_not_finite(tensor)  # reading it names only a NaN
        return self.value(position)

    def laid_out(self, x: Value) -> Value:
        """Return `x` with its transposition done. A constant keeps its name through that."""
        draft = self.g.draft
        label = draft.nodes[x.tensor].label if x.tensor in draft.fixed else draft.label
        label, draft.label = draft.label, label
        result = self.g.value(self.g.tensor(x))
        draft.label = label
        return result

    def maker(self, position: int, *names: str) -> int | None:
        """Return the position of the operator that makes an input, if it has one of the names."""
        found = self._makers.get(self.operator.inputs[position])
        return found if found is not None and self._model.operators[found].name in names else None

    def integers(self, position: int) -> list[int]:
        """Return an input that is a constant, or that follows from shapes alone."""
        data = self.tensor(position).data
        data = self.g.known(self.value(position)) if data is None else data
        if data is None or data.dtype.kind != "i":
            raise InputError(f"its input {position} must be constant integers")
        require(data.size <= 2**16, f"its input {position} is too long")
        return list(map(int, data.flat))

    def axis(self, number: int, rank: int) -> int:
        """Return an axis counted from the first."""
        require(-rank <= number < rank, f"there is no axis {number} among {rank}")
        return number % rank

    # What it adds.

    def constant(self, values: Array, role: str) -> Value:
        """Add a constant that is labelled with the current operator and its role there."""
        return self.g.value(self.g.draft.constant(values, f"{self.g.draft.label}_{role}"))

    def look_up(self, x: Value, table: Array | Value) -> Value:
        """Return the entry for each element of a table that has one for every value of its type."""
        is_of_halves = not isinstance(table, Value) and x.dtype == table.dtype.name == "int16"
        if is_of_halves and (knots := knots_of(np.asarray(table))) is not None:
            return self.g.apply(Interpolate(), x, self.constant(knots, "knots"))
        table = table if isinstance(table, Value) else self.constant(table, "table")
        if x.dtype in BYTES:
            return self.g.apply(Lookup(), x, table)
        return self.g.apply(Gather(0), table, x)

    def requantize(self, x: Value, kernel: Requantize, parts: tuple[Array, Array]) -> Value:
        multiplier, shift = map(self.constant, parts, ("multiplier", "shift"))
        return self.g.apply(kernel, x, multiplier, shift)

    def scaled(self, x: Value, scale: float, dtype: str, rounding: str = "double") -> Value:
        """Return `x * scale` in a type, with no zero points."""
        return self.requantize(x, Requantize(dtype, rounding), scale_arrays(np.asarray(scale)))

    def rescale(self, x: Value, scales: Array | float, x_zero_point: int = 0) -> Value:
        """Requantise `x` to the output's type and zero point, rounding twice as LiteRT does."""
        _, zero_point, dtype = affine(self.output, INTEGERS)
        kernel = Requantize(dtype, "double", zero_point, x_zero_point)
        return self.requantize(x, kernel, scale_arrays(np.asarray(scales)))

    def bounds(self, activation: str) -> tuple[int, int]:
        """Return an activation's range, in the steps of a quantised output."""
        require(
            activation in ("NONE", *BOUNDS), f"the fused activation {activation} is not supported"
        )
        real = np.array(BOUNDS.get(activation, (-math.inf, math.inf)), np.float32)
        result = affine(self.output)
        low, high = result.saturated(round_away(np.nan_to_num(real / np.float32(result.scale))))
        return int(low), int(high)

    def activate(self, x: Value, activation: str | None = None) -> Value:
        """Apply an activation: the operator's fused one unless another is named."""
        activation = activation or self.operator.activation
        if activation == "NONE":
            return x
        if self.quantised:
            bounds = self.bounds(activation)
            return x if bounds == limits(x.dtype) else self.g.apply(Clamp(*bounds), x)
        require(activation in BOUNDS, f"the fused activation {activation} is not supported")
        number = float if x.dtype == "float32" else int
        finite = (number(b) if math.isfinite(b) else None for b in BOUNDS[activation])
        return self.g.apply(Clamp(*finite), x)
