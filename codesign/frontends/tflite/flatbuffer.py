"""A TFLite flatbuffer as plain records, with every reference and size checked."""

import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tflite

from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.base.files import read_bytes
from codesign.ir.dtypes import DTYPES, MAX_RANK, PORT_DTYPES
from codesign.ir.schemas import MAX_NODES


def _names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if name.isupper()}


_OPERATORS = _names(tflite.BuiltinOperator)
_TYPES = _names(tflite.TensorType)
_ACTIVATIONS = _names(tflite.ActivationFunctionType)
_NUMERIC = {*DTYPES, *PORT_DTYPES}

# Fields that the `tflite` package has no faithful accessor for, by their offsets in a vtable.
_BUILTIN_CODE = 10  # of OperatorCode; the accessor gives the old field for any code below 127
_EXTERNAL_BUFFER = 24  # of Tensor
_QUANT_SPEC = 14  # of FullyConnectedOptions

_ACTIVATION = "FusedActivationFunction"
_WINDOW = (_ACTIVATION, "Padding", "StrideH", "StrideW")
_DILATED = (*_WINDOW, "DilationHFactor", "DilationWFactor")
_POOL = (tflite.Pool2DOptions, (*_WINDOW, "FilterHeight", "FilterWidth"))
_REDUCER = (tflite.ReducerOptions, ("KeepDims",))
_BIAS_TYPE = "QuantizedBiasType"
_CORNERS = ("AlignCorners", "HalfPixelCenters")
_MASKS = ("BeginMask", "EndMask", "EllipsisMask", "NewAxisMask", "ShrinkAxisMask")

# For each operator whose options we read: their table, and its fields.
_OPTIONS = {
    "ADD": (tflite.AddOptions, (_ACTIVATION, "PotScaleInt16")),
    "AVERAGE_POOL_2D": _POOL,
    "BATCH_MATMUL": (tflite.BatchMatMulOptions, ("AdjX", "AdjY")),
    "CONCATENATION": (tflite.ConcatenationOptions, (_ACTIVATION, "Axis")),
    "CONV_2D": (tflite.Conv2DOptions, (*_DILATED, _BIAS_TYPE)),
    "DEPTH_TO_SPACE": (tflite.DepthToSpaceOptions, ("BlockSize",)),
    "DEPTHWISE_CONV_2D": (tflite.DepthwiseConv2DOptions, _DILATED),
    "DIV": (tflite.DivOptions, (_ACTIVATION,)),
    "FULLY_CONNECTED": (
        tflite.FullyConnectedOptions,
        (_ACTIVATION, "WeightsFormat", "KeepNumDims", _BIAS_TYPE),
    ),
    "GATHER": (tflite.GatherOptions, ("Axis", "BatchDims")),
    "GELU": (tflite.GeluOptions, ("Approximate",)),
    "LEAKY_RELU": (tflite.LeakyReluOptions, ("Alpha",)),
    "MAX_POOL_2D": _POOL,
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"), _REDUCER),
    "MIRROR_PAD": (tflite.MirrorPadOptions, ("Mode",)),
    "MUL": (tflite.MulOptions, (_ACTIVATION,)),
    "PACK": (tflite.PackOptions, ("Axis",)),
    "RESHAPE": (tflite.ReshapeOptions, ("NewShapeAsNumpy",)),
    "RESIZE_BILINEAR": (tflite.ResizeBilinearOptions, _CORNERS),
    "RESIZE_NEAREST_NEIGHBOR": (tflite.ResizeNearestNeighborOptions, _CORNERS),
    "SOFTMAX": (tflite.SoftmaxOptions, ("Beta",)),
    "SPACE_TO_DEPTH": (tflite.SpaceToDepthOptions, ("BlockSize",)),
    "SQUEEZE": (tflite.SqueezeOptions, ("SqueezeDimsAsNumpy",)),
    "STRIDED_SLICE": (tflite.StridedSliceOptions, (*_MASKS, "Offset")),
    "SUB": (tflite.SubOptions, (_ACTIVATION, "PotScaleInt16")),
    "TRANSPOSE_CONV": (tflite.TransposeConvOptions, (*_WINDOW, _BIAS_TYPE)),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (
        tflite.UnidirectionalSequenceLSTMOptions,
        (_ACTIVATION, "CellClip", "ProjClip", "TimeMajor", "DiagonalRecurrentTensors"),
    ),
    "UNPACK": (tflite.UnpackOptions, ("Axis",)),
}


