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
from codesign.software.launcher.cuda import CHUNK_BYTES, CuPyDevice, KernelCall, is_on_gpu
from codesign.software.launcher.kernels import HostMemory

INSTALL_CUPY = "install the `cuda` extra, as in `pip install '.[cuda]'`"
_WITHOUT_GPU = "The backend cuda-emulated runs the same source on the CPU"


class Signature(NamedTuple):
    arguments: int
    waits: bool  # its threads wait for each other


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
        _compile(CuPyDevice(), 'extern "C" __global__ void probe() {}\n', ["probe"])
    except ToolError as error:
        raise ToolError(
            f"found {name}, but {error}. For the CUDA toolkit, {INSTALL_CUPY}. {_WITHOUT_GPU}"
        ) from error
    return name


def _compile(device: CuPyDevice, source: str, kernels: Iterable[str]) -> None:
    try:
        device.compile(header(emulated=False) + source, kernels)
    except Exception as error:  # a missing NVRTC library and a failed compile share no class
        raise ToolError(f"CuPy could not compile the kernels: {error}") from error


def gpu_array(array: Any) -> Any:
    """Return a CuPy array over the same memory if it is on a GPU, and otherwise a NumPy array."""
    return _cupy().from_dlpack(array) if is_on_gpu(array) else as_array(array)


class Gpu(CuPyDevice):
    """The launcher's device, with our errors and our progress."""

    def __init__(self) -> None:
        find_gpu()
        super().__init__()

    def load(self, source: str, kernels: Mapping[str, Signature]) -> None:
        with progress("compiling CUDA C"):
            _compile(self, source, kernels)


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
