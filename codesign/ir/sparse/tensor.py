"""Tensors that are stored level by level, each level dense or compressed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError, unknown
from codesign.base.files import digest
from codesign.base.numbers import round_up
from codesign.ir.dtypes import Spec

DENSE, COMPRESSED = "d", "c"
MAX_SIZE = 2**31 - 1  # of an axis
MAX_STORED = 2**29  # positions of one level
VALUES = "values"

_ALIGNMENT = 128  # no bus is wider
_OF_MATRICES = {"csr": ("dc", 0), "csc": ("dc", 1), "dcsr": ("cc", 0), "dcsc": ("cc", 1)}


class Format(NamedTuple):
    """Each level's kind, outermost first, and the axis that it stores."""

    levels: str
    axes: tuple[int, ...]

    @classmethod
    def dense(cls, rank: int) -> "Format":
        return cls(DENSE * rank, tuple(range(rank)))

    @classmethod
    def named(cls, name: object, rank: int) -> "Format":
        if name in ("dense", "csf"):
            name = (DENSE if name == "dense" else COMPRESSED) * rank
        if not isinstance(name, str) or not (name in _OF_MATRICES or set(name) <= {*"dc"}):
            known = unknown("format", name, ("dense", "csf", *_OF_MATRICES))
            raise InputError(f"{known}; or d or c for each axis")
        levels, first = _OF_MATRICES.get(name, (name, 0))
        if len(levels) != rank:
            raise InputError(f"the format {name!r} is for {len(levels)} axes, not {rank}")
        return cls(levels, (1, 0) if first else tuple(range(rank)))

    def check(self, rank: int) -> None:
        kinds = isinstance(self.levels, str) and set(self.levels) <= {DENSE, COMPRESSED}
        numbers = isinstance(self.axes, tuple) and all(type(axis) is int for axis in self.axes)
        if not (
            kinds and numbers and len(self.levels) == rank and sorted(self.axes) == [*range(rank)]
        ):
            raise InputError(f"its format must give each of its {rank} axes one level, d or c")

    @property
    def is_dense(self) -> bool:
        return COMPRESSED not in self.levels

    def __str__(self) -> str:
        names = (name for name in ("dense", *_OF_MATRICES, "csf") if self._is_named(name))
        return next(names, f"{self.levels} on axes {','.join(map(str, self.axes))}")

    def _is_named(self, name: str) -> bool:
        rank = len(self.levels)
        return (rank == 2 or name not in _OF_MATRICES) and self == Format.named(name, rank)


class Level(NamedTuple):
    """The parent at position `p` has the coordinates `crd[pos[p] : pos[p + 1]]`, which rise."""

    pos: Array
    crd: Array


class Pattern:
    """Where a tensor has entries. `levels` has the compressed ones, by depth."""

    def __init__(self, shape: tuple[int, ...], format: Format, levels: dict[int, Level]) -> None:
        self.shape, self.format, self.levels = shape, format, levels

    @classmethod
    def of(
        cls, shape: tuple[int, ...], format: Format, coordinates: Sequence[Array]
    ) -> tuple["Pattern", Array]:
        """With each entry's position. The entries may come in any order, and more than once."""
        positions, count, levels = np.zeros(len(coordinates[0]), np.int64), 1, {}
        for depth, (kind, axis) in enumerate(zip(*format, strict=True)):
            parents, keys = positions, positions * shape[axis] + coordinates[axis]
            if kind == DENSE:
                positions, count = keys, count * shape[axis]
            else:
                firsts, positions = distinct(keys)
                pos = np.zeros(count + 1, np.int32)
                np.cumsum(np.bincount(parents[firsts], minlength=count), out=pos[1:])
                levels[depth] = Level(pos, coordinates[axis][firsts].astype(np.int32))
                count = len(firsts)
            if count > MAX_STORED:
                raise InputError(
                    f"as {format} it stores {count:,} positions; the limit is {MAX_STORED:,}"
                )
        return cls(shape, format, levels), positions

    @property
    def sizes(self) -> list[int]:
        """By level."""
        return [self.shape[axis] for axis in self.format.axes]

    @cached_property
    def counts(self) -> list[int]:
        """The positions of each level."""
        counts = [1]
        for depth, size in enumerate(self.sizes):
            counts.append(
                len(self.levels[depth].crd) if depth in self.levels else counts[-1] * size
            )
        return counts[1:]

    @property
    def expected(self) -> Sequence[float]:
        """`counts`, or an estimate where those would take work."""
        return self.counts

    @cached_property
    def key(self) -> str:
        arrays = (array.tobytes() for level in self.levels.values() for array in level)
        return digest(repr((self.shape, self.format)), *arrays)

    def coordinates(self) -> list[Array]:
        """Of each stored position, by axis."""
        columns: list[Array] = []
        for depth, size in enumerate(self.sizes):
            if level := self.levels.get(depth):
                children, own = np.diff(level.pos), level.crd
            else:
                children, own = np.array(size), np.arange(self.counts[depth]) % size
            columns = [*(np.repeat(column, children) for column in columns), own]
        return [columns[depth] for depth in np.argsort(self.format.axes)]

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Pattern) and self.key == other.key)

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return f"<{self.format} {self.key[:16]}>"


