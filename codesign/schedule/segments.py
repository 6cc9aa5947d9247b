"""A step's blocks as arrays, and the segments that let a long step be timed without all of them.

Every engine finishes a segment before the next is fetched. A segment's cycles then depend only on
the shapes and alignments of its own blocks, and a step has few segments that differ in those. So
the search times one of each sort, and still has the exact count.

A segment is a box in the step's loops, and an address is a sum of one part for each loop. The sorts
can therefore be found for each loop alone, and the step's sorts are all their combinations.
"""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.base.numbers import ceil_div, next_power_of_two
from codesign.hardware.atom import TiledAtom
from codesign.hardware.fpga.bus import Bus
from codesign.hardware.job import Job
from codesign.hardware.tiling import Block, Tiling, cut
from codesign.hardware.view import K, N, View
from codesign.schedule.fit import one_block_bytes
from codesign.schedule.strips import Strips

_PAUSE_SHARE = 1 / 100  # of a segment's cycles, that the pause before it should stay under
_LONGEST = 32  # blocks


class Moved(NamedTuple):
    """A view whose boxes are transferred, with the bytes modulo which their alignment matters."""

    view: View
    word: int
    strips: Strips | None = None  # if it is loaded piece by piece


class Blocks(NamedTuple):
    """Blocks in running order. `starts` and `sizes` have a row for each loop."""

    starts: Array
    sizes: Array
    segment: Array  # of each block, counted from 0
    times: Array  # for each segment, how many of the step's it stands for


@lru_cache(maxsize=2**12)
def segmented(job: Job, tiling: Tiling, atom: TiledAtom, bus: Bus) -> Tiling:
    """Return the tiling with the shortest segments that cost little, if it is long enough."""
    moved = sum(one_block_bytes(view, tiling) for view in (*job.operands, job.output))
    pause = 5 * bus.latency + int(moved) / bus.bytes
    work = int(atom.cycles(job, *tiling.sizes, tiling.taps, tiling.k == job.k))
    length = min(next_power_of_two(int(pause / _PAUSE_SHARE / work) + 1), _LONGEST)
    enough = length * (2 if length == _LONGEST else 1)
    return tiling._replace(segment=length) if job.count_blocks(tiling.sizes) >= enough else tiling


def _spans(job: Job, tiling: Tiling) -> list[int]:
    """Return the blocks along each loop of a segment, which fills from the innermost loop out."""
    spans = list(map(ceil_div, job.extents, tiling.sizes))
    left = tiling.segment or job.count_blocks(tiling.sizes)
    for loop in reversed(tiling.loops):
        spans[loop], left = min(spans[loop], left), max(left // spans[loop], 1)
    return spans


def every_block(job: Job, tiling: Tiling, blocks: Iterable[Block]) -> Blocks:
    """Return the blocks that a step's loops give, each segment standing only for itself."""
    numbers = chain.from_iterable((*block.starts, *block.sizes) for block in blocks)
    starts, sizes = np.fromiter(numbers, np.int64).reshape(-1, 2, 3).transpose(1, 2, 0)
    places = starts // np.multiply(_spans(job, tiling), tiling.sizes)[:, None]
    segment = np.append(0, (places[:, 1:] != places[:, :-1]).any(axis=0).cumsum())
    return Blocks(starts, sizes, segment, np.ones(segment[-1] + 1, np.int64))


def distinct_blocks(
    job: Job, tiling: Tiling, moved: tuple[Moved, ...], *, last_apart: bool
) -> Blocks:
    """Return the blocks of one segment of each sort. The sort of the step's last comes last.

    With `last_apart`, the last segment stands only for itself.
    """
    spans = _spans(job, tiling)
    along = []
    for loop in tiling.loops:
        own = tuple(each for each in moved if loop in each.view.loops)
        along.append(
            _sorts(loop, job.extents[loop], tiling.sizes[loop], spans[loop], own, last_apart)
        )
    numbers, sorts, counts = zip(*along, strict=True)
    picks = np.indices(list(map(len, numbers))).reshape(3, -1)
    segment = np.ravel_multi_index(list(map(np.take, sorts, picks)), list(map(len, counts)))
    order = segment.argsort(kind="stable")
    by_loop = dict(zip(tiling.loops, map(np.take, numbers, picks[:, order]), strict=True))
    sizes, extents = np.array([tiling.sizes, job.extents])[..., None]
    starts, sizes = cut(np.array([by_loop[loop] for loop in range(3)]), sizes, extents)
    times = counts[0][:, None, None] * counts[1][:, None] * counts[2]
    return Blocks(starts, sizes, segment[order], times.ravel())


@lru_cache(maxsize=2**12)
def _sorts(
    loop: int,
    extent: int,
    size: int,
    span: int,
    moved: tuple[Moved, ...],
    last_apart: bool,
) -> tuple[Array, Array, Array]:
    """Sort the runs of `span` blocks along one loop by all that their timing depends on.

    Returns the numbers of the blocks in one run of each sort; the sort of each of those blocks; and
    how many runs each sort has.
    """
    numbers = np.arange(ceil_div(extent, size))
    if len(numbers) <= span:
        return numbers, np.zeros_like(numbers), np.ones(1, np.int64)
    starts, sizes = [0, 0, 0], [1, 1, 1]
    starts[loop], sizes[loop] = cut(numbers, size, extent)
    finishes = (numbers == numbers[-1]) & (loop == K)
    traits = [sizes[loop], finishes]
    for view, word, strips in moved:
        # Where a box's pieces are cut may depend on more than its size and its alignment.
        if strips:
            traits.append(numbers)
        box, repeated = np.empty((3, len(numbers)), np.int64), numbers % span > 0
        box[0], box[1], box[2] = view.box(starts, sizes)
        # A box that the block before has already read is not loaded again.
        repeated[1:] &= (box[:, 1:] == box[:, :-1]).all(axis=0)
        traits += [view.bytes(box[0]) % word, box[1], box[2], repeated]
        # Of results that lie side by side, a block stores only those that it has columns of.
        if loop == N:
            traits.append(view.has_columns(starts, sizes))
    runs = np.zeros((ceil_div(len(numbers), span), span * len(traits)), np.int64)
    runs.ravel()[: len(numbers) * len(traits)] = np.array(traits).T.ravel()
    keys = runs.view(f"V{runs[0].nbytes}").ravel().tolist()
    keys[-1] += b"last" * last_apart
    counts, latest = Counter(keys), sorted({key: run for run, key in enumerate(keys)}.values())
    chosen = [numbers[run * span : (run + 1) * span] for run in latest]
    sorts = np.repeat(np.arange(len(chosen)), list(map(len, chosen)))
    return np.concatenate(chosen), sorts, np.array([counts[keys[run]] for run in latest])
