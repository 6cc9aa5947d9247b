"""Groups: neighbouring steps that run depth-first, band by band.

A band is a block of whole rows. The steps of a group take turns, in *rounds*. A step that reads
nothing of the group's does its bands evenly over the rounds. Any other does each band as soon as
the rows that it reads are there, or a round later if another atom makes them. The bands of one
round on different atoms then never wait for each other:

    round      0         1         2         3         4
    array      expand 0  expand 1  expand 2  expand 3  expand 4
                                             project 0 project 1
    depthwise                      filter 0  filter 1  filter 2

So only a few bands of a tensor are wanted at once, and those lie in a *rolling buffer*: its element
`i` is at `i` modulo the buffer's size. Every step keeps its constants on chip until the group ends.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.base.numbers import ceil_div, round_up
from codesign.hardware.accelerator import Hardware
from codesign.hardware.atom import TiledAtom
from codesign.hardware.job import Job, JobForm
from codesign.hardware.tiling import Tiling, cut
from codesign.hardware.view import M, View
from codesign.schedule.constants import constant_views, packed_bytes
from codesign.schedule.steps import AtomStep

MAX_MEMBERS = 16


class Member(NamedTuple):
    """A step of a group, with all that its turns depend on."""

    form: JobForm
    band: int  # its rows
    unit: int  # the same for members on one atom
    makers: tuple[int | None, ...]  # for each of its activations, the member whose result that is


class Bands(NamedTuple):
    """By member: the turn of each of its bands; and the bytes of its result's rolling buffer, or 0
    if no member reads that."""

    turns: list[Array]
    rings: list[int]


def in_groups(steps: Sequence[AtomStep]) -> list[range]:
    """Return the positions of each group's steps. A step that is in none stands alone."""
    firsts = [index for index, step in enumerate(steps) if not (index and step.tiling.follows)]
    return list(map(range, firsts, [*firsts[1:], len(steps)]))


def members_of(steps: Sequence[AtomStep]) -> tuple[Member, ...]:
    made, units = {step.results[0]: number for number, step in enumerate(steps)}, dict[str, int]()
    return tuple(
        Member(
            step.job.form,
            step.tiling.m,
            units.setdefault(step.unit, len(units)),
            tuple(made.get(step.operands[view.position]) for view in step.job.activations),
        )
        for step in steps
    )


def misfit(steps: Sequence[AtomStep], hardware: Hardware) -> str | None:
    """Return why the steps cannot be one group, or None if only their buffers may stop them."""
    if len(steps) > MAX_MEMBERS:
        return f"it is over the limit of {MAX_MEMBERS} steps"
    made, held = {tensor for step in steps for tensor in step.results}, Counter[str]()
    for step in steps:
        job, tiling = step.job, step.tiling
        if (tiling.k, tiling.n, tiling.segment) != (job.k, job.n, 0) or not takes_bands(job):
            return f"{step.name} does not run in bands of whole rows, with the same weights for all"
        for view in job.operands:
            is_direct = not step.arrangement(view) and view is not job.weights
            if not made.isdisjoint(step.sources(view)) and not (is_direct and _rolls(view, tiling)):
                return f"{step.name} does not read the result of an earlier step line by line"
        sizes = constant_bytes(job.form, tiling, hardware.tiled_atom(step.unit))
        for holds, size in sizes.items():
            name = hardware.memory_name(step.unit, holds)
            held[name] += round_up(size, hardware.memories[name].grain)
            if held[name] > hardware.memories[name].bank_bytes:
                return f"its constants do not fit {name} together"
    return None


def takes_bands(job: Job) -> bool:
    """Return whether a job can be in a group at all."""
    return len(job.results) == job.batches == 1


def _rolls(view: View, tiling: Tiling) -> bool:
    """Return whether each block reads one stretch of the tensor, none before that of the last."""
    if view.is_image:
        across = view.pixel_axes[1]
        return not tiling.m % across.outputs
    return len(view.axes) == 2 and M in view.loops


@lru_cache(maxsize=2**12)
def constant_bytes(form: JobForm, tiling: Tiling, atom: TiledAtom) -> dict[str, int]:
    """Return the bytes that a step keeps in each of its atom's memories, by what that holds."""
    job = form.job
    return {
        holds: int(packed_bytes(job, atom, holds, tiling.sizes))
        for holds in constant_views(job, atom)
    }


@lru_cache(maxsize=2**12)
def bands_of(members: tuple[Member, ...], *, wraps: bool) -> Bands:
    """Return a group's turns and rolling buffers. `wraps` says if a window can wrap round one."""
    counts = [ceil_div(member.form.job.m, member.band) for member in members]
    rounds: list[Array] = []
    for member, count in zip(members, counts, strict=True):
        ready = [
            rounds[maker][(end - 1) // _band_size(members[maker])]
            + (members[maker].unit != member.unit)
            for maker, _, _, end in _reads(member)
        ]
        own = np.max(ready, axis=0) if ready else np.arange(count) * max(counts) // count
        rounds.append(np.maximum.accumulate(own))
    # A launch must end with a store, so the last step's last band comes after all others.
    rounds[-1][-1] = max(int(own[-1]) for own in rounds)
    turns = np.concatenate(rounds).argsort(kind="stable").argsort()
    rings = [_ring(number, members, rounds, wraps) for number in range(len(members))]
    return Bands(np.split(turns, np.cumsum(counts[:-1])), rings)


def _band_size(member: Member) -> int:
    return member.band * member.form.job.n


@lru_cache(maxsize=2**12)
def _stretches(form: JobForm, band: int, operand: int) -> tuple[Array, Array]:
    """Return the first element that each band reads of an operand, and the one after its last."""
    job, view = form.job, form.job.activations[operand]
    starts, sizes = cut(np.arange(ceil_div(job.m, band)), band, job.m)
    first, rows, cols = view.box([starts, 0, 0], [sizes, job.k, job.n])
    first, end, _ = np.broadcast_arrays(first, first + (rows - 1) * view.pitch + cols, starts)
    return first, end


def _reads(member: Member) -> Iterator[tuple[int, View, Array, Array]]:
    """Yield the maker, the view and the stretches of each operand that the group makes."""
    for operand, maker in enumerate(member.makers):
        if maker is not None:
            view = member.form.job.activations[operand]
            yield maker, view, *_stretches(member.form, member.band, operand)


def _ring(number: int, members: Sequence[Member], rounds: Sequence[Array], wraps: bool) -> int:
    """Return the bytes of the smallest rolling buffer for a member's result."""
    job, band = members[number].form.job, _band_size(members[number])
    whole, written = job.m * job.n, (np.arange(len(rounds[number])) + 1) * band
    # Two bands at least, so that one can be stored while the next is made.
    least, multiple, unbroken = 2 * band, band, []
    readers = [
        (own, *read[1:])
        for member, own in zip(members, rounds, strict=True)
        for read in _reads(member)
        if read[0] == number
    ]
    for own, view, first, end in readers:
        # What is read in a round or later must outlast what is written in that round.
        oldest = np.append(first, whole)[own.searchsorted(rounds[number])]
        least = max(least, int((written - oldest).max()))
        if wraps and view.is_image:
            multiple = math.lcm(multiple, view.pitch)
        else:
            unbroken.append((first, end - 1))
    for size in range(round_up(least, multiple), whole, multiple) if readers else ():
        if all(np.array_equal(first // size, last // size) for first, last in unbroken):
            return int(job.output.bytes(size))
    return int(job.output.bytes(whole)) * bool(readers)
