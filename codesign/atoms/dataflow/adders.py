"""Trees of adders, as data from which both their gateware and their area follow.

One builder makes the tree that adds up a cycle's products, and the network that multiplies by
constant weights. Each value has only the bits that its bounds need.
"""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import count
from typing import NamedTuple

from codesign.atoms.dataflow.layer import Bounds
from codesign.base.arrays import Array
from codesign.ir.dtypes import signed_bits

_LEVELS_A_CYCLE = 3  # their carries ripple side by side, so three take less than twice one


class Term(NamedTuple):
    """A value, by its number, shifted left and perhaps negated."""

    value: int
    shift: int = 0
    is_negative: bool = False


class Adder(NamedTuple):
    """The `first` term is never negative, and one of the two has no shift."""

    first: Term
    second: Term


class Adders:
    """The first values are its inputs, which have passed so many `level`s of logic already.

    Each later one is `made` by an adder, or is a constant. `outputs` are never negative.
    """

    def __init__(self, inputs: Sequence[Bounds], level: int = 0) -> None:
        self.bounds, self._levels = list(inputs), [level] * len(inputs)
        self.made: list[Adder | int] = []
        self.outputs: list[Term] = []
        self._constants: set[int] = set()

    def bits(self, value: int) -> int:
        return signed_bits(*self.bounds[value])

    def cycle(self, value: int) -> int:
        """Return the cycle in which a value is worked out."""
        return max(self._levels[value] - 1, 0) // _LEVELS_A_CYCLE

    @property
    def latency(self) -> int:
        """The cycles until all outputs are in registers."""
        worked = (term.value for term in self.outputs if self._levels[term.value])
        return max((self.cycle(value) + 1 for value in worked), default=0)

    @property
    def adders(self) -> Iterator[tuple[int, Adder]]:
        numbered = enumerate(self.made, len(self.bounds) - len(self.made))
        return ((value, made) for value, made in numbered if isinstance(made, Adder))

    def waits(self) -> dict[int, int]:
        """Return the cycles for which registers hold each value, until its last reader."""
        reads = [(term, self.cycle(value)) for value, adder in self.adders for term in adder]
        latency, waits = self.latency, dict[int, int]()
        for term, cycle in (*reads, *((term, latency) for term in self.outputs)):
            if term.value not in self._constants:
                waits[term.value] = max(waits.get(term.value, 0), cycle - self.cycle(term.value))
        return waits

    def add_output(self, terms: Iterable[Term], constant: int = 0) -> None:
        terms = list(terms)
        if constant or all(term.is_negative for term in terms):
            self._constants.add(value := self._new(constant, Bounds(constant, constant), 0))
            terms.append(Term(value))
        self.outputs.append(self.total(terms))

    def total(self, terms: Iterable[Term]) -> Term:
        """Return the sum of some terms. The earliest two are always added first."""
        order = count()
        waiting = [(self._levels[term.value], term.shift, next(order), term) for term in terms]
        heapq.heapify(waiting)
        while len(waiting) > 1:
            term = self._sum(heapq.heappop(waiting)[-1], heapq.heappop(waiting)[-1])
            heapq.heappush(waiting, (self._levels[term.value], term.shift, next(order), term))
        return waiting[0][-1]

    def _sum(self, *terms: Term) -> Term:
        common, both = min(t.shift for t in terms), all(t.is_negative for t in terms)
        own = (Term(value, shift - common, negative != both) for value, shift, negative in terms)
        adder = Adder(*sorted(own, key=lambda term: (term.is_negative, term.shift)))
        (low, high), (least, most) = (
            [end << t.shift for end in self.bounds[t.value]] for t in adder
        )
        ends = (
            (low - most, high - least) if adder.second.is_negative else (low + least, high + most)
        )
        level = 1 + max(self._levels[term.value] for term in terms)
        return Term(self._new(adder, Bounds(*ends), level), common, both)

    def _new(self, made: Adder | int, bounds: Bounds, level: int) -> int:
        self.made.append(made)
        self.bounds.append(bounds)
        self._levels.append(level)
        return len(self.bounds) - 1


@lru_cache(maxsize=2**12)
def sum_of(terms: int, bounds: Bounds, level: int, constant: int = 0) -> Adders:
    """Return the tree that adds up so many inputs, and a constant."""
    tree = Adders([bounds] * terms, level)
    tree.add_output(map(Term, range(terms)), constant)
    return tree


def weighted_sums(weights: Array, start: Array, x: Bounds) -> Adders:
    """Return the network that gives `start + inputs @ weights`, with no multiplier.

    Each odd multiple of an input is made once, for all the columns that need it or a double of it.
    A weight of zero takes nothing.
    """
    network, multiples = Adders([x] * len(weights)), dict[tuple[int, int], Term]()
    for column, constant in zip(weights.T.tolist(), start.tolist(), strict=True):
        terms = []
        for row, weight in ((row, weight) for row, weight in enumerate(column) if weight):
            shift = (weight & -weight).bit_length() - 1
            if (key := (row, abs(weight) >> shift)) not in multiples:
                multiples[key] = network.total(Term(row, *each) for each in _digits(key[1]))
            terms.append(Term(multiples[key].value, shift, weight < 0))
        network.add_output(terms, constant)
    return network


def _digits(number: int) -> Iterator[tuple[int, bool]]:
    """Yield the fewest powers of two that add up to a number, each with whether it is taken off."""
    for power in range(number.bit_length() + 1):
        if number & 1:
            yield power, bool(number & 2)
            number += 1 if number & 2 else -1
        number >>= 1
