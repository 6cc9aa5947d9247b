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
from codesign.machine.hardware import Hardware
from codesign.machine.isa import LOAD, QUEUE_LATENCY, READ_LATENCY, STORE, Fields
from codesign.schedule.hazards import Instruction
from codesign.schedule.sequence import Sequence

ISSUE_LATENCY = 2  # from the last thing that an instruction needs to its start
WALK_LATENCY = 2  # from a transfer's start to its first beat
BOOT_START = 3


@dataclass
class StepTiming:
    """When a step's last instruction retires, and how long it keeps each kind of engine busy."""

    end: int = 0
    working: int = 0
    loading: int = 0
    storing: int = 0
    bus_bytes: int = 0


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
            step.loading += (free[engine] - start) * (engine == LOAD)
            step.storing += (free[engine] - start) * (engine == STORE)
        else:
            retired[instruction] = free[engine] = start + instruction.cycles
            step.working += instruction.cycles
        step.end = max(step.end, retired[instruction] + 1)
    moved = sum(step.bus_bytes for step in steps.values())
    cycles = start - BOOT_START if sequence.link else retired[instruction] + 1
    return Timing(cycles, moved, {key: step for key, step in steps.items() if key is not None})


def in_turn(segments: Iterable[tuple[Timing, int]]) -> Timing:
    """One after another, each so many times."""
    cycles = bus_bytes = 0
    steps: defaultdict[int, StepTiming] = defaultdict(StepTiming)
    for timing, times in segments:
        for position, part in timing.steps.items():
            step = steps[position]
            step.end = cycles + (times - 1) * timing.cycles + part.end
            for name in ("working", "loading", "storing", "bus_bytes"):
                setattr(step, name, getattr(step, name) + times * getattr(part, name))
        cycles, bus_bytes = cycles + times * timing.cycles, bus_bytes + times * timing.bus_bytes
    return Timing(cycles, bus_bytes, dict(steps))
