"""A template metakernel: it checks a kernel's arguments, infers its results, and signs it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from codesign.base.errors import InputError, check_choice, located
from codesign.ir.dtypes import DTYPES, MAX_RANK, PORT_DTYPES, Spec
from codesign.ir.geometry import Projection, Range
from codesign.ir.templates.expressions import (
    Bindings,
    Expression,
    Items,
    Run,
    Symbol,
    sizes_of,
    value_of,
)
from codesign.ir.templates.patterns import Arguments, Pattern, run_name

# The symbol that an axis is named by, and its place if that is a run's.
_Label: TypeAlias = tuple[str, int] | None


class Ipf(NamedTuple):
    """An index projection. `map` is a diagonal, or a matrix as a list of rows."""

    map: Items
    shape: Items
    offset: Items | None = None


class Summed(NamedTuple):
    """The axes that a kernel sums over, by symbol, and the optional inputs that it adds once."""

    axes: tuple[str, ...] = ()
    once: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Template:
    name: str
    arguments: Arguments
    index: Items
    outputs: tuple[Pattern, ...]
    ipfs: Mapping[str, Ipf]  # by the name of an input or an output
    summed: Summed
    bodies: Mapping[str, Expression]  # by output

    def bind(self, inputs: Mapping[str, Sequence[Spec]], params: Bindings) -> Bindings:
        bound = self.arguments.bind(inputs, params)
        with located(f"the index of {self.name}"):
            return {**bound, "index": sizes_of(self.index, bound)}

    def result(self, output: Pattern, bound: Bindings) -> Spec:
        spec = Spec(sizes_of(output.shape, bound), value_of(output.dtype, bound))
        check_choice("dtype", spec.dtype, (*DTYPES, *PORT_DTYPES))
        if len(spec.shape) > MAX_RANK:
            raise InputError(f"{output.name} is over the limit of {MAX_RANK} axes")
        return spec

    def projection(self, pattern: Pattern, shape: tuple[int, ...], bound: Bindings) -> Projection:
        """Where the template gives none, an axis follows the index axis of its name."""
        index = bound["index"]
        if pattern.name not in self.ipfs:
            own, named = self._labels(pattern, shape, bound), _labels(self.index, bound)
            axes = [named.index(a) if a and a in named else None for a in own]
            axes = list(range(len(own))) if own == named else axes  # a name may come twice
            followed = [
                axis if axis is not None and index[axis] == size else None
                for axis, size in zip(axes, shape, strict=True)
            ]
            return Projection.following(followed, shape, len(index))
        projection = _given(self.ipfs[pattern.name], pattern, shape, bound)
        whole = Range.of(index)
        if not projection.accepts(whole) or len(projection.shape) != len(shape):
            raise InputError(f"the ipf of {pattern.name} does not fit {list(shape)} and {whole}")
        if whole.size and (reached := projection(whole)) != Range.of(shape):
            raise InputError(f"the ipf of {pattern.name} reaches {reached}, not {Range.of(shape)}")
        return projection

    def axis_named(
        self, symbol: str, pattern: Pattern, shape: tuple[int, ...], bound: Bindings
    ) -> int | None:
        labels = self._labels(pattern, shape, bound)
        return labels.index((symbol, 0)) if (symbol, 0) in labels else None

    def _labels(self, pattern: Pattern, shape: tuple[int, ...], bound: Bindings) -> list[_Label]:
        items = self.index if pattern.shape == WHOLE_INDEX else pattern.shape
        labels = _labels(items, bound, len(shape))
        return labels[len(labels) - len(shape) :]  # a broadcast input may have fewer axes


WHOLE_INDEX = Items((Run(Symbol("index")),))


def _labels(pattern: Items, bound: Bindings, rank: int = 0) -> list[_Label]:
    """`rank` gives the length of a bare `...`."""
    parts: list[list[_Label]] = []
    for position, item in enumerate(pattern.items):
        name = item.name if isinstance(item, Symbol) else run_name(item)
        count = 0 if item == Run(None) else len(value_of(Items((item,)), bound))
        parts.append([(name or f"{item}@{position}", place) for place in range(count)])
    if Run(None) in pattern.items:
        parts[pattern.items.index(Run(None))] = [None] * (rank - sum(map(len, parts)))
    return [label for part in parts for label in part]


def _per_axis(items: Items, rank: int, bound: Bindings, filler: int = 1) -> tuple[int, ...]:
    """A leading `...` stands for as many `filler`s as are missing."""
    elided = items.items[:1] == (Run(None),)
    given = sizes_of(Items(items.items[elided:]), bound, -math.inf)
    # A list may be as long as the index, though the tensor has only its last axes.
    surplus = len(given) - rank if len(given) == len(bound["index"]) else 0
    return (filler,) * (rank - len(given)) * elided + given[max(surplus, 0) :]


def _given(ipf: Ipf, pattern: Pattern, shape: tuple[int, ...], bound: Bindings) -> Projection:
    rank, index = len(shape), bound["index"]
    if any(isinstance(row, Items) for row in ipf.map.items):
        matrix = [sizes_of(row, bound, -math.inf) for row in ipf.map.items]
    else:
        # Axes pair off from the last, unless the tensor has more of them than the index.
        first = max(len(index) - rank, 0)
        matrix = [
            tuple(weight * (column == axis) for column in range(len(index)))
            for axis, weight in enumerate(_per_axis(ipf.map, rank, bound), first)
        ]
    if pattern.broadcast:
        rows = zip(matrix, shape, strict=False)
        matrix = [tuple(weight * (size > 1) for weight in row) for row, size in rows]
    offset = _per_axis(ipf.offset, rank, bound, 0) if ipf.offset else (0,) * rank
    return Projection(tuple(matrix), offset, _per_axis(ipf.shape, rank, bound))
