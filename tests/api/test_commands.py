import json
import os
import subprocess
import sys

import numpy as np
import pytest

import codesign as cd
from codesign.api.cli.main import main
from tests.support.designs import assert_same


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture(scope="module")
def explored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dse")
    front = cd.explore("example:vecmat32", max={"macs": 2})
    front.save(folder)
    return folder, folder / "designs" / f"{front.fastest().id}.json"


def python(*words, **environment):
    line = [sys.executable, *map(str, words)]
    return subprocess.run(
        line, capture_output=True, text=True, check=True, env=os.environ | environment
    )


def test_help_imports_nothing_heavy():
    imported = python("-X", "importtime", "-m", "codesign", "--help").stderr
    assert "codesign.api.cli.main" in imported and "numpy" not in imported


def test_the_same_input_gives_the_same_bytes(tmp_path):
    for seed in "12":
        words = "explore", "example:residual", "--max", "macs=16", "-o", tmp_path / seed
        assert (
            "Every set was costed" in python("-m", "codesign", *words, PYTHONHASHSEED=seed).stdout
        )
    assert contents(tmp_path / "1") == contents(tmp_path / "2")


def test_the_whole_path(ask, tmp_path, simulator):
    ask("convert", "example:vecmat32", "-o", graph := tmp_path / "graph.json")
    checked = ask("check", graph)
    assert (checked["valid"], checked["macs"]) == (True, 1024)
    assert checked["outputs"] == [{"name": "y", "shape": [1, 32], "dtype": "int32"}]

    summary = ask("explore", graph, "--max", "macs=2", "--max", "macs=99", "-o", tmp_path / "dse")
    assert summary["stop_reason"] == "saturated" and summary["front_proved"]
    design = summary["fastest"]
    assert cd.load_design(design).figures["macs"] == 2
    built = ask("build", design, "-o", tmp_path / "out")["files"]
    assert str(tmp_path / "out" / "accelerator.v") in built

    x = np.random.default_rng(0).integers(-128, 128, (3, 1, 32), np.int8)
    np.save(tmp_path / "x.npy", x)
    files = "--inputs", tmp_path / "x.npy", "--outputs", tmp_path / "y.npy"
    for command in (
        ["verify", design],
        ["run", design],
        ["run", graph, "--backend", "cuda-emulated"],
    ):
        assert ask(*command, *files)["samples"] == 3
        assert_same(np.load(tmp_path / "y.npy"), cd.load(graph).evaluate(x))
        (tmp_path / "y.npy").unlink()


def test_an_invalid_graph_fails_check_with_its_issues(ask, tmp_path):
    ask("convert", "example:vecmat32", "-o", graph := tmp_path / "graph.json")
    graph.write_text(graph.read_text().replace('"int32"', '"int33"'))
    [issue] = ask("check", graph, status=1)["issues"]
    assert "int33" in issue["summary"]


def test_doctor_says_how_to_get_what_is_missing(ask, monkeypatch):
    monkeypatch.setenv("PATH", "")
    tools = {tool["name"]: tool for tool in ask("doctor")["tools"]}
    assert not tools["icarus"]["found"] and "apt install iverilog" in tools["icarus"]["detail"]


def test_a_missing_device_exits_3(explored, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert main(["run", str(explored[1]), "--backend", "cuda"]) == 3
    assert "needs CuPy" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("explore absent.tflite -o {dse}", "absent.tflite: cannot read it"),
        ("explore empty.tflite -o {dse}", "empty.tflite: the file is empty"),
        ("explore junk.tflite -o {dse}", "junk.tflite: not a TFLite model"),
        ("explore model.pb -o {dse}", "model.pb: a workload must be"),
        ("explore example:mpl -o {dse}", "did you mean 'mlp'"),
        ("explore {design} -o {dse}", "is a design, not a workload"),
        ("explore example:mlp --atoms typo.toml -o {dse}", "typo.toml: unknown key 'bos'"),
        ("explore example:mlp --target typo.toml -o {dse}", "did you mean 'bus'"),
        ("explore example:mlp --max dsp=3 -o {dse}", "did you mean 'dsps'"),
        ("explore example:mlp --max dsps=-3 -o {dse}", "0 or more"),
        ("explore example:vecmat32 --max latency_us=0.1 -o {dse}", "no design on xc7 meets"),
        ("explore example:mlp -o junk.tflite", "is not a writable folder"),
        ("explain {design} -o {design}", "must end in .csv"),
        ("explore example:mlp --hardware {design} --max macs=1 -o {dse}", "the limit is 1"),
        ("build {dse}/front.json -o out", "not a design"),
        ("verify {design} --inputs floats.npy", "floats.npy: the input 'x' must be int8"),
        ("verify {design} --simulator vcs", "unknown simulator"),
        ("run {design} --inputs short.npy", "short.npy: the input 'x' must have the shape"),
        ("run {design} --outputs {dse}/front.csv", "must end in .npy or .npz"),
        ("run {design} --backend cude", "did you mean 'cuda'"),
    ],
)
def test_bad_input_exits_2_and_touches_nothing(
    explored, tmp_path, monkeypatch, capsys, line, message
):
    monkeypatch.chdir(tmp_path)
    for name, text in {"empty.tflite": "", "junk.tflite": "no model", "typo.toml": "[bos]"}.items():
        (tmp_path / name).write_text(text)
    np.save("floats.npy", np.zeros((1, 32)))
    np.save("short.npy", np.zeros((1, 31), np.int8))
    folder, design = explored
    before = contents(folder), contents(tmp_path)
    assert main([word.format(dse=folder, design=design) for word in line.split()]) == 2
    printed = capsys.readouterr()
    assert message in printed.err and not printed.out
    assert (contents(folder), contents(tmp_path)) == before


def test_users_text_stays_out_of_generated_code(ask, tmp_path):
    name = 'x"); */ `define $(touch hit) \\ \n =1+1 $x^$'
    graph = cd.Graph(name)
    graph.output(name, graph.input(name, (1, 40)) @ graph.constant(np.ones((40, 9)), "int8"))
    front = cd.explore(graph, max={"macs": 1})
    front.save(tmp_path)
    front.fastest().build(tmp_path / "out")
    assert list(json.loads((tmp_path / "out" / "program.json").read_text())["inputs"]) == [name]
    for file in ("out/accelerator.v", "front.csv"):
        assert "touch" not in (tmp_path / file).read_text()
    assert front.fastest().run({name: np.ones((1, 40), np.int8)}, "cuda-emulated").tolist() == [
        [40] * 9
    ]
