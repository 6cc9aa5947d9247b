"""A statement under one order of its indices, and an estimate of the work that it then takes."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from codesign.ir.sparse.tensor import COMPRESSED, Format, Pattern
from codesign.ir.sparse.terms import (
    Access,
    Add,
    Contraction,
    Map,
    Number,
    Product,
    Statement,
    Term,
    children,
    contraction,
    free,
    mentioned,
    product,
    with_children,
)

# Sorting a term into a compressed result takes about as long as so many steps.
_SORTING_STEPS = 4


class Nest(NamedTuple):
    """In each trip of `loops`, `body` is added to an element of the result. Each sum in it has one
    index, and holds only the factors that have that index."""

    result: Access
    loops: tuple[str, ...]
    body: Term

    @property
    def statement(self) -> Statement:
        summed = [index for index in self.loops if index not in self.result.indices]
        return Statement(self.result, contraction(summed, self.body))

    def paths(self) -> Iterator[tuple[Access, tuple[str, ...]]]:
        """Each access, with the loops around it."""

        def walk(term: Term, path: tuple[str, ...]) -> Iterator[tuple[Access, tuple[str, ...]]]:
            if isinstance(term, Access):
                yield term, path
            for child in children(term):
                yield from walk(
                    child, path + (term.indices if isinstance(term, Contraction) else ())
                )

        return walk(self.body, self.loops)


def nested(statement: Statement, order: Sequence[str]) -> Nest:
    """A sum around the whole body may take turns with the result's indices. Others go inside."""
    kept, (summed, _) = statement.result.indices, _flat(statement.body)
    last = max(map(order.index, kept), default=-1)
    loops = tuple(index for index in order[: last + 1] if index in (*kept, *summed))
    return Nest(statement.result, loops, _pushed(statement.body, order, loops))


def _flat(term: Term) -> tuple[list[str], list[Term]]:
    """As one sum of one product."""
    if isinstance(term, Contraction):
        summed, factors = _flat(term.of)
        return [*term.indices, *summed], factors
    if not isinstance(term, Product):
        return [], [term]
    summed, factors = [], []
    for position, part in enumerate(term.parts):
        own, inner = _flat(part)
        others = Product(term.parts[:position] + term.parts[position + 1 :])
        clashes = not {*own}.isdisjoint(mentioned(others))
        summed = summed + ([] if clashes else own)
        factors = factors + ([part] if clashes else inner)
    return summed, factors


def _pushed(term: Term, order: Sequence[str], outer: Collection[str] = ()) -> Term:
    if not isinstance(term, Product | Contraction):
        return with_children(term, lambda child: _pushed(child, order))
    summed, factors = _flat(term)
    factors = [_pushed(factor, order) for factor in factors]
    for index in (index for index in order[::-1] if index in summed and index not in outer):
        inside = [factor for factor in factors if index in free(factor)]
        factors = [factor for factor in factors if index not in free(factor)]
        factors.append(Contraction((index,), product(inside)))
    return product(factors)


def by_level(access: Access, format: Format) -> list[str]:
    return [access.indices[axis] for axis in format.axes]


def reached(indices: Sequence[str], bound: Collection[str]) -> int:
    """How many levels, from the first, have their coordinates."""
    return next((n for n, index in enumerate(indices) if index not in bound), len(indices))


def is_scanned(access: Access, format: Format, path: Sequence[str]) -> bool:
    """Whether the loops meet each compressed level in turn, so that none must be searched."""
    indices = by_level(access, format)
    return all(
        reached(indices, path[: path.index(index)]) == depth
        for depth, index in enumerate(indices)
        if format.levels[depth] == COMPRESSED
    )


class Work(NamedTuple):
    steps: float  # of all loops
    dense_steps: float  # those of innermost loops that meet no compressed level
    macs: float
    entries: float  # that the result gets


