"""Whole networks: groups that run depth-first, classifiers, and real models in RTL."""

import json

import numpy as np
import pytest

import codesign as cd
from codesign.hardware.accelerator import Hardware
from codesign.ir.kernels.rows import FixedSoftmax
from codesign.ir.samples import Samples
from codesign.schedule.steps import unit_of
from codesign.toolflow.verify.compare import verify
from tests.support.designs import SMALL, Vector, assert_same, constant, random_plan
from tests.support.workloads import bottlenecks

LIBRARY = """
[[systolic]]
rows = 8
cols = 8
[[depthwise]]
width = 16
[[vector]]
lanes = 4
[scratchpad]
activations = 16384
weights = 4096
[bus]
bytes = 4
"""


@pytest.fixture(scope="module")
def front(tmp_path_factory):
    (atoms := tmp_path_factory.mktemp("library") / "atoms.toml").write_text(LIBRARY)
    return cd.explore(bottlenecks(), atoms=atoms)


def is_grouped(design):
    return design.layers.rewrites.str.contains("depth-first").any()


def test_groups_keep_wide_tensors_off_the_bus_and_overlap_the_atoms(front):
    grouped = front.fastest()
    plain = [design for design in front if not is_grouped(design)][-1]
    widest = 32 * 32 * 48
    assert is_grouped(grouped) and grouped._plan.hardware.scratchpads.rolling
    assert grouped.figures["dram_bytes"] < widest < 2 * widest < plain.figures["dram_bytes"]
    assert grouped.figures["accel_cycles"] < 0.8 * grouped.layers.busy_cycles.sum()
    assert grouped.layers.cycles.sum() == grouped.figures["latency_cycles"]


def test_a_design_without_groups_has_no_rolling_buffers(front):
    built = [design for design in front if design._plan.hardware]
    assert all(is_grouped(design) for design in built if design._plan.hardware.scratchpads.rolling)
    assert not all(map(is_grouped, built))


def test_a_grouped_design_is_stored_and_lowered_whole(front, tmp_path):
    front.save(tmp_path)
    design = front.fastest()
    assert json.loads((tmp_path / "designs" / f"{design.id}.json").read_text())["format"] == 3
    design.to_loom().save(tmp_path / "accelerator.json")
    for again in (cd.load_front(tmp_path).fastest(), cd.load_design(tmp_path / "accelerator.json")):
        assert again.figures["latency_cycles"] == design.figures["latency_cycles"]
        assert_same(again.run(backend="numpy"), bottlenecks().evaluate())


def test_a_group_that_cannot_run_is_refused_with_the_reason(front, tmp_path):
    front.save(tmp_path)
    path = tmp_path / "designs" / f"{front.fastest().id}.json"
    path.write_text(path.read_text().replace('"n": 48', '"n": 24', 1))
    with pytest.raises(cd.InputError, match=r"\.json: the group from .* bands of whole rows"):
        cd.load_design(path).figures  # noqa: B018


@pytest.mark.slow
def test_a_grouped_design_takes_its_predicted_cycles(front, verilator):
    assert front.fastest().verify().passed


@pytest.mark.parametrize(
    "classes", [(2, 5), *(pytest.param(s, marks=pytest.mark.slow) for s in ((40, 1), (30, 900)))]
)
def test_a_classifiers_softmax_is_exact_on_the_vector_unit(simulator, classes):
    """A flat row has the greatest total, a peaked one the least, and no powers at all give none."""
    rng, graph = np.random.default_rng(0), cd.Graph()
    x = graph.input("x", classes)
    for name, steepness, peak in (("flat", 1e-4, 1), ("usual", 0.04, 1), ("none", 1, 0)):
        powers = np.exp(-np.arange(256) * steepness) * (2**31 - 1) * peak
        graph.output(
            name, graph.apply(FixedSoftmax.NAME, x, graph.constant(powers.astype("int32")))
        )
    workload, sizes = graph.workload(), SMALL.scratchpads
    hardware = Hardware((Vector(2, narrow=1, classify=1),), type(sizes)(8192, 512, 64), SMALL.bus)
    plans = (random_plan(rng, workload, hardware) for _ in range(20))
    plan = next(each for each in plans if {*map(unit_of, each.steps)} == {"vector0"})
    assert verify(workload, plan, Samples.of(None, workload.inputs)).failure is None


@pytest.mark.parametrize(("classes", "offered"), [(10, False), (1000, True)])
def test_hardware_that_a_workload_does_not_need_is_not_offered(classes, offered):
    rng, graph = np.random.default_rng(0), cd.Graph()
    logits = graph.requantize(graph.input("x", (1, 8)) @ constant(graph, rng, (8, classes)), 0.01)
    graph.output("y", graph.apply(FixedSoftmax.NAME, logits, graph.constant(np.ones(256), "int32")))
    table = cd.explore(graph, max={"macs": 8}).table
    assert table.atoms.str.contains("classify=1").any() == offered
    assert not table.atoms.str.contains("table|normalize").any()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["small_detector", "small_unet", "small_vit"])
def test_a_small_network_runs_whole_in_rtl(shared_data, verilator, name):
    x, y = (np.load(shared_data / "networks" / f"{name}.{part}.npy") for part in "xy")
    model = shared_data / "networks" / f"{name}.onnx"
    design = cd.explore(model, calibrate=x, max={"macs": 80}).fastest()
    result = design.verify(x)
    assert (
        result.passed and design.figures["host_cycles"] <= 0.03 * design.figures["latency_cycles"]
    )
    assert np.corrcoef(np.ravel(result.outputs), y.ravel())[0, 1] > 0.98


@pytest.mark.slow
def test_yolov8n_runs_whole_in_rtl(shared_data, verilator):
    model, target = "networks/yolov8n_no_weights.onnx", "targets/yardstick.toml"
    front = cd.explore(shared_data / model, target=shared_data / target, max={"macs": 288})
    result, figures = front.fastest().verify(), front.fastest().figures
    assert result.passed and result.simulated_cycles == figures["accel_cycles"]
    assert figures["host_cycles"] == 100
