"""The last resort: Amaranth's own simulator, which needs no system tool but reads no Verilog."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

from amaranth.hdl import Fragment, Instance, Module
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.sim import Simulator

from codesign.base.errors import InputError
from codesign.hardware.accelerator import Hardware
from codesign.hardware.registers import Register
from codesign.rtl.accelerator import Accelerator
from codesign.rtl.ports import Hdl
from codesign.toolflow.verify.driver import HANDSHAKE_LIMIT, Hang, Session, Trace, drive
from codesign.toolflow.verify.memory_model import MemoryModel


class _AmaranthBench:
    def __init__(self, context: Any, dut: Any, ram: Any) -> None:
        self._context, self._dut, self._ram = context, dut, ram
        context.set(dut.s_axi.bready, 1)
        context.set(dut.s_axi.wstrb, 0b1111)

    async def write_register(self, register: Register, value: int) -> None:
        context, bus = self._context, self._dut.s_axi
        context.set(bus.awaddr, int(register))
        context.set(bus.wdata, value)
        for valid in (bus.awvalid, bus.wvalid):
            context.set(valid, 1)
        await self._cycles_until(bus.awready, HANDSHAKE_LIMIT)
        await context.tick()
        for valid in (bus.awvalid, bus.wvalid):
            context.set(valid, 0)

    async def await_interrupt(self, limit: int) -> int:
        return 1 + await self._cycles_until(self._dut.irq, limit)

    async def _cycles_until(self, signal: Any, limit: int) -> int:
        for cycles in range(limit):
            if self._context.get(signal):
                return cycles
            await self._context.tick()
        raise Hang

    async def read_word(self, index: int) -> int:
        return int(self._context.get(self._ram.data[index]))

    async def write_word(self, index: int, value: int) -> None:
        self._context.set(self._ram.data[index], value)


def simulate(hardware: Hardware, image: bytes, session: Session, waves: Path | None) -> list[Trace]:
    m, word = Module(), hardware.bus.bytes
    contents = [
        int.from_bytes(image[at : at + word], "little") for at in range(0, len(image), word)
    ]
    m.submodules.dut = dut = Accelerator(hardware)
    m.submodules.model = model = MemoryModel(hardware.bus)
    m.submodules.ram = ram = Memory(shape=8 * word, depth=len(contents), init=contents)
    read, write = ram.read_port(), ram.write_port(granularity=8)
    wiring.connect(m, dut.m_axi, model.m_axi)
    m.d.comb += [
        read.en.eq(model.ram_read),
        read.addr.eq(model.ram_read_at),
        model.ram_read_data.eq(read.data),
        write.en.eq(model.ram_write),
        write.addr.eq(model.ram_write_at),
        write.data.eq(model.ram_write_data),
    ]
    traces: list[Trace] = []

    async def testbench(context: Any) -> None:
        traces.extend(await drive(_AmaranthBench(context, dut, ram), session))

    simulator = amaranth_simulator(m)
    simulator.add_clock(1e-8)
    simulator.add_testbench(testbench)
    with simulator.write_vcd(str(waves)) if waves else nullcontext():
        simulator.run()
    return traces


def amaranth_simulator(top: Hdl) -> Hdl:
    """Return Amaranth's simulator, unless it would silently leave out a module of Verilog."""
    fragments = [design := Fragment.get(top, None)]
    for fragment in fragments:
        if isinstance(fragment, Instance):
            raise InputError(f"an atom instantiates {fragment.type}, but its VERILOG names no file")
        fragments += (child for child, *_ in fragment.subfragments)
    return Simulator(design)
