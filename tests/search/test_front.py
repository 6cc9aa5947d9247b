from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest

import codesign as cd
from codesign.atoms.depthwise import Depthwise
from codesign.atoms.dot import Dot
from codesign.atoms.systolic import Systolic
from codesign.atoms.vector import Vector
from codesign.hardware.accelerator import Hardware
from codesign.hardware.library import Library
from codesign.hardware.memory import MemoryConfig, Scratchpads
from codesign.rewrites.saturate import saturate
from codesign.rewrites.source import Source
from codesign.schedule.fit import fits
from codesign.schedule.host_work import host_cycles
from codesign.schedule.plan import Plan
from codesign.search.budget import Budget
from codesign.search.estimate import OFF_CHIP, Context, Estimator
from codesign.search.exploration import explore
from codesign.search.figures import timed
from codesign.search.library_facts import library_facts, library_rules
from codesign.search.lower import Lowering
from codesign.search.request import Request, Subject
from codesign.search.space import hardware_columns
from codesign.search.tilings import block_sizes
from codesign.search.trellis import Decision
from codesign.search.values import ValueGraph
from tests.support.designs import XC7, constant

ARRAYS = (Systolic(1, 2, 1, 8), Dot(8), Systolic(4, 8, 2, 8))
SHELLS = (
    MemoryConfig(Scratchpads(1024, 512, 64), replace(XC7.bus, bytes=4)),
    MemoryConfig(Scratchpads(8192, 2048, 64), XC7.bus),
)
LIBRARY = Library((*ARRAYS, Depthwise(8, 1), Vector(4)), SHELLS)
SIZES = block_sizes(LIBRARY)
EVERY_SET = [
    Hardware(array + depthwise + vector, *memory_config)
    for array in [(), *((array,) for array in ARRAYS)]
    for depthwise in [(), (Depthwise(8, 1),)]
    for vector in [(), (Vector(4),)]
    for memory_config in SHELLS
    if array + depthwise + vector
]


def value_graph(workload):
    return ValueGraph(saturate(Source(workload), library_rules(LIBRARY), library_facts(LIBRARY)))


def small_workload(kind, rng):
    graph = cd.Graph()
    m, k, n = (int(size) for size in rng.integers(1, 30, 3))
    if kind == "windows":
        x, w = graph.input("x", (1, 5, 4, 8)), constant(graph, rng, (3, 3, 1, 8))
        y = graph.requantize(graph.conv(x, w, groups=8, padding=(1, 1, 1, 1)), 0.01)
        graph.output("y", graph.pool(y, "max", (2, 2)))
        return graph.workload()
    x = graph.input("x", (m, k))
    y = x @ constant(graph, rng, (k, n))
    if kind == "layers":
        y = graph.requantize(y, 0.01) @ constant(graph, rng, (n, 9))
    elif kind == "branches":
        y = graph.relu(y + x @ constant(graph, rng, (k, n)))
    elif kind == "shared":
        graph.output("raw", y)
        y = graph.transpose(graph.requantize(y, 0.01))
    graph.output("y", y)
    return graph.workload()


def extractions(graph):
    """Every way to choose an option for each value that is needed, first to last."""

    def choose(position, needed):
        if position < 0:
            yield []
        elif (value := graph.order[position]) not in needed or value.fixed or value.given:
            yield from choose(position - 1, needed)
        else:
            for option in value.options:
                for earlier in choose(position - 1, needed | set(option.children)):
                    yield [*earlier, (value, option)]

    for chosen in choose(len(graph.order) - 1, set(graph.outputs.values())):
        yield [(v, o) for v, o in chosen if o.call and not o.call.kernel.is_view(*o.call.specs)]


@cache
def cycles_on(call, atom, memory_config, context):
    tilings = [
        tiling
        for tiling in call.tilings(SIZES[atom])
        if fits(call.job, tiling, atom, memory_config.scratchpads)
    ]
    return (
        Estimator(call.job, tilings, [atom], [memory_config])(context)[0].cycles.min().item()
        if tilings
        else np.inf
    )


def brute_force_latency(graph, hardware):
    """Try every extraction, with each step on the host, starting the accelerator or continuing."""
    known = {}

    def on_atoms(call, context):
        job = call.job
        if (call.key, context) not in known:
            cycles = [
                cycles_on(call, atom, hardware.memory_config, context)
                for atom in hardware.atoms
                if call.family == atom.FAMILY
                and atom.accepts(job)
                and (context.constant_weights or atom.takes_any_weights(job))
            ]
            known[call.key, context] = min(cycles, default=np.inf)
        return known[call.key, context] + context.opens * XC7.host.start_cycles

    best = np.inf
    for steps in extractions(graph):
        choices = [
            ("host", "open", "go on") if o.call.job and hardware else ("host",) for _, o in steps
        ]
        for places in product(*choices):
            if ("host", "go on") in zip(("host", *places), places, strict=False):
                continue
            total = 0
            for (value, option), place, following in zip(
                steps, places, (*places[1:], ""), strict=True
            ):
                call = option.call
                if place == "host":
                    total += host_cycles(call.kernel, call.specs, XC7.host)
                    continue
                read = (option.operands[o.position][0] for o in call.job.activations)
                loaded = tuple(
                    OFF_CHIP if each.fixed or each.given else each.bytes_needed for each in read
                )
                stored = (
                    OFF_CHIP
                    if value in graph.outputs.values() or option.widths
                    else value.bytes_needed
                )
                constant = not call.job.weights or option.operands[1][0].fixed
                total += on_atoms(
                    call, Context(place == "open", following != "go on", loaded, stored, constant)
                )
            best = min(best, total)
    return best


