"""The worked examples, and the ways in which a plugin is found."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import codesign as cd
from codesign import plugin
from codesign.loom import run_shards
from tests.support.designs import assert_same
from tests.support.graphs import operation, tensor, written

pytestmark = pytest.mark.usefixtures("plugins")

EXAMPLES = Path(__file__).parents[2] / "examples"
DESATURATE, ABSDIFF = EXAMPLES / "desaturate.py", EXAMPLES / "absdiff.py"


def images(folder, *shape):
    nodes = tensor("colour", "uint8", (*shape, 3)), tensor("grey", "uint8", shape)
    return written(folder, *nodes, operation("f", "desaturate", ["colour"], ["grey"]))


def is_luma(grey, colour):
    return grey.dtype == np.uint8 and abs(grey - colour @ [0.299, 0.587, 0.114]).max() < 1.1


def test_desaturate_runs_shards_and_goes_to_an_array(ask, tmp_path):
    path, colour = (
        images(tmp_path, 2, 9, 16),
        np.random.default_rng(0).integers(0, 256, (2, 9, 16, 3), np.uint8),
    )
    assert "no meaning is known for the kernels 'desaturate'" in ask("run", path, status=2)
    np.save(inputs := tmp_path / "in.npy", colour)
    ask("run", path, "--plugin", DESATURATE, "--inputs", inputs, "--outputs", tmp_path / "out.npy")
    grey = np.load(tmp_path / "out.npy")
    assert is_luma(grey, colour)
    assert_same(run_shards(cd.load(path).shard({1: 2, 2: 3}), colour), grey)
    design = cd.explore(path, max={"macs": 4}).fastest()
    assert design.figures["host_macs"] == 0
    assert_same(design.run(colour, "numpy"), grey)


def test_desaturate_runs_the_articles_graph(ask, shared_data, tmp_path):
    colour = np.random.default_rng(0).integers(0, 256, (100, 256, 256, 3), np.uint8)
    np.save(tmp_path / "in.npy", colour)
    files = "--inputs", tmp_path / "in.npy", "--outputs", tmp_path / "out.npy"
    ask("run", shared_data / "loom" / "shorthand_desaturate.json", "--plugin", DESATURATE, *files)
    assert is_luma(np.load(tmp_path / "out.npy"), colour)


def test_absdiff_is_on_the_front_and_verifies(ask, icarus, tmp_path):
    example = runpy.run_path(str(ABSDIFF))
    assert plugin.check_atom(example["AbsDiff"])
    example["motion"](16, 40).save(graph := tmp_path / "motion.json")
    found = ask("explore", graph, "--plugin", ABSDIFF, "--max", "dsps=0", "-o", tmp_path)
    assert pd.read_csv(tmp_path / "front.csv").atoms.iloc[-1].startswith("absdiff(")

    before, after = np.random.default_rng(0).integers(0, 256, (2, 16, 40), np.uint8)
    np.savez(tmp_path / "in.npz", before=before, after=after)
    files = "--inputs", tmp_path / "in.npz", "--outputs", tmp_path / "out.npy"
    result = ask("verify", found["fastest"], "--plugin", ABSDIFF, "--simulator", "icarus", *files)
    assert result["simulated_cycles"] > 0
    tiles = abs(before.astype(int) - after).reshape(2, 8, 5, 8).sum(axis=(1, 3))
    assert np.array_equal(np.load(tmp_path / "out.npy")[0, ..., 0], tiles)
    assert "absdiff-gather" in json.dumps(ask("explain", found["fastest"], "--plugin", ABSDIFF))
    assert "--plugin" in command("explain", found["fastest"]).stderr


def command(*words, **environment):
    line = [sys.executable, "-m", "codesign", *map(str, words)]
    return subprocess.run(line, capture_output=True, text=True, env=os.environ | environment)


@pytest.mark.slow
def test_a_plugins_function_reaches_the_simulators_host(simulator, tmp_path):
    (file := tmp_path / "mine.py").write_text(
        "import numpy as np\nfrom codesign import plugin\n"
        "def helper(x): return np.sort(x, axis=-1)\n"
        """@plugin.kernel('sort: {index: "[$r...]", inputs: {x: {shape: "[$r..., $n]"}}, '\n"""
        """  'outputs: {y: {shape: "[$r..., $n]"}}}')\n"""
        "def sort(x): return helper(x)\n"
    )
    plugin.load(file)
    graph = cd.Graph()
    product = graph.input("x", (4, 32)) @ graph.constant(np.eye(32), "int8")
    graph.output("y", graph.apply("sort", product))
    x = np.random.default_rng(0).integers(-128, 128, (4, 32), np.int8)
    result = cd.explore(graph, max={"macs": 1}).fastest().verify(x)
    assert result.passed and result.simulated_cycles and np.array_equal(result.outputs, np.sort(x))


def test_an_installed_package_registers_by_its_entry_point(tmp_path):
    (tmp_path / "greyscale.py").write_text(DESATURATE.read_text())
    (about := tmp_path / "greyscale-1.0.dist-info").mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: greyscale\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text("[codesign.plugins]\ngrey = greyscale\n")
    paths = os.pathsep.join([str(tmp_path), str(EXAMPLES.parent)])
    assert (
        command("run", images(tmp_path, 4), "--backend", "numpy", PYTHONPATH=paths).returncode == 0
    )


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.py", "\nimport no_such_module", "a.py: line 2: ModuleNotFoundError"),
        ("a.py", "def f(:", "a.py: SyntaxError"),
        (
            "a.py",
            "from codesign import plugin\nplugin.declare('k: {}')",
            "a.py: line 2: templates: k",
        ),
        ("a.txt", "x", "must be a .py or a .yaml"),
    ],
)
def test_a_broken_plugin_is_bad_input(ask, tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    assert message in ask("check", "example:mlp", "--plugin", tmp_path / name, status=2)
