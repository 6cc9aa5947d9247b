"""Fixtures that `tests` and `sim` share."""

import json
import os
import shutil
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

from codesign.api.cli.main import main
from codesign.atoms import KINDS
from codesign.ir import dialects, kernels
from codesign.rewrites import patterns
from codesign.toolflow.boards.litex_project import firmware
from codesign.toolflow.verify.simulators import Icarus, Verilator
from tests.support import fronts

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
def litex(verilator):
    """All that a simulated board needs."""
    _required(find_spec("litex"), "LiteX")
    _required(firmware.find_compiler(), "A RISC-V compiler")


@pytest.fixture(scope="session")
def dot():
    return _required(shutil.which("dot"), "Graphviz")


@pytest.fixture(scope="session")
def libraries(tmp_path_factory):
    """Files of a small library, and of a single tiny design that several tests simulate."""
    folder = tmp_path_factory.mktemp("libraries")
    for name, text in (("small.toml", fronts.LIBRARY), ("one.toml", fronts.ONE_ARRAY)):
        (folder / name).write_text(text)
    return SimpleNamespace(small=folder / "small.toml", one=folder / "one.toml")


@pytest.fixture(scope="session")
def chromium():
    """The browser and its driver."""
    browser = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    return _required(browser, "Chromium"), _required(shutil.which("chromedriver"), "ChromeDriver")


@pytest.fixture
def plugins():
    """Forgets whatever a test registers."""
    tables = KINDS, kernels.ADDED, patterns.ADDED, dialects.ADDED
    before = [dict(table) for table in tables]
    yield
    for table, entries in zip(tables, before, strict=True):
        table.clear()
        table.update(entries)


@pytest.fixture
def ask(capsys):
    """Runs a command, and gives what it printed under --json; or its error."""

    def ask(*words, status=0):
        assert main([*map(str, words), "--json"]) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if status < 2 else printed.err

    return ask


@pytest.fixture(scope="session")
def shared_data():
    """Real models and graphs, where a folder of them lies beside the checkout."""
    folder = Path(__file__).resolve().parent.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("no ../shared/data")
    return folder
