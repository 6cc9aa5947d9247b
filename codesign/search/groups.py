"""Choosing the steps that run depth-first, once a design has been timed step by step.

A group takes about as long as its busiest engine, and then the time to fill and drain it. Each run
of neighbouring steps is estimated so, for a few numbers of bands, and set against what those steps
took one after another. Dynamic programming over the launch picks the runs that gain the most. The
estimate only proposes: the grouped design is timed exactly, like any other.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from codesign.base.numbers import ceil_div, round_up
from codesign.hardware.accelerator import Hardware
from codesign.hardware.atom import TiledAtom
from codesign.hardware.job import Job, JobForm
from codesign.hardware.tiling import Tiling
from codesign.hardware.view import View
from codesign.schedule.allocation import UnfitGroup, allocate, fits_bank
from codesign.schedule.fit import SLOTS, fits_once, follows_image, one_block_bytes
from codesign.schedule.groups import constant_bytes, takes_bands
from codesign.schedule.latencies import ISSUE_LATENCY
from codesign.schedule.plan import Plan
from codesign.schedule.steps import AtomStep
from codesign.search.figures import Timed

_LONGEST = 8  # steps in a group
_MOST_BANDS = 128
_PAUSE = 4 * ISSUE_LATENCY  # about, between two calls of an atom
_FULLEST = 0.8  # the share of the activations that a group's buffers may be estimated to take
_LEAST_GAIN = 0.03  # of the cycles of a group's steps
# A byte that stays off the bus is worth this many cycles, so that of two choices that are about as
# fast, the one that moves less wins.
_BYTE_CYCLES = 1 / 64


class Grouping(NamedTuple):
    """The new tilings of some steps, by operation, and the cycles that they may save."""

    tilings: dict[str, Tiling]
    gain: float


class _Read(NamedTuple):
    """One of a step's activations, whatever its bands."""

    last_maker: int  # among the launch's steps, or -1
    is_arranged: bool
    loaded: int  # its bytes, if it comes over the bus when no step of the group makes it
    repeats: bool  # each band reads some of it again


class _Banded(NamedTuple):
    """One step in so many bands."""

    tiling: Tiling
    cycles: int
    constants: tuple[tuple[str, int], ...]  # the bytes in each of its atom's memories
    operands: tuple[int, ...]  # the bytes that a band reads of each
    result: int


def grouping(timed: Timed, hardware: Hardware) -> Grouping:
    """Return the groups that are likely to speed up a timed plan most, on that hardware."""
    plan, found, gain = timed.plan, dict[str, Tiling](), 0.0
    layers = timed.layers[len(timed.layers) - len(plan.steps) :]
    spent = {
        step.operation: layer.cycles + layer.dram_bytes * _BYTE_CYCLES
        for step, layer in zip(plan.steps, layers, strict=True)
    }
    for steps in (phase for phase in plan.phases() if isinstance(phase, list)):
        for first, tilings, saved in _Launch(plan, steps, hardware).best(
            [spent[s.operation] for s in steps]
        ):
            found.update(
                (step.operation, own) for step, own in zip(steps[first:], tilings, strict=False)
            )
            gain += saved
    return Grouping(found, gain)


