"""The C compiler, what it may assume of this machine, and the cache of what it has built."""

import ctypes
import os
import shlex
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from codesign.base.cache import cached
from codesign.base.errors import ToolError
from codesign.base.files import digest
from codesign.base.native import c_compiler
from codesign.base.progress import progress
from codesign.base.tools import ToolFailed, run_tool, stop_tools
from codesign.software.launcher.tasks import usable_cores

# A fused multiply-add would make elementwise floats differ from the reference's.
_FLAGS = ("-std=c11", "-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fPIC")
# GCC 12 can turn neighbouring loads under a condition, as in padding, into wrong masked loads.
_FOR_GCC = ("-fno-tree-loop-if-convert",)
_FUNCTIONS_A_FILE = 4  # fewer take less time to compile than the header does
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
    has_byte_dots: bool  # one instruction adds four products of bytes to each lane
    is_native: bool  # it compiles for this machine, and not with a user's flags

    def library(self, source: str) -> ctypes.CDLL:
        """Return C that is compiled and loaded."""
        return ctypes.CDLL(str(self.compiled(source)))

    def compiled(self, header: str, functions: Sequence[str] = ()) -> Path:
        """Return the shared library of some C. Many `functions` are shared among the cores."""

        def compiled(folder: Path, number: int, own: Sequence[str]) -> str:
            (folder / f"{number}.c").write_text("\n".join([header, *own]))
            run_tool([*self.command, "-c", f"{number}.c"], cwd=folder)
            return f"{number}.o"

        def make(folder: Path) -> None:
            count = max(min(usable_cores(), len(functions) // _FUNCTIONS_A_FILE), 1)
            by_size = sorted(functions, key=len)
            with progress("compiling C"), ThreadPoolExecutor(count) as pool:
                jobs = [pool.submit(compiled, folder, n, by_size[n::count]) for n in range(count)]
                try:
                    objects = [job.result() for job in jobs]
                except KeyboardInterrupt:
                    stop_tools()
                    raise
            run_tool([*self.command, "-shared", *objects, "-o", "kernels.so", "-lm"], cwd=folder)

        key = digest(header, *functions, self.identity)
        return cached("cpu", key, make) / "kernels.so"


def find_compiler() -> Compiler:
    """`CODESIGN_CFLAGS` takes the place of the flags that choose the instruction set."""
    program = c_compiler("the backend cpu")
    return _probed(program, os.environ.get("CODESIGN_CFLAGS"))


def flags_to_try() -> list[tuple[str, ...]]:
    """Return the sets of flags with which another machine's compiler is tried, the best first."""
    return [(*_FLAGS, *machine, *own) for own in (_FOR_GCC, ()) for machine in _NATIVE]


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
        has_byte_dots = {16: "__AVX512VNNI__", 8: "__AVXVNNI__"}.get(
            lanes, "none"
        ) in macros.split()
        identity = digest(*sorted(macros.splitlines()), *command)
        return Compiler(command, identity, lanes, registers, has_byte_dots, flags is None)
    raise ToolError(f"the backend cpu cannot use {program}: {failure}")
