import cocotb
import numpy as np
import pytest

from codesign.atoms.systolic.array import Array
from codesign.atoms.systolic.shape import array_latency
from codesign.hardware.isa import OPERAND_BITS
from sim.bench import cycle, launch, pack, start

ROWS, COLS = 5, 7


@cocotb.test()
async def tiles_follow_with_no_gap(dut):
    rng, steps = np.random.default_rng(0), []
    for _ in range(150):
        m, k = rng.integers(1, 8), rng.integers(1, ROWS + 1)
        values = [-255, -1, 0, 1, 255] if rng.random() < 0.3 else np.arange(-255, 256)
        x, w = rng.choice(values, (m, k)), rng.choice(values, (k, COLS))
        for step in range(max(m, k)):
            inputs = {
                "first": step == 0,
                "x": pack(x[step % m], OPERAND_BITS),
                "w": pack(w[step] if step < k else rng.integers(256, size=COLS), OPERAND_BITS),
            }
            steps.append((inputs, x[step] @ w if step < m else None))

    await start(dut, "first", "x", "w")
    for now, (inputs, _) in enumerate(steps):
        await cycle(dut, **inputs)
        due = now + 1 - array_latency(ROWS, COLS)
        if due >= 0 and steps[due][1] is not None:
            assert dut.sums.value.to_unsigned() == pack(steps[due][1], len(dut.sums) // COLS)


@pytest.mark.parametrize(("per_dsp", "lut_cols"), [(0, 0), (1, 0), (2, 0), (1, 3), (2, 2)])
def test_array(icarus, tmp_path, per_dsp, lut_cols):
    launch(icarus, Array(ROWS, COLS, per_dsp, lut_cols=lut_cols), "sim.test_array", tmp_path)
