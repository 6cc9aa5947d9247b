"""Running `codesigner` as a user does, and measuring it."""

import os
import subprocess
import sys
import time
from pathlib import Path

COMMAND = Path(sys.executable).with_name("codesigner")


def run(*words):
    """Seconds, peak megabytes, and what the command printed."""
    began = time.perf_counter()
    child = subprocess.Popen([COMMAND, *words], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    printed = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"codesigner {' '.join(map(str, words))} failed")
    return time.perf_counter() - began, usage.ru_maxrss / 1024, printed
