"""Where CUDA C runs: a GPU through CuPy, or the CPU through a C++ compiler."""

import ctypes
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import ToolError
from codesign.base.files import digest
from codesign.base.progress import progress
from codesign.base.tools import BUNDLED_TOOLS, cached, run_tool
from codesign.gpu.codegen import THREADS, CudaProgram

INSTALL_CUPY = "install the `cuda` extra, as in `pip install '.[cuda]'`"
INSTALL_COMPILER = "install g++ or clang++, or name a C++ compiler in CXX"
_WITHOUT_GPU = "The backend cuda-emulated runs the same source on the CPU"


class Device(Protocol):
    """Holds a compiled program."""

    def upload(self, array: Array) -> Any: ...

    def allocate(self, shape: tuple[int, ...], dtype: str) -> Any: ...

    def launch(self, name: str, grid: tuple[int, int, int], buffers: Sequence[Any]) -> None: ...

    def download(self, buffer: Any) -> Array: ...


def find_gpu() -> str:
    """The GPU's name; raises `ToolError` with the reason if there is none to use."""
    try:
        import cupy
    except ImportError as error:
        raise ToolError(
            f"the backend cuda needs CuPy and an NVIDIA GPU: {INSTALL_CUPY}. {_WITHOUT_GPU}"
        ) from error
    try:
        return str(cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode())
    except RuntimeError as error:
        raise ToolError(
            f"CuPy finds no usable NVIDIA GPU and driver ({error}). {_WITHOUT_GPU}"
        ) from error


class Gpu:
    def __init__(self, program: CudaProgram) -> None:
        find_gpu()
        import cupy

        self._cupy = cupy
        try:
            with progress("compiling CUDA C"):
                module = cupy.RawModule(code=program.source, options=("--std=c++17",))
                self._kernels = {
                    each.name: module.get_function(each.name) for each in program.launches
                }
        except Exception as error:  # a missing NVRTC library and a failed compile share no class
            raise ToolError(f"CuPy could not compile the kernels: {error}") from error

    def upload(self, array: Array) -> Any:
        return self._cupy.asarray(array, order="C")

    def allocate(self, shape: tuple[int, ...], dtype: str) -> Any:
        return self._cupy.empty(shape, dtype)

    def launch(self, name: str, grid: tuple[int, int, int], buffers: Sequence[Any]) -> None:
        self._kernels[name](grid, (THREADS,), tuple(buffers))

    def download(self, buffer: Any) -> Array:
        return np.asarray(buffer.get())


def find_compiler() -> str:
    names = [os.environ["CXX"]] if os.environ.get("CXX") else ["c++", "g++", "clang++"]
    bundled = [] if os.environ.get("CXX") else sorted(map(str, BUNDLED_TOOLS.glob("*-c++")))
    if compiler := next(filter(None, map(shutil.which, names + bundled)), None):
        return compiler
    raise ToolError(f"the backend cuda-emulated finds no {' or '.join(names)}: {INSTALL_COMPILER}")


def emulation_source(program: CudaProgram) -> str:
    """The same kernels, each with a function that runs all its threads."""
    source = Path(__file__).with_name("emulation.h").read_text() + program.source
    for each in program.launches:
        arguments = ", ".join(f"buffers[{i}]" for i in range(len(each.tensors)))
        source += (
            f'extern "C" void launch_{each.name}(const unsigned* grid, const Pointer* buffers) {{\n'
            f"  launch(grid, [&] {{ {each.name}({arguments}); }});\n}}\n"
        )
    return source


class Emulator:
    def __init__(self, program: CudaProgram) -> None:
        source = emulation_source(program)
        command = [find_compiler(), "-std=c++17", "-O2", "-shared", "-fPIC", "-o", "kernels.so"]

        def make(folder: Path) -> None:
            (folder / "kernels.cpp").write_text(source)
            with progress("compiling CUDA C for the CPU"):
                run_tool([*command, "kernels.cpp"], cwd=folder)

        self._library = ctypes.CDLL(
            str(cached("emulated", digest(source, *command), make) / "kernels.so")
        )

    def upload(self, array: Array) -> Array:
        return np.asarray(array, order="C")

    def allocate(self, shape: tuple[int, ...], dtype: str) -> Array:
        return np.empty(shape, dtype)

    def launch(self, name: str, grid: tuple[int, int, int], buffers: Sequence[Array]) -> None:
        pointers = (ctypes.c_void_p * len(buffers))(*(buffer.ctypes.data for buffer in buffers))
        self._library[f"launch_{name}"]((ctypes.c_uint * 4)(*grid, THREADS), pointers)

    def download(self, buffer: Array) -> Array:
        return buffer.copy()
