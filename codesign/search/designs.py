"""From the search's candidates to designs: each is lowered to plans, which are timed exactly."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from codesign.base.progress import notice
from codesign.hardware.accelerator import Hardware
from codesign.schedule.pipeline import OWN_BLOCKS
from codesign.schedule.plan import Plan, TooManyRuns
from codesign.schedule.program import ImageTooLarge
from codesign.schedule.steps import AS_VIEW, Placement
from codesign.search.columns import LATENCY
from codesign.search.costs import Costs
from codesign.search.figures import Timed, figures, timed
from codesign.search.lower import Lowering
from codesign.search.on_cpu import software_plan
from codesign.search.overlap import in_segments, overlapped
from codesign.search.request import Request, Subject
from codesign.search.search import best_paths
from codesign.search.selection import USUAL_GAP
from codesign.search.space import Space
from codesign.search.terms import KernelClass
from codesign.search.tilings import BlockSizes
from codesign.search.trellis import Decisions, decided_by, trellis_of
from codesign.search.values import ValueGraph


class Point(NamedTuple):
    """One design, with its row of the front."""

    timings: list[Timed]  # one for each workload
    figures: dict[str, float]
    estimate: float  # its latency under the search cost

    @classmethod
    def of(cls, request: Request, timings: list[Timed]) -> "Point":
        mix = [(s.name, s.weight, own) for s, own in zip(request.subjects, timings, strict=True)]
        row = figures(mix, request.target)
        return cls(timings, row, row[LATENCY])

    @property
    def hardware(self) -> Hardware | None:
        return self.timings[0].plan.hardware


class _Mapping(NamedTuple):
    """One workload's all-software plan, with the call and the placement of each of its steps."""

    base: Plan
    calls: Sequence[KernelClass | None]
    placements: Sequence[Placement | None]


class DesignTimer:
    """Makes the points of one request. `software` is the one that has no hardware."""

    def __init__(self, request: Request, graphs: Sequence[ValueGraph], space: Space) -> None:
        self._request, self._space = request, space
        self._lowerings = [Lowering(graph) for graph in graphs]
        plans = map(self._on_host, request.subjects, graphs, self._lowerings)
        self.software = self._point(None, [_Mapping(p, (), [None] * len(p.steps)) for p in plans])

    def points(
        self, candidates: Sequence[Mapping[str, Any]], decisions: Sequence[Decisions]
    ) -> Iterator[Point]:
        """Yield each candidate's point. `decisions` says what the moves of its paths decide."""
        for candidate in candidates:
            hardware = self._space.hardware(candidate["set"])
            atoms = self._space.atoms(candidate["set"]).items()
            units = {
                slot: (unit, self._space.block_sizes.get(atom))
                for (slot, atom), unit in zip(atoms, hardware.units, strict=True)
            }
            parts = self._lowerings, decisions, candidate["paths"], candidate["places"]
            mappings = [_mapping(units, *each) for each in zip(*parts, strict=True)]
            try:
                yield self._better_point(hardware, mappings, candidate["columns"])
            except (ImageTooLarge, TooManyRuns) as error:
                notice(f"{error}; {hardware} is left out")

    def _on_host(self, subject: Subject, graph: ValueGraph, lowering: Lowering) -> Plan:
        if subject.original:
            return software_plan(subject.original)
        trellis, decisions = trellis_of(graph, lambda *_: frozenset(), must_offload=False)
        sets = np.zeros(1, int)
        [path] = best_paths(trellis, Costs((), self._space, sets, {}, {}), sets)
        return lowering.on_host(decided_by(path, decisions))[0]

    def _better_point(
        self, hardware: Hardware, mappings: list[_Mapping], estimates: Mapping[str, float]
    ) -> Point:
        """Return the point with the search's blocks, or smaller ones that let atoms overlap."""
        searched = self._request.searched
        finer = [
            m._replace(placements=overlapped(m.placements, m.calls, hardware)) for m in mappings
        ]

        def rank(point: Point) -> tuple[bool, float]:
            return not self._request.budget.allows(point.figures), point.figures[searched]

        best = self._point(hardware, finer)
        # The search's own blocks seldom beat their estimate, so they are not always timed.
        if finer != mappings and rank(best) >= (False, (1 - USUAL_GAP) * estimates[searched]):
            best = min(self._point(hardware, mappings), best, key=rank)
        return best._replace(estimate=estimates[searched])

    def _point(self, hardware: Hardware | None, mappings: Sequence[_Mapping]) -> Point:
        request, timings = self._request, []
        for base, calls, placements in mappings:
            cut = in_segments(placements, calls, hardware) if hardware else placements
            plan = base.placed(hardware, cut, resident=request.resident, batch=request.batch)
            timings.append(timed(plan, request.target))
        return Point.of(request, timings)


def _mapping(
    units: Mapping[int, tuple[str, BlockSizes | None]],
    lowering: Lowering,
    decisions: Decisions,
    path: Sequence[int],
    places: Sequence[tuple[int, int]],
) -> _Mapping:
    """Return the mapping that a path stands for.

    `units` has each slot's unit and block sizes. A place is a slot and the position of a tiling.
    """
    base, values = lowering.on_host(decided := decided_by(path, decisions))
    on_atoms = (value for value, decision in decided.items() if decision.context)
    chosen = dict(zip(on_atoms, places, strict=True))

    def placed(call: KernelClass, slot: int, position: int) -> Placement:
        unit, sizes = units[slot]
        return Placement(unit, call.tilings(sizes)[position] if sizes else OWN_BLOCKS)

    calls = [decided[value].option.call for value in values]
    placements = [
        placed(call, *at)
        if call and (at := chosen.get(value))
        else AS_VIEW
        if decided[value].is_view
        else None
        for value, call in zip(values, calls, strict=True)
    ]
    return _Mapping(base, calls, placements)
