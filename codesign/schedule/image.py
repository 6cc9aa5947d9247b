"""External memory: where each tensor, packed constant and instruction lies.

Laying it out needs only sizes. Contents are made when `contents` is called, so exploring never
touches the weights.
"""

from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np

from codesign.base.arrays import Array
from codesign.base.numbers import round_up
from codesign.ir.workload import Workload
from codesign.machine.isa import BIAS_BYTES, SCALE_BYTES
from codesign.machine.job import Box

# It is handed the mapping, so that it holds no reference back to its image.
Content: TypeAlias = Callable[[Workload], bytes]


class Image:
    """Offsets are from the base address, and each starts a bus word."""

    def __init__(self, mapping: Workload, word: int, *, filled: bool = True) -> None:
        """One that is not `filled` forgets its contents, and with them the program."""
        self._filled = filled
        self._mapping, self.word = mapping, word
        self.size = self._entries = self._entries_end = 0
        self._offsets: dict[Hashable, int] = {}
        self._contents: dict[int, Content] = {}

    def reserve(self, key: Hashable, size: int, content: Content | None = None) -> int:
        if key not in self._offsets:
            self._offsets[key] = self.size
            if content and self._filled:
                self._contents[self.size] = content
            self.size += round_up(size, self.word)
        return self._offsets[key]

    def set_aside(self, size: int) -> None:
        """Room for the starts' first instructions, which the 32-bit entry register must reach."""
        self._entries, self._entries_end = 0, size
        self.size += size

    def reserve_entry(self, key: Hashable, size: int, content: Content) -> int:
        if self._entries + size > self._entries_end:
            return self.reserve(key, size, content)
        self._contents[offset := self._entries] = content
        self._entries += size
        return offset

    def has(self, tensor: str) -> bool:
        return tensor in self._offsets

    def tensor(self, tensor: str) -> int:
        """A whole tensor, row-major and little-endian."""
        if tensor in self._offsets:
            return self._offsets[tensor]
        fixed = self.is_fixed(tensor)
        content = (lambda mapping: _little_endian(mapping.folded[tensor])) if fixed else None
        return self.reserve(tensor, self._mapping.spec(tensor).bytes, content)

    def value(self, tensor: str) -> Array:
        return self._mapping.folded[tensor]

    def is_fixed(self, tensor: str) -> bool:
        return tensor in self._mapping.fixed

    def weights(
        self, tensor: str, box: Box, size: int, pack: Callable[[Array], Array], user: str
    ) -> int:
        """A block of a constant matrix as `user` needs it, apart so that one burst brings it."""

        def content(mapping: Workload) -> bytes:
            matrix = mapping.folded[tensor].reshape(-1, box.width)
            block = matrix[box.rows.start : box.rows.stop, box.cols.start : box.cols.stop]
            return _little_endian(pack(block).astype(matrix.dtype))

        return self.reserve((user, box), size, content)

    def biases(self, tensor: str, n: range, repeats: int) -> int:
        return self._table((tensor,), n, repeats, BIAS_BYTES)

    def scales(self, tensors: tuple[str, ...], n: range, repeats: int) -> int:
        """`tensors` are the multipliers and the shifts."""
        return self._table(tensors, n, repeats, SCALE_BYTES)

    def _table(self, tensors: tuple[str, ...], n: range, repeats: int, entry: int) -> int:
        def content(mapping: Workload) -> bytes:
            columns = [mapping.folded[tensor].reshape(-1)[n.start : n.stop] for tensor in tensors]
            return np.tile(np.stack(columns, axis=1), (repeats, 1)).astype("<i4").tobytes()

        return self.reserve((tensors, n, repeats), len(n) * repeats * entry, content)

    def own_scales(self, key: Hashable, count: int, scales: Callable[[], Any], lanes: int) -> int:
        """A row of the table for each of `count` scales, the same in every lane."""

        def content(mapping: Workload) -> bytes:
            return np.repeat(scales(), lanes, axis=0).astype("<i4").tobytes()

        return self.reserve((key, lanes), count * lanes * SCALE_BYTES, content)

    def contents(self) -> bytearray:
        self._mapping.check_sizes()
        image = bytearray(self.size)
        for offset, content in self._contents.items():
            data = content(self._mapping)
            image[offset : offset + len(data)] = data
        return image


def _little_endian(array: Array) -> bytes:
    return array.astype(array.dtype.newbyteorder("<")).tobytes()
