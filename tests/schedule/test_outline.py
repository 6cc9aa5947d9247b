"""The search's quick timing, against the timing of every instruction that the accelerator gets."""

from dataclasses import replace

import numpy as np
import pytest

import codesign as cd
from codesign.base import native
from codesign.hardware.memory import Scratchpads
from codesign.schedule import timing
from codesign.schedule.fit import fits
from codesign.schedule.program import compile_program, outline
from codesign.schedule.steps import AtomStep, tiling_of
from tests.support.blocks import random_blocks
from tests.support.branching import random_branching
from tests.support.designs import extended, pick, random_hardware, random_plan, random_workload
from tests.support.workloads import any_workload


def exact_part(timing):
    return timing._replace(steps=[step._replace(first=None) for step in timing.steps])


def timings(whole):
    return [launch.timing for launch in whole.first_launches]


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(s, marks=pytest.mark.slow) for s in range(12, 400))]
)
def test_it_gives_each_steps_times_and_a_bound_on_the_image(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    hardware = extended(random_hardware(rng), 8)
    if seed % 4 == 3:
        hardware = replace(hardware, scratchpads=Scratchpads(4096, 2**15, 1024))
    draw = [any_workload, random_blocks, lambda rng: random_workload(rng, 120)][seed % 3]
    plan = random_plan(rng, draw(rng), hardware, resident=seed % 2 == 1)
    quick, whole = outline(plan), compile_program(plan)
    assert list(map(exact_part, timings(quick))) == list(map(exact_part, timings(whole)))
    assert quick.image.size >= whole.image.size
    monkeypatch.setattr(timing, "native", lambda source: None)
    assert timings(compile_program(plan)) == timings(whole), "Python and C time it differently"


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(s, marks=pytest.mark.slow) for s in range(4, 100))]
)
def test_segments_that_are_taken_for_alike_take_equally_long(seed):
    """Blocks of one to three, in short segments, make for many that nearly are alike."""
    rng = np.random.default_rng(seed)
    hardware = extended(random_hardware(rng), 8)
    draw = [any_workload, lambda rng: random_workload(rng, 12), random_branching][seed % 3]
    plan = random_plan(rng, draw(rng), hardware, resident=seed % 3 == 1)

    def recut(step):
        for _ in range(20 if isinstance(step, AtomStep) else 0):
            sizes = (pick(rng, [own, 1, 1, 2, 3]) for own in step.tiling.sizes)
            sizes = dict(zip("mkn", map(min, sizes, step.job.extents), strict=True))
            tiling = step.tiling._replace(**sizes, segment=pick(rng, [1, 1, 2, 3, 5]))
            few = step.job.count_blocks(tiling.sizes) < 200
            if few and fits(step.job, tiling, hardware.atom(step.unit), hardware.scratchpads):
                return replace(step, tiling=tiling)
        return step

    plan.steps = [
        replace(s, tiling=s.tiling._replace(follows=0)) if tiling_of(s) else s for s in plan.steps
    ]
    for _ in range(4):
        plan.steps = list(map(recut, plan.steps))
        quick, whole = timings(outline(plan)), timings(compile_program(plan))
        assert list(map(exact_part, quick)) == list(map(exact_part, whole))


def test_without_a_compiler_the_front_is_the_same(monkeypatch, tmp_path, capsys):
    wanted = cd.explore("example:convnet", max={"macs": 8}).table
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setenv("CODESIGN_CACHE", str(tmp_path))
    native.native.cache_clear()
    native._warn.cache_clear()  # an earlier test may have had the notice
    try:
        assert cd.explore("example:convnet", max={"macs": 8}).table.equals(wanted)
    finally:
        native.native.cache_clear()
    assert capsys.readouterr().err.count("The results are the same") == 1
