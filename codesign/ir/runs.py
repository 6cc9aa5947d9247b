"""Rearrangements as runs: stretches of the result that are stretches of an operand.

A pad, a slice, a concatenation, a transposition, a broadcast and a gather by constant indices
change no element. All that each of them means is where the elements of its result come from, and
that has one form for them all. It counts elements in row-major order, so reshapes do not show in
it, and any chain of rearrangements has the same form again.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce

import numpy as np

from codesign.base.arrays import Array, stretches
from codesign.ir.dtypes import INTEGERS, Spec
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.layout import Broadcast, Concat, Gather, Pad, Slice, Transpose

REARRANGING = Broadcast, Concat, Gather, Pad, Slice, Transpose
FILL = -1  # in place of a source's number
MAX_RUNS = 2**20  # of one kernel; a chain may have four times as many

_OUTSIDE = -(2**50)  # an offset that stays negative, whatever the other axes add to it


@dataclass(frozen=True, eq=False)
class Runs:
    """A tensor of `size` elements. From each `start` on, it is a `source` from its element `first`.

    Where the source is `FILL`, `first` is the value of every element. Equal rearrangements mostly
    share one object, so that caches can go by its identity.
    """

    size: int
    start: Array
    source: Array
    first: Array

    @classmethod
    def joined(cls, size: int, start: Array, source: Array, first: Array) -> "Runs":
        """Return those runs, with any that continues the one before it joined to that."""
        expected = first[:-1] + np.diff(start) * (source[:-1] != FILL)
        is_new = np.append(True, (source[1:] != source[:-1]) | (first[1:] != expected))
        return cls(size, start[is_new], source[is_new], first[is_new])

    @cached_property
    def length(self) -> Array:
        return np.diff(self.start, append=self.size)

    @cached_property
    def fills(self) -> list[int]:
        """The values that it is padded with."""
        return [int(value) for value in np.unique(self.first[self.source == FILL])]

    def __len__(self) -> int:
        return len(self.start)


def sources_of(kernel: Kernel, count: int) -> range:
    """Return the positions of the operands that a rearrangement takes elements from."""
    return range(count if isinstance(kernel, Concat) else 1)


def runs_of(kernel: Kernel, specs: Sequence[Spec], indices: Array | None = None) -> Runs | None:
    """Return a kernel's runs, whose sources are its operands. A gather needs its `indices`.

    Returns None unless it rearranges dense integers, in at most `MAX_RUNS` runs.
    """
    if not isinstance(kernel, REARRANGING) or specs[0].dtype not in INTEGERS:
        return None
    if any(type(spec) is not Spec for spec in specs):
        return None
    if isinstance(kernel, Gather):
        if indices is None or indices.size > MAX_RUNS:
            return None
        return _runs(kernel, tuple(specs), indices.astype(np.int64).tobytes())
    return _runs(kernel, tuple(specs), b"")


@lru_cache(maxsize=2**8)
def _runs(kernel: Kernel, specs: tuple[Spec, ...], indices: bytes) -> Runs | None:
    [result] = kernel.infer(*specs)
    if isinstance(kernel, Concat):
        return _concatenated(kernel.axis, specs)
    if max((1, *result.shape, *specs[0].shape)) > 4 * MAX_RUNS:
        return None
    offsets, unit = _offsets(kernel, specs[0].shape, indices), 1
    # The last axes that are taken whole make one stretch of `unit` elements.
    while offsets and np.array_equal(offsets[-1], np.arange(len(offsets[-1])) * unit):
        unit *= len(offsets.pop())
    *outer, last = offsets or [np.zeros(1, np.int64)]
    goes_on = (np.diff(last) == unit) | ((last[1:] < 0) & (last[:-1] < 0))
    breaks = np.flatnonzero(np.append(True, ~goes_on))
    if (rows := math.prod(map(len, outer))) * len(breaks) > MAX_RUNS:
        return None
    first = reduce(np.add.outer, [*outer, last[breaks]]).ravel()
    start = (np.arange(rows)[:, None] * len(last) + breaks).ravel() * unit
    value = int(kernel.fill) if isinstance(kernel, Pad) else 0
    source = np.where(first < 0, FILL, 0)
    return Runs.joined(result.size, start, source, np.where(first < 0, value, first))


def _offsets(kernel: Kernel, shape: tuple[int, ...], indices: bytes) -> list[Array]:
    """Return, for each axis of the result, what each position adds to the element that it reads."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    own = [np.arange(size) * stride for size, stride in zip(shape, strides, strict=True)]
    if isinstance(kernel, Transpose):
        return [own[axis] for axis in kernel.axes]
    if isinstance(kernel, Slice):
        taken = (np.arange(each.start, each.stop, each.step) for each in kernel.positions())
        return list(map(np.take, own, taken))
    if isinstance(kernel, Pad):
        sides = zip(own, kernel.before, kernel.after, strict=True)
        return [np.pad(axis, widths, constant_values=_OUTSIDE) for axis, *widths in sides]
    if isinstance(kernel, Broadcast):
        missing = [np.zeros(1, np.int64)] * (len(kernel.shape) - len(shape))
        return list(map(np.broadcast_to, missing + own, kernel.shape))
    assert isinstance(kernel, Gather)
    own[kernel.axis] = own[kernel.axis][np.frombuffer(indices, np.int64) % shape[kernel.axis]]
    return own


