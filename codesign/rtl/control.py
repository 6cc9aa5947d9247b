"""The AXI4-Lite registers."""

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib.wiring import In, Out

from codesign.hardware.registers import Command, Register, Status
from codesign.rtl.parts import delay, wire
from codesign.rtl.ports import Component, Hdl, axi_lite_master
from codesign.rtl.summary import Summary


class Control(Component):
    """Pulses `go` the cycle after a start is written, and raises `irq` the cycle after `halt`.

    On a fault or an abort it holds `stop` until the bus is `quiet`, pulses `clear` to reset the
    engines, and raises `irq`. While it is busy, writes other than an abort are answered and
    ignored. Addresses with no register read as zero.
    """

    def __init__(self, identity: int) -> None:
        self._identity = identity
        events = ("halt", "bus_error", "illegal", "quiet", "working", "bus_stalled")
        super().__init__(
            {
                "bus": In(axi_lite_master()),
                "base": Out(64),
                "entry": Out(32),
                "entry_bytes": Out(32),
                **{name: In(1) for name in events},
                **{name: Out(1) for name in ("go", "stop", "clear", "irq")},
            }
        )

    def summary(self) -> Summary:
        return Summary(
            "The AXI4-Lite registers, which start, watch and abort a launch.",
            "go follows a start by 1 cycle, and irq follows halt by 1.",
            {"identity": f"{self._identity:#010x}"},
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        bus = self.bus
        busy = Signal()
        faults = Signal(3)
        settings = {
            Register.BASE_LOW: self.base[:32],
            Register.BASE_HIGH: self.base[32:],
            Register.ENTRY: self.entry,
            Register.ENTRY_BYTES: self.entry_bytes,
        }

        # AXI forbids a path from valid to ready without a register in it.
        accept = Signal()
        m.d.comb += [bus.awready.eq(accept), bus.wready.eq(accept)]
        m.d.sync += [
            accept.eq(bus.awvalid & bus.wvalid & ~accept & ~bus.bvalid),
            bus.bvalid.eq(accept | bus.bvalid & ~bus.bready),
        ]

        def written(register: Register, lane: int = 0) -> Hdl:
            return accept & (bus.awaddr[2:] == register // 4) & bus.wstrb[lane]

        for register, setting in settings.items():
            for lane in range(4):
                with m.If(written(register, lane) & ~busy):
                    m.d.sync += setting.word_select(lane, 8).eq(bus.wdata.word_select(lane, 8))

        def sets(register: Register, bit: int) -> Hdl:
            return written(register) & (bus.wdata & int(bit)).any()

        starting = wire(m, sets(Register.CONTROL, Command.START) & ~busy, "starting")
        found = Cat(self.bus_error, self.illegal, sets(Register.CONTROL, Command.ABORT))
        halts = wire(m, self.halt & ~faults.any(), "halts")
        m.d.sync += [
            self.go.eq(starting),
            self.stop.eq(busy & faults.any() & ~self.clear),
            self.clear.eq(self.stop & self.quiet & ~self.clear),
        ]
        with m.If(starting):
            m.d.sync += [busy.eq(1), self.irq.eq(0), faults.eq(0)]
        with m.Elif(busy & (halts | self.clear)):
            m.d.sync += [busy.eq(0), self.irq.eq(1)]
        with m.Elif(busy):
            m.d.sync += faults.eq(faults | found)
        with m.Elif(sets(Register.STATUS, Status.DONE)):
            m.d.sync += self.irq.eq(0)

        def counter(event: Hdl, name: str) -> Hdl:
            """It counts a cycle late, and from the cycle in which the start is written."""
            count = Signal(32, name=name)
            counts = delay(m, (busy | starting) & event, name="counts", reset=True)
            with m.If(self.go):
                m.d.sync += count.eq(counts)
            with m.Elif(counts):
                m.d.sync += count.eq(count + 1)
            return count

        readable = settings | {
            Register.STATUS: Cat(busy, self.irq, faults),
            Register.CYCLES: counter(1, "cycles"),
            Register.STALLS: counter(~self.working, "stalls"),
            Register.BUS_STALLS: counter(self.bus_stalled, "bus_stalls"),
            Register.IDENTITY: self._identity,
        }
        m.d.comb += bus.arready.eq(~bus.rvalid)
        m.d.sync += bus.rvalid.eq(bus.arvalid & ~bus.rvalid | bus.rvalid & ~bus.rready)
        with m.If(~bus.rvalid), m.Switch(bus.araddr[2:]):
            for register, value in readable.items():
                with m.Case(register // 4):
                    m.d.sync += bus.rdata.eq(value)
            with m.Default():
                m.d.sync += bus.rdata.eq(0)
        return m
