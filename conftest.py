"""Fixtures that `tests` and `sim` share."""

import os
from pathlib import Path

import pytest

from codesign.verify.simulators import Icarus, Verilator

os.environ.setdefault("CODESIGN_CACHE", str(Path(__file__).with_name(".pytest_cache") / "builds"))


def _required(found, name):
    if found is None and os.environ.get("CI"):
        pytest.fail(f"{name} is missing, and CI must run every simulation")
    if found is None:
        pytest.skip(f"{name} is not installed")
    return found


@pytest.fixture(scope="session")
def simulator():
    """Verilator; away from CI, Icarus will do."""
    fallback = None if os.environ.get("CI") else Icarus.find()
    return _required(Verilator.find() or fallback, "Verilator")


@pytest.fixture(scope="session")
def icarus():
    return _required(Icarus.find(), "Icarus Verilog")


@pytest.fixture(scope="session")
def verilator():
    return _required(Verilator.find(), "Verilator")


@pytest.fixture(scope="session")
def shared_data():
    """Real models and graphs, where a folder of them lies beside the checkout."""
    folder = Path(__file__).resolve().parent.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("no ../shared/data")
    return folder
