"""Boxes of integer points, and the affine maps that take an index box to a tensor box."""

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple


def _integers(values: Iterable[Any]) -> tuple[int, ...]:
    return tuple(map(int, values))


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
        return tuple(map(operator.sub, self.end, self.start))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def contains(self, other: "Range") -> bool:
        return (
            self.rank == other.rank
            and all(map(operator.le, self.start, other.start))
            and all(map(operator.le, other.end, self.end))
        )

    def clipped(self, within: "Range") -> "Range":
        """The part of it that is `within`, which may be empty."""
        start = tuple(map(max, self.start, within.start))
        return Range(start, tuple(map(max, start, map(min, self.end, within.end))))

    def along(self, axis: int, start: int, end: int) -> "Range":
        """The same box, but from `start` to `end` on one axis."""
        return Range(
            (*self.start[:axis], start, *self.start[axis + 1 :]),
            (*self.end[:axis], end, *self.end[axis + 1 :]),
        )

    def slices(self, within: "Range") -> tuple[slice, ...]:
        """This box as a NumPy index into an array that holds `within`."""
        axes = zip(self.start, self.end, within.start, strict=True)
        return tuple(slice(low - origin, high - origin) for low, high, origin in axes)

    def __str__(self) -> str:
        axes = zip(self.start, self.end, strict=False)
        return f"zr[{', '.join(f'{low}:{high}' for low, high in axes)}]"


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

    def moved(self, by: Sequence[int]) -> "Projection":
        return Projection(self.matrix, tuple(map(operator.add, self.offset, by)), self.shape)

    def narrowed(self, axis: int, low: int, high: int) -> "Projection":
        """Each point's box is only from `low` to `high` of what it was, on one axis."""
        moved = self.moved([low * (each == axis) for each in range(len(self.shape))])
        return replace(moved, shape=(*self.shape[:axis], high - low, *self.shape[axis + 1 :]))

    def accepts(self, index: Range) -> bool:
        return len(self.matrix) == len(self.offset) == len(self.shape) and all(
            len(row) == index.rank for row in self.matrix
        )

    def __call__(self, index: Range) -> Range:
        """The true bounding box of all the boxes that the points of `index` map to."""
        start, end, filled = [], [], index.size > 0
        for row, low, extent in zip(self.matrix, self.offset, self.shape, strict=True):
            high = low + extent
            for weight, first, stop in zip(row, index.start, index.end, strict=True):
                if weight:
                    near, far = weight * first, weight * (stop - 1 if filled else first)
                    low, high = low + min(near, far), high + max(near, far)
            start.append(low)
            end.append(high if filled else low)
        return Range(tuple(start), tuple(end))


class Signature(NamedTuple):
    """The shape of a kernel's index, and a projection for each operand and each result."""

    shape: tuple[int, ...]
    inputs: Sequence[Projection]
    outputs: Sequence[Projection]
