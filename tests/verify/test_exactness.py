"""The promise: on any hardware, any mapping gives the reference's bits in the predicted cycles."""

import numpy as np
import pytest

import codesign as cd
from codesign.verify.compare import verify
from tests.support.designs import (
    assert_same,
    random_hardware,
    random_plan,
    random_samples,
)
from tests.support.workloads import any_workload


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(s, marks=pytest.mark.slow) for s in range(3, 20))]
)
def test_random_designs_are_bit_exact_and_cycle_exact(simulator, seed):
    rng = np.random.default_rng(seed)
    hardware, cycles = random_hardware(rng, seed % 3), 0
    for trial in range(20):
        workload = any_workload(rng)
        samples = random_samples(rng, workload)
        result = verify(
            workload, random_plan(rng, workload, hardware), samples, simulator=simulator.NAME
        )
        assert result.failure is None, (hardware, trial)
        assert result.simulated_cycles == result.predicted_cycles
        assert_same(result.outputs, workload.evaluate(samples.stacked))
        cycles += result.simulated_cycles
    assert cycles > 1000


def test_the_anomaly_detector_meets_its_target(simulator, shared_data):
    path = shared_data / "tflite" / "autoencoder.tflite"
    design = cd.explore(path, max={"macs": 256}).fastest()
    result = design.verify(np.load(path.with_suffix(".x.npy")))
    assert result.passed and result.simulated_cycles == design.figures["accel_cycles"]
    assert design.figures["latency_cycles"] <= 21_000
    assert_same(result.outputs, np.load(path.with_suffix(".y.npy")))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["residual", "vecmat32"])
def test_every_point_of_a_front_verifies(simulator, name):
    for design in cd.explore(f"example:{name}", max={"macs": 512}):
        result = design.verify()
        assert result.passed and result.simulated_cycles == design.figures["accel_cycles"], design
