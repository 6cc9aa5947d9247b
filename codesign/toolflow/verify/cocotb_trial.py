"""The cocotb test that plays an atom's trial: a word of inputs a cycle, and a word of results."""

import json
from pathlib import Path
from typing import Any

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, FallingEdge, ReadOnly

from codesign.toolflow.verify.driver import RESET_CYCLES


@cocotb.test()
async def play(dut: Any) -> None:
    dut.aresetn.value = dut.inputs.value = 0
    Clock(dut.aclk, 10, "ns", impl="gpi").start(start_high=False)
    await ClockCycles(dut.aclk, RESET_CYCLES)
    results = []
    for word in json.loads(Path("inputs.json").read_text()):
        await FallingEdge(dut.aclk)
        dut.aresetn.value, dut.inputs.value = 1, word
        await ReadOnly()
        results.append(dut.results.value.resolve("ones").to_unsigned())
    Path("results.json").write_text(json.dumps(results))
