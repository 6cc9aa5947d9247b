"""External memory: where each tensor, packed constant and instruction lies.

Laying it out needs only sizes. Contents are made when `contents` is called, so exploring never
touches the weights.
"""

from collections.abc import Callable, Hashable
from functools import partial

import numpy as np

from codesign.base.arrays import Array
from codesign.base.numbers import round_up
from codesign.ir.fixed_point import IDENTITY
from codesign.ir.workload import Workload
from codesign.machine.isa import BIAS_BYTES, SCALE_BYTES
from codesign.schedule.plan import AtomStep


class Image:
    """Offsets are from the base address, and each starts a bus word."""

    def __init__(self, mapping: Workload, word: int) -> None:
        self._mapping, self.word = mapping, word
        self.size = 0
        self._offsets: dict[Hashable, int] = {}
        self._contents: dict[int, Callable[[], bytes]] = {}

    def reserve(self, key: Hashable, size: int, content: Callable[[], bytes] | None = None) -> int:
        if key not in self._offsets:
            self._offsets[key] = self.size
            if content:
                self._contents[self.size] = content
            self.size += round_up(size, self.word)
        return self._offsets[key]

    def has(self, tensor: str) -> bool:
        return tensor in self._offsets

    def tensor(self, tensor: str) -> int:
        """A whole tensor, row-major and little-endian."""
        fixed = tensor in self._mapping.fixed
        content = (lambda: _little_endian(self._mapping.folded[tensor])) if fixed else None
        return self.reserve(tensor, self._mapping.spec(tensor).bytes, content)

    def weights(self, tensor: str, cols: int, k: range, n: range) -> int:
        """One block of a constant matrix, stored on its own so that one burst brings it."""

        def content() -> bytes:
            matrix = self._mapping.folded[tensor].reshape(-1, cols)
            return _little_endian(matrix[k.start : k.stop, n.start : n.stop])

        return self.reserve((tensor, cols, k, n), len(k) * len(n), content)

    def biases(self, tensor: str, n: range) -> int:
        def content() -> bytes:
            values = self._mapping.folded[tensor].reshape(-1)[n.start : n.stop]
            return _little_endian(values.astype(np.int32))

        return self.reserve(("biases", tensor, n), len(n) * BIAS_BYTES, content)

    def scales(self, step: AtomStep, n: range) -> int:
        """The scales of the channels `n`. A single scale is repeated that many times."""
        position = step.job.epilogue.scale
        tensors = () if position is None else step.operands[position : position + 2]
        content = partial(self._scale_table, tensors, n)
        return self.reserve(("scales", tensors, n), len(n) * SCALE_BYTES, content)

    def _scale_table(self, tensors: tuple[str, ...], n: range) -> bytes:
        parts = [self._mapping.folded[tensor] for tensor in tensors] or map(np.array, IDENTITY)
        columns = [np.resize(part, n.stop)[n.start :] for part in parts]
        return _little_endian(np.stack(columns, axis=1).astype(np.int32))

    def contents(self) -> bytearray:
        image = bytearray(self.size)
        for offset, content in self._contents.items():
            data = content()
            image[offset : offset + len(data)] = data
        return image


def _little_endian(array: Array) -> bytes:
    return array.astype(array.dtype.newbyteorder("<")).tobytes()
