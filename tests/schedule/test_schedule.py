from collections import Counter
from itertools import product

import numpy as np
import pytest

import codesign as cd
from codesign.hardware import isa
from codesign.hardware.describe import describe
from codesign.hardware.tiling import ORDERS, Tiling
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.arithmetic import Matmul
from codesign.schedule.buffers import allocate
from codesign.schedule.emit import Emitter
from codesign.schedule.image import Image
from codesign.schedule.interpret import interpret
from codesign.schedule.loops import blocks, schedule_text
from codesign.schedule.plan import AtomStep
from codesign.schedule.program import tiled_blocks
from codesign.schedule.residency import Residency
from codesign.schedule.sequence import sequence
from codesign.schedule.timing import beats
from tests.support.designs import (
    assert_same,
    pick,
    random_hardware,
    random_plan,
    random_samples,
    random_workload,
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
    assert walked == list(tiled_blocks(step))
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
        assert (
            beats({"offset": offset, "stride": stride, "length": length, "rows": rows}, 16) == words
        )


@pytest.mark.parametrize("seed", range(20))
def test_programs_finish_and_overflow_nothing_whichever_engine_runs_ahead(seed):
    """Replays only what the gateware sees: queues, and the wait and signal bits."""
    rng = np.random.default_rng(seed)
    hardware = random_hardware(rng)
    plan = random_plan(rng, random_workload(rng, 90), hardware)
    engines = range(hardware.engines)
    for steps in (phase for phase in plan.phases() if isinstance(phase, list)):
        image = Image(plan.mapping, hardware.bus.bytes)
        work = Emitter(steps, hardware, image, (), allocate, Residency(plan, image)).segment(
            enumerate(map(tiled_blocks, steps))
        )
        program = sequence(work, hardware, image, opens=True, halts=True).instructions
        left = [[i.fields for i in program[::-1] if i.engine == engine] for engine in engines]
        queued, tokens = Counter({isa.LOAD: hardware.words[isa.LOAD]}), Counter()
        priority = rng.permutation(hardware.engines).tolist()

        def awaited(engine, left=left):
            return [(o, engine) for o in engines if left[engine][-1].get("wait", 0) >> o & 1]

        while any(left):
            engine = next(
                e for e in priority if queued[e] and all(tokens[pair] for pair in awaited(e))
            )
            tokens.subtract(awaited(engine))
            fields = left[engine].pop()
            queued[engine] -= hardware.words[engine]
            tokens.update((engine, o) for o in engines if fields.get("signal", 0) >> o & 1)
            if (filled := fields.get("memory", -1) - hardware.queue_number(0)) >= 0:
                queued[filled] += fields["length"] // hardware.bus.bytes
                assert queued[filled] <= hardware.queue_words(filled)
            assert max(tokens.values(), default=0) < 2**isa.TOKEN_BITS
            assert bool(fields.get("halt")) == (not any(left))
        assert not any(tokens.values()) and not any(queued.values())


def test_loads_work_and_stores_overlap(tmp_path):
    """One after another, they would take the sum of their times."""
    graph, rng = cd.Graph(), np.random.default_rng(0)
    w = graph.constant(rng.integers(-9, 9, (16, 16)), "int8")
    graph.output("y", graph.requantize(graph.input("x", (8192, 16)) @ w, 0.1))
    (atoms := tmp_path / "atoms.toml").write_text("[[systolic]]\nlanes = 16")
    each = 8192
    assert each < cd.explore(graph, atoms=atoms).fastest().figures["accel_cycles"] < 1.35 * each
