"""Whether a tiling can run. Its sizes, the atom and the scratchpads may hold arrays."""

from collections.abc import Iterator
from functools import reduce
from operator import and_
from typing import Any, NamedTuple

import numpy as np

from codesign.base.numbers import ceil_div
from codesign.hardware.accelerator import BANKS, Scratchpads
from codesign.hardware.atom import Atom
from codesign.hardware.job import Job, Operand, Window
from codesign.hardware.tiling import Tiling
from codesign.ir.dtypes import item_bytes

MAX_BLOCKS = 2**22  # of one operation
SLOTS = 2  # one block is in use while the next or the last one moves


class Need(NamedTuple):
    what: str
    needed: Any
    available: Any


def operand_block(job: Job, operand: Operand, tiling: Tiling) -> tuple[Any, Any]:
    """The most bytes in a block of an activation operand, and how many different ones it has."""
    rows, cols, count = job.largest_box(operand, *tiling.sizes)
    return rows * cols * item_bytes(operand.dtype), count


def result_block(job: Job, tiling: Tiling) -> tuple[Any, Any]:
    count = ceil_div(job.m, tiling.m) * ceil_div(job.n, tiling.n)
    return tiling.m * tiling.n * job.result_bytes, count


def slotted(size: Any, count: Any) -> Any:
    """The bytes that stream `count` blocks of `size`."""
    return size * np.minimum(count, SLOTS)


def needs(job: Job, tiling: Tiling, atom: Atom, scratchpads: Scratchpads) -> Iterator[Need]:
    """What must hold for the job to run even if none of its tensors stays on chip."""
    bank, epilogue = scratchpads.activations // BANKS, job.epilogue
    operands = [slotted(*operand_block(job, operand, tiling)) for operand in job.activations]
    result = slotted(*result_block(job, tiling)) + (operands.pop() if epilogue.residual else 0)
    yield Need("bytes of an activation bank for its operands", sum(operands), bank)
    yield Need("bytes of an activation bank for its result", result, bank)
    yield Need("blocks", result_block(job, tiling)[1] * ceil_div(job.k, tiling.k), MAX_BLOCKS)
    if job.window:
        yield Need(
            "bytes of address range", _window_reach(job, job.window, tiling, bank), 2 * bank - 1
        )
    if job.weights:
        rows, cols = atom.weight_shape(job, *tiling.sizes)
        yield Need(
            "bytes for weights",
            SLOTS * rows * cols * job.weight_bytes,
            atom.weight_memory(scratchpads.weights),
        )
    if epilogue.bias is not None or epilogue.per_channel:
        channels = tiling.n * atom.repeats(job, tiling.m, tiling.n)
        yield Need("channels of bias and scale", SLOTS * channels, scratchpads.channels)
    if len(epilogue.own_scales) > 1:
        entries = len(epilogue.own_scales) * atom.lanes_out
        yield Need("channels of scale", SLOTS * entries, scratchpads.channels)


def _window_reach(job: Job, window: Window, tiling: Tiling, bank: Any) -> Any:
    """How far from a block's first byte its windows lie, padding included."""
    image = job.activations[0]
    (lines, width), size = job.extent(image), item_bytes(image.dtype)
    pitch = np.where(lines * width * size <= bank, width, job.largest_box(image, *tiling.sizes)[1])
    reaches = []
    for slide, outputs in zip(window[:2], window.shape_of(tiling.m), strict=True):
        beyond = max(0, slide.reach(slide.outputs - 1, 1).first)
        reaches.append(np.maximum(slide.padding, slide.span(outputs) + beyond))
    return np.maximum(reaches[0] * pitch, reaches[1] * window.channels) * size


def follows_image(job: Job, tiling: Tiling) -> Any:
    """Whether each block is a rectangle of pixels, whole rows of taps, and in step with groups
    and batches; for a softmax or a norm, whole rows."""
    window, (m, k, n) = job.window, tiling.sizes
    if job.swap:
        return (tiling.taps == 1) & _is_rectangle(m, job.swap.rows, job.swap.groups, job.m)
    if window is None:
        in_batches = (job.batches == 1) | (job.m // job.batches % m == 0)
        return (tiling.taps == 1) & in_batches & ((n == job.n) | (not job.by_rows))
    rectangle = _is_rectangle(m, window.across.outputs, window.down.outputs, job.m)
    filters = job.n // job.groups
    in_groups = (job.groups == 1) | (n % filters == 0) | (filters % n == 0)
    packable = job.groups == window.across.dilation == 1 and job.weights is not None
    taps = (tiling.taps == 1) | packable & (tiling.taps == window.across.taps)
    return rectangle & in_groups & taps & (k * window.down.taps % job.k == 0)


def _is_rectangle(m: Any, width: int, height: int, total: int) -> Any:
    image = width * height
    return (width % m == 0) | (m % width == 0) & ((total == image) | (image % m == 0))


def fits(job: Job, tiling: Tiling, atom: Atom, scratchpads: Scratchpads) -> Any:
    room = (need.needed <= need.available for need in needs(job, tiling, atom, scratchpads))
    held = (tiling.k == job.k) | atom.holds(tiling.m, tiling.n)
    return reduce(and_, room, follows_image(job, tiling)) & held
