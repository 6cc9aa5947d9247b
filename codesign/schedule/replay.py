"""Timing a start in C, a hundred times faster than `Outlines`, and to the same cycle."""

import ctypes
from array import array
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from pathlib import Path

from codesign.base.native import native
from codesign.hardware import isa
from codesign.hardware.accelerator import BANKS, Hardware
from codesign.hardware.atom import Atom
from codesign.hardware.job import Job
from codesign.hardware.tiling import Tiling
from codesign.ir.dtypes import item_bytes
from codesign.schedule import timing
from codesign.schedule.buffers import RESULT, Allocation
from codesign.schedule.constants import TABLES, block_shape, constant_bytes
from codesign.schedule.fit import operand_block, result_block
from codesign.schedule.plan import AtomStep
from codesign.schedule.sequence import FURTHEST_WAIT, chunk_size
from codesign.schedule.starts import Start, Starts, runs
from codesign.schedule.timing import StepTiming, Timing

_VIEWS = ("mk", "mn", "n", "kn", "image", "swapped", "table")
_ENGINES, _READS, _RESULTS = 8, 3, 4  # the room in the records
_TOTALS, _STEP_FIELDS = 3, 11
_SOURCE = Path(__file__).with_suffix(".c")


def can_replay(steps: Sequence[AtomStep]) -> bool:
    fitting = (len(s.results) <= _RESULTS and len(s.job.activations) <= _READS for s in steps)
    return all(fitting) and native(_SOURCE) is not None


class Replays(Starts):
    """The image grows at least as much as the whole program would make it."""

    def compile(self, steps: Sequence[AtomStep]) -> Start:
        allocation = self._allocator(steps, self._hardware.memories["activations"].bank_bytes)
        machine, timings, image = _machine(self._hardware), [], self._image
        for run in runs(steps):
            numbers: dict[str, int] = {}
            records = tuple(self._record(steps[i], i, allocation, numbers) for i in run)
            found, size = _replayed(machine, records, len(numbers), run[-1] == len(steps) - 1)
            timings.append((found._replace(steps=dict(enumerate(found.steps.values(), run[0]))), 1))
            image.size += size
            for tensor in numbers:
                image.tensor(tensor)
        return Start(tuple(step.name for step in steps), 0, 0, timing.in_turn(timings))

    def _record(
        self, step: AtomStep, position: int, allocation: Allocation, numbers: dict[str, int]
    ) -> tuple[bytes, tuple[int, ...]]:
        """Tensors are numbered within the run, so that runs which are alike have equal records."""
        job, slots, atom = step.job, allocation.slots[position], self._hardware.atom(step.unit)

        def number(tensor: str) -> int:
            return numbers.setdefault(tensor, len(numbers))

        def place(tensor: str, slot: int) -> tuple[int, ...]:
            span = allocation.resident.get(tensor)
            return number(tensor), span is not None, *(span or slots[slot])

        weights = step.operands[job.weights.position] if job.weights else ""
        own = [
            self._hardware.units[step.unit],
            *self._residency.pinned_tables(step.unit),
            step.results[0] in self._exported,
            number(weights) if weights and not self._image.is_fixed(weights) else -1,
            *_padded(list(map(number, step.results)), _RESULTS),
        ]
        for operand in job.activations:
            own += place(step.operands[operand.position], operand.position)
        own += [0] * 5 * (_READS - len(job.activations))
        self._image.size += constant_bytes(job, step.tiling, atom, self._image.word)
        return _blocks(job, step.tiling, atom), (*own, *place(step.results[0], RESULT))


def _padded(values: Sequence[int], length: int) -> list[int]:
    return [*values, *[0] * (length - len(values))]


@lru_cache(maxsize=2**4)
def _machine(hardware: Hardware) -> bytes:
    bus, memories = hardware.bus, hardware.memories
    owned = [memories.get(f"{unit}_{role}") for unit in hardware.units for role in TABLES]
    every, room = [*[memories["activations"]] * BANKS, *owned], BANKS + 3 * (_ENGINES - 2)
    record = [
        *(bus.bytes, timing.load_latency(bus.latency), timing.store_latency(bus.latency)),
        *(isa.QUEUE_LATENCY, timing.ISSUE_LATENCY, timing.WALK_LATENCY, timing.BOOT_START),
        *(FURTHEST_WAIT, isa.BIAS_BYTES, isa.SCALE_BYTES, hardware.engines),
        *_padded(hardware.words, _ENGINES),
        *_padded([chunk_size(hardware, engine) for engine in range(hardware.engines)], _ENGINES),
        *_padded([each.bank_bytes if each else 0 for each in every], room),
        *_padded([each.word if each and each.aligned else 1 for each in every], room),
    ]
    return array("q", record).tobytes()


@lru_cache(maxsize=2**13)
def _blocks(job: Job, tiling: Tiling, atom: Atom) -> bytes:
    """The part of a step's record that does not depend on where its tensors lie."""
    window, epilogue = job.window, job.epilogue
    reads = (
        (_VIEWS.index(each.view), item_bytes(each.dtype), operand_block(job, each, tiling)[0])
        for each in job.activations
    )
    scales = 1 if epilogue.scale is not None else len(epilogue.own_scales)
    record = [
        *(job.m, job.k, job.n, *tiling.sizes, tiling.order[0] == "m", tiling.segment, job.batches),
        *(job.swap or (0, 0)),
        *((window.channels, *window.down, *window.across) if window else [0] * 13),
        len(job.activations),
        *_padded([number for read in reads for number in read], 3 * _READS),
        *(job.weight_bytes, epilogue.bias is not None),
        scales * atom.lanes_out if "scales" in atom.reads else 0,
        epilogue.per_channel and epilogue.scale is not None,
        *(job.result_bytes, result_block(job, tiling)[0], len(job.result_cols)),
        *_padded(job.result_cols, _RESULTS),
        *_shapes(job, tiling, atom),
    ]
    return array("q", map(int, record)).tobytes()


def _shapes(job: Job, tiling: Tiling, atom: Atom) -> Iterator[int]:
    axes = zip((job.m, job.k, job.n), tiling.sizes, strict=True)
    rows, terms, cols = ((size, (whole - 1) % size + 1) for whole, size in axes)
    for m, (finish, k), n in product(rows, enumerate(terms), cols):
        shape = block_shape(atom, job, m, k, n, tiling.taps, bool(finish) or k == job.k)
        yield from (
            shape.cycles,
            shape.repeats,
            shape.weight_rows * shape.weight_cols * job.weight_bytes,
        )


@lru_cache(maxsize=2**8)
def _replayed(
    machine: bytes, records: tuple[tuple[bytes, tuple[int, ...]], ...], tensors: int, halts: bool
) -> tuple[Timing, int]:
    """With the bytes of its instructions."""
    library, count = native(_SOURCE), len(records)
    assert library is not None
    steps = b"".join(blocks + array("q", own).tobytes() for blocks, own in records)
    found = array("q", bytes(8 * (_TOTALS + _STEP_FIELDS * count)))
    if library.replay(
        machine, steps, count, tensors, halts, ctypes.c_void_p(found.buffer_info()[0])
    ):
        raise MemoryError
    cycles, bus_bytes, program_bytes, *rest = found
    each = (StepTiming(*rest[at : at + _STEP_FIELDS]) for at in range(0, len(rest), _STEP_FIELDS))
    return Timing(cycles, bus_bytes, dict(enumerate(each))), program_bytes
