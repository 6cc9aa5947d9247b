"""The load and store engines, which move rows of bytes over the AXI4 master."""

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from codesign.hardware.accelerator import Hardware
from codesign.hardware.isa import LOAD, READ_LATENCY, WRITES_IN_FLIGHT
from codesign.rtl.parts import Queue, delay, wire
from codesign.rtl.ports import Engine, Hdl, scratchpad_ports, write_port
from codesign.rtl.summary import Summary
from codesign.rtl.walker import BeatWalker

_RESPONSE_BITS = 12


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
        """Return the walker, and the signal that says that it gives a beat in this cycle."""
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
                "write": Out(write_port(hardware.local_bits, width, hardware.widths().bank)),
                "signal": In(hardware.engines),
                "landed": Out(1),
                "landed_signal": Out(hardware.engines),
            },
        )

    def summary(self) -> Summary:
        return Summary(
            "The loader, which reads external memory into the scratchpads and the "
            "instruction queues.",
            "it asks for one bus word a cycle; each lands after the memory's own latency.",
            {"bus_bytes": self._hardware.bus.bytes},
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
        m.submodules.awaited = awaited = Queue(beat, self._hardware.bus.reads_in_flight)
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
                **scratchpad_ports(hardware.widths(), hardware.ports["store"]),
                "wvalid": Out(1),
                "wready": In(1),
                "wdata": Out(8 * width),
                "wstrb": Out(width),
                "wlast": Out(1),
                "bvalid": In(1),
            },
        )

    def summary(self) -> Summary:
        return Summary(
            "The storer, which writes activations from their scratchpad to external memory.",
            "it sends one bus word a cycle, and is done when every burst has its response.",
            {"bus_bytes": self._hardware.bus.bytes},
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        beat = Cat(self.wdata, self.wstrb, self.wlast)
        m.submodules.beats = beats = Queue(len(beat), WRITES_IN_FLIGHT)
        unsent = Signal(range(WRITES_IN_FLIGHT))
        unanswered = Signal(_RESPONSE_BITS)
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
