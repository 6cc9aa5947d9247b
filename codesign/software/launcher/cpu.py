"""Running a table of C kernels on the CPU's threads.

Where each kernel's tile holds whole samples, a thread takes a few samples through all the kernels
in one call of C, so that their tensors stay in its cache. Larger samples are cut into tasks.
"""

import ctypes
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from .blocks import Tiles
from .kernels import Array, Call, Kernel, address_of, aligned, tile_call
from .tasks import execute, on_threads

_MOST_BYTES = 2**20  # of a result, for the samples that go through together
_MOST_TABLE_BYTES = 2**16
_CALLS_A_THREAD = 8  # so that threads finish together, and Ctrl-C is soon seen


class CpuProgram:
    """Packs the weights once. `in_python` has a call for each kernel that has no C, by number."""

    def __init__(
        self,
        kernels: Sequence[Kernel],
        library: ctypes.CDLL,
        constants: Mapping[str, Array],
        threads: int,
        in_python: Mapping[int, Call] | None = None,
    ) -> None:
        self._kernels, self._threads, own = kernels, threads, in_python or {}
        # The kernels hold only the addresses of these.
        self._constants = fixed = {key: _on_line(array) for key, array in constants.items()}
        for kernel in kernels:
            if kernel.packs:
                weights, packed, size = kernel.packs
                fixed[packed] = aligned(size)
                pointers = (ctypes.c_void_p(address_of(fixed[key])) for key in (weights, packed))
                library[f"{kernel.function}_pack"](*pointers)
        self._calls = [own.get(n) or tile_call(k, library, fixed) for n, k in enumerate(kernels)]
        together = 0 if own else min(map(_whole_samples, kernels), default=1)
        self._samples = _WholeSamples(kernels, library, fixed, together) if together else None

    def __call__(self, whole: Mapping[str, Array], samples: int) -> None:
        """Run the kernels. `whole` has the inputs, and arrays to fill with outputs, by key."""
        if self._samples:
            self._samples(whole, samples, self._threads)
            return
        parts = {key: (array.reshape(-1), 0) for key, array in whole.items()}
        execute(Tiles(self._kernels, self._calls, parts, samples), self._threads)


def _on_line(array: Array) -> Array:
    """Return a contiguous array. A small one starts a line of the cache, for its vectors' sake."""
    if array.nbytes > _MOST_TABLE_BYTES:
        return np.asarray(array, order="C")
    placed = aligned(array.nbytes).view(array.dtype)
    placed[:] = array.ravel()
    return placed


def _whole_samples(kernel: Kernel) -> int:
    """Return how many samples one of a kernel's tiles can take, or 0 if it takes part of one."""
    most = max(_MOST_BYTES // kernel.sample_bytes, 1)
    if kernel.shares > 1 or 0 < kernel.height < (kernel.batch or kernel.rows):
        return 0
    return most if kernel.batch or not kernel.height else min(kernel.height // kernel.rows, most)


class _WholeSamples:
    """Calls `run_samples`, whose source says what its arguments are."""

    def __init__(
        self,
        kernels: Sequence[Kernel],
        library: ctypes.CDLL,
        constants: Mapping[str, Array],
        together: int,
    ) -> None:
        self._kernels, self._constants, self._together = kernels, constants, together
        keys = dict.fromkeys(key for kernel in kernels for key in kernel.arrays)
        self._numbers = {key: number for number, key in enumerate(keys)}
        table: list[int] = []
        for kernel in kernels:
            function = ctypes.cast(library[kernel.function], ctypes.c_void_p).value or 0
            table += [function, kernel.rows, kernel.batch, len(kernel.arrays)]
            table += map(self._numbers.__getitem__, kernel.arrays)
        self._table = (ctypes.c_longlong * (len(table) + 1))(*table, 0)
        self._function = library["run_samples"]
        self._function.argtypes = [*[ctypes.c_void_p] * 3, *[ctypes.c_longlong] * 3]
        self._idle: list[_Workspace] = []

    def __call__(self, whole: Mapping[str, Array], samples: int, threads: int) -> None:
        together = min(self._together, -(-samples // threads))
        if samples == together:
            self._run(whole, samples, iter([0]), samples, together)
            return
        count = together * -(-samples // (together * threads * _CALLS_A_THREAD))
        firsts = iter(range(0, samples, count))
        on_threads(lambda: self._run(whole, samples, firsts, count, together), threads, threads)

    def _run(
        self,
        whole: Mapping[str, Array],
        samples: int,
        firsts: Iterator[int],
        count: int,
        together: int,
    ) -> None:
        """Run so many samples from each of the `firsts`, which other threads may take from too."""
        try:
            own = self._idle.pop()
        except IndexError:
            own = _Workspace(self._kernels, self._numbers, self._constants, whole, self._together)
        for key, array in whole.items():
            if (number := self._numbers.get(key)) is not None:
                own.arrays[number], own.steps[number] = address_of(array), array.nbytes // samples
        for first in firsts:
            stop = min(first + count, samples)
            if self._function(self._table, own.arrays, own.steps, first, stop, together):
                raise MemoryError
        self._idle.append(own)


class _Workspace:
    """One thread's memory for the tensors between kernels, and the address of every array.

    A tensor takes the buffer of one that is no longer needed, which is then still in the cache.
    """

    def __init__(
        self,
        kernels: Sequence[Kernel],
        numbers: Mapping[str, int],
        constants: Mapping[str, Array],
        whole: Mapping[str, Array],
        together: int,
    ) -> None:
        last_use = {key: number for number, kernel in enumerate(kernels) for key in kernel.arrays}
        self._buffers: dict[str, Array] = {}
        free: list[Array] = []
        for number, kernel in enumerate(kernels):
            if kernel.result not in whole:
                size = together * kernel.sample_bytes
                fitting = [at for at, buffer in enumerate(free) if len(buffer) >= size]
                self._buffers[kernel.result] = free.pop(fitting[-1]) if fitting else aligned(size)
            done = (key for key in kernel.arrays if last_use[key] == number)
            free += (self._buffers[key] for key in done if key in self._buffers)
        placed = {**constants, **self._buffers}
        addresses = (address_of(placed[key]) if key in placed else 0 for key in numbers)
        self.arrays = (ctypes.c_void_p * len(numbers))(*addresses)
        self.steps = (ctypes.c_longlong * len(numbers))()
