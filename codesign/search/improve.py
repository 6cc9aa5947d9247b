"""From the search's candidates to timed designs, and from the best of those to better ones.

The search cost is good to a few per cent, and knows nothing of groups, or of constants that load
several layers ahead. Exact timing makes up for that, in four steps:

1. It times the candidates for the front.
2. It times the runners-up for the fastest, until none that is left can be expected to win.
3. It tries depth-first groups, along the front and near the fastest.
4. It tries the next larger memories around the fastest few, for as long as that helps.

Timing a design takes about as long as it has steps. So each count of designs is a number of steps
to spend, over the workload's own. Effort counts work and not time, and results repeat.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from codesign.hardware.accelerator import Hardware
from codesign.hardware.memory import ACTIVATION_SIZES, MOST_BYTES, MOST_CHANNELS, Scratchpads
from codesign.search.columns import on_front
from codesign.search.depth_first import depth_first
from codesign.search.designs import Point
from codesign.search.pareto import MOST_DESIGNS, spaced_out
from codesign.search.request import Request
from codesign.search.space import hardware_columns

_Candidate: TypeAlias = Mapping[str, Any]


class _Effort(NamedTuple):
    """The steps to spend on some designs, and how few of those there may be."""

    steps: int
    fewest: int

    def designs(self, steps_each: int) -> int:
        return max(self.steps // max(steps_each, 1), self.fewest)


_FRONT, _RUNNERS_UP = _Effort(6000, 12), _Effort(1200, 2)
_GROUPED_ALONG, _GROUPED_NEAR, _GROWN = _Effort(2000, 3), _Effort(500, 2), _Effort(120, 1)
_LUCK = 0.96  # a runner-up may beat its estimate by this much more than any other has
_NEAR = 1.15  # groups may make the fastest of a design that is within this ratio of it
_WORTH_GROWING = 0.998


def timed_designs(
    request: Request,
    software: Point,
    candidates: Sequence[_Candidate],
    time: Callable[[_Candidate], Point | None],
) -> list[Point]:
    """Return every design that was timed. `time` gives a candidate's point, if it has one."""
    # Fusion leaves far fewer steps than the workload has operations.
    steps = max((sum(map(len, each["places"])) for each in candidates), default=1)
    front = [each for each in candidates if not each["is_runner_up"]]
    is_thinned = request.is_default_library and not request.every_atom
    front = spaced_out(
        front, _FRONT.designs(steps) if is_thinned else MOST_DESIGNS, request.searched
    )
    points = list(filter(None, map(time, front)))

    runners_up = [each for each in candidates if not any(each is own for own in front)]
    runners_up.sort(key=lambda each: each["columns"][request.searched])
    for candidate in runners_up[: _RUNNERS_UP.designs(steps)]:
        fastest = _by_speed(request, points)[:8]
        luck = min((p.figures[request.searched] / p.estimate for p in fastest), default=0)
        hope = _LUCK * luck * candidate["columns"][request.searched]
        if fastest and hope > fastest[0].figures[request.searched]:
            break
        points += filter(None, [time(candidate)])

    for point in _worth_grouping(request, points, steps):
        points += depth_first(request, point)
    if request.is_default_library:
        tried = {point.hardware for point in points}
        for point in _by_speed(request, points)[: _GROWN.designs(steps)]:
            points += _grown(request, point, tried)
    return [software, *points]


def _by_speed(request: Request, points: Sequence[Point]) -> list[Point]:
    """Return the points that are within the budget, the fastest first."""
    allowed = (point for point in points if request.budget.allows(point.figures))
    return sorted(allowed, key=lambda p: (p.figures[request.searched], p.figures["area"]))


def _worth_grouping(request: Request, points: Sequence[Point], steps: int) -> list[Point]:
    """Return the points that are near the fastest, and some that are spread along the front."""
    ranked = sorted(points, key=lambda point: point.figures[request.searched])
    near = [
        p
        for p in ranked
        if p.figures[request.searched] < _NEAR * ranked[0].figures[request.searched]
    ]
    near = near[: _GROUPED_NEAR.designs(steps)]
    others = sorted(points, key=lambda point: point.figures["area"])
    marks = on_front([point.figures for point in others], request.objectives)
    front = [{"columns": p.figures, "point": p} for p, on in zip(others, marks, strict=True) if on]
    along = (
        each["point"] for each in spaced_out(front, _GROUPED_ALONG.designs(steps), request.searched)
    )
    return near + [point for point in along if not any(point is each for each in near)]


def _grown(request: Request, point: Point, tried: set[Hardware | None]) -> Iterator[Point]:
    """Yield the point with larger memories, and again from the fastest of those if it gains."""
    while point.hardware is not None:
        found = []
        for sizes in _larger(point.hardware.scratchpads):
            hardware = request.built(replace(point.hardware, scratchpads=sizes))
            if hardware not in tried and request.budget.allows(
                hardware_columns(hardware, request.target)
            ):
                tried.add(hardware)
                found.append(point.changed(request, hardware))
        enough = _WORTH_GROWING * point.figures[request.searched]
        if not (
            better := [p for p in _by_speed(request, found) if p.figures[request.searched] < enough]
        ):
            return
        yield from better
        point = better[0]


def _larger(sizes: Scratchpads) -> Iterator[Scratchpads]:
    """Yield the next sizes. Weights load ahead only as far as their biases and scales can too."""
    weights, channels = min(2 * sizes.weights, MOST_BYTES), min(2 * sizes.channels, MOST_CHANNELS)
    yield replace(sizes, weights=weights)
    yield replace(sizes, channels=channels)
    yield replace(sizes, weights=weights, channels=channels)
    for size in [size for size in ACTIVATION_SIZES if size > sizes.activations][:2]:
        yield replace(sizes, activations=size)
