"""Running nests on the CPU: each tile is a task, and each band of a result a data block."""

import ctypes
import heapq
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from codesign.base.arrays import Array
from codesign.base.numbers import ceil_div
from codesign.software.accesses import Access, accesses
from codesign.software.cpu.codegen import Function, functions_of, header
from codesign.software.cpu.compiler import Compiler
from codesign.software.nest import Nest
from codesign.software.statements import Tensor
from codesign.software.tasks.runtime import TaskId, execute
from codesign.software.tasks.tiles import Bands, Dependence, dependence
from codesign.software.walk import linked


class _Kernel:
    """A compiled nest, with its constants."""

    def __init__(
        self, function: Function, library: ctypes.CDLL, name: str, constants: Mapping[str, Array]
    ) -> None:
        self.statement = statement = function.statement
        self.height, width = function.task_size("m"), function.task_size("n")
        self.width = statement.n if statement.needs_python or not width else width
        self.shares = int(ceil_div(statement.n, self.width))
        self.reads = defaultdict[str, set[Access]](set)
        for tensor, access in accesses(statement):
            self.reads[tensor].add(access)
        fixed = (each.id for each in statement.inputs if each.fixed)
        self.constants = {key: np.asarray(constants[key], order="C") for key in fixed}
        self._addresses = {key: array.ctypes.data for key, array in self.constants.items()}
        self._tensors = [each.id for each in (*statement.inputs, statement.result)]
        self._packed: list[int] = []
        if function.prepacked:
            self._weights = _aligned(function.packed_bytes)
            self._weights[:] = 0
            self._packed = [self._weights.ctypes.data]
            pointers = self._addresses[statement.w.id], self._weights.ctypes.data
            library[f"{name}_pack"](*map(ctypes.c_void_p, pointers))
        if not statement.needs_python:
            self._call = library[name]
            count = len(statement.inputs) + 1 + len(self._packed)
            self._call.argtypes = [*[ctypes.c_void_p] * count, *[ctypes.c_longlong] * 4]

    def bands(self, samples: int) -> Bands:
        statement = self.statement
        period = statement.batch or samples * statement.m
        height = statement.m if statement.needs_python else min(self.height or period, period)
        return Bands(samples * statement.m, statement.n, period, height)

    def __call__(
        self, bands: Bands, band: int, share: int, arrays: Mapping[str, tuple[Array, int]]
    ) -> None:
        """Compute one tile. Each of `arrays` is flat, and comes with its start in its tensor."""
        statement = self.statement
        if statement.needs_python:
            self._in_python(band, arrays)
            return
        batch, within = divmod(band, bands.per_period)
        origins = {key: _origin(*arrays[key]) for key in self._tensors if key in arrays}
        self.at(origins, bands.rows, batch, within * bands.height, share * self.width)

    def at(self, origins: Mapping[str, int], *tile: int) -> None:
        pointers = [self._addresses.get(key) or origins[key] for key in self._tensors]
        if self._call(*pointers, *self._packed, *tile):
            raise MemoryError

    def _in_python(self, sample: int, arrays: Mapping[str, tuple[Array, int]]) -> None:
        def view(tensor: Tensor) -> Array:
            key, spec, fixed = tensor
            if fixed:
                return self.constants[key].reshape(spec.shape)
            array, first = arrays[key]
            return array[sample * spec.size - first :][: spec.size].reshape(spec.shape)

        [op] = self.statement.ops
        [view(op.result)[...]] = op.kernel.evaluate(*map(view, op.operands))


def _origin(array: Array, first: int) -> int:
    """Return the address at which the tensor would begin, if `array` holds it from `first` on."""
    return int(array.ctypes.data - first * array.itemsize) % 2**64


class HostMemory:
    """Arrays in the CPU's own memory, behind the methods that a GPU has for its own."""

    def upload(self, array: Array) -> Array:
        return np.require(array, requirements=("C", "A"))

    def empty(self, shape: tuple[int, ...], dtype: str) -> Array:
        return _aligned(math.prod(shape) * np.dtype(dtype).itemsize).view(dtype).reshape(shape)

    def wait(self) -> None:
        return

    def download(self, array: Array) -> Array:
        return array


def _aligned(size: int) -> Array:
    """Return bytes that start a line of the cache. Many start a page, so that stores to them trail
    the loads from a NumPy array, and are not taken for the same address."""
    unit = 4096 if size > 2**20 else 64
    spare = np.empty(size + unit, np.uint8)
    return spare[-spare.ctypes.data % unit :][:size]


