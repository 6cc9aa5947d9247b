"""Exported CUDA, and the folder of the GPU's tests, each run on the emulator by a new process."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import codesign as cd
from reports.gpu_kit import write_kit
from tests.support.designs import assert_same, random_samples

STAND_IN = Path(__file__).parents[1] / "support" / "stand_in"
SMALL = {"rows": 4, "cube": 32, "batch": 2, "rounds": 1}


def on_stand_in(*words, folder):
    environment = os.environ | {"PYTHONPATH": str(STAND_IN)}
    line = [sys.executable, *map(str, words)]
    return subprocess.run(line, env=environment, cwd=folder, capture_output=True, text=True)


def test_exported_cuda_gives_the_reference(tmp_path):
    workload = cd.load("example:convnet")
    cd.loops(workload, "cuda").export(tmp_path)
    [x] = random_samples(np.random.default_rng(0), workload, 2).stacked.values()
    np.save(tmp_path / "x.npy", x)
    script = "import model, numpy; numpy.save('y.npy', model.run(numpy.load('x.npy')))"
    done = on_stand_in("-c", script, folder=tmp_path)
    assert done.returncode == 0, done.stderr
    assert_same(np.load(tmp_path / "y.npy"), workload.evaluate(x))


def test_the_kit_passes_writes_its_figures_and_sees_a_wrong_value(tmp_path):
    write_kit(tmp_path, cases=["subnormals"], sparse=["add"], sizes=SMALL)
    done = on_stand_in("run.py", folder=tmp_path)
    assert done.returncode == 0 and done.stdout.count("ok ") == 4, done.stdout + done.stderr
    rows = list(csv.DictReader((tmp_path / "reports/gpu.csv").read_text().splitlines()))
    assert [(row["gpu"], row["peer"]) for row in rows] == [
        ("stand-in", "copy"),
        ("stand-in", "cuBLAS"),
    ]

    np.savez(tmp_path / "cases/subnormals/outputs.npz", np.ones((1, 4), np.float32))
    done = on_stand_in("run.py", folder=tmp_path)
    assert done.returncode == 1 and "FAILED subnormals" in done.stdout


@pytest.mark.slow
def test_the_whole_kit_is_small_and_passes(tmp_path, shared_data):
    write_kit(tmp_path, shared_data / "tflite", sizes=SMALL)
    assert sum(file.stat().st_size for file in tmp_path.rglob("*")) < 2**24
    done = on_stand_in("run.py", folder=tmp_path)
    assert done.returncode == 0 and "plain CuPy" in done.stdout, done.stdout + done.stderr
