"""The backends that compile nests, behind one interface, and the tuner's choices for each."""

import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

from codesign.base.arrays import Array, as_array
from codesign.base.cache import TUNED, cache_folder, read_record, write_record
from codesign.base.errors import InputError, ToolError, check_choice
from codesign.base.files import digest, read_json
from codesign.base.table import Table
from codesign.gpu import nests as gpu_nests
from codesign.gpu import peak as gpu_peak
from codesign.gpu.devices import Device, Emulator, Gpu, find_gpu, gpu_array, gpu_properties
from codesign.gpu.program import CudaCode
from codesign.software.body import Body
from codesign.software.cpu import nests as cpu_nests
from codesign.software.cpu import peak as cpu_peak
from codesign.software.cpu.compiler import find_compiler
from codesign.software.cpu.packing import factors_of
from codesign.software.cpu.program import CpuCode
from codesign.software.launcher.batches import Program
from codesign.software.launcher.cuda import Memory
from codesign.software.launcher.kernels import HostMemory
from codesign.software.launcher.tasks import usable_cores
from codesign.software.nest import Nest
from codesign.software.statements import Statement

COMPILED = ("cpu", "cuda", "cuda-emulated")
MAX_THREADS = 1024

# The few numbers from which a backend makes a statement's nest.
Choice: TypeAlias = dict[str, int]


class Cpu:
    name = "cpu"
    array = staticmethod(as_array)

    def __init__(self, threads: int | None) -> None:
        self.compiler, self.threads = find_compiler(), threads or usable_cores()

    @property
    def identity(self) -> str:
        """A digest of this machine, under which the tuner's choices are kept."""
        model = platform.processor()
        with suppress(OSError, StopIteration), Path("/proc/cpuinfo").open() as lines:
            model = next(line for line in lines if line.startswith("model name"))
        return digest(self.compiler.identity, model, str(self.threads))[:16]

    def usual(self, statement: Statement) -> Choice:
        return cpu_nests.usual_choice(statement, self.compiler)

    def others(self, statement: Statement, best: Choice) -> Iterator[Choice]:
        return cpu_nests.other_choices(statement, self.compiler, best)

    def nest(self, statement: Statement, choice: Choice, together: int) -> Nest:
        """Return the statement's nest, in which a task takes `together` small samples."""
        return cpu_nests.nest_for(statement, self.compiler, together, choice)

    def code(self, nests: Sequence[Nest], fixed: Mapping[str, Array]) -> CpuCode:
        return CpuCode(nests, fixed, self.compiler)

    def compile(self, nests: Sequence[Nest], fixed: Mapping[str, Array]) -> tuple[Program, Memory]:
        return self.code(nests, fixed).program(self.threads), HostMemory()

    def busy_samples(self, together: int) -> int:
        return 4 * self.threads * together

    def peaks(self) -> dict[str, float]:
        return cpu_peak.peaks(self.compiler, self.threads)

    def factors(self, statement: Statement) -> str:
        """Return the key of `peaks` that bounds the speed of a product."""
        return factors_of(statement, has_byte_dots=self.compiler.has_byte_dots).name


class Cuda:
    """Its nests and its source need no GPU; without one they are those for `sm_80`."""

    def __init__(self, name: str) -> None:
        self.name, self.identity, self._tensor_cores = name, name, True
        self.array = gpu_array if name == "cuda" else as_array
        with suppress(ToolError):
            if name == "cuda":
                gpu = gpu_properties()
                self.identity, self._tensor_cores = digest(gpu["name"])[:16], gpu["major"] >= 8

    def usual(self, statement: Statement) -> Choice:
        return gpu_nests.usual_choice(statement, self._tensor_cores)

    def others(self, statement: Statement, best: Choice) -> Iterator[Choice]:
        return gpu_nests.other_choices(statement, self._tensor_cores, best)

    def nest(self, statement: Statement, choice: Choice, together: int) -> Nest:
        return gpu_nests.nest_for(statement, choice)

    def code(self, nests: Sequence[Nest], fixed: Mapping[str, Array]) -> CudaCode:
        return CudaCode(nests, fixed)

    def device(self) -> Device:
        return Gpu() if self.name == "cuda" else Emulator()

    def compile(self, nests: Sequence[Nest], fixed: Mapping[str, Array]) -> tuple[Program, Memory]:
        return self.code(nests, fixed).program(device := self.device()), device

    def busy_samples(self, together: int) -> int:
        return 4096 if self.name == "cuda" else 2

    def peaks(self) -> dict[str, float]:
        scale = 16384 if self.name == "cuda" else 4
        return gpu_peak.peaks(self.device(), tensor_cores=self._tensor_cores, scale=scale)

    def factors(self, statement: Statement) -> str:
        return "short" if statement.has_bytes else Body(statement).sum_type


Backend: TypeAlias = Cpu | Cuda


def best_backend(*, needs_python: bool) -> str:
    """Return "cuda" if there is a GPU, "cpu" if there is a C compiler, and otherwise "numpy"."""
    for name, find in (("cuda", find_gpu), ("cpu", find_compiler))[needs_python:]:
        with suppress(ToolError):
            find()
            return name
    return "numpy"


def open_backend(name: str, threads: int | None) -> Backend:
    check_choice("backend", name, COMPILED)
    if threads is not None:
        threads = Table({"threads": threads}, name, ["threads"]).integer("threads", 1, MAX_THREADS)
    return Cpu(threads) if name == "cpu" else Cuda(name)


def tuned_choice(backend: Backend, statement: Statement) -> Choice:
    """Return the tuned choice for a statement, or the usual one if none is stored and sound."""
    usual, key = backend.usual(statement), _key(backend, statement)
    stored: Choice = read_record(TUNED, key) or _from_first_release(key)
    sane = stored.keys() == usual.keys() and all(
        type(n) is int and -4 < n <= 1024 for n in stored.values()
    )
    positive = sane and all(n > 0 for name, n in stored.items() if name not in ("grain", "mma"))
    return stored if positive and abs(stored.get("grain", 0)) < 4 else usual


def keep_choice(backend: Backend, statement: Statement, choice: Choice) -> None:
    write_record(TUNED, _key(backend, statement), choice)


def _key(backend: Backend, statement: Statement) -> str:
    return f"{backend.name}-{backend.identity}/{statement.key}"


def _from_first_release(key: str) -> dict[str, Any]:
    """Read a choice that was stored as a plain file, so that an upgrade loses no tuning."""
    try:
        stored = read_json(cache_folder() / TUNED / f"{key}.json")
    except InputError:
        return {}
    return stored if isinstance(stored, dict) and stored.pop("format", None) == 1 else {}
