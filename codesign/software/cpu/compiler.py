"""The C compiler, what it may assume of this machine, and the cache of what it has built."""

import ctypes
import os
import shlex
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from codesign.base.cache import cached
from codesign.base.errors import ToolError
from codesign.base.files import digest
from codesign.base.native import c_compiler
from codesign.base.progress import progress
from codesign.base.tools import ToolFailed, run_tool

# A fused multiply-add would make elementwise floats differ from the reference's.
_FLAGS = ("-std=c11", "-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fPIC")
# GCC 12 can turn neighbouring loads under a condition, as in padding, into wrong masked loads.
_FOR_GCC = ("-fno-tree-loop-if-convert",)
_NATIVE = (
    ("-march=native", "-mprefer-vector-width=512"),
    ("-march=native",),
    ("-mcpu=native",),
    (),
)


@dataclass(frozen=True)
class Compiler:
    """`identity` covers its version and every instruction set that it will use."""

    command: tuple[str, ...]
    identity: str
    lanes: int  # of 32 bits in a vector
    registers: int

    def library(self, source: str) -> ctypes.CDLL:
        def make(folder: Path) -> None:
            (folder / "kernels.c").write_text(source)
            with progress("compiling C"):
                run_tool(
                    [*self.command, "-shared", "kernels.c", "-o", "kernels.so", "-lm"], cwd=folder
                )

        return ctypes.CDLL(str(cached("cpu", digest(source, self.identity), make) / "kernels.so"))


def find_compiler() -> Compiler:
    """`CODESIGN_CFLAGS` takes the place of the flags that choose the instruction set."""
    program = c_compiler("the backend cpu")
    return _probed(program, os.environ.get("CODESIGN_CFLAGS"))


@cache
def _probed(program: str, flags: str | None) -> Compiler:
    failure = None
    for machine in _NATIVE if flags is None else [tuple(shlex.split(flags))]:
        command = (program, *_FLAGS, *machine)
        try:
            macros = run_tool([*command, "-dM", "-E", "-x", "c", os.devnull])
        except ToolFailed as error:
            failure = error
            continue
        command += () if "__clang__" in macros else _FOR_GCC
        lanes = 16 if "__AVX512BW__" in macros else 8 if "__AVX2__" in macros else 4
        registers = 32 if lanes == 16 or "__aarch64__" in macros else 16
        return Compiler(command, digest(*sorted(macros.splitlines()), *command), lanes, registers)
    raise ToolError(f"the backend cpu cannot use {program}: {failure}")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
