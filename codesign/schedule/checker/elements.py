"""The instructions of the vector unit, and of plugins' atoms."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from codesign.base.arrays import Array
from codesign.ir.kernels.arithmetic import Add, Bias, Clamp, Relu, Requantize
from codesign.ir.kernels.layout import Transpose
from codesign.ir.kernels.quantized import Lookup, Multiply, ScaledSum
from codesign.ir.kernels.rows import FixedNormalize, TableSoftmax
from codesign.ir.kernels.windows import Pool
from codesign.schedule.checker.claims import need
from codesign.schedule.checker.engines import Event
from codesign.schedule.checker.memories import Memories, bytes_at
from codesign.schedule.checker.results import Operation
from codesign.schedule.checker.windows import (
    Axis,
    check_matrix,
    check_read,
    down_axis,
    need_fields,
    paired,
    pixels_of,
)

_SUMMING: tuple[type, ...] = Add, Bias, Clamp, Relu, Requantize, Transpose, Pool
_OPERATIONS: dict[type, str] = {
    **dict.fromkeys(_SUMMING, "sum"),
    Multiply: "multiply",
    Lookup: "lookup",
    ScaledSum: "scaled",
    TableSoftmax: "softmax",
    FixedNormalize: "normalize",
}


def check_lanes(
    memories: Memories, atom: Any, event: Event, operation: Operation, block: Sequence[range]
) -> None:
    (rows, _, cols), (kernel, tensors, specs) = block, operation.head
    operation.need_within(rows, cols)
    need(kernel.NAME == atom.FAMILY and not operation.later, "its operation is another atom's")
    need_fields(event, m=len(rows), n=len(cols))
    for position, (tensor, spec) in enumerate(zip(tensors, specs, strict=True)):
        check_matrix(memories, event, f"in{position}", tensor, spec, rows, cols)
    operation.write(event, rows, cols)


def check_vector(
    memories: Memories,
    unit: str,
    atom: Any,
    event: Event,
    operation: Operation,
    block: Sequence[range],
) -> None:
    (rows, _, cols), (kernel, tensors, specs) = block, operation.head
    operation.need_within(rows, cols)
    fields, x, mode = event.fields, specs[0], getattr(kernel, "mode", "")
    does = (
        "max"
        if mode == "max"
        else next((v for k, v in _OPERATIONS.items() if isinstance(kernel, k)), "")
    )
    need(does == atom.operations[fields["operation"]], "it does another operation")
    size, binary = np.dtype(x.dtype).itemsize, isinstance(kernel, Add | Multiply | ScaledSum)
    need_fields(event, m=len(rows), n=len(cols), x_wide=size == 4, x_half=size == 2, has_y=binary)
    need_fields(
        event, x_unsigned=x.dtype == "uint8", x_zero_point=getattr(kernel, "x_zero_point", 0), run=1
    )
    if isinstance(kernel, TableSoftmax | FixedNormalize):
        need(len(cols) == operation.cols, "it takes only part of each row")
        axes = _rows(event, rows, cols)
    elif isinstance(kernel, Transpose):
        axes = _swapped(event, kernel, x.shape, rows, cols, size)
    else:
        axes = _windows(event, operation, rows, cols, size, fields["taps_across"] - binary)
    check_read(memories, event, tensors[0], *axes, 1, size)
    if binary:
        need_fields(event, y_zero_point=getattr(kernel, "y_zero_point", 0))
        check_matrix(memories, event, "y", tensors[1], operation.flat(specs[1]), rows, cols)
    if isinstance(kernel, ScaledSum):
        operation.check_sides(event, kernel)
    if isinstance(kernel, FixedNormalize):
        need_fields(event, x_multiplier=memories.value(memories.owner(tensors[1])).item())
    if isinstance(kernel, Lookup | TableSoftmax):
        entries, item = np.arange(specs[1].size), np.dtype(specs[1].dtype).itemsize
        tags = memories.banks["activations"][fields["y_bank"]].read(
            bytes_at(fields["y"] + entries * item, item), event
        )
        memories.expect(tags, tensors[1], entries)
    operation.check_epilogue(event, unit, atom.lanes_out, rows, cols)
    operation.write(event, rows, cols)


def _with_lanes(axis: Axis, cols: range, size: int) -> Axis:
    """Each lane reads its own channel, from the position that decides what is padding."""
    lanes = np.arange(len(cols))
    return Axis(
        (axis.positions[:, None] + lanes * size).ravel(),
        (axis.elements[:, None] + lanes + cols.start).ravel(),
    )


def _across(event: Event, taps: int) -> tuple[Array, Array]:
    fields = event.fields
    at = (
        fields["left"]
        + np.arange(fields["width"])[:, None] * fields["across"]
        + np.arange(taps) * fields["tap_across"]
    )
    return at, (at >= 0) & (at < fields["right_edge"])


def _windows(
    event: Event, operation: Operation, rows: range, cols: range, size: int, taps: int
) -> tuple[Axis, Axis]:
    picture = operation.picture
    need((event.fields["taps_down"], taps) == tuple(picture.taps), "it has another window")
    lines, pixels = pixels_of(picture, rows, event.fields["width"])
    wanted, real = picture.inputs(1, pixels, np.arange(taps))
    across = paired(*_across(event, taps), wanted * picture.channels, real)
    return down_axis(event.fields, picture, lines, range(picture.taps[0])), _with_lanes(
        across, cols, size
    )


def _rows(event: Event, rows: range, cols: range) -> tuple[Axis, Axis]:
    down = Axis(np.arange(len(rows)) * event.fields["down"], np.array(rows) * len(cols))
    return down, Axis(np.array(cols), np.array(cols))


def _swapped(
    event: Event, kernel: Transpose, shape: tuple[int, ...], rows: range, cols: range, size: int
) -> tuple[Axis, Axis]:
    fields, width = event.fields, event.fields["width"]
    need(
        kernel.axes == (0, 2, 1, 3) and width and not len(rows) % width,
        "it makes another transposition",
    )
    need_fields(event, taps_across=1, taps_down=1)
    outer, group, row = np.unravel_index(
        np.array(rows).reshape(-1, width), (shape[0], shape[2], shape[1])
    )
    elements = ((outer * shape[1] + row) * shape[2] + group) * shape[3]
    starts, steps = elements[:, :1], elements[:1].T - elements[0, 0]
    need(
        np.array_equal(elements, starts + steps.T),
        "its pixels do not follow the lines of the result",
    )
    at, real = fields["top"] + np.arange(len(starts))[:, None] * fields["down"], np.array(True)
    down = paired(at, (at >= 0) & (at < fields["bottom_edge"]), starts, real)
    return down, _with_lanes(paired(*_across(event, 1), steps, real), cols, size)
