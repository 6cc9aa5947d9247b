"""An exploration as one search for each precision, and the one front that those make."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

from codesign.api.accuracy import Limits, Measured
from codesign.api.design import Design
from codesign.api.design_file import Mapped
from codesign.api.front import Front
from codesign.api.quantization import Variant, Variants
from codesign.api.report.units import rate_with_conversions, three_figures
from codesign.api.stored_workload import StoredWorkload
from codesign.atoms.dataflow import pipeline_in
from codesign.base.arrays import Array
from codesign.base.files import digest
from codesign.base.progress import notice, once_each
from codesign.base.workers import Task, Workers
from codesign.frontends.quantize.errors import Error
from codesign.search.columns import ACCURACY, DATAFLOW, ENGINE, ERROR, RATE, STREAM_COLUMNS
from codesign.search.dataflow import explore_pipelines, notice_faster_pipeline, pipeline_points
from codesign.search.designs import Point
from codesign.search.exploration import Exploration, explore
from codesign.search.pareto import OverBudget, listed
from codesign.search.problem import Problem, search_sets
from codesign.search.request import Request

_FEWEST_PARTS = 4  # of a search, so that an interrupted one has some to keep
_WORTH_A_PROCESS = 2**17  # multiply-accumulates; a smaller workload folds before one would start


class Search(NamedTuple):
    """One search of the hardware, for one form of each workload."""

    request: Request
    sources: Sequence[StoredWorkload]
    variants: Sequence[Variant]

    @property
    def key(self) -> str:
        request = self.request
        pairs = zip(self.sources, request.subjects, strict=True)
        subjects = [(source.name, subject.name, subject.weight) for source, subject in pairs]
        spelt = {"subjects": subjects, "budget": request.budget.asked}
        return digest(repr(vars(request) | spelt | {"target": request.target.to_json()}))

    def begin(self, workers: Workers | None) -> list[Callable[[], Exploration]]:
        """Return a function that finishes the search of each style that was asked for."""
        request, engines = self.request, partial(self._engines, workers)
        if request.style == ENGINE:
            return [engines]
        folded: Callable[[], list[Point]] = partial(pipeline_points, request)
        if request.style == DATAFLOW:
            return [partial(explore_pipelines, request, folded)]
        if workers and request.subjects[0].workload.macs >= _WORTH_A_PROCESS:
            folded = workers.beside(pipeline_points, request)
        return [engines, partial(explore_pipelines, request, folded)]

    def _engines(self, workers: Workers | None) -> Exploration:
        if not (workers and workers.are_elsewhere):
            return explore(self.request)
        parts = max(workers.count, _FEWEST_PARTS)
        return explore(self.request, partial(_cost_sets, workers, self.key), parts)


@dataclass(frozen=True)
class Searches:
    """All that a worker needs to make a front. `originals` are the models' own figures."""

    searches: Sequence[Search]
    objectives: tuple[str, ...]
    limits: Limits
    least_rate: float  # in samples a second
    originals: Sequence[Measured | None]

    @property
    def key(self) -> str:
        """A digest of all that the front depends on."""
        measured = [[each.measured for each in search.variants] for search in self.searches]
        own = self.objectives, self.limits, self.least_rate, self.originals, measured
        return digest(repr(own), *(search.key for search in self.searches))

    def front(self, workers: Workers | None = None) -> Front:
        """Run the searches, with hardware sets shared among `workers` if those are elsewhere."""
        found = self._explored(workers)
        designs = [self._design(search, point) for search, own in found for point in own.points]
        request, summary = found[0][0].request, _summary([own.summary for _, own in found])
        is_limited = self.limits != Limits() or request.counts_rate
        if self.objectives != request.objectives or is_limited or len(found) > 1:
            designs = self._best(
                request, [*designs, self._design(found[0][0], found[0][1].software)]
            )
        _warn_of_slow_hosts(request, designs)
        if len(self.searches) > 1:
            summary["front_proved"] = False
            notice("only some mixes of precisions were tried; the front is not proved")
        if request.style == ENGINE:
            notice_faster_pipeline(request, found[0][1].points)
        else:
            notice("only some foldings of a layer pipeline were tried; the front is not proved")
        if error := _greatest_error([search for search, _ in found], designs):
            summary["quantization_error"] = error
        return Front(f"{request.names} on {request.target.name}", designs, summary, self.objectives)

    def _explored(self, workers: Workers | None) -> list[tuple[Search, Exploration]]:
        """Return each exploration, of a precision and a style, that has a design in the budget."""
        runs = [(search, run) for search in self.searches for run in search.begin(workers)]
        found: list[tuple[Search, Exploration]] = []
        with once_each() if len(runs) > 1 else nullcontext():
            for search, run in runs:
                try:
                    found.append((search, run()))
                except OverBudget:
                    if not found and run is runs[-1][1]:
                        raise
        return found

    def _best(self, request: Request, designs: Sequence[Design]) -> list[Design]:
        """Return those of all searches' designs that are within the limits, and to be listed."""
        affordable = [each for each in designs if request.budget.allows(each.figures)]
        allowed = [each for each in affordable if self.limits.allows(each.figures)]
        if not any(each._built for each in allowed) and self.limits != Limits():
            rows = [each.figures for each in affordable if each._built or not allowed]
            nearest = min(rows, key=lambda row: (-row.get(ACCURACY, 0), row[ERROR]), default={})
            has = ", ".join(f"{c}={nearest[c]:g}" for c in (ERROR, ACCURACY) if c in nearest)
            cause = f"has {self.limits}" + f"; the nearest has {has}" * bool(has)
            if not allowed:
                raise OverBudget(f"{request.names}: no design on {request.target.name} {cause}")
            notice(f"{request.names}: no design with hardware {cause}")
        allowed = self._fast_enough(request, allowed)
        found = [(each.figures, each._built) for each in allowed]
        return [allowed[position] for position in listed(request, found, self.objectives)]

    def _fast_enough(self, request: Request, designs: Sequence[Design]) -> list[Design]:
        """Return those that reach the rate, or raise with the nearest and what holds it back."""
        wanted = f"{self.least_rate:,.12g} samples a second"
        if found := [each for each in designs if each.figures[RATE] >= self.least_rate]:
            converting = (each.figures for each in found if each.figures["convert_cycles"])
            if any(rate_with_conversions(row) < self.least_rate for row in converting):
                notice(
                    f"{request.names}: some of these designs reach {wanted} only if the host does "
                    "not also convert the float inputs and outputs; `explain` gives each one's rate"
                )
            return found
        nearest = max(designs, key=lambda each: (each.figures[RATE], -each.figures["area"]))
        raise OverBudget(
            f"{request.names}: no design on {request.target.name} reaches {wanted}. "
            f"The nearest is this one, with {nearest.figures[RATE]:,g}, which exploring without "
            f"that limit gives.\n\n{nearest._why}"
        )

    def _design(self, search: Search, point: Point) -> Design:
        mappings = []
        for number, (plan, _, _) in enumerate(point.timings):
            source, measured = search.sources[number], search.variants[number].measured
            if not plan.hardware:
                source, measured = source.parent or source, self.originals[number]
            mappings.append(Mapped(source, plan, *search.request.subjects[number][1:3], measured))
        return Design(mappings, search.request.target, point.timings)


