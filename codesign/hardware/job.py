"""A kernel as the accelerator sees it: `m` by `n` results, each from `k` products or one window."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.base.numbers import ceil_div
from codesign.hardware.tiling import Block
from codesign.ir.dtypes import BYTES, item_bytes, limits
from codesign.ir.fixed_point import IDENTITY
from codesign.ir.kernels.coding import WeightedAdd
from codesign.ir.kernels.quantized import TABLE_ENTRIES, ScaledSum

ROW_OPERATIONS = ("softmax", "normalize")


class Operand(NamedTuple):
    position: int  # among the kernel's operands
    dtype: str
    zero_point: int
    view: str  # the axes that it has, "mk", "kn", "mn" or "n"; or "image", "swapped" or "table"


class Reach(NamedTuple):
    """The inputs that some outputs read along one axis, and where the first window starts in them.

    It starts below zero in the padding.
    """

    inputs: range
    first: int


class Slide(NamedTuple):
    """How a window moves along one axis of an image, in pixels."""

    size: int
    outputs: int
    taps: int
    stride: int
    dilation: int
    padding: int  # before the image

    def span(self, outputs: Any) -> Any:
        """What so many neighbouring outputs read, padding included."""
        return (outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    def reach(self, first_output: int, outputs: int) -> Reach:
        origin = first_output * self.stride - self.padding
        start = min(max(origin, 0), self.size - 1)
        stop = max(min(origin + self.span(outputs), self.size), start + 1)
        return Reach(range(start, stop), origin - start)


class Window(NamedTuple):
    """Its job's rows are the output pixels, image by image and line by line.

    A block is whole lines of one image, or an equal part of one line.
    """

    down: Slide
    across: Slide
    channels: int
    groups: int

    def shape_of(self, m: Any) -> tuple[Any, Any]:
        """The output lines in a block of `m` pixels, and its pixels to a line."""
        return ceil_div(m, self.across.outputs), np.minimum(m, self.across.outputs)

    def reaches(self, m: range) -> tuple[int, Reach, Reach]:
        """The block's image, and what it reads of that, down and across."""
        width = self.across.outputs
        line, pixel = divmod(m.start, width)
        image, line = divmod(line, self.down.outputs)
        lines, pixels = ceil_div(len(m), width), min(len(m), width)
        return image, self.down.reach(line, lines), self.across.reach(pixel, pixels)


class Swap(NamedTuple):
    """The operand is [outer, rows, groups, n], and the result [outer, groups, rows, n].

    A block is whole groups of one outer position, or an equal part of one group.
    """

    rows: int
    groups: int


class Box(NamedTuple):
    """Part of a tensor that is seen as a matrix with `width` elements to a row."""

    rows: range
    cols: range
    width: int


@dataclass(frozen=True)
class Epilogue:
    """Bias, scale, zero point and clamp, on int32 values. The result keeps the low bytes.

    Without a `scale` operand, `own_scales` is indexed by the taps that fell in the padding.
    `residual` then adds the job's last activation operand.
    """

    dtype: str
    bias: int | None = None  # an operand's position
    scale: int | None = None  # the multiplier's position; the shift follows it
    per_channel: bool = False
    rounding: str = "away"
    zero_point: int = 0
    low: int = limits("int32")[0]
    high: int = limits("int32")[1]
    own_scales: tuple[tuple[int, ...], ...] = (IDENTITY,)
    residual: ScaledSum | None = None


