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


def narrow_limits(dtype: str, bits: int) -> tuple[int, int]:
    """Return the least and the greatest value of bytes that use only so many `bits`.

    With 0 they use all. One bit of int8 is a sign, and stands for -1 or 1.
    """
    if not bits:
        return limits(dtype)
    if dtype == "uint8":
        return 0, 2**bits - 1
    return (-1, 1) if bits == 1 else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def bits_holding(dtype: str, low: int, high: int) -> int:
    """Return the fewest bits whose `narrow_limits` hold that range, or 0 if it needs all."""
    for bits in range(1, 8) if dtype in BYTES else ():
        least, most = narrow_limits(dtype, bits)
        if least <= low and high <= most:
            return bits
    return 0


def signed_bits(low: int, high: int) -> int:
    """Return the bits that hold a range in two's complement."""
    return 1 + max(max(high, 0).bit_length(), max(~low, 0).bit_length())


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
