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
from codesign.extract.budget import ESTIMATED_COLUMNS, Budget
from codesign.extract.costs import Costs
from codesign.extract.estimate import NEVER
from codesign.extract.figures import figures
from codesign.extract.lower import Lowering, Placements
from codesign.extract.overlap import overlapped
from codesign.extract.search import Decision, Search
from codesign.extract.space import Space
from codesign.extract.terms import KernelClass
from codesign.extract.values import Value, ValueGraph
from codesign.machine.hardware import Hardware
from codesign.machine.tiling import Tiling
from codesign.schedule.plan import HOST, Plan
from codesign.schedule.program import ImageTooLarge
from codesign.schedule.segments import count_blocks, segmented

# Under a limit on a traded column, search again with each of these prices on it, in cycles.
_PENALTIES = (2.0**-6, 2.0**-3, 1.0, 2.0**3, 2.0**6, 2.0**20)
# The exact count is seldom further below the search cost than this, unless atoms overlap.
_USUAL_GAP = 0.04
_RUNNERS_UP = 8
_FEW_BLOCKS = 512
# A mapping whose estimate is over a limit by these shares may still meet it when timed exactly.
_DOUBTS = (0.0, _USUAL_GAP, 0.15, 0.6)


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

    def extract(self, *, every_atom: bool = False, software: Plan | None = None) -> Extraction:
        """`software` stands in for the graph's own best mapping without hardware."""
        affordable = np.ones(self._space.size, bool)
        for column, floor in self._floors.items():
            affordable &= floor <= self._budget.limits.get(column, np.inf)
        tiers = self._search(np.flatnonzero(affordable))
        alone = self._software(software)
        competes = self._budget.allows(alone.figures) and not self._space.library.fixed
        chosen: dict[tuple[int, int], float] = {}  # estimates, by pricing and set
        for best in tiers:
            sets = self._front_sets(best.latency, alone.estimate if competes else NEVER)
            sets += self._runners_up(best.latency)
            sets += self._each_alone(best.latency) if every_atom else []
            chosen |= {(best.pricing[index], index): best.latency[index] for index in sets}
        reached = [alone, *self._points(chosen)]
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

    def _search(self, sets: Array) -> list[_Best]:
        """The best mappings that seem to be within the budget, for each degree of doubt."""
        budget, size = self._budget, self._space.size
        limits = np.array([budget.limits[column] for column in budget.traded]).reshape(-1, 1)
        estimated = np.isin(budget.traded, ESTIMATED_COLUMNS).reshape(-1, 1)
        doubts = _DOUBTS if estimated.any() else _DOUBTS[:1]
        tiers = [_Best(np.full(size, NEVER), np.zeros(size, int)) for _ in doubts]
        for penalty in (0.0, *_PENALTIES):
            costs = Costs(self._graph.kernels, self._space, dict.fromkeys(budget.traded, penalty))
            search = Search(self._graph, costs, sets)
            latency, traded = (cost := search.costs())[0], cost[1:]
            for best, doubt in zip(tiers, doubts, strict=True):
                within = np.all(traded <= limits * (1 + doubt * estimated), axis=0)
                better = within & (latency < best.latency[sets])
                best.latency[sets[better]] = latency[better]
                best.pricing[sets[better]] = len(self._pricings)
            self._pricings.append(costs)
            self._offloadable |= bool(np.any(latency < NEVER))
            self._proved &= search.exact
            if not penalty and np.all(np.all(traded <= limits, axis=0) | (latency >= NEVER)):
                break
            self._proved = False  # prices find good mappings within a limit, but not all of them
        return tiers

    def _software(self, given: Plan | None) -> Point:
        if given:
            row = figures(given, self._space.target)
            return Point(given, row, row["latency_cycles"])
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

    def _runners_up(self, latency: Array) -> list[int]:
        """Sets that are nearly the fastest, each with another first atom: timed, one may be."""
        near = np.flatnonzero(
            latency < min(NEVER, (1 + 2 * _USUAL_GAP) * latency.min(initial=NEVER))
        )
        found: dict[int, int] = {}
        for index in near[np.lexsort((self._floors["area"][near], latency[near]))].tolist():
            first = self._space.picks[0][index]
            if first not in found and self._budget.allows(self._space.columns(index)):
                found[first] = index
            if len(found) == _RUNNERS_UP:
                break
        return list(found.values())

    def _each_alone(self, latency: Array) -> Iterable[int]:
        """For each atom alone, the shell in which it is fastest; of equals, the smallest."""
        columns = self._space.columns
        for sets in self._space.alone():
            usable = [
                i for i in sets.tolist() if latency[i] < NEVER and self._budget.allows(columns(i))
            ]
            if usable:
                yield min(usable, key=lambda index: (latency[index], columns(index)["area"]))

    def _points(self, chosen: Mapping[tuple[int, int], float]) -> Iterator[Point]:
        for position, costs in enumerate(self._pricings):
            sets = sorted(index for pricing, index in chosen if pricing == position)
            found = Search(self._graph, costs, np.array(sets)).decisions() if sets else []
            for index, decisions in zip(sets, found, strict=True):
                try:
                    yield self._point(index, costs, decisions, chosen[position, index])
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
            variant = _in_segments(variant, calls, hardware)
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
        asked = self._budget.asked

        def excess(point: Point) -> float:
            return sum(math.log1p(point.figures[c]) - math.log1p(asked[c]) for c in broken(point))

        def broken(point: Point) -> list[str]:
            return [column for column, limit in asked.items() if point.figures[column] > limit]

        nearest = min(reached, key=excess)
        atoms = nearest.plan.hardware or "all software"
        over = ", ".join(f"{column}={nearest.figures[column]:.12g}" for column in broken(nearest))
        return (
            f"{self._graph.source.workload.name}: no design on {self._space.target.name} meets "
            f"{self._budget}; the nearest found, {atoms}, has {over}"
        )


def _in_segments(
    placements: Placements, calls: Mapping[Value, KernelClass], hardware: Hardware
) -> Placements:
    """A program of few blocks is quick to time as it is, and then need not pause at all."""
    placed = {
        value: (job, tiling, hardware.atom(unit))
        for value, (unit, tiling) in placements.items()
        if tiling and (job := calls[value].job)
    }
    if sum(count_blocks(job, tiling) for job, tiling, _ in placed.values()) <= _FEW_BLOCKS:
        return placements
    cut = {
        value: (placements[value][0], segmented(*it, hardware.bus)) for value, it in placed.items()
    }
    return {**placements, **cut}


def undominated(rows: Sequence[Mapping[str, Any]]) -> list[bool]:
    """Which rows, given by rising area and then latency, are faster than all before them."""
    latencies = [row["latency_cycles"] for row in rows]
    before = accumulate(latencies, min, initial=math.inf)
    return [latency < fastest for latency, fastest in zip(latencies, before, strict=False)]


def _atom_count(point: Point) -> int:
    return len(point.plan.hardware.atoms) if point.plan.hardware else 0
