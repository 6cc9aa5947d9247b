"""The promise: on any hardware, any mapping gives the reference's bits in the predicted cycles."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import codesign as cd
from codesign.atoms.depthwise import Depthwise
from codesign.atoms.dot import Dot
from codesign.atoms.output_stationary import OutputStationary
from codesign.atoms.systolic import Systolic
from codesign.atoms.vector import Vector
from codesign.hardware.accelerator import Hardware
from codesign.hardware.fpga.bus import Bus
from codesign.hardware.memory import Scratchpads
from codesign.schedule.program import outline
from codesign.toolflow.verify.compare import verify
from tests.support.blocks import random_blocks
from tests.support.designs import (
    assert_same,
    constant,
    extended,
    frugal,
    pick,
    random_hardware,
    random_plan,
    random_samples,
)
from tests.support.precisions import for_precisions, random_precisions
from tests.support.tflite_models import litert
from tests.support.tflite_networks import random_network
from tests.support.words import for_words, random_words
from tests.support.workloads import any_workload


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in range(1, 20))]
)
def test_random_designs_are_bit_exact_and_cycle_exact(check_random_plans, seed):
    rng = np.random.default_rng(seed)
    check_random_plans(rng, random_hardware(rng, seed % 3))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_frugal_hardware_is_exact(check_random_plans, seed):
    rng = np.random.default_rng(seed)
    check_random_plans(rng, frugal(rng, random_hardware(rng, max(seed % 4 - 1, 0))))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_hardware_is_exact_on_a_slower_memory_than_it_was_built_for(check_random_plans, seed):
    rng = np.random.default_rng(seed)
    hardware = random_hardware(rng, 2 - seed % 3)
    reads, latency = pick(rng, [(8, 5), (8, 30), (16, 13), (16, 100), (64, 200)])
    bus = replace(hardware.bus, latency=latency).built_to_await(reads)
    assert bus.makes_loads_pause
    check_random_plans(rng, replace(hardware, bus=bus))


@pytest.mark.slow
@pytest.mark.parametrize("banks", [4, 8])
def test_more_banks_of_activations_are_exact(check_random_plans, banks):
    rng = np.random.default_rng(banks)
    sizes = Scratchpads(512 * banks, 512, 64, banks)
    check_random_plans(rng, replace(random_hardware(rng, 0), scratchpads=sizes))


@pytest.mark.slow
def test_the_least_of_each_atom_is_exact(check_random_plans):
    atoms = Systolic(1, 1, 1, 4, 1), OutputStationary(2, 1, 1), Dot(2), Depthwise(1, 1), Vector(1)
    narrow = tuple(replace(atom, narrow=1) for atom in atoms)
    hardware = Hardware((*narrow, atoms[0]), Scratchpads(1024, 512, 64), Bus(4, 4, 24))
    check_random_plans(np.random.default_rng(0), hardware)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(18))
def test_a_transformers_parts_and_16_bit_layers_are_exact(check_random_plans, seed):
    rng, dtype = np.random.default_rng(seed), "int16" if seed % 2 else None
    hardware = extended(random_hardware(rng, seed % 3), 16 if dtype else 8)
    check_random_plans(rng, hardware, lambda rng: random_blocks(rng, dtype))


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in range(1, 24))]
)
def test_layers_of_different_widths_are_exact_on_one_accelerator(check_random_plans, seed):
    rng = np.random.default_rng(seed)
    hardware, widths = for_precisions(rng, random_hardware(rng, seed % 3))
    check_random_plans(rng, hardware, partial(random_precisions, widths=widths))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(9))
def test_32_bit_layers_are_exact(check_random_plans, seed):
    rng = np.random.default_rng(seed)
    check_random_plans(rng, for_words(random_hardware(rng, seed % 3)), random_words)


@pytest.fixture
def check_random_plans(simulator, request):
    return partial(check_plans, simulator, 20 if request.node.get_closest_marker("slow") else 8)


def check_plans(simulator, trials, rng, hardware, draw=any_workload):
    cycles = 0
    for trial in range(trials):
        workload = draw(rng)
        samples = random_samples(rng, workload)
        plan = random_plan(rng, workload, hardware, resident=trial % 3 == 2)
        result = verify(workload, plan, samples, simulator=simulator.NAME)
        assert result.failure is None, (hardware, trial)
        assert result.simulated_cycles == result.predicted_cycles == outline(plan).cycles
        assert_same(result.outputs, workload.evaluate(samples.stacked))
        cycles += result.simulated_cycles
    assert cycles > 1000


@pytest.mark.parametrize(
    ("name", "macs", "cycles"),
    [
        pytest.param("autoencoder", 256, 21_000, marks=pytest.mark.slow),
        pytest.param("resnet8", 256, 58_000, marks=pytest.mark.slow),
        pytest.param("dscnn", 320, 21_000, marks=pytest.mark.slow),
        pytest.param("mobilenet", 320, 64_000, marks=pytest.mark.slow),
    ],
)
def test_real_models_meet_their_targets(simulator, shared_data, name, macs, cycles):
    path = shared_data / "tflite" / f"{name}.tflite"
    design = cd.explore(path, max={"macs": macs}).fastest()
    result = design.verify(np.load(path.with_suffix(".x.npy")))
    assert result.passed and result.simulated_cycles == design.figures["accel_cycles"]
    assert design.figures["latency_cycles"] <= cycles and not design.figures["host_macs"]
    assert_same(result.outputs, np.load(path.with_suffix(".y.npy")))


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in range(1, 10))]
)
def test_a_random_point_of_a_random_networks_front_agrees_with_litert(simulator, tmp_path, seed):
    rng = np.random.default_rng(seed)
    workload = cd.load(path := random_network(rng, tmp_path / "network.tflite", depth=7))
    design = pick(rng, list(cd.explore(workload, max={"dsps": 100, "host_macs": 0})))
    [inputs] = random_samples(rng, workload, 4).stacked.values()
    result = design.verify(inputs)
    assert result.passed and result.simulated_cycles == design.figures["accel_cycles"] > 0
    assert_same(result.outputs, litert(path, inputs))


@pytest.mark.slow
def test_unlike_atoms_work_at_the_same_time(simulator, tmp_path):
    rng, graph = np.random.default_rng(0), cd.Graph()
    x = graph.input("x", (1, 20, 10, 8))
    for shape, groups in [((3, 3, 1, 8), 8), ((1, 1, 8, 8), 1)] * 2:
        sums = graph.conv(
            x, constant(graph, rng, shape), groups=groups, padding=(shape[0] // 2,) * 4
        )
        x = graph.requantize(sums, 0.005)
    graph.output("y", x)
    (atoms := tmp_path / "atoms.toml").write_text("[[dot]]\nwidth = 8\n[[depthwise]]\nwidth = 8")
    design = cd.explore(graph, atoms=atoms).fastest()
    result = design.verify()
    assert result.passed and result.simulated_cycles < 0.9 * design.layers.busy_cycles.sum()


@pytest.mark.slow
def test_every_point_of_a_front_verifies(simulator):
    for design in cd.explore("example:convnet", max={"area": 16_000}):
        result = design.verify()
        assert result.passed and result.simulated_cycles == design.figures["accel_cycles"], design
