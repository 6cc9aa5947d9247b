"""A model's constants: stored in it, stored beside it, or absent."""

import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.base.files import MAX_FILE_BYTES
from codesign.base.overwrites import note_input
from codesign.frontends.onnx.model import text
from codesign.ir.draft import check_limits
from codesign.ir.dtypes import Spec, limits
from codesign.ir.kernels.base import require
from codesign.ir.kernels.constants import Seeded

# By their numbers in the format.
_TYPES = {1: "float32", 2: "uint8", 3: "int8", 5: "int16", 6: "int32", 7: "int64", 9: "bool"}
_TYPES |= {10: "float16", 11: "float64"}
_INNER = {"int64": "int32", "bool": "uint8", "float16": "float32", "float64": "float32"}
_LISTS = "float_data", "int32_data", "int64_data", "double_data"
_EXTERNAL = 1


def port_type(number: int) -> str:
    if number not in _TYPES:
        from onnx import TensorProto

        known = number in TensorProto.DataType.values()
        name = TensorProto.DataType.Name(number).lower() if known else f"number {number}"
        raise InputError(f"the type {name} is not supported")
    return _TYPES[number]


def inner_type(dtype: str) -> str:
    """The type in which elements of that type are computed."""
    return _INNER.get(dtype, dtype)


def narrowed(array: Array) -> Array:
    """Return the array in the type that it is computed in. int64 saturates: see `precision`."""
    if array.dtype == np.int64:
        array = np.clip(array, *limits("int32"))
    with np.errstate(all="ignore"):
        return np.asarray(array).astype(inner_type(array.dtype.name), copy=False)


class Tensors:
    def __init__(self, folder: Path) -> None:
        self._folder, self._room = folder, MAX_FILE_BYTES

    def spec(self, tensor: Any) -> Spec:
        spec = Spec(tuple(tensor.dims), port_type(tensor.data_type))
        require(min(spec.shape, default=0) >= 0, f"{spec} has a negative size")
        check_limits(Spec(tuple(max(size, 1) for size in spec.shape), spec.dtype))
        return spec

    def read(self, tensor: Any) -> Array | None:
        """Return its values in their own type, or None if they are absent."""
        from onnx import numpy_helper

        spec = self.spec(tensor)
        if not spec.size:
            return np.zeros(spec.shape, spec.dtype)
        raw = self._beside(tensor, spec) if tensor.data_location == _EXTERNAL else tensor.raw_data
        if raw:
            require(len(raw) == spec.bytes, f"{spec} needs {spec.bytes:,} bytes, not {len(raw):,}")
            return np.frombuffer(raw, spec.dtype).reshape(spec.shape)
        count = sum(len(getattr(tensor, name)) for name in _LISTS)
        if not count or tensor.data_location == _EXTERNAL:
            return None
        require(count == spec.size, f"{spec} needs {spec.size:,} values, not {count:,}")
        return np.asarray(numpy_helper.to_array(tensor))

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
    """Values that keep a signal's size, for that input of the first operator that reads it."""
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
    terms = spec.shape[-2] if operator == "MatMul" else math.prod(spec.shape[1:])
    bound = math.sqrt((6 if operator == "Conv" else 3) / terms)
    return Seeded(spec.shape, dtype, seed, -bound, bound)
