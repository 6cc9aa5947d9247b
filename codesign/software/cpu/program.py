"""Some nests as the launcher takes them: their C, a table of kernels, and the constants."""

import ctypes
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from codesign.base.arrays import Array
from codesign.software.accesses import accesses
from codesign.software.ccode.prelude import prelude
from codesign.software.cpu.codegen import Function
from codesign.software.cpu.compiler import Compiler
from codesign.software.launcher.bands import Bands
from codesign.software.launcher.cpu import CpuProgram
from codesign.software.launcher.kernels import Kernel, Parts
from codesign.software.nest import Nest
from codesign.software.statements import Op, Tensor
from codesign.software.walk import constants_of, linked

_HERE = Path(__file__).parent


def header(lanes: int) -> str:
    vectors = (_HERE / "vectors.h").read_text(encoding="utf-8")
    return f"#define LANES {lanes}\n{vectors}\n{prelude()}"


class CpuCode:
    """The C of some nests for one machine. `fixed` has the values of their constant tensors."""

    def __init__(
        self, nests: Sequence[Nest], fixed: Mapping[str, Array], machine: Compiler
    ) -> None:
        read = {each.id for nest in nests for each in nest.statement.inputs}
        self._functions = [
            Function(nest, machine, fixed, is_last=nest.statement.result.id not in read)
            for nest in nests
        ]
        self._nests, self._fixed, self._machine = nests, fixed, machine
        self._texts, self._names = linked(function.source for function in self._functions)
        self._texts.append((_HERE / "samples.c").read_text(encoding="utf-8"))

    @property
    def source(self) -> str:
        return header(self._machine.lanes) + "\n".join(self._texts)

    @property
    def kernels(self) -> list[Kernel]:
        return list(map(_row, self._functions, self._names))

    @property
    def constants(self) -> dict[str, Array]:
        tables = {_tables_key(function): function.tables for function in self._functions}
        made = {key: array for key, array in tables.items() if array is not None}
        return constants_of(self._nests, self._fixed) | made

    @property
    def is_for_this_machine(self) -> bool:
        return self._machine.is_native

    def compiled(self) -> Path:
        """Return the shared library, which is in the cache."""
        return self._machine.compiled(header(self._machine.lanes), self._texts)

    def program(self, threads: int) -> CpuProgram:
        in_python = {
            number: partial(_in_python, nest.statement.ops[0], self._fixed)
            for number, nest in enumerate(self._nests)
            if nest.statement.needs_python
        }
        library = ctypes.CDLL(str(self.compiled()))
        return CpuProgram(self.kernels, library, self.constants, threads, in_python)


def _tables_key(function: Function) -> str:
    return f"tables of {function.statement.result.id}"


def _row(function: Function, name: str) -> Kernel:
    statement, reads = function.statement, dict[str, list[Sequence[int]]]()
    for tensor, access in accesses(statement):
        reads.setdefault(tensor, []).append(access)
    result = statement.result
    packed = f"weights of {result.id}"
    arrays = [each.id for each in (*statement.inputs, result)] + [packed] * function.prepacked
    arrays += [_tables_key(function)] * (function.tables is not None)
    height, width = function.task_size("m"), function.task_size("n")
    if statement.needs_python:
        height, width = statement.m, 0
    packs = (statement.w.id, packed, function.packed_bytes) if function.prepacked else None
    sizes = statement.m, statement.n, statement.batch or 0, height, width
    return Kernel(name, arrays, result.id, result.spec.dtype, *sizes, reads, packs)


def _in_python(
    op: Op, fixed: Mapping[str, Array], bands: Bands, sample: int, share: int, parts: Parts
) -> None:
    """Compute one sample of a plugin's kernel that has only a NumPy function."""

    def view(tensor: Tensor) -> Array:
        if tensor.fixed:
            return fixed[tensor.id].reshape(tensor.spec.shape)
        (array, first), size = parts[tensor.id], tensor.spec.size
        return array[sample * size - first :][:size].reshape(tensor.spec.shape)

    [view(op.result)[...]] = op.kernel.evaluate(*map(view, op.operands))
