"""Whether a tiling can run. Its sizes, the atom and the scratchpads may hold arrays."""

from collections.abc import Iterator
from functools import lru_cache, reduce
from operator import and_
from typing import Any, NamedTuple

import numpy as np

from codesign.hardware.atom import TiledAtom
from codesign.hardware.job import Job, JobForm
from codesign.hardware.memory import Scratchpads
from codesign.hardware.tiling import Tiling
from codesign.hardware.view import View

MAX_BLOCKS = 2**22  # of one operation
SLOTS = 2  # one block is in use while the next or the last one moves


class Need(NamedTuple):
    what: str
    needed: Any
    available: Any


def block_bytes(view: View, tiling: Tiling) -> Any:
    """Return the most bytes that one block reads or writes of a view."""
    rows, cols = view.largest_box(tiling.sizes)
    return view.bytes(rows * cols)


one_block_bytes = lru_cache(maxsize=2**12)(block_bytes)  # for a tiling that holds no arrays


def slot_bytes(job: Job, view: View, tiling: Tiling) -> Any:
    """Return the bytes of the slots through which a view's boxes are streamed."""
    return block_bytes(view, tiling) * np.minimum(job.count_boxes(view, tiling.sizes), SLOTS)


def needs(job: Job, tiling: Tiling, atom: TiledAtom, scratchpads: Scratchpads) -> Iterator[Need]:
    """Yield what must hold for the job to run even if none of its tensors stays on chip.

    Constants that all blocks share need only one slot.
    """
    bank, epilogue = scratchpads.bank_bytes, job.epilogue
    is_shared = (tiling.k == job.k) & (tiling.n == job.n) & (job.batches == 1)
    slots = np.where(is_shared, 1, SLOTS)
    operands = [slot_bytes(job, view, tiling) for view in job.activations]
    result = slot_bytes(job, job.output, tiling) + (operands.pop() if epilogue.residual else 0)
    # In a group, an operand may lie in a rolling buffer. Only placing the group can tell.
    streamed = sum(operands) * (tiling.follows == 0)
    yield Need("bytes of an activation bank for its operands", streamed, bank)
    yield Need("bytes of an activation bank for its result", result, bank)
    yield Need("blocks", job.count_blocks(tiling.sizes), MAX_BLOCKS)
    if job.x.is_image:
        yield Need(
            "bytes of address range, which is two activation banks",
            _window_reach(job.x, tiling, bank),
            2 * bank - 1,
        )
    if job.weights:
        size = atom.stored_weight_bytes(job, *tiling.sizes)
        available = atom.weight_memory(scratchpads.weights)
        yield Need("bytes for weights", slots * size, available)
    if epilogue.bias is not None or epilogue.per_channel:
        channels = tiling.n * atom.repeats(job, tiling.m, tiling.n)
        yield Need("channels of bias and scale", slots * channels, scratchpads.channels)
    if len(epilogue.own_scales) > 1:
        entries = len(epilogue.own_scales) * atom.lanes_out
        yield Need("channels of scale", SLOTS * entries, scratchpads.channels)


def _window_reach(x: View, tiling: Tiling, bank: Any) -> Any:
    """Return how far from a block's first byte its windows lie, padding included."""
    may_stay = x.bytes(x.rows * x.pitch) <= bank
    pitch = np.where(may_stay, x.pitch, x.largest_box(tiling.sizes)[1])
    reaches = []
    for axis in x.pixel_axes:
        last_window = axis.reach([(axis.outputs - 1) * axis.inner], [1])
        reach = axis.span(axis.positions(tiling.m)) + max(0, last_window.lead)
        reaches.append(np.maximum(axis.padding, reach))
    return x.bytes(np.maximum(reaches[0] * pitch, reaches[1] * x.axes[-1].size))


def follows_image(job: Job, tiling: Tiling) -> Any:
    """Return whether each block is one rectangle of each view, with whole rows of taps, in step
    with the groups."""
    (down, across), (_, k, n) = job.x.pixel_axes, tiling.sizes
    axes = (axis.suits(tiling.sizes) for view in job.operands for axis in view.axes)
    rectangles = reduce(and_, axes, (n == job.n) | (not job.whole_rows))
    if not job.x.is_image:
        return rectangles & (tiling.taps == 1)
    filters = job.n // job.groups
    in_groups = (job.groups == 1) | (n % filters == 0) | (filters % n == 0)
    packable = job.groups == across.dilation == 1 and job.weights is not None
    taps = (tiling.taps == 1) | packable & (tiling.taps == across.taps)
    return rectangles & in_groups & taps & (k * down.taps % job.k == 0)


def fits(job: Job, tiling: Tiling, atom: TiledAtom, scratchpads: Scratchpads) -> Any:
    """Return whether the atom can run the job in those blocks."""
    met = (need.needed <= need.available for need in needs(job, tiling, atom, scratchpads))
    held = (tiling.k == job.k) | atom.holds(tiling.m, tiling.n)
    return reduce(and_, met, follows_image(job, tiling)) & held


@lru_cache(maxsize=2**13)
def fits_once(form: JobForm, tiling: Tiling, atom: TiledAtom, scratchpads: Scratchpads) -> bool:
    """Do what `fits` does for a tiling that holds no arrays, and remember the answer."""
    return bool(fits(form.job, tiling, atom, scratchpads))
