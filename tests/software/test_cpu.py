"""Generated C, on each instruction set that this machine has."""

import subprocess
import sys

import numpy as np
import pytest

import codesign as cd
from codesign.api.run import run_plan
from codesign.base.tools import run_tool
from codesign.software.cpu.compiler import find_compiler
from tests.support.designs import assert_same, random_samples
from tests.support.kernel_cases import CASES, FUNCTIONS, case
from tests.support.schedules import float_layers, random_products

QUICK = [0, 1, 20, 21, 28, "layers", "int16", "float32", *FUNCTIONS]


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in CASES]
)
def test_kernels_give_the_reference(name):
    workload, plan, inputs = case(name)
    assert_same(run_plan(plan, inputs, "cpu").outputs, workload.evaluate(inputs))


@pytest.mark.parametrize(("flags", "lanes"), [("", 4), ("-mavx2 -mfma", 8), ("-mavx512bw", 16)])
def test_each_width_of_vector_is_right(flags, lanes, monkeypatch):
    if lanes > find_compiler().lanes:
        pytest.skip("this machine has no such vectors")
    monkeypatch.setenv("CODESIGN_CFLAGS", flags)
    rng = np.random.default_rng(lanes)
    inputs = random_samples(rng, workload := random_products(rng, 6)).stacked
    schedule = cd.loops(workload, "cpu")
    assert f"#define LANES {lanes}" in schedule.source
    assert_same(schedule.run(inputs), workload.evaluate(inputs))
    floats = float_layers()
    np.testing.assert_allclose(cd.loops(floats, "cpu").run(), floats.evaluate(), rtol=2e-4)


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("seed", range(3))
def test_many_small_tasks_give_the_same(seed, threads, monkeypatch):
    monkeypatch.setattr("codesign.software.cpu.nests._TASK_WORK", 500)
    monkeypatch.setattr("codesign.software.cpu.nests._FEWEST_ROWS", 2)
    workload, plan, inputs = case([1, 3, 21][seed])
    assert_same(run_plan(plan, inputs, "cpu", threads).outputs, workload.evaluate(inputs))


@pytest.mark.parametrize(("dtype", "cols"), [("int8", 64), ("int16", 333), ("float32", 1001)])
def test_a_result_that_passes_the_caches_is_whole(dtype, cols, monkeypatch):
    monkeypatch.setattr("codesign.software.cpu.codegen.STREAMED_BYTES", 0)
    graph = cd.Graph()
    x, y = (graph.input(name, (7, cols), dtype) for name in "xy")
    graph.output("z", graph.relu(x + y))
    inputs = random_samples(np.random.default_rng(0), workload := graph.workload(), 3).stacked
    schedule = cd.loops(workload, "cpu")
    assert "stream_lines(out" in schedule.source
    assert_same(schedule.run(inputs), workload.evaluate(inputs))


SANITISED = """
import numpy as np, codesign as cd, codesign.software.cpu.nests as nests
from tests.support.designs import assert_same, random_samples
from tests.support.schedules import random_products, random_schedule
from tests.support.workloads import random_convnet
nests._TASK_WORK, nests._FEWEST_ROWS = 2000, 2
for seed in range({seeds}):
    rng = np.random.default_rng(seed)
    workload = [random_products, random_convnet][seed % 2](rng)
    schedule = random_schedule(rng, cd.loops(workload, "cpu"), 8 * (seed > 1))
    inputs = random_samples(rng, workload, 3).stacked
    assert_same(schedule.run(inputs), workload.evaluate(inputs))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it preloads the sanitiser")
@pytest.mark.parametrize("seeds", [2, pytest.param(30, marks=pytest.mark.slow)])
def test_tasks_stay_within_their_blocks(seeds, monkeypatch, request):
    compiler = find_compiler().command[0]
    runtimes = (
        run_tool([compiler, f"-print-file-name={name}"]).strip()
        for name in ("libasan.so", "libstdc++.so")
    )
    monkeypatch.setenv("LD_PRELOAD", " ".join(runtimes))
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")
    monkeypatch.setenv("CODESIGN_CFLAGS", "-O1 -fsanitize=address")
    line = [sys.executable, "-c", SANITISED.format(seeds=seeds)]
    done = subprocess.run(line, capture_output=True, text=True, cwd=request.config.rootpath)
    assert done.returncode == 0, done.stderr[:4000]


def test_a_design_compiles_once_and_auto_takes_the_cpu(monkeypatch, ask):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert ask("run", "example:vecmat32", "--threads", 1)["backend"] == "cpu"
    assert "threads must be" in ask("run", "example:vecmat32", "--threads", 0, status=2)
    design = cd.explore("example:vecmat32", max={"macs": 1}).fastest()
    first = design.run()
    monkeypatch.setenv("CC", "no-such-compiler")
    assert_same(design.run(), first)
    assert ask("run", "example:vecmat32")["backend"] == "numpy"
    assert "name a compiler in CC" in ask("run", "example:vecmat32", "--backend", "cpu", status=3)


def test_a_dlpack_tensor_is_read_in_place():
    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    workload = cd.load("example:vecmat32")
    x = np.arange(32, dtype=np.int8)[None]
    assert_same(cd.loops(workload, "cpu").run(Foreign(x)), workload.evaluate(x))
