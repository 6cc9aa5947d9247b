"""One step's loads, calls and stores, wherever its buffers may lie.

Each block of a step is one call of its atom. Before the call comes a load for each operand whose
box differs from the one that is already on chip, and after a call that finishes its sums comes a
store for each result. Constants load first, since they wait for no earlier step.

Each operand is a *flow*, and all flows are treated alike. One that is streamed goes round a ring:
either the two slots that it has among the activations, or the whole of a memory of the atom's own.
One that is resident is read or written in place. Addresses here count from the flow's own buffer,
so that steps of the same form can share the result. An operand that is a view of other tensors, and
is streamed, takes a load for each of its pieces.

The work is done on arrays with a row for each flow and a column for each block.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.base.numbers import ceil_div
from codesign.hardware.atom import TiledAtom
from codesign.hardware.isa import FIRST_ATOM, LOAD, STORE
from codesign.hardware.job import Job, JobForm
from codesign.hardware.memory import ACTIVATIONS, WEIGHTS
from codesign.hardware.tiling import Tiling
from codesign.hardware.view import Box, K, N, View
from codesign.ir.runs import FILL
from codesign.schedule.constants import constant_views, packed_bytes
from codesign.schedule.fit import one_block_bytes
from codesign.schedule.residency import StepResidency
from codesign.schedule.segments import Blocks, Moved, distinct_blocks
from codesign.schedule.strips import Pieces, Strips, pieces_of, row_width
from codesign.schedule.table import Transfer, beats


class Flow(NamedTuple):
    """An operand of a step, or its output."""

    holds: str  # which of the atom's memories it passes through
    view: View
    streamed: bool  # or else it is resident
    packed: bool  # it is a constant, which the image has in the atom's own order
    every_block: bool  # or else only the blocks that finish their sums use it
    pitch: int = (
        0  # of a resident one's rows or pixels, in elements, if they have gaps between them
    )
    strips: Strips | None = None  # of one that is loaded piece by piece

    def place_of(self, element: Any) -> Any:
        """Return how many bytes into a resident flow's buffer an element lies."""
        if self.pitch:
            row, col = divmod(element, row_width(self.view))
            element = row * self.pitch + col
        return self.view.bytes(element)


class Movement(NamedTuple):
    """What of a step's traffic does not depend on its atom.

    The instructions that a block may have are its *columns*: a load for each flow but the last,
    the call, and a store for each result. Each row of the step's table is a column of a block,
    or one piece of it.
    """

    flows: tuple[Flow, ...]  # the output is last
    blocks: Blocks
    finishes: Array  # by block
    boxes: Array  # by field of `Box`, flow and block
    renewed: Array  # by flow and block: whether it moves on to a new place in its ring
    transfers: dict[int, Transfer]  # by column, but for the call's and those of packed constants
    pieces: dict[int, Pieces]  # by column, in place of its transfers; with the block as the box
    column: Array  # by row
    block: Array
    beats: Array  # by row, for the transfers above
    rows: Array  # for each row: whether it is a load, a store or a call; and its segment
    # For each access: its row, its ring, and whether it writes. Rings are numbered by flow, and
    # those of the tensors in external memory follow: each flow's sources, and then the results.
    accesses: Array
    cells: Array  # for each access on chip, its place in an array that is by flow and block


class Traffic(NamedTuple):
    """A step's rows on one atom."""

    movement: Movement
    length: Array  # by row
    addresses: Array  # by flow and block
    accessed: Array  # for each access: its address and its size
    advances: list[int]  # by flow: the bytes by which its ring has turned in all


def flows_of(job: Job, atom: TiledAtom, residency: StepResidency) -> tuple[Flow, ...]:
    """Return a step's flows. Constants that are pinned on chip have none."""
    constants = (
        Flow(holds, view, True, residency.constant_weights, True, 0, residency.strips[-1])
        if holds == WEIGHTS
        else Flow(holds, view, True, True, False)
        for holds, view in constant_views(job, atom).items()
        if holds not in residency.pinned
    )
    strips = *residency.strips[: len(job.activations)], None
    views = zip((*job.activations, job.output), residency.pitches, strips, strict=True)
    tensors = (
        Flow(ACTIVATIONS, view, pitch is None, False, number == 0, pitch or 0, own)
        for number, (view, pitch, own) in enumerate(views)
    )
    return (*constants, *tensors)


