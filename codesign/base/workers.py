"""Jobs that run here, on a pool of processes or on a Dask cluster, and are never done twice.

A job carries all that it needs and gives JSON, so workers need no shared disk. Each result is kept
in the cache, so a command that was stopped can resume.
"""

import os
import pickle
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from functools import cache, partial
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar, cast

from codesign.base.cache import discard, entries_folder, read_record, write_record
from codesign.base.drafts import sweep_drafts
from codesign.base.errors import InputError, ToolError
from codesign.base.files import digest
from codesign.base.plugins import pickled
from codesign.base.progress import notice, progress
from codesign.base.table import Table, brief

T = TypeVar("T")

_KIND = "jobs"  # of the cache's entries

MAX_JOBS = 1024
_RESTARTS = 3  # of a pool whose worker died, with no job finished in between
_CONNECT_SECONDS = 10


@cache
def fingerprint() -> str:
    """Return a hash of codesign's own files, so that no result is taken from other code."""
    files = sorted(Path(__file__).parents[1].rglob("*.*"))
    return digest(
        *(path.read_bytes() for path in files if path.suffix != ".pyc" and path.is_file())
    )


class Task(NamedTuple):
    """One call for a worker. `key` says all that its result depends on. Unless `kept`, the result
    is forgotten once the whole command has ended well."""

    key: Sequence[str]
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    kept: bool = False


class Workers:
    """With neither `jobs` nor `scheduler`, jobs run in this process. `prelude` runs before each
    job elsewhere, and `salt` is part of each key."""

    def __init__(
        self, jobs: int | None, scheduler: str | None, prelude: Callable[[], None], salt: str
    ) -> None:
        if jobs is not None and scheduler is not None:
            raise InputError("give either a number of jobs or a scheduler, not both")
        if not isinstance(scheduler, str | None) or scheduler == "":
            raise InputError(
                f"scheduler must be an address such as tcp://host:8786, not {brief(scheduler)}"
            )
        self.count = Table({"jobs": 1 if jobs is None else jobs}, "jobs", ["jobs"]).integer(
            "jobs", 1, MAX_JOBS
        )
        self._scheduler, self._prelude, self._salt = scheduler, prelude, salt
        self.are_elsewhere = self.count > 1 or scheduler is not None
        self._may_use_another = scheduler is None and jobs != 1 and (os.cpu_count() or 1) > 1
        self._submit: Callable[..., Future[Any]] | None = None
        self._open, self._passing = ExitStack(), list[str]()

    def __enter__(self) -> Self:
        if self._scheduler is not None:
            client = self._open.enter_context(_dask_client(self._scheduler))
            if not (threads := sum(client.nthreads().values())):
                notice(
                    f"the cluster at {self._scheduler} has no workers yet, so its jobs will wait"
                )
            self.count = max(threads, 1)
            self._submit = client.get_executor(pure=False).submit
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._open.close()
        for key in () if error else self._passing:
            discard(_KIND, key)

    def run(self, doing: str, jobs: Sequence[Task]) -> list[Any]:
        """Run the jobs whose results are not in the cache, and return all results in order."""
        keys = [digest(fingerprint(), self._salt, *job.key) for job in jobs]
        results = [read_record(_KIND, key) for key in keys]
        self._passing += (key for key, job in zip(keys, jobs, strict=True) if not job.kept)
        left = {number: job for number, job in enumerate(jobs) if results[number] is None}
        if len(left) < len(jobs):
            notice(f"{doing}: {len(jobs) - len(left):,} of {len(jobs):,} jobs are done already")
        with progress(lambda: f"{doing}: {len(jobs) - len(left):,} of {len(jobs):,} jobs done"):
            for number, result in self._elsewhere(left) if self.are_elsewhere else _here(left):
                with suppress(ToolError):  # without a cache the job would only be done again
                    write_record(_KIND, keys[number], result)
                results[number] = result
                del left[number]
        return results

    def beside(self, function: Callable[..., T], *arguments: Any) -> Callable[[], T]:
        """Begin a call on another process of this machine, and return a function that awaits it.

        With one core, one job or a cluster, or if that process dies, the function makes the call.
        """
        if not self._may_use_another:
            return partial(function, *arguments)
        submit = self._submit = self._submit or self._pool()
        future = submit(_work, fingerprint(), pickled((self._prelude, function, arguments)))

        def result() -> T:
            with suppress(BrokenExecutor):
                return cast(T, future.result())
            return function(*arguments)

        return result

    def _elsewhere(self, left: dict[int, Task]) -> Iterator[tuple[int, Any]]:
        """Yield each job's number and result from the workers. The caller takes it from `left`."""
        restarts = 0
        while count := len(left):
            try:
                yield from self._submitted(dict(left))
            except BrokenExecutor as error:
                self._open.close()
                self._submit, restarts = None, restarts + 1 if len(left) == count else 1
                if restarts > _RESTARTS:
                    raise ToolError(
                        "workers keep dying; if memory runs out, try fewer jobs"
                    ) from error
                notice("a worker died, so its job starts again")

    def _submitted(self, jobs: dict[int, Task]) -> Iterator[tuple[int, Any]]:
        submit = self._submit = self._submit or self._pool()
        waiting, running = iter(jobs), dict[Future[Any], int]()
        while True:
            # A job holds its whole workload, so only a few are pickled at a time.
            for number in islice(waiting, 2 * self.count - len(running)):
                payload = pickled((self._prelude, *jobs[number][1:3]))
                running[submit(_work, fingerprint(), payload)] = number
            if not running:
                return
            done = wait(running, return_when=FIRST_COMPLETED).done
            for future in sorted(done, key=lambda each: each.cancelled() or bool(each.exception())):
                yield running.pop(future), self._result(future)

    def _result(self, future: Future[Any]) -> Any:
        if self._scheduler is None:
            return future.result()
        from distributed import KilledWorker

        if future.cancelled() or isinstance(future.exception(), KilledWorker | OSError):
            cause = "it was cancelled" if future.cancelled() else future.exception()
            raise ToolError(
                f"the cluster at {self._scheduler} lost a job ({cause}); run again to resume"
            )
        return future.result()

    def _pool(self) -> Callable[..., Future[Any]]:
        """Start a pool of processes, and return the function that submits a call to it."""
        from loky import ProcessPoolExecutor

        pool = ProcessPoolExecutor(self.count, initializer=_follow_parent, initargs=(os.getpid(),))
        self._open.callback(_stop, pool)
        # Submitting starts the workers. Ctrl-C must neither cut that short, nor reach a worker that
        # is still starting. So it is done on a thread that blocks the signal, as its children do.
        starter = self._open.enter_context(ThreadPoolExecutor(1, initializer=_block_interrupts))
        return lambda *call: starter.submit(pool.submit, *call).result()


