"""Formats and default inputs, as a loom graph and its data file hold them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.ir import loom
from codesign.ir.dtypes import Spec
from codesign.ir.sparse.convert import flaw
from codesign.ir.sparse.tensor import (
    COMPRESSED,
    DENSE,
    MAX_SIZE,
    VALUES,
    Format,
    Sparse,
    assembled,
    format_of,
)

_WORDS = {DENSE: "dense", COMPRESSED: "compressed"}


def format_tags(spec: Spec) -> dict[str, Any]:
    if (format := format_of(spec)).is_dense:
        return {}
    return {
        loom.FORMAT: {"levels": [_WORDS[kind] for kind in format.levels], "axes": [*format.axes]}
    }


def tagged_format(tensor: loom.Tensor) -> Format:
    rank = tensor.range.rank
    if (tag := tensor.tags.get(loom.FORMAT)) is None:
        return Format.dense(rank)
    format = Format("".join(word[0] for word in tag["levels"]), tuple(map(int, tag["axes"])))
    format.check(rank)
    if format.is_dense and format != Format.dense(rank):
        raise InputError("a dense tensor is row-major")
    return format


def default_data(key: str, value: Any) -> dict[str, Array]:
    arrays = value.arrays if isinstance(value, Sparse) else {VALUES: value}
    return {f"{key}.{name}": array for name, array in arrays.items()}


def read_default(data: Mapping[str, Array], key: str, spec: Spec, format: Format) -> Any:
    depths = [depth for depth, kind in enumerate(format.levels) if kind == COMPRESSED]
    types = {f"{name}{depth}": "int32" for depth in depths for name in ("pos", "crd")}
    arrays = {}
    for name, dtype in (types | {VALUES: spec.dtype}).items():
        if (array := data.get(f"{key}.{name}")) is None or array.dtype != np.dtype(dtype):
            raise InputError(f"its data file has no {dtype} array {f'{key}.{name}'!r}")
        arrays[name] = np.asarray(array, dtype, order="C")
    if format.is_dense:
        if arrays[VALUES].shape != spec.shape:
            raise InputError(f"its default has the shape {list(arrays[VALUES].shape)}")
        return arrays[VALUES]
    if max(spec.shape) > MAX_SIZE:
        raise InputError(f"an axis is over the limit of {MAX_SIZE:,}")
    if cause := flaw(tensor := assembled(spec.shape, format, arrays)):
        raise InputError(f"its default is damaged: {cause}")
    return tensor
