"""From the search's candidates to designs: each is lowered to plans, which are timed exactly."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from codesign.base.progress import notice
from codesign.hardware.accelerator import Hardware
from codesign.hardware.job import Job
from codesign.schedule.image import ImageTooLarge
from codesign.schedule.pipeline import OWN_BLOCKS
from codesign.schedule.plan import Plan, TooManyRuns
from codesign.schedule.steps import AS_VIEW, Placement, Step, placement_of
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

MANY_BLOCKS = 2**16  # making and checking a program of so many takes about half a minute
_BLOCKS_A_STEP = 256  # a long workload may have this many for each of its steps
# The pieces into which steps are cut so that atoms overlap. A small workload tries them all.
_PIECES, _FEW_STEPS = (5, 9, 3), 16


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

    def changed(
        self, request: Request, hardware: Hardware, mappings: Sequence[Sequence[Step]] = ()
    ) -> "Point":
        """Return it timed again on other hardware, and with other steps if any are given."""
        timings = []
        for own, steps in zip(
            self.timings, mappings or [t.plan.steps for t in self.timings], strict=True
        ):
            assert own.plan.base is not None
            placements = list(map(placement_of, steps))
            plan = own.plan.base.placed(
                hardware, placements, resident=request.resident, batch=request.batch
            )
            timings.append(timed(plan, request.target))
        return Point.of(request, timings)._replace(estimate=self.estimate)


class _Mapping(NamedTuple):
    """One workload's all-software plan, with the job and the placement of each of its steps."""

    base: Plan
    jobs: Sequence[Job | None]
    placements: Sequence[Placement | None]

    @property
    def blocks(self) -> int:
        steps = zip(self.jobs, self.placements, strict=True)
        on_atoms = ((job, at.tiling) for job, at in steps if job and at and at != AS_VIEW)
        return sum(job.count_blocks(tiling.sizes) for job, tiling in on_atoms)


class DesignTimer:
    """Makes the points of one request. `software` is the one that has no hardware."""

    def __init__(self, request: Request, graphs: Sequence[ValueGraph], space: Space) -> None:
        self._request, self._space = request, space
        self.most_blocks = self.too_long = 0  # of a design; and the candidates that had more
        self._lowerings = [Lowering(graph) for graph in graphs]
        plans = map(self._on_host, request.subjects, graphs, self._lowerings)
        self.software = self._point(None, [_Mapping(p, (), [None] * len(p.steps)) for p in plans])

    def point(self, candidate: Mapping[str, Any], decisions: Sequence[Decisions]) -> Point | None:
        """Return a candidate's point, or None if its program would be too long or too large.

        `decisions` says what the moves of its paths decide. The fastest candidate must come first:
        it is never too long, and others may have twice its blocks.
        """
        hardware = self._space.hardware(candidate["set"])
        atoms = self._space.atoms(candidate["set"]).items()
        units = {
            slot: (unit, self._space.block_sizes.get(atom))
            for (slot, atom), unit in zip(atoms, hardware.units, strict=True)
        }
        parts = self._lowerings, decisions, candidate["paths"], candidate["places"]
        mappings = [_mapping(units, *each) for each in zip(*parts, strict=True)]
        blocks = sum(each.blocks for each in mappings)
        steps = sum(len(each.jobs) for each in mappings)
        self.most_blocks = self.most_blocks or max(MANY_BLOCKS, _BLOCKS_A_STEP * steps, 2 * blocks)
        if blocks > self.most_blocks and not self._request.every_atom:
            self.too_long += 1
            return None
        try:
            return self._best_point(hardware, mappings, candidate["columns"])
        except (ImageTooLarge, TooManyRuns) as error:
            notice(f"{error}; {hardware} is left out")
            return None

    def _on_host(self, subject: Subject, graph: ValueGraph, lowering: Lowering) -> Plan:
        if subject.original:
            return software_plan(subject.original)
        trellis, decisions = trellis_of(graph, lambda *_: frozenset(), must_offload=False)
        sets = np.zeros(1, int)
        [path] = best_paths(trellis, Costs((), self._space, sets, {}, {}), sets)
        return lowering.on_host(decided_by(path, decisions))[0]

    def _best_point(
        self, hardware: Hardware, mappings: list[_Mapping], estimates: Mapping[str, float]
    ) -> Point:
        """Return the point with the search's blocks, or smaller ones that let atoms overlap."""
        request, tried = self._request, list[list[_Mapping]]()
        is_small = sum(len(each.jobs) for each in mappings) <= _FEW_STEPS
        for pieces in _PIECES if is_small else _PIECES[:1]:
            finer = [
                m._replace(placements=overlapped(m.placements, m.jobs, hardware, pieces))
                for m in mappings
            ]
            tried += [finer] * (finer not in tried)
        best = min((self._point(hardware, each) for each in tried), key=self._rank)
        # The search's own blocks seldom beat their estimate, so they are not always timed.
        estimate = estimates[request.searched]
        if mappings not in tried and self._rank(best) >= (False, (1 - USUAL_GAP) * estimate):
            best = min(self._point(hardware, mappings), best, key=self._rank)
        return best._replace(estimate=estimate)

    def _rank(self, point: Point) -> tuple[bool, float]:
        return not self._request.budget.allows(point.figures), point.figures[self._request.searched]

    def _point(self, hardware: Hardware | None, mappings: Sequence[_Mapping]) -> Point:
        request, timings = self._request, []
        for base, jobs, placements in mappings:
            cut = in_segments(placements, jobs, hardware) if hardware else placements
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
    return _Mapping(base, [call.job if call else None for call in calls], placements)
