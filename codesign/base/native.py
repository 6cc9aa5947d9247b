"""Our own inner loops in C. Each has a Python twin, for machines without a compiler."""

import ctypes
from functools import cache
from pathlib import Path
from platform import machine
from threading import Lock

from codesign.base.cache import cached
from codesign.base.errors import ToolError
from codesign.base.files import digest
from codesign.base.progress import notice
from codesign.base.tools import find_program, run_tool

_FLAGS = ("-std=c11", "-O2", "-ffp-contract=off", "-fPIC", "-shared")
_warning = Lock()


def c_compiler(user: str) -> str:
    return find_program("CC", ["cc", "gcc", "clang"], "*-cc", user, "gcc or clang")


@cache
def native(source: Path) -> ctypes.CDLL | None:
    """It is compiled once, into the cache."""

    def make(folder: Path) -> None:
        run_tool([c_compiler("the search"), *_FLAGS, source, "-o", "loops.so"], cwd=folder)

    try:
        key = digest(source.read_bytes(), machine(), *_FLAGS)
        return ctypes.CDLL(str(cached("native", key, make) / "loops.so"))
    except (ToolError, OSError) as error:
        with _warning:  # two threads of the search may get here at once
            _warn(str(error).partition("\n")[0])
        return None


@cache
def _warn(cause: str) -> None:
    notice(f"{cause}. The results are the same, but large workloads take several times as long")
