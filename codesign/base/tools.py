"""Running outside programs."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from codesign.base.drafts import draft_folder, kill_group, watchdog
from codesign.base.errors import ToolError

# Where `make setup` puts conda-forge's Verilator, with its own compiler, make and perl.
BUNDLED_TOOLS = Path(sys.prefix, "verilator", "bin")

_running: set[int] = set()  # the process group of each tool


def find_program(variable: str, usual: list[str], bundled: str, user: str, remedy: str) -> str:
    """The one that the environment variable names; or else the first at hand."""
    names = [os.environ[variable]] if os.environ.get(variable) else usual
    spare = sorted(map(str, BUNDLED_TOOLS.glob(bundled))) if names is usual else []
    if program := next(filter(None, map(shutil.which, names + spare)), None):
        return program
    raise ToolError(
        f"{user} finds no {' or '.join(names)}: install {remedy}, or name a compiler in {variable}"
    )


class ToolFailed(ToolError):
    """A program ran and reported a failure."""

    def __init__(self, program: str, output: str) -> None:
        self.program, self.output = program, output
        lines = [line for line in output.splitlines() if line.strip()]
        errors = [line for line in lines if "error" in line.lower()]
        excerpt = "\n".join(f"  {line[:200]}" for line in errors[:5] or lines[-5:])
        with tempfile.NamedTemporaryFile(
            "w", prefix="codesign-", suffix=".log", delete=False
        ) as log:
            log.write(output)
        self.log = Path(log.name)
        super().__init__(f"{program} failed; its log is {log.name}\n{excerpt}")


def run_tool(
    command: Sequence[str | Path], *, cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> str:
    """Run a program, with no shell, and return all that it printed.

    The program, whatever it starts, and their temporary files end with this call, even if this
    process is killed: they run in a watchdog's process group, and their TMPDIR is a draft.
    """
    program = Path(command[0]).name
    try:
        with draft_folder() as temporary, watchdog("kill -s KILL 0") as group:
            _running.add(group)
            try:
                done = subprocess.run(
                    command,
                    cwd=cwd,
                    env={**(os.environ if env is None else env), "TMPDIR": str(temporary)},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    text=True,
                    errors="replace",
                    process_group=group,
                )
            finally:
                _running.discard(group)
    except OSError as error:
        raise ToolError(f"cannot run {program}: {error.strerror}") from error
    if done.returncode:
        raise ToolFailed(program, done.stdout)
    return done.stdout


def stop_tools() -> None:
    """Kill the programs that other threads are running, since Ctrl-C reaches only the main one."""
    for group in list(_running):
        kill_group(group)
