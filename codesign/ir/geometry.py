"""Boxes of integer points, and the affine maps that take an index box to a tensor box."""

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple


def _integers(values: Iterable[Any]) -> tuple[int, ...]:
    return tuple(map(int, values))


class Range(NamedTuple):
    """A half-open box. Coordinates may be negative; rank 0 is one point."""

    start: tuple[int, ...]
    end: tuple[int, ...]

    @classmethod
    def of(cls, shape: Sequence[int]) -> "Range":
        return cls((0,) * len(shape), tuple(shape))

    @classmethod
    def bounding(cls, ranges: Sequence["Range"]) -> "Range":
        if len(ranges) == 1:
            return ranges[0]
        starts = zip(*(member.start for member in ranges), strict=True)
        ends = zip(*(member.end for member in ranges), strict=True)
        return cls(tuple(map(min, starts)), tuple(map(max, ends)))

    @classmethod
    def from_json(cls, data: Any) -> "Range":
        return _range(tuple(data["start"]), tuple(data["end"]))

    def to_json(self) -> Any:
        return {"start": list(self.start), "end": list(self.end)}

    @property
    def rank(self) -> int:
        return len(self.start)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(operator.sub, self.end, self.start))

    @property
    def size(self) -> int:
        return math.prod(map(operator.sub, self.end, self.start))

    def contains(self, other: "Range") -> bool:
        return self == other or (
            len(self.start) == len(other.start)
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


# A graph names few different boxes and projections, each many times.
@lru_cache(maxsize=2**12)
def _range(start: tuple[Any, ...], end: tuple[Any, ...]) -> Range:
    return Range(_integers(start), _integers(end))


@lru_cache(maxsize=2**12)
def _projection(matrix: Any, offset: Any, shape: Any) -> "Projection":
    return Projection(tuple(map(_integers, matrix)), _integers(offset), _integers(shape))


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
        matrix = tuple(map(tuple, affine["projection"]))
        return _projection(matrix, tuple(affine["offset"]), tuple(data["shape"]))

    def to_json(self) -> Any:
        affine = {"projection": [list(row) for row in self.matrix], "offset": list(self.offset)}
        return {"affineMap": affine, "shape": list(self.shape)}

    def moved(self, by: Sequence[int]) -> "Projection":
        return Projection(self.matrix, tuple(map(operator.add, self.offset, by)), self.shape)

    def narrowed(self, axis: int, low: int, high: int) -> "Projection":
        """Each point's box is only from `low` to `high` of what it was, on one axis."""
        moved = self.moved([low * (each == axis) for each in range(len(self.shape))])
        return replace(moved, shape=(*self.shape[:axis], high - low, *self.shape[axis + 1 :]))

    @cached_property
    def _ranks(self) -> set[int]:
        """The lengths of its rows; -1 among them if its parts differ in length."""
        alike = len(self.matrix) == len(self.offset) == len(self.shape)
        return {*map(len, self.matrix), *(() if alike else [-1])}

    @cached_property
    def _terms(self) -> list[tuple[int, int, int]]:
        rows = enumerate(self.matrix)
        return [(axis, by, weight) for axis, row in rows for by, weight in enumerate(row) if weight]

    def accepts(self, index: Range) -> bool:
        return self._ranks <= {len(index.start)}

    def __call__(self, index: Range) -> Range:
        """The true bounding box of all the boxes that the points of `index` map to."""
        first, stop = index
        low, high = list(self.offset), list(map(operator.add, self.offset, self.shape))
        if not all(map(operator.lt, first, stop)):
            for axis, by, weight in self._terms:
                low[axis] += weight * first[by]
            return Range(tuple(low), tuple(low))
        for axis, by, weight in self._terms:
            low[axis] += weight * (first[by] if weight > 0 else stop[by] - 1)
            high[axis] += weight * (stop[by] - 1 if weight > 0 else first[by])
        return Range(tuple(low), tuple(high))


class Signature(NamedTuple):
    """The shape of a kernel's index, and a projection for each operand and each result."""

    shape: tuple[int, ...]
    inputs: Sequence[Projection]
    outputs: Sequence[Projection]
