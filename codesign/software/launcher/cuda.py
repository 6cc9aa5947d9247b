"""Running a table of CUDA kernels on a device, which keeps the constants and all between."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from .kernels import Array

CHUNK_BYTES = 16  # the widest load, to which every array is aligned
PACKING_THREADS = 256
# A fused multiply-add would make elementwise floats differ from the reference's.
NVRTC_OPTIONS = ("--std=c++17", "--fmad=false")
_CUDA_MEMORY = (2, 13)  # DLPack's numbers for device and managed memory
_GRAPHS_KEPT = 16


class CudaKernel(NamedTuple):
    """A row of a GPU's table. The `function` takes its `arrays`, and the rows of all samples.

    Its `result` has `rows` by `cols` elements for each sample. Its grid has so many `blocks`, for
    each `batch` of rows if that is not 0, and for each of the parts into which each of the `steps`
    cuts all the rows.
    """

    function: str
    arrays: Sequence[str]
    result: str
    dtype: str
    rows: int
    cols: int
    threads: int
    blocks: int
    batch: int
    steps: Sequence[int]
    # If it packs weights: their key, the key of their packed form, its type, and its elements.
    packs: tuple[str, str, str, int] | None

    def grid(self, samples: int) -> int:
        rows = samples * self.rows
        parts = math.prod(-(-rows // step) for step in self.steps)
        return self.blocks * parts * (rows // (self.batch or rows))


class KernelCall(NamedTuple):
    """One call of a kernel on a grid. The kernel takes the arrays, and then the number."""

    kernel: str
    blocks: int
    threads: int
    arrays: tuple[Any, ...]
    number: int


class Memory(Protocol):
    """The memory in which a backend's kernels work."""

    def upload(self, array: Any) -> Any: ...

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any: ...

    def wait(self) -> None: ...

    def download(self, array: Any) -> Array: ...


class Device(Memory, Protocol):
    def run(self, calls: Sequence[KernelCall]) -> None: ...


def is_on_gpu(array: Any) -> bool:
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in _CUDA_MEMORY


def functions_of(kernels: Iterable[CudaKernel]) -> list[str]:
    """Return the names of all the functions that some kernels launch."""
    names = ((k.function, f"{k.function}_pack")[: 2 if k.packs else 1] for k in kernels)
    return list(dict.fromkeys(name for own in names for name in own))


class CuPyDevice:
    """A GPU, on CuPy's current stream. Calls on the same arrays again replay a CUDA graph."""

    def __init__(self) -> None:
        import cupy

        self._cupy = cupy
        self._graphs: dict[tuple[Any, ...], Any] = {}

    def compile(self, source: str, functions: Iterable[str]) -> None:
        module = self._cupy.RawModule(code=source, options=NVRTC_OPTIONS)
        self._functions = {name: module.get_function(name) for name in functions}
        self._graphs.clear()

    def upload(self, array: Any) -> Any:
        """Return the array contiguous, aligned and on the device. It is copied only if need be."""
        placed = self._cupy.asarray(array, order="C")
        return placed.copy() if placed.data.ptr % CHUNK_BYTES else placed

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        return self._cupy.empty(shape, dtype)

    def run(self, calls: Sequence[KernelCall]) -> None:
        """Begin the calls in order, without waiting for them."""
        key = tuple(each._replace(arrays=tuple(a.data.ptr for a in each.arrays)) for each in calls)
        if calls:
            self._graphs[key] = graph = self._graphs.pop(key, None) or self._captured(calls)
            graph.launch(self._cupy.cuda.get_current_stream())
        if len(self._graphs) > _GRAPHS_KEPT:
            del self._graphs[next(iter(self._graphs))]

    def _captured(self, calls: Sequence[KernelCall]) -> Any:
        with self._cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                for kernel, blocks, threads, arrays, number in calls:
                    self._functions[kernel]((blocks,), (threads,), (*arrays, np.int64(number)))
            finally:
                graph = stream.end_capture()
        return graph

    def wait(self) -> None:
        self._cupy.cuda.get_current_stream().synchronize()

    def download(self, array: Any) -> Array:
        return np.asarray(array.get())


class GpuProgram:
    """Copies and packs the constants once, on a device that has compiled the kernels."""

    def __init__(
        self, kernels: Sequence[CudaKernel], constants: Mapping[str, Array], device: Device
    ) -> None:
        self._kernels, self._device = kernels, device
        self._kept = {key: device.upload(array) for key, array in constants.items()}
        self._samples, self._between = 0, dict[str, Any]()
        fixed = (kernel for kernel in kernels if kernel.packs and kernel.packs[0] in constants)
        device.run([self._packing(kernel, 1, self._kept) for kernel in fixed])

    def _packing(self, kernel: CudaKernel, samples: int, arrays: dict[str, Any]) -> KernelCall:
        """Return the call that packs the weights of so many samples. Their array is made if new."""
        assert kernel.packs is not None
        weights, packed, dtype, size = kernel.packs
        if packed not in arrays:
            arrays[packed] = self._device.empty((samples * size,), dtype)
        chunks = samples * size * np.dtype(dtype).itemsize // CHUNK_BYTES
        blocks, pair = -(-chunks // PACKING_THREADS), (arrays[weights], arrays[packed])
        return KernelCall(f"{kernel.function}_pack", blocks, PACKING_THREADS, pair, chunks)

    def __call__(self, whole: Mapping[str, Any], samples: int) -> None:
        """Run the kernels. `whole` has the inputs and the outputs' arrays on the device, by key."""
        if samples != self._samples:
            self._samples, self._between = samples, {}
        arrays, calls = {**self._kept, **self._between, **whole}, []
        for kernel in self._kernels:
            rows = samples * kernel.rows
            if kernel.result not in arrays:
                arrays[kernel.result] = self._device.empty((rows * kernel.cols,), kernel.dtype)
            if kernel.packs and kernel.packs[0] not in self._kept:
                calls.append(self._packing(kernel, samples, arrays))
            given, grid = tuple(arrays[key] for key in kernel.arrays), kernel.grid(samples)
            calls.append(KernelCall(kernel.function, grid, kernel.threads, given, rows))
        self._between = {k: a for k, a in arrays.items() if k not in self._kept and k not in whole}
        self._device.run(calls)
