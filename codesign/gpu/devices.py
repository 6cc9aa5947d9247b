"""Where CUDA C runs: a GPU through CuPy, or the CPU through a C++ compiler."""

import ctypes
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from codesign.base.arrays import Array, as_array
from codesign.base.cache import cached
from codesign.base.errors import ToolError
from codesign.base.files import digest
from codesign.base.progress import progress
from codesign.base.tools import find_program, run_tool
from codesign.gpu.codegen import header
from codesign.gpu.staging import CHUNK_BYTES
from codesign.software.cpu.runner import HostMemory

INSTALL_CUPY = "install the `cuda` extra, as in `pip install '.[cuda]'`"
_WITHOUT_GPU = "The backend cuda-emulated runs the same source on the CPU"
# A fused multiply-add would make elementwise floats differ from the reference's.
NVRTC_OPTIONS = ("--std=c++17", "--fmad=false")
_CUDA_MEMORY = (2, 13)  # DLPack's numbers for device and managed memory
_GRAPHS_KEPT = 16


class KernelCall(NamedTuple):
    """One call of a kernel on a grid. The kernel takes the arrays, and then the number."""

    kernel: str
    blocks: int
    threads: int
    arrays: tuple[Any, ...]
    number: int


class Signature(NamedTuple):
    arguments: int
    waits: bool  # its threads wait for each other


def is_on_gpu(array: Any) -> bool:
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in _CUDA_MEMORY


def _cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise ToolError(
            f"the backend cuda needs CuPy and an NVIDIA GPU: {INSTALL_CUPY}. {_WITHOUT_GPU}"
        ) from error
    return cupy


def gpu_properties() -> dict[str, Any]:
    """Return the current GPU's properties, or raise `ToolError` with the reason there is none."""
    cuda = _cupy().cuda
    try:
        return dict(cuda.runtime.getDeviceProperties(cuda.Device().id))
    except RuntimeError as error:
        raise ToolError(
            f"CuPy finds no usable NVIDIA GPU and driver ({error}). {_WITHOUT_GPU}"
        ) from error


def find_gpu() -> str:
    """Return the name of a GPU that kernels compile for, or raise `ToolError` with the reason.

    A driver is enough to find a GPU, but compiling also takes the CUDA toolkit's NVRTC.
    """
    name = str(gpu_properties()["name"].decode())
    try:
        _compiled('extern "C" __global__ void probe() {}\n', ["probe"])
    except ToolError as error:
        raise ToolError(
            f"found {name}, but {error}. For the CUDA toolkit, {INSTALL_CUPY}. {_WITHOUT_GPU}"
        ) from error
    return name


def _compiled(source: str, kernels: Iterable[str]) -> dict[str, Any]:
    """Compile CUDA C for the current GPU, and return the named kernels."""
    try:
        module = _cupy().RawModule(code=header(emulated=False) + source, options=NVRTC_OPTIONS)
        return {name: module.get_function(name) for name in kernels}
    except Exception as error:  # a missing NVRTC library and a failed compile share no class
        raise ToolError(f"CuPy could not compile the kernels: {error}") from error


def gpu_array(array: Any) -> Any:
    """Return a CuPy array over the same memory if it is on a GPU, and otherwise a NumPy array."""
    return _cupy().from_dlpack(array) if is_on_gpu(array) else as_array(array)


class Gpu:
    """A GPU, on CuPy's current stream. Calls on the same arrays again replay a CUDA graph."""

    def __init__(self) -> None:
        find_gpu()
        self._cupy = _cupy()
        self._graphs: dict[tuple[Any, ...], Any] = {}

    def load(self, source: str, kernels: Mapping[str, Signature]) -> None:
        with progress("compiling CUDA C"):
            self._kernels = _compiled(source, kernels)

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
                    self._kernels[kernel]((blocks,), (threads,), (*arrays, np.int64(number)))
            finally:
                graph = stream.end_capture()
        return graph

    def wait(self) -> None:
        self._cupy.cuda.get_current_stream().synchronize()

    def download(self, array: Any) -> Array:
        return np.asarray(array.get())


def find_compiler() -> str:
    usual = ["c++", "g++", "clang++"]
    return find_program("CXX", usual, "*-c++", "the backend cuda-emulated", "g++ or clang++")


def emulation_source(source: str, kernels: Mapping[str, Signature]) -> str:
    """Return the kernels as C++, each with a function that runs all its threads."""
    for name, (count, waits) in kernels.items():
        call = f"{name}({', '.join(f'given[{i}]' for i in range(count))})"
        thread = f"[](const Argument* given) {{ {call}; }}"
        head = f'extern "C" void launch_{name}(int blocks, int threads, const Argument* all)'
        source += f"{head} {{\n  launch({thread}, {int(waits)}, blocks, threads, all);\n}}\n"
    return header(emulated=True) + source


EMULATION_FLAGS = ("-std=c++17", "-ffp-contract=off", "-fno-strict-aliasing")


class Emulator(HostMemory):
    """A stand-in for `Gpu` that runs the same source on the CPU."""

    _busy = threading.Lock()  # a library has one set of fibers

    def load(self, source: str, kernels: Mapping[str, Signature]) -> None:
        whole = emulation_source(source, kernels)
        command = [find_compiler(), *EMULATION_FLAGS, "-O1", "-shared", "-fPIC", "-o", "kernels.so"]

        def make(folder: Path) -> None:
            (folder / "kernels.cpp").write_text(whole)
            with progress("compiling CUDA C for the CPU"):
                run_tool([*command, "kernels.cpp"], cwd=folder)

        folder = cached("emulated", digest(whole, *command), make)
        self._library = ctypes.CDLL(str(folder / "kernels.so"))

    def upload(self, array: Array) -> Array:
        placed = np.asarray(array, order="C")
        return placed.copy() if placed.ctypes.data % CHUNK_BYTES else placed

    def run(self, calls: Sequence[KernelCall]) -> None:
        for kernel, blocks, threads, arrays, number in calls:
            given = [*(array.ctypes.data for array in arrays), number]
            arguments = (ctypes.c_longlong * len(given))(*given)
            with self._busy:
                self._library[f"launch_{kernel}"](blocks, threads, arguments)


Device: TypeAlias = Gpu | Emulator
