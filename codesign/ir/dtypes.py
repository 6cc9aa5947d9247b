"""Element types, and the shape and type of a tensor."""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

BYTES = ("int8", "uint8")
INTEGERS = (*BYTES, "int16", "int32")
DTYPES = (*INTEGERS, "float32")
# These are only cast to and from. Each is computed in the type beside it.
_INNER = {"bool": "uint8", "float16": "float32", "float64": "float32", "int64": "int32"}
PORT_DTYPES = tuple(_INNER)

FLOAT32_MAX = float(np.finfo(np.float32).max)
MAX_ELEMENTS = 2**40
MAX_RANK = 16


def inner_type(dtype: str) -> str:
    """Return the type in which the elements of a model's tensor are computed."""
    return _INNER.get(dtype, dtype)


@cache
def item_bytes(dtype: str) -> int:
    return np.dtype(dtype).itemsize


@cache
def item_bits(dtype: str) -> int:
    """Return the width of an element as the accelerator's memories and buses hold it."""
    return 8 * item_bytes(dtype)


@cache
def limits(dtype: str) -> tuple[int, int]:
    """The least and the greatest value of an integer type."""
    info = np.iinfo(dtype)
    return int(info.min), int(info.max)


@dataclass(frozen=True)
class Spec:
    shape: tuple[int, ...]
    dtype: str

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def bytes(self) -> int:
        return self.size * item_bytes(self.dtype)

    @property
    def cols(self) -> int:
        """The width of the tensor seen as a matrix: its last axis."""
        return self.shape[-1] if self.shape else 1

    @property
    def rows(self) -> int:
        return math.prod(self.shape[:-1])

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"
