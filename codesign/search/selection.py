"""Which estimated designs are worth timing exactly.

What is chosen among all sets is also chosen among any part of them that shares its first atoms, so
workers can each choose for themselves.
"""

from collections.abc import Iterable, Mapping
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
_RUNNERS_UP = 8
# Timed exactly, a mapping may meet a limit that its estimate is over by these shares, or miss one.
_DOUBTS = (0.0, USUAL_GAP, 0.15, 0.6, -USUAL_GAP, -0.15, -0.4)
_BATCH = 2048


class Estimates(NamedTuple):
    """A row for each mapping onto a set. Its hardware columns are lower bounds."""

    sets: Array
    columns: Mapping[str, Array]

    def taken(self, rows: Any) -> "Estimates":
        return Estimates(self.sets[rows], {c: values[rows] for c, values in self.columns.items()})


@dataclass(frozen=True)
class Selector:
    space: Space
    budget: Budget
    objectives: tuple[str, ...]
    every_atom: bool
    software: Mapping[str, float] | None

    @property
    def spared(self) -> set[str]:
        """A limit on a latency that is minimised anyway is left to the exact counts."""
        alike = ({*LATENCY_COLUMNS}, {*STEADY})
        return set().union(*(each for each in alike if each.intersection(self.objectives)))

    def __call__(self, estimates: Estimates) -> list[int]:
        """Return the positions of the estimates that are worth timing."""
        limits = {c: n for c, n in self.budget.limits.items() if c not in self.spared}
        chosen: set[int] = set()
        for doubt in _DOUBTS if limits.keys() - EXACT_COLUMNS else _DOUBTS[:1]:
            within = np.ones(len(estimates.sets), bool)
            for column, limit in limits.items():
                within &= estimates.columns[column] <= limit * (
                    1 + doubt * (column not in EXACT_COLUMNS)
                )
            rows = np.flatnonzero(within)
            tier = estimates.taken(rows)
            chosen.update(rows[[*self._front(tier), *self._extras(tier)]].tolist())
        return sorted(chosen)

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

    def _extras(self, tier: Estimates) -> Iterable[int]:
        latency = tier.columns.get("steady_cycles", tier.columns[LATENCY])
        picks = self.space.picks(tier.sets)

        def fastest(rows: Array) -> list[int]:
            order = np.lexsort((tier.sets[rows], tier.columns["area"][rows], latency[rows]))
            return list(rows[order].tolist())

        # Nearly the fastest, each with another first atom: timed, one may be.
        found: dict[Any, int] = {}
        for row in fastest(
            np.flatnonzero(latency < (1 + 2 * USUAL_GAP) * latency.min(initial=np.inf))
        ):
            if picks[0][row] not in found and self._fits(tier.sets.item(row)):
                found[picks[0][row]] = row
            if len(found) == _RUNNERS_UP:
                break
        # Each atom alone, with the memories with which it is fastest.
        for row in (
            fastest(np.flatnonzero(self.space.is_alone(tier.sets))) if self.every_atom else ()
        ):
            if (atom := tuple(each[row] for each in picks[:-1])) not in found and self._fits(
                tier.sets.item(row)
            ):
                found[atom] = row
        return found.values()
