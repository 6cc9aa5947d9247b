"""The parts of a statement, on the CPU's threads."""

import ctypes
from collections.abc import Sequence
from dataclasses import replace

from codesign.base.arrays import Array
from codesign.ccode.step import prelude
from codesign.cpu.compiler import Compiler
from codesign.streams.kernel import Parts, helpers
from codesign.tasks import pool

_WORTH_A_THREAD = 2**17  # steps
_PARTS_A_THREAD = 8  # rows differ in length


def source(parts: Parts) -> str:
    arguments = "".join(f"arrays[{i}], " for i in range(len(parts.parameters)))
    entries = (
        f"void {name}(void** arrays, wide part) {{ {name}_part({arguments}part); }}\n"
        for name in parts.names
    )
    return f"#include <math.h>\n{prelude()}{helpers()}{parts.source(simd=True)}{''.join(entries)}"


class CpuParts:
    def __init__(self, parts: Parts, compiler: Compiler, threads: int) -> None:
        flagged = replace(compiler, command=(*compiler.command, "-fopenmp-simd"))
        library, self._threads = flagged.library(source(parts)), threads
        self._functions = {name: library[name] for name in parts.names}

    def most_parts(self, steps: float, *, own_room: bool) -> int:
        if steps < _WORTH_A_THREAD or self._threads == 1:
            return 1
        return self._threads * (1 if own_room else _PARTS_A_THREAD)

    def __call__(self, name: str, arrays: Sequence[Array], count: int) -> None:
        pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
        function, left = self._functions[name], iter(range(count))

        def work() -> None:
            for part in left:
                function(pointers, ctypes.c_longlong(part))

        others = min(self._threads, count) - 1
        helping = [pool.helpers(self._threads - 1).submit(work) for _ in range(others)]
        try:
            work()
        finally:  # they write to arrays that our caller may free
            for each in helping:
                each.result()
