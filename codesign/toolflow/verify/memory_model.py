"""The target's external memory, as gateware, so that a simulation needs no Python in its loop."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from codesign.base.numbers import ceil_log2, next_power_of_two
from codesign.hardware.fpga.bus import Bus
from codesign.rtl.parts import Queue
from codesign.rtl.ports import Component, Hdl, axi_master

_TIME_BITS = 32
_DECODE_ERROR = 0b11


class MemoryModel(Component):
    """An AXI4 slave in front of a plain synchronous RAM, whose ports are `ram`.

    It takes an address a cycle, gives the first data `latency` cycles after it and then a word a
    cycle, in order. It takes a word a cycle, and responds `latency` cycles after a burst's last.
    A read beyond `size` words, if that is given, is answered with a decode error.
    """

    def __init__(self, bus: Bus, size: int | None = None) -> None:
        self._bus, self._size = bus, size
        words, bits = bus.address_bits - ceil_log2(bus.bytes), 8 * bus.bytes
        ram = {"read": Out(1), "read_at": Out(words), "read_data": In(bits)}
        ram |= {"write": Out(bus.bytes), "write_at": Out(words), "write_data": Out(bits)}
        ports = {f"ram_{name}": member for name, member in ram.items()}
        super().__init__({"m_axi": In(axi_master(bus.address_bits, bus.bytes)), **ports})

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        axi, latency = self.m_axi, self._bus.latency
        low = ceil_log2(self._bus.bytes)
        now = Signal(_TIME_BITS)
        m.d.sync += now.eq(now + 1)
        burst = data.StructLayout({"word": len(self.ram_read_at), "len": 8, "due": _TIME_BITS})
        depth = next_power_of_two(2 * latency + 16)
        m.submodules.reads = reads = Queue(burst, depth)
        m.submodules.writes = writes = Queue(len(self.ram_write_at), depth)
        m.submodules.responses = responses = Queue(_TIME_BITS, depth)

        def reached(time: Hdl) -> Hdl:
            return ~(now - time)[_TIME_BITS - 1]

        read_beat = Signal(8)
        m.d.comb += [
            axi.arready.eq(~reads.full),
            reads.push.eq(axi.arvalid & axi.arready),
            reads.tail.word.eq(axi.araddr[low:]),
            reads.tail.len.eq(axi.arlen),
            reads.tail.due.eq(now + latency - 1),  # the RAM takes the last cycle
            self.ram_read.eq(reads.valid & reached(reads.head.due) & (~axi.rvalid | axi.rready)),
            self.ram_read_at.eq(reads.head.word + read_beat),
            reads.pop.eq(self.ram_read & (read_beat == reads.head.len)),
            axi.rdata.eq(self.ram_read_data),
        ]
        m.d.sync += axi.rvalid.eq(self.ram_read | axi.rvalid & ~axi.rready)
        with m.If(self.ram_read):
            m.d.sync += [axi.rlast.eq(reads.pop), read_beat.eq(read_beat + 1)]
            if self._size is not None:
                m.d.sync += axi.rresp.eq(Mux(self.ram_read_at < self._size, 0, _DECODE_ERROR))
        with m.If(reads.pop):
            m.d.sync += read_beat.eq(0)

        write_beat = Signal(8)
        m.d.comb += [
            axi.awready.eq(~writes.full),
            writes.push.eq(axi.awvalid & axi.awready),
            writes.tail.eq(axi.awaddr[low:]),
            axi.wready.eq(writes.valid & ~responses.full),
            self.ram_write_at.eq(writes.head + write_beat),
            self.ram_write_data.eq(axi.wdata),
            responses.push.eq(writes.pop),
            responses.tail.eq(now + latency),
            axi.bvalid.eq(responses.valid & reached(responses.head)),
            responses.pop.eq(axi.bvalid & axi.bready),
        ]
        with m.If(axi.wvalid & axi.wready):
            m.d.comb += [self.ram_write.eq(axi.wstrb), writes.pop.eq(axi.wlast)]
            m.d.sync += write_beat.eq(write_beat + 1)
        with m.If(writes.pop):
            m.d.sync += write_beat.eq(0)
        return m