def pareto(points):
    return sorted(
        {p for p in points if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points)}
    )


@pytest.mark.parametrize("limits", [{}, {"macs": 8}, {"sram_bytes": 5000}], ids=str)
@pytest.mark.parametrize("kind", ["layers", "branches", "shared", "windows"])
def test_the_search_finds_the_front_that_brute_force_does(kind, limits, monkeypatch):
    monkeypatch.setattr("codesign.search.costs.OVERLAP", {})  # test_derived.py has that
    graph = value_graph(small_workload(kind, np.random.default_rng(len(str(limits)))))
    allowed = [
        hardware
        for hardware in (None, *EVERY_SET)
        if all(hardware_columns(hardware, XC7)[name] <= most for name, most in limits.items())
    ]
    wanted = pareto(
        [(hardware_columns(h, XC7)["area"], brute_force_latency(graph, h)) for h in allowed]
    )
    monkeypatch.setattr("codesign.search.pareto.on_front", lambda rows, _: [True] * len(rows))
    found = explore(Request([Subject(graph.source.workload)], LIBRARY, XC7, Budget(limits, XC7)))
    assert found.summary["front_proved"] and len(wanted) > 1
    got = pareto([(point.figures["area"], point.estimate) for point in found.points])
    np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_the_front_is_close_to_that_of_every_design_timed_exactly(seed):
    graph = value_graph(small_workload("product", np.random.default_rng(seed)))
    [value] = graph.outputs.values()
    [option] = [option for option in value.options if option.call.job]
    job, exact = option.call.job, []
    for hardware in (h for h in EVERY_SET if h.atoms in zip(ARRAYS, strict=True)):
        for tiling in option.call.tilings(SIZES[hardware.atoms[0]]):
            if fits(job, tiling, hardware.atoms[0], hardware.scratchpads):
                mapping = Lowering(graph)(
                    {value: Decision(option)}, {value: (next(iter(hardware.units)), tiling)}
                )
                totals = timed(Plan(mapping, hardware), XC7).totals
                exact.append((hardware_columns(hardware, XC7)["area"], totals["steady_cycles"]))
    found = [
        p.figures
        for p in explore(
            Request([Subject(graph.source.workload)], LIBRARY, XC7, Budget({}, XC7))
        ).points
    ]
    for area, latency in pareto(exact):
        assert min(row["latency_cycles"] for row in found if row["area"] <= area) <= 1.05 * latency


def test_hardware_is_paid_for_once(tmp_path):
    atoms = tmp_path / "atoms.toml"
    memory_config = "[scratchpad]\nactivations = 8192\nweights = 8192\n[bus]\nbytes = 16"
    atoms.write_text(f"[[systolic]]\nrows = 8\n{memory_config}")
    one, three = (cd.explore(f"example:{name}", atoms=atoms).table for name in ("vecmat32", "mlp"))
    assert list(one.area) == list(three.area) and len(one) == 2


def test_a_budget_constrains_the_search_and_not_only_the_table():
    free, limited = (cd.explore("example:mlp", max=limits).table for limits in ({}, {"brams": 0}))
    assert limited.brams.max() == 0
    assert limited.latency_cycles.min() < free[free.brams == 0].latency_cycles.min()


def test_a_limit_on_host_work_gives_up_speed_for_it():
    graph = cd.Graph()
    graph.output("y", graph.input("x", (1, 3)) @ graph.input("w", (3, 2)))
    assert cd.explore(graph).table.atoms.tolist() == ["software"]
    front = cd.explore(graph, max={"host_macs": 0})
    assert front.table.host_macs.max() == 0 and front.table.accel_cycles.min() > 0


def test_a_budget_that_nothing_meets_says_how_near_the_search_came():
    fastest = cd.explore("example:vecmat32").fastest().figures["latency_cycles"]
    with pytest.raises(cd.InputError, match=f"meets latency_cycles=9; .* latency_cycles={fastest}"):
        cd.explore("example:vecmat32", max={"latency_cycles": 9})


@pytest.mark.parametrize("name", ["convnet", "mlp", "vecmat32"])
@pytest.mark.parametrize("column", ["accel_cycles", "dram_bytes"])
def test_a_designs_own_figure_is_a_budget_that_it_meets(tmp_path, name, column):
    (atoms := tmp_path / "atoms.toml").write_text("[[systolic]]\nrows = 8\n[[vector]]")
    best = cd.explore(f"example:{name}", atoms=atoms).fastest().figures
    again = cd.explore(f"example:{name}", atoms=atoms, max={column: best[column]}).fastest().figures
    assert again["latency_cycles"] <= best["latency_cycles"] and again[column] <= best[column]


def test_products_that_no_atom_can_take_get_a_notice(capsys):
    graph = cd.Graph()
    sums = graph.conv(graph.input("x", (1, 1, 900, 1)), graph.input("w", (1, 400, 1, 4)))
    graph.output("y", graph.requantize(sums, 0.01))
    cd.explore(graph)
    assert "every design leaves 801,600 multiply-accumulates" in capsys.readouterr().err
