"""Trees of adders, as data from which both their gateware and their area follow.

One builder makes the tree that adds up a cycle's products, and the network of `unrolled.py`.
Each value has only the bits that its bounds need.
"""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import count
from typing import NamedTuple

from codesign.atoms.dataflow.layer import Bounds
from codesign.ir.dtypes import signed_bits

LEVELS_A_CYCLE = 3  # their carries ripple side by side, so three take less than twice one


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
        self.bounds, self.levels = list(inputs), [level] * len(inputs)
        self.made: list[Adder | int] = []
        self.outputs: list[Term] = []
        self._constants: set[int] = set()

    def bits(self, value: int) -> int:
        return signed_bits(*self.bounds[value])

    def cycle(self, value: int) -> int:
        """Return the cycle in which a value is worked out."""
        return max(self.levels[value] - 1, 0) // LEVELS_A_CYCLE

    @property
    def latency(self) -> int:
        """The cycles until all outputs are in registers."""
        worked = (term.value for term in self.outputs if self.levels[term.value])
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
        waiting = [(self.levels[term.value], term.shift, next(order), term) for term in terms]
        heapq.heapify(waiting)
        while len(waiting) > 1:
            term = self._sum(heapq.heappop(waiting)[-1], heapq.heappop(waiting)[-1])
            heapq.heappush(waiting, (self.levels[term.value], term.shift, next(order), term))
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
        level = 1 + max(self.levels[term.value] for term in terms)
        return Term(self._new(adder, Bounds(*ends), level), common, both)

    def _new(self, made: Adder | int, bounds: Bounds, level: int) -> int:
        self.made.append(made)
        self.bounds.append(bounds)
        self.levels.append(level)
        return len(self.bounds) - 1


@lru_cache(maxsize=2**12)
def sum_of(terms: int, bounds: Bounds, level: int, constant: int = 0) -> Adders:
    """Return the tree that adds up so many inputs, and a constant."""
    tree = Adders([bounds] * terms, level)
    tree.add_output(map(Term, range(terms)), constant)
    return tree
