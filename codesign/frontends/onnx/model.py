"""Reading an ONNX file: the nodes that its outputs need, in running order, and its constants."""

import math
import zlib
from collections.abc import Callable, Iterable
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError, ToolError, located
from codesign.base.files import MAX_FILE_BYTES, read_bytes
from codesign.base.numbers import ceil_div
from codesign.base.overwrites import note_input
from codesign.frontends.onnx.functions import inlined
from codesign.ir.draft import check_limits
from codesign.ir.dtypes import Spec, inner_type, limits
from codesign.ir.kernels.base import require
from codesign.ir.kernels.constants import Seeded
from codesign.ir.schemas import MAX_NODES

OLDEST_OPSET = 7
BFLOAT16 = 16  # its number in the format. NumPy has no such type, so it is read as float32

# By their numbers in the format.
_TYPES = {1: "float32", 2: "uint8", 3: "int8", 5: "int16", 6: "int32", 7: "int64", 9: "bool"}
_TYPES |= {10: "float16", 11: "float64", BFLOAT16: "float32"}
# The bounds of uint4, int4, uint2 and int2. Inside a graph, each element takes a byte.
NIBBLES = {21: (0, 15), 22: (-8, 7), 25: (0, 3), 26: (-2, 1)}
_LISTS = "float_data", "int32_data", "int64_data", "double_data"
_EXTERNAL = 1


class Model(NamedTuple):
    name: str
    graph: Any
    opset: int
    nodes: dict[int, Any]  # by position in the file


def text(raw: str | bytes) -> str:
    """Return a string of the file's. Protobuf gives bytes for one that is not UTF-8."""
    return raw if isinstance(raw, str) else raw.decode(errors="replace")


def operator_name(node: Any) -> str:
    domain, name = text(node.domain), text(node.op_type)
    return name if domain in ("", "ai.onnx") else f"{domain}.{name}"


def read_model(path: Path, is_supported: Callable[[str], bool]) -> Model:
    """A local function is expanded unless it is itself a supported operator."""
    content = read_bytes(path)
    try:
        import onnx
        from google.protobuf.message import DecodeError
    except ImportError:
        raise ToolError("reading ONNX needs the onnx package; run `pip install onnx`") from None
    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError as error:
        hint = "; it is a Git LFS pointer" * content.startswith(b"version https://git-lfs")
        raise InputError(f"{path}: not an ONNX model, or cut off or damaged{hint}") from error
    own_imports = [each for function in model.functions for each in function.opset_import]
    with located(str(path)):
        model = inlined(model, lambda node: is_supported(operator_name(node)))
    graph = model.graph
    if len(graph.node) + len(graph.initializer) + len(graph.input) > MAX_NODES:
        raise InputError(f"{path}: over the limit of {MAX_NODES:,} nodes and tensors")
    if not graph.output:
        raise InputError(f"{path}: not an ONNX model, or one whose graph has no output")
    imports = [*model.opset_import, *own_imports]
    versions = [each.version for each in imports if each.domain in ("", "ai.onnx")]
    if not versions and any("." not in operator_name(node) for node in graph.node):
        raise InputError(f"{path}: it names no opset; it may be cut off")
    if (opset := max(versions, default=OLDEST_OPSET)) < OLDEST_OPSET:
        raise InputError(
            f"{path}: opset {opset} is older than {OLDEST_OPSET}; try onnx.version_converter"
        )
    return Model(str(path), graph, opset, _needed(path, list(graph.node), graph.output))


def _needed(path: Path, nodes: list[Any], outputs: Iterable[Any]) -> dict[int, Any]:
    writers = {
        name: position for position, node in enumerate(nodes) for name in node.output if name
    }
    before: dict[int, list[int]] = {}
    waiting = [writers[output.name] for output in outputs if output.name in writers]
    while waiting:
        if (position := waiting.pop()) not in before:
            before[position] = [writers[name] for name in nodes[position].input if name in writers]
            waiting += before[position]
    if all(other < position for position, others in before.items() for other in others):
        return {position: nodes[position] for position in sorted(before)}
    try:
        return {position: nodes[position] for position in TopologicalSorter(before).static_order()}
    except CycleError as error:
        raise InputError(f"{path}: node {error.args[1][0]} depends on its own result") from None


def port_type(number: int) -> str:
    if number not in _TYPES:
        from onnx import TensorProto

        known = number in TensorProto.DataType.values()
        name = TensorProto.DataType.Name(number).lower() if known else f"number {number}"
        raise InputError(f"the type {name} is not supported")
    return _TYPES[number]


def stored_type(number: int) -> str:
    """Return the type that holds the elements of a constant, or of a quantiser's result."""
    if number in NIBBLES:
        return "int8" if NIBBLES[number][0] else "uint8"
    return port_type(number)


def narrowed(array: Array) -> Array:
    """Return the array in the type that it is computed in. int64 saturates: see `precision`."""
    if array.dtype == np.int64:
        array = np.clip(array, *limits("int32"))
    with np.errstate(all="ignore"):
        return np.asarray(array).astype(inner_type(array.dtype.name), copy=False)