class _Launch:
    """The steps of one launch, and the groups that they could form."""

    def __init__(self, plan: Plan, steps: Sequence[AtomStep], hardware: Hardware) -> None:
        self._steps, self._hardware = steps, hardware
        self._fixed, self._outputs = plan.untagged.fixed, set(plan.outputs.values())
        self._made = {tensor: index for index, step in enumerate(steps) for tensor in step.results}
        self._last_read = {
            tensor: index
            for index, step in enumerate(steps)
            for view in step.job.operands
            for tensor in step.sources(view)
        }
        # A matrix that is an image to some window is cut between that image's lines.
        self._widths: dict[int, int] = {}
        for job in (step.job for step in steps if step.job.x.is_image):
            across = job.x.pixel_axes[1]
            self._widths.setdefault(job.x.rows * across.size, across.size)
            self._widths.setdefault(job.m, across.outputs)
        self._banded: dict[tuple[int, int], _Banded | None] = {}
        self._reads = [[self._read(step, view) for view in step.job.activations] for step in steps]
        self._lines = [self._lines_of(step.job) for step in steps]
        self._stored = cache(self._stored_bytes)

    def _read(self, step: AtomStep, view: View) -> _Read:
        makers = [self._made.get(tensor, -1) for tensor in step.sources(view)] or [-1]
        whole = view.bytes(view.rows * view.pitch)
        is_loaded = min(makers) < 0 or not fits_bank(whole, self._hardware.scratchpads)
        return _Read(max(makers), bool(step.arrangement(view)), whole * is_loaded, bool(view.loops))

    def best(self, spent: Sequence[float]) -> Iterator[tuple[int, list[Tiling], float]]:
        """Yield the first step, the tilings and the gain of each group that is worth forming.

        `spent` is what each step costs as it is.
        """
        options: list[list[tuple[float, int, int]]] = [[] for _ in self._steps]  # by last step
        for first in range(len(self._steps) - 1):
            for count in _band_counts(self._lines[first][0]):
                for last, cost in self._growing(first, count):
                    before = sum(spent[first : last + 1])
                    if before - cost > _LEAST_GAIN * before:
                        options[last].append((before - cost, first, count))
        while True:
            chosen = list(_most_gain(options))
            unfit = [each for each in chosen if not self._fits(each[0], *each[1][1:])]
            for last, option in unfit:
                options[last].remove(option)
            if not unfit:
                break
        for last, (gain, first, count) in chosen:
            yield first, self._tilings(first, last, count), gain

    def _lines_of(self, job: Job) -> tuple[int, int]:
        """Return the lines of a job's result, and the rows in each."""
        width = job.x.pixel_axes[1].outputs if job.x.is_image else self._widths.get(job.m, 1)
        return job.m // width, width

    def _in_bands(self, index: int, count: int) -> _Banded | None:
        if (index, count) not in self._banded:
            step, (lines, width), found = self._steps[index], self._lines[index], None
            job, atom = step.job, self._hardware.tiled_atom(step.unit)
            if not job.weights or step.operands[job.weights.position] in self._fixed:
                found = _banded(job.form, ceil_div(lines, count) * width, step.tiling.taps, atom)
            self._banded[index, count] = found
        return self._banded[index, count]

    def _growing(self, first: int, count: int) -> Iterator[tuple[int, float]]:
        """Yield the last step and the estimated cost of each group that begins with `first`."""
        hardware, sizes = self._hardware, self._hardware.scratchpads
        busy, held = defaultdict[str, int](int), defaultdict[str, int](int)
        smooth = defaultdict[str, int](int)  # the busy cycles of steps that work in every round
        buffered = loaded = constants = lumpy = 0
        for last, step in enumerate(self._steps[first : first + _LONGEST], first):
            if (own := self._in_bands(last, count)) is None:
                return
            is_linked = last == first
            for read, size in zip(self._reads[last], own.operands, strict=True):
                is_inner = read.last_maker >= first
                if is_inner and read.is_arranged:
                    return
                is_linked |= is_inner
                buffered += size if is_inner else SLOTS * size
                if read.loaded and not is_inner:
                    loaded += max(
                        read.loaded, size * ceil_div(step.job.m, own.tiling.m) * read.repeats
                    )
            for holds, size in own.constants:
                memory = hardware.memories[name := hardware.memory_name(step.unit, holds)]
                held[name] += round_up(size, memory.grain)
                constants += size
                if held[name] > memory.bank_bytes:
                    return
            busy[step.unit] += own.cycles
            sits_out = 2 * self._lines[last][0] <= count + 1
            lumpy += own.cycles * sits_out
            smooth[step.unit] += own.cycles * (not sits_out)
            buffered += SLOTS * own.result
            widest = max(SLOTS * own.result, *own.operands)
            if buffered > _FULLEST * sizes.activations or widest > sizes.bank_bytes:
                return
            if last > first and is_linked:
                stored = self._stored(first, last)
                moving = loaded + stored if hardware.bus.dram else max(loaded, stored)
                busiest = max(*busy.values(), moving / hardware.bus.bytes)
                # Atoms go in step, so one may wait out the rounds in which another has more to do.
                busiest = max(busiest, lumpy + max(smooth.values()) / 2)
                everything = sum(busy.values()) + (loaded + stored) / hardware.bus.bytes
                # A window waits for its halo, so the engines start about two bands apart.
                ends = min(2 / count, 1) * (everything - busiest) + 2 * hardware.bus.latency
                moved = (loaded + stored + constants) * _BYTE_CYCLES
                yield last, busiest + ends + constants / hardware.bus.bytes / 2 + moved

    def _stored_bytes(self, first: int, last: int) -> int:
        """Return the bytes that a group of those steps is likely to store."""
        total = 0
        for step in self._steps[first : last + 1]:
            result, size = step.results[0], step.result_specs[0].bytes
            last_read = self._last_read.get(result, math.inf)
            stays = last_read <= last or (
                last_read < math.inf and fits_bank(size, self._hardware.scratchpads)
            )
            total += 0 if stays and result not in self._outputs else size
        return total

    def _tilings(self, first: int, last: int, count: int) -> list[Tiling]:
        banded = filter(None, (self._in_bands(index, count) for index in range(first, last + 1)))
        return [own.tiling._replace(follows=int(nth > 0)) for nth, own in enumerate(banded)]

    def _fits(self, last: int, first: int, count: int) -> bool:
        tilings = zip(self._steps[first:], self._tilings(first, last, count), strict=False)
        steps, sizes = (
            [replace(step, tiling=own) for step, own in tilings],
            self._hardware.scratchpads,
        )
        if not all(
            fits_once(s.job.form, s.tiling, self._hardware.tiled_atom(s.unit), sizes) for s in steps
        ):
            return False
        try:
            allocate(steps, self._hardware)
        except UnfitGroup:
            return False
        return True


