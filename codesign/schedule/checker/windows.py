"""Comparing what an instruction's loops read with the elements that its kernel means.

Both sides are sums of a part that moves down an image and a part that moves across it:

    the instruction reads at    x + (top + line * down + ...) + (left + pixel * across + ...)
    the kernel means element    (row * width * channels)      + (column * channels + channel)

So each direction is worked out alone, as a `Reads`: the positions that the fields give, paired with
the parts of the element's index that the kernel gives for the same output and tap. Padding is
compared there too. `check_read` then adds the two directions, reads the tags at all those
addresses, and requires each to be the tag of its element.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.hardware.memory import ACTIVATIONS
from codesign.ir.dtypes import Spec, item_bytes
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.windows import Windowed
from codesign.schedule.checker.claims import WrongProgram, need
from codesign.schedule.checker.engines import Event
from codesign.schedule.checker.memories import Memories, bytes_at

DOWN, ACROSS = 0, 1


class Sliding(NamedTuple):
    """An operand as images, with the window that slides over them. Pairs are (down, across)."""

    size: tuple[int, ...]
    channels: int
    outputs: tuple[int, ...]
    taps: tuple[int, ...] = (1, 1)
    strides: tuple[int, ...] = (1, 1)
    dilations: tuple[int, ...] = (1, 1)
    padding: tuple[int, ...] = (0, 0)

    @classmethod
    def of(cls, kernel: Kernel, specs: list[Spec]) -> "Sliding":
        """Return a kernel's window. One that has none reads an image that is one pixel wide."""
        x = specs[0]
        if not isinstance(kernel, Windowed):
            return cls((x.rows, 1), x.cols, (x.rows, 1))
        motion = kernel.taps(*specs), kernel.strides, kernel.dilations, kernel.padding[::2]
        return cls(x.shape[1:3], x.cols, kernel.infer(*specs)[0].shape[1:3], *motion)

    def inputs(self, axis: int, outputs: Array, taps: Array) -> tuple[Array, Array]:
        """Return the input that each tap of each output reads, and whether that is in the image."""
        index = outputs * self.strides[axis] - self.padding[axis] + taps * self.dilations[axis]
        return index, (index >= 0) & (index < self.size[axis])


class Reads(NamedTuple):
    """The positions that loops read in one direction, and each one's part of an element's index."""

    positions: Array
    elements: Array


def lattice(first: int, *axes: tuple[int, int]) -> Array:
    """Return `first + i * step + ...`, with one dimension for each (count, step) of `axes`."""
    points = np.asarray(first)
    for count, step in axes:
        points = points[..., None] + np.arange(count) * step
    return points


def paired(positions: Array, edge: int, elements: Array, in_image: Array) -> Reads:
    """Return each position that is no padding, once, with the element that must lie there.

    The gateware pads what is before position 0, or from `edge` on. That must be just where the
    kernel's taps are not `in_image`.
    """
    is_read = (positions >= 0) & (positions < edge)
    need(np.all(is_read == in_image), "its padding is not where its windows' is")
    positions, elements, in_image = np.broadcast_arrays(positions, elements, in_image)
    positions, elements = positions[in_image], elements[in_image]
    distinct, firsts, ranks = np.unique(positions, return_index=True, return_inverse=True)
    need(np.array_equal(elements[firsts][ranks], elements), "it reads one place for two elements")
    return Reads(distinct, elements[firsts])


def pixels_of(window: Sliding, rows: range, width: int) -> tuple[Array, Array]:
    """Return a block's output lines, counted through all images, and its pixels along each.

    The instruction takes `width` pixels to a line, so the block must be whole lines, or part of
    one.
    """
    whole_width = window.outputs[ACROSS]
    line, pixel = divmod(rows.start, whole_width)
    lines, left_over = divmod(len(rows), max(width, 1))
    is_rectangle = pixel + width <= whole_width and (lines == 1 or width == whole_width)
    need(
        width and is_rectangle and not left_over, "its pixels do not follow the lines of the result"
    )
    return np.arange(line, line + lines), np.arange(pixel, pixel + width)


def reads_down(fields: Mapping[str, int], window: Sliding, lines: Array, taps: range) -> Reads:
    """Return what those output lines read with those rows of taps."""
    positions = lattice(
        fields["top"], (len(lines), fields["down"]), (len(taps), fields["tap_down"])
    )
    image, line = np.divmod(lines[:, None], window.outputs[DOWN])
    row, in_image = window.inputs(DOWN, line, np.array(taps))
    height, width = window.size
    elements = (image * height + row) * width * window.channels
    return paired(positions, fields["bottom_edge"], elements, in_image)


def check_read(
    memories: Memories, event: Event, tensor: str, down: Reads, across: Reads, unit: int, size: int
) -> None:
    """Require the operand `x` to hold the tensor's elements at every position that is read.

    A position counts `unit` bytes, and an element has `size` bytes. Lines that have wrapped round a
    rolling buffer lie further back.
    """
    wrapped = down.positions >= event.fields.get("wrap", 0)
    lines = down.positions - wrapped * event.fields.get("back", 0)
    addresses = event.fields["x"] + (lines[:, None] + across.positions) * unit
    bank = memories.banks[ACTIVATIONS][event.fields["x_bank"]]
    tags = bank.read(bytes_at(addresses, size), event)
    memories.expect(tags, tensor, down.elements[:, None] + across.elements)


def check_matrix(
    memories: Memories, event: Event, name: str, tensor: str, spec: Spec, rows: range, cols: range
) -> None:
    """Require the operand `name` to hold a block of a matrix, or of one row that serves for all."""
    fields, size = event.fields, item_bytes(spec.dtype)
    addresses = lattice(fields[name], (len(rows), fields[f"{name}_stride"]), (len(cols), size))
    bank = memories.banks[ACTIVATIONS][fields[f"{name}_bank"]]
    elements = np.array(rows)[:, None] % spec.rows * spec.cols + np.array(cols)
    memories.expect(bank.read(bytes_at(addresses, size), event), tensor, elements)


def need_fields(event: Event, **wanted: int) -> None:
    """Require those values of the instruction's fields. One that it lacks counts as 0."""
    for name, value in wanted.items():
        if (given := event.fields.get(name, 0)) != value:
            raise WrongProgram(f"its {name} is {given}, not {value:d}")
