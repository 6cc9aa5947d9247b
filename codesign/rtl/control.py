"""The AXI4-Lite registers."""

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib.wiring import In, Out

from codesign.machine.isa import Register, Status
from codesign.rtl.parts import wire
from codesign.rtl.ports import Component, Hdl, axi_lite_master


class Control(Component):
    """Pulses `go` the cycle after a start is written, and raises `irq` the cycle after `halt`.

    While it is busy, writes are answered and ignored. Addresses with no register read as zero.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "bus": In(axi_lite_master()),
                "go": Out(1),
                "base": Out(64),
                "entry": Out(32),
                "entry_bytes": Out(32),
                "halt": In(1),
                "bus_error": In(1),
                "irq": Out(1),
            }
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        bus = self.bus
        busy, failed, cycles = Signal(), Signal(), Signal(32)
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
            return accept & ~busy & (bus.awaddr[2:] == register // 4) & bus.wstrb[lane]

        for register, setting in settings.items():
            for lane in range(4):
                with m.If(written(register, lane)):
                    m.d.sync += setting.word_select(lane, 8).eq(bus.wdata.word_select(lane, 8))

        starting = wire(m, written(Register.CONTROL) & bus.wdata[0], "starting")
        m.d.sync += [self.go.eq(starting), failed.eq(~starting & (failed | self.bus_error))]
        with m.If(starting):
            m.d.sync += [busy.eq(1), self.irq.eq(0), cycles.eq(1)]
        with m.Elif(busy):
            m.d.sync += [busy.eq(~self.halt), self.irq.eq(self.halt), cycles.eq(cycles + 1)]
        with m.Elif(written(Register.STATUS) & (bus.wdata & Status.DONE.value).any()):
            m.d.sync += self.irq.eq(0)

        readable = settings | {
            Register.STATUS: Cat(busy, self.irq, failed),
            Register.CYCLES: cycles,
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