@lru_cache(maxsize=2**9)
def distinct_traffic(
    form: JobForm,
    tiling: Tiling,
    atom: TiledAtom,
    residency: StepResidency,
    grains: tuple[tuple[str, int], ...],
    word: int,
    halts: bool,
) -> Traffic:
    """Return the traffic of one segment of each sort, which is enough to time the step."""
    flows = flows_of(form.job, atom, residency)
    movement = _distinct_movement(form, tiling, flows, residency.exported, word, halts)
    return traffic_of(form.job, tiling, atom, movement, dict(grains), word)


@lru_cache(maxsize=2**9)
def _distinct_movement(
    form: JobForm, tiling: Tiling, flows: tuple[Flow, ...], exported: bool, word: int, halts: bool
) -> Movement:
    *inputs, output = flows
    loaded = (Moved(f.view, 1 if f.packed else word, f.strips) for f in inputs if f.streamed)
    stored = (Moved(view, word) for view in form.job.results if output.streamed or exported)
    blocks = distinct_blocks(form.job, tiling, (*loaded, *stored), last_apart=halts)
    return movement_of(form.job, tiling, flows, blocks, exported, word)


def movement_of(
    job: Job, tiling: Tiling, flows: tuple[Flow, ...], blocks: Blocks, exported: bool, word: int
) -> Movement:
    """Return which instructions the blocks have, and the shapes of their transfers.

    An `exported` result is stored even if it is resident.
    """
    (starts, sizes, segment, _), call = blocks, len(flows) - 1
    at_end = starts + sizes == np.array(job.extents)[:, None]
    boxes = np.empty((3, len(flows), len(segment)), np.int64)
    for parts, view in zip(boxes.swapaxes(0, 1), (each.view for each in flows), strict=True):
        parts[0], parts[1], parts[2] = view.box(starts, sizes)
    used = at_end[K] | np.array([[flow.every_block] for flow in flows])
    renewed = _renewed(boxes, used, segment) & np.array([[flow.streamed] for flow in flows])

    counts = np.ones((call + 1 + len(job.results), len(segment)), np.int64)
    counts[:call], lengths = renewed[:call], np.zeros_like(counts)
    transfers, pieces = {}, {}
    for number, (_, view, streamed, packed, _, _, strips) in enumerate(flows[:call]):
        if strips:
            loading = np.flatnonzero(renewed[number])
            found = pieces_of(strips, view, Box(*boxes[:, number, loading]), word)
            pieces[number] = found._replace(box=loading[found.box])
            counts[number] = np.bincount(pieces[number].box, minlength=len(segment))
        elif streamed and not packed:
            box = Box(*boxes[:, number])
            transfers[number], lengths[number] = _transfer(view, box, box.cols, word)
    output = flows[call]
    local_pitch = sizes[N] if output.streamed else output.pitch or job.n
    for store, view in enumerate(job.results, call + 1):
        counts[store] = at_end[K] & view.has_columns(starts, sizes) & (output.streamed or exported)
        box = view.box(starts, sizes)
        transfers[store], lengths[store] = _transfer(view, box, local_pitch, word)

    block, column = np.divmod(np.repeat(np.arange(counts.size), counts.T.ravel()), len(counts))
    # Each transfer's beats, and which of its column's tensors in external memory it moves, if any.
    words = lengths[column, block]
    source = np.array([0 if number in transfers else FILL for number in range(len(counts))])[column]
    for number, own in pieces.items():
        words[column == number], source[column == number] = own.beats, own.source
    # A call reads the flows that its block uses, and writes the last. A load writes its own flow,
    # and a store reads the last.
    is_call, (call_flow, call_block) = column == call, used.nonzero()
    row = (~is_call).nonzero()[0]
    flow, is_load = np.minimum(column[row], call), column < call
    accesses = [
        (is_call.nonzero()[0][call_block], call_flow, call_flow == call),
        (row, flow, is_load[row]),
    ]
    cells = np.concatenate(
        [call_flow * len(segment) + call_block, flow * len(segment) + block[row]]
    )
    # Only a step that shares its segment can load what another has stored in it.
    if not tiling.segment:
        tensors = [f.strips.sources if f.strips else 1 for f in flows] + [1] * len(job.results)
        first_ring, outside = np.cumsum([len(flows), *tensors]), np.flatnonzero(source != FILL)
        accesses.append((outside, first_ring[column[outside]] + source[outside], ~is_load[outside]))
    kinds = np.array([*[LOAD] * call, FIRST_ATOM, *[STORE] * len(job.results)])
    return Movement(
        flows=flows,
        blocks=blocks,
        finishes=at_end[K],
        boxes=boxes,
        renewed=renewed,
        transfers=transfers,
        pieces=pieces,
        column=column,
        block=block,
        beats=words,
        rows=np.array([kinds[column], segment[block]]),
        accesses=np.concatenate(accesses, axis=1),
        cells=cells,
    )


