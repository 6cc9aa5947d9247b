"""The manual's examples work as they are printed."""

import re
import shlex
import tomllib
from pathlib import Path

import numpy as np
import pytest

import codesign as cd
from codesign.api.cli.main import main
from codesign.atoms.library import read_library
from codesign.frontends.tflite import OPERATORS
from codesign.hardware.fpga.target import Target, load_target
from codesign.ir.kernels.registry import known_kernels
from codesign.ir.loom import last_word
from codesign.ir.schemas import BODIES, TAGS
from codesign.schedule import timing
from codesign.schedule.program import compile_program

DOCS = Path(__file__).parent.parent / "docs"


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_toml_examples_read(tmp_path):
    library, target, derived = examples("files.md", "toml")
    (path := tmp_path / "atoms.toml").write_text(library)
    assert len(read_library(path, load_target("xc7")).atoms) == 6
    assert Target.parse(tomllib.loads(target), "example") == load_target("xc7")
    path.write_text(derived)
    assert load_target(path).bus.dram.row_cycles == 10


def test_every_operator_and_kernel_is_listed():
    page = (DOCS / "tflite.md").read_text() + (DOCS / "loom.md").read_text()
    names = (*OPERATORS, *known_kernels(), *map(last_word, BODIES | TAGS))
    assert [name for name in names if f"`{name}`" not in page] == []


def test_the_loom_example_runs(ask, dot, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("graph.json").write_text(*examples("loom.md", "json"))
    for line in examples("loom.md", "sh")[0].splitlines():
        ask(*line.split()[1:])
    assert Path("shards.svg").read_text().count("index zr") == 8


def test_the_examples_of_extending_run(plugins, capsys):
    for text in examples("extending.md", "yaml"):
        cd.plugin.declare(text)
    graph = cd.Graph()
    x, w = graph.constant([[1, -2]], "int32"), graph.constant([[1, 5], [1, 0]], "int32")
    graph.output("y", graph.apply("dense", x, w, floor=3))
    assert graph.workload().evaluate().tolist() == [[3, 5]]
    exec(*examples("extending.md", "python"), {})
    assert "[Unowned]: Nobody owns it" in capsys.readouterr().out


@pytest.mark.slow
def test_the_python_example_runs(simulator, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [example] = examples("python.md", "python")
    exec(example, {})
    assert (tmp_path / "out" / "accelerator.v").exists()


def test_the_schedule_example_runs_and_prints_what_the_page_shows(capsys):
    exec(examples("software.md", "python")[1], {})
    assert examples("software.md", "text")[0] in capsys.readouterr().out


@pytest.mark.slow
def test_the_examples_of_exploring_run(ask, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert all(ask(*line.split()[1:])["designs"] > 5 for line in examples("exploring.md", "sh"))


def test_the_traced_model_is_as_the_architecture_page_says(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(*examples("architecture.md", "python"), {})
    Path("atoms.toml").write_text(*examples("architecture.md", "toml"))
    assert main(examples("architecture.md", "sh")[0].split()[1:]) == 0
    design = cd.load_front("dse").fastest()
    assert main(["explain", f"dse/designs/{design.id}.json"]) == 0
    printed = capsys.readouterr().out
    for text in examples("architecture.md", "text"):
        assert all(line in printed for line in text.splitlines())

    replays, replay = [], timing._replay
    monkeypatch.setattr(
        timing, "_replay", lambda *given: replays.append(replay(*given)) or replays[-1]
    )
    compile_program(design._plan)
    rows = re.findall(r"\| (\d+) \| (\d+) \|\n", (DOCS / "architecture.md").read_text())
    assert np.array(rows, int).T.tolist() == np.array(*replays).tolist()


def test_the_sparse_examples_run(ask, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("matrix.mtx").write_text("%%MatrixMarket matrix coordinate pattern general\n2 2 1\n2 1\n")
    np.save("x.npy", [3, 4])
    for line in examples("sparse.md", "sh")[0].splitlines():
        ask(*shlex.split(line)[1:])
    assert np.load("y.npy").tolist() == [0, 3]
    exec(*examples("sparse.md", "python"), {})
    assert "sparse(lanes=4" in capsys.readouterr().out
    Path("atoms.toml").write_text(*examples("sparse.md", "toml"))
    assert len(read_library(Path("atoms.toml"), load_target("xc7")).atoms) == 3
