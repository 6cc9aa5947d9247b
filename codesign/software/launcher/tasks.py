"""Running a graph of tasks that is never listed.

A task has one counter. The first of its predecessors to finish creates it, each pushes it, and the
last makes it ready. So the tasks that exist are those of the wavefront.
"""

import ctypes
import heapq
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Protocol, TypeAlias

# What names a task. Of those that are ready, the least goes first.
TaskId: TypeAlias = tuple[int, ...]


class TaskGraph(Protocol):
    def sources(self) -> Iterator[TaskId]:
        """Yield the tasks that have no predecessor. They are taken only as workers fall idle."""

    def successors(self, task: TaskId) -> Iterable[TaskId]: ...

    def predecessors(self, task: TaskId) -> int: ...

    def is_exclusive(self, task: TaskId) -> bool:
        """Say whether the task needs the one device, which no other task may then have."""

    def run(self, task: TaskId) -> None: ...


def execute(graph: TaskGraph, workers: int) -> None:
    """Run every task of the graph on so many threads, of which the caller's is one.

    After an error, or Ctrl-C, no task starts; those that are running finish, and then it is raised.
    """
    run = _Run(graph, workers)
    on_threads(run.work, workers, workers)
    if run.failure:
        raise run.failure


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_threads(work: Callable[[], None], count: int, most: int) -> None:
    """Call `work` on `count` threads, of at most `most`. Ours must be able to do it all."""
    pool = _helpers(max(most - 1, 1))
    helping = [pool.submit(work) for _ in range(count - 1)]
    try:
        work()
    finally:  # they write to arrays that our caller may free
        for helper in helping:
            if not helper.cancel():
                helper.result()


def _helpers(size: int) -> ThreadPoolExecutor:
    """Return a pool of threads that are kept off the caller's core.

    In a virtual machine Linux wakes a thread on its waker's core, and a run of milliseconds ends
    before it is moved.
    """
    pool, threads = _pool(size, os.getpid())
    with suppress(AttributeError, OSError):
        if len(others := os.sched_getaffinity(0) - {_libc().sched_getcpu()}) >= size:
            for thread in threads:
                os.sched_setaffinity(thread, others)
    return pool


@cache
def _pool(size: int, process: int) -> tuple[ThreadPoolExecutor, list[int]]:
    """Return a pool and its threads' ids. A forked process has none of its parent's threads."""
    ids: list[int] = []
    return ThreadPoolExecutor(size, "codesign", lambda: ids.append(threading.get_native_id())), ids


@cache
def _libc() -> ctypes.PyDLL:
    return ctypes.PyDLL(None)


class _Run:
    def __init__(self, graph: TaskGraph, workers: int) -> None:
        self._graph, self._workers, self._sources = graph, workers, graph.sources()
        self._changed = threading.Condition(threading.Lock())
        self._counters: dict[TaskId, int] = {}
        self._ready: dict[bool, list[TaskId]] = {False: [], True: []}  # by whether exclusive
        self._running, self._device_busy = 0, False
        self.failure: BaseException | None = None

    def work(self) -> None:
        try:
            task = self._next(None, ())
            while task is not None:
                self._graph.run(task)
                task = self._next(task, list(self._graph.successors(task)))
        except BaseException as error:
            with self._changed:
                self.failure = self.failure or error
                self._changed.notify_all()

    def _next(self, done: TaskId | None, successors: Iterable[TaskId]) -> TaskId | None:
        with self._changed:
            if done is not None:
                self._running -= 1
                self._device_busy &= not self._graph.is_exclusive(done)
                for each in successors:
                    self._push(each)
                self._changed.notify_all()
            while not self.failure:
                if (task := self._take()) is not None:
                    self._running += 1
                    return task
                if not self._running:
                    assert not self._counters, "a task waits for one that will never run"
                    break
                self._changed.wait()
            return None

    def _push(self, task: TaskId) -> None:
        if left := (self._counters.pop(task, 0) or self._graph.predecessors(task)) - 1:
            self._counters[task] = left
        else:
            heapq.heappush(self._ready[self._graph.is_exclusive(task)], task)

    def _take(self) -> TaskId | None:
        while True:
            if self._ready[True] and not self._device_busy:
                self._device_busy = True
                return heapq.heappop(self._ready[True])
            if self._ready[False]:
                return heapq.heappop(self._ready[False])
            # New work would only queue for the device, and hold its memory meanwhile.
            is_queued_up = len(self._ready[True]) >= self._workers
            if is_queued_up or (task := next(self._sources, None)) is None:
                return None
            heapq.heappush(self._ready[self._graph.is_exclusive(task)], task)
