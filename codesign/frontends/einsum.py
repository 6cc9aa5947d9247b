"""A workload from index notation and the tensors that it names."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from codesign.base.arrays import Array, as_array
from codesign.base.errors import InputError, located, unknown
from codesign.base.files import as_path
from codesign.frontends.tensor_files import Listed, read_tensor
from codesign.ir.draft import Draft
from codesign.ir.dtypes import DTYPES, Spec, limits
from codesign.ir.kernels.base import require
from codesign.ir.kernels.indexed import Einsum, index_sizes
from codesign.ir.sparse.convert import entries, fitted, is_scipy, stored
from codesign.ir.sparse.notation import parse
from codesign.ir.sparse.tensor import Format, Sparse, format_of
from codesign.ir.sparse.terms import Access, Add, Map, Statement, Term, accesses, children
from codesign.ir.workload import Workload

_MOST_DENSE_ROWS = 2**24  # beyond these, a matrix's rows are compressed too, unless it is told


def einsum(
    expression: str, tensors: Mapping[str, Any], formats: Mapping[str, str] | None = None
) -> Workload:
    """A workload such as `"y(i) = A(i,j) * x(j)"`, whose default inputs are `tensors`.

    Each is an array, a `scipy.sparse` matrix, or a `.mtx`, `.tns` or `.npy` file. `formats` may
    give any of them, or the result, as "csr", "csc", "dcsr", "dcsc", "csf" or "dense".
    """
    formats = {} if formats is None else formats
    require(
        isinstance(expression, str), f"the expression must be text, not {type(expression).__name__}"
    )
    named = isinstance(tensors, Mapping) and isinstance(formats, Mapping)
    require(named, "tensors and formats are given by name, as in {'A': matrix}")
    statement = parse(expression)
    result, ranks = statement.result, {a.tensor: len(a.indices) for a in accesses(statement.body)}
    for name in (name for name in (*tensors, *formats) if name not in ranks):
        require(name == result.tensor, unknown("tensor", name, ranks))
        require(name not in tensors, f"{name} is the result, so it has a format but no values")
    for name in (name for name in ranks if name not in tensors):
        raise InputError(f"the expression reads {name}, but no tensor of that name is given")

    places = {k: str(t) if isinstance(t, str | os.PathLike) else k for k, t in tensors.items()}
    read = _grown(
        statement, {name: opened(tensors[name], rank, name) for name, rank in ranks.items()}
    )
    files = {name: place for name, place in places.items() if place != name}
    sizes = index_sizes(statement, {name: each.shape for name, each in read.items()}, files)

    draft, operands, compressed = Draft(), [], set()
    for name, each in read.items():
        with located(places[name]):
            usual = _usual_format(each, tensors[name])
            value = _value(each, Format.named(formats.get(name, usual), len(each.shape)))
        spec = value.spec if isinstance(value, Sparse) else Spec(value.shape, value.dtype.name)
        operands.append(draft.input(name, spec, value))
        compressed |= {name} if isinstance(value, Sparse) else set()
    thin = _thin(statement.body, compressed).intersection(result.indices)
    usual = _compressed_format([sizes[i] for i in result.indices]) if len(thin) > 1 else "dense"
    with located(result.tensor):
        kernel = Einsum.of(
            statement, Format.named(formats.get(result.tensor, usual), len(result.indices))
        )
        draft.output(result.tensor, *draft.apply(kernel, operands, result.tensor))
    return draft.finish(" ".join(expression.split()))


def opened(given: Any, rank: int, name: str) -> Listed | Array:
    """A matrix of one row or column serves as a vector, and one of one element as a scalar."""
    if isinstance(given, str | os.PathLike):
        tensor = read_tensor(as_path(given), rank)
    else:
        with located(name):
            tensor = Listed(given.shape, *entries(given)) if is_scipy(given) else as_array(given)
    shape = tensor.shape
    if len(shape) != 2 or rank >= 2 or shape.count(1) < 2 - rank:
        return tensor
    if not isinstance(tensor, Listed):
        return tensor.reshape([-1] * rank)
    if not rank:
        return np.asarray(tensor.values.sum())
    axis = int(shape[0] == 1)
    return tensor._replace(shape=(shape[axis],), coordinates=[tensor.coordinates[axis]])


def as_input(file: str, name: str, spec: Spec) -> Any:
    """A file's tensor, in place of a workload's input. `Samples` checks its shape and its type."""
    if not isinstance(tensor := opened(file, len(spec.shape), name), Listed):
        return tensor
    if len(tensor.shape) == len(spec.shape) and not tensor.sized:
        tensor = tensor._replace(shape=tuple(map(max, tensor.shape, spec.shape)))
    with located(file):
        require(
            tensor.shape == spec.shape,
            f"the input {name!r} is {spec}, not of the shape {list(tensor.shape)}",
        )
        return fitted(summed(tensor, format_of(spec)), spec, format_of(spec))


def _grown(statement: Statement, read: dict[str, Listed | Array]) -> dict[str, Listed | Array]:
    """A file that gives no sizes takes those of the others."""
    uses = [a for a in accesses(statement.body) if len(a.indices) == len(read[a.tensor].shape)]
    for _ in uses:  # a size may pass from tensor to tensor
        largest: dict[str, int] = {}
        for access in uses:
            for index, size in zip(access.indices, read[access.tensor].shape, strict=True):
                largest[index] = max(size, largest.get(index, 0))
        for access in uses:
            if isinstance(tensor := read[access.tensor], Listed) and not tensor.sized:
                sizes = map(max, tensor.shape, map(largest.__getitem__, access.indices))
                read[access.tensor] = tensor._replace(shape=tuple(sizes))
    return read


def _usual_format(tensor: Listed | Array, given: Any) -> str:
    if not isinstance(tensor, Listed):
        return "dense"
    by_columns = is_scipy(given) and given.format == "csc" and len(tensor.shape) == 2
    return "csc" if by_columns else _compressed_format(list(tensor.shape))


def _compressed_format(shape: list[int]) -> str:
    return "csr" if len(shape) == 2 and shape[0] <= _MOST_DENSE_ROWS else "csf"


def summed(tensor: Listed | Array, format: Format) -> Any:
    """Duplicates add up in a type that holds their sums."""
    if not isinstance(tensor, Listed):
        return tensor
    wide = tensor.values.astype(np.result_type(tensor.values, np.int64))
    return stored(tensor.shape, format, tensor.coordinates, wide)


def _value(tensor: Listed | Array, format: Format) -> Any:
    """It keeps its type if kernels take that; other integers get the narrowest that holds them."""
    given = (tensor.values if isinstance(tensor, Listed) else tensor).dtype
    whole = summed(tensor, format)
    values = whole.values if isinstance(whole, Sparse) else whole
    dtype = "float32" if given.kind == "f" else given.name
    if given.kind in "biu" and (dtype not in DTYPES or isinstance(tensor, Listed)):
        least, most = int(values.min(initial=0)), int(values.max(initial=0))
        own = (dtype,) if dtype in DTYPES else ()
        holding = (
            t for t in (*own, "int8", "int16") if limits(t)[0] <= least and most <= limits(t)[1]
        )
        dtype = next(holding, "int32")
    result = fitted(whole, Spec(tensor.shape, dtype), format) if dtype in DTYPES else None
    require(result is not None, f"it holds {given.name}, not real numbers")
    return result if isinstance(result, Sparse) else np.array(result, dtype, order="C")


def _thin(term: Term, compressed: set[str]) -> set[str]:
    """The indices along which it has only some coordinates."""
    if isinstance(term, Access):
        return set(term.indices) if term.tensor in compressed else set()
    if isinstance(term, Map) and term.fills:
        return set()
    parts = [_thin(child, compressed) for child in children(term)]
    return set.intersection(*parts) if isinstance(term, Add) else set().union(*parts)
