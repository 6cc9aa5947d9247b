"""From the best estimates to the designs on the front, timed exactly."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from codesign.base.errors import InputError
from codesign.base.progress import notice
from codesign.schedule.plan import Placement, Plan
from codesign.schedule.program import ImageTooLarge
from codesign.search.budget import Budget
from codesign.search.columns import LATENCY, USUAL_OBJECTIVES, on_front
from codesign.search.costs import Costs, is_able
from codesign.search.figures import Timed, figures, timed
from codesign.search.lower import Lowering
from codesign.search.overlap import in_segments, overlapped
from codesign.search.problem import Problem, Share
from codesign.search.search import best_paths
from codesign.search.selection import USUAL_GAP
from codesign.search.space import Space
from codesign.search.sweep import MOST_SETS, Mapper, Swept, in_turn, sweep
from codesign.search.terms import KernelClass
from codesign.search.trellis import MAX_STATES, Decision, trellis_of
from codesign.search.useful import pinning_of
from codesign.search.values import Value, ValueGraph

MOST_DESIGNS = 2000  # that are timed


class OverBudget(InputError):
    """No design meets the budget."""


class Subject(NamedTuple):
    """A workload. `software` stands in for its graph's own best mapping without hardware."""

    graph: ValueGraph
    name: str = ""
    weight: float = 1
    software: Plan | None = None


@dataclass
class Point:
    timings: list[Timed]  # one for each workload
    figures: dict[str, float]
    estimate: float  # its latency under the search cost


class Extraction(NamedTuple):
    points: list[Point]  # by rising area
    doubts: list[str]  # each reason why a better design may exist
    offloadable: bool
    sets_left_out: int

    @property
    def proved(self) -> bool:
        return not self.doubts


