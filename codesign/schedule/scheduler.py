"""The scheduler: from the steps of one launch of the accelerator to its instructions and cycles.

    allocation.py  decides what stays on chip, and buffers.py where it lies
    traffic.py     gives each step's loads, calls and stores
    emit.py        joins them into one flat table, in which the steps of a group take turns
    hazards.py     finds what each row must wait for
    sequence.py    adds the fetches and the tokens
    timing.py      replays the rows
    encode.py      writes them into the memory image

A program that is to run takes all these steps, on every block that its loop trees give. The search
needs only the cycles, so it takes the same steps but the last, on one segment of each sort.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import count, groupby
from typing import NamedTuple, TypeAlias

import numpy as np

from codesign.base.arrays import Array
from codesign.hardware.accelerator import Hardware
from codesign.hardware.isa import FIRST_ATOM, Fields
from codesign.schedule.buffers import Span
from codesign.schedule.checker.claims import Claim
from codesign.schedule.constants import most_constant_bytes
from codesign.schedule.emit import Emitter, PlacedStep, block_at, fields_of
from codesign.schedule.encode import Entry, encode
from codesign.schedule.image import Image
from codesign.schedule.loops import blocks
from codesign.schedule.residency import Residency, StepPlaces
from codesign.schedule.segments import every_block
from codesign.schedule.sequence import NONE, Sequenced, sequence
from codesign.schedule.steps import AtomStep
from codesign.schedule.table import TableBuilder, Transfer
from codesign.schedule.timing import Timing, in_turn, needs_addresses, time_runs
from codesign.schedule.traffic import Traffic, distinct_traffic, flows_of, movement_of, traffic_of

_Run: TypeAlias = list[tuple[AtomStep, StepPlaces]]
_MOST_REMEMBERED = 2**12  # runs on one setting


class Launch(NamedTuple):
    """What the accelerator does from one start by the host to the next interrupt."""

    names: tuple[str, ...]
    entry: int
    entry_bytes: int
    timing: Timing
    claims: Sequence[Claim] = ()


class Scheduler:
    """Schedules the launches of one plan into one image."""

    def __init__(self, hardware: Hardware, image: Image, residency: Residency) -> None:
        self._hardware, self._image, self._residency = hardware, image, residency
        self._grains = {
            unit: tuple((memory.holds, memory.grain) for memory in hardware.own_memories(unit))
            for unit in hardware.units
        }

    def compile(self, steps: Sequence[AtomStep]) -> Launch:
        """Return the launch that runs the steps, and put its program in the image."""
        hardware, runs, word = self._hardware, self._runs(steps), self._hardware.bus.bytes
        timings, claims, entry = list[Timing](), list[Claim](), None
        # Last to first, since each run ends by fetching the next.
        for run in reversed(runs):
            emitter, listed = Emitter(hardware), []
            for step, (kept, spans) in run:
                job, tiling, atom = step.job, step.tiling, hardware.tiled_atom(step.unit)
                walked, flows = every_block(job, tiling, blocks(step)), flows_of(job, atom, kept)
                movement = movement_of(job, tiling, flows, walked, kept.exported, word)
                grains = dict(self._grains[step.unit])
                listed.append((step, traffic_of(job, tiling, atom, movement, grains, word), spans))
            emitter.add_run(listed)
            placed, program = emitter.steps, self._sequenced(emitter, [entry is None])
            # However the steps take turns, each keeps its own rows in order.
            owners = program.instructions.step[program.instructions.step != NONE]
            fields = [fields_of(each, hardware, self._image, self._residency) for each in placed]
            in_order = (next(fields[owner]) for owner in owners.tolist())
            entry, transfers = self._encode(program, in_order, entry, opens=run is runs[0])
            timings[:0] = self._timed(emitter, program, transfers)
            claims[:0] = _claims(placed, program)
        assert entry is not None
        return Launch(tuple(step.name for step in steps), *entry, in_turn(timings), claims)

    def outline(self, launches: Sequence[Sequence[AtomStep]]) -> Iterator[Launch]:
        """Yield each launch with its timing alone. The image grows at least as by `compile`.

        All runs that have not been met before go into one table, since each pass over a table
        takes some time however short that is.
        """
        hardware, image = self._hardware, self._image
        known = _timings(hardware.memory_config, tuple(hardware.words))
        if len(known) > _MOST_REMEMBERED:
            known.clear()
        emitter, new, keys = Emitter(hardware), dict[Hashable, bool](), list[list[Hashable]]()
        for runs in map(self._runs, launches):
            keys.append([(self._likeness(run), run is runs[-1]) for run in runs])
            for key, run in zip(keys[-1], runs, strict=True):
                if key not in known and key not in new:
                    new[key] = halts = run is runs[-1]
                    emitter.add_run([self._distinct(*each, halts) for each in run])
        if new:
            program = self._sequenced(emitter, list(new.values()))
            transfers = (
                self._among_fetches(program, emitter.shapes()) if hardware.bus.dram else None
            )
            known.update(zip(new, self._timed(emitter, program, transfers), strict=True))
        for steps, own in zip(launches, keys, strict=True):
            timing = in_turn(map(known.__getitem__, own))
            image.size += timing.program_bytes
            for step in steps:
                atom = hardware.tiled_atom(step.unit)
                image.size += most_constant_bytes(step.job.form.job, step.tiling, atom, image.word)
            self._residency.reserve_tensors(steps)
            yield Launch(tuple(step.name for step in steps), 0, 0, timing)

    def launch(self, name: str, builder: TableBuilder, claims: Sequence[Claim] = ()) -> Launch:
        """Return the launch of rows that were listed one by one: a pipeline's, or a preload's."""
        program = sequence(builder.table(), np.ones(1, bool), self._hardware)
        if self._image.filled:
            entry, transfers = self._encode(program, builder.fields, None, opens=True)
        else:
            shapes = _columns(map(_transfer_in, builder.fields))
            entry, transfers, claims = Entry(0, 0), self._among_fetches(program, shapes), ()
        [timing] = time_runs(program, self._hardware, np.ones(1, np.int64), [(1, 1)], transfers)
        if not self._image.filled:
            self._image.size += timing.program_bytes
        return Launch((name,), *entry, timing, claims)

    def _runs(self, steps: Sequence[AtomStep]) -> list[_Run]:
        """Return each step that has segments alone, and the steps between those together."""
        placed = zip(steps, self._residency.places(steps), strict=True)
        runs = groupby(placed, lambda each: each[0].operation if each[0].tiling.segment else None)
        return [list(run) for _, run in runs]

    def _distinct(
        self, step: AtomStep, places: StepPlaces, halts: bool
    ) -> tuple[AtomStep, Traffic, tuple[Span, ...]]:
        atom, word = self._hardware.tiled_atom(step.unit), self._hardware.bus.bytes
        apart = halts and bool(step.tiling.segment)
        where = places.residency, self._grains[step.unit], word, apart
        return step, distinct_traffic(step.job.form, step.tiling, atom, *where), places.spans

    def _likeness(self, run: _Run) -> Hashable:
        """Return all that a run's timing depends on, but for the memories and the bus."""
        numbers, hardware = dict[str, int](), self._hardware
        traits = []
        for step, places in run:
            unit = hardware.units[step.unit], hardware.atom(step.unit)
            sources = (tensor for whole in step.views if whole for tensor in whole.sources)
            named = *step.operands, *step.results, *sources
            tensors = [numbers.setdefault(tensor, len(numbers)) for tensor in named]
            traits.append((step.job.form, step.tiling, unit, places, *tensors))
        return tuple(traits)

    def _sequenced(self, emitter: Emitter, halts: list[bool]) -> Sequenced:
        """Return the emitter's program. `halts` says which of its runs end a launch."""
        ends = np.cumsum([segments for segments, _ in emitter.runs])
        halting = np.zeros(ends[-1], bool)
        halting[ends - 1] = halts
        return sequence(emitter.table(), halting, self._hardware)

    def _timed(
        self, emitter: Emitter, program: Sequenced, transfers: Transfer | None
    ) -> list[Timing]:
        times = np.concatenate(emitter.times)
        return time_runs(program, self._hardware, times, emitter.runs, transfers)

    def _encode(
        self, program: Sequenced, fields: Iterable[Fields], following: Entry | None, *, opens: bool
    ) -> tuple[Entry, Transfer | None]:
        """Put the program in the image, and return its entry.

        Also return what each of its rows moves, if the timing on this bus depends on that.
        """
        hardware, shapes = self._hardware, list[Transfer]()
        if not (hardware.bus.dram or needs_addresses(hardware.bus)):
            return encode(program, fields, hardware, self._image, following, opens=opens)[0], None

        def noted() -> Iterator[Fields]:
            for own in fields:
                shapes.append(_transfer_in(own))
                yield own

        entry, offsets = encode(program, noted(), hardware, self._image, following, opens=opens)
        return entry, self._among_fetches(program, _columns(shapes), offsets)

    def _among_fetches(
        self, program: Sequenced, own: Transfer, offsets: Array | int = 0
    ) -> Transfer:
        """Return what each row moves, given the table's `own` rows and where fetches read."""
        _, _, step, length = program.instructions
        fetches = Transfer(offsets, length * self._hardware.bus.bytes)
        columns = np.array(np.broadcast_arrays(*fetches))
        columns[:, step != NONE] = np.broadcast_arrays(*own)
        return Transfer(*columns)


def _transfer_in(fields: Fields) -> Transfer:
    """Return the shape that a load's or a store's fields give. An atom's call has none."""
    is_transfer = fields.keys() >= {*Transfer._fields}
    return Transfer(*map(fields.__getitem__, Transfer._fields)) if is_transfer else Transfer(0, 0)


def _columns(transfers: Iterable[Transfer]) -> Transfer:
    return Transfer(*np.array(list(transfers)).T)


def _claims(placed: Sequence[PlacedStep], program: Sequenced) -> Iterator[Claim]:
    """Yield the block that each of the program's calls does."""
    engine, _, step, _ = program.instructions
    blocks_done = [count() for _ in placed]
    for own, number in np.array([engine, step]).T[engine >= FIRST_ATOM].tolist():
        block = block_at(placed[number], next(blocks_done[number]))
        yield Claim(own, placed[number].step.operation, block)


@lru_cache(maxsize=2**7)
def _timings(*setting: Hashable) -> dict[Hashable, Timing]:
    """Return the runs that have been timed on one setting. The designs of a front share many."""
    return {}
