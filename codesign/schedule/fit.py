"""The scratchpad room that a tiling needs. Block sizes may be arrays, for the search."""

from functools import reduce
from operator import and_
from typing import Any, NamedTuple

import numpy as np

from codesign.base.numbers import ceil_div
from codesign.ir.dtypes import item_bytes
from codesign.machine.atom import Atom
from codesign.machine.hardware import BANKS, Scratchpads
from codesign.machine.job import Job, Operand

MAX_BLOCKS = 2**16  # of one operation
SLOTS = 2  # one block is in use while the next or the last one moves


class Need(NamedTuple):
    what: str
    needed: Any
    available: int


def activation_block(job: Job, operand: Operand, m: Any, k: Any, n: Any) -> tuple[Any, Any]:
    """The bytes in a block of an activation operand, and how many different blocks it has."""
    cols, extent = (k, job.k) if job.weights else (n, job.n)
    return m * cols * item_bytes(operand.dtype), ceil_div(job.m, m) * ceil_div(extent, cols)


def result_block(job: Job, m: Any, n: Any) -> tuple[Any, Any]:
    return m * n * job.result_bytes, ceil_div(job.m, m) * ceil_div(job.n, n)


def slotted(size: Any, count: Any) -> Any:
    """The bytes that stream `count` blocks of `size`."""
    return size * np.minimum(count, SLOTS)


def needs(job: Job, m: Any, k: Any, n: Any, scratchpads: Scratchpads) -> list[Need]:
    """What must hold for the job to run even if none of its tensors stays on chip."""
    bank = scratchpads.activations // BANKS
    operands = sum(slotted(*activation_block(job, o, m, k, n)) for o in job.activations)
    blocks = result_block(job, m, n)[1] * ceil_div(job.k, k)
    found = [
        Need("bytes of an activation bank for its operands", operands, bank),
        Need("bytes of an activation bank for its result", slotted(*result_block(job, m, n)), bank),
        Need("blocks", blocks, MAX_BLOCKS),
    ]
    if job.weights:
        found.append(Need("bytes for weights", SLOTS * k * n, scratchpads.weights))
    if job.epilogue.bias is not None or job.epilogue.per_channel:
        found.append(Need("channels of bias and scale", SLOTS * n, scratchpads.channels))
    return found


def fits(job: Job, m: Any, k: Any, n: Any, atom: Atom, scratchpads: Scratchpads) -> Any:
    room = (need.needed <= need.available for need in needs(job, m, k, n, scratchpads))
    return reduce(and_, room, (k == job.k) | atom.holds(m, n))
