"""Between compressed tensors, dense arrays and SciPy's matrices."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.ir.dtypes import Spec, limits
from codesign.ir.sparse.tensor import (
    DENSE,
    MAX_SIZE,
    MAX_STORED,
    Format,
    Level,
    Pattern,
    Sparse,
)


def stored(
    shape: tuple[int, ...], format: Format, coordinates: Sequence[Array], values: Array
) -> Any:
    """Entries in a format; a dense one gives an array. Those in one place add up."""
    if not format.is_dense:
        return Sparse.of(shape, format, coordinates, values)
    if (size := math.prod(shape)) > MAX_STORED:
        raise InputError(f"dense, it has {size:,} elements; the limit is {MAX_STORED:,}")
    flat = np.zeros(size, values.dtype)
    np.add.at(
        flat, np.ravel_multi_index(coordinates, shape) if shape else [0] * len(values), values
    )
    return flat.reshape(shape)


def entries(tensor: Any) -> tuple[list[Array], Array]:
    """The coordinates by axis, and the values. Zeros of a dense array are no entries."""
    if isinstance(tensor, Sparse):
        return tensor.pattern.coordinates(), tensor.values
    if is_scipy(tensor):
        listed = tensor.tocoo()
        _check_coordinates(listed.coords, listed.shape)
        return list(listed.coords), listed.data
    where = np.nonzero(tensor)
    return list(where), tensor[where]


def reformatted(tensor: Any, format: Format) -> Any:
    if isinstance(tensor, Sparse) and tensor.pattern.format == format:
        return tensor
    if isinstance(tensor, np.ndarray) and format.is_dense:
        return tensor
    if is_scipy(tensor) and str(format) == tensor.format and tensor.ndim == 2:
        shared = Level(
            tensor.indptr.astype(np.int32, copy=False), tensor.indices.astype(np.int32, copy=False)
        )
        whole = Sparse(Pattern(tensor.shape, format, {1: shared}), tensor.data)
        if flaw(whole) is None:
            return whole
    return stored(tensor.shape, format, *entries(tensor))


def densified(tensor: Any) -> Array:
    return np.asarray(reformatted(tensor, Format.dense(len(tensor.shape))))


def is_scipy(tensor: object) -> bool:
    """Nobody has a sparse matrix of SciPy's without having imported that."""
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(tensor))


def for_users(tensor: Any, *, copy: bool = True) -> Any:
    """A compressed tensor as SciPy's `csr_array` or `csc_array`, or else its `coo_array`. Users may
    change those in place, so only a tensor that nothing else holds needs no copy."""
    if not isinstance(tensor, Sparse):
        return tensor
    import scipy.sparse

    pattern = tensor.pattern
    if (name := str(pattern.format)) in ("csr", "csc"):
        arrays = tensor.values, *pattern.levels[1][::-1]
        return getattr(scipy.sparse, f"{name}_array")(arrays, shape=tensor.shape, copy=copy)
    listed = tensor.values, tuple(pattern.coordinates())
    return scipy.sparse.coo_array(listed, shape=tensor.shape, copy=copy)


def cast(values: Array, dtype: str) -> Array:
    """Only where no value changes, but for the rounding of floats."""
    if values.dtype == np.dtype(dtype):  # a name leaves out the order of bytes
        return values
    if values.dtype.kind not in "biuf":
        raise InputError(f"it holds {values.dtype.name}, not real numbers")
    if dtype == "float32":
        with np.errstate(over="ignore"):
            result = values.astype(dtype)
        if np.any(lost := np.isinf(result) & np.isfinite(values)):
            raise InputError(f"it holds {values[lost][0]}, which is too large for float32")
        return result
    low, high = limits(dtype)
    whole = values == np.floor(values) if values.dtype.kind == "f" else True
    if not np.all(held := whole & (values.astype(float) >= low) & (values.astype(float) <= high)):
        hint = "; a workload takes the type of the tensor that it is made from"
        raise InputError(f"it holds {values[~held][0]}, which is no value of {dtype}{hint}")
    return values.astype(dtype)


def fitted(tensor: Any, spec: Spec, format: Format) -> Any:
    """Any kind of tensor of the spec's shape, in that type and format."""
    if isinstance(tensor, np.ndarray):
        return reformatted(cast(tensor, spec.dtype), format)
    if is_scipy(tensor) and not getattr(tensor, "has_canonical_format", False):
        coordinates, values = entries(tensor)  # duplicates add up before they are narrowed
        wide = values.astype(np.result_type(values, np.int64))
        tensor = stored(spec.shape, format, coordinates, wide)
    tensor = reformatted(tensor, format)
    if isinstance(tensor, Sparse):
        values = np.ascontiguousarray(cast(tensor.values, spec.dtype))
        return tensor if values is tensor.values else Sparse(tensor.pattern, values)
    return cast(tensor, spec.dtype)


def _check_coordinates(coordinates: Sequence[Array], shape: tuple[int, ...]) -> None:
    for axis, (along, size) in enumerate(zip(coordinates, shape, strict=True)):
        if size > MAX_SIZE or (len(along) and not 0 <= along.min() <= along.max() < size):
            raise InputError(f"a coordinate lies outside axis {axis}, or that is over {MAX_SIZE:,}")


def flaw(tensor: Sparse) -> str | None:
    """What is wrong with arrays that came from outside. Generated code trusts them."""
    count, pattern = 1, tensor.pattern
    for depth, (kind, size) in enumerate(zip(pattern.format.levels, pattern.sizes, strict=True)):
        if kind == DENSE:
            count *= size
            continue
        pos, crd = pattern.levels[depth]
        if (
            pos.shape != (count + 1,)
            or crd.shape != (pos[-1],)
            or pos[0]
            or np.any(pos[1:] < pos[:-1])
        ):
            return f"pos{depth} must rise from 0 to the length of crd{depth} in {count:,} steps"
        rising = np.ones(len(crd) + 1, bool)
        np.greater(crd[1:], crd[:-1], out=rising[1:-1])
        rising[pos] = True
        if not rising.all() or (len(crd) and not 0 <= crd.min() <= crd.max() < size):
            return f"crd{depth} must rise under each parent, from 0 to below {size:,}"
        count = len(crd)
    return None if tensor.values.shape == (count,) else f"it must have {count:,} values"


def shaped(tensor: Any, spec: Spec) -> Any:
    """Steps name a dense tensor by its bytes, whatever views of it they read."""
    return tensor if isinstance(tensor, Sparse) else tensor.reshape(spec.shape)
