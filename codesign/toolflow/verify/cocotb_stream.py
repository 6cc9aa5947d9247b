"""The cocotb test that puts a pipeline's core between the two ends of a `StreamBench`."""

import pickle
from pathlib import Path
from typing import Any

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, FallingEdge, ReadOnly

from codesign.toolflow.verify.driver import RESET_CYCLES


@cocotb.test()
async def play(dut: Any) -> None:
    bench = pickle.loads((path := Path("bench.pickle")).read_bytes())
    dut.aresetn.value = dut.s_axis_tvalid.value = dut.s_axis_tdata.value = 0
    dut.m_axis_tready.value = 0
    Clock(dut.aclk, 10, "ns", impl="gpi").start(start_high=False)
    await ClockCycles(dut.aclk, RESET_CYCLES)
    while not bench.is_over:
        await FallingEdge(dut.aclk)
        dut.aresetn.value = 1
        dut.s_axis_tdata.value, dut.s_axis_tvalid.value, dut.m_axis_tready.value = bench.drive()
        await ReadOnly()
        is_valid = bool(dut.m_axis_tvalid.value)
        data = dut.m_axis_tdata.value.resolve("ones").to_unsigned() if is_valid else 0
        bench.observe(bool(dut.s_axis_tready.value), is_valid, data, bool(dut.m_axis_tlast.value))
    path.write_bytes(pickle.dumps(bench))
