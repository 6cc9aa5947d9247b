"""The CPU's tiles and vector epilogues, in each instruction set, against the NumPy reference."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import codesign as cd
from codesign.base.tools import run_tool
from codesign.ir.fixed_point import ROUNDINGS, rescale
from codesign.software.cpu.compiler import find_compiler
from codesign.software.cpu.rescaling import rescaling
from tests.support.designs import assert_same, pick, random_samples
from tests.support.schedules import random_layers, random_schedule, random_views

SIMDE = Path(__file__).parents[1] / "support" / "simde.h"


def seeds(quick, every):
    return [*range(quick), *(pytest.param(s, marks=pytest.mark.slow) for s in range(quick, every))]


def assert_right(workload, schedule, rng):
    inputs = random_samples(rng, workload, 3).stacked
    assert_same(schedule.run(inputs), workload.evaluate(inputs))


def in_words(x, how):
    """Do what the C does, with each step wrapped into 32 bits."""
    value = (x << how.headroom).astype(np.int32).astype(np.int64)
    total = ((value * how.multipliers + how.nudge) >> 32) + how.offsets
    total += 0 if how.if_negative is None else (value < 0) * how.if_negative
    return (total.astype(np.int32) >> how.shifts) + how.zero_point


def test_rescaling_in_words_is_exact_at_every_step_of_the_result():
    rng, taken = np.random.default_rng(0), 0
    for _ in range(1500):
        multiplier = int(rng.integers(2**31)) >> (zeros := pick(rng, [0, 0, 12, 23, 29])) << zeros
        shift, rounding = int(rng.integers(20, 63)), pick(rng, ROUNDINGS)
        reach, zero_point = 2 ** int(rng.integers(8, 32)), pick(rng, [-128, -3, 0, 100])
        limits, scale = (pick(rng, [-128, zero_point]), 127), np.array([[multiplier], [shift]])
        if (how := rescaling(reach, scale, rounding, zero_point, limits)) is None:
            continue
        # The result steps near each half, and where rounding twice moves that.
        halves = [
            (2 * y + 1 << shift - 1) + moved
            for y in range(-260, 260)
            for moved in (0, 2**30, -(2**30))
        ]
        near = np.array([min(max(half // max(multiplier, 1), -reach), reach) for half in halves])
        x = np.append(near[:, None] + np.arange(-1, 3), [-reach, reach]).clip(
            -reach, min(reach, 2**31 - 1)
        )
        wanted = rescale(x, *scale, rounding) + zero_point
        np.testing.assert_array_equal(in_words(x, how).clip(*limits), wanted.clip(*limits))
        taken += 1
    assert taken > 700


@pytest.mark.parametrize("seed", seeds(2, 30))
def test_layers_are_right_here(seed):
    workload = random_layers(rng := np.random.default_rng(seed))
    schedule = cd.loops(workload, "cpu")
    assert "high_words(lanes" in schedule.source
    assert_right(workload, random_schedule(rng, schedule, 6 * (seed > 9)), rng)


@pytest.mark.parametrize("seed", seeds(1, 12))
def test_byte_dot_products_are_right_in_their_portable_form(seed, monkeypatch):
    monkeypatch.setenv("CODESIGN_CFLAGS", "-O1")
    machine = replace(find_compiler(), lanes=[8, 16, 4][seed % 3], has_byte_dots=True)
    monkeypatch.setattr("codesign.api.backends.find_compiler", lambda: machine)
    schedule = cd.loops(workload := random_layers(rng := np.random.default_rng(seed), 4), "cpu")
    assert "s0_0 = add_quads" in schedule.source
    assert_right(workload, random_schedule(rng, schedule, 6 * (seed > 5)), rng)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("macros", ["AVX512BW", "AVX512BW AVX512VNNI", "AVXVNNI"])
def test_intrinsics_that_this_machine_may_lack_are_right_under_simde(macros, seed, monkeypatch):
    if not Path("/usr/include/simde").exists() or find_compiler().lanes < 8:
        pytest.skip("it needs AVX2 and libsimde-dev")
    wanted = " ".join(f"-DWITH_{name}" for name in macros.split())
    monkeypatch.setenv("CODESIGN_CFLAGS", f"-O1 -mavx2 -mfma {wanted} -include {SIMDE}")
    machine = find_compiler()
    assert (machine.lanes == 16, machine.has_byte_dots) == ("512" in macros, "VNNI" in macros)
    workload = random_layers(rng := np.random.default_rng(seed))
    assert_right(workload, cd.loops(workload, "cpu"), rng)


@pytest.mark.parametrize(("march", "register"), [("icelake-server", "zmm"), ("alderlake", "ymm")])
def test_vnni_processors_get_their_dot_products(march, register, monkeypatch, tmp_path):
    if find_compiler().lanes < 8:
        pytest.skip("it needs a compiler for x86")
    monkeypatch.setenv("CODESIGN_CFLAGS", f"-march={march}")
    (tmp_path / "a.c").write_text(cd.loops("example:vecmat32", "cpu").source)
    text = run_tool([*find_compiler().command, "-S", "-o", "-", "a.c"], cwd=tmp_path)
    assert any("vpdpbusd" in line and register in line for line in text.splitlines())


@pytest.mark.parametrize("seed", seeds(2, 20))
def test_products_read_through_views(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr("codesign.software.cpu.nests._TASK_WORK", 500)
        monkeypatch.setattr("codesign.software.cpu.nests._FEWEST_ROWS", 2)
    schedule = cd.loops(workload := random_views(rng := np.random.default_rng(seed)), "cpu")
    assert not any(name.startswith(("pad", "concat")) for name in schedule.nests)
    assert_right(workload, random_schedule(rng, schedule, 10 * (seed > 5)), rng)
    if seed == 0:
        for name in schedule.nests:
            schedule = schedule.separate(name)
        assert any(name.startswith("pad") for name in schedule.nests)
        assert_right(workload, schedule, rng)


def test_a_result_may_have_more_lines_than_its_input_has_elements():
    graph = cd.Graph()
    w = graph.constant(np.ones((2, 2, 1, 4), "int8"))
    graph.output("y", graph.conv(graph.input("x", (1, 1, 1, 1)), w, padding=(1, 1, 1, 1)))
    assert_right(graph.workload(), cd.loops(graph, "cpu"), np.random.default_rng(0))


@pytest.mark.parametrize("zero_point", [2**31 - 1000, -(2**31)])
def test_a_zero_point_at_the_end_of_int32_saturates(zero_point):
    graph = cd.Graph()
    sums = graph.input("x", (8, 4)) @ graph.constant(np.full((4, 1), 100, "int8"))
    y = graph.requantize(sums, 0.3, dtype="int32", zero_point=zero_point, rounding="up")
    graph.output("y", y)
    assert_right(graph.workload(), cd.loops(graph, "cpu"), np.random.default_rng(0))
