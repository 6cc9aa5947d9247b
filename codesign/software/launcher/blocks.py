"""Large samples on the CPU: each tile is a task, and each band of a result a data block."""

import heapq
import threading
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from .bands import Dependence
from .kernels import Array, Call, Kernel, Parts
from .tasks import TaskId


class Blocks:
    """Data blocks, by kernel and band. Each is made for its first user and freed after its last."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users: dict[tuple[int, int], int] = {}
        self.arrays: dict[tuple[int, int], Array] = {}

    def create(
        self, key: tuple[int, int], size: int, dtype: str, users: Callable[[], int]
    ) -> Array:
        """Return the block, new if need be. `users` counts all that will release it."""
        with self._lock:
            if key not in self.arrays:
                self.arrays[key], self._users[key] = np.empty(size, dtype), users()
            return self.arrays[key]

    def release(self, key: tuple[int, int]) -> None:
        with self._lock:
            self._users[key] -= 1
            if not self._users[key]:
                del self._users[key], self.arrays[key]


class Tiles:
    """The graph of tasks for some samples. `whole` has the inputs, and the outputs to fill.

    A task is (minus its kernel's number, band, share), so the latest kernel goes first, and blocks
    are used up soon after they are made.
    """

    def __init__(
        self, kernels: Sequence[Kernel], calls: Sequence[Call], whole: Parts, samples: int
    ) -> None:
        self._kernels, self._calls, self._whole, self._blocks = kernels, calls, whole, Blocks()
        self._bands = bands = [kernel.bands(samples) for kernel in kernels]
        self._writers: list[dict[int, Dependence]] = [{} for _ in kernels]
        self._readers: list[dict[int, Dependence]] = [{} for _ in kernels]
        made = {kernel.result: number for number, kernel in enumerate(kernels)}
        for reader, kernel in enumerate(kernels):
            for tensor in kernel.reads:
                if (writer := made.get(tensor)) is not None:
                    found = Dependence(bands[writer], bands[reader], kernel.accesses(tensor))
                    self._writers[reader][writer] = self._readers[writer][reader] = found

    def sources(self) -> Iterator[TaskId]:
        def each(number: int) -> Iterator[tuple[float, TaskId]]:
            total, shares = self._bands[number].total, self._kernels[number].shares
            return ((b / total, (-number, b, s)) for b in range(total) for s in range(shares))

        firsts = (number for number, writers in enumerate(self._writers) if not writers)
        return (task for _, task in heapq.merge(*map(each, firsts)))

    def successors(self, task: TaskId) -> list[TaskId]:
        return [
            (-reader, band, share)
            for reader, found in self._readers[-task[0]].items()
            for band in found.feeds(task[1])
            for share in range(self._kernels[reader].shares)
        ]

    def predecessors(self, task: TaskId) -> int:
        writers = self._writers[-task[0]].items()
        return sum(len(found.needs(task[1])) * self._kernels[w].shares for w, found in writers)

    def is_exclusive(self, task: TaskId) -> bool:
        return False

    def run(self, task: TaskId) -> None:
        number, band, share = -task[0], task[1], task[2]
        kernel, bands = self._kernels[number], self._bands[number]
        parts, used = dict(self._whole), list[tuple[int, int]]()
        for writer, found in self._writers[number].items():
            if (tensor := self._kernels[writer].result) not in parts:
                needed = found.needs(band)
                parts[tensor] = self._gathered(writer, needed, found.span(band))
                used += ((writer, each) for each in needed)
        if kernel.result not in parts:
            own, key = bands.elements_of(band), (number, band)
            block = self._blocks.create(
                key, len(own), kernel.dtype, lambda: kernel.shares + len(self.successors(task))
            )
            parts[kernel.result] = block, own.start
            used.append(key)
        self._calls[number](bands, band, share, parts)
        for key in used:
            self._blocks.release(key)

    def _gathered(self, writer: int, needed: range, span: range) -> tuple[Array, int]:
        """Return the one block needed, or a copy of what is read of several, and its start."""
        bands, blocks = self._bands[writer], self._blocks.arrays
        if len(needed) == 1:
            return blocks[writer, needed[0]], bands.elements_of(needed[0]).start
        pieces = []
        for band in needed:
            first = bands.elements_of(band).start
            pieces.append(blocks[writer, band][max(span.start - first, 0) : span.stop - first])
        return np.concatenate(pieces), span.start