class CpuProgram:
    """Nests that are compiled, and whose constants are packed, once."""

    def __init__(
        self, nests: Sequence[Nest], fixed: Mapping[str, Array], compiler: Compiler, threads: int
    ) -> None:
        functions = functions_of(nests, compiler.lanes)
        texts, names = linked(function.source for function in functions)
        library, self._threads = compiler.library(header(compiler.lanes), texts), threads
        pairs = zip(functions, names, strict=True)
        self._kernels = [_Kernel(function, library, name, fixed) for function, name in pairs]
        self._tiles: _Tiles | None = None

    def prepare(self, samples: int) -> "_Tiles":
        if (tiles := self._tiles) is None or tiles.samples != samples:
            tiles = self._tiles = _Tiles(self._kernels, samples)
        return tiles

    def __call__(self, whole: Mapping[str, Array], samples: int) -> None:
        """Run the nests. `whole` has the inputs, and arrays to fill with outputs, by tensor id."""
        tiles = self.prepare(samples)
        if tiles.are_whole:  # so there is nothing to overlap, and a pool would only add its delays
            origins = tiles.origins | {key: array.ctypes.data for key, array in whole.items()}
            for kernel, bands in zip(self._kernels, tiles.bands, strict=True):
                kernel.at(origins, bands.rows, 0, 0, 0)
            return
        flat = {key: (array.reshape(-1), 0) for key, array in whole.items()}
        execute(_Run(tiles, flat), self._threads)


class _Tiles:
    """Each kernel's bands, and their dependences, for one number of samples."""

    def __init__(self, kernels: Sequence[_Kernel], samples: int) -> None:
        self.kernels, self.samples = kernels, samples
        self.bands = [kernel.bands(samples) for kernel in kernels]
        self.are_whole = all(
            b.total == k.shares == 1 and not k.statement.needs_python
            for k, b in zip(kernels, self.bands, strict=True)
        )
        results = (kernel.statement.result for kernel in kernels if self.are_whole)
        self._kept = {each.id: _aligned(samples * each.spec.bytes) for each in results}
        self.origins = {key: array.ctypes.data for key, array in self._kept.items()}
        self.writers: list[dict[int, Dependence]] = [{} for _ in kernels]
        self.readers: list[dict[int, Dependence]] = [{} for _ in kernels]
        made = {kernel.statement.result.id: number for number, kernel in enumerate(kernels)}
        for reader, kernel in enumerate(() if self.are_whole else kernels):
            for tensor, reads in kernel.reads.items():
                if (writer := made.get(tensor)) is not None:
                    found = dependence(self.bands[writer], self.bands[reader], frozenset(reads))
                    self.writers[reader][writer] = self.readers[writer][reader] = found


class _Blocks:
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


class _Run:
    """A task is (minus its kernel's number, band, share), so the latest kernel goes first, and
    blocks are used up soon after they are made."""

    def __init__(self, tiles: _Tiles, whole: Mapping[str, tuple[Array, int]]) -> None:
        self._tiles, self._kernels, self._whole = tiles, tiles.kernels, whole
        self._blocks = _Blocks()

    def sources(self) -> Iterator[TaskId]:
        def each(number: int) -> Iterator[tuple[float, TaskId]]:
            total, shares = self._tiles.bands[number].total, self._kernels[number].shares
            return ((b / total, (-number, b, s)) for b in range(total) for s in range(shares))

        firsts = (number for number, writers in enumerate(self._tiles.writers) if not writers)
        return (task for _, task in heapq.merge(*map(each, firsts)))

    def successors(self, task: TaskId) -> list[TaskId]:
        return [
            (-reader, band, share)
            for reader, found in self._tiles.readers[-task[0]].items()
            for band in found.feeds(task[1])
            for share in range(self._kernels[reader].shares)
        ]

    def predecessors(self, task: TaskId) -> int:
        writers = self._tiles.writers[-task[0]].items()
        return sum(len(found.needs(task[1])) * self._kernels[w].shares for w, found in writers)

    def is_exclusive(self, task: TaskId) -> bool:
        return False

    def run(self, task: TaskId) -> None:
        number, band, share = -task[0], task[1], task[2]
        kernel, bands = self._kernels[number], self._tiles.bands[number]
        arrays, used = dict(self._whole), list[tuple[int, int]]()
        for writer, found in self._tiles.writers[number].items():
            if (tensor := self._kernels[writer].statement.result.id) not in arrays:
                needed, rows = found.needs(band), bands.rows_of(band)
                spans = [each.span(rows.start, rows.stop) for each in kernel.reads[tensor]]
                arrays[tensor] = self._gathered(writer, needed, spans)
                used += ((writer, each) for each in needed)
        if (result := kernel.statement.result).id not in arrays:
            own, key = bands.elements_of(band), (number, band)
            block = self._blocks.create(
                key, len(own), result.spec.dtype, lambda: kernel.shares + len(self.successors(task))
            )
            arrays[result.id] = block, own.start
            used.append(key)
        kernel(bands, band, share, arrays)
        for key in used:
            self._blocks.release(key)

    def _gathered(self, writer: int, needed: list[int], spans: list[range]) -> tuple[Array, int]:
        """Return the one block needed, or a copy of what is read of several, and its start."""
        bands, blocks = self._tiles.bands[writer], self._blocks.arrays
        if len(needed) == 1:
            return blocks[writer, needed[0]], bands.elements_of(needed[0]).start
        first, stop = min(span.start for span in spans), max(span.stop for span in spans)
        joined = np.empty(stop - first, blocks[writer, needed[0]].dtype)
        for band in needed:
            own, block = bands.elements_of(band), blocks[writer, band]
            low, high = max(own.start, first), min(own.stop, stop)
            joined[low - first : high - first] = block[low - own.start : high - own.start]
        return joined, first
