import cocotb
import numpy as np

from codesign.hardware.isa import RESCALE_LATENCY
from codesign.ir.fixed_point import rescale
from codesign.ir.kernels.quantized import HEADROOM_BITS
from codesign.rtl.requantize import OperandRescaler
from sim.bench import cycle, launch, start

COUNT = 6000


@cocotb.test()
async def rounds_twice_as_the_reference_does(dut):
    rng = np.random.default_rng(0)
    values, shifts = rng.integers(-255, 256, COUNT), rng.integers(31, 63, COUNT)
    # Multipliers with few bits make ties.
    multipliers = rng.integers(0, 2**31, COUNT) & -(1 << rng.integers(0, 32, COUNT))
    wanted = rescale(values << HEADROOM_BITS, multipliers, shifts, "double")
    await start(dut, "value", "multiplier", "shift")
    for step in range(COUNT):
        await cycle(dut, value=values[step], multiplier=multipliers[step], shift=shifts[step])
        if (due := step + 1 - RESCALE_LATENCY) >= 0:
            assert dut.result.value.to_signed() == wanted[due], due


def test_rescaler(icarus, tmp_path):
    launch(icarus, OperandRescaler(), "sim.test_rescaler", tmp_path)
