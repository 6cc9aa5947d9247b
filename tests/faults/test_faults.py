"""Each planted fault is caught by a proof, the checker or `verify`."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.faults.planted import FAULTS

ROOT = Path(__file__).parents[2]
QUICK = "a tile too many", "a union that ends early", "a read before its write", "no upper clamp"


def said(*words):
    command = [sys.executable, "-m", "tests.faults.trial", *words]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr  # a crash is no verdict
    return done.stdout.strip()


def test_each_fault_has_one_place_in_the_source():
    for name, fault in FAULTS.items():
        path = ROOT.joinpath("codesign", *fault.module.split(".")).with_suffix(".py")
        assert path.read_text().count(fault.right) == 1, name


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in FAULTS]
)
def test_a_planted_fault_is_caught(name):
    assert (verdict := said(name))
    assert "cannot tell" not in verdict


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["a tile too many", "a dropped token", "a byte never signed", "a wrap a line late"]
)
def test_no_judge_objects_when_nothing_is_changed(name):
    assert said(name, "harmless") == ""
