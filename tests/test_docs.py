"""What the manual lists and traces is so. `test_manual.py` runs its commands."""

import re
import tomllib
from pathlib import Path

import numpy as np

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
    return re.findall(rf"```{language}(?: .*?)?\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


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