def _band_counts(lines: int) -> list[int]:
    counts = (ceil_div(lines, 2**power) for power in range(lines.bit_length()))
    return [count for count in counts if 1 < count <= _MOST_BANDS]


@lru_cache(maxsize=2**14)
def _banded(form: JobForm, band: int, taps: int, atom: TiledAtom) -> _Banded | None:
    """Return what a step needs in bands of so many rows, or None if it cannot be cut so."""
    job, (tiling, operands) = form.job, _band_sizes(form, band, taps)
    if not operands:
        return None
    full, rest = divmod(job.m, band)
    each = atom.cycles(job, np.array([band, rest or band]), job.k, job.n, taps, True) + _PAUSE
    constants = tuple(constant_bytes(form, tiling, atom).items())
    cycles = int(full * each[0] + bool(rest) * each[1])
    return _Banded(tiling, cycles, constants, operands, job.output.bytes(band * job.n))


@lru_cache(maxsize=2**12)
def _band_sizes(form: JobForm, band: int, taps: int) -> tuple[Tiling, tuple[int, ...]]:
    """Return the tiling, and the bytes that a band reads of each operand if it is possible."""
    job = form.job
    tiling = Tiling("mnk", band, job.k, job.n, taps)
    views = job.activations if takes_bands(job) and follows_image(job, tiling) else ()
    return tiling, tuple(int(one_block_bytes(view, tiling)) for view in views)


def _most_gain(
    options: Sequence[Sequence[tuple[float, int, int]]],
) -> Iterator[tuple[int, tuple[float, int, int]]]:
    """Yield the last step and the option of each group, in the set without overlap that gains most.

    `options` has, by last step, each group's gain, first step and number of bands.
    """
    totals, taken = [0.0], list[tuple[float, int, int] | None]()
    for own in options:
        best = max(own, key=lambda option: totals[option[1]] + option[0], default=None)
        total = totals[best[1]] + best[0] if best else 0
        taken.append(best if total > totals[-1] else None)
        totals.append(max(total, totals[-1]))
    last = len(options) - 1
    while last >= 0:
        if option := taken[last]:
            yield last, option
        last = (option[1] if option else last) - 1
