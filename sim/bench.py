"""What the benches share. Each is a module with cocotb tests and one pytest launcher."""

import json
import os

from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, FallingEdge

from codesign.rtl.verilog import to_verilog


def launch(simulator, component, module, folder, **parameters):
    build = simulator.build({"block.v": to_verilog(component, "block")}, "block")
    simulator.run(build, "block", module, folder, BENCH_PARAMETERS=json.dumps(parameters))


def parameters():
    return json.loads(os.environ["BENCH_PARAMETERS"])


async def start(dut, *inputs):
    """Start the clock and reset the block, with `inputs` at zero."""
    for name in inputs:
        getattr(dut, name).value = 0
    dut.aresetn.value = 0
    Clock(dut.aclk, 10, "ns", impl="gpi").start(start_high=False)
    await ClockCycles(dut.aclk, 3)
    await FallingEdge(dut.aclk)
    dut.aresetn.value = 1


async def cycle(dut, **inputs):
    """Hold `inputs` for one cycle; outputs are then those of the next."""
    for name, value in inputs.items():
        signal = getattr(dut, name)
        signal.value = int(value) % 2 ** len(signal)
    await FallingEdge(dut.aclk)


def pack(values, bits):
    return sum((int(value) % 2**bits) << (bits * index) for index, value in enumerate(values))
