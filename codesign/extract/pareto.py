"""From the costs of all hardware sets to the designs on the front."""

import heapq
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.base.progress import notice
from codesign.extract.budget import Budget
from codesign.extract.costs import Costs
from codesign.extract.estimate import NEVER
from codesign.extract.figures import figures
from codesign.extract.lower import Lowering, Placements
from codesign.extract.overlap import overlapped
from codesign.extract.search import Decision, Search
from codesign.extract.space import Space
from codesign.extract.values import Value, ValueGraph
from codesign.machine.tiling import Tiling
from codesign.schedule.plan import HOST, Plan
from codesign.schedule.program import ImageTooLarge

# Under a limit on a traded column, search again with each of these prices on it, in cycles.
_PENALTIES = (2.0**-6, 2.0**-3, 1.0, 2.0**3, 2.0**6, 2.0**20)
# The exact count is seldom further below the search cost than this, unless atoms overlap.
_USUAL_GAP = 0.04


@dataclass
class Point:
    plan: Plan
    figures: dict[str, float]
    estimate: float  # its latency under the search cost


class Extraction(NamedTuple):
    points: list[Point]  # by rising area
    proved: bool
    offloadable: bool  # some atom of the library can run some operation


class _Best(NamedTuple):
    """Each set's least latency within the budget, and the position of the costs that gave it."""

    latency: Array
    pricing: Array


