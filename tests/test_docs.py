"""The manual's examples work as they are printed."""

import re
import tomllib
from pathlib import Path

import pytest

from codesign.atoms.library import read_library
from codesign.fpga.target import Target, load_target
from codesign.frontends.tflite import OPERATORS
from codesign.ir.kernels import KERNELS

DOCS = Path(__file__).parent.parent / "docs"


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_toml_examples_read(tmp_path):
    library, target = examples("files.md", "toml")
    (path := tmp_path / "atoms.toml").write_text(library)
    assert len(read_library(path, load_target("xc7")).atoms) == 6
    assert Target.parse(tomllib.loads(target), "example") == load_target("xc7")


def test_every_operator_and_kernel_is_listed():
    page = (DOCS / "workloads.md").read_text()
    assert [name for name in (*OPERATORS, *KERNELS) if f"`{name}`" not in page] == []


@pytest.mark.slow
def test_the_python_example_runs(simulator, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [example] = examples("python.md", "python")
    exec(example, {})
    assert (tmp_path / "out" / "accelerator.v").exists()
