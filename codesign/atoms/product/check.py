"""Checking the instructions of the atoms that multiply by weights.

An instruction's loops take *steps*: for each row of taps, each tap in it, and each element of that
tap's run. In a step, every column multiplies one activation by one weight. The checker works back
from the position of that activation to the *term* of the kernel's sum that it belongs to. Each
column must meet each term of the block once, with that term's weight. A step that brings a column
another group's channel belongs to no term, and its weight must count as zero.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from codesign.atoms.product.tile import STREAMED, Grid
from codesign.base.arrays import Array
from codesign.base.numbers import ceil_div
from codesign.hardware.atom import TiledAtom
from codesign.ir.dtypes import Spec, item_bits, item_bytes, limits, narrow_limits
from codesign.ir.kernels.arithmetic import Bias, FineBias, Matmul, Requantize
from codesign.ir.kernels.windows import Conv
from codesign.schedule.checker.claims import WrongProgram, need
from codesign.schedule.checker.engines import Event
from codesign.schedule.checker.epilogues import EpilogueChecker
from codesign.schedule.checker.memories import Memories, bytes_at
from codesign.schedule.checker.results import Operation
from codesign.schedule.checker.units import BlockChecker
from codesign.schedule.checker.windows import (
    ACROSS,
    DOWN,
    Reads,
    check_read,
    lattice,
    need_fields,
    paired,
    pixels_of,
    reads_down,
)

_NO_TERM = -1
# The fields that decide what is read along a line.
_LINE_FIELDS = "left across right_edge taps_across tap_across run strip_across n width"
_MOST_LINES = 256  # that are remembered


class ProductChecker(BlockChecker):
    """Follows one such atom, with the sums that it keeps from one instruction to the next."""

    def __init__(self, unit: str, atom: TiledAtom, grid: Grid, memories: Memories) -> None:
        super().__init__(unit, atom, memories)
        self._grid = grid
        self._epilogue = EpilogueChecker(memories, unit, grid.lanes)
        self._open_sums: tuple[Operation, range, range, int] | None = None  # and their next term
        self._scaled_bits, self._saturating = atom.scaled_bits, set[tuple[Operation, range]]()
        self._aligned = grid.channelwise and atom.values().get("aligned")
        self._lines: dict[tuple[Any, ...], tuple[Reads, Array]] = {}

    @property
    def is_idle(self) -> bool:
        return self._open_sums is None

    def check(self, event: Event, operation: Operation, block: Sequence[range]) -> None:
        (rows, terms, cols), (kernel, _, (x, w)), fields = block, operation.head, event.fields
        if not isinstance(kernel, Matmul | Conv):
            raise WrongProgram("its operation is no product")
        operation.need_within(rows, cols)
        self._check_widths(event, kernel, x, w)
        need_fields(event, x_zero_point=kernel.x_zero_point, x_unsigned=x.dtype == "uint8")
        need_fields(event, w_zero_point=kernel.w_zero_point, w_unsigned=w.dtype == "uint8")

        all_terms, depth = w.rows if isinstance(kernel, Conv) else w.shape[-2], self._grid.depth
        need_fields(event, accumulate=terms.start > 0, finish=terms.stop == all_terms)
        continued = (operation, rows, cols, terms.start) if terms.start else None
        need(self._open_sums == continued, "it adds to other sums than its own")
        self._open_sums = None if fields["finish"] else (operation, rows, cols, terms.stop)
        held = len(terms) == all_terms or (fields["m"] <= depth and fields["n"] <= self._grid.cols)
        need(held, "its sums do not fit the accumulators")
        need(0 <= terms.start < terms.stop <= all_terms, "its block has terms that its sum lacks")
        if depth > 1:
            batches, full, last = fields["batches"], fields["batch"], fields["short_batch"]
            covered = (batches - 1) * full + last == fields["m"]
            need(covered and 0 < last <= full <= depth, "its batches are not its pixels")

        self._check_operands(event, operation, block, all_terms)
        if fields["finish"]:
            self._check_saturation(operation, cols)
            self._epilogue.check(event, operation, rows, cols)
            operation.write(event, rows, cols)

    def _check_widths(self, event: Event, kernel: Matmul | Conv, x: Spec, w: Spec) -> None:
        """Require the ports to read such operands, and the multipliers to hold them."""
        own = self._grid.operands
        read = own.most_x if event.fields.get("x_half") else own.least_x
        stored = item_bits(w.dtype) <= max(own.most_w, 8)
        need(item_bits(x.dtype) == read and stored, "its operands have another width")
        if own.most_x < 32:  # or else its products wrap, as their sums do
            x_low, x_high = np.subtract(narrow_limits(x.dtype, kernel.x_bits), kernel.x_zero_point)
            w_low, w_high = np.subtract(narrow_limits(w.dtype, kernel.w_bits), kernel.w_zero_point)
            fits = max(-x_low, x_high) < 2 ** (own.x_factor - 1)
            fits &= max(-w_low, w_high + 1) <= 2 ** (own.w_factor - 1)
            need(fits, "its multipliers are too narrow for its operands")

    def _check_saturation(self, operation: Operation, cols: range) -> None:
        """Require that a sum too large for the requantisers cannot occur, or saturates anyway."""
        stage, bias = operation.stage(Requantize), operation.stage(Bias)
        if self._scaled_bits == 32 or not stage or (operation, cols) in self._saturating:
            return
        need(not operation.stage(FineBias), "its sums may be too large to scale")
        self._saturating.add((operation, cols))
        memories, (kernel, (_, w), (x, spec)), beyond = (
            self.memories,
            operation.head,
            2 ** (self._scaled_bits - 1),
        )
        assert isinstance(kernel, Matmul | Conv)
        scale = (np.resize(memories.value(t), spec.cols).tolist() for t in stage.tensors[-2:])
        multipliers, shifts = scale
        for col in (col for col in cols if multipliers[col] * beyond < 256 << shifts[col]):
            need(memories.is_known(memories.owner(w)), "its sums have no bound")
            column = memories.value(w).reshape(-1, spec.cols)[:, col].astype(np.int64)
            terms = np.outer(
                column - kernel.w_zero_point, np.array(limits(x.dtype)) - kernel.x_zero_point
            )
            start = int(memories.value(bias.tensors[-1]).flat[col]) if bias else 0
            least, most = start + terms.min(axis=1).sum(), start + terms.max(axis=1).sum()
            need(-beyond <= least and most < beyond, "its sums may be too large to scale")

    def _check_operands(
        self, event: Event, operation: Operation, block: Sequence[range], all_terms: int
    ) -> None:
        (rows, terms, cols), fields, window = block, event.fields, operation.window
        # A channelwise atom with lanes to spare folds neighbouring pixels into one row of results.
        fold = fields["n"] // len(cols) if self._grid.channelwise else 1
        same_size = (fields["m"] * fold, fields["n"]) == (len(rows), len(cols) * fold)
        need(fold > 0 and same_size, "it has another size than its block")
        lines, pixels = pixels_of(window, rows, fields["width"] * fold)

        # Terms are numbered row of taps by row of taps. A block has whole rows, or part of one.
        row_length = all_terms // window.taps[DOWN]
        tap_rows = range(terms.start // row_length, ceil_div(terms.stop, row_length))
        in_row = range(
            terms.start - tap_rows[0] * row_length, terms.stop - tap_rows[-1] * row_length
        )
        whole_rows = len(tap_rows) == 1 or len(in_row) == row_length
        need(
            fields["taps_down"] == len(tap_rows) and whole_rows, "it takes other rows of its window"
        )

        key = operation, in_row, cols, int(pixels[0]), *map(fields.get, _LINE_FIELDS.split())
        if key not in self._lines:
            self._lines = self._lines if len(self._lines) < _MOST_LINES else {}
            self._lines[key] = self._along_line(event, operation, pixels[::fold], in_row, cols)
        (across, term_in_row), down = self._lines[key], reads_down(fields, window, lines, tap_rows)
        x, size = operation.head.tensors[0], item_bytes(operation.head.specs[0].dtype)
        check_read(self.memories, event, x, down, across, size, size)

        unused = term_in_row == _NO_TERM
        by_row = [np.where(unused, _NO_TERM, row * row_length + term_in_row) for row in tap_rows]
        self._check_weights(event, operation, rows, cols, np.concatenate(by_row), all_terms)

    def _check_weights(
        self,
        event: Event,
        operation: Operation,
        rows: range,
        cols: range,
        terms: Array,
        all_terms: int,
    ) -> None:
        """Require the weight of each step and column to be that of its entry in `terms`."""
        fields, w, spec = event.fields, operation.head.tensors[1], operation.head.specs[1]
        rows_a_batch = operation.rows // (spec.rows // all_terms)
        batch = rows[0] // rows_a_batch
        need(batch == rows[-1] // rows_a_batch, "its rows have different weights")

        elements = (batch * all_terms + terms) * spec.cols + np.resize(np.array(cols), fields["n"])
        first_bits, bits = self._weight_places(fields, len(terms))
        used = np.broadcast_to(terms != _NO_TERM, first_bits.shape)
        [bank] = self.memories.banks[f"{self.unit}_weights"]
        if bits == item_bits(spec.dtype) and used.all():  # then they need not be constants
            tags = bank.read(bytes_at(first_bits // 8, bits // 8), event)
            self.memories.expect(tags, w, elements)
            return
        need(self.memories.is_known(self.memories.owner(w)), "its weights are no constants")
        # The bytes that hold each weight's first bit and its last; all four of an int32.
        ends = np.array([0, bits - 1]) if bits < 32 else np.arange(0, bits, 8)
        tags = bank.read((first_bits[..., None] + ends) // 8, event)
        content = self.memories.constants(tags, "its weights").astype(np.int64)
        found = (content << 8 * np.arange(len(ends))).sum(axis=-1) >> first_bits % 8 & 2**bits - 1
        if bits == 1:
            found = 1 - 2 * found
        elif not fields["w_unsigned"]:
            found -= (found >> bits - 1) << bits
        wanted = self.memories.value(w).reshape(-1)[np.where(used, elements, 0)]
        need(np.array_equal(found[used], wanted[used]), "it reads other values than its weights")
        is_zero = np.all(found[~used] == fields["w_zero_point"])
        need(is_zero, "it reads other values than weights that count as zero")

    def _weight_places(self, fields: Mapping[str, int], steps: int) -> tuple[Array, int]:
        """Return the first bit of the weight for each step and column, and the bits of a weight."""
        if reads := self._grid.packed_reads:
            need(fields["w_width"] < len(reads.widths), "it has no such width of weights")
            bits, row = reads.widths[fields["w_width"]], 8 * fields["w_stride"]
            rest = (fields["run"] - 1) % reads.weights + 1 if reads.any_start else 0
            follow = (fields["w_step"], fields["w_rest"]) == (reads.weights * bits, rest * bits)
            need(follow, "its reads of weights do not follow each other")
        else:
            bits = self._grid.operands.most_w
            row = bits * fields["w_stride"]
        if self._aligned:
            first, stride = 8 * fields["w"] // bits, fields["w_stride"]
            need(not (first | stride) % self._grid.cols, "its weights are not aligned")
        along, across = (bits, row) if self._grid.weights == STREAMED else (row, bits)
        return lattice(8 * fields["w"], (steps, along), (fields["n"], across)), bits

    def _along_line(
        self, event: Event, operation: Operation, pixels: Array, terms: range, cols: range
    ) -> tuple[Reads, Array]:
        """Return what is read along a line, and the term of each step of a row of taps, by column.

        `pixels` has the first output pixel of each row of results, and `terms` counts within the
        row of taps.
        """
        fields, window, kernel = event.fields, operation.window, operation.head.kernel
        groups = kernel.groups if isinstance(kernel, Conv) else 1
        group_channels, group_cols = window.channels // groups, operation.cols // groups

        # How far from the window's first position each step reads, for each column. Without groups
        # all columns read the same, so one stands for them.
        alike = groups == 1 and not fields["strip_across"] and not self._grid.channelwise
        columns = np.arange(1 if alike else fields["n"])
        strip, lane = np.divmod(columns, self._grid.cols)
        steps = lattice(0, (fields["taps_across"], fields["tap_across"]), (fields["run"], 1))
        offsets = steps.reshape(-1, 1) + strip * fields["strip_across"]
        if self._grid.channelwise:
            need_fields(event, run=1)
            offsets = offsets + lane
            if fields.get("strided"):  # the lanes pass over every other pixel
                offsets = offsets + lane // self._grid.strided * self._grid.strided
                need(offsets[0].max() < self._grid.cols, "it reads more than its port gives")

        # Which tap and channel that is, in the window of the column's own pixel.
        neighbour, own_col = np.divmod(columns, len(cols))
        first_channel = (
            terms.start if isinstance(kernel, Matmul) else cols.start // group_cols * group_channels
        )
        # Pixels may lie further apart than their channels. Whatever pitch is assumed here, the tags
        # must bear it out.
        pitch = max(fields["tap_across"] // window.dilations[ACROSS], window.channels)
        own_window = neighbour * window.strides[ACROSS] * pitch
        pixel, channel = np.divmod(first_channel + offsets - own_window, pitch)
        tap, between_taps = np.divmod(pixel, window.dilations[ACROSS])
        group, group_channel = np.divmod(channel, group_channels)
        used = (between_taps == 0) & (tap >= 0) & (tap < window.taps[ACROSS])
        used &= group == (cols.start + own_col) // group_cols
        term = np.where(used, tap * group_channels + group_channel, _NO_TERM)

        # Sorted, each column's terms must be just the block's, after any steps that have none.
        counted = np.all(used.sum(axis=0) == len(terms))
        once = counted and np.all(np.array(terms) == np.sort(term, axis=0)[-len(terms) :].T)
        need(once, "it does not take each of its terms once")

        # Those steps are then taken for every pixel of the line.
        traits = [
            np.broadcast_to(each, used.shape)[used] for each in (offsets, neighbour, tap, channel)
        ]
        offsets, neighbour, tap, channel = np.unique(np.stack(traits), axis=1)
        positions = lattice(fields["left"], (fields["width"], fields["across"]))[:, None] + offsets
        column, in_image = window.inputs(ACROSS, pixels[:, None] + neighbour, tap)
        elements = column * window.channels + channel
        return paired(positions, fields["right_edge"], elements, in_image), term
