"""NumPy arrays and their files, which are never unpickled, and alike for the same arrays."""

import io
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
import numpy.typing as npt

from codesign.base.errors import InputError
from codesign.base.files import MAX_FILE_BYTES, read_bytes

Array: TypeAlias = npt.NDArray[Any]


def as_array(values: npt.ArrayLike) -> Array:
    try:
        shared = hasattr(values, "__dlpack__") and not hasattr(values, "__array__")
        return np.from_dlpack(values) if shared else np.asarray(values)  # type: ignore[arg-type]
    except (ValueError, TypeError, BufferError, RuntimeError) as error:
        raise InputError(f"not an array: {error}") from error


def read_arrays(path: Path) -> Array | dict[str, Array]:
    """Return the one array of a `.npy` file, or the arrays of a `.npz` file by name."""
    content = read_bytes(path)
    try:
        if not content.startswith(b"PK"):
            return _read_array(io.BytesIO(content), len(content))
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_FILE_BYTES:
                raise ValueError(f"it unpacks to over the limit of {MAX_FILE_BYTES:,} bytes")
            return {
                entry.filename.removesuffix(".npy"): _read_array(
                    archive.open(entry), entry.file_size
                )
                for entry in archive.infolist()
            }
    except Exception as error:  # NumPy, zipfile and zlib each raise their own on damaged bytes
        raise InputError(f"{path}: not a readable .npy or .npz file: {error}") from error


def _read_array(stream: IO[bytes], size: int) -> Array:
    npy = np.lib.format
    major, _ = npy.read_magic(stream)
    read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise ValueError("it holds Python objects, not numbers")
    if math.prod(shape) * dtype.itemsize > size:
        raise ValueError(f"it is cut off: too short for {dtype} of shape {shape}")
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)


def npy_bytes(array: Array) -> bytes:
    stream = io.BytesIO()
    np.save(stream, np.asarray(array, order="C"), allow_pickle=False)
    return stream.getvalue()


def npz_bytes(arrays: Mapping[str, Array]) -> bytes:
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            entry = zipfile.ZipInfo(f"{name}.npy")  # undated, unlike numpy.savez's
            entry.create_system = 3
            archive.writestr(entry, npy_bytes(array))
    return stream.getvalue()


def not_finite(values: Array, *, allow_infinity: bool = False) -> str | None:
    """Describe the first value that is not finite, as in "NaN at [2, 0]", or return None.

    With `allow_infinity` only NaN counts, since masks and pads hold infinities on purpose.
    """
    if values.dtype.kind != "f":
        return None
    faulty = np.isnan(values) if allow_infinity else ~np.isfinite(values)
    if not faulty.any():
        return None
    index = [int(each) for each in np.unravel_index(faulty.argmax(), values.shape)]
    value = values[*index]
    name = "NaN" if np.isnan(value) else "infinity" if value > 0 else "-infinity"
    return f"{name} at {index}" if index else name


def stretches(counts: Array) -> tuple[Array, Array]:
    """Lay stretches of those lengths end to end. Return each place's stretch and rank in it."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (counts.cumsum() - counts)[owner]
