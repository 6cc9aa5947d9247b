"""Checking the instructions of the vector unit."""

from collections.abc import Mapping, Sequence

import numpy as np

from codesign.atoms.vector.unit import VectorUnit
from codesign.base.arrays import Array
from codesign.hardware.memory import ACTIVATIONS
from codesign.ir.dtypes import item_bytes
from codesign.ir.kernels.arithmetic import Add, Bias, Clamp, Relu, Requantize
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.layout import Transpose
from codesign.ir.kernels.quantized import Interpolate, Lookup, Multiply, ScaledSum
from codesign.ir.kernels.rows import FixedNormalize, FixedSoftmax, TableSoftmax
from codesign.ir.kernels.windows import Pool
from codesign.schedule.checker.claims import need
from codesign.schedule.checker.engines import Event
from codesign.schedule.checker.epilogues import EpilogueChecker, check_sides
from codesign.schedule.checker.memories import Memories, bytes_at
from codesign.schedule.checker.results import Operation
from codesign.schedule.checker.units import BlockChecker
from codesign.schedule.checker.windows import (
    ACROSS,
    DOWN,
    Reads,
    Sliding,
    check_matrix,
    check_read,
    lattice,
    need_fields,
    paired,
    pixels_of,
    reads_down,
)

_SUMMING: tuple[type, ...] = Add, Bias, Clamp, Relu, Requantize, Transpose, Pool
_OPERATIONS: dict[type, str] = {
    **dict.fromkeys(_SUMMING, "sum"),
    Multiply: "multiply",
    Interpolate: "interpolate",
    Lookup: "lookup",
    ScaledSum: "scaled",
    TableSoftmax: "softmax",
    FixedNormalize: "normalize",
    FixedSoftmax: "classify",
}


class VectorChecker(BlockChecker):
    """Follows one vector unit, which keeps nothing from one instruction to the next."""

    def __init__(self, unit: str, atom: VectorUnit, memories: Memories) -> None:
        super().__init__(unit, atom, memories)
        self._operations = atom.operations
        self._epilogue = EpilogueChecker(memories, unit, atom.lanes_out, atom.has_scales)

    def check(self, event: Event, operation: Operation, block: Sequence[range]) -> None:
        (rows, _, cols), (kernel, tensors, specs) = block, operation.head
        operation.need_within(rows, cols)
        fields, memories, x = event.fields, self.memories, specs[0]
        does = self._operations[fields["operation"]]
        need(does == _operation_of(kernel), "it does another operation")
        is_able = x.dtype != "int16" or does != "softmax" or "interpolate" in self._operations
        need(is_able, "it has no table for a softmax of int16")
        size, binary = item_bytes(x.dtype), isinstance(kernel, Add | Multiply | ScaledSum)
        need_fields(event, m=len(rows), n=len(cols), has_y=binary, run=1)
        need_fields(event, x_wide=size == 4, x_half=size == 2, x_unsigned=x.dtype == "uint8")
        need_fields(event, x_zero_point=getattr(kernel, "x_zero_point", 0))
        if isinstance(kernel, TableSoftmax | FixedNormalize | FixedSoftmax):
            need(len(cols) == operation.cols, "it takes only part of each row")
            need_fields(event, back=0)  # the row passes never wrap
            reads = _whole_rows(fields, rows, cols, size)
        elif isinstance(kernel, Transpose):
            need(kernel.axes == (0, 2, 1, 3), "it makes another transposition")
            need_fields(event, taps_across=1, taps_down=1)
            reads = _swapped(fields, x.shape, rows, cols, size)
        else:
            # A second operand is read in the place of one more tap.
            reads = _windows(
                fields, operation.window, rows, cols, size, fields["taps_across"] - binary
            )
        check_read(memories, event, tensors[0], *reads, 1, size)
        if binary:
            need_fields(event, y_zero_point=getattr(kernel, "y_zero_point", 0))
            check_matrix(memories, event, "y", tensors[1], operation.flat(specs[1]), rows, cols)
        if isinstance(kernel, ScaledSum):
            check_sides(event, kernel)
        if isinstance(kernel, FixedNormalize):  # its epsilon shares a field with a sum's scale
            added, shift = kernel.parts(memories.value(tensors[1]))
            need_fields(event, x_multiplier=added, x_shift=shift)
        if isinstance(kernel, Lookup | TableSoftmax | FixedSoftmax):
            entries, item = np.arange(specs[1].size), item_bytes(specs[1].dtype)
            bank = memories.banks[ACTIVATIONS][fields["y_bank"]]
            tags = bank.read(bytes_at(fields["y"] + entries * item, item), event)
            memories.expect(tags, tensors[1], entries)
        self._epilogue.check(event, operation, rows, cols)
        operation.write(event, rows, cols)


def _operation_of(kernel: Kernel) -> str | None:
    if isinstance(kernel, Pool) and kernel.mode == "max":
        return "max"
    return next((name for kind, name in _OPERATIONS.items() if isinstance(kernel, kind)), None)


def _across(
    fields: Mapping[str, int], firsts: Array, in_image: Array, cols: range, size: int
) -> Reads:
    """Return what is read along a line, given the first element of each pixel's every tap.

    Each lane reads its own channel, but only the first lane's position decides what is padding.
    """
    pixels, taps = (fields["width"], fields["across"]), (firsts.shape[1], fields["tap_across"])
    own = paired(lattice(fields["left"], pixels, taps), fields["right_edge"], firsts, in_image)
    positions = own.positions[:, None] + np.arange(len(cols)) * size
    return Reads(positions.ravel(), (own.elements[:, None] + np.array(cols)).ravel())


def _windows(
    fields: Mapping[str, int], window: Sliding, rows: range, cols: range, size: int, taps: int
) -> tuple[Reads, Reads]:
    """Return what a pooling or an elementwise kernel reads, down and across."""
    need((fields["taps_down"], taps) == tuple(window.taps), "it has another window")
    lines, pixels = pixels_of(window, rows, fields["width"])
    column, in_image = window.inputs(ACROSS, pixels[:, None], np.arange(taps))
    across = _across(fields, column * window.channels, in_image, cols, size)
    return reads_down(fields, window, lines, range(window.taps[DOWN])), across


def _whole_rows(
    fields: Mapping[str, int], rows: range, cols: range, size: int
) -> tuple[Reads, Reads]:
    """Return what a softmax or a norm reads, down and across."""
    down = Reads(lattice(0, (len(rows), fields["down"])), np.array(rows) * len(cols))
    return down, Reads(np.array(cols) * size, np.array(cols))


def _swapped(
    fields: Mapping[str, int], shape: tuple[int, ...], rows: range, cols: range, size: int
) -> tuple[Reads, Reads]:
    """Return what a swap of the two middle axes of `shape` reads, down and across."""
    width, (outers, height, groups, channels) = fields["width"], shape
    need(width and not len(rows) % width, "it makes another transposition")
    outer, group, row = np.unravel_index(
        np.array(rows).reshape(-1, width), (outers, groups, height)
    )
    firsts = ((outer * height + row) * groups + group) * channels
    # The loops can walk only what is a sum of a part for the line and a part for the pixel.
    by_line, by_pixel = firsts[:, 0], firsts[0] - firsts[0, 0]
    is_sum = np.array_equal(firsts, by_line[:, None] + by_pixel)
    need(is_sum, "its pixels do not follow the lines of the result")
    lines, never_pads = lattice(fields["top"], (len(by_line), fields["down"])), np.array(True)
    down = paired(lines, fields["bottom_edge"], by_line, never_pads)
    return down, _across(fields, by_pixel[:, None], never_pads, cols, size)
