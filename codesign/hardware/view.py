"""Views: how the loops of a job address a tensor.

A job has three loops, M, K and N. A view maps each point of those loops to an element of a flat
buffer. The map is affine, and each axis has a padded range: an index outside the axis names no
element. One form therefore covers what would otherwise be separate cases:

    a matrix           an axis that M moves, and one that K or N moves
    a slice            an offset, and a pitch that is wider than the columns
    a broadcast        a stride of zero
    a transposition    strides in another order than the loops
    a sliding window   an axis with several taps, which may start in the padding
    one of several results that lie side by side: an axis that starts in the padding

Every function here also works elementwise on NumPy arrays, so that the scheduler can ask about all
blocks at once, and the search about all tilings.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from codesign.base.arrays import Array
from codesign.base.numbers import ceil_div
from codesign.ir.dtypes import item_bits

M, K, N = range(3)
ByLoop: TypeAlias = Sequence[Any] | Array  # a number, or an array of them, for each loop


class Reach(NamedTuple):
    """The `count` indices from `first` that a block reads along one axis.

    The block's first window starts at `first + lead`, so `lead` is negative in leading padding.
    """

    first: Any
    count: Any
    lead: Any


class Axis(NamedTuple):
    """One axis of a view, with the loop that moves along it.

    Iteration `i` of that loop is at the position `i // inner % outputs`. There, each of its taps
    reads the index `position * step - padding + tap * dilation`. A loop can so be split among
    several axes, as M is among images, lines and pixels.
    """

    size: int
    stride: int  # the elements from one index to the next
    loop: int | None = None  # with none, every block reads the whole axis
    outputs: int = 1
    inner: int = 1
    step: int = 1
    taps: int = 1
    dilation: int = 1
    padding: int = 0
    single: bool = False  # a block must stay at one position, as it must within one image

    @classmethod
    def of(cls, loop: int, size: int, stride: int, inner: int = 1, single: bool = False) -> "Axis":
        """Return an axis on which each position reads its own index, and nothing else."""
        return cls(size, stride, loop, size, inner, single=single)

    def positions(self, iterations: Any) -> Any:
        """Return how many positions a block with so many iterations of the loop visits."""
        return np.minimum(ceil_div(iterations, self.inner), self.outputs)

    def span(self, positions: Any) -> Any:
        """Return how many indices neighbouring positions cover together, padding included."""
        return (positions - 1) * self.step + (self.taps - 1) * self.dilation + 1

    def reach(self, starts: ByLoop, sizes: ByLoop) -> Reach:
        """Return what a block reads, given its start and its size along each of the three loops.

        A block that sees only padding still gets the nearest index, since a load cannot be empty.
        """
        if self.loop is None or (self.size == self.outputs == 1 and not self.padding):
            return Reach(0, self.size, 0)
        if self[3:] == (self.size, 1, 1, 1, 1, 0, False):  # a plain axis, as most are
            first = starts[self.loop] % self.size
            return Reach(first, np.minimum(sizes[self.loop], self.size - first), 0)
        origin = starts[self.loop] // self.inner % self.outputs * self.step - self.padding
        first = np.minimum(np.maximum(origin, 0), self.size - 1)
        end = np.minimum(origin + self.span(self.positions(sizes[self.loop])), self.size)
        return Reach(first, np.maximum(end - first, 1), origin - first)

    def longest_reach(self, sizes: ByLoop) -> Any:
        """Return the most indices that any block of those sizes reads."""
        if self.loop is None:
            return self.size
        return np.minimum(self.span(self.positions(sizes[self.loop])), self.size)

    def suits(self, sizes: ByLoop) -> Any:
        """Return whether blocks of those sizes begin and end in step with the positions."""
        if self.loop is None or (self.inner == 1 and not self.single):
            return True
        within_one = self.inner % sizes[self.loop] == 0
        return within_one | (self.size == 1 if self.single else sizes[self.loop] % self.inner == 0)


_ONE_PIXEL = Axis.of(M, 1, 0)


class Box(NamedTuple):
    """What one transfer can move: `rows` runs of `cols` elements, a view's pitch apart."""

    first: Any  # the element at which it begins
    rows: Any
    cols: Any


@dataclass(frozen=True)
class View:
    """The operand or the result at `position` among its kernel's, as the job's loops address it.

    The axes that M moves come first, outermost first. The last axis is contiguous. Transfers see
    the buffer as a matrix with `pitch` elements to a row.
    """

    position: int
    dtype: str
    axes: tuple[Axis, ...]
    pitch: int
    zero_point: int = 0
    offset: int = 0  # the element at which every index is zero

    @cached_property
    def bits(self) -> int:
        """The width of one element."""
        return item_bits(self.dtype)

    def bytes(self, elements: Any) -> Any:
        """Return the bytes that so many elements take."""
        return elements if self.bits == 8 else (elements * self.bits + 7) // 8

    @cached_property
    def loops(self) -> frozenset[int]:
        """The loops that move it to other elements. A look-up table has none."""
        return frozenset(a.loop for a in self.axes if a.loop is not None and a.stride)

    @cached_property
    def pixel_axes(self) -> tuple[Axis, Axis]:
        """The axes that an atom walks down and across. A matrix is an image one pixel wide."""
        moved = [axis for axis in self.axes if axis.loop == M]
        return (moved[-2], moved[-1]) if len(moved) > 1 else (moved[0], _ONE_PIXEL)

    @property
    def is_image(self) -> bool:
        """Whether a window slides over it. A block then reads every channel of its pixels."""
        return bool(self.loops) and self.axes[-1].loop is None

    @cached_property
    def rows(self) -> int:
        """The rows of the whole view."""
        return int(self._bounds([axis.size for axis in self.axes])[0])

    def box(self, starts: ByLoop, sizes: ByLoop) -> Box:
        """Return the smallest box that holds all that a block reads, halo included."""
        reaches = [axis.reach(starts, sizes) for axis in self.axes]
        first = sum(each.first * axis.stride for axis, each in zip(self.axes, reaches, strict=True))
        return Box(self.offset + first, *self._bounds([each.count for each in reaches]))

    def has_columns(self, starts: ByLoop, sizes: ByLoop) -> Any:
        """Return whether any of a block's columns along N lie within the view's last axis."""
        first = starts[N] - self.axes[-1].padding
        return (first < self.axes[-1].size) & (first + sizes[N] > 0)

    def largest_box(self, sizes: ByLoop) -> tuple[Any, Any]:
        """Return the most rows and the most columns that `box` gives for blocks of those sizes."""
        return self._bounds([axis.longest_reach(sizes) for axis in self.axes])

    def staged_stride(self, axis: Axis, row_stride: Any, item: int) -> Any:
        """Return an axis's stride in a copy whose rows and elements are so far apart."""
        rows, cols = divmod(axis.stride, self.pitch)
        return rows * row_stride + cols * item

    def _bounds(self, counts: Sequence[Any]) -> tuple[Any, Any]:
        """Return the rows and columns of the box that holds so many indices along each axis."""
        rows = cols = 1
        for axis, count in zip(self.axes, counts, strict=True):
            if axis.stride < self.pitch:
                cols = cols + (count - 1) * axis.stride
            else:
                rows = rows + (count - 1) * (axis.stride // self.pitch)
        return rows, cols


def matrix(position: int, dtype: str, rows: Axis, cols: Axis, zero_point: int = 0) -> View:
    """Return the view of a row-major matrix, or of one row if `rows` has a stride of zero."""
    return View(position, dtype, (rows, cols), cols.size, zero_point)
