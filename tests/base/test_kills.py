"""A process that is killed leaves no drafts, and no tools running."""

import os
import signal
import subprocess
import sys

import pytest

from codesign.base.drafts import draft_folder
from codesign.base.files import write_files

# The tool starts another, as make does. Both hold the FIFO open for as long as they live.
BUILD = """
import signal, sys
from codesign.base.cache import cached
from codesign.base.tools import run_tool
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
tool = 'exec >"$0"; touch half.o "$TMPDIR/half.s"; sleep 100 & echo started; wait; echo survived'
cached("kind", "key", lambda folder: run_tool(["sh", "-c", tool, sys.argv[1]], cwd=folder))
"""


@pytest.mark.parametrize("how", ["SIGINT", "SIGTERM", "SIGHUP", "SIGKILL"])
def test_a_kill_ends_the_tools_and_removes_the_drafts(how, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    places = {"CODESIGN_CACHE": str(tmp_path), "TMPDIR": str(tmp_path)}
    command = subprocess.Popen(
        [sys.executable, "-c", BUILD, fifo], env=os.environ | places, stdout=subprocess.PIPE
    )
    with fifo.open() as tools:
        assert tools.readline() == "started\n"
        assert len(list(tmp_path.rglob("half.*"))) == 2
        command.send_signal(signal.Signals[how])
        command.communicate(timeout=60)  # the watchdogs hold its output open until they are done
        assert tools.read() == ""
    assert {path.name for path in tmp_path.rglob("*")} == {"fifo", "codesign-entries"}


def test_a_write_sweeps_up_only_abandoned_drafts(tmp_path):
    for name in (f".codesign-{'0' * 16}.part", "mine.part"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "half").touch()
    (link := tmp_path / f".codesign-{'1' * 16}.part").symlink_to("mine.part")
    with draft_folder(tmp_path) as live:
        write_files({tmp_path / "new": b"new"})
        assert {p.name for p in tmp_path.iterdir()} == {"mine.part", "new", live.name, link.name}
    assert (tmp_path / "mine.part" / "half").exists() and not live.exists()
