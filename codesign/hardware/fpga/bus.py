"""The accelerator's port to external memory, and the memory behind it: ideal, or a DRAM."""

from dataclasses import dataclass, fields, replace
from typing import Any

from codesign.base.errors import InputError
from codesign.base.numbers import next_power_of_two
from codesign.base.table import Table

MAX_BUS_LATENCY = 1000
NARROWEST_BUS, WIDEST_BUS = 4, 128
FEWEST_READS, MOST_READS = 8, 1024  # that a loader can be built to await

# The accelerator's bursts end on a multiple of so many beats, and as AXI asks, of so many bytes.
MOST_BEATS, PAGE_BYTES = 256, 4096


@dataclass(frozen=True)
class Dram:
    """A DRAM with its controller, as one port sees it. Reads and writes share that port.

    All times are in cycles of the accelerator's clock.
    """

    row_bytes: int
    row_cycles: float  # lost where a transfer goes on into another row
    seek_cycles: float  # lost at the start of a transfer, on average: its row may be open
    refresh_interval: float
    refresh_cycles: float  # lost to each refresh, the reopening of a row included
    turnaround_cycles: float  # lost when a write comes between reads
    write_latency: float  # from a burst's last data to its response
    burst_beats: int  # longer bursts are cut up on the way
    outstanding_reads: int  # bursts

    @classmethod
    def keys(cls) -> list[str]:
        return [each.name for each in fields(cls)]

    @classmethod
    def parse(cls, table: Table) -> "Dram":
        dram = cls(
            row_bytes=table.power_of_two("row_bytes", 256, 2**20),
            row_cycles=table.number("row_cycles", 0, MAX_BUS_LATENCY),
            seek_cycles=table.number("seek_cycles", 0, MAX_BUS_LATENCY),
            refresh_interval=table.number("refresh_interval", 1, 10**9),
            refresh_cycles=table.number("refresh_cycles", 0, 10**6),
            turnaround_cycles=table.number("turnaround_cycles", 0, MAX_BUS_LATENCY),
            write_latency=table.number("write_latency", 0, MAX_BUS_LATENCY),
            burst_beats=table.power_of_two("burst_beats", 1, MOST_BEATS),
            outstanding_reads=table.integer("outstanding_reads", 1, MOST_READS),
        )
        if dram.refresh_cycles >= dram.refresh_interval:
            raise InputError(f"{table.where}: refresh_cycles must be less than refresh_interval")
        return dram

    @property
    def slowdown(self) -> float:
        """The ratio by which refresh stretches the time that the port is busy."""
        return self.refresh_interval / (self.refresh_interval - self.refresh_cycles)


@dataclass(frozen=True)
class Bus:
    """Without a `dram` the memory is ideal: a word a cycle each way, after a fixed latency."""

    bytes: int
    latency: int
    address_bits: int
    dram: Dram | None = None
    built_reads: int = 0  # `reads_in_flight`, if the hardware was built for another latency

    @classmethod
    def parse(cls, table: Table, dram: Dram | None) -> "Bus":
        width = table.power_of_two("bytes", NARROWEST_BUS, WIDEST_BUS)
        latency = table.integer("latency", 4, MAX_BUS_LATENCY)
        return cls(width, latency, table.integer("address_bits", 16, 64), dram)

    def to_json(self) -> dict[str, int]:
        return {"bytes": self.bytes, "latency": self.latency, "address_bits": self.address_bits}

    @property
    def reads_in_flight(self) -> int:
        """The beats that the loader can await."""
        return self.built_reads or self._enough_reads

    @property
    def _enough_reads(self) -> int:
        return next_power_of_two(self.latency + 4)

    @property
    def makes_loads_pause(self) -> bool:
        """Whether the loader can await too few beats to cover the latency."""
        return self.reads_in_flight < self._enough_reads

    def built_to_await(self, reads: int) -> "Bus":
        return replace(self, built_reads=0 if reads == self._enough_reads else reads)

    @property
    def burst_boundary(self) -> int:
        """The beats, on a multiple of which each of the accelerator's bursts ends."""
        return min(MOST_BEATS, PAGE_BYTES // self.bytes)

    def beat_cycles(self, word: Any) -> Any:
        """Return the average cycles for each beat of a long load, if it has `word` bytes."""
        paused = 1 + max(self.latency + 4 - self.reads_in_flight, 0) / self.burst_boundary
        if (dram := self.dram) is None:
            return paused
        flowing = max(paused, self.latency / dram.outstanding_reads / dram.burst_beats)
        return (flowing + dram.row_cycles * word / dram.row_bytes) * dram.slowdown
