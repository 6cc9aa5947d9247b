"""The cycles of a program, which are exact on an ideal memory. dram.py models any other.

Each engine is a fixed pipeline and nothing arbitrates, so an instruction starts a fixed time after
the latest of three things: its last word has arrived in its queue; its engine is idle and has read
it from there; and the instructions whose tokens it takes are done. One pass over the rows therefore
times them all. Each segment counts from the cycle in which its boot is asked for.
"""

import ctypes
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.base.native import native
from codesign.hardware.accelerator import Hardware
from codesign.hardware.fpga.bus import Bus
from codesign.hardware.isa import FIRST_ATOM, LOAD, QUEUE_LATENCY, STORE
from codesign.schedule.dram import replay_on_dram
from codesign.schedule.latencies import (
    BOOT_START,
    ISSUE_LATENCY,
    WALK_LATENCY,
    load_latency,
    store_latency,
)
from codesign.schedule.pausing import PausingLoader
from codesign.schedule.sequence import NONE, Sequenced
from codesign.schedule.table import Transfer

_SOURCE = Path(__file__).with_suffix(".c")


class StepTiming(NamedTuple):
    """One step's share of a launch. Each triple is for its loads, its stores and its atom's calls.

    `first` is when that engine starts on it, and `last` when it is done; both are 0 if that engine
    has no part in it. They count from `origin`, a cycle of the launch. An outline has its segments
    in another order, so there `first` may be off by as much as two segments differ.
    """

    busy: Sequence[int]
    first: Sequence[int]
    last: Sequence[int]
    bus_bytes: int
    origin: int = 0

    @property
    def end(self) -> int:
        return self.origin + max(self.last)


class Timing(NamedTuple):
    cycles: int
    bus_bytes: int  # the steps' and the program's own
    program_bytes: int
    steps: list[StepTiming]


def needs_addresses(bus: Bus) -> bool:
    """Return whether only a program that has been put in its image can be timed."""
    return bus.makes_loads_pause and not bus.dram


def time_runs(
    program: Sequenced,
    hardware: Hardware,
    times: Array,
    runs: Sequence[tuple[int, int]],
    transfers: Transfer | None = None,
) -> list[Timing]:
    """Return the timing of each run in a program, which holds them one after another.

    `runs` gives the number of segments and of steps in each. A segment stands for as many in a row
    as `times` says. `transfers` has a column for each field, with an entry for each row. A DRAM
    needs their rows and strides, and a bus that `needs_addresses` the whole of each load.
    """
    (engine, segment, step, length), bus = program.instructions, hardware.bus
    kind = np.minimum(engine, FIRST_ATOM)
    after = {LOAD: WALK_LATENCY - 1, STORE: WALK_LATENCY - 1 + store_latency(bus.latency)}
    busy = length + np.take([after[LOAD], after[STORE], 0], kind)
    if bus.dram:
        assert transfers is not None
        start, done, busy = replay_on_dram(program, hardware, transfers)
    elif needs_addresses(bus):
        assert transfers is not None
        start, done = _replay_slowly(program, hardware, busy, transfers)
    else:
        start, done = _replay(program, hardware, busy)
    cycles = np.where(program.halts, done[program.ends] + 1, start[program.ends] - BOOT_START)

    segments, steps = np.array(runs).T
    first_segments = segments.cumsum() - segments
    finish = (times * cycles).cumsum()
    finish -= np.repeat((finish - times * cycles)[first_segments], segments)
    moved = (kind != FIRST_ATOM) * length * (times * bus.bytes)[segment]
    first_rows = np.append(0, program.ends + 1)[first_segments]
    totals = (
        finish[first_segments + segments - 1],
        np.add.reduceat(moved, first_rows),
        np.add.reduceat(moved * (step == NONE), first_rows),
    )

    # One column more than there are steps takes the fetches, whose step is -1.
    cell, columns = step * 3 + kind, np.zeros((4, 3 * steps.sum() + 3), np.int64)
    total_busy, first, last, step_bytes = columns
    first[:] = np.iinfo(np.int64).max
    np.add.at(total_busy, cell, busy * times[segment])
    np.minimum.at(first, cell, (finish - times * cycles)[segment] + start)
    np.maximum.at(last, cell, (finish - cycles)[segment] + done + 1)
    np.add.at(step_bytes, cell, moved)
    first *= last > 0
    by_step = columns.reshape(4, -1, 3).swapaxes(0, 1).tolist()
    each = (StepTiming(own[0], own[1], own[2], sum(own[3])) for own in by_step)
    return [
        Timing(whole, bus_bytes, program_bytes, [next(each) for _ in range(count)])
        for whole, bus_bytes, program_bytes, count in np.array([*totals, steps]).T.tolist()
    ]


