from collections import Counter
from itertools import product

import numpy as np
import pytest

import codesign as cd
from codesign.hardware.describe import describe
from codesign.hardware.tiling import ORDERS, Tiling
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.arithmetic import Matmul
from codesign.schedule.interpret import interpret
from codesign.schedule.loops import blocks, schedule_text
from codesign.schedule.segments import distinct_blocks
from codesign.schedule.steps import AtomStep
from codesign.schedule.table import beats
from tests.support.designs import (
    assert_same,
    pick,
    random_hardware,
    random_plan,
    random_samples,
)
from tests.support.workloads import any_workload


def product_step(m, k, n, tiling):
    specs = Spec((m, k), "int8"), Spec((k, n), "int8")
    results = ("y",), (Spec((m, n), "int32"),)
    return AtomStep(
        "id",
        "p",
        Matmul(),
        ("x", "w"),
        specs,
        *results,
        (),
        "unit",
        describe(Matmul(), specs),
        tiling,
    )


@pytest.mark.parametrize("seed", range(40))
def test_the_loop_tree_covers_each_point_once_in_the_order_that_is_timed(seed):
    rng = np.random.default_rng(seed)
    extents = [int(size) for size in rng.integers(1, 12, 3)]
    step = product_step(
        *extents, Tiling(pick(rng, ORDERS), *(int(rng.integers(1, e + 1)) for e in extents))
    )
    walked = list(blocks(step))
    timed = distinct_blocks(step.job, step.tiling, (), last_apart=True)
    assert [block.starts for block in walked] == list(map(tuple, timed.starts.T.tolist()))
    assert [block.sizes for block in walked] == list(map(tuple, timed.sizes.T.tolist()))
    points = Counter(point for block in walked for point in product(*block))
    assert points == Counter(product(*map(range, extents)))


def test_the_printed_tree_shows_remainders():
    step = product_step(20, 64, 8, Tiling("mnk", 8, 32, 8))
    plan = type("OneStep", (), {"phases": lambda self: [[step]]})()
    assert schedule_text(plan).splitlines() == [
        "start accelerator:",
        "  # p: int8[20, 64] -> int32[20, 8]",
        "  for m in range(0, 20, 8):",
        "    for k in range(0, 64, 32):",
        "      unit.matmul[m: m .. min(20, m + 8), k: k .. k + 32, n: 0 .. 8]",
    ]


@pytest.mark.parametrize("seed", range(80))
def test_any_schedule_gives_the_reference_in_numpy(seed):
    rng = np.random.default_rng(seed)
    workload = any_workload(rng)
    plan = random_plan(rng, workload, random_hardware(rng))
    for sample in random_samples(rng, workload):
        assert_same(interpret(plan, sample), workload.named_outputs(workload.trace(sample)))


def test_beats_agree_with_counting_words():
    rng = np.random.default_rng(0)
    for offset, stride, length, rows in rng.integers(1, 70, (200, 4)).tolist():
        words = sum(
            len({(offset + row * stride + i) // 16 for i in range(length)}) for row in range(rows)
        )
        assert beats(offset, length, rows, stride, 16) == words


def test_loads_work_and_stores_overlap(tmp_path):
    """One after another, they would take the sum of their times."""
    graph, rng = cd.Graph(), np.random.default_rng(0)
    w = graph.constant(rng.integers(-9, 9, (16, 16)), "int8")
    graph.output("y", graph.requantize(graph.input("x", (8192, 16)) @ w, 0.1))
    (atoms := tmp_path / "atoms.toml").write_text("[[systolic]]\nlanes = 16")
    each = 8192
    assert each < cd.explore(graph, atoms=atoms).fastest().figures["accel_cycles"] < 1.35 * each
