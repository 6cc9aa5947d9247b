"""Layer pipelines against the NumPy reference, and their timing against simulation."""

import numpy as np
import pytest

from codesign.atoms.dataflow import pipeline_in
from codesign.toolflow.verify.compare import verify
from codesign.toolflow.verify.streaming import played, results_of, verify_stream
from tests.support.designs import random_samples
from tests.support.pipelines import random_pipeline


def seeds(quick, every):
    return [*range(quick), *(pytest.param(s, marks=pytest.mark.slow) for s in range(quick, every))]


@pytest.mark.parametrize("seed", seeds(6, 80))
def test_a_random_core_is_exact_in_values_and_cycles(seed):
    workload, plan, rng = random_pipeline(seed)
    samples, pipeline = random_samples(rng, workload, 2), pipeline_in(plan.hardware)
    assert verify_stream(workload, plan, pipeline, samples, "amaranth").failure is None


@pytest.mark.parametrize("seed", seeds(2, 30))
def test_stalls_at_both_ports_change_no_value_and_never_deadlock(seed):
    workload, plan, rng = random_pipeline(100 + seed)
    x, pipeline = random_samples(rng, workload, 3).stacked["x"], pipeline_in(plan.hardware)
    got = results_of(pipeline, played(pipeline, x, None, stalls=rng.uniform(0.05, 0.5)))
    np.testing.assert_array_equal(got, workload.evaluate(x).reshape(3, -1))


@pytest.mark.parametrize("seed", seeds(1, 12))
def test_a_random_pipeline_is_exact_in_verilog_behind_the_shell(seed, simulator):
    workload, plan, rng = random_pipeline(200 + seed)
    assert (
        verify(workload, plan, random_samples(rng, workload, 2), simulator="icarus").failure is None
    )