@dataclass(frozen=True)
class ModelTensor:
    name: str
    shape: tuple[int, ...]
    dtype: str
    data: Array | None
    scales: Array  # float32; empty if the tensor is not quantised
    zero_points: Array
    scales_axis: int
    unsupported: str  # why it cannot be used, as the rest of a sentence; or empty
    is_variable: bool
    free_axes: tuple[int, ...]  # whose sizes `shape` only stands in for


@dataclass(frozen=True)
class ModelOperator:
    name: str
    inputs: tuple[int, ...]  # -1 stands for an optional input that is absent
    outputs: tuple[int, ...]
    options: dict[str, Any]
    intermediates: tuple[int, ...]  # tensors that only hold the scales of steps within it

    @property
    def activation(self) -> str:
        code = self.options.get(_ACTIVATION, 0)
        return _ACTIVATIONS.get(code, f"number {code}")

    @property
    def bias_type(self) -> str:
        """The type of an integer product's sums, if the options give one; else "float32"."""
        return _TYPES.get(self.options.get(_BIAS_TYPE, 0), "unknown").lower()


@dataclass(frozen=True)
class Model:
    tensors: list[ModelTensor]
    operators: list[ModelOperator]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    subgraphs: int  # how many the file has; the other fields describe the first


def read_model(path: Path) -> Model:
    content = read_bytes(path)
    if content[4:8] != b"TFL3":
        raise InputError(f"{path}: not a TFLite model: bytes 4 to 7 are not 'TFL3'")
    reader = _Reader(content)
    try:
        return reader.model()
    except InputError as error:
        raise InputError(f"{path}: {reader.place}: {error}") from error
    except Exception as error:  # the flatbuffer accessors check nothing and can raise anything
        raise InputError(
            f"{path}: {reader.place}: the file is cut off or damaged; "
            f"it points outside its {len(content):,} bytes"
        ) from error


