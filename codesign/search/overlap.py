"""Passes after extraction: smaller blocks, so that steps on different atoms overlap; and segments.

The search costs steps one after another, and so prefers large blocks. But a step may start as soon
as the rows that it reads are written, and its atom need not wait for another.
"""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from codesign.base.numbers import ceil_div
from codesign.hardware.accelerator import Hardware
from codesign.hardware.atom import Atom, TiledAtom
from codesign.hardware.job import Job
from codesign.hardware.memory import Scratchpads
from codesign.hardware.tiling import Tiling
from codesign.schedule.fit import fits
from codesign.schedule.segments import segmented
from codesign.schedule.steps import AS_VIEW, Placement
from codesign.search.terms import KernelClass

# For each step, in running order. One on the host has no placement.
_Placements: TypeAlias = Sequence[Placement | None]
_Calls: TypeAlias = Sequence[KernelClass | None]

_FEW_BLOCKS = 512
_PIECES = 5
_MOST_SLOWDOWN = 1.25  # of the step by itself


def overlapped(placements: _Placements, calls: _Calls, hardware: Hardware) -> _Placements:
    """Return the placements with smaller blocks for steps whose neighbours are on other atoms."""
    working = [position for position, place in enumerate(placements) if place != AS_VIEW]
    units = [place and place.unit for place in placements if place != AS_VIEW]
    result = list(placements)
    for number, position in enumerate(working):
        place, call = placements[position], calls[position]
        if place and call and set(units[max(number - 1, 0) : number + 2]) - {place.unit, None}:
            finer = _finer(call, place.tiling, hardware.atom(place.unit), hardware.scratchpads)
            result[position] = Placement(place.unit, finer)
    return result


@lru_cache(maxsize=2**10)
def _finer(call: KernelClass, tiling: Tiling, atom: Atom, scratchpads: Scratchpads) -> Tiling:
    """Return a tiling with a few blocks of rows in place of one, if that costs little."""
    if not isinstance(atom, TiledAtom) or (job := call.job) is None or tiling.sizes != job.extents:
        return tiling
    alike = (t for t in call.tilings if t[2:] == tiling[2:] and t.order == tiling.order)
    for piece in sorted(t for t in alike if job.m <= _PIECES * t.m < _PIECES * job.m):
        cheap = _work(atom, job, piece) <= _MOST_SLOWDOWN * _work(atom, job, tiling)
        if cheap and fits(job, piece, atom, scratchpads):
            return piece
    return tiling


def in_segments(placements: _Placements, calls: _Calls, hardware: Hardware) -> _Placements:
    """Return the placements with long steps cut into segments, which are quick to time.

    A program of few blocks is quick to time as it is, and then need not pause at all.
    """
    steps = [(place, call and call.job) for place, call in zip(placements, calls, strict=True)]
    counts = Counter((place, job) for place, job in steps if place and job and place != AS_VIEW)
    if (
        sum(n * job.count_blocks(place.tiling.sizes) for (place, job), n in counts.items())
        <= _FEW_BLOCKS
    ):
        return placements
    cut: dict[Any, Placement] = {
        (at, job): Placement(
            at.unit, segmented(job, at.tiling, hardware.tiled_atom(at.unit), hardware.bus)
        )
        for at, job in counts
    }
    return [cut.get(step, step[0]) for step in steps]


@lru_cache(maxsize=2**12)
def _work(atom: TiledAtom, job: Job, tiling: Tiling) -> int:
    count = ceil_div(job.m, tiling.m)
    sizes = [tiling.m] * (count - 1) + [job.m - (count - 1) * tiling.m]
    return sum(int(atom.cycles(job, m, job.k, job.n, tiling.taps, True)) for m in sizes)
