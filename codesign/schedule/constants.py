"""The weights, biases and scales that a block needs, packed as its atom reads them."""

from collections.abc import Hashable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from codesign.base.numbers import ceil_div, round_up
from codesign.hardware.atom import Atom
from codesign.hardware.isa import BIAS_BYTES, SCALE_BYTES
from codesign.hardware.job import Box, Job
from codesign.hardware.tiling import Block, Tiling
from codesign.ir.kernels.coding import WeightedAdd
from codesign.ir.workload import Workload
from codesign.schedule.image import Content, little_endian
from codesign.schedule.plan import AtomStep

TABLES = ("weights", "biases", "scales")


class Constant(NamedTuple):
    key: Hashable
    size: int
    content: Content


class Shape(NamedTuple):
    """What an atom makes of a block of some size."""

    cycles: int
    repeats: int
    weight_rows: int
    weight_cols: int


@lru_cache(maxsize=2**14)
def block_shape(atom: Atom, job: Job, m: int, k: int, n: int, taps: int, finish: bool) -> Shape:
    numbers = atom.cycles(job, m, k, n, taps, finish), atom.repeats(job, m, n)
    return Shape(*map(int, (*numbers, *atom.weight_shape(job, m, k, n))))


def shape_of(step: AtomStep, atom: Atom, block: Block) -> Shape:
    job, (m, k, n) = step.job, map(len, block)
    return block_shape(atom, job, m, k, n, step.tiling.taps, block.k.stop == job.k)


def constants_of(step: AtomStep, atom: Atom, block: Block) -> dict[str, Constant]:
    """By the table that each goes to. The weights are listed even if they are not constant."""
    job, epilogue, shape, found = step.job, step.job.epilogue, shape_of(step, atom, block), {}
    if job.weights:
        box, size = job.box(job.weights, block), shape.weight_rows * shape.weight_cols
        content = partial(_weights, step.operands[job.weights.position], box, atom, job, block)
        found["weights"] = Constant((step.results[0], box), size * job.weight_bytes, content)
    if block.k.stop < job.k:
        return found
    if epilogue.bias is not None:
        found["biases"] = _table(
            (step.operands[epilogue.bias],), block.n, shape.repeats, BIAS_BYTES
        )
    if epilogue.scale is not None:
        n, repeats = (
            (block.n, shape.repeats) if epilogue.per_channel else (range(1), atom.lanes_out)
        )
        found["scales"] = _table(step.operands[epilogue.scale :][:2], n, repeats, SCALE_BYTES)
    elif "scales" in atom.reads:
        key = step.results if isinstance(job.scaled, WeightedAdd) else epilogue.own_scales
        lanes = atom.lanes_out
        size = len(epilogue.own_scales) * lanes * SCALE_BYTES
        found["scales"] = Constant((key, lanes), size, partial(_own_scales, step, lanes))
    return found


@lru_cache(maxsize=2**13)
def constant_bytes(job: Job, tiling: Tiling, atom: Atom, word: int) -> int:
    """The most that a step's constants take in external memory."""
    shape = block_shape(atom, job, *tiling.sizes, tiling.taps, tiling.k == job.k)
    weights = round_up(shape.weight_rows * shape.weight_cols * job.weight_bytes, word)
    channels = tiling.n * shape.repeats + atom.lanes_out * len(job.epilogue.own_scales)
    tables = channels * (BIAS_BYTES + SCALE_BYTES) + 2 * word
    strip = job.batches * ceil_div(job.k, tiling.k) * weights + tables
    return round_up(int(ceil_div(job.n, tiling.n) * strip), word)


def settled(step: AtomStep, mapping: Workload) -> Job:
    """With its immediate values, which only encoding may ask for."""
    position = step.job.immediate
    return step.job if position is None else step.job.given(mapping.folded[step.operands[position]])


def _weights(tensor: str, box: Box, atom: Atom, job: Job, block: Block, mapping: Workload) -> bytes:
    matrix = mapping.folded[tensor].reshape(-1, box.width)
    own = matrix[box.rows.start : box.rows.stop, box.cols.start : box.cols.stop]
    return little_endian(atom.pack(job, block, own).astype(matrix.dtype))


def _table(tensors: tuple[str, ...], n: range, repeats: int, entry: int) -> Constant:
    def content(mapping: Workload) -> bytes:
        columns = [mapping.folded[tensor].reshape(-1)[n.start : n.stop] for tensor in tensors]
        return np.tile(np.stack(columns, axis=1), (repeats, 1)).astype("<i4").tobytes()

    return Constant((tensors, n, repeats), len(n) * repeats * entry, content)


def _own_scales(step: AtomStep, lanes: int, mapping: Workload) -> bytes:
    """A row of the table for each scale, the same in every lane."""
    scales = settled(step, mapping).epilogue.own_scales
    return np.repeat(scales, lanes, axis=0).astype("<i4").tobytes()
