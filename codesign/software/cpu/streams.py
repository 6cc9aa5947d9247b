"""The parts of a statement, on the CPU's threads."""

import ctypes
from collections.abc import Sequence
from dataclasses import replace

from codesign.base.arrays import Array
from codesign.software.ccode.prelude import prelude
from codesign.software.cpu.compiler import Compiler
from codesign.software.launcher.tasks import on_threads
from codesign.software.streams.kernel import Parts, helpers

_WORTH_A_THREAD = 2**17  # steps
# Only loops that ask for it are vectorised: on short fibres, gathers lose to scalar code.
_FLAGS = ("-fopenmp-simd", "-O2")
_PARTS_A_THREAD = 8  # rows differ in length
# Counting the coordinates below each one takes more steps than sorting does. But they are vector
# steps with no branch to mispredict, and so several times quicker for the rows that are usual.
_QUICK_SORT = """
static inline void sort_by_rank(int* list, wide count) {
  enum { RUN = 16, MOST = 512 };
  if (count > MOST) {
    sort_coordinates(list, count);
    return;
  }
  int given[MOST + RUN];
  for (int i = 0; i < count; ++i) given[i] = list[i];
  for (int i = 0; i < RUN; ++i) given[count + i] = 0;
  for (int first = 0; first < count; first += RUN) {
    int ranks[RUN] = {0};
    for (int j = 0; j < count; ++j)
#pragma omp simd
      for (int i = 0; i < RUN; ++i) ranks[i] += given[j] < given[first + i];
    for (int i = 0; i < RUN && first + i < count; ++i) list[ranks[i]] = given[first + i];
  }
}
#define sort_coordinates sort_by_rank
"""


def source(parts: Parts) -> str:
    arguments = "".join(f"arrays[{i}], " for i in range(len(parts.parameters)))
    entry = f"void run(void** arrays, wide part) {{ run_part({arguments}part); }}\n"
    return f"#include <math.h>\n{prelude()}{helpers()}{_QUICK_SORT}{parts.source(simd=True)}{entry}"


class CpuParts:
    def __init__(self, parts: Parts, compiler: Compiler, threads: int) -> None:
        flagged = replace(compiler, command=(*compiler.command, *_FLAGS))
        self._function, self._threads = flagged.library(source(parts))["run"], threads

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
