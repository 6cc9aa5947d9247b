from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

import codesign as cd
from codesign.ir.kernels.fused import stages_of
from codesign.ir.kernels.layout import Split
from codesign.search.lower import Lowering
from codesign.search.trellis import Decision
from codesign.search.values import ValueGraph
from tests.support.blocks import random_blocks
from tests.support.designs import (
    assert_same,
    constant,
    egraph_of,
    pick,
    random_samples,
    random_workload,
)
from tests.support.workloads import random_convnet


def chain(rng, dtype="int8", sizes=(5, 7, 30, 2, 6), nest_right=False):
    graph = cd.Graph()
    shapes = pairwise(sizes)
    first, *rest = (graph.input(f"m{i}", shape, dtype) for i, shape in enumerate(shapes))
    if nest_right:
        graph.output("y", first @ (rest[0] @ (rest[1] @ rest[2])))
    else:
        for factor in rest:
            first = graph.matmul(first, factor, w_zero_point=0 if dtype == "float32" else 3)
        graph.output("y", first)
    return graph.workload()


def siblings(rng, count=5):
    graph = cd.Graph()
    x = graph.input("x", (3, 9))
    for index in range(count):
        cols = 2 + index
        sums = graph.bias(
            x @ constant(graph, rng, (9, cols)), constant(graph, rng, (cols,), "int32")
        )
        graph.output(f"y{index}", graph.relu(graph.requantize(sums, rng.uniform(1e-8, 1e-7, cols))))
    return graph.workload()


def workloads():
    rng = np.random.default_rng(0)
    special = [chain(rng), chain(rng, "int32", nest_right=True), siblings(rng)]
    special += [cd.load("example:convnet"), *(random_convnet(rng) for _ in range(10))]
    special += [random_blocks(rng) for _ in range(8)]
    return special + [random_workload(rng, 12) for _ in range(12)]


def forcing(rng, graph, value, option):
    """Random decisions that use this option, if any extraction that needs its value is found."""
    decisions = {other: Decision(pick(rng, other.options)) for other in graph.order}
    decisions[value], needed = Decision(option), value
    while needed not in graph.outputs.values():
        users = [(v, o) for v in graph.order for o in v.options if needed in o.children]
        needed, way = pick(rng, users)
        decisions[needed] = Decision(way)
    return decisions


def test_every_rule_fires_and_every_node_it_makes_is_exact():
    rng, matches = np.random.default_rng(1), Counter()
    for workload in workloads():
        egraph = egraph_of(workload)
        assert egraph.stop_reason == "saturated"
        matches.update(egraph.matches)
        graph, inputs = ValueGraph(egraph), random_samples(rng, workload).stacked
        wanted = workload.evaluate(inputs)
        for value in graph.order:
            for option in value.options if len(value.options) > 1 else ():
                assert_same(
                    Lowering(graph)(forcing(rng, graph, value, option), {}).evaluate(inputs), wanted
                )
    assert [name for name, count in matches.items() if not count] == []


def test_float_products_are_not_reassociated():
    graph = ValueGraph(egraph_of(chain(None, "float32")))
    assert all(len(value.options) == 1 for value in graph.order)


def test_reassociation_shortens_a_chain():
    software = cd.explore(chain(None, sizes=(40, 40, 40, 1))).smallest()
    assert software.figures["host_macs"] == 2 * 40 * 40


def test_merging_pays_on_an_array_wider_than_each_product(tmp_path):
    (atoms := tmp_path / "atoms.toml").write_text("[[systolic]]\nrows = 4\ncols = 32")
    steps = cd.explore(siblings(np.random.default_rng(0), 3), atoms=atoms).fastest()._plan.steps
    assert [stages_of(step.kernel)[-1] for step in steps] == [Split((2, 3, 4))]


@pytest.mark.parametrize("seed", range(3))
def test_a_node_limit_is_reported_and_leaves_a_graph_that_lowers(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    workload = random_workload(rng)
    monkeypatch.setattr("codesign.rewrites.saturate.NODE_LIMIT", 20 + 60 * seed)
    egraph = egraph_of(workload)
    assert egraph.stop_reason == "node_limit"
    assert_same(Lowering(ValueGraph(egraph))({}, {}).evaluate(), workload.evaluate())