def in_turn(runs: Iterable[Timing]) -> Timing:
    """Return the timing of runs that follow one another."""
    cycles = bus_bytes = program_bytes = 0
    steps: list[StepTiming] = []
    for run in runs:
        steps += [StepTiming(*each[:-1], cycles) for each in run.steps]
        cycles, bus_bytes = cycles + run.cycles, bus_bytes + run.bus_bytes
        program_bytes += run.program_bytes
    return Timing(cycles, bus_bytes, program_bytes, steps)


def _replay(program: Sequenced, hardware: Hardware, busy: Array) -> tuple[Array, Array]:
    """Return the cycle in which each row starts, and the one in which it is done."""
    if (library := native(_SOURCE)) is None:
        return _replay_slowly(program, hardware, busy)
    engine, landing = program.instructions.engine, load_latency(hardware.bus.latency)
    arrival = program.words_through + (WALK_LATENCY - 1 + landing + QUEUE_LATENCY)
    decode, latency = np.take(hardware.words, engine), (engine == LOAD) * landing
    columns = [engine, program.fetch, arrival, decode, busy, latency, *program.tokens]
    start, done = np.empty((2, len(engine)), np.int64)
    columns = [np.ascontiguousarray(each, np.int64) for each in (*columns, start, done)]
    counts = len(engine), len(program.tokens.later), BOOT_START, ISSUE_LATENCY
    library.replay(*map(ctypes.c_int64, counts), *(each.ctypes for each in columns))
    return start, done


def _replay_slowly(
    program: Sequenced, hardware: Hardware, busy: Array, transfers: Transfer | None = None
) -> tuple[Array, Array]:
    """Do what timing.c does, on a machine that has no compiler, or for a loader that pauses."""
    bus, (engines, _, _, lengths) = hardware.bus, program.instructions
    # Where its loads cannot pause, it is all the same how they are cut into bursts.
    shapes = np.broadcast_arrays(*(transfers or Transfer(0, lengths * bus.bytes)))
    awaited, idle = defaultdict[int, list[int]](list), defaultdict[int, int](int)
    for taker, giver in np.transpose(program.tokens).tolist():
        awaited[taker].append(giver)
    start, done, first_beats = list[int](), list[int](), dict[int, int]()
    rows = np.transpose([engines, program.fetch, program.words_through, busy, *shapes]).tolist()
    for row, (engine, fetch, words_through, cycles, *shape) in enumerate(rows):
        if fetch == NONE:
            idle.clear()
            loader = PausingLoader(bus)
            start.append(BOOT_START)
        else:
            arrival = loader.landing(first_beats[fetch] + words_through - 1) + QUEUE_LATENCY
            tokens = (done[giver] for giver in awaited.get(row, ()))
            start.append(
                max(arrival, idle[engine] + hardware.words[engine], *tokens) + ISSUE_LATENCY
            )
        if engine == LOAD:
            first_beats[row] = loader.beats
            idle[engine] = loader.load(Transfer(*shape), start[row])
            done.append(loader.landing(loader.beats - 1))
        else:
            idle[engine] = start[row] + cycles
            done.append(idle[engine])
    return np.array(start), np.array(done)
