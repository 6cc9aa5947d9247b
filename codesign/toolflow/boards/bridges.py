"""The gateware that joins the accelerator and the processor to LiteDRAM, each on its own port.

LiteX has bridges for both, but its width converters hang or corrupt data under our bursts, and its
processor's bridge needs a write-back cache to be quick, which every start would have to empty.

A native port takes a command for each word. It asks for a write's data later, and gives a read's
data later, both in order. It cannot be made to wait for either.
"""

from amaranth.hdl import Cat, ClockSignal, Instance, Module, ResetSignal, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from codesign.base.numbers import ceil_log2
from codesign.hardware.fpga.boards import LINE_BYTES, Board
from codesign.hardware.fpga.bus import Bus
from codesign.rtl.generate import TOP
from codesign.rtl.parts import Queue, wire
from codesign.rtl.ports import Component, Hdl, axi_lite_master, axi_master

_WORDS_IN_FLIGHT = 32  # more than LiteDRAM's own buffer and latency hold, so that it never starves
_BURSTS_IN_FLIGHT = 16
_INCREMENTING = 0b010  # Wishbone's mark on each beat of a burst but the last


def native_port(board: Board) -> Hdl:
    """Return the signature of the master of a LiteDRAM port. Addresses count words."""
    bits = 8 * board.port_bytes
    words = ceil_log2(board.memory_bytes // board.port_bytes)
    return wiring.Signature(
        {"cmd_valid": Out(1), "cmd_ready": In(1), "cmd_we": Out(1), "cmd_addr": Out(words)}
        | {"wdata_ready": In(1), "wdata_data": Out(bits), "wdata_we": Out(board.port_bytes)}
        | {"rdata_valid": In(1), "rdata_data": In(bits)}
    )


def wishbone() -> Hdl:
    request = {"cyc": 1, "stb": 1, "we": 1, "adr": 30, "sel": 4, "dat_w": 32, "cti": 3}
    members = {name: Out(bits) for name, bits in request.items()}
    return wiring.Signature(members | {"ack": In(1), "dat_r": In(32)})


class AcceleratorBridge(Component):
    """An AXI4 slave on a native port, which takes a beat a cycle. Writes go ahead of reads.

    It serves only what the accelerator sends: incrementing bursts of whole words, with the id 0.
    A bus that is narrower than the port takes a whole word of the port for each beat. A burst has
    its response once the controller has taken all its data, so any later read sees that data.
    """

    def __init__(self, bus: Bus, board: Board) -> None:
        self._bus, self._lanes = bus, board.port_bytes // bus.bytes
        axi = axi_master(bus.address_bits, bus.bytes)
        super().__init__({"axi": In(axi), "port": Out(native_port(board))})

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        axi, port = self.axi, self.port
        command = Cat(port.cmd_we, port.cmd_addr)
        m.submodules.commands = commands = Queue(len(command), 8)
        writes, write_at = self._write(m, ~commands.full)
        reads, read_at = self._read(m, ~commands.full & ~axi.wvalid)
        lane_bits = ceil_log2(self._lanes)
        m.d.comb += [
            commands.push.eq(writes | reads),
            commands.tail.eq(Cat(0, read_at[lane_bits:])),
            command.eq(commands.head),
            port.cmd_valid.eq(commands.valid),
            commands.pop.eq(commands.valid & port.cmd_ready),
        ]
        with m.If(axi.wvalid):
            m.d.comb += commands.tail.eq(Cat(1, write_at[lane_bits:]))
        return m

    def _bursts(self, m: Hdl, channel: str, step: Hdl) -> tuple[Hdl, Hdl, Hdl]:
        """Queue an address channel. Return whether it has a beat to `step` past, the address of
        that in beats, and whether it ends its burst."""
        valid, ready, address, length = (
            getattr(self.axi, channel + name) for name in ("valid", "ready", "addr", "len")
        )
        first = address[ceil_log2(self._bus.bytes) :]
        burst = data.StructLayout({"first": len(first), "length": len(length)})
        m.submodules[f"{channel}_bursts"] = bursts = Queue(burst, _BURSTS_IN_FLIGHT)
        beat = Signal(len(length), name=f"{channel}_beat")
        last = wire(m, beat == bursts.head.length, f"{channel}_last")
        m.d.comb += [
            ready.eq(~bursts.full),
            bursts.push.eq(valid & ready),
            bursts.tail.eq(Cat(first, length)),
            bursts.pop.eq(step & last),
        ]
        with m.If(step):
            m.d.sync += beat.eq(beat + 1)
        with m.If(bursts.pop):
            m.d.sync += beat.eq(0)
        return bursts.valid, wire(m, bursts.head.first + beat, f"{channel}_at"), last

    def _read(self, m: Hdl, may_ask: Hdl) -> tuple[Hdl, Hdl]:
        axi, port, lane_bits = self.axi, self.port, ceil_log2(self._lanes)
        asks = Signal()
        has_beat, address, last = self._bursts(m, "ar", asks)
        # A beat keeps its place here until it is handed over, so its word always finds room.
        m.submodules.awaited = awaited = Queue(1 + lane_bits, _WORDS_IN_FLIGHT)
        m.submodules.words = words = Queue(len(port.rdata_data), 2 * _WORDS_IN_FLIGHT)
        m.d.comb += [
            asks.eq(has_beat & may_ask & ~awaited.full),
            awaited.push.eq(asks),
            awaited.tail.eq(Cat(last, address[:lane_bits])),
            words.push.eq(port.rdata_valid),
            words.tail.eq(port.rdata_data),
            axi.rvalid.eq(words.valid),
            axi.rlast.eq(awaited.head[0]),
            axi.rdata.eq(words.head.word_select(awaited.head[1:], len(axi.rdata))),
            words.pop.eq(axi.rvalid & axi.rready),
            awaited.pop.eq(words.pop),
        ]
        return asks, address

    def _write(self, m: Hdl, may_ask: Hdl) -> tuple[Hdl, Hdl]:
        axi, port, lane_bits = self.axi, self.port, ceil_log2(self._lanes)
        asks = Signal()
        has_beat, address, last = self._bursts(m, "aw", asks)
        fields = {"data": len(axi.wdata), "mask": len(axi.wstrb), "lane": lane_bits, "last": 1}
        m.submodules.beats = beats = Queue(data.StructLayout(fields), _WORDS_IN_FLIGHT)
        unanswered = Signal(range(4 * _WORDS_IN_FLIGHT))
        m.d.comb += [
            axi.wready.eq(has_beat & may_ask & ~beats.full & ~unanswered[-1]),
            asks.eq(axi.wvalid & axi.wready),
            beats.push.eq(asks),
            beats.tail.eq(Cat(axi.wdata, axi.wstrb, address[:lane_bits], last)),
            beats.pop.eq(port.wdata_ready),
            port.wdata_data.eq(beats.head.data.replicate(self._lanes)),
            port.wdata_we.word_select(beats.head.lane, len(axi.wstrb)).eq(beats.head.mask),
            axi.bvalid.eq(unanswered.any()),
        ]
        written, answered = beats.pop & beats.head.last, axi.bvalid & axi.bready
        m.d.sync += unanswered.eq(unanswered + written - answered)
        return asks, address


class ProcessorBridge(Component):
    """A Wishbone slave on a native port, for a processor whose caches are write-through.

    A read asks for its whole line at once, and serves the rest of its burst from that. A write is
    answered at once, and the next access waits until the controller has its data.
    """

    def __init__(self, board: Board) -> None:
        self._word = board.port_bytes
        super().__init__({"bus": In(wishbone()), "port": Out(native_port(board))})

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        bus, port, words = self.bus, self.port, LINE_BYTES // self._word
        lane_bits, word_bits = ceil_log2(self._word // 4), ceil_log2(words)
        line, arrived = Signal(8 * LINE_BYTES, reset_less=True), Signal(range(words + 1))
        reading, writing, posted = Signal(), Signal(), Signal()
        wanted, within = bus.cyc & bus.stb, bus.adr[: lane_bits + word_bits]
        goes_on = (bus.cti == _INCREMENTING) & ~within.all()
        has_word = arrived[-1] | goes_on & (within[lane_bits:] < arrived)
        m.d.comb += [
            bus.ack.eq(posted | reading & wanted & has_word),
            bus.dat_r.eq(line.word_select(within, 32)),
        ]

        m.d.sync += posted.eq(0)
        with m.If(wanted & ~reading & ~writing):
            m.d.sync += [
                port.cmd_valid.eq(1),
                port.cmd_we.eq(bus.we),
                port.cmd_addr.eq(bus.adr[lane_bits:]),
                port.wdata_data.eq(bus.dat_w.replicate(self._word // 4)),
                port.wdata_we.eq(bus.sel << 4 * bus.adr[:lane_bits]),
                Cat(posted, writing, reading).eq(Cat(bus.we, bus.we, ~bus.we)),
                arrived.eq(0),
            ]
            with m.If(~bus.we):
                m.d.sync += port.cmd_addr[:word_bits].eq(0)
        with m.If(port.cmd_valid & port.cmd_ready):
            m.d.sync += [
                port.cmd_valid.eq(reading & ~port.cmd_addr[:word_bits].all()),
                port.cmd_addr[:word_bits].eq(port.cmd_addr[:word_bits] + 1),
            ]
        with m.If(port.rdata_valid):
            m.d.sync += [
                line.word_select(arrived[:word_bits], 8 * self._word).eq(port.rdata_data),
                arrived.eq(arrived + 1),
            ]
        with m.If(port.wdata_ready):
            m.d.sync += writing.eq(0)
        with m.If(reading & bus.ack & ~goes_on):
            m.d.sync += reading.eq(0)
        return m


class Subsystem(Component):
    """All that the SoC has of ours: the processor's bridge; and, given its `bus`, the accelerator
    with its own. The accelerator is the module of a bundle's Verilog."""

    def __init__(self, bus: Bus | None, board: Board) -> None:
        self._bus, self._board = bus, board
        members = {"processor": In(wishbone()), "processor_port": Out(native_port(board))}
        if bus:
            members |= {"s_axi": In(axi_lite_master()), "accelerator_port": Out(native_port(board))}
        super().__init__(members)

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        m.submodules.processor_bridge = processor = ProcessorBridge(self._board)
        wiring.connect(m, wiring.flipped(self.processor), processor.bus)
        wiring.connect(m, wiring.flipped(self.processor_port), processor.port)
        if self._bus:
            m.submodules.accelerator_bridge = bridge = AcceleratorBridge(self._bus, self._board)
            wiring.connect(m, wiring.flipped(self.accelerator_port), bridge.port)
            pins = {"i_aclk": ClockSignal(), "i_aresetn": ~ResetSignal()}
            for name, axi, driven in (("m_axi", bridge.axi, In), ("s_axi", self.s_axi, Out)):
                for (wire_name,), member, signal in axi.signature.flatten(axi):
                    pins[f"{'o' if member.flow == driven else 'i'}_{name}_{wire_name}"] = signal
            m.submodules.accelerator = Instance(TOP, **pins)
        return m
