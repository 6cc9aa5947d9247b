"""An exported schedule gives the reference's values, with nothing of ours to import."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import codesign as cd
from codesign.software.launcher.exported import Model
from tests.support.designs import assert_same, random_samples
from tests.support.sparse import kernel_case

ALONE = """
import sys, numpy
sys.modules.update(dict.fromkeys(["codesign", "islpy", "egglog", "amaranth", "pandas", "scipy"]))
import model
numpy.save(sys.argv[1], model.run(numpy.load(sys.argv[1])))
"""
SAMPLE = Path(__file__).parents[1] / "samples" / "export1"


@pytest.fixture(scope="module")
def design():
    return cd.explore("example:convnet", max={"macs": 4}).fastest()


def run_alone(folder, x, **environment):
    np.save(file := folder.parent / "values.npy", x)
    line, own = [sys.executable, "-c", ALONE, file], os.environ | environment
    done = subprocess.run(line, cwd=folder, env=own, capture_output=True, text=True)
    return done.stderr if done.returncode else np.load(file)


def test_it_needs_no_compiler_here_and_compiles_itself_elsewhere(design, tmp_path):
    design.export(folder := tmp_path / "out")
    [x] = random_samples(np.random.default_rng(0), design._source.workload, 5).stacked.values()
    wanted = design.run(x, "numpy")
    assert_same(run_alone(folder, x, CC="no-such-compiler"), wanted)
    [library] = folder.glob("*.so")
    library.unlink()
    assert "there is no C compiler" in run_alone(folder, x, CC="no-such-compiler")
    assert_same(run_alone(folder, x), wanted)
    assert library.exists()


def test_samples_and_names_are_as_for_run(tmp_path):
    graph, odd = cd.Graph(), "a/b \"*/ ' \n"
    x, y = graph.input(odd, (1, 6)), graph.input("y", (1, 6), "float32")
    graph.output("sums", x @ graph.constant(np.ones((6, 3)), "int8"))
    for name in ("twice", odd):
        graph.output(name, graph.relu(y))
    graph.output("given", x)
    graph.output("fixed", graph.constant([1, 2], "int8"))
    (schedule := cd.loops(graph, "cpu")).export(tmp_path)
    model, stacked = (
        Model(tmp_path),
        random_samples(np.random.default_rng(0), graph.workload(), 3).stacked,
    )
    for taken in (np.s_[:], np.s_[0], np.s_[:, 0], np.s_[::-2]):
        given = {name: array[taken] for name, array in stacked.items()}
        assert_same(model.run(given), schedule.run(given))
    for wrong, message in (
        (stacked["y"], "takes the inputs"),
        (stacked | {"y": stacked["y"][:2]}, "differ in their axis"),
        (stacked | {"y": stacked["y"][..., :5]}, "must have the shape"),
        (stacked | {odd: stacked["y"]}, "must be int8"),
    ):
        with pytest.raises(ValueError, match=message):
            model.run(wrong)


def test_a_large_sample_runs_as_tasks(tmp_path, monkeypatch):
    monkeypatch.setattr("codesign.software.cpu.nests._TASK_WORK", 500)
    monkeypatch.setattr("codesign.software.cpu.nests._FEWEST_ROWS", 2)
    cd.loops(workload := cd.load("example:residual"), "cpu").export(tmp_path)
    assert any(
        0 < k["height"] < k["rows"]
        for k in json.loads((tmp_path / "model.json").read_text())["kernels"]
    )
    inputs = random_samples(np.random.default_rng(0), workload, 2).stacked
    assert_same(Model(tmp_path, threads=3).run(inputs), workload.evaluate(inputs))


def test_the_command_lists_its_files_and_writes_over_nobody_elses(ask, tmp_path):
    said = ask("export", "example:mlp", "--backend", "cuda", "-o", tmp_path / "out")
    assert {"model.py", "kernels.cu", "weights.npz"} <= {Path(f).name for f in said["files"]}
    ask("export", "example:vecmat32", "--backend", "cuda", "-o", tmp_path / "out")
    (own := tmp_path / "model.py").write_text("mine")
    assert "use a new folder" in ask("export", "example:mlp", "-o", tmp_path, status=2)
    assert own.read_text() == "mine"
    assert "numpy" in ask("export", "example:mlp", "--backend", "numpy", "-o", tmp_path, status=2)


def test_index_notation_is_refused_with_the_reason(tmp_path):
    with pytest.raises(cd.InputError, match="index notation"):
        cd.loops(kernel_case("spmv", 0.2).workload, "cpu").export(tmp_path)


def test_the_first_format_still_runs(tmp_path):
    folder = shutil.copytree(SAMPLE, tmp_path / "sample")
    x = np.arange(64, dtype=np.int8).reshape(2, 1, 32)
    assert_same(Model(folder).run(x), cd.load("example:vecmat32").evaluate(x))


def test_integers_are_taken_and_refused_as_by_run(tmp_path):
    table = numpy_helper.from_array(np.arange(10, dtype="f").reshape(5, 2), "table")
    graph = helper.make_graph(
        [helper.make_node("Gather", ["table", "ids"], ["y"])],
        "embedding",
        [helper.make_tensor_value_info("ids", onnx.TensorProto.INT64, [3])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [3, 2])],
        [table],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, tmp_path / "model.onnx")
    cd.loops(tmp_path / "model.onnx", "cpu").export(folder := tmp_path / "out")
    assert Model(folder).run(np.array([0, 1, 4], ">i8"))[:, 0].tolist() == [0, 2, 8]
    with pytest.raises(ValueError, match="beyond the 32 bits"):
        Model(folder).run(np.array([0, 1, 2**32 + 2]))