class _Reader:
    def __init__(self, content: bytes) -> None:
        self.content = content
        self.place = "the header"

    def model(self) -> Model:
        root = tflite.Model.GetRootAs(self.content, 0)
        if not root.SubgraphsLength():
            raise InputError("the model has no graph")
        graph = root.Subgraphs(0)
        self.count = graph.TensorsLength()
        if self.count + graph.OperatorsLength() > MAX_NODES:
            raise InputError(f"over the limit of {MAX_NODES:,} tensors and operators")
        inputs = self._indices(graph.InputsAsNumpy())
        outputs = self._indices(graph.OutputsAsNumpy())
        tensors, operators = [], []
        for index in range(self.count):
            self.place = f"tensor {index}"
            tensors.append(self._tensor(root, graph.Tensors(index)))
        for index in range(graph.OperatorsLength()):
            self.place = f"operator {index}"
            operators.append(self._operator(root, graph.Operators(index)))
        return Model(tensors, operators, inputs, outputs, root.SubgraphsLength())

    def _indices(self, vector: Any, least: int = 0) -> tuple[int, ...]:
        indices = tuple(map(int, _vector(vector)))
        for index in indices:
            if not least <= index < self.count:
                raise InputError(f"it names tensor {index}, but there are {self.count}")
        return indices

    def _tensor(self, root: Any, tensor: Any) -> ModelTensor:
        if tensor.ShapeLength() > MAX_RANK:
            raise InputError(f"{tensor.ShapeLength()} axes is over the limit of {MAX_RANK}")
        shape = tuple(map(int, _vector(tensor.ShapeAsNumpy())))
        dtype = _TYPES.get(tensor.Type(), "unknown").lower()
        unsupported = _unsupported_storage(tensor)
        raw = self._buffer(root, tensor.Buffer())
        data = None
        if raw and dtype in _NUMERIC and not unsupported:
            wanted = math.prod(shape) * np.dtype(dtype).itemsize
            if len(raw) != wanted:
                raise InputError(f"{dtype} of shape {shape} needs {wanted} bytes, not {len(raw)}")
            data = np.frombuffer(raw, dtype).reshape(shape)
        quantisation = tensor.Quantization()
        return ModelTensor(
            (tensor.Name() or b"").decode(errors="replace"),
            shape,
            dtype,
            data,
            _vector(quantisation and quantisation.ScaleAsNumpy()),
            _vector(quantisation and quantisation.ZeroPointAsNumpy()),
            quantisation.QuantizedDimension() if quantisation else 0,
            unsupported,
            tensor.IsVariable(),
            tuple(
                np.flatnonzero(_vector(tensor.ShapeSignatureAsNumpy())[: len(shape)] < 0).tolist()
            ),
        )

    def _buffer(self, root: Any, index: int) -> memoryview:
        if index >= root.BuffersLength():
            raise InputError(f"it names buffer {index}, but there are {root.BuffersLength()}")
        buffer = root.Buffers(index)
        if buffer.Offset() > 1:  # large models keep their data after the flatbuffer
            return np.frombuffer(self.content, np.uint8, buffer.Size(), buffer.Offset()).data
        return _vector(buffer.DataAsNumpy()).data

    def _operator(self, root: Any, operator: Any) -> ModelOperator:
        if operator.OpcodeIndex() >= root.OperatorCodesLength():
            raise InputError("its operator code is not in the model's list")
        code = root.OperatorCodes(operator.OpcodeIndex())
        # Converters fill the old 8-bit field, the new one, or both. LiteRT takes the greater.
        number = max(code.DeprecatedBuiltinCode(), _int32_field(code, _BUILTIN_CODE))
        name = _OPERATORS.get(number, f"builtin number {number}")
        if name == "CUSTOM":
            name = f"CUSTOM {(code.CustomCode() or b'').decode(errors='replace')!r}"
        kind, fields = _OPTIONS.get(name, (None, ()))
        options = dict.fromkeys(fields, 0)
        # LiteRT takes another operator's table of options as no table at all.
        is_own = kind and operator.BuiltinOptionsType() == getattr(
            tflite.BuiltinOptions, kind.__name__
        )
        if kind and is_own and (table := operator.BuiltinOptions()):
            reader = kind()
            reader.Init(table.Bytes, table.Pos)
            options = {field: getattr(reader, field)() for field in fields}
            if name == "FULLY_CONNECTED" and (offset := table.Offset(_QUANT_SPEC)):
                options["QuantSpec"] = table.VectorLen(offset)
        inputs = self._indices(operator.InputsAsNumpy(), least=-1)
        outputs = self._indices(operator.OutputsAsNumpy())
        intermediates = self._indices(operator.IntermediatesAsNumpy())
        return ModelOperator(name, inputs, outputs, options, intermediates)


def _unsupported_storage(tensor: Any) -> str:
    """Say what changes the meaning of a tensor's buffer or scales, or return an empty string."""
    if tensor.Sparsity() is not None:
        return "is stored in a sparse format"
    if _int32_field(tensor, _EXTERNAL_BUFFER):
        return "has its data in an external file"
    if (quantisation := tensor.Quantization()) and quantisation.DetailsType():
        return "has custom, blockwise or multi-axis quantisation"
    return ""


def _int32_field(record: Any, offset: int) -> int:
    """Return the field at that offset in a record's vtable, or 0 if it is absent."""
    table = record._tab
    place = table.Offset(offset)
    return int(struct.unpack_from("<i", table.Bytes, table.Pos + place)[0]) if place else 0


def _vector(vector: Any) -> Array:
    """The accessors give 0 for a vector that is absent."""
    return vector if isinstance(vector, np.ndarray) else np.zeros(0, np.float32)
