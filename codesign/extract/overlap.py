"""A pass after extraction: smaller blocks, so that neighbouring steps on different atoms overlap.

The search costs steps one after another, and so prefers large blocks. But a step may start as soon
as the rows that it reads are written, and its atom need not wait for another.
"""

from collections.abc import Mapping
from functools import lru_cache

from codesign.base.numbers import ceil_div
from codesign.extract.lower import Placements
from codesign.extract.terms import KernelClass
from codesign.extract.values import Value
from codesign.machine.atom import Atom
from codesign.machine.hardware import Hardware
from codesign.machine.job import Job
from codesign.machine.tiling import Tiling
from codesign.schedule.fit import fits

_PIECES = 5
_MOST_SLOWDOWN = 1.25  # of the step by itself


def overlapped(
    placements: Placements, calls: Mapping[Value, KernelClass], hardware: Hardware
) -> Placements:
    """The placements, which are in running order, with those steps cut up where that may pay."""
    units = [unit if tiling else None for unit, tiling in placements.values()]
    result = dict(placements)
    for position, (value, (unit, tiling)) in enumerate(placements.items()):
        neighbours = set(units[max(position - 1, 0) : position + 2]) - {unit, None}
        job = calls[value].job
        if not (neighbours and tiling and job and tiling.sizes == (job.m, job.k, job.n)):
            continue
        atom = hardware.atom(unit)
        alike = (t for t in calls[value].tilings if t[2:] == tiling[2:] and t.order == tiling.order)
        for piece in sorted(t for t in alike if job.m <= _PIECES * t.m < _PIECES * job.m):
            cheap = _work(atom, job, piece) <= _MOST_SLOWDOWN * _work(atom, job, tiling)
            if cheap and fits(job, piece, atom, hardware.scratchpads):
                result[value] = unit, piece
                break
    return result


@lru_cache(maxsize=2**12)
def _work(atom: Atom, job: Job, tiling: Tiling) -> int:
    count = ceil_div(job.m, tiling.m)
    sizes = [tiling.m] * (count - 1) + [job.m - (count - 1) * tiling.m]
    return sum(int(atom.cycles(job, m, job.k, job.n, tiling.taps, True)) for m in sizes)