def _renewed(boxes: Array, used: Array, segment: Array) -> Array:
    """Return where a flow is used with another box than at its last use in that segment."""
    changes = np.ones(used.shape, bool)
    changes[:, 1:] = (boxes[..., 1:] != boxes[..., :-1]).any(axis=0) | (segment[1:] != segment[:-1])
    on_chip = np.maximum.accumulate(changes.cumsum(axis=1) * used, axis=1)
    changes[:, 0], changes[:, 1:] = used[:, 0], on_chip[:, 1:] != on_chip[:, :-1]
    return changes


def _transfer(view: View, box: Box, local_pitch: Any, word: int) -> tuple[Transfer, Any]:
    """Return the transfers of boxes, with their beats. Rows that follow each other become one."""
    strided = (box.rows > 1) & ((box.cols != view.pitch) | (local_pitch != view.pitch))
    rows, stride = np.where(strided, box.rows, 1), view.bytes(view.pitch)
    offset, length = view.bytes(box.first), view.bytes(box.cols * (box.rows // rows))
    transfer = Transfer(offset, length, rows, stride * strided, view.bytes(local_pitch) * strided)
    return transfer, beats(offset, length, rows, stride if np.any(strided) else 0, word)


def traffic_of(
    job: Job,
    tiling: Tiling,
    atom: TiledAtom,
    movement: Movement,
    grains: dict[str, int],
    word: int,
) -> Traffic:
    """Return the movement with what the atom decides: its cycles, and the sizes of its constants.

    `grains` gives, by what they hold, the alignment that the atom's own memories ask of a buffer.
    """
    flows, (_, (m, k, n), segment, _) = movement.flows, movement.blocks
    lengths, sizes, addresses = np.zeros((3, len(flows), len(segment)), np.int64)
    lengths[-1] = atom.cycles(job, m, k, n, tiling.taps, movement.finishes)
    for number, flow in enumerate(flows):
        holds, view, streamed, packed, *_ = flow
        if holds != ACTIVATIONS:
            size = packed_bytes(job, atom, holds, movement.blocks.sizes)
            sizes[number] = ceil_div(size, grains[holds]) * grains[holds]
            lengths[number] = ceil_div(size, word) if packed else 0
        elif streamed:
            sizes[number] = one_block_bytes(view, tiling)
        else:
            first, rows, cols = movement.boxes[:, number]
            addresses[number] = flow.place_of(first)
            last = flow.place_of(first + (rows - 1) * view.pitch + cols - 1)
            sizes[number] = last + view.bytes(1) - addresses[number]

    # A streamed flow's buffer ends where its ring has turned to. Each segment starts them anew.
    taken = sizes * movement.renewed
    turned = taken.cumsum(axis=1)
    turned -= (turned - taken)[:, segment.searchsorted(segment)]
    addresses += (turned - sizes) * np.array([[flow.streamed] for flow in flows])
    own = lengths[np.minimum(movement.column, len(flows) - 1), movement.block]
    length = np.where(movement.beats, movement.beats, own)
    accessed, cells = np.ones((2, movement.accesses.shape[1]), np.int64), movement.cells
    accessed[:, : len(cells)] = addresses.take(cells), sizes.take(cells)
    return Traffic(movement, length, addresses, accessed, turned[:, -1].tolist())
