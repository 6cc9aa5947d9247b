"""Jobs on a pool and on a Dask cluster: the same results, whatever dies."""

import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

import codesign as cd
from codesign.api.workers import workers_for
from codesign.base.plugins import FROM_FILES
from codesign.base.workers import Task
from tests.support.fronts import contents

EXAMPLES = Path(__file__).parent.parent.parent / "examples"
HARD = {"max": {"dram_bytes": 9000}, "objectives": "dsps,area,latency_cycles", "all": True}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CODESIGN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "codesign-entries"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its workers have a cache of their own, as on another machine."""
    from distributed import LocalCluster

    here = "127.0.0.1"
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        host=here,
        dashboard_address=f"{here}:0",
        worker_dashboard_address=f"{here}:0",
        env={"CODESIGN_CACHE": str(tmp_path_factory.mktemp("theirs"))},
    ) as made:
        yield made


@pytest.fixture(params=["pool", "dask"])
def elsewhere(request):
    if request.param == "pool":
        return {"jobs": 2, "scheduler": None}
    return {"jobs": None, "scheduler": request.getfixturevalue("cluster").scheduler_address}


def squares(folder, count, fatal=None):
    """Each leaves a mark when it starts. The first try of one kills its own process."""

    def square(number):
        with (mark := folder / str(number)).open("a") as file:
            file.write("x")
        if number == fatal and mark.read_text() == "x":
            os.kill(os.getpid(), signal.SIGKILL)
        return number**2

    return [Task(("square", str(number)), square, (number,)) for number in range(count)]


def test_a_search_in_parts_writes_the_same_bytes(elsewhere, libraries, tmp_path, cache):
    for name, where in (("serial", {}), ("parts", elsewhere)):
        cd.explore("example:convnet", atoms=libraries.small, **HARD, **where).save(tmp_path / name)
    assert contents(tmp_path / "parts") == contents(tmp_path / "serial")
    assert not list(cache.glob("jobs-*"))


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"max_sets": 5000}, {"resident": True}], ids=str)
def test_the_default_library_in_parts_gives_the_same_front(elsewhere, options):
    serial, parts = (
        cd.explore("example:residual", **options, **where) for where in ({}, elsewhere)
    )
    assert parts.table.equals(serial.table) and parts.summary == serial.summary


def test_a_sweep_is_the_same_and_takes_plugins_along(elsewhere, plugins, tmp_path, cache):
    cd.plugin.load(EXAMPLES / "absdiff.py")
    (atoms := tmp_path / "atoms.toml").write_text("[[absdiff]]")
    graph = FROM_FILES[-1].motion()
    serial, parts = (
        cd.sweep(graph, buses=[8, 16], atoms=atoms, **where) for where in ({}, elsewhere)
    )
    assert serial.atoms.str.contains("absdiff").any()
    pd.testing.assert_frame_equal(parts, serial)


def test_a_killed_worker_loses_nothing(elsewhere, tmp_path, cache):
    with workers_for(**elsewhere) as workers:
        assert workers.run("squaring", squares(tmp_path, 9, fatal=4)) == [n**2 for n in range(9)]
    assert (tmp_path / "4").read_text() == "xx"


def test_a_jobs_error_reaches_the_caller_as_it_is(elsewhere, cache):
    with pytest.raises(cd.InputError, match="unknown example"), workers_for(**elsewhere) as workers:
        workers.run("loading", [Task(("load",), cd.load, ("example:nothing",))])


def test_a_pool_gives_up_on_a_job_that_always_dies(cache):
    with pytest.raises(cd.ToolError, match="keep dying"), workers_for(2, None) as workers:
        workers.run("dying", [Task(("die",), os._exit, (1,))])


def test_an_interrupted_run_resumes_past_a_damaged_entry(tmp_path, cache):
    def interrupt():
        raise KeyboardInterrupt

    jobs = squares(tmp_path, 5)
    with pytest.raises(KeyboardInterrupt), workers_for(None, None) as workers:
        workers.run("squaring", [*jobs[:3], Task(("stop",), interrupt, ())])
    next(cache.glob("jobs-*/record.json")).write_text("7")
    with workers_for(None, None) as workers:
        assert workers.run("squaring", jobs) == [0, 1, 4, 9, 16]
    assert sorted((tmp_path / str(n)).read_text() for n in range(5)) == ["x"] * 4 + ["xx"]


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_command_resumes_and_two_can_share_the_cache(how, libraries, tmp_path, cache):
    def start(name, *more):
        words = ["sweep", "example:mlp", "--batches", "1,2,3,4,5,6,7,8,9,10,11,12", "--atoms"]
        line = [
            sys.executable,
            "-m",
            "codesign",
            *words,
            libraries.small,
            "-o",
            tmp_path / name,
            *more,
        ]
        # A shell's background job ignores Ctrl-C, and would hand that on.
        heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        return subprocess.Popen(
            line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, preexec_fn=heed
        )

    stopped = start("none.csv", "--jobs", "2")
    while not list(cache.glob("jobs-*")):
        assert stopped.poll() is None
        time.sleep(0.01)
    stopped.send_signal(how)
    assert "Traceback" not in stopped.communicate()[1]  # and no worker holds the pipe open
    assert not (tmp_path / "none.csv").exists()
    both = [start("one.csv"), start("two.csv")]
    said = [each.communicate()[1] for each in both]
    assert [each.returncode for each in both] == [0, 0] and "done already" in "".join(said)
    wanted = cd.sweep("example:mlp", batches=range(1, 13), atoms=libraries.small)
    for name in ("one.csv", "two.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / name), wanted)


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0, 0.02, 0.05, 0.1, 0.2, 0.5, 1])
def test_ctrl_c_at_a_terminal_is_quiet_however_far_the_workers_have_started(delay, cache, tmp_path):
    script = """
