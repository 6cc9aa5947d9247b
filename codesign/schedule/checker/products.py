"""The instructions of the atoms that multiply by weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from codesign.base.arrays import Array
from codesign.hardware.atom import Atom
from codesign.ir.kernels.arithmetic import Matmul
from codesign.ir.kernels.windows import Conv
from codesign.schedule.checker.claims import WrongProgram, need
from codesign.schedule.checker.engines import Event
from codesign.schedule.checker.memories import Memories, bytes_at
from codesign.schedule.checker.results import Operation
from codesign.schedule.checker.windows import (
    Axis,
    check_read,
    down_axis,
    need_fields,
    paired,
    pixels_of,
)

_ONE_ROW_A_RESULT, _ONE_CHANNEL_A_COLUMN = "dot", "depthwise"


class Multiplier:
    """One such atom, with the sums that it keeps from one instruction to the next."""

    def __init__(self, unit: str, atom: Atom, memories: Memories) -> None:
        self._unit, self._atom, self._memories, self._size = unit, atom, memories, atom.bits // 8
        self._depth, _, self._strip = atom.datapath
        self._open: tuple[Any, ...] | None = None
        self._known: dict[tuple[Any, ...], tuple[Axis, Array]] = {}

    @property
    def is_idle(self) -> bool:
        return self._open is None

    def check(self, event: Event, operation: Operation, block: Sequence[range]) -> None:
        (rows, terms, cols), (kernel, _, (x, w)) = block, operation.head
        if not isinstance(kernel, Matmul | Conv):
            raise WrongProgram("its operation is no product")
        operation.need_within(rows, cols)
        fields, whole = event.fields, w.rows if isinstance(kernel, Conv) else w.shape[-2]
        need(
            np.dtype(x.dtype).itemsize == np.dtype(w.dtype).itemsize == self._size,
            "its operands have another width",
        )
        need_fields(event, x_zero_point=kernel.x_zero_point, x_unsigned=x.dtype == "uint8")
        need_fields(event, w_zero_point=kernel.w_zero_point, w_unsigned=w.dtype == "uint8")
        need_fields(event, accumulate=terms.start > 0, finish=terms.stop == whole)
        need(
            self._open == ((operation, rows, cols, terms.start) if terms.start else None),
            "it adds to other sums than its own",
        )
        self._open = None if fields["finish"] else (operation, rows, cols, terms.stop)
        kept = len(terms) == whole or (fields["m"] <= self._depth and fields["n"] <= self._strip)
        need(
            kept and 0 <= terms.start < terms.stop <= whole, "its sums do not fit the accumulators"
        )
        if "batches" in fields:
            pixels = (fields["batches"] - 1) * fields["batch"] + fields["short_batch"]
            need(
                pixels == fields["m"]
                and 0 < fields["short_batch"] <= fields["batch"] <= self._depth,
                "its batches are not its pixels",
            )
        self._check_operands(event, operation, rows, terms, cols)
        if fields["finish"]:
            operation.check_epilogue(event, self._unit, self._atom.lanes_out, rows, cols)
            operation.write(event, rows, cols)

    def _check_operands(
        self, event: Event, operation: Operation, rows: range, terms: range, cols: range
    ) -> None:
        fields, picture, (kernel, (x, w), (_, spec)) = (
            event.fields,
            operation.picture,
            operation.head,
        )
        fold = fields["n"] // len(cols) if self._atom.KIND == _ONE_CHANNEL_A_COLUMN else 1
        need(
            fold > 0 and (fields["m"] * fold, fields["n"]) == (len(rows), len(cols) * fold),
            "it has another size than its block",
        )
        lines, pixels = pixels_of(picture, rows, fields["width"] * fold)
        # A window's terms are numbered row by row.
        each = spec.rows // picture.taps[0] if isinstance(kernel, Conv) else spec.shape[-2]
        taps = range(terms.start // each, -(-terms.stop // each))
        own = range(terms.start - taps.start * each, terms.stop - taps[-1] * each)
        need(
            fields["taps_down"] == len(taps) and (len(taps) == 1 or len(own) == each),
            "it takes other rows of its window",
        )
        names = (
            "left",
            "across",
            "right_edge",
            "taps_across",
            "tap_across",
            "run",
            "strip_across",
            "n",
            "width",
        )
        key = operation, own, cols, int(pixels[0]), *map(fields.__getitem__, names)
        if key not in self._known:
            self._known = self._known if len(self._known) < 256 else {}
            self._known[key] = self._across(event, operation, pixels, own, cols, fold)
        across, numbers = self._known[key]
        check_read(
            self._memories,
            event,
            x,
            down_axis(fields, picture, lines, taps),
            across,
            self._size,
            self._size,
        )

        steps, columns = np.arange(len(taps) * len(numbers))[:, None], np.arange(fields["n"])
        by_rows = self._atom.KIND == _ONE_ROW_A_RESULT
        addresses = (
            steps + columns * fields["w_stride"]
            if by_rows
            else steps * fields["w_stride"] + columns
        )
        tags = self._memories.banks[f"{self._unit}_weights"][0].read(
            bytes_at(fields["w"] + addresses * self._size, self._size), event
        )
        batch = (
            [row // (operation.rows * spec.shape[-2] // spec.rows) for row in (rows[0], rows[-1])]
            if len(spec.shape) == 3
            else [0, 0]
        )
        need(batch[0] == batch[1], "its rows have different weights")
        first = (np.array(taps)[:, None, None] + batch[0]) * each
        elements = (
            (first + numbers) * spec.cols + np.resize(np.array(cols), len(columns))
        ).reshape(addresses.shape)
        if numbers.min() >= 0:
            return self._memories.expect(tags, w, elements)
        used = np.broadcast_to(np.tile(numbers >= 0, (len(taps), 1)), addresses.shape)
        self._memories.expect(tags[used], w, elements[used])
        idle = np.full(int(np.sum(~used)), fields["w_zero_point"], spec.dtype)
        return self._memories.expect_bytes(tags[~used], idle, "weights that count as zero")

    def _across(
        self,
        event: Event,
        operation: Operation,
        pixels: Array,
        terms: range,
        cols: range,
        fold: int,
    ) -> tuple[Axis, Array]:
        """What is read along a line; and for each step of one row of taps and each column, the
        number of its term in that row, or -1 where the channel is of another group."""
        fields, picture = event.fields, operation.picture
        groups = getattr(operation.head.kernel, "groups", 1)
        depth, filters, channels = (
            picture.channels // groups,
            operation.cols // groups,
            picture.channels,
        )
        # Without groups all columns read the same, so one stands for them.
        alike = (
            groups == 1 and not fields["strip_across"] and self._atom.KIND != _ONE_CHANNEL_A_COLUMN
        )
        columns = np.arange(1 if alike else fields["n"])
        shift = columns // self._strip * fields["strip_across"]
        if self._atom.KIND == _ONE_CHANNEL_A_COLUMN:
            need_fields(event, run=1)
            shift = shift + columns % self._strip
        steps = (
            np.arange(fields["taps_across"])[:, None] * fields["tap_across"]
            + np.arange(fields["run"])
        ).ravel()
        offsets, neighbour = steps[:, None] + shift, columns // len(cols)
        origin = cols.start // filters * depth + (
            terms.start if isinstance(operation.head.kernel, Matmul) else 0
        )
        pixel, channel = np.divmod(
            offsets + origin - neighbour * picture.strides[1] * channels, channels
        )
        tap, between = np.divmod(pixel, picture.dilations[1])
        group = (cols.start + columns % len(cols)) // filters
        used = (between == 0) & (tap >= 0) & (tap < picture.taps[1]) & (channel // depth == group)
        numbers = np.where(used, tap * depth + channel % depth, -1)
        once = np.all(used.sum(axis=0) == len(terms)) and np.all(
            np.array(terms) == np.sort(numbers, axis=0)[-len(terms) :].T
        )
        need(once, "it does not take each of its terms once")

        pairs = np.unique(
            np.stack(
                [np.broadcast_to(a, used.shape)[used] for a in (offsets, neighbour, tap, channel)]
            ),
            axis=1,
        )
        offsets, neighbour, tap, channel = pairs
        at = fields["left"] + np.arange(fields["width"])[:, None] * fields["across"] + offsets
        wanted = (
            (pixels[::fold, None] + neighbour) * picture.strides[1]
            - picture.padding[1]
            + tap * picture.dilations[1]
        )
        real = (wanted >= 0) & (wanted < picture.size[1])
        return paired(
            at, (at >= 0) & (at < fields["right_edge"]), wanted * channels + channel, real
        ), numbers
