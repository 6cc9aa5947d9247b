"""No command writes over its input, and none is upset by a kill or by its standard streams."""

import copy
import io
import json
import os
import pickle
import shutil
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pytest

import codesign as cd
from codesign.api.cli.main import main
from codesign.hardware.fpga.target import load_target
from tests.support.fronts import contents


@pytest.fixture(scope="module")
def front(libraries):
    return cd.explore("example:vecmat32", atoms=libraries.one)


@pytest.fixture(scope="module")
def originals(front, libraries, tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    front.save(folder / "dse")
    cd.load("example:vecmat32").save(folder / "g.json")
    np.save(folder / "x.npy", np.ones((1, 32), np.int8))
    shutil.copy(libraries.one, folder / "atoms.toml")
    (folder / "net.csv").write_text("Layer,M,N,K,\nfc,4,4,4,\n")
    (folder / "target.toml").write_text(load_target("xc7").to_toml())
    (folder / "plugin.py").write_text("pass\n")
    return folder


@pytest.fixture
def design(front, originals, tmp_path, monkeypatch):
    """Works in a copy of the files, and gives the name of a design among them."""
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return f"dse/designs/{front.fastest().id}.json"


@pytest.mark.parametrize(
    ("line", "victim"),
    [
        ("sweep net.csv -o net.csv", "net.csv"),
        ("sweep net.csv -o new/../net.csv", "net.csv"),
        ("sweep net.csv -o soft.csv", "net.csv"),
        ("sweep soft.csv -o net.csv", "soft.csv"),
        ("sweep net.csv -o hard.csv", "net.csv"),
        ("sweep g.json --atoms atoms.toml -o hard.csv", "atoms.toml"),
        ("sweep g.json --targets target.toml -o hard.csv", "target.toml"),
        ("sweep g.json --plugin plugin.py -o hard.csv", "plugin.py"),
        ("explore dse/front.csv -o dse", "dse/front.csv"),
        ("convert g.json --shard -o g.json", "g.json"),
        ("run g.json --outputs g.data.npz", "g.data.npz"),
        ("run {design} --inputs x.npy --outputs x.npy", "x.npy"),
        ("explain {design} -o hard.csv", "{design}"),
        ("tune g.json --target target.toml --fit-host target.toml", "target.toml"),
        ("calibrate --target target.toml -o .", "target.toml"),
    ],
)
def test_no_command_writes_over_its_input(line, victim, design, ask, tmp_path, monkeypatch):
    monkeypatch.setattr("codesign.api.searches.Searches.front", None)  # it must not get that far
    Path("soft.csv").symlink_to("net.csv")
    Path("hard.csv").hardlink_to(Path(victim := victim.format(design=design)).resolve())
    before = contents(tmp_path)
    assert f"{victim}: it is an input" in ask(*line.format(design=design).split(), status=2)
    assert contents(tmp_path) == before


def test_a_side_file_is_not_written_over_either(design, ask):
    np.savez("h.data.npz", **np.load("g.data.npz"))
    Path("g.json").write_text(Path("g.json").read_text().replace("g.data", "h.data"))
    before = contents(Path())
    assert "h.data.npz: it is an input" in ask("convert", "g.json", "-o", "h.json", status=2)
    assert contents(Path()) == before


def test_a_front_can_be_explored_and_saved_into_its_own_folder(design, ask):
    current = Path(design).read_bytes()
    generator = json.loads(current)["generator"]
    older = f'"generator": {generator}'.encode(), f'"generator": {generator - 1}'.encode()
    Path(design).write_bytes(current.replace(*older))
    for path in Path("dse/workloads").glob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    [stored] = Path("dse/workloads").glob("w*.json")
    assert ask("explore", "example:vecmat32", "--hardware", design, "-o", "dse")["designs"] == 2
    assert Path(design).read_bytes() == current
    ask("explore", stored, "--atoms", "atoms.toml", "-o", "dse")
    before = contents(Path("dse"))
    cd.load_front("dse").save("dse")
    assert contents(Path("dse")) == before


@pytest.mark.parametrize("renames", [1, 2, 9])
def test_a_build_that_stops_between_renames_can_be_run_again(renames, front, tmp_path, monkeypatch):
    replace, left = Path.replace, iter(range(renames))

    def stopping(self, target):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return replace(self, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", stopping)
        front.fastest().build(tmp_path / "out")
    for folder in ("out", "fresh"):
        front.smallest().build(tmp_path / folder)  # another design, so its files differ
    assert contents(tmp_path / "fresh").items() <= contents(tmp_path / "out").items()
    assert not list(tmp_path.rglob(".codesign*"))


def test_a_build_without_its_manifest_is_completed(front, tmp_path):
    files = front.smallest().build(tmp_path)
    (tmp_path / "program.json").unlink()
    assert front.smallest().build(tmp_path) == files and all(map(Path.exists, files))


def test_a_tilde_expands_in_every_option(design, ask, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir("dse")
    ask("run", f"~/{design}", "--backend=numpy", "--inputs=~/x.npy", "--outputs=~/y.npy")
    ask("sweep", "~/g.json", "--atoms=~/atoms.toml", "--targets=~/target.toml", "-o=~/s.csv")
    ask("convert", "~/g.json", "--plugin=~/plugin.py", "-o=~/h.json")
    ask("explain", f"~/{design}", "-o=~/e.csv")
    ask("build", f"~/{design}", "-o=~/out")
    assert all((tmp_path / name).exists() for name in ("y.npy", "s.csv", "h.json", "e.csv", "out"))
    assert not Path("~").exists()


def test_a_design_that_has_run_still_pickles_and_copies(front):
    wanted = front.fastest().run(backend="cpu")
    for twin in (pickle.loads(pickle.dumps(front.fastest())), copy.deepcopy(front.fastest())):
        np.testing.assert_array_equal(twin.run(backend="cpu"), wanted)


def test_both_streams_can_be_redirected():
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        assert main(["check", "example:vecmat32", "--json"]) == 0
        assert main(["check", "example:nothing"]) == 2
        assert json.loads(out.getvalue())["valid"] and "unknown example" in err.getvalue()
        out.close()
        assert main(["check", "example:vecmat32"]) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "status", "said"),
    [
        ("vecmat32 >&-", 0, ""),
        ("vecmat32 >/dev/full", 2, "error: standard output: cannot write it: No space left on "),
        ("vecmat32 >/dev/full 2>&1", 2, ""),
        ("nothing 2>&-", 2, ""),
        ("nothing 2>/dev/full", 2, ""),
    ],
)
def test_a_closed_or_full_stream_gives_no_traceback(ending, status, said):
    line = ["sh", "-c", f'"$0" -m codesign check example:{ending}', sys.executable]
    buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    done = subprocess.run(line, capture_output=True, text=True, env=buffered)
    assert (done.returncode, done.stdout) == (status, "")
    assert done.stderr.removesuffix("device\n") == said


def test_running_out_of_memory_blames_nothing_unknown(ask, monkeypatch):
    def exhausted(arguments):
        raise MemoryError

    monkeypatch.setattr("codesign.api.cli.commands.doctor", exhausted)
    assert ask("doctor", status=2) == "error: doctor ran out of memory\n"