import sys
from codesign.base.tools import run_tool
from codesign.base.workers import Task, Workers
try:
    with Workers(2, None, int, "") as workers:
        import loky
        print(flush=True)
        workers.run("sleeping", [Task((str(n),), run_tool, (["sleep", "100"],)) for n in range(6)])
except KeyboardInterrupt:
    sys.exit(130)
"""
    command = subprocess.Popen(
        [sys.executable, "-c", script],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        process_group=0,
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
    )
    command.stdout.readline()
    time.sleep(delay)
    os.killpg(command.pid, signal.SIGINT)
    assert "Traceback" not in "".join(command.communicate(timeout=60))
    assert command.returncode == 130 and not list(tmp_path.rglob("*.part"))


@pytest.mark.slow
def test_checks_elsewhere_add_the_same_columns(elsewhere, simulator, libraries, cache, monkeypatch):
    options = {
        "atoms": libraries.one,
        "verify": True,
        "synth": True,
        "target": "ecp5-85f",
        "bus": 16,
    }
    table = cd.explore("example:vecmat32", **options, **elsewhere).table
    assert table.verified.all() and table.simulated_cycles.equals(table.accel_cycles)
    assert (
        table.synth_dsps.equals(table.dsps)
        and table.synth_luts.iloc[0] == 0 < table.synth_luts.iloc[1]
    )
    for entry in cache.glob("jobs-*"):
        shutil.rmtree(entry)
    assert cd.explore("example:vecmat32", **options).table.equals(table)


@pytest.mark.slow
def test_a_design_that_fails_is_marked_and_the_command_says_so(
    ask, simulator, libraries, tmp_path, monkeypatch
):
    monkeypatch.setattr("codesign.base.workers.fingerprint", lambda: str(tmp_path))
    monkeypatch.setattr(
        "codesign.schedule.program.Program.cycles", property(lambda self: 7 * len(self.launches))
    )
    said = ask(
        "explore",
        "example:vecmat32",
        "--atoms",
        libraries.one,
        "-o",
        tmp_path,
        "--verify",
        status=1,
    )
    table = pd.read_csv(tmp_path / "front.csv")
    assert table.verified.tolist() == [True, False] and said["failed"] == [table.design[1]]