def _here(left: dict[int, Task]) -> Iterator[tuple[int, Any]]:
    return ((number, job.function(*job.arguments)) for number, job in list(left.items()))


def _stop(pool: Any) -> None:
    """Kill a pool's workers, and shut it down."""
    pool.shutdown(kill_workers=True)
    # loky kills their descendants too, so no watchdog is left to remove their drafts.
    sweep_drafts(Path(tempfile.gettempdir()))
    sweep_drafts(entries_folder())


def _block_interrupts() -> None:
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # now, because starting it unblocks the signal
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])


def _follow_parent(parent: int) -> None:
    """A pool's worker leaves Ctrl-C to its parent, and ends with it even if that is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os.killpg(0, signal.SIGKILL)  # the watchdogs then stop any tools that it started

    os.setpgrp()
    threading.Thread(target=watch, daemon=True).start()


def _work(expected: str, payload: bytes) -> Any:
    """Run a pickled job. The payload comes from our own client, and is no user's file."""
    if fingerprint() != expected:
        raise ToolError("a worker has another version of codesign; install the same one on all")
    prelude, function, arguments = pickle.loads(payload)
    prelude()
    return function(*arguments)


def _dask_client(address: str) -> Any:
    try:
        distributed = import_module("distributed")
    except ImportError as error:
        raise ToolError(
            "a scheduler needs Dask: install the `dask` extra, as in `pip install '.[dask]'`"
        ) from error
    try:
        return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except ValueError as error:
        raise InputError(f"{address}: not a Dask scheduler's address: {error}") from error
    except OSError as error:
        raise ToolError(f"no Dask scheduler answers at {address}: {error}") from error
