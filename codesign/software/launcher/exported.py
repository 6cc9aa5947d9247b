"""A model that `codesigner export` wrote: its table, its weights and the source of its kernels."""

import ctypes
import hashlib
import json
import os
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from .batches import Batches, Port, Ports, Program
from .cpu import CpuProgram
from .cuda import CudaKernel, CuPyDevice, GpuProgram, Memory, functions_of, is_on_gpu
from .kernels import HostMemory, Kernel
from .tasks import usable_cores

FORMAT = 1
TABLE, WEIGHTS = "model.json", "weights.npz"
SOURCES = {"cpu": "kernels.c", "cuda": "kernels.cu"}


class Model:
    """Compiles a folder's kernels and packs its weights. `threads` are the CPU's."""

    def __init__(self, folder: Path, threads: int | None = None) -> None:
        table = json.loads((folder / TABLE).read_text(encoding="utf-8"))
        if table["format"] != FORMAT:
            raise ValueError(f"{folder / TABLE}: it has format {table['format']}, not {FORMAT}")
        self.inputs, self.outputs = (
            {name: Port(**port) for name, port in table[side].items()}
            for side in ("inputs", "outputs")
        )
        with np.load(folder / WEIGHTS, allow_pickle=False) as arrays:
            constants = {key: arrays[name] for key, name in table["constants"].items()}
        source, self._is_host = folder / SOURCES[table["backend"]], table["backend"] == "cpu"
        program: Program
        self._memory: Memory
        if self._is_host:
            self._memory, kernels = HostMemory(), [Kernel(**row) for row in table["kernels"]]
            library = _library(source, table["flags"])
            program = CpuProgram(kernels, library, constants, threads or usable_cores())
        else:
            self._memory, rows = (
                (device := CuPyDevice()),
                [CudaKernel(**r) for r in table["kernels"]],
            )
            device.compile(source.read_text(encoding="utf-8"), functions_of(rows))
            program = GpuProgram(rows, constants, device)
        ports = Ports(self.inputs, self.outputs, table["batch"])
        self._batches = Batches(ports, program, self._memory, constants, is_host=self._is_host)

    def run(self, inputs: Any) -> Any:
        """Return the outputs for one array, or for a dict of arrays by name.

        Several samples lie along one more leading axis, or take the place of a first axis of size
        1. The outputs have theirs in the same way.
        """
        named = inputs if isinstance(inputs, Mapping) else dict.fromkeys([*self.inputs][:1], inputs)
        if named.keys() != self.inputs.keys():
            raise ValueError(f"the model takes the inputs {list(self.inputs)}, not {list(named)}")
        arrays = {name: self._array(name, named[name]) for name in self.inputs}
        leads = {_samples_axis(name, arrays[name], port) for name, port in self.inputs.items()}
        if len(leads) > 1:
            raise ValueError("the inputs differ in their axis of samples")
        count, is_joined = leads.pop() if leads else (None, False)
        stacked = {k: arrays[k].reshape(count or 1, *p.shape) for k, p in self.inputs.items()}
        outputs = self._batches(stacked, count or 1)[0]
        for name, array in outputs.items():
            if count is None:
                outputs[name] = array[0, ...]
            elif is_joined and array.shape[1:2] == (1,):
                outputs[name] = array[:, 0]
        return outputs if len(outputs) > 1 else outputs.popitem()[1]

    def _array(self, name: str, given: Any) -> Any:
        stays, dtype = is_on_gpu(given) and not self._is_host, np.dtype(self.inputs[name].dtype)
        array = self._memory.upload(given) if stays else np.asarray(given)
        if array.dtype.name != dtype.name and not array.dtype.kind == dtype.kind == "f":
            raise ValueError(f"the input {name!r} must be {dtype}, not {array.dtype}")
        if dtype.name == "int64" and (array != array.astype(np.int32)).any():
            raise ValueError(f"the input {name!r} is beyond the 32 bits in which it is computed")
        return array.astype(dtype, copy=False)


def _samples_axis(name: str, array: Any, port: Port) -> tuple[int | None, bool]:
    """Return an input's samples, or None for one with no axis; and whether that axis is its own."""
    shape = tuple(port.shape)
    if array.shape == shape:
        return None, False
    is_joined = shape[:1] == (1,) and array.ndim == len(shape) and array.shape[1:] == shape[1:]
    if not (array.ndim and len(array) and (is_joined or array.shape[1:] == shape)):
        raise ValueError(
            f"the input {name!r} must have the shape {shape}, "
            f"or one more leading axis of samples, not {array.shape}"
        )
    return len(array), is_joined


def library_name(source: bytes) -> str:
    """Return the file that holds some C once it is compiled for a processor like this one."""
    machine = [platform.system(), platform.machine(), platform.libc_ver()[0]]
    with suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text(encoding="utf-8").splitlines()
        machine += [line for line in lines if line.startswith(("flags", "Features"))][:1]
    return f"kernels-{hashlib.sha256(repr(machine).encode() + source).hexdigest()[:16]}.so"


def _library(source: Path, choices: Sequence[Sequence[str]]) -> ctypes.CDLL:
    """Load the kernels. If they are new to this machine, compile them with the first of some sets
    of flags that its compiler takes."""
    kept = source.with_name(library_name(source.read_bytes()))
    with suppress(OSError):
        return ctypes.CDLL(str(kept))
    if (compiler := shutil.which(os.environ.get("CC", "cc"))) is None:
        raise RuntimeError(
            f"{source} has not been compiled for this processor, and there is no C compiler; "
            "install gcc or clang, or name one in CC"
        )
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, kept.name)
        for flags in choices:
            line = [compiler, *flags, "-shared", str(source), "-o", str(built), "-lm"]
            if not (done := subprocess.run(line, capture_output=True, text=True)).returncode:
                break
        else:
            raise RuntimeError(f"{compiler} cannot compile {source}:\n{done.stderr}")
        # Another process must never load half a file. A folder that is read-only keeps nothing.
        with suppress(OSError):
            shutil.copy(built, partial := kept.with_suffix(f".{os.getpid()}"))
            partial.replace(kept)
        return ctypes.CDLL(str(built))