class Estimator:
    """It takes entries to lie independently, and so is exact for one compressed factor."""

    def __init__(self, patterns: Mapping[str, Pattern], sizes: Mapping[str, int]) -> None:
        self._patterns, self._sizes = patterns, sizes

    def work(self, nest: Nest, format: Format) -> Work:
        self._steps = self._dense_steps = self._macs = 0.0
        terms = self._loops(nest.body, (), nest.loops, 1.0)
        summed = [index for index in nest.loops if index not in nest.result.indices]
        whole = Contraction(tuple(summed), nest.body)
        entries = self._space(nest.result.indices) * self._chance(whole)
        if not format.is_dense:
            in_order = list(nest.loops) == by_level(nest.result, format)
            self._steps += terms * (1 if in_order else _SORTING_STEPS)
        elif nest.loops[:1] and summed:
            self._steps += self._space(nest.result.indices)
        return Work(self._steps, self._dense_steps, self._macs, entries)

    def _loops(
        self, term: Term, bound: tuple[str, ...], loops: Sequence[str], visits: float
    ) -> float:
        """Adds the work of those loops around a term, and gives how often they reach it."""
        steps, share = 0.0, 1.0
        for index in loops:
            share, inner = self._tried(term, bound, index), (*bound, index)
            steps = visits * self._sizes[index] * share
            self._steps += steps
            likely = self._chance(term, inner) / (self._chance(term, bound) or 1)
            visits, bound = visits * self._sizes[index] * likely, inner
        before = self._steps
        self._inside(term, bound, visits)
        self._dense_steps += steps * (share == 1 and before == self._steps)
        return visits

    def _inside(self, term: Term, bound: tuple[str, ...], visits: float) -> None:
        if isinstance(term, Contraction):
            self._loops(term.of, bound, term.indices, visits)
            return
        if isinstance(term, Product):
            self._macs += visits * max(sum(not isinstance(p, Number) for p in term.parts) - 1, 0)
        for child in children(term):
            share = self._chance(child, bound) / (self._chance(term, bound) or 1)
            self._inside(child, bound, visits * min(share, 1))

    def _space(self, indices: Sequence[str]) -> float:
        return math.prod(float(self._sizes[index]) for index in indices)

    def _filled(self, access: Access, levels: int) -> float:
        pattern = self._patterns[access.tensor]
        space = math.prod(map(float, pattern.sizes[:levels]))
        return pattern.expected[levels - 1] / space if levels else 1.0

    def _levels(self, access: Access) -> list[str]:
        return by_level(access, self._patterns[access.tensor].format)

    def _chance(self, term: Term, bound: Collection[str] | None = None) -> float:
        """That loops find some of it at those coordinates; without them, that it has an entry."""
        if isinstance(term, Access):
            levels = self._levels(term)
            return self._filled(term, len(levels) if bound is None else reached(levels, bound))
        if isinstance(term, Number) or (isinstance(term, Map) and term.fills):
            return 1.0
        chances = [self._chance(child, bound) for child in children(term)]
        if isinstance(term, Contraction) and bound is None:
            return min(chances[0] * self._space(term.indices), 1.0)
        return min(sum(chances), 1.0) if isinstance(term, Add) else math.prod(chances)

    def _tried(self, term: Term, bound: Collection[str], index: str) -> float:
        """The share of the index's coordinates at which its loop stops."""
        if isinstance(term, Access):
            levels = self._levels(term)
            if levels[(depth := reached(levels, bound)) :][:1] != [index]:
                return 1.0
            return self._filled(term, depth + 1) / (self._filled(term, depth) or 1)
        if isinstance(term, Number) or (isinstance(term, Map) and term.fills):
            return 1.0
        shares = [self._tried(child, bound, index) for child in children(term)]
        return min(sum(shares), 1.0) if isinstance(term, Add) else min(shares)


def nest_lines(nest: Nest) -> Iterator[str]:
    for depth, index in enumerate(nest.loops):
        yield f"{'  ' * depth}for {index}:"
    yield f"{'  ' * len(nest.loops)}{nest.result} += {nest.body}"