class Derived(Pattern):
    """That of a result, with about so many `entries`. It is worked out when it is needed."""

    def __init__(
        self,
        shape: tuple[int, ...],
        format: Format,
        key: str,
        entries: float,
        make: Callable[[], Pattern],
    ) -> None:
        self.shape, self.format, self.key = shape, format, key
        self._entries, self._make = entries, make

    @cached_property
    def levels(self) -> dict[int, Level]:  # type: ignore[override]
        return self._make().levels

    @cached_property
    def expected(self) -> Sequence[float]:
        counts = [1.0]
        for kind, size in zip(self.format.levels, self.sizes, strict=True):
            counts.append(min(counts[-1] * size, math.inf if kind == DENSE else self._entries))
        return counts[1:]


def distinct(keys: Array) -> tuple[Array, Array]:
    """Where each distinct key first is, by rising key; and the rank of every key among those."""
    if np.any(keys[1:] < keys[:-1]):
        return np.unique(keys, return_index=True, return_inverse=True)[1:]
    new = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=new[1:])
    return np.flatnonzero(new), np.cumsum(new) - 1


class Part(NamedTuple):
    """One of a tensor's arrays in a memory image."""

    offset: int
    length: int
    dtype: str

    @property
    def item(self) -> int:
        return np.dtype(self.dtype).itemsize


def coordinate_type(size: int) -> str:
    return "uint16" if size <= 2**16 else "int32"


@dataclass(frozen=True)
class SparseSpec(Spec):
    pattern: Pattern

    @cached_property
    def parts(self) -> dict[str, Part]:
        """`pos` and `crd` with the depth of each compressed level, and then `values`."""
        pattern, arrays = self.pattern, {}
        for depth, (pos, crd) in pattern.levels.items():
            arrays[f"pos{depth}"] = len(pos), "int32"
            arrays[f"crd{depth}"] = len(crd), coordinate_type(pattern.sizes[depth])
        parts, offset = {}, 0
        for name, (count, dtype) in (arrays | {VALUES: (pattern.counts[-1], self.dtype)}).items():
            parts[name] = Part(offset, count, dtype)
            offset += round_up(count * parts[name].item, _ALIGNMENT)
        return parts

    @cached_property
    def bytes(self) -> int:
        last = self.parts[VALUES]
        return last.offset + last.length * last.item

    def __str__(self) -> str:
        return f"{super().__str__()} as {self.pattern.format}"


def format_of(spec: Spec) -> Format:
    return spec.pattern.format if isinstance(spec, SparseSpec) else Format.dense(len(spec.shape))


def pattern_of(spec: Spec) -> Pattern:
    return (
        spec.pattern if isinstance(spec, SparseSpec) else Pattern(spec.shape, format_of(spec), {})
    )


def parts_of(spec: Spec) -> dict[str, Part]:
    return spec.parts if isinstance(spec, SparseSpec) else {VALUES: Part(0, spec.size, spec.dtype)}


def form_of(spec: Spec) -> tuple[Any, ...]:
    """All of it but where its entries are."""
    return spec.shape, spec.dtype, format_of(spec)


@dataclass(frozen=True, eq=False)
class Sparse:
    """A tensor with a compressed level. An entry may be zero."""

    pattern: Pattern
    values: Array

    @classmethod
    def of(
        cls, shape: tuple[int, ...], format: Format, coordinates: Sequence[Array], values: Array
    ) -> "Sparse":
        """Entries in one place add up."""
        pattern, positions = Pattern.of(shape, format, coordinates)
        stored = np.zeros(pattern.counts[-1], values.dtype)
        np.add.at(stored, positions, values)
        return cls(pattern, stored)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pattern.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def spec(self) -> SparseSpec:
        return SparseSpec(self.shape, self.dtype.name, self.pattern)

    @property
    def arrays(self) -> dict[str, Array]:
        """By the names of its spec's parts."""
        levels = self.pattern.levels.items()
        own = {
            f"{name}{depth}": a for depth, level in levels for name, a in level._asdict().items()
        }
        return own | {VALUES: self.values}

    def tobytes(self) -> bytes:
        """As it lies in a memory image."""
        whole, arrays = bytearray((spec := self.spec).bytes), self.arrays
        for name, part in spec.parts.items():
            np.frombuffer(whole, part.dtype, part.length, part.offset)[:] = arrays[name]
        return bytes(whole)


def values_of(tensor: Any) -> Array:
    return tensor.values if isinstance(tensor, Sparse) else np.asarray(tensor)


def blank(spec: Spec) -> Any:
    """With zeros for its values."""
    if isinstance(spec, SparseSpec):
        return Sparse(spec.pattern, np.zeros(spec.pattern.counts[-1], spec.dtype))
    return np.broadcast_to(np.zeros((), spec.dtype), spec.shape)


def unpacked(content: Any, spec: Spec, offset: int = 0) -> Any:
    """A tensor in a memory image. A compressed one is a copy, and is not checked."""
    arrays = {
        name: np.frombuffer(content, part.dtype, part.length, offset + part.offset)
        for name, part in parts_of(spec).items()
    }
    if not isinstance(spec, SparseSpec):
        return arrays[VALUES].reshape(spec.shape)
    return assembled(spec.shape, spec.pattern.format, {k: a.copy() for k, a in arrays.items()})


def assembled(shape: tuple[int, ...], format: Format, arrays: dict[str, Array]) -> Sparse:
    levels = {
        depth: Level(
            *(arrays[f"{name}{depth}"].astype(np.int32, copy=False) for name in Level._fields)
        )
        for depth, kind in enumerate(format.levels)
        if kind == COMPRESSED
    }
    return Sparse(Pattern(shape, format, levels), arrays[VALUES])