def side_by_side(choices: Sequence[Variants]) -> list[list[Variant]]:
    """Return the workloads' forms in step, from all their finest to all their coarsest."""
    count = max(len(each.found) for each in choices)
    return [[each.found[n * len(each.found) // count] for each in choices] for n in range(count)]


def _greatest_error(searches: Sequence[Search], designs: Sequence[Design]) -> Error | None:
    """Return the greatest error of the forms that the designs use, or of a lone search's."""
    used = {id(each.source) for design in designs for each in design._mappings}
    errors = (
        variant.error
        for search in searches
        for source, variant in zip(search.sources, search.variants, strict=True)
        if variant.error and (id(source) in used or len(searches) == 1)
    )
    return max(errors, key=itemgetter("relative_rms"), default=None)


def _summary(summaries: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    stops = (each["stop_reason"] for each in summaries if each["stop_reason"] != "saturated")
    return {
        **{key: sum(each[key] for each in summaries) for key in ("hardware_sets", "enodes")},
        "stop_reason": next(stops, "saturated"),
        "front_proved": all(each["front_proved"] for each in summaries),
    }


def _cost_sets(
    workers: Workers, key: str, problem: Problem, parts: Sequence[Array]
) -> list[dict[str, Any]]:
    tasks = [
        Task(
            ("sets", key, digest(p.tobytes(), repr(problem.stand_ins is None))),
            search_sets,
            (problem, p),
        )
        for p in parts
    ]
    return workers.run("costing hardware sets", tasks)


def _warn_of_slow_hosts(request: Request, designs: Sequence[Design]) -> None:
    """Say so if the operations that follow a layer pipeline cannot keep up with its streams."""
    target = request.target
    for row in (each.figures for each in designs if pipeline_in(each._built)):
        if (work := row["host_cycles"] - target.host.start_cycles) > row[STREAM_COLUMNS[1]]:
            most = three_figures(request.batch * target.clock_mhz * 1e6 / work)
            notice(
                f"{request.names}: a layer pipeline's rate is that at its streams, but the host "
                f"can do the operations that are left to it for only {most} samples a second"
            )
            return
