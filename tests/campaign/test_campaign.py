"""A short campaign, and its shrinking."""

import json

import numpy as np
import pytest

import codesign as cd
from codesign.ir.samples import Samples
from tests.campaign import __main__ as campaign
from tests.campaign.cases import drawn, fault
from tests.campaign.shrinking import shrunk
from tests.support.stalls import verify_with_stalls


@pytest.mark.parametrize("machine", [3, pytest.param(1000, marks=pytest.mark.slow)])
def test_a_short_campaign_finds_no_fault(icarus, tmp_path, machine):
    _, cases, _, _, on_atoms, faults, _ = campaign.on_machine(machine, 2, tmp_path, "icarus")
    assert (cases, faults) == (2, 0) and on_atoms


def test_stalls_cost_cycles_and_change_no_value(icarus):
    workload, plan, inputs, _ = drawn(3, 0)
    result = verify_with_stalls(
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


def test_a_depthwise_window_wider_than_its_image_is_exact_in_c():
    """The smallest case of a fault that the campaign found: GCC 12 vectorised it wrongly."""
    graph, x = cd.Graph(), np.zeros((1, 2, 3, 8), "int8")
    w = graph.constant((37 * np.arange(32)).astype("int8").reshape(1, 4, 1, 8))
    window = {"padding": (0, 0, 1, 2), "groups": 8, "x_zero_point": 20}
    graph.output("y", graph.apply("cd:conv", graph.input("x", x.shape), w, **window))
    assert np.array_equal(cd.loops(graph.workload(), "cpu").run(x), graph.workload().evaluate(x))


def test_padding_two_channels_is_exact_in_c():
    graph, x = cd.Graph(), np.arange(300, dtype="int32").reshape(5, 30, 2)
    padded = graph.apply(
        "cd:pad", graph.input("x", x.shape, "int32"), before=(0, 1, 0), after=(0, 1, 0)
    )
    graph.output("y", padded)
    assert np.array_equal(
        cd.loops(graph.workload(), "cpu").run(x), np.pad(x, [(0, 0), (1, 1), (0, 0)])
    )
