"""The cocotb test that the simulator runs, in a private folder that holds its session."""

import pickle
from pathlib import Path
from typing import Any

import cocotb
from cocotb.clock import Clock
from cocotb.simtime import get_sim_time
from cocotb.triggers import ClockCycles, FallingEdge, First, RisingEdge, Timer

from codesign.hardware.registers import Register
from codesign.toolflow.verify.driver import HANDSHAKE_LIMIT, RESET_CYCLES, Hang, drive

PERIOD_NS = 10


class CocotbBench:
    """Drives and samples on falling edges, where every simulator agrees on what is settled."""

    def __init__(self, dut: Any) -> None:
        self._dut = dut
        self._unsettled = False  # a write to the RAM has yet to take effect

    async def reset(self) -> None:
        dut = self._dut
        for name in ("awvalid", "wvalid", "arvalid", "awaddr", "araddr", "wdata"):
            getattr(dut, f"s_axi_{name}").value = 0
        dut.s_axi_bready.value = dut.s_axi_rready.value = 1
        dut.s_axi_wstrb.value = 0b1111
        dut.aresetn.value = 0
        Clock(dut.aclk, PERIOD_NS, "ns", impl="gpi").start(start_high=False)
        await ClockCycles(dut.aclk, RESET_CYCLES)
        await FallingEdge(dut.aclk)
        dut.aresetn.value = 1

    async def write_register(self, register: Register, value: int) -> None:
        dut = self._dut
        await FallingEdge(dut.aclk)
        dut.s_axi_awaddr.value, dut.s_axi_wdata.value = int(register), value
        dut.s_axi_awvalid.value = dut.s_axi_wvalid.value = 1
        for _ in range(HANDSHAKE_LIMIT):
            await FallingEdge(dut.aclk)
            if dut.s_axi_awready.value == 1:
                await FallingEdge(dut.aclk)
                dut.s_axi_awvalid.value = dut.s_axi_wvalid.value = 0
                return
        raise Hang

    async def await_interrupt(self, limit: int) -> int:
        began = get_sim_time("ns")  # the middle of cycle 1
        timeout = Timer(limit * PERIOD_NS, "ns")
        if await First(RisingEdge(self._dut.irq), timeout) is timeout:
            raise Hang
        await FallingEdge(self._dut.aclk)
        return 1 + round((get_sim_time("ns") - began) / PERIOD_NS)

    async def read_word(self, index: int) -> int:
        await self._settle()
        return int(self._dut.ram[index].value.resolve("ones").to_unsigned())

    async def write_word(self, index: int, value: int) -> None:
        self._dut.ram[index].value = value
        self._unsettled = True

    async def _settle(self) -> None:
        if self._unsettled:
            await FallingEdge(self._dut.aclk)
            self._unsettled = False


@cocotb.test()
async def run_session(dut: Any) -> None:
    # Both pickles pass between two of our own processes; neither is a user's file.
    session = pickle.loads(Path("session.pickle").read_bytes())
    bench = CocotbBench(dut)
    await bench.reset()
    Path("traces.pickle").write_bytes(pickle.dumps(await drive(bench, session)))