@dataclass(frozen=True)
class Job:
    """`operation` is "product", or how operands or taps combine: "sum", "max", "multiply",
    "lookup", "scaled" for the sum in `scaled`, "softmax" or "normalize".

    The values of the constant operand at `immediate` go into its instructions, by way of `given`.
    """

    operation: str
    m: int
    k: int
    n: int
    activations: tuple[Operand, ...]
    weights: Operand | None
    epilogue: Epilogue
    result_cols: tuple[int, ...]  # a merged product has several results, side by side
    window: Window | None = None
    scaled: ScaledSum | None = None
    batches: int = 1  # equal runs of its rows, each with weights of its own
    swap: Swap | None = None
    immediate: int | None = None
    epsilon: int = 0

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.operation, self.m, self.k, self.n, self.epilogue, self.window))

    def __getstate__(self) -> dict[str, Any]:
        """Another process hashes text differently."""
        return {name: value for name, value in vars(self).items() if name != "_hash"}

    def given(self, values: Array) -> "Job":
        if isinstance(self.scaled, WeightedAdd):
            scaled = self.scaled.given(values)
            epilogue = replace(self.epilogue, own_scales=(scaled.scale,))
            return replace(self, scaled=scaled, epilogue=epilogue)
        if isinstance(residual := self.epilogue.residual, WeightedAdd):
            return replace(self, epilogue=replace(self.epilogue, residual=residual.given(values)))
        return replace(self, epsilon=int(values))

    @property
    def operands(self) -> tuple[Operand, ...]:
        return (*self.activations, self.weights) if self.weights else self.activations

    @cached_property
    def weight_bytes(self) -> int:
        return item_bytes(self.weights.dtype) if self.weights else 0

    @cached_property
    def has_halves(self) -> bool:
        """Whether it reads or writes 16-bit elements."""
        return "int16" in (
            self.epilogue.dtype,
            *(o.dtype for o in self.operands if o.view != "table"),
        )

    @property
    def by_rows(self) -> bool:
        return self.operation in ROW_OPERATIONS

    @property
    def macs(self) -> int:
        return self.m * self.k * self.n if self.weights else 0

    @cached_property
    def result_bytes(self) -> int:
        """The size of one element of the result."""
        return item_bytes(self.epilogue.dtype)

    @cached_property
    def is_narrow(self) -> bool:
        """Whether it reads only bytes, and clamps its results to bytes."""
        epilogue = self.epilogue
        types = (epilogue.dtype, *(o.dtype for o in self.activations if o.view != "table"))
        clamped = limits("int8")[0] <= epilogue.low <= epilogue.high <= limits("uint8")[1]
        return clamped and all(dtype in BYTES for dtype in types)

    @property
    def groups(self) -> int:
        return self.window.groups if self.window else 1

    def extent(self, operand: Operand) -> tuple[int, int]:
        """The rows and columns of an activation operand. An image's rows are its lines."""
        if operand.view == "image" and (window := self.window):
            images = self.m // (window.down.outputs * window.across.outputs)
            return images * window.down.size, window.across.size * window.channels
        if operand.view == "table":
            return 1, TABLE_ENTRIES
        if operand.view == "n":
            return 1, self.n
        if swap := self.swap:
            return self.m // swap.groups, swap.groups * self.n
        return self.m, self.k if operand.view == "mk" else self.n

    def box(self, operand: Operand, block: Block) -> Box:
        """What the block reads of an operand, halo included."""
        if operand.view == "kn":
            first = block.m.start // (self.m // self.batches) * self.k
            return Box(range(first + block.k.start, first + block.k.stop), block.n, self.n)
        rows, width = self.extent(operand)
        if operand.view == "image" and (window := self.window):
            image, (lines, _), (pixels, _) = window.reaches(block.m)
            first, depth = image * window.down.size, window.channels
            cols = range(pixels.start * depth, pixels.stop * depth)
            return Box(range(first + lines.start, first + lines.stop), cols, width)
        if operand.view == "table":
            return Box(range(rows), range(width), width)
        if swap := self.swap:
            group, row = divmod(block.m.start, swap.rows)
            outer, group = divmod(group, swap.groups)
            top, last = outer * swap.rows + row, group + (len(block.m) - 1) // swap.rows
            cols = range(group * self.n + block.n.start, last * self.n + block.n.stop)
            return Box(range(top, top + min(len(block.m), swap.rows)), cols, width)
        taken = range(1) if operand.view == "n" else block.m
        return Box(taken, block.k if operand.view == "mk" else block.n, width)

    def result_boxes(self, rows: range, n: range) -> list[tuple[Box, int]]:
        """Each result's part of a block, and where among the block's columns that begins."""
        boxes = []
        for width, first in zip(
            self.result_cols, accumulate(self.result_cols, initial=0), strict=False
        ):
            cols = range(max(n.start - first, 0), min(n.stop - first, width)) or range(0)
            boxes.append((Box(rows, cols, width), first + cols.start - n.start))
        return boxes

    def largest_box(self, operand: Operand, m: Any, k: Any, n: Any) -> tuple[Any, Any, Any]:
        """The most rows and columns that `box` gives under a tiling, and how many boxes."""
        if operand.view == "image" and (window := self.window):
            lines, pixels = window.shape_of(m)
            rows = np.minimum(window.down.span(lines), window.down.size)
            cols = np.minimum(window.across.span(pixels), window.across.size) * window.channels
            return rows, cols, ceil_div(self.m, m)
        if operand.view == "table":
            return 1, TABLE_ENTRIES, 1
        if operand.view == "n":
            return 1, n, ceil_div(self.n, n)
        if swap := self.swap:
            count = ceil_div(self.m, m) * ceil_div(self.n, n)
            return np.minimum(m, swap.rows), (m - 1) // swap.rows * self.n + n, count
        cols = k if operand.view == "mk" else n
        return m, cols, ceil_div(self.m, m) * ceil_div(self.extent(operand)[1], cols)
