import cocotb
import numpy as np
import pytest

from codesign.hardware.isa import REQUANTIZE_LATENCY
from codesign.ir.fixed_point import ROUNDINGS, rescale
from codesign.rtl.requantize import Requantizer
from sim.bench import cycle, launch, start

COUNT = 1500


OUTPUTS = {
    32: [(0, -(2**31), 2**31 - 1), (2**31 - 1, -(2**31), 2**31 - 1), (-(2**31), -9, 99)],
    9: [(-128, -128, 127), (255, 0, 255), (-128, 0, 255), (3, -9, 99)],
}


@cocotb.test()
@cocotb.parametrize(rounding=ROUNDINGS)
async def rounds_and_saturates_as_the_reference_does(dut, rounding):
    await start(dut, "value", "multiplier", "shift")
    for output in [(-5, -128, 127), *OUTPUTS[len(dut.result)]]:
        await check(dut, rounding, output)


async def check(dut, rounding, output):
    rng = np.random.default_rng(0)
    extremes = rng.choice([-(2**31), 2**31 - 1, -1, 0, 1], COUNT)
    values = np.choose(
        rng.integers(3, size=COUNT),
        [rng.integers(-(2**31), 2**31, COUNT), rng.integers(-700, 700, COUNT), extremes],
    )
    multipliers = np.where(
        rng.random(COUNT) < 0.5,
        rng.choice([0, 1, 2**30, 2**31 - 1], COUNT),
        rng.integers(0, 2**31, COUNT),
    )
    shifts = np.where(
        rng.random(COUNT) < 0.5, rng.integers(28, 36, COUNT), rng.integers(1, 63, COUNT)
    )
    zero_point, low, high = output
    wanted = np.clip(rescale(values, multipliers, shifts, rounding) + zero_point, low, high)

    await cycle(dut, rounding=ROUNDINGS.index(rounding), zero_point=zero_point, low=low, high=high)
    for step in range(COUNT):
        await cycle(dut, value=values[step], multiplier=multipliers[step], shift=shifts[step])
        if (due := step + 1 - REQUANTIZE_LATENCY) >= 0:
            assert dut.result.value.to_signed() == wanted[due], (
                values[due],
                multipliers[due],
                shifts[due],
            )


@pytest.mark.parametrize("bits", OUTPUTS)
def test_requantizer(icarus, tmp_path, bits):
    launch(icarus, Requantizer(bits), "sim.test_requantizer", tmp_path)
