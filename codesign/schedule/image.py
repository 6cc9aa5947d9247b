"""External memory: where each tensor, packed constant and instruction lies.

Laying it out needs only sizes. Contents are made when they are asked for, so exploring never
touches the weights.
"""

from collections.abc import Callable, Hashable
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.base.numbers import round_up
from codesign.ir.sparse.tensor import Sparse, SparseSpec, blank
from codesign.ir.workload import Workload

# It is handed the mapping, so that it holds no reference back to its image.
Content: TypeAlias = Callable[[Workload], bytes]

CACHE_LINE = 64  # bytes


class ImageTooLarge(InputError):
    """The tensors and the program need more addresses than the bus has."""


class Image:
    """Offsets are from the base address, and each starts a bus word.

    A tensor that changes from sample to sample has whole cache lines to itself, so the host can
    flush or invalidate it without harming its neighbours.
    """

    def __init__(self, mapping: Workload, word: int, *, filled: bool = True) -> None:
        """An image that is not `filled` keeps only its size, which is all that the search needs."""
        self.mapping, self.word, self.filled = mapping, word, filled
        self.size = self._entries = self._entries_end = 0
        self._offsets: dict[Hashable, int] = {}
        self._contents: dict[int, Content] = {}

    def reserve(self, key: Hashable, size: int, content: Content | None = None) -> int:
        """Return the offset of the bytes under that key, which get their place on first use."""
        if key not in self._offsets:
            self._offsets[key] = self.size
            if content and self.filled:
                self._contents[self.size] = content
            self.size += round_up(size, self.word)
        return self._offsets[key]

    def check_reach(self, address_bits: int) -> None:
        """Raise if it has already grown past what so many bits can address."""
        if self.size > 2**address_bits:
            raise ImageTooLarge(
                f"{self.mapping.name}: it needs more external memory than the "
                f"{2**address_bits:,} bytes that the accelerator can address"
            )

    def set_aside(self, size: int) -> None:
        """Keep bytes for each launch's first instructions, which a 32-bit register must reach."""
        self._entries, self._entries_end = 0, size
        self.size += size

    def reserve_bytes(self, data: bytearray, *, entry: bool = False) -> int:
        """Return the offset of instructions, which the caller may go on filling in.

        The `entry` of a launch goes among the bytes that were set aside, if there are any.
        """
        if entry and self._entries + len(data) <= self._entries_end:
            offset, self._entries = self._entries, self._entries + len(data)
        else:
            offset, self.size = self.size, self.size + len(data)
        if data:
            self._contents[offset] = partial(_as_written, data)
        return offset

    def has(self, tensor: str) -> bool:
        return tensor in self._offsets

    def tensor(self, tensor: str) -> int:
        """Return a whole tensor's offset. It is little-endian, and row-major if it is dense."""
        if tensor in self._offsets:
            return self._offsets[tensor]
        spec = self.mapping.spec(tensor)
        known = (
            self.is_fixed(tensor) or tensor in self.mapping.laid_out or isinstance(spec, SparseSpec)
        )
        size = spec.bytes
        if not self.is_fixed(tensor):
            size = round_up(size, CACHE_LINE)
            # An outline lays things out in another order, so it allows for the widest gap.
            widest_gap = max(CACHE_LINE - self.word, 0)
            self.size = round_up(self.size, CACHE_LINE) if self.filled else self.size + widest_gap
        return self.reserve(tensor, size, partial(_content, tensor) if known else None)

    def fill(self, value: int, dtype: str, count: int) -> int:
        """Return the offset of so many elements of one value, from which padding is loaded."""
        content = little_endian(np.array(value, dtype)) * count
        return self.reserve((value, dtype, count), len(content), lambda _: content)

    def is_fixed(self, tensor: str) -> bool:
        return tensor in self.mapping.fixed

    @cached_property
    def contents(self) -> bytes:
        self.mapping.check_sizes()
        image = bytearray(self.size)
        for offset, content in self._contents.items():
            data = content(self.mapping)
            image[offset : offset + len(data)] = data
        return bytes(image)


def _as_written(data: bytearray, mapping: Workload) -> bytes:
    return bytes(data)


def _content(tensor: str, mapping: Workload) -> bytes:
    """Return a tensor's bytes before any run. Of a compressed result, that is only its pattern."""
    if tensor in mapping.fixed or tensor in mapping.laid_out:
        value: Any = (
            mapping.folded[tensor] if tensor in mapping.fixed else mapping.laid_out_value(tensor)
        )
    else:
        value = blank(mapping.spec(tensor))
    return value.tobytes() if isinstance(value, Sparse) else little_endian(value)


def little_endian(array: Array) -> bytes:
    return array.astype(array.dtype.newbyteorder("<")).tobytes()
