"""Multiplying by constant weights, with adders alone.

Each weight is the fewest signed powers of two, so a column of weights is a sum of shifted inputs,
and a weight of zero takes nothing. The pair of terms that most columns have is then added just once
for them all, and again, until no pair repeats.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations
from typing import TypeAlias

from codesign.atoms.dataflow.adders import LEVELS_A_CYCLE, Adders, Term
from codesign.atoms.dataflow.layer import Layer
from codesign.base.numbers import ceil_log2, round_up

_MOST_PAIRS = 60_000  # to compare; a layer with more shares only within blocks of its rows

# Two values, how much further the second is shifted, and whether their signs differ.
_Pattern: TypeAlias = tuple[int, int, int, bool]


@lru_cache(maxsize=2**6)
def weighted_sums(layer: Layer) -> list[Adders]:
    """Return one network for all a dense layer's channels, or else one for each."""
    assert layer.weights is not None
    columns, starts = layer.weights[0].T.tolist(), layer.start.tolist()
    if layer.is_dense:
        return [_network(layer, columns, starts)]
    return [
        _network(layer, [column], [start]) for column, start in zip(columns, starts, strict=True)
    ]


def _network(layer: Layer, weights: list[list[int]], starts: list[int]) -> Adders:
    rows = len(weights[0])
    network = Adders([layer.x] * rows)
    columns = [
        [Term(row, *digit) for row, weight in enumerate(own) for digit in _digits(weight)]
        for own in weights
    ]
    # A term on level n takes 2**n of a tree's leaves. Sharing must add no cycle to the tree.
    leaves = 2 ** round_up(ceil_log2(max(map(len, columns)) + 1), LEVELS_A_CYCLE)
    room = [leaves - len(column) - 1 for column in columns]
    pairs = sum(len(column) ** 2 // 2 for column in columns)
    block, left = max(rows * _MOST_PAIRS // max(pairs, 1), 1), [list[Term]() for _ in columns]
    for first in range(0, rows, block):
        parts = [{t for t in column if first <= t.value < first + block} for column in columns]
        _Sharer(network, parts, room).share()
        left = [done + sorted(part) for done, part in zip(left, parts, strict=True)]
    for terms, start in zip(left, starts, strict=True):
        network.add_output(terms, start)
    return network


def _digits(number: int) -> Iterator[tuple[int, bool]]:
    """Yield the fewest powers of two that add up to a number, each with whether it is taken off."""
    for power in range(number.bit_length() + 1):
        if number & 1:
            yield power, bool(number & 2)
            number += 1 if number & 2 else -1
        number >>= 1


class _Sharer:
    """Changes the terms of the `columns`, and their `room` for leaves, in place."""

    def __init__(self, network: Adders, columns: list[set[Term]], room: list[int]) -> None:
        self._network, self._columns, self._room = network, columns, room
        self._places = defaultdict[_Pattern, set[tuple[int, Term, Term]]](set)
        for number, column in enumerate(columns):
            for a, b in combinations(sorted(column), 2):
                self._places[_pattern(a, b)].add((number, a, b))

    def share(self) -> None:
        waiting = [(-len(at), pattern) for pattern, at in self._places.items() if len(at) > 1]
        heapq.heapify(waiting)
        while waiting:
            count, pattern = heapq.heappop(waiting)
            places = self._usable(pattern)
            if 1 < len(places) < -count:
                heapq.heappush(waiting, (-len(places), pattern))
            elif len(places) > 1:
                for new in self._replace(places):
                    heapq.heappush(waiting, (-len(self._places[new]), new))

    def _leaves_lost(self, pattern: _Pattern) -> int:
        return int(
            abs(2 ** self._network.levels[pattern[0]] - 2 ** self._network.levels[pattern[1]])
        )

    def _usable(self, pattern: _Pattern) -> list[tuple[int, Term, Term]]:
        """Return the places that still have a pattern, have room for it, and do not overlap."""
        lost, taken, found = self._leaves_lost(pattern), defaultdict[int, set[Term]](set), []
        for number, a, b in sorted(self._places[pattern]):
            own = taken[number]
            has_room = self._room[number] >= lost * (len(taken[number]) // 2 + 1)
            if has_room and self._columns[number].issuperset((a, b)) and own.isdisjoint((a, b)):
                own.update((a, b))
                found.append((number, a, b))
        return found

    def _replace(self, places: list[tuple[int, Term, Term]]) -> list[_Pattern]:
        """Put one sum in all those places, and return the patterns that it repeats in."""
        _, first, second = places[0]
        total, new = self._network.total([first, second]), set[_Pattern]()
        for number, a, b in places:
            is_negative = total.is_negative != (a.is_negative != first.is_negative)
            term = Term(total.value, min(a.shift, b.shift), is_negative)
            column = self._columns[number]
            column -= {a, b}
            for other in column:
                low, high = sorted((other, term))
                new.add(pattern := _pattern(low, high))
                self._places[pattern].add((number, low, high))
            column.add(term)
            self._room[number] -= self._leaves_lost(_pattern(a, b))
        return [pattern for pattern in new if len(self._places[pattern]) > 1]


def _pattern(a: Term, b: Term) -> _Pattern:
    return a.value, b.value, b.shift - a.shift, a.is_negative != b.is_negative
