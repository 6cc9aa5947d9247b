"""Running a graph of tasks that is never listed.

A task has one counter. The first of its predecessors to finish creates it, each pushes it, and the
last makes it ready. So the tasks that exist are those of the wavefront.
"""

import heapq
import threading
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol, TypeAlias

from codesign.software.tasks.pool import helpers

# Of those that are ready, the least goes first.
Task: TypeAlias = tuple[int, ...]


class TaskGraph(Protocol):
    def sources(self) -> Iterator[Task]:
        """Those with no predecessor. They are taken only as workers fall idle."""

    def successors(self, task: Task) -> Iterable[Task]: ...

    def predecessors(self, task: Task) -> int: ...

    def is_exclusive(self, task: Task) -> bool:
        """Whether it needs the one device, which no other task may then have."""

    def run(self, task: Task) -> None: ...


class Statistics(NamedTuple):
    tasks: int
    most_live: int


def execute(graph: TaskGraph, workers: int) -> Statistics:
    """The caller is one of the workers. After an error, or Ctrl-C, no task starts; those that are
    running finish, and then the error is raised."""
    run = _Run(graph, workers)
    pool = helpers(max(workers - 1, 1))
    helping = [pool.submit(run.work) for _ in range(workers - 1)]
    try:
        run.work()
    finally:
        for helper in helping:
            if not helper.cancel():
                helper.result()
    if run.failure:
        raise run.failure
    return Statistics(run.finished, run.most_live)


class _Run:
    def __init__(self, graph: TaskGraph, workers: int) -> None:
        self._graph, self._workers, self._sources = graph, workers, graph.sources()
        self._changed = threading.Condition(threading.Lock())
        self._counters: dict[Task, int] = {}
        self._ready: dict[bool, list[Task]] = {False: [], True: []}  # by whether they are exclusive
        self._running, self._device_busy = 0, False
        self.finished = self.most_live = 0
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

    def _next(self, done: Task | None, successors: Iterable[Task]) -> Task | None:
        with self._changed:
            if done is not None:
                self._running, self.finished = self._running - 1, self.finished + 1
                self._device_busy &= not self._graph.is_exclusive(done)
                for each in successors:
                    self._push(each)
                self._changed.notify_all()
            while not self.failure:
                if (task := self._take()) is not None:
                    self._running += 1
                    waiting = len(self._counters) + sum(map(len, self._ready.values()))
                    self.most_live = max(self.most_live, waiting + self._running)
                    return task
                if not self._running:
                    assert not self._counters, "a task waits for one that will never run"
                    break
                self._changed.wait()
            return None

    def _push(self, task: Task) -> None:
        if left := (self._counters.pop(task, 0) or self._graph.predecessors(task)) - 1:
            self._counters[task] = left
        else:
            heapq.heappush(self._ready[self._graph.is_exclusive(task)], task)

    def _take(self) -> Task | None:
        while True:
            if self._ready[True] and not self._device_busy:
                self._device_busy = True
                return heapq.heappop(self._ready[True])
            if self._ready[False]:
                return heapq.heappop(self._ready[False])
            # New work would only queue for the device, and hold its memory meanwhile.
            if (
                len(self._ready[True]) >= self._workers
                or (task := next(self._sources, None)) is None
            ):
                return None
            heapq.heappush(self._ready[self._graph.is_exclusive(task)], task)
