"""Counting the tasks and the data blocks of a run on the CPU."""

from contextlib import contextmanager
from dataclasses import dataclass
from unittest.mock import patch

from codesign.software.launcher import tasks
from codesign.software.launcher.blocks import Blocks


@dataclass
class Wavefront:
    tasks: int = 0
    most_live: int = 0  # tasks that wait, are ready or run
    most_bytes: int = 0  # in data blocks


@contextmanager
def watching():
    """Yield a `Wavefront` that counts what runs within the block."""
    seen, take, create = Wavefront(), tasks._Run._take, Blocks.create

    def taking(run):
        if (task := take(run)) is not None:
            waiting = len(run._counters) + sum(map(len, run._ready.values()))
            seen.tasks += 1
            seen.most_live = max(seen.most_live, waiting + run._running + 1)
        return task

    def creating(blocks, *arguments):
        block = create(blocks, *arguments)
        with blocks._lock:
            size = sum(array.nbytes for array in blocks.arrays.values())
            seen.most_bytes = max(seen.most_bytes, size)
        return block

    with (
        patch.object(tasks._Run, "_take", taking),
        patch.object(Blocks, "create", creating),
    ):
        yield seen
