"""Folders for unfinished work, which do not outlive the process that made them.

A process that is killed runs no `finally` block. So each draft has a watchdog, a small process
that waits for ours to die and then removes the folder. If the watchdog is killed too, the next
draft in the same place sweeps up: a draft is locked while in use, and the kernel drops the lock
when its owner dies.
"""

import fcntl
import os
import re
import secrets
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_DRAFT_NAME = re.compile(r"\.codesign-[0-9a-f]{16}\.part")
# A compiler that is being killed at the same moment may add a file during the first attempt.
_REMOVE = 'rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }'


@contextmanager
def watchdog(script: str, *arguments: str | Path) -> Iterator[int]:
    """Run a shell script if this process dies within the block, whatever kills it.

    The watchdog leads a process group of its own, whose id is yielded. Every process in that
    group is killed when the block ends.
    """
    # `read` returns when the pipe closes, and only this process holds the other end.
    waiting = f"trap '' HUP INT TERM; read _; {script}"
    with subprocess.Popen(
        ["/bin/sh", "-c", waiting, "codesign-watchdog", *arguments],
        stdin=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={"PATH": f"{os.defpath}{os.pathsep}{os.environ.get('PATH', '')}"},
        process_group=0,
    ) as process:
        try:
            yield process.pid
        finally:
            kill_group(process.pid)


def kill_group(group: int) -> None:
    """Kill the processes of a group, if any are left."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


@contextmanager
def locked(folder: Path, mode: int) -> Iterator[bool]:
    """Hold an `flock` on a folder, and yield whether it was granted.

    It is not granted if `mode` has LOCK_NB and another holds it, or on a file system without locks.
    """
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        granted = False
        with suppress(OSError):
            fcntl.flock(descriptor, mode)
            granted = True
        yield granted
    finally:
        os.close(descriptor)


@contextmanager
def draft_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yield a new, empty folder within `parent` or the temporary folder, and remove it after."""
    parent = Path(parent or tempfile.gettempdir()).absolute()
    sweep_drafts(parent)
    while True:
        draft = parent / f".codesign-{secrets.token_hex(8)}.part"
        with watchdog(_REMOVE, draft), ExitStack() as held:
            held.callback(shutil.rmtree, draft, ignore_errors=True)
            draft.mkdir(mode=0o700)
            with suppress(FileNotFoundError):
                held.enter_context(locked(draft, fcntl.LOCK_SH))
            if draft.exists():  # or else another command swept it up before it was locked
                yield draft
                return


def sweep_drafts(parent: Path) -> None:
    """Remove the drafts in `parent` that no living process holds."""
    with suppress(OSError):
        for name in filter(_DRAFT_NAME.fullmatch, os.listdir(parent)):  # noqa: PTH208
            with suppress(OSError), locked(parent / name, fcntl.LOCK_EX | fcntl.LOCK_NB) as free:
                if free:
                    shutil.rmtree(parent / name)