class Extractor:
    def __init__(
        self,
        subjects: Sequence[Subject],
        space: Space,
        budget: Budget,
        objectives: tuple[str, ...] = USUAL_OBJECTIVES,
        *,
        every_atom: bool = False,
        resident: bool = False,
        batch: int = 1,
    ) -> None:
        self._subjects, self._space, self._budget, self._resident = (
            subjects,
            space,
            budget,
            resident,
        )
        self._batch = batch
        self._lowerings = [Lowering(subject.graph) for subject in subjects]
        self._alone = self._point(
            [self._software(*pair) for pair in zip(subjects, self._lowerings, strict=True)]
        )

        @cache
        def takes(call: KernelClass, constant_weights: bool) -> bool:
            return any(is_able(atom, call, constant_weights) for atom in space.library.atoms)

        shares, self._decisions = [], []
        for graph, name, weight, _ in subjects:
            trellis, decisions = trellis_of(
                graph,
                lambda call, at: takes(call, at.constant_weights),
                must_offload=len(subjects) == 1,
            )
            shares.append(Share(name, weight, graph.source.workload.macs, trellis))
            self._decisions.append(decisions)
        competes = budget.allows(self._alone.figures) and not space.library.fixed
        pinning = pinning_of(subjects[0].graph.source.workload) if resident else {}
        software = self._alone.figures if competes else None
        self.problem = Problem(
            shares, space, budget, objectives, every_atom, pinning, batch, software
        )

    def extract(
        self, most_sets: int = MOST_SETS, mapper: Mapper = in_turn, parts: int = 1
    ) -> Extraction:
        problem, swept = self.problem, sweep(self.problem, most_sets, mapper, parts)
        doubts = list(self._doubts(swept))
        if len(candidates := swept.candidates) > MOST_DESIGNS:
            doubts += [f"the front may have {len(candidates):,} designs; {MOST_DESIGNS:,} are kept"]
            candidates.sort(key=lambda each: each["columns"][LATENCY])
            spaced = np.linspace(0, len(candidates) - 1, MOST_DESIGNS).astype(int)
            candidates = [candidates[position] for position in spaced]
        reached = [self._alone, *self._points(candidates)]
        points = [point for point in reached if self._budget.allows(point.figures)]
        if not points:
            cut = f". The limit on hardware sets left {swept.left_out:,} uncosted" * bool(
                swept.left_out
            )
            raise OverBudget(self._shortfall(reached) + cut)

        points.sort(key=lambda point: (point.figures["area"], point.figures[LATENCY]))
        marks = on_front([point.figures for point in points], problem.objectives)
        listed = [
            point
            for point, on in zip(points, marks, strict=True)
            if on or (problem.every_atom and _atom_count(point) == 1) or self._space.library.fixed
        ]
        return Extraction(listed, doubts, swept.offloadable, swept.left_out)

    def _doubts(self, swept: Swept) -> Iterator[str]:
        """Yield a reason for each way in which the search fell short of trying everything."""
        if swept.left_out:
            yield (
                f"the search stopped at its set limit, with {swept.left_out:,} hardware sets "
                "uncosted (--max-sets raises it)"
            )
        for subject, share in zip(self._subjects, self.problem.shares, strict=True):
            if not share.trellis.exact:
                yield (
                    f"{subject.graph.source.workload.name} has so many tensors in use at once "
                    f"that the search kept only {MAX_STATES:,} partial mappings at a time"
                )
        if unsearched := self.problem.unsearched_columns:
            yield f"the search is exhaustive for latency, but not for {' or '.join(unsearched)}"
        elif swept.priced:
            yield (
                f"the limit on {' or '.join(self._budget.traded)} rules out the fastest mapping "
                "of some hardware, and only some of the slower ones were tried"
            )

    def _software(self, subject: Subject, lowering: Lowering) -> Timed:
        if (plan := subject.software) is None:
            trellis, decisions = trellis_of(subject.graph, lambda *_: False, must_offload=False)
            costs = Costs((), self._space, sets := np.zeros(1, int), {}, {})
            [path] = best_paths(trellis, costs, sets)
            plan = lowering.on_host(_decided(decisions, path))[0]
        return timed(
            plan.placed(None, [None] * len(plan.steps), resident=self._resident, batch=self._batch),
            self._space.target,
        )

    def _point(self, timings: list[Timed], estimate: float | None = None) -> Point:
        mix = [
            (s.name, s.weight, timing) for s, timing in zip(self._subjects, timings, strict=True)
        ]
        row = figures(mix, self._space.target)
        return Point(timings, row, row[LATENCY] if estimate is None else estimate)

    def _points(self, candidates: Sequence[Mapping[str, Any]]) -> Iterator[Point]:
        for each in candidates:
            try:
                yield self._timed(each)
            except ImageTooLarge as error:
                notice(f"{error}; {self._space.hardware(each['set'])} is left out")

    def _timed(self, candidate: Mapping[str, Any]) -> Point:
        searched = "steady_cycles" if self._resident else LATENCY
        hardware, estimate = self._space.hardware(candidate["set"]), candidate["columns"][searched]
        units = dict(zip(self._space.atoms(candidate["set"]), hardware.units, strict=True))
        mapped = []
        for lowering, decisions, path, places in zip(
            self._lowerings, self._decisions, candidate["paths"], candidate["places"], strict=True
        ):
            base, values = lowering.on_host(decided := _decided(decisions, path))
            on_atoms = (value for value, decision in decided.items() if decision.context)
            chosen = dict(zip(on_atoms, places, strict=True))
            calls = [decided[value].option.call for value in values]
            placements = [
                Placement(units[at[0]], call.tilings[at[1]])
                if call and (at := chosen.get(value))
                else None
                for value, call in zip(values, calls, strict=True)
            ]
            mapped.append((base, calls, placements, overlapped(placements, calls, hardware)))

        def point(finer: bool) -> Point:
            plans = (
                base.placed(
                    hardware,
                    in_segments(variants[finer], calls, hardware),
                    resident=self._resident,
                    batch=self._batch,
                )
                for base, calls, *variants in mapped
            )
            return self._point([timed(plan, self._space.target) for plan in plans], estimate)

        def rank(point: Point) -> tuple[bool, float]:
            return not self._budget.allows(point.figures), point.figures[searched]

        finer = point(True)
        if all(each[2] == each[3] for each in mapped) or rank(finer) < (
            False,
            (1 - USUAL_GAP) * estimate,
        ):
            return finer
        return min(point(False), finer, key=rank)

    def _shortfall(self, reached: list[Point]) -> str:
        asked = self._budget.asked

        def excess(point: Point) -> float:
            return sum(math.log1p(point.figures[c]) - math.log1p(asked[c]) for c in broken(point))

        def broken(point: Point) -> list[str]:
            return [column for column, limit in asked.items() if point.figures[column] > limit]

        nearest = min(reached, key=excess)
        atoms = nearest.timings[0].plan.hardware or "all software"
        over = ", ".join(f"{column}={nearest.figures[column]:.12g}" for column in broken(nearest))
        names = ", ".join(subject.graph.source.workload.name for subject in self._subjects)
        return (
            f"{names}: no design on {self._space.target.name} meets "
            f"{self._budget}; the nearest found, {atoms}, has {over}"
        )


def _decided(
    decisions: Sequence[tuple[Value, Decision]], path: Sequence[int]
) -> dict[Value, Decision]:
    """A workload that needs no work has a move that decides nothing."""
    return dict(map(decisions.__getitem__, path)) if decisions else {}


def _atom_count(point: Point) -> int:
    hardware = point.timings[0].plan.hardware
    return len(hardware.atoms) if hardware else 0