class Extractor:
    def __init__(self, graph: ValueGraph, space: Space, budget: Budget) -> None:
        self._graph, self._space, self._budget = graph, space, budget
        self._lower = Lowering(graph)
        self._floors = space.floors()
        self._pricings: list[Costs] = []
        self._proved = True
        self._offloadable = False

    def extract(self, *, every_atom: bool = False) -> Extraction:
        affordable = np.ones(self._space.size, bool)
        for column, floor in self._floors.items():
            affordable &= floor <= self._budget.limits.get(column, np.inf)
        best = self._search(np.flatnonzero(affordable))
        software = self._software()
        allowed = self._budget.allows(software.figures)
        chosen = self._front_sets(
            best.latency, software.estimate if allowed and not self._space.library.fixed else NEVER
        )
        if every_atom:
            chosen += self._each_alone(best.latency)
        reached = [software, *self._points(sorted(set(chosen)), best)]
        points = [point for point in reached if self._budget.allows(point.figures)]
        if not points:
            raise InputError(self._shortfall(reached))

        points.sort(key=lambda point: (point.figures["area"], point.figures["latency_cycles"]))
        on_front = undominated([point.figures for point in points])
        listed = [
            point
            for point, on in zip(points, on_front, strict=True)
            if on or (every_atom and _atom_count(point) == 1) or self._space.library.fixed
        ]
        return Extraction(listed, self._proved, self._offloadable or not affordable.all())

    def _search(self, sets: Array) -> _Best:
        budget, size = self._budget, self._space.size
        best = _Best(np.full(size, NEVER), np.zeros(size, int))
        limits = np.array([budget.limits[column] for column in budget.traded]).reshape(-1, 1)
        for penalty in (0.0, *_PENALTIES):
            costs = Costs(self._graph.kernels, self._space, dict.fromkeys(budget.traded, penalty))
            search = Search(self._graph, costs, sets)
            latency = (cost := search.costs())[0]
            within = np.all(cost[1:] <= limits, axis=0)
            better = within & (latency < best.latency[sets])
            best.latency[sets[better]], best.pricing[sets[better]] = (
                latency[better],
                len(self._pricings),
            )
            self._pricings.append(costs)
            self._offloadable |= bool(np.any(latency < NEVER))
            self._proved &= search.exact
            if not penalty and np.all(within | (latency >= NEVER)):
                break
            self._proved = False  # prices find good mappings within a limit, but not all of them
        return best

    def _software(self) -> Point:
        search = Search(self._graph, self._pricings[0], np.zeros(1, int), offload=False)
        plan = Plan(self._lower(search.decisions()[0], {}), None)
        return Point(plan, figures(plan, self._space.target), float(search.costs()[0, 0]))

    def _front_sets(self, latency: Array, slowest: float) -> list[int]:
        """The sets that are faster than every smaller one.

        They are visited by a lower bound on their area, so most are beaten before their true area
        is ever worked out.
        """
        floor, chosen = self._floors["area"], []
        candidates = np.flatnonzero(latency < slowest)
        candidates = candidates[np.argsort(floor[candidates], kind="stable")]
        known: list[tuple[float, float, int]] = []  # a heap, by true area

        def settle(below: float) -> None:
            nonlocal slowest
            while known and known[0][0] < below:
                _, cycles, index = heapq.heappop(known)
                if cycles < slowest:
                    chosen.append(index)
                    slowest = cycles

        for batch in np.array_split(candidates, len(candidates) // 256 + 1):
            for index in batch[latency[batch] < slowest].tolist():
                settle(floor[index])
                if latency[index] < slowest and self._budget.allows(
                    row := self._space.columns(index)
                ):
                    heapq.heappush(known, (row["area"], latency[index], index))
        settle(math.inf)
        return chosen

    def _each_alone(self, latency: Array) -> Iterable[int]:
        """For each atom alone, the scratchpads on which it is fastest; of equals, the smallest."""
        columns = self._space.columns
        for sets in self._space.alone():
            usable = [
                i for i in sets.tolist() if latency[i] < NEVER and self._budget.allows(columns(i))
            ]
            if usable:
                yield min(usable, key=lambda index: (latency[index], columns(index)["area"]))

    def _points(self, chosen: list[int], best: _Best) -> Iterator[Point]:
        for position, costs in enumerate(self._pricings):
            sets = [index for index in chosen if best.pricing[index] == position]
            found = Search(self._graph, costs, np.array(sets)).decisions() if sets else []
            for index, decisions in zip(sets, found, strict=True):
                try:
                    yield self._point(index, costs, decisions, best.latency[index])
                except ImageTooLarge as error:
                    notice(f"{error}; {self._space.hardware(index)} is left out")

    def _point(
        self, index: int, costs: Costs, decisions: dict[Value, Decision], estimate: float
    ) -> Point:
        """The set's design, timed exactly."""
        hardware = self._space.hardware(index)
        units = dict(zip(self._space.atoms(index), hardware.units, strict=True))
        calls = {
            v: d.option.call
            for v, d in decisions.items()
            if d.option.call and not d.option.call.is_view
        }
        placements: dict[Value, tuple[str, Tiling | None]] = dict.fromkeys(calls, (HOST, None))
        for value, call in calls.items():
            if context := decisions[value].context:
                slot, tiling = costs.placement(call, context, index)
                placements[value] = units[slot], tiling

        def timed(variant: Placements) -> Point:
            plan = Plan(self._lower(decisions, variant), hardware)
            return Point(plan, figures(plan, self._space.target), estimate)

        def rank(point: Point) -> tuple[bool, float]:
            return not self._budget.allows(point.figures), point.figures["latency_cycles"]

        finer = overlapped(placements, calls, hardware)
        point = timed(finer)
        if finer == placements or rank(point) < (False, (1 - _USUAL_GAP) * estimate):
            return point
        return min(timed(placements), point, key=rank)

    def _shortfall(self, reached: list[Point]) -> str:
        """Hardware limits hold for all of `reached`, so name how near the others came."""
        nearest = ", ".join(
            f"{column}={min(point.figures[column] for point in reached):.12g}"
            for column, limit in self._budget.asked.items()
            if any(point.figures[column] > limit for point in reached)
        )
        name, target = self._graph.source.workload.name, self._space.target.name
        return f"{name}: no design on {target} meets {self._budget}; the least found is {nearest}"


def undominated(rows: Sequence[Mapping[str, Any]]) -> list[bool]:
    """Which rows, given by rising area and then latency, are faster than all before them."""
    latencies = [row["latency_cycles"] for row in rows]
    before = accumulate(latencies, min, initial=math.inf)
    return [latency < fastest for latency, fastest in zip(latencies, before, strict=False)]


def _atom_count(point: Point) -> int:
    return len(point.plan.hardware.atoms) if point.plan.hardware else 0
