"""A short campaign, and its shrinking."""

import json

import numpy as np
import pytest

import codesign as cd
from codesign.ir.samples import Samples
from codesign.verify.compare import verify
from tests.campaign import __main__ as campaign
from tests.campaign.cases import drawn, fault
from tests.campaign.shrinking import shrunk


@pytest.mark.parametrize("machine", [3, pytest.param(1000, marks=pytest.mark.slow)])
def test_a_short_campaign_finds_no_fault(icarus, tmp_path, machine):
    _, cases, _, _, on_atoms, faults, _ = campaign.on_machine(machine, 2, tmp_path, "icarus")
    assert (cases, faults) == (2, 0) and on_atoms


def test_stalls_cost_cycles_and_change_no_value(icarus):
    workload, plan, inputs, _ = drawn(3, 0)
    result = verify(
        workload, plan, Samples.of(inputs, workload.inputs), simulator="icarus", stalls=96
    )
    assert result.passed and result.simulated_cycles > result.predicted_cycles


def test_a_case_shrinks_to_the_operation_that_fails():
    case = drawn(0, 0)._replace(stalls=16)
    guilty = case.plan.steps[len(case.plan.steps) // 2]
    small = shrunk(case, lambda each: any(step.kernel == guilty.kernel for step in each.plan.steps))
    assert [step.kernel for step in small.plan.steps] == [guilty.kernel]
    assert not small.stalls and not any(map(np.any, small.inputs.values()))
    assert fault(small, "numpy") is None


def test_a_fault_is_counted_and_its_smallest_case_is_kept(monkeypatch, tmp_path):
    monkeypatch.setattr(campaign, "fault", lambda case, stage, simulator: stage == "cpu" and "odd")
    assert campaign.on_machine(1, 1, tmp_path)[-2] == 1
    assert json.loads((tmp_path / "1-0" / "case.json").read_text())["fault"] == "cpu: odd"
    assert len(cd.load(tmp_path / "1-0" / "mapping.json").calls) == 1
