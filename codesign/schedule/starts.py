"""One start of the accelerator: its segments, linked and timed."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, groupby, pairwise
from typing import NamedTuple, TypeAlias

from codesign.hardware import isa
from codesign.hardware.accelerator import Hardware
from codesign.hardware.tiling import Block
from codesign.schedule import sequence
from codesign.schedule.buffers import Allocator
from codesign.schedule.checker.claims import Claim
from codesign.schedule.constants import constant_bytes
from codesign.schedule.emit import Emitter
from codesign.schedule.hazards import Instruction
from codesign.schedule.image import Image
from codesign.schedule.plan import AtomStep, Step
from codesign.schedule.residency import Residency
from codesign.schedule.segments import distinct_segments, every_segment
from codesign.schedule.timing import Timing, in_turn, time_sequence

# Blocks, with the positions of their steps.
_Work: TypeAlias = list[tuple[int, Iterable[Block]]]


class Start(NamedTuple):
    """One start of the accelerator."""

    names: tuple[str, ...]
    entry: int
    entry_bytes: int
    timing: Timing
    claims: Sequence[Claim] = ()


def claims_of(instructions: Iterable[Instruction], steps: Sequence[Step]) -> list[Claim]:
    return [Claim(i.engine, steps[i.step or 0].operation, i.block) for i in instructions if i.block]


def runs(steps: Sequence[AtomStep]) -> list[list[int]]:
    """By position: each step that has segments, alone, and the runs of others between those."""
    runs = groupby(range(len(steps)), lambda i: i if steps[i].tiling.segment else None)
    return [list(run) for _, run in runs]


def _setting(hardware: Hardware, unit: str) -> Hashable:
    """All of the hardware that a segment's timing depends on."""
    words = hardware.words[isa.LOAD], hardware.words[hardware.units[unit]]
    return hardware.atom(unit), hardware.memory_config, words


@lru_cache(maxsize=2**8)
def _timings(setting: Hashable) -> dict[Hashable, tuple[Timing, int]]:
    """Of steps, with their bytes in the image. The designs of a front share many."""
    return {}


class Starts:
    def __init__(
        self,
        hardware: Hardware,
        image: Image,
        exported: set[str],
        residency: Residency,
        *,
        blocks_of: Callable[[AtomStep], Iterable[Block]],
        allocator: Allocator,
    ) -> None:
        self._hardware, self._image, self._exported = hardware, image, exported
        self._blocks_of, self._allocator, self._residency = blocks_of, allocator, residency

    def preload(self) -> Start | None:
        """The start that fills the pinned memories, if there are any."""
        if not (loads := self._residency.loads()):
            return None
        run = sequence.sequence(loads, self._hardware, self._image, opens=True, halts=True)
        return Start(("preload",), run.entry, run.entry_bytes, time_sequence(run, self._hardware))

    def _emitter(self, steps: Sequence[AtomStep]) -> Emitter:
        return Emitter(
            steps, self._hardware, self._image, self._exported, self._allocator, self._residency
        )

    def _segments(self, steps: Sequence[AtomStep]) -> Iterator[_Work]:
        for run in runs(steps):
            if not (step := steps[run[0]]).tiling.segment:
                yield [(position, self._blocks_of(steps[position])) for position in run]
                continue
            for segment in every_segment(step.job, step.tiling, self._blocks_of(step)):
                yield [(run[0], segment.blocks)]

    def compile(self, steps: Sequence[AtomStep]) -> Start:
        emitter, timings, claims = self._emitter(steps), [], []
        first = previous = None
        for work, following in pairwise(chain(self._segments(steps), [[]])):
            ends = {"opens": first is None, "halts": not following}
            run = sequence.sequence(emitter.segment(work), self._hardware, self._image, **ends)
            if previous:
                previous.lead_to(run)
            first, previous = first or run, run
            claims += claims_of(run.instructions, steps)
            timings.append((time_sequence(run, self._hardware), 1))
        assert first is not None
        names = tuple(step.name for step in steps)
        return Start(names, first.entry, first.entry_bytes, in_turn(timings), claims)


class Outlines(Starts):
    """Times one segment of each sort. The image grows at least as much as the whole would."""

    def compile(self, steps: Sequence[AtomStep]) -> Start:
        emitter, timings = self._emitter(steps), []
        for run in runs(steps):
            halts = run[-1] == len(steps) - 1
            if steps[run[0]].tiling.segment:
                timings.append(self._segmented(emitter, run[0], halts))
            else:
                work: _Work = [(position, self._blocks_of(steps[position])) for position in run]
                timings.append(self._timed(emitter, work, halts)[0])
        names = tuple(step.name for step in steps)
        return Start(names, 0, 0, in_turn((timing, 1) for timing in timings))

    def _timed(self, emitter: Emitter, work: _Work, halts: bool) -> tuple[Timing, int]:
        instructions = emitter.segment(work)
        run = sequence.sequence(instructions, self._hardware, self._image, opens=False, halts=halts)
        return time_sequence(run, self._hardware), run.program_bytes

    def _segmented(self, emitter: Emitter, position: int, halts: bool) -> Timing:
        step, image = emitter.steps[position], self._image
        known = _timings(_setting(self._hardware, step.unit))
        if (key := (emitter.likeness(position), halts)) not in known:
            segments = list(distinct_segments(step.job, step.tiling, image.word))
            atom = self._hardware.atom(step.unit)
            timings, size = [], constant_bytes(step.job, step.tiling, atom, image.word)
            for each in segments:
                last = halts and each is segments[-1]
                timing, program = self._timed(emitter, [(position, each.blocks)], last)
                timings.append((timing, each.times))
                size += each.times * program
            known[key] = in_turn(timings), size
        timing, size = known[key]
        image.size += size
        for tensor in (*(step.operands[o.position] for o in step.job.operands), *step.results):
            if not image.is_fixed(tensor) and tensor not in emitter.allocation.resident:
                image.tensor(tensor)
        return timing._replace(steps=dict.fromkeys([position], *timing.steps.values()))
