"""Which estimated designs are worth timing exactly.

What is chosen among all sets is also chosen among any part of them that shares its first atoms, so
workers can each choose for themselves.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.search.budget import Budget
from codesign.search.columns import (
    EXACT_COLUMNS,
    LATENCY,
    LATENCY_COLUMNS,
    STEADY,
    signed,
    undominated,
)
from codesign.search.space import Space

# The exact count is seldom further below the search cost than this, unless atoms overlap.
USUAL_GAP = 0.04
# Designs that are within this ratio of the fastest estimate may yet be the fastest.
_NEAR = 1.3
# Estimates that differ by less than these ratios count as equal: near the fastest, and on the front
# of a derived library, which has far more sets than a user could choose among.
_SAME_NEAR, _SAME_ON_FRONT = 1.01, 1.02
_MOST_NEAR = 128
_SIZES = "macs", "luts", "dsps", "brams", "sram_bytes"
# Timed exactly, a mapping may meet a limit that its estimate is over by these shares, or miss one.
# The greatest is for groups, which can take most of the traffic off the bus.
_DOUBTS = (0.0, USUAL_GAP, 0.15, 0.6, 3.0, -USUAL_GAP, -0.15, -0.4)
_BATCH = 2048


class Estimates(NamedTuple):
    """A row for each mapping onto a set. Its hardware columns are lower bounds."""

    sets: Array
    columns: Mapping[str, Array]

    @property
    def cycles(self) -> Array:
        """The cycles that the search keeps low."""
        return self.columns.get("steady_cycles", self.columns[LATENCY])

    def taken(self, rows: Any) -> "Estimates":
        return Estimates(self.sets[rows], {c: values[rows] for c, values in self.columns.items()})


@dataclass(frozen=True)
class Selector:
    space: Space
    budget: Budget
    objectives: tuple[str, ...]
    every_atom: bool
    software: Mapping[str, float] | None
    by_memory: bool = False  # each memory configuration has a front of its own

    @property
    def spared(self) -> set[str]:
        """A limit on a latency that is minimised anyway is left to the exact counts."""
        alike = ({*LATENCY_COLUMNS}, {*STEADY})
        return set().union(*(each for each in alike if each.intersection(self.objectives)))

    def __call__(self, estimates: Estimates) -> dict[int, bool]:
        """Return the positions of the estimates that are worth timing, each with whether it is only
        a runner-up for the fastest."""
        limits = {c: n for c, n in self.budget.limits.items() if c not in self.spared}
        chosen, runners_up = set[int](), set[int]()
        for doubt in _DOUBTS if limits.keys() - EXACT_COLUMNS else _DOUBTS[:1]:
            within = np.ones(len(estimates.sets), bool)
            for column, limit in limits.items():
                within &= estimates.columns[column] <= limit * (
                    1 + doubt * (column not in EXACT_COLUMNS)
                )
            rows = np.flatnonzero(within)
            tier = estimates.taken(rows)
            chosen.update(rows[self._alone(tier)].tolist())
            configs = self.space.picks(tier.sets)[-1] * self.by_memory
            for own in (rows[configs == config] for config in np.unique(configs)):
                chosen.update(own[self._front(self._coarse(estimates.taken(own)))].tolist())
            runners_up.update(rows[self._near_fastest(tier)].tolist())
        return {row: row not in chosen for row in sorted(chosen | runners_up)}

    def _coarse(self, tier: Estimates) -> Estimates:
        """Return the estimates with those that are nearly equal made so, in a derived library."""
        if not self.space.library.is_derived:
            return tier
        rounded = set(self.objectives).difference(EXACT_COLUMNS)
        coarse = {c: _SAME_ON_FRONT ** _steps(tier.columns[c], _SAME_ON_FRONT) for c in rounded}
        return tier._replace(columns={**tier.columns, **coarse})

    def _fits(self, index: int) -> bool:
        return self.budget.allows(self.space.columns(index))

    def _front(self, tier: Estimates) -> list[int]:
        """Return the positions of the rows that no other beats.

        Rows are visited by a lower bound on their area, so most are beaten before their true area
        is ever worked out.
        """
        floors = np.array([*signed(tier.columns, self.objectives), tier.columns["area"]]).T
        order, rows = np.argsort(floors[:, -1], kind="stable"), []
        known = [[*signed(self.software, self.objectives), -1]] if self.software else []
        rivals = np.array(known, float).reshape(-1, floors.shape[1])
        for batch in np.array_split(order, len(order) // _BATCH + 1):
            # The last of the smaller rivals mostly beats nearly all, and is quick to try alone.
            for rival in rivals[rivals[:, -1] <= floors[batch[:1], -1].min(initial=np.inf)][-1:]:
                batch = batch[np.any(floors[batch] < rival, axis=1)]
            beaten = np.ones((len(rivals), len(batch)), bool)
            for rival, own in zip(rivals.T, floors[batch].T, strict=True):
                beaten &= rival[:, None] <= own
            batch = batch[~beaten.any(axis=0)]
            while len(batch):
                row, batch = batch.item(0), batch[1:]
                if self._fits(index := tier.sets.item(row)):
                    exact = {
                        c: tier.columns[c].item(row) for c in self.objectives
                    } | self.space.columns(index)
                    known.append(point := [*signed(exact, self.objectives), exact["area"]])
                    rows.append(row)
                    batch = batch[np.any(floors[batch] < point, axis=1)]
                    rivals = np.vstack([rivals[np.any(rivals < point, axis=1)], point])
        if not rows:
            return []
        found, points = np.array([-1] * bool(self.software) + rows), np.array(known)
        ranked = np.lexsort((found, tier.sets[found], points[:, -1]))
        return [row for row in found[ranked][undominated(points[ranked, :-1])].tolist() if row >= 0]

    def _near_fastest(self, tier: Estimates) -> list[int]:
        """Return the rows near the fastest that would be the fastest under some tighter budget.

        No other is as fast with no more of each resource. That does not depend on the budget, so a
        looser one times all that a tighter one would, but for those that it is sure to beat.
        """
        cycles = tier.cycles
        rows = np.flatnonzero(cycles < _NEAR**3 * cycles.min(initial=np.inf))
        sizes = np.array([tier.columns[column][rows] for column in _SIZES]).T
        order = np.lexsort(
            (
                tier.sets[rows],
                *sizes.T,
                tier.columns["area"][rows],
                _steps(cycles[rows], _SAME_NEAR),
            )
        )
        rows, sizes, found = rows[order], sizes[order], list[int]()
        while len(rows) and len(found) < _MOST_NEAR:
            left = np.arange(len(rows)) > 0
            if self._fits(tier.sets.item(rows[0])):
                found.append(rows.item(0))
                left = np.any(sizes < sizes[0], axis=1) & (cycles[rows] < _NEAR * cycles[found[0]])
            rows, sizes = rows[left], sizes[left]
        return found

    def _alone(self, tier: Estimates) -> list[int]:
        """Return each atom alone, with the memories with which it is fastest, if that is asked."""
        found: dict[Any, int] = {}
        rows = np.flatnonzero(self.space.is_alone(tier.sets) & self.every_atom)
        rows = rows[np.lexsort((tier.sets[rows], tier.columns["area"][rows], tier.cycles[rows]))]
        for row in rows.tolist():
            atom = tuple(self.space.atoms(index := tier.sets.item(row)).items())
            if atom not in found and self._fits(index):
                found[atom] = row
        return list(found.values())


def _steps(values: Array, ratio: float) -> Array:
    """Return how many times the ratio goes into each value, rounded down."""
    return np.asarray(np.floor(np.log(np.maximum(values, 1e-9)) / np.log(ratio)))
