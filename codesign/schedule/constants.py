"""The constants that a block needs, packed as its atom reads them."""

from collections.abc import Hashable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from codesign.base.numbers import ceil_div, round_up
from codesign.hardware.atom import TiledAtom
from codesign.hardware.job import Job
from codesign.hardware.memory import BIAS_BYTES, BIASES, LOOKUPS, SCALE_BYTES, SCALES, WEIGHTS
from codesign.hardware.tiling import Block, Tiling
from codesign.hardware.view import Axis, N, View
from codesign.ir.kernels.quantized import TABLE_ENTRIES
from codesign.ir.workload import Workload
from codesign.schedule.image import Content
from codesign.schedule.steps import AtomStep

_ONE_FOR_ALL = View(0, "int32", (Axis(1, 1),), 1)


class Constant(NamedTuple):
    """Bytes for the image. Blocks that have the same `key` share them."""

    key: Hashable
    size: int
    content: Content


def constant_views(job: Job, atom: TiledAtom) -> dict[str, View]:
    """Return what the atom's own memories must be given, by what each holds.

    The views say only which blocks need the same entries. Weights are listed even if they vary.
    """
    by_channel = View(0, "int32", (Axis.of(N, job.n, 1),), job.n)
    views = {WEIGHTS: job.weights} if job.weights else {}
    if job.epilogue.bias is not None:
        views[BIASES] = by_channel
    if atom.has_scales:
        views[SCALES] = by_channel if job.epilogue.per_channel else _ONE_FOR_ALL
    if job.epilogue.table is not None:
        views[LOOKUPS] = _ONE_FOR_ALL
    return views


def packed_bytes(job: Job, atom: TiledAtom, holds: str, sizes: Any) -> Any:
    """Return the bytes that blocks of those sizes are given in the memory that `holds` them."""
    if holds == LOOKUPS:
        return TABLE_ENTRIES
    if job.weights and holds == WEIGHTS:
        return atom.stored_weight_bytes(job, *sizes)
    if holds == SCALES and not job.epilogue.per_channel:
        return len(job.epilogue.own_scales) * atom.lanes_out * SCALE_BYTES
    m, _, n = sizes
    return n * atom.repeats(job, m, n) * (BIAS_BYTES if holds == BIASES else SCALE_BYTES)


def constant_of(step: AtomStep, atom: TiledAtom, holds: str, block: Block) -> Constant:
    """Return a block's weights, biases, scales or look-up table."""
    job, epilogue = step.job, step.job.epilogue
    size = int(packed_bytes(job, atom, holds, block.sizes))
    if job.weights and holds == WEIGHTS:
        batch = block.m.start // (job.m // job.batches)
        key = step.results[0], batch, block.k, block.n
        return Constant(key, size, partial(_weights, step, job.weights, atom, block))
    if holds == LOOKUPS and epilogue.table is not None:
        table = step.operands[epilogue.table]
        return Constant((LOOKUPS, table), size, partial(_lookup, table))
    if holds == SCALES and epilogue.scale is None:
        own = epilogue.own_scales if job.immediate is None else step.results
        return Constant((own, size), size, partial(_own_scales, step, atom.lanes_out))
    first, count = (epilogue.bias, 1) if holds == BIASES else (epilogue.scale, 2)
    tensors = step.operands[first:][:count]
    channels = block.n if holds == BIASES or epilogue.per_channel else range(1)
    return Constant((tensors, channels, size), size, partial(_table, tensors, channels, size))


@lru_cache(maxsize=2**13)
def most_constant_bytes(job: Job, tiling: Tiling, atom: TiledAtom, word: int) -> int:
    """Return the most that a step's constants take in external memory."""
    strip = 0
    for holds in constant_views(job, atom):
        copies = job.batches * ceil_div(job.k, tiling.k) if holds == WEIGHTS else 1
        strip += copies * round_up(int(packed_bytes(job, atom, holds, tiling.sizes)), word)
    return int(ceil_div(job.n, tiling.n) * strip)


def settled(step: AtomStep, mapping: Workload) -> Job:
    """Return the step's job with its immediate values, which only encoding may ask for."""
    position = step.job.immediate
    return step.job if position is None else step.job.given(mapping.folded[step.operands[position]])


def _weights(step: AtomStep, view: View, atom: TiledAtom, block: Block, mapping: Workload) -> bytes:
    matrix = mapping.folded[step.operands[view.position]].reshape(-1, view.pitch)
    first, rows, cols = view.box(block.starts, block.sizes)
    top, left = divmod(first, view.pitch)
    own = matrix[top : top + rows, left : left + cols]
    return atom.stored_weights(step.job, block, own)


def _table(tensors: tuple[str, ...], channels: range, size: int, mapping: Workload) -> bytes:
    """Return an entry for each channel, with a word of each tensor, repeated to fill `size`."""
    columns = [mapping.folded[each].reshape(-1)[channels.start : channels.stop] for each in tensors]
    entries = np.stack(columns, axis=1).astype("<i4").tobytes()
    return entries * (size // len(entries))


def _lookup(tensor: str, mapping: Workload) -> bytes:
    return mapping.folded[tensor].tobytes()


def _own_scales(step: AtomStep, lanes: int, mapping: Workload) -> bytes:
    """Return a row of the table for each scale, the same in every lane."""
    scales = settled(step, mapping).epilogue.own_scales
    return np.repeat(scales, lanes, axis=0).astype("<i4").tobytes()
