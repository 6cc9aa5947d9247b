"""The most that this machine's vector units and memory can do, measured."""

import ctypes
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from codesign.software.ccode.lines import block
from codesign.software.cpu.compiler import Compiler
from codesign.software.cpu.packing import FLOATS, QUADS, SHORTS, WORDS, Factors
from codesign.software.cpu.program import header

_CHAINS, _STEPS = 12, 2_000_000
_COPIED_BYTES = 2**26
_TRIES = 5
_VECTOR_REGISTER = """
#if defined(__x86_64__)
#define KEPT "+v"
#elif defined(__aarch64__)
#define KEPT "+w"
#else
#define KEPT "+m"
#endif
"""


def _source(lanes: int, kinds: Iterable[Factors]) -> str:
    text = header(lanes) + _VECTOR_REGISTER
    for factors in kinds:
        kind, vector, add = factors.name, factors.vector, factors.adder
        one = "floats_of(1e-9f)" if factors is FLOATS else "words_of(3)"
        sums = [f"s{i}" for i in range(_CHAINS)]
        # The empty asm keeps each step from being hoisted or merged with another.
        steps = " ".join(f'{s} = {add}({s}, {one}, w); __asm__("" : KEPT(w));' for s in sums)
        firsts = (f"{vector} {name} = given[{i}];" for i, name in enumerate([*sums, "w"]))
        lines = [*firsts, f"for (wide i = 0; i < steps; ++i) {{ {steps} }}"]
        lines.append(f"given[0] = {' + '.join(sums)};")
        text += "\n".join(block(f"void peak_{kind}({vector}* given, wide steps)", lines))
    return text


def peaks(compiler: Compiler, threads: int) -> dict[str, float]:
    """A second's multiply-adds by the type of their factors, and its `bytes` read and written."""
    kinds = {each.name: each for each in (FLOATS, WORDS, SHORTS, *[QUADS] * compiler.has_byte_dots)}
    library, found = compiler.library(_source(compiler.lanes, kinds.values())), {}
    share = _COPIED_BYTES // threads
    given = [np.zeros((_CHAINS + 1) * compiler.lanes, np.float32) for _ in range(threads)]
    pairs = [np.ones((2, share), np.uint8) for _ in range(threads)]

    def work(kind: str, thread: int) -> int:
        if kind == "bytes":
            np.copyto(*pairs[thread])
            return 2 * share
        sums = ctypes.c_void_p(given[thread].ctypes.data)
        library[f"peak_{kind}"](sums, ctypes.c_longlong(_STEPS))
        return _STEPS * _CHAINS * compiler.lanes * (4 // kinds[kind].size)

    with ThreadPoolExecutor(threads) as pool:
        for kind in (*kinds, "bytes"):
            rates = []
            for _ in range(_TRIES):
                began = time.perf_counter()
                done = sum(pool.map(work, [kind] * threads, range(threads)))
                rates.append(done / (time.perf_counter() - began))
            found[kind] = max(rates)
    return found
