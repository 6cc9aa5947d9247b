"""Boxes of integer points, and the affine maps that take an index box to a tensor box."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any


def _integers(values: Iterable[Any]) -> tuple[int, ...]:
    return tuple(int(value) for value in values)


@dataclass(frozen=True)
class Range:
    """A half-open box. Coordinates may be negative; rank 0 is one point."""

    start: tuple[int, ...]
    end: tuple[int, ...]

    @classmethod
    def of(cls, shape: Sequence[int]) -> "Range":
        return cls((0,) * len(shape), tuple(shape))

    @classmethod
    def bounding(cls, ranges: Sequence["Range"]) -> "Range":
        starts = zip(*(member.start for member in ranges), strict=True)
        ends = zip(*(member.end for member in ranges), strict=True)
        return cls(tuple(map(min, starts)), tuple(map(max, ends)))

    @classmethod
    def from_json(cls, data: Any) -> "Range":
        return cls(_integers(data["start"]), _integers(data["end"]))

    def to_json(self) -> Any:
        return {"start": list(self.start), "end": list(self.end)}

    @property
    def rank(self) -> int:
        return len(self.start)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(high - low for low, high in zip(self.start, self.end, strict=True))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def contains(self, other: "Range") -> bool:
        return self.rank == other.rank and Range.bounding([self, other]) == self

    def overlaps(self, other: "Range") -> bool:
        axes = zip(self.start, self.end, other.start, other.end, strict=True)
        return all(max(low, begin) < min(high, end) for low, high, begin, end in axes)

    def slices(self, within: "Range") -> tuple[slice, ...]:
        """This box as a NumPy index into an array that holds `within`."""
        axes = zip(self.start, self.end, within.start, strict=True)
        return tuple(slice(low - origin, high - origin) for low, high, origin in axes)

    def __str__(self) -> str:
        axes = zip(self.start, self.end, strict=False)
        return f"zr[{', '.join(f'{low}:{high}' for low, high in axes)}]"


def first_overlap(ranges: Sequence[Range]) -> tuple[int, int] | None:
    """The positions of two boxes that share a point, found by a sweep along the first axis."""
    open_boxes: list[int] = []
    for position in sorted(range(len(ranges)), key=lambda position: ranges[position].start):
        box = ranges[position]
        if box.rank:
            open_boxes = [other for other in open_boxes if ranges[other].end[0] > box.start[0]]
        for other in open_boxes:
            if ranges[other].overlaps(box):
                return other, position
        open_boxes.append(position)
    return None


@dataclass(frozen=True)
class Projection:
    """Takes the index point `p` to the box at `matrix @ p + offset` with extent `shape`."""

    matrix: tuple[tuple[int, ...], ...]
    offset: tuple[int, ...]
    shape: tuple[int, ...]

    @classmethod
    def following(cls, axes: Sequence[int | None], shape: Sequence[int], rank: int) -> "Projection":
        """Each tensor axis follows the index axis that `axes` names, or else is read whole."""
        return cls(
            tuple(tuple(int(axis == column) for column in range(rank)) for axis in axes),
            (0,) * len(axes),
            tuple(size if axis is None else 1 for axis, size in zip(axes, shape, strict=True)),
        )

    @classmethod
    def from_json(cls, data: Any) -> "Projection":
        affine = data["affineMap"]
        matrix = tuple(_integers(row) for row in affine["projection"])
        return cls(matrix, _integers(affine["offset"]), _integers(data["shape"]))

    def to_json(self) -> Any:
        affine = {"projection": [list(row) for row in self.matrix], "offset": list(self.offset)}
        return {"affineMap": affine, "shape": list(self.shape)}

    def accepts(self, index: Range) -> bool:
        return len(self.matrix) == len(self.offset) == len(self.shape) and all(
            len(row) == index.rank for row in self.matrix
        )

    def __call__(self, index: Range) -> Range:
        """The true bounding box of all the boxes that the points of `index` map to."""
        start, end = [], []
        for row, offset, extent in zip(self.matrix, self.offset, self.shape, strict=True):
            first = [weight * low for weight, low in zip(row, index.start, strict=True)]
            last = [weight * (high - 1) for weight, high in zip(row, index.end, strict=True)]
            if index.size:
                start.append(offset + sum(map(min, first, last)))
                end.append(offset + sum(map(max, first, last)) + extent)
            else:
                start.append(offset + sum(first))
                end.append(start[-1])
        return Range(tuple(start), tuple(end))
