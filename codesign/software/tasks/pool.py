"""The threads that help a caller, kept off its core."""

import ctypes
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache


class _Helpers(ThreadPoolExecutor):
    def __init__(self, size: int) -> None:
        self.ids: list[int] = []
        super().__init__(size, "codesign", lambda: self.ids.append(threading.get_native_id()))


@cache
def _helpers(size: int, process: int) -> _Helpers:
    """A forked process has none of its parent's threads."""
    return _Helpers(size)


@cache
def _libc() -> ctypes.PyDLL:
    return ctypes.PyDLL(None)


def helpers(size: int) -> ThreadPoolExecutor:
    """In a virtual machine Linux wakes a thread on its waker's core, and a run of milliseconds
    ends before it is moved."""
    pool = _helpers(size, os.getpid())
    with suppress(AttributeError, OSError):
        if len(others := os.sched_getaffinity(0) - {_libc().sched_getcpu()}) >= size:
            for thread in pool.ids:
                os.sched_setaffinity(thread, others)
    return pool
