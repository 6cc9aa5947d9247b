"""Passes after extraction: smaller blocks, so that steps on different atoms overlap; and segments.

The search costs steps one after another, and so prefers large blocks. But a step may start as soon
as the rows that it reads are written, and its atom need not wait for another.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from codesign.base.numbers import ceil_div
from codesign.hardware.accelerator import Hardware
from codesign.hardware.atom import Atom, TiledAtom
from codesign.hardware.job import Job
from codesign.hardware.memory import MemoryConfig
from codesign.hardware.tiling import Tiling
from codesign.schedule.fit import fits, fits_once
from codesign.schedule.pipeline import OWN_BLOCKS
from codesign.schedule.segments import segmented
from codesign.schedule.steps import AS_VIEW, Placement
from codesign.search.energy import block_sorts
from codesign.search.tilings import heights_of

# For each step, in running order. One on the host has no placement.
_Placements: TypeAlias = Sequence[Placement | None]
_Jobs: TypeAlias = Sequence[Job | None]

_FEW_BLOCKS = 512
_MOST_STEPS = 127  # between two pauses
_MOST_SLOWDOWN = 1.25  # of the step by itself
# A step in strips of columns loads its weights again for each piece, so it must lose less.
_MOST_SLOWDOWN_IN_STRIPS, _MOST_LOADING = 1.03, 0.6  # the second is a share of its cycles


def overlapped(
    placements: _Placements, jobs: _Jobs, hardware: Hardware, pieces: int
) -> _Placements:
    """Return the placements with each step beside another atom's cut into up to so many pieces."""
    working = [position for position, place in enumerate(placements) if place != AS_VIEW]
    units = [place and place.unit for place in placements if place != AS_VIEW]
    result = list(placements)
    for number, position in enumerate(working):
        place, job = placements[position], jobs[position]
        if place and job and set(units[max(number - 1, 0) : number + 2]) - {place.unit, None}:
            finer = _finer(
                job, place.tiling, hardware.atom(place.unit), hardware.memory_config, pieces
            )
            result[position] = Placement(place.unit, finer)
    return result


@lru_cache(maxsize=2**10)
def _finer(
    job: Job, tiling: Tiling, atom: Atom, memory_config: MemoryConfig, pieces: int
) -> Tiling:
    """Return a tiling that finishes its rows a few at a time, if that costs little."""
    if not isinstance(atom, TiledAtom) or tiling.k < job.k:
        return tiling
    scratchpads = memory_config.scratchpads
    if job.batches > 1 and tiling.m * job.batches == job.m:
        return tiling._replace(order="mnk")
    if tiling.n < job.n:
        is_whole = tiling.m == job.m
        return _strips_in_pieces(job, tiling, atom, memory_config, pieces) if is_whole else tiling
    heights = sorted(m for m in heights_of(job) if job.m <= pieces * m < pieces * tiling.m)
    for piece in (tiling._replace(m=m) for m in heights):
        cheap = _work(atom, job, piece) <= _MOST_SLOWDOWN * _work(atom, job, tiling)
        if cheap and fits(job, piece, atom, scratchpads):
            return piece
    return tiling


def _strips_in_pieces(
    job: Job, tiling: Tiling, atom: TiledAtom, memory_config: MemoryConfig, pieces: int
) -> Tiling:
    """Return a tiling that goes over all its strips of columns for each of a few equal pieces."""
    width = job.x.pixel_axes[1].outputs if job.x.is_image else 1
    work, weights = _work(atom, job, tiling), job.k * job.n * job.weight_bits / 8
    for count in range(pieces - 1, 1, -1):
        piece = tiling._replace(order="mnk", m=ceil_div(job.m // width, count) * width)
        loading = count * weights / memory_config.bus.bytes
        cheap = _work(atom, job, piece) <= _MOST_SLOWDOWN_IN_STRIPS * work
        if (
            cheap
            and loading <= _MOST_LOADING * work
            and fits_once(job.form, piece, atom, memory_config.scratchpads)
        ):
            return piece
    return tiling


def in_segments(placements: _Placements, jobs: _Jobs, hardware: Hardware) -> _Placements:
    """Return the placements with long steps cut into segments, which are quick to time.

    A program of few blocks is quick to time as it is, and then need not pause at all.
    """
    steps = list(zip(placements, jobs, strict=True))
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
    return list(_with_pauses(cut.get(step, step[0]) for step in steps))


def _with_pauses(placements: Iterable[Placement | None]) -> Iterator[Placement | None]:
    """Yield the placements. After `_MOST_STEPS` with no segments, the next is made one segment.

    The hazards among the steps between two segments take the square of their number to find.
    """
    together = 0
    for place in placements:
        if place and place != AS_VIEW and place.tiling != OWN_BLOCKS:
            if together == _MOST_STEPS and not place.tiling.segment:
                place = Placement(place.unit, place.tiling._replace(segment=_FEW_BLOCKS))
            together = 0 if place.tiling.segment else together + 1
        yield place


@lru_cache(maxsize=2**12)
def _work(atom: TiledAtom, job: Job, tiling: Tiling) -> int:
    """Return an atom's cycles on a job whose reduction is not split."""
    sorts = block_sorts(job, tiling)
    return int(
        sum(count * atom.cycles(job, m, k, n, tiling.taps, True) for count, m, k, n, _ in sorts)
    )