class Tensors:
    """It reads a model's constants, which are stored in it, stored beside it, or absent."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._room = folder, MAX_FILE_BYTES

    def spec(self, tensor: Any) -> Spec:
        spec = Spec(tuple(tensor.dims), stored_type(tensor.data_type))
        require(min(spec.shape, default=0) >= 0, f"{spec} has a negative size")
        check_limits(Spec(tuple(max(size, 1) for size in spec.shape), spec.dtype))
        return spec

    def read(self, tensor: Any) -> Array | None:
        """Return its values in their own type, or None if they are absent."""
        from onnx import helper, numpy_helper

        spec = self.spec(tensor)
        if not spec.size:
            return np.zeros(spec.shape, spec.dtype)
        if tensor.data_type in NIBBLES:
            return self._unpacked(tensor, spec)
        stored = Spec(spec.shape, helper.tensor_dtype_to_np_dtype(tensor.data_type).name)
        raw = self._beside(tensor, stored) if tensor.data_location == _EXTERNAL else tensor.raw_data
        if raw:
            needs = f"{stored} needs {stored.bytes:,} bytes, not {len(raw):,}"
            require(len(raw) == stored.bytes, needs)
            return (
                np.frombuffer(raw, stored.dtype).reshape(spec.shape).astype(spec.dtype, copy=False)
            )
        count = sum(len(getattr(tensor, name)) for name in _LISTS)
        if not count or tensor.data_location == _EXTERNAL:
            return None
        require(count == spec.size, f"{spec} needs {spec.size:,} values, not {count:,}")
        return np.asarray(numpy_helper.to_array(tensor), spec.dtype)

    def _unpacked(self, tensor: Any, spec: Spec) -> Array | None:
        """Return the values of a tensor that has several in each byte, the first lowest."""
        low, high = NIBBLES[tensor.data_type]
        bits = (high - low).bit_length()
        packed = Spec((int(ceil_div(spec.size * bits, 8)),), "uint8")
        if tensor.data_location == _EXTERNAL:
            raw = self._beside(tensor, packed)
        else:
            raw = tensor.raw_data or np.array(tensor.int32_data).astype(np.uint8).tobytes()
        if not raw:
            return None
        needs = f"{spec.size:,} values of {bits} bits need {packed.bytes:,} bytes, not {len(raw):,}"
        require(len(raw) == packed.bytes, needs)
        codes = np.frombuffer(raw, np.uint8)[:, None] >> np.arange(0, 8, bits, dtype=np.uint8)
        values = (codes.ravel()[: spec.size].astype(np.int16) - low) % 2**bits + low
        return np.asarray(values.reshape(spec.shape), spec.dtype)

    def _beside(self, tensor: Any, spec: Spec) -> bytes:
        entries = {text(entry.key): text(entry.value) for entry in tensor.external_data}
        name, offset = entries.get("location", ""), entries.get("offset") or "0"
        require(bool(name) and "\0" not in name, "its external data has no location")
        require(offset.isdecimal() and len(offset) < 19, f"its offset {offset!r} is not a number")
        try:
            folder = self._folder.resolve()
            path = (folder / name).resolve()
            require(
                path.is_relative_to(folder), f"its data {name!r} lies outside the model's folder"
            )
            if not path.exists():
                return b""
            require(path.is_file(), f"its data {name!r} is not a file")
            enough = int(offset) + spec.bytes <= path.stat().st_size
            require(enough, f"{name!r} is cut off: {spec} does not fit at byte {offset}")
            self._room -= spec.bytes
            if self._room < 0:
                raise InputError(
                    f"the external data is over the limit of {MAX_FILE_BYTES:,} bytes; "
                    f"move {name!r} away to explore with synthetic weights"
                )
            note_input(path)
            with path.open("rb") as file:
                file.seek(int(offset))
                return file.read(spec.bytes)
        except (OSError, RuntimeError) as error:  # the latter for a loop of links
            raise InputError(f"cannot read its data {name!r}: {error}") from error


def synthetic(name: str, spec: Spec, operator: str, position: int) -> Seeded:
    """Return weights that keep a signal's size, for that input of their first reader."""
    require(spec.dtype not in ("int64", "bool"), "its data is absent, and it is no weight")
    dtype, seed = inner_type(spec.dtype), zlib.crc32(name.encode())
    if dtype != "float32":
        low, high = limits(dtype) if dtype != "int32" else (-1000, 1000)
        return Seeded(spec.shape, dtype, seed, low, high)
    if "Norm" in operator and position in (1, 4):  # a gain or a variance
        return Seeded(spec.shape, dtype, seed, 0.5, 1.5)
    if "Linear" in operator and (position or not spec.shape):  # a scale
        return Seeded(spec.shape, dtype, seed, 0.001, 0.002)
    if len(spec.shape) < 2:
        return Seeded(spec.shape, dtype, seed, -0.1, 0.1)
    by_axis = {"MatMul": -2, "LSTM": -1, "GRU": -1, "RNN": -1}
    terms = spec.shape[by_axis[operator]] if operator in by_axis else math.prod(spec.shape[1:])
    bound = math.sqrt((6 if operator == "Conv" else 3) / terms)
    return Seeded(spec.shape, dtype, seed, -bound, bound)