def _concatenated(axis: int, specs: tuple[Spec, ...]) -> Runs | None:
    rows = math.prod(specs[0].shape[:axis])
    if rows * len(specs) > MAX_RUNS:
        return None
    widths = np.array([spec.size // rows for spec in specs])
    row, source = np.divmod(np.arange(rows * len(specs)), len(specs))
    start = row * widths.sum() + (widths.cumsum() - widths)[source]
    return Runs.joined(rows * int(widths.sum()), start, source, row * widths[source])


@lru_cache(maxsize=2**8)
def composed(outer: Runs, inner: tuple[tuple[Runs | int, tuple[int, ...]], ...]) -> Runs | None:
    """Return the runs of a rearrangement of rearrangements, or None if they are too many.

    For each source of `outer`, `inner` has that tensor's own runs, or its size if it is real. With
    those come the new numbers of their sources.
    """
    is_fill = outer.source == FILL
    parts = [(outer.start[is_fill], outer.source[is_fill], outer.first[is_fill])]
    for number, (runs, numbers) in enumerate(inner):
        runs = Runs(runs, *np.zeros((3, 1), np.int64)) if isinstance(runs, int) else runs
        start, first, length = (
            each[outer.source == number] for each in (outer.start, outer.first, outer.length)
        )
        lowest = runs.start.searchsorted(first, "right") - 1
        counts = runs.start.searchsorted(first + length) - lowest
        if counts.sum() + sum(len(part[0]) for part in parts) > 4 * MAX_RUNS:
            return None
        asker, nth = stretches(counts)
        met = lowest[asker] + nth
        begin = np.maximum(first[asker], runs.start[met])
        skipped = (begin - runs.start[met]) * (runs.source[met] != FILL)
        source = np.take([*numbers, FILL], runs.source[met])
        parts.append((start[asker] + begin - first[asker], source, runs.first[met] + skipped))
    columns = np.concatenate(parts, axis=1)
    return Runs.joined(outer.size, *columns[:, columns[0].argsort()])


@dataclass(frozen=True)
class Arrangement:
    """A tensor as runs of real ones, which are known by the names in `sources`."""

    runs: Runs
    sources: tuple[str, ...]

    @classmethod
    def of(
        cls, runs: Runs, operands: Sequence["Arrangement | str"], sizes: Sequence[int]
    ) -> "Arrangement | None":
        """Return a rearrangement of real or rearranged operands, or None past the limit on runs."""
        named = [each.sources if isinstance(each, Arrangement) else (each,) for each in operands]
        names = list(dict.fromkeys(name for own in named for name in own))
        inner = tuple(
            (each.runs if isinstance(each, Arrangement) else size, tuple(map(names.index, own)))
            for each, size, own in zip(operands, sizes, named, strict=True)
        )
        if (whole := composed(runs, inner)) is None:
            return None
        used, whole = _without_unused(whole)
        return cls(whole, tuple(names[number] for number in used))


@lru_cache(maxsize=2**8)
def _without_unused(runs: Runs) -> tuple[list[int], Runs]:
    """Return the numbers of the sources that some run reads, and the runs with those renumbered."""
    used = np.unique(runs.source[runs.source != FILL])
    source = np.where(runs.source == FILL, FILL, used.searchsorted(runs.source))
    return used.tolist(), Runs(runs.size, runs.start, source, runs.first)
