"""The exact cycles of a program, under the target's memory model.

Each engine is a fixed pipeline and nothing arbitrates, so an instruction's times follow from
those of a few earlier ones. Cycle 0 is the one in which the start is written.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from codesign.base.numbers import ceil_div
from codesign.hardware.accelerator import Hardware
from codesign.hardware.isa import LOAD, QUEUE_LATENCY, READ_LATENCY, STORE, Fields
from codesign.schedule.hazards import Instruction
from codesign.schedule.sequence import Sequence

ISSUE_LATENCY = 2  # from the last thing that an instruction needs to its start
WALK_LATENCY = 2  # from a transfer's start to its first beat
BOOT_START = 3


@dataclass(slots=True)
class StepTiming:
    """When a step's last instruction retires, and how long it keeps each kind of engine busy;
    then when each kind first starts on it, and when it is done, or 0 if it has no part."""

    end: int = 0
    loading: int = 0
    storing: int = 0
    working: int = 0
    bus_bytes: int = 0
    first_load: int = 0
    first_store: int = 0
    first_work: int = 0
    last_load: int = 0
    last_store: int = 0
    last_work: int = 0

    def then(self, part: "StepTiming", begins: int, period: int, times: int) -> None:
        """Add a segment that begins at that cycle, and runs so many times."""
        final = begins + (times - 1) * period
        self.end, self.bus_bytes = final + part.end, self.bus_bytes + times * part.bus_bytes
        if part.last_load:
            self.first_load = self.first_load if self.last_load else begins + part.first_load
            self.last_load, self.loading = (
                final + part.last_load,
                self.loading + times * part.loading,
            )
        if part.last_store:
            self.first_store = self.first_store if self.last_store else begins + part.first_store
            self.last_store, self.storing = (
                final + part.last_store,
                self.storing + times * part.storing,
            )
        self.first_work = self.first_work if self.last_work else begins + part.first_work
        self.last_work, self.working = final + part.last_work, self.working + times * part.working


class Timing(NamedTuple):
    cycles: int
    bus_bytes: int  # the steps' and the program's own
    steps: dict[int, StepTiming]  # by position in their start


def load_latency(bus_latency: int) -> int:
    """From a load's beat to its write: the address register, the bus, the data register."""
    return bus_latency + 2


def store_latency(bus_latency: int) -> int:
    """From a store's last beat to its end, which follows the response."""
    return 1 + READ_LATENCY + QUEUE_LATENCY + bus_latency + 1


def beats(fields: Fields, word: int) -> int:
    """The bus words that a transfer touches. Alignment repeats, so long ones take no longer."""
    stride = fields.get("stride", 0)
    if not stride % word:
        return int(ceil_div(fields["offset"] % word + fields["length"], word) * fields["rows"])
    period = word // math.gcd(stride, word)
    return sum(
        ceil_div((fields["offset"] + row * stride) % word + fields["length"], word)
        * ceil_div(fields["rows"] - row, period)
        for row in range(min(period, fields["rows"]))
    )


def time_sequence(sequence: Sequence, hardware: Hardware) -> Timing:
    bus = hardware.bus
    started: dict[Instruction, int] = {}
    retired: dict[Instruction, int] = {}
    free = [0] * hardware.engines
    steps: defaultdict[int | None, StepTiming] = defaultdict(StepTiming)
    for instruction in sequence.instructions:
        engine, start = instruction.engine, BOOT_START
        if fetch := instruction.fetched_by:
            words = hardware.words[engine]
            last_word = started[fetch] + WALK_LATENCY + (instruction.queue_slot + 1) * words - 1
            queued = last_word + load_latency(bus.latency) + QUEUE_LATENCY
            tokens = (retired[earlier] for earlier in instruction.waits)
            start = max(queued, free[engine] + words, *tokens) + ISSUE_LATENCY
        if instruction is sequence.link:  # it is the next segment's first
            break
        started[instruction], step = start, steps[instruction.step]

        if engine in (LOAD, STORE):
            count = beats(instruction.fields, bus.bytes)
            step.bus_bytes += count * bus.bytes
            last_beat = start + WALK_LATENCY + count - 1
            latency = load_latency if engine == LOAD else store_latency
            retired[instruction] = last_beat + latency(bus.latency)
            free[engine] = last_beat if engine == LOAD else retired[instruction]
        else:
            retired[instruction] = free[engine] = start + instruction.cycles
        busy, end = free[engine] - start, retired[instruction] + 1
        if engine == LOAD:
            step.first_load, step.last_load = step.first_load or start, end
            step.loading += busy
        elif engine == STORE:
            step.first_store, step.last_store = step.first_store or start, end
            step.storing += busy
        else:
            step.first_work, step.last_work = step.first_work or start, end
            step.working += busy
        step.end = max(step.end, end)
    moved = sum(step.bus_bytes for step in steps.values())
    cycles = start - BOOT_START if sequence.link else retired[instruction] + 1
    return Timing(cycles, moved, {key: step for key, step in steps.items() if key is not None})


def in_turn(segments: Iterable[tuple[Timing, int]]) -> Timing:
    """One after another, each so many times."""
    cycles = bus_bytes = 0
    steps: defaultdict[int, StepTiming] = defaultdict(StepTiming)
    for timing, times in segments:
        for position, part in timing.steps.items():
            steps[position].then(part, cycles, timing.cycles, times)
        cycles, bus_bytes = cycles + times * timing.cycles, bus_bytes + times * timing.bus_bytes
    return Timing(cycles, bus_bytes, dict(steps))
