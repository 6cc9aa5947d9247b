"""The whole accelerator: engines, their sequencers, scratchpads, and the AXI ports."""

from collections.abc import Callable
from functools import partial

from amaranth.hdl import Cat, Module, ResetInserter
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from codesign.base.numbers import ceil_log2
from codesign.hardware.accelerator import Hardware
from codesign.hardware.isa import FIRST_ATOM, LOAD, STORE
from codesign.rtl.array_memory import ArrayMemory
from codesign.rtl.control import Control
from codesign.rtl.dma import Loader, Storer
from codesign.rtl.ports import Component, Hdl, axi_lite_master, axi_master
from codesign.rtl.scratchpad import Scratchpad
from codesign.rtl.sequencer import Sequencer
from codesign.rtl.summary import Summary

_INCREMENTING = 0b01
_BUFFERABLE_MODIFIABLE = 0b0011


def blocks(hardware: Hardware) -> dict[str, Callable[[], Hdl]]:
    """Return what makes each block, by the name that the area model has for it."""
    makers: dict[str, Callable[[], Hdl]] = {
        "load": partial(Loader, hardware),
        "store": partial(Storer, hardware),
    }
    for unit, atom in zip(hardware.units, hardware.atoms, strict=True):
        makers[unit] = partial(atom.gateware, hardware.widths(atom))
    for number, name in enumerate(list(makers)):
        makers[f"{name}_sequencer"] = partial(Sequencer, hardware, number)
    memories = {
        name: partial(ArrayMemory if memory.gathered else Scratchpad, memory)
        for name, memory in hardware.memories.items()
    }
    return {"control": partial(Control, hardware.identity), **makers, **memories}


class Accelerator(Component):
    """An AXI4 master `m_axi`, AXI4-Lite registers `s_axi`, and `irq`, in the `sync` domain."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        memory = axi_master(hardware.bus.address_bits, hardware.bus.bytes)
        super().__init__({"m_axi": Out(memory), "s_axi": In(axi_lite_master()), "irq": Out(1)})

    def summary(self) -> Summary:
        bus = self._hardware.bus
        return Summary(
            "The accelerator. Its engines run their own queues of instructions, and share "
            "the scratchpads.",
            "it depends on the program; irq rises when a launch has ended.",
            {"atoms": self._hardware, "bus_bytes": bus.bytes, "address_bits": bus.address_bits},
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        hardware = self._hardware
        made = {name: make() for name, make in blocks(hardware).items()}
        control, names = made["control"], ("load", "store", *hardware.units)
        for name, block in made.items():
            m.submodules[name] = block if block is control else ResetInserter(control.clear)(block)
        wiring.connect(m, wiring.flipped(self.s_axi), control.bus)
        m.d.comb += self.irq.eq(control.irq)

        engines = {name: made[name] for name in names}
        self._sequence(m, control, engines, [made[f"{name}_sequencer"] for name in names])
        self._join_scratchpads(m, engines, made)
        self._join_bus(m, control, engines["load"], engines["store"])
        return m

    def _sequence(
        self, m: Hdl, control: Hdl, engines: dict[str, Hdl], sequencers: list[Hdl]
    ) -> None:
        hardware, loader = self._hardware, engines["load"]
        retired = [
            (engine.done, sequencer.header.signal)
            for engine, sequencer in zip(engines.values(), sequencers, strict=True)
        ]
        retired[LOAD] = loader.landed, loader.landed_signal
        for number, (engine, sequencer) in enumerate(
            zip(engines.values(), sequencers, strict=True)
        ):
            m.d.comb += [
                engine.instruction.eq(sequencer.instruction),
                engine.start.eq(sequencer.start),
                sequencer.done.eq(engine.done),
                sequencer.push.eq(
                    loader.write.en & (loader.memory == hardware.queue_number(number))
                ),
                sequencer.word.eq(loader.write.data),
                sequencer.granted.eq(Cat(done & signal[number] for done, signal in retired)),
            ]

        # A start is a load of the loader's first instructions, which go on to fetch all others.
        boot = sequencers[LOAD].boot_instruction
        m.d.comb += [
            sequencers[LOAD].boot.eq(control.go),
            boot.memory.eq(hardware.queue_number(LOAD)),
            boot.offset.eq(control.entry),
            boot.length.eq(control.entry_bytes),
            boot.rows.eq(1),
            loader.signal.eq(sequencers[LOAD].header.signal),
            control.halt.eq(engines["store"].done & sequencers[STORE].header.halt),
            control.illegal.eq(Cat(each.illegal for each in sequencers).any()),
            control.working.eq(Cat(each.running for each in sequencers[FIRST_ATOM:]).any()),
        ]

    def _join_scratchpads(self, m: Hdl, engines: dict[str, Hdl], made: dict[str, Hdl]) -> None:
        """Join each engine's ports to their memories, in the order in which those list them."""
        hardware, loader = self._hardware, engines["load"]
        free = {
            name: (iter(made[name].readers), iter(made[name].writers[1:]))
            for name in hardware.memories
        }
        for engine, ports in hardware.ports.items():
            for port in ports:
                own = free[hardware.memory_name(engine, port.memory)][port.writes]
                wiring.connect(m, getattr(engines[engine], port.name), next(own))
        for number, name in enumerate(hardware.memories):
            filled = made[name].writers[0]
            m.d.comb += filled.en.eq(loader.write.en & (loader.memory == number))
            for member in ("bank", "addr", "data", "mask"):
                m.d.comb += getattr(filled, member).eq(getattr(loader.write, member))

    def _join_bus(self, m: Hdl, control: Hdl, loader: Hdl, storer: Hdl) -> None:
        bus = self.m_axi
        for channel, mover in (("ar", loader), ("aw", storer)):
            driven = {
                "valid": mover.burst_valid,
                "addr": mover.burst_addr,
                "len": mover.burst_len,
                "size": ceil_log2(self._hardware.bus.bytes),
                "burst": _INCREMENTING,
                "cache": _BUFFERABLE_MODIFIABLE,
            }
            m.d.comb += [getattr(bus, channel + name).eq(value) for name, value in driven.items()]
            m.d.comb += mover.burst_ready.eq(getattr(bus, f"{channel}ready"))
            m.d.comb += [mover.base.eq(control.base), mover.stop.eq(control.stop)]
        refused = (
            getattr(bus, f"{c}valid") & ~getattr(bus, f"{c}ready") for c in ("ar", "aw", "w")
        )
        m.d.comb += [
            loader.rvalid.eq(bus.rvalid),
            loader.rdata.eq(bus.rdata),
            bus.rready.eq(loader.rready),
            *(
                getattr(bus, n).eq(getattr(storer, n))
                for n in ("wvalid", "wdata", "wstrb", "wlast")
            ),
            storer.wready.eq(bus.wready),
            storer.bvalid.eq(bus.bvalid),
            bus.bready.eq(1),
            control.bus_error.eq(bus.rvalid & bus.rresp[1] | bus.bvalid & bus.bresp[1]),
            control.bus_stalled.eq(Cat(refused).any()),
            control.quiet.eq(loader.quiet & storer.quiet),
        ]
