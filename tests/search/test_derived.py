"""The default library: it follows from the workload, and no other library or budget beats it."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import codesign as cd
from codesign.atoms.depthwise import Depthwise
from codesign.atoms.systolic import Systolic
from codesign.hardware.accelerator import Hardware
from codesign.hardware.fpga.target import load_target
from codesign.hardware.memory import Scratchpads
from codesign.search import exploration
from codesign.search.budget import Budget
from codesign.search.builds import Builder
from codesign.search.space import Space, hardware_columns
from tests.support.designs import constant, pick
from tests.support.workloads import bottlenecks, random_convnet

LIMITS = {
    "luts": (9000, 16000, 30000),
    "dsps": (4, 16, 64),
    "brams": (0, 8, 32),
    "macs": (12, 40, 150),
    "sram_bytes": (8000, 30000, 90000),
    "area": (16000, 30000, 60000),
}


def layers(shapes, rows=64):
    """Products that each have an input of their own."""
    graph, rng = cd.Graph(), np.random.default_rng(0)
    for number, (k, n) in enumerate(shapes):
        sums = graph.input(f"x{number}", (rows, k)) @ constant(graph, rng, (k, n))
        graph.output(f"y{number}", graph.requantize(sums, 0.004))
    return graph.workload()


def least_latency(workload, **options):
    return cd.explore(workload, **options).table.latency_cycles.min()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_a_looser_budget_is_never_slower_whichever_columns_it_limits(seed):
    rng = np.random.default_rng(seed)
    workload = random_convnet(rng) if seed else cd.load("example:convnet")
    budgets = [{}]
    for column in rng.permutation(list(LIMITS))[:4].tolist():
        budgets.append(budgets[-1] | {column: pick(rng, LIMITS[column])})
    budgets += [{column: limit} for column, limit in list(budgets[-1].items())[1:]]
    tables = [cd.explore(workload, max=budget).table for budget in budgets]
    # Whatever one search found must be matched by each other search that could afford it. Of
    # designs whose estimates are within 1% a search times only the smallest, which leaves that gap.
    for (budget, own), other in product(zip(budgets, tables, strict=True), tables):
        affordable = other[(other[list(budget)] <= list(budget.values())).all(axis=1)]
        assert own.latency_cycles.min() <= 1.01 * affordable.latency_cycles.min(), budget


def test_the_sides_of_an_array_divide_the_layers():
    fastest = cd.explore(layers([(27, 12), (45, 36)], 500), max={"macs": 110}).fastest()
    assert "systolic(rows=9,cols=12," in fastest.figures["atoms"]
    assert fastest.figures["utilization"] > 0.8


def test_an_array_has_columns_in_luts_once_the_dsps_run_out():
    figures = (
        cd.explore("example:convnet", target="ecp5-85f", max={"luts": 45000}).fastest().figures
    )
    assert "lut_cols" in figures["atoms"] and figures["macs"] > figures["dsps"] > 0.8 * 156


@pytest.mark.parametrize("name", ["xc7", "ecp5-85f"])
def test_a_design_gets_the_cheapest_build_that_fits(name):
    target, rng = load_target(name), np.random.default_rng(0)
    atoms = Systolic(6, 8, 2, 16, narrow=1), Depthwise(8, 1, narrow=1)
    hardware = Hardware(atoms, Scratchpads(8192, 4096, 64), target.bus)
    builds = product(*(atom.builds(target.family) for atom in atoms))
    every = [hardware_columns(replace(hardware, atoms=each), target) for each in builds]
    for _ in range(20):
        within = pick(rng, every)
        budget = Budget({"luts": within["luts"], "dsps": within["dsps"] + rng.integers(9)}, target)
        built = hardware_columns(Builder(target, budget, ("area",)).built(hardware), target)
        assert budget.allows(built)
        assert built["area"] == min(each["area"] for each in every if budget.allows(each))


@pytest.mark.parametrize("target", ["xc7", "ecp5-85f"])
def test_the_floors_of_a_set_are_just_below_its_columns(target, monkeypatch):
    spaces = []
    monkeypatch.setattr(exploration, "Space", lambda *a: spaces.append(Space(*a)) or spaces[0])
    cd.explore(bottlenecks(), target=target, max_sets=10)
    [space] = spaces
    sets = np.random.default_rng(0).choice(space.size, 300)
    floors = space.floors(sets)
    shares, fitting = [], np.flatnonzero(np.isfinite(floors["area"]))
    assert len(fitting) > 50
    for position in fitting:
        exact = space.columns(sets.item(position))
        assert all(floor[position] <= exact[column] for column, floor in floors.items())
        shares.append(floors["area"][position] / exact["area"])
    assert np.median(shares) > 0.9


def test_a_sample_of_the_kernels_finds_as_good_a_design(monkeypatch, capsys):
    workload = layers(np.random.default_rng(0).integers(8, 90, (24, 2)).tolist())
    wanted = least_latency(workload, max={"macs": 128})
    monkeypatch.setattr("codesign.search.stand_ins.MOST_FORMS", 8)
    monkeypatch.setattr("codesign.search.stand_ins._SAMPLED", 12)
    front = cd.explore(workload, max={"macs": 128})
    assert "compared on a sample" in capsys.readouterr().err and not front.summary["front_proved"]
    assert front.table.latency_cycles.min() <= 1.05 * wanted
    assert not front.fastest().figures["host_macs"]


def test_a_design_whose_program_would_be_very_long_is_left_out(monkeypatch, capsys, tmp_path):
    memories = "[scratchpad]\nactivations = [1024, 65536]\nweights = [512, 32768]"
    (atoms := tmp_path / "atoms.toml").write_text(f"[[systolic]]\nrows = [2, 16]\n{memories}")
    workload = layers([(200, 100)], 300)
    whole = cd.explore(workload, atoms=atoms).table
    monkeypatch.setattr("codesign.search.designs.MANY_BLOCKS", 16)
    short = cd.explore(workload, atoms=atoms).table
    assert "slow designs are left out" in capsys.readouterr().err
    assert len(short) < len(whole) and short.latency_cycles.min() == whole.latency_cycles.min()
    assert set(whole.design) <= set(cd.explore(workload, atoms=atoms, all=True).table.design)


def test_the_search_cost_counts_atoms_that_overlap(monkeypatch, tmp_path):
    library = "[[systolic]]\nrows = 8\ncols = 8\n[[depthwise]]\nwidth = 32\n[[vector]]\n"
    memories = "[scratchpad]\nactivations = 262144\nweights = 16384\n[bus]\nbytes = 16"
    (atoms := tmp_path / "atoms.toml").write_text(library + memories)

    def error():
        found = []
        with monkeypatch.context() as patch:
            patch.setattr(
                exploration, "front_of", lambda _, timed, __: found.extend(timed) or timed
            )
            cd.explore(bottlenecks(), atoms=atoms)
        best = min(found, key=lambda point: point.figures["latency_cycles"])
        return abs(best.estimate / best.figures["latency_cycles"] - 1)

    counted = error()
    monkeypatch.setattr("codesign.search.costs.OVERLAP", {})
    assert counted < 0.6 * error()


def test_hardware_whose_sums_are_too_short_for_a_layer_says_so(capsys):
    design = cd.explore(layers([(8, 8)]), target="ecp5-25f", max={"macs": 16}).fastest()
    assert "sum_bits=18" in design.figures["atoms"]
    graph = cd.Graph()
    sums = graph.input("x", (8, 512)) @ constant(graph, np.random.default_rng(0), (512, 8))
    graph.output("y", graph.requantize(sums, 0.0002))
    assert cd.explore(graph, hardware=design).fastest().figures["host_macs"]
    assert "A layer needs sum_bits = 25, and the atoms have 18" in capsys.readouterr().err
