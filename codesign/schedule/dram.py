"""The cycles of a program on a DRAM. They are modelled, and not exact.

Loads and stores share one port. A transfer has it for its beats, or for longer if its bursts are
too short to cover the latency; it loses some cycles to open its first row and each later one; and
refresh stretches all that by its share of the time. No address enters, so an outline and a whole
program take the same.

Loads have the port in their order. A store goes ahead of them, and delays those in flight by its
own time and a turnaround. So a row can be held up by one that comes after it in the program, and
one pass in program order will not do. The replay in dram.c starts the rows in the order of time
instead: a load is delayed only by stores that start before it is done, and by then nothing that
waits for it has started.
"""

import ctypes
from pathlib import Path

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import ToolError
from codesign.base.native import native
from codesign.base.numbers import ceil_div
from codesign.hardware.accelerator import Hardware
from codesign.hardware.fpga.bus import Bus
from codesign.hardware.isa import LOAD, QUEUE_LATENCY, STORE
from codesign.schedule.latencies import (
    BOOT_START,
    ISSUE_LATENCY,
    WALK_LATENCY,
    load_latency,
    store_latency,
)
from codesign.schedule.sequence import Sequenced
from codesign.schedule.table import Transfer

_SOURCE = Path(__file__).with_suffix(".c")


def port_cycles(beats: Array, transfers: Transfer, bus: Bus, *, reads: Array) -> Array:
    """Return the time for which each transfer has the port. Only its rows and stride count."""
    assert bus.dram is not None
    dram, rows = bus.dram, transfers.rows
    bursts = rows * ceil_div(beats, rows * dram.burst_beats)
    flowing = np.maximum(beats, reads * bursts * bus.latency / dram.outstanding_reads)
    crossings = beats * bus.bytes / dram.row_bytes
    crossings = np.maximum(crossings, (rows - 1) * np.minimum(transfers.stride / dram.row_bytes, 1))
    opening = dram.seek_cycles + crossings * dram.row_cycles
    return np.asarray((flowing + opening) * dram.slowdown * (beats > 0))


def replay_on_dram(
    program: Sequenced, hardware: Hardware, transfers: Transfer
) -> tuple[Array, Array, Array]:
    """Return each row's start, the cycle in which it is done, and the cycles that it is busy."""
    bus, (engine, _, _, length) = hardware.bus, program.instructions
    assert bus.dram is not None
    if (library := native(_SOURCE)) is None:
        raise ToolError("timing a design on a DRAM needs a C compiler: install gcc or clang")
    is_load, is_store = engine == LOAD, engine == STORE
    service = port_cycles(length, transfers, bus, reads=is_load)
    storing = service + WALK_LATENCY - 1 + store_latency(0) + bus.dram.write_latency
    busy = np.where(is_store, storing, length + is_load * (WALK_LATENCY - 1))
    early = length[program.fetch] - program.words_through - QUEUE_LATENCY
    takers, givers = program.tokens
    first_tokens = takers.searchsorted(np.arange(len(engine) + 1))

    times, links = np.empty((2, len(engine))), np.empty((2, len(engine)), np.int64)
    counts = engine, program.fetch, first_tokens, givers
    cycles = early, np.take(hardware.words, engine), busy, service
    columns = [
        *(np.ascontiguousarray(each, np.int64) for each in counts),
        *(np.ascontiguousarray(each, float) for each in cycles),
        *times,
        *links,
    ]
    rows = np.array([each.ctypes.data for each in columns], np.uintp)
    leads = load_latency(bus.latency), bus.reads_in_flight + 1, store_latency(0)
    delays = np.array([BOOT_START, ISSUE_LATENCY, *leads, bus.dram.turnaround_cycles], float)
    ends = np.ascontiguousarray(program.ends, np.int64)
    engines, segments = map(ctypes.c_int64, (hardware.engines, len(ends)))
    library.replay(rows.ctypes, delays.ctypes, engines, ends.ctypes, segments)
    start, done, busy = np.rint([*times, np.where(is_load, service, busy)]).astype(np.int64)
    return start, done, busy
