"""The load and store engines, which move rows of bytes over the AXI4 master."""

from amaranth.hdl import C, Cat, Module, Mux, Signal
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from codesign.base.numbers import ceil_log2
from codesign.machine.hardware import Hardware, reads_in_flight
from codesign.machine.isa import LOAD, READ_LATENCY, WRITES_IN_FLIGHT
from codesign.rtl.parts import Countdown, Queue, at_most, delay, first_lanes, smaller, wire
from codesign.rtl.ports import Component, Engine, Hdl, read_port, struct, write_port

MOST_BEATS = 256
PAGE_BYTES = 4096  # no AXI burst may cross a multiple of this
_RESPONSE_BITS = 12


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

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        job, width = self.instruction, self._bus.bytes
        low = ceil_log2(width)
        burst_bits = ceil_log2(min(MOST_BEATS, PAGE_BYTES // width))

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


class _Mover(Engine):
    """What loads and stores share: the walker, and one AXI address channel fed by it.

    Under `stop` it opens no burst but ends those that are open, and is then `quiet`.
    """

    def __init__(self, hardware: Hardware, ports: dict[str, Hdl]) -> None:
        self._hardware = hardware
        bits = hardware.bus.address_bits
        burst = {"valid": Out(1), "ready": In(1), "addr": Out(bits), "len": Out(8)}
        ports |= {f"burst_{name}": member for name, member in burst.items()}
        super().__init__(
            hardware.layouts[LOAD], {"base": In(bits), "stop": In(1), "quiet": Out(1), **ports}
        )

    def _walk(self, m: Hdl, has_room: Hdl, owes_nothing: Hdl) -> tuple[Hdl, Hdl]:
        """The walker, and the signal that says that it gives a beat in this cycle."""
        m.submodules.walker = walker = BeatWalker(self._hardware)
        channel_free = ~self.burst_valid | self.burst_ready
        m.d.comb += [
            walker.instruction.eq(self.instruction),
            walker.base.eq(self.base),
            walker.start.eq(self.start),
            walker.ready.eq(has_room & (channel_free & ~self.stop | ~walker.opens_burst)),
        ]
        step = wire(m, walker.valid & walker.ready, "step")
        in_burst = self.burst_valid | walker.valid & ~walker.opens_burst
        m.d.sync += self.quiet.eq(self.stop & owes_nothing & ~in_burst)
        with m.If(channel_free):
            m.d.sync += [
                self.burst_valid.eq(step & walker.opens_burst),
                self.burst_addr.eq(walker.address),
                self.burst_len.eq(walker.burst_length),
            ]
        return walker, step


class Loader(_Mover):
    """Reads external memory into the scratchpad or queue that `memory` numbers.

    It asks for one word a cycle, and is `done` with an instruction once it has asked for all;
    so transfers follow each other with the bus's latency hidden. `landed` pulses with the last
    write, when `landed_signal` holds what `signal` did during that instruction.
    """

    def __init__(self, hardware: Hardware) -> None:
        width = hardware.bus.bytes
        super().__init__(
            hardware,
            {
                "rvalid": In(1),
                "rready": Out(1),
                "rdata": In(8 * width),
                "memory": Out(hardware.layouts[LOAD]["memory"]),
                "write": Out(write_port(hardware.local_bits, width)),
                "signal": In(hardware.engines),
                "landed": Out(1),
                "landed_signal": Out(hardware.engines),
            },
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        destinations = {
            "memory": self.memory,
            "bank": self.write.bank,
            "local": self.write.addr,
            "mask": self.write.mask,
            "signal": self.landed_signal,
        }
        beat = data.StructLayout({k: len(v) for k, v in destinations.items()} | {"last": 1})
        m.submodules.awaited = awaited = Queue(beat, reads_in_flight(self._hardware.bus))
        walker, step = self._walk(m, ~awaited.full, awaited.empty)
        m.d.comb += [
            self.done.eq(step & walker.last),
            awaited.push.eq(step),
            awaited.tail.memory.eq(self.instruction.memory),
            awaited.tail.bank.eq(self.instruction.bank),
            awaited.tail.local.eq(walker.local),
            awaited.tail.mask.eq(walker.mask),
            awaited.tail.signal.eq(self.signal),
            awaited.tail.last.eq(walker.last),
            self.rready.eq(awaited.valid),
            awaited.pop.eq(self.rvalid & awaited.valid),
            self.write.data.eq(delay(m, self.rdata, name="data")),
            *(port.eq(delay(m, awaited.head[name])) for name, port in destinations.items()),
        ]
        m.d.sync += [self.write.en.eq(awaited.pop), self.landed.eq(awaited.pop & awaited.head.last)]
        return m


class Storer(_Mover):
    """Writes activations to external memory. It is `done` when every burst has its response."""

    def __init__(self, hardware: Hardware) -> None:
        width = hardware.bus.bytes
        super().__init__(
            hardware,
            {
                "activations": Out(read_port(hardware.widths().activations, width)),
                "wvalid": Out(1),
                "wready": In(1),
                "wdata": Out(8 * width),
                "wstrb": Out(width),
                "wlast": Out(1),
                "bvalid": In(1),
            },
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        beat = Cat(self.wdata, self.wstrb, self.wlast)
        m.submodules.beats = beats = Queue(len(beat), WRITES_IN_FLIGHT)
        unsent, unanswered = Signal(range(WRITES_IN_FLIGHT)), Signal(_RESPONSE_BITS)
        answered = wire(m, unanswered == 0, "answered")
        # The counts run a cycle late, so the walker pauses well short of their limits.
        walker, step = self._walk(m, ~unsent[-2:].all() & ~unanswered[-1], answered)
        reading = delay(m, step, name="reading", reset=True)
        opened = delay(m, step & walker.opens_burst, name="opened", reset=True)
        ended = delay(m, step & walker.last, name="ended", reset=True)
        marks = delay(m, Cat(walker.mask, walker.closes_burst), 1 + READ_LATENCY, "marks")
        walked = Signal()
        m.d.comb += [
            self.activations.en.eq(reading),
            self.activations.bank.eq(self.instruction.bank),
            self.activations.addr.eq(delay(m, walker.local, name="local")),
            beats.push.eq(delay(m, reading, READ_LATENCY, reset=True)),
            beats.tail.eq(Cat(self.activations.data, marks)),
            beats.pop.eq(beats.valid & self.wready),
            beat.eq(beats.head),
            self.wvalid.eq(beats.valid),
            self.done.eq(walked & answered),
        ]
        m.d.sync += walked.eq(ended | walked & ~self.done)
        for count, up, down in ((unsent, reading, beats.pop), (unanswered, opened, self.bvalid)):
            with m.If(up ^ down):
                m.d.sync += count.eq(count + Mux(up, 1, -1))
        return m
