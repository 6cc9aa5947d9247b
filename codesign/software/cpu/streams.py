"""The parts of a statement, on the CPU's threads."""

import ctypes
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from codesign.base.arrays import Array
from codesign.software.ccode.prelude import prelude
from codesign.software.cpu.compiler import Compiler
from codesign.software.launcher.tasks import on_threads
from codesign.software.streams.kernel import Parts, helpers

_WORTH_A_THREAD = 2**17  # steps
# Only loops that ask for it are vectorised: on short fibres, gathers lose to scalar code.
_FLAGS = ("-fopenmp-simd", "-O2")
_PARTS_A_THREAD = 8  # rows differ in length


def source(parts: Parts, lanes: int) -> str:
    sorting = Path(__file__).with_name("sorting.h").read_text(encoding="utf-8")
    arguments = "".join(f"arrays[{i}], " for i in range(len(parts.parameters)))
    entry = f"void run(void** arrays, wide part) {{ run_part({arguments}part); }}\n"
    header = f"#include <math.h>\n#define LANES {lanes}\n{prelude()}{helpers()}{sorting}"
    return f"{header}{parts.source(simd=True)}{entry}"


class CpuParts:
    def __init__(self, parts: Parts, compiler: Compiler, threads: int) -> None:
        flagged = replace(compiler, command=(*compiler.command, *_FLAGS))
        self._function, self._threads = (
            flagged.library(source(parts, compiler.lanes))["run"],
            threads,
        )

    def most_parts(self, steps: float, *, own_memory: bool) -> int:
        if steps < _WORTH_A_THREAD or self._threads == 1:
            return 1
        return self._threads * (1 if own_memory else _PARTS_A_THREAD)

    def __call__(self, arrays: Sequence[Array], count: int) -> None:
        pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
        function, left = self._function, iter(range(count))

        def work() -> None:
            for part in left:
                function(pointers, ctypes.c_longlong(part))

        on_threads(work, min(self._threads, count), self._threads)
