"""Kernels that move elements and change none."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from codesign.base.arrays import Array
from codesign.ir.dtypes import INTEGERS, Spec
from codesign.ir.geometry import Projection, Range
from codesign.ir.kernels.base import (
    Kernel,
    broadcast,
    broadcasting,
    check_integers,
    check_value,
    require,
)


@dataclass(frozen=True)
class Reshape(Kernel):
    NAME = "cd:reshape"

    shape: tuple[int, ...]

    def infer(self, *operands: Spec) -> list[Spec]:
        [x] = operands
        check_integers("shape", self.shape, 1)
        result = Spec(self.shape, x.dtype)
        require(result.size == x.size, f"cannot reshape {x} to {result}")
        return [result]

    def evaluate(self, *operands: Array) -> list[Array]:
        return [operands[0].reshape(self.shape)]

    def is_view(self, *operands: Spec) -> bool:
        return True


@dataclass(frozen=True)
class Transpose(Kernel):
    """Axis `i` of the result is axis `axes[i]` of `x`."""

    NAME = "cd:transpose"

    axes: tuple[int, ...]

    def infer(self, *operands: Spec) -> list[Spec]:
        [x] = operands
        check_integers("axes", self.axes, 0)
        permutes = sorted(self.axes) == list(range(len(x.shape)))
        require(permutes, f"{list(self.axes)} is not an order of the axes of {x}")
        return [Spec(tuple(x.shape[axis] for axis in self.axes), x.dtype)]

    def evaluate(self, *operands: Array) -> list[Array]:
        return [operands[0].transpose(self.axes)]

    def projections(self, *operands: Spec) -> list[Projection]:
        rank = len(self.axes)
        followed = [self.axes.index(axis) for axis in range(rank)]
        return [Projection.following(followed, operands[0].shape, rank)]

    def is_view(self, *operands: Spec) -> bool:
        moved = [axis for axis in self.axes if operands[0].shape[axis] > 1]
        return moved == sorted(moved)


@dataclass(frozen=True)
class Slice(Kernel):
    """The box from `start` to `end`, counted from the operand's first element.

    `steps` takes only every so many elements of it; from its end where negative.
    """

    NAME = "cd:slice"

    start: tuple[int, ...]
    end: tuple[int, ...]
    steps: tuple[int, ...] = ()

    @classmethod
    def of(cls, part: Range, whole: Range) -> "Slice":
        """Return the kernel that cuts the box `part` from a tensor that spans `whole`."""
        return cls(Range(whole.start, part.start).shape, Range(whole.start, part.end).shape)

    @classmethod
    def taking(cls, positions: Sequence[range]) -> "Slice":
        """The inverse of `positions`."""
        require(all(positions), "its result is empty")
        start = tuple(min(taken[0], taken[-1]) for taken in positions)
        end = tuple(max(taken[0], taken[-1]) + 1 for taken in positions)
        steps = tuple(taken.step for taken in positions)
        return cls(start, end, steps if set(steps) - {1} else ())

    def infer(self, *operands: Spec) -> list[Spec]:
        [x] = operands
        check_integers("start", self.start, 0, len(x.shape))
        check_integers("end", self.end, 1, len(x.shape))
        box = Range(self.start, self.end)
        inside = Range.of(x.shape).contains(box) and all(size > 0 for size in box.shape)
        require(inside, f"{box} is empty or not within {x}")
        check_integers("steps", self.steps, -(2**31), len(self.steps) and box.rank)
        require(0 not in self.steps, "a step may not be 0")
        return [Spec(tuple(map(len, self.positions())), x.dtype)]

    def positions(self) -> list[range]:
        """The positions that it takes along each axis."""
        steps = self.steps or (1,) * len(self.start)
        return [range(a, b)[::step] for a, b, step in zip(self.start, self.end, steps, strict=True)]

    def evaluate(self, *operands: Array) -> list[Array]:
        box = operands[0][tuple(map(slice, self.start, self.end))]
        return [box[tuple(slice(None, None, step) for step in self.steps)]]


@dataclass(frozen=True)
class Pad(Kernel):
    """`x` with `value` put `before` and `after` it on each axis.

    JSON has only finite numbers, so the other floats are the strings "inf", "-inf" and "nan".
    """

    NAME = "cd:pad"

    before: tuple[int, ...]
    after: tuple[int, ...]
    value: float | str = 0

    @classmethod
    def filled(cls, before: tuple[int, ...], after: tuple[int, ...], value: float) -> "Pad":
        """Return the kernel that pads with `value`, which need not be finite."""
        return cls(before, after, value if math.isfinite(value) else str(value))

    @property
    def fill(self) -> float:
        """The value as a number."""
        return float(self.value) if isinstance(self.value, str) else self.value

    def infer(self, *operands: Spec) -> list[Spec]:
        [x] = operands
        check_integers("before", self.before, 0, len(x.shape))
        check_integers("after", self.after, 0, len(x.shape))
        if x.dtype != "float32" or self.value not in ("inf", "-inf", "nan"):
            check_value("value", self.value, x.dtype)
        require(bool(x.shape), "cannot pad a scalar")
        return [Spec(tuple(map(sum, zip(self.before, x.shape, self.after, strict=True))), x.dtype)]

    def evaluate(self, *operands: Array) -> list[Array]:
        widths = list(zip(self.before, self.after, strict=True))
        return [np.pad(operands[0], widths, constant_values=self.fill)]


@dataclass(frozen=True)
class Concat(Kernel):
    NAME = "cd:concat"
    OPERANDS = ("tensors",)
    VARIADIC = True

    axis: int

    def infer(self, *operands: Spec) -> list[Spec]:
        first = operands[0]
        known = type(self.axis) is int and 0 <= self.axis < len(first.shape)
        require(known, f"{first} has no axis {self.axis!r}")
        total = 0
        for other in operands:
            alike = len(other.shape) == len(first.shape) and (
                self._resized(other, 0) == self._resized(first, 0)
            )
            require(alike, f"cannot join {first} and {other} along axis {self.axis}")
            total += other.shape[self.axis]
        return [self._resized(first, total)]

    def _resized(self, spec: Spec, size: int) -> Spec:
        return Spec((*spec.shape[: self.axis], size, *spec.shape[self.axis + 1 :]), spec.dtype)

    def evaluate(self, *operands: Array) -> list[Array]:
        return [np.concatenate(operands, self.axis)]


@dataclass(frozen=True)
class Split(Kernel):
    """The last axis cut into several results. It ends a product that merges several others."""

    NAME = "cd:split"

    sizes: tuple[int, ...]

    def infer(self, *operands: Spec) -> list[Spec]:
        [x] = operands
        check_integers("sizes", self.sizes, 1)
        require(bool(x.shape) and sum(self.sizes) == x.cols, f"cannot split {x} as {self.sizes}")
        return [Spec((*x.shape[:-1], size), x.dtype) for size in self.sizes]

    def evaluate(self, *operands: Array) -> list[Array]:
        return np.split(operands[0], list(accumulate(self.sizes[:-1])), axis=-1)

    def slices(self, x: Spec) -> list[Kernel]:
        """A kernel for each result."""
        edges = pairwise(accumulate(self.sizes, initial=0))
        return [Slice.taking([*map(range, x.shape[:-1]), range(*ends)]) for ends in edges]


@dataclass(frozen=True)
class Gather(Kernel):
    """The slices of `x` along `axis` that `indices` names, modulo the axis's size."""

    NAME = "cd:gather"
    OPERANDS = ("x", "indices")

    axis: int

    def infer(self, *operands: Spec) -> list[Spec]:
        x, indices = operands
        known = type(self.axis) is int and 0 <= self.axis < len(x.shape)
        require(known, f"{x} has no axis {self.axis!r}")
        require(indices.dtype in INTEGERS, f"indices must be integers, not {indices}")
        return [Spec((*x.shape[: self.axis], *indices.shape, *x.shape[self.axis + 1 :]), x.dtype)]

    def evaluate(self, *operands: Array) -> list[Array]:
        x, indices = operands
        return [np.take(x, indices.astype(np.int64) % x.shape[self.axis], self.axis)]


@dataclass(frozen=True)
class Broadcast(Kernel):
    """`x` repeated to `shape`, as in NumPy."""

    NAME = "cd:broadcast"

    shape: tuple[int, ...]

    def infer(self, *operands: Spec) -> list[Spec]:
        [x] = operands
        check_integers("shape", self.shape, 1)
        result = Spec(self.shape, x.dtype)
        require(broadcast("broadcast", x, result) == result, f"cannot broadcast {x} to {result}")
        return [result]

    def evaluate(self, *operands: Array) -> list[Array]:
        return [np.broadcast_to(operands[0], self.shape)]

    def projections(self, *operands: Spec) -> list[Projection]:
        return broadcasting(operands, self.shape)
