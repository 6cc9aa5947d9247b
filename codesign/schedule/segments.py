"""Cutting a long step into segments, so that it can be timed without walking all its blocks.

Every engine finishes a segment before the next is fetched. A segment's cycles then depend only on
the shapes and alignments of its own blocks, and a step has few that differ in those.
"""

from collections.abc import Hashable, Iterable, Iterator
from functools import lru_cache
from itertools import groupby, product
from math import prod
from typing import NamedTuple

from codesign.base.numbers import ceil_div, next_power_of_two
from codesign.hardware.atom import Atom
from codesign.hardware.fpga.target import Bus
from codesign.hardware.job import Box, Job
from codesign.hardware.tiling import Block, Tiling, cut
from codesign.ir.dtypes import item_bytes
from codesign.schedule.fit import operand_block, result_block

_PAUSE_SHARE = 1 / 100  # of a segment's cycles, that the pause before it should stay under
_LONGEST = 32  # blocks


class Segment(NamedTuple):
    blocks: list[Block]
    times: int = 1  # how many segments it stands for


def count_blocks(job: Job, tiling: Tiling) -> int:
    return prod(map(ceil_div, (job.m, job.k, job.n), tiling.sizes))


@lru_cache(maxsize=2**12)
def segmented(job: Job, tiling: Tiling, atom: Atom, bus: Bus) -> Tiling:
    """With the shortest segments that cost little; unchanged if the step is too short for any."""
    moved = result_block(job, tiling)[0] + job.weight_bytes * tiling.k * tiling.n
    moved += sum(operand_block(job, operand, tiling)[0] for operand in job.activations)
    pause = 5 * bus.latency + int(moved) / bus.bytes
    work = int(atom.cycles(job, *tiling.sizes, tiling.taps, tiling.k == job.k))
    length = min(next_power_of_two(int(pause / _PAUSE_SHARE / work) + 1), _LONGEST)
    enough = length * (2 if length == _LONGEST else 1)
    return tiling._replace(segment=length) if count_blocks(job, tiling) >= enough else tiling


def _spans(job: Job, tiling: Tiling) -> dict[str, int]:
    """The blocks along each axis of a segment, which is a box in the step's loops."""
    spans, room = {}, tiling.segment
    for axis in reversed(tiling.order):
        count = ceil_div(getattr(job, axis), getattr(tiling, axis))
        spans[axis] = min(count, room)
        room = max(room // count, 1)
    return spans


def every_segment(job: Job, tiling: Tiling, blocks: Iterable[Block]) -> Iterator[Segment]:
    spans = _spans(job, tiling)
    sizes = [spans[axis] * getattr(tiling, axis) for axis in "mkn"]

    def position(block: Block) -> list[int]:
        return [axis.start // size for axis, size in zip(block, sizes, strict=True)]

    return (Segment(list(group)) for _, group in groupby(blocks, position))


def distinct_segments(job: Job, tiling: Tiling, word: int) -> Iterator[Segment]:
    """One of each sort, on a bus of `word` bytes. The step's last segment is alone, and last."""
    spans = _spans(job, tiling)
    along = (_sorts(job, axis, getattr(tiling, axis), spans[axis], word) for axis in tiling.order)
    for sorts in product(*along):
        pieces, counts = zip(*sorts, strict=True)
        blocks = (Block(**dict(zip(tiling.order, each, strict=True))) for each in product(*pieces))
        yield Segment(list(blocks), prod(counts))


@lru_cache(maxsize=2**12)
def _sorts(job: Job, axis: str, size: int, span: int, word: int) -> list[tuple[list[range], int]]:
    """The runs of `span` blocks along one axis that differ, and how many there are of each."""
    pieces, marks = cut(getattr(job, axis), size), _marks(job, axis, size, word)
    found: dict[Hashable, tuple[list[range], int]] = {}
    for first in range(0, len(pieces), span):
        key = marks[first : first + span], first + span >= len(pieces)
        run, count = found.get(key) or (pieces[first : first + span], 0)
        found[key] = run, count + 1
    return list(found.values())


@lru_cache(maxsize=2**9)
def _marks(job: Job, axis: str, size: int, word: int) -> tuple[int, ...]:
    """For each block along an axis, a number that stands for all that its timing depends on.

    An address is a sum of a part for each axis, so the axes can be told apart one at a time.
    """
    numbers: dict[Hashable, int] = {}
    earlier: list[tuple[Box, int]] = []
    marks, corner = [], Block(range(1), range(1), range(1))
    for piece in cut(getattr(job, axis), size):
        block = corner._replace(**{axis: piece})
        boxes = [(job.box(each, block), item_bytes(each.dtype)) for each in job.operands]
        repeated = tuple(map(tuple.__eq__, boxes, earlier or boxes))  # those are not loaded again
        stored = [(box, job.result_bytes) for box, _ in job.result_boxes(block.m, block.n)]
        forms = (
            (len(rows), len(cols), (rows.start * width + cols.start) * item % word)
            for (rows, cols, width), item in boxes + stored
        )
        marks.append(numbers.setdefault((len(piece), repeated, *forms), len(numbers)))
        earlier = boxes
    return tuple(marks)
