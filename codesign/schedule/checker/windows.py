"""What the loops of an atom's instruction read, against the windows that its kernel means."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.windows import Windowed
from codesign.schedule.checker.claims import WrongProgram, need
from codesign.schedule.checker.engines import Event
from codesign.schedule.checker.memories import Memories, bytes_at


class Picture(NamedTuple):
    """An operand as images, with the window that slides over them. Pairs are (down, across)."""

    size: tuple[int, ...]
    channels: int
    outputs: tuple[int, ...]
    taps: tuple[int, ...] = (1, 1)
    strides: tuple[int, ...] = (1, 1)
    dilations: tuple[int, ...] = (1, 1)
    padding: tuple[int, ...] = (0, 0)

    @classmethod
    def of(cls, kernel: Kernel, specs: list[Spec]) -> "Picture":
        x = specs[0]
        if not isinstance(kernel, Windowed):
            return cls((x.rows, 1), x.cols, (x.rows, 1))
        motion = kernel.taps(*specs), kernel.strides, kernel.dilations, kernel.padding[::2]
        return cls(x.shape[1:3], x.cols, kernel.infer(*specs)[0].shape[1:3], *motion)

    def inputs(self, axis: int, outputs: Array, taps: Array) -> tuple[Array, Array]:
        """For each output and tap along an axis: the pixel, and whether that is no padding."""
        at = (
            outputs[:, None] * self.strides[axis] - self.padding[axis] + taps * self.dilations[axis]
        )
        return at, (at >= 0) & (at < self.size[axis])


class Axis(NamedTuple):
    """Distinct positions that loops read, and the part of the element's index that each must be."""

    positions: Array
    elements: Array


def paired(positions: Array, read: Array, elements: Array, real: Array) -> Axis:
    need(np.all(read == real), "its padding is not where its windows' is")
    positions, elements, real = np.broadcast_arrays(positions, elements, real)
    positions, elements = positions[real], elements[real]
    distinct, firsts, ranks = np.unique(positions, return_index=True, return_inverse=True)
    need(np.array_equal(elements[firsts][ranks], elements), "it reads one place for two elements")
    return Axis(distinct, elements[firsts])


def pixels_of(picture: Picture, rows: range, width: int) -> tuple[Array, Array]:
    """The block's lines, counted through all images, and its pixels along each."""
    line, pixel = divmod(rows.start, picture.outputs[1])
    lines, rest = divmod(len(rows), max(width, 1))
    whole = pixel + width <= picture.outputs[1] and (lines == 1 or width == picture.outputs[1])
    need(width and whole and not rest, "its pixels do not follow the lines of the result")
    return np.arange(line, line + lines), np.arange(pixel, pixel + width)


def down_axis(fields: Mapping[str, int], picture: Picture, lines: Array, taps: range) -> Axis:
    at = (
        fields["top"]
        + np.arange(len(lines))[:, None] * fields["down"]
        + np.arange(len(taps)) * fields["tap_down"]
    )
    image, line = np.divmod(lines, picture.outputs[0])
    row, real = picture.inputs(0, line, np.array(taps))
    elements = (image[:, None] * picture.size[0] + row) * picture.size[1] * picture.channels
    return paired(at, (at >= 0) & (at < fields["bottom_edge"]), elements, real)


def check_read(
    memories: Memories, event: Event, tensor: str, down: Axis, across: Axis, unit: int, size: int
) -> None:
    """Positions count `unit` bytes, and an element has `size`."""
    fields = event.fields
    addresses = fields["x"] + (down.positions[:, None] + across.positions) * unit
    tags = memories.banks["activations"][fields["x_bank"]].read(bytes_at(addresses, size), event)
    memories.expect(tags, tensor, down.elements[:, None] + across.elements)


def check_matrix(
    memories: Memories, event: Event, name: str, tensor: str, spec: Spec, rows: range, cols: range
) -> None:
    """An operand that is read element for element, or whose one row serves for all."""
    fields, size = event.fields, np.dtype(spec.dtype).itemsize
    addresses = (
        fields[name]
        + np.arange(len(rows))[:, None] * fields[f"{name}_stride"]
        + np.arange(len(cols)) * size
    )
    tags = memories.banks["activations"][fields[f"{name}_bank"]].read(
        bytes_at(addresses, size), event
    )
    memories.expect(tags, tensor, np.array(rows)[:, None] % spec.rows * spec.cols + np.array(cols))


def need_fields(event: Event, **wanted: int) -> None:
    """An instruction that lacks a field acts as if that were 0."""
    for name, value in wanted.items():
        if (given := event.fields.get(name, 0)) != value:
            raise WrongProgram(f"its {name} is {given}, not {value:d}")
