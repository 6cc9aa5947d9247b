"""A transfer, as bus words and AXI bursts."""

from amaranth.hdl import C, Cat, Module, Mux, Signal
from amaranth.lib.wiring import In, Out

from codesign.base.numbers import ceil_log2
from codesign.hardware.accelerator import Hardware
from codesign.hardware.isa import LOAD
from codesign.rtl.parts import Countdown, at_most, delay, first_lanes, smaller
from codesign.rtl.ports import Component, Hdl, struct
from codesign.rtl.summary import Summary


class BeatWalker(Component):
    """Walks a transfer one bus word a cycle, from two cycles after `start`.

    A row takes every word that it touches. `mask` marks its bytes in that word, and `local` is
    where the word's first byte belongs. Bursts end with the row or on an aligned boundary.
    """

    def __init__(self, hardware: Hardware) -> None:
        self._bus = bus = hardware.bus
        super().__init__(
            {
                "instruction": In(struct(hardware.layouts[LOAD])),
                "base": In(bus.address_bits),
                "start": In(1),
                "valid": Out(1),
                "ready": In(1),
                "address": Out(bus.address_bits),
                "local": Out(hardware.local_bits),
                "mask": Out(bus.bytes),
                "opens_burst": Out(1),
                "closes_burst": Out(1),
                "burst_length": Out(8),  # less one, as AXI has it
                "last": Out(1),
            }
        )

    def summary(self) -> Summary:
        return Summary(
            "It cuts a transfer's rows into bus words and bursts.",
            "the first word follows start by 2 cycles, and then there is one in each cycle.",
            {"bus_bytes": self._bus.bytes},
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        job, width = self.instruction, self._bus.bytes
        low = ceil_log2(width)
        burst_bits = ceil_log2(self._bus.burst_boundary)

        def register(bits: int, name: str) -> Hdl:
            return Signal(bits, name=name, reset_less=True)

        next_address = register(len(self.address), "next_address")
        next_local = register(len(self.local), "next_local")
        rows = Countdown(m, job.rows, "rows")
        word = register(len(self.address) - low, "word")
        skip, final_byte = register(low, "skip"), register(low, "final_byte")
        beats_after = register(len(job.length) - low, "beats_after")
        row_ends = register(1, "row_ends")

        to_boundary = ~word[:burst_bits]
        ends = Mux(row_ends, first_lanes(final_byte + 1, width), 2**width - 1)
        m.d.comb += [
            self.address.eq(Cat(C(0, low), word)),
            self.mask.eq(~first_lanes(skip, width) & ends),
            self.closes_burst.eq(row_ends | (to_boundary == 0)),
            self.burst_length.eq(smaller(beats_after, to_boundary)),
            self.last.eq(row_ends & rows.last),
        ]

        step, started = self.valid & self.ready, delay(m, self.start, name="started", reset=True)
        short = delay(m, at_most(job.length, width), name="short")
        with m.If(started):
            m.d.sync += rows.restart()
        with m.Elif(step & row_ends):
            m.d.sync += rows.advance()
        with m.If(self.start):
            m.d.sync += [next_address.eq(self.base + job.offset), next_local.eq(job.local)]
        with m.Elif(step & self.last):
            m.d.sync += self.valid.eq(0)
        with m.Elif(started | step & row_ends):
            m.d.sync += [
                self.valid.eq(1),
                self.opens_burst.eq(1),
                Cat(skip, word).eq(next_address),
                Cat(final_byte, beats_after).eq(next_address[:low] + job.length - 1),
                self.local.eq(next_local - next_address[:low]),
                next_address.eq(next_address + job.stride),
                next_local.eq(next_local + job.local_stride),
                row_ends.eq(short & (next_address[:low] + job.length[: low + 1] <= width)),
            ]
        with m.Elif(step):
            m.d.sync += [
                self.opens_burst.eq(self.closes_burst),
                word.eq(word + 1),
                skip.eq(0),
                beats_after.eq(beats_after - 1),
                row_ends.eq(beats_after == 1),
                self.local.eq(self.local + width),
            ]
        return m
