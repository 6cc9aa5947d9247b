"""From the search's candidates to timed designs, and from the best of those to better ones.

The search cost may be a tenth or more out where atoms overlap. It knows nothing of groups, or of
constants that load several layers ahead. Exact timing makes up for that, in four steps:

1. It times the candidates for the front.
2. From the fastest estimate down, it times the runners-up too, and tries depth-first groups in
   each, until none that is left can be expected to win.
3. It tries groups along the rest of the front.
4. It tries the next larger memories around the fastest few, for as long as that helps.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from codesign.hardware.accelerator import Hardware
from codesign.hardware.memory import ACTIVATION_SIZES, MOST_BYTES, MOST_CHANNELS, Scratchpads
from codesign.search import effort
from codesign.search.depth_first import depth_first
from codesign.search.designs import Point
from codesign.search.pareto import MOST_DESIGNS, spaced_out
from codesign.search.request import Request
from codesign.search.space import hardware_columns

_Candidate: TypeAlias = Mapping[str, Any]


_LUCK = 0.95  # a design may beat its estimate by this much more than any other has
_USUAL_LUCK = 0.9  # and any may take this share of its estimate, by overlap and groups
_WORTH_GROWING = 0.998


def timed_designs(
    request: Request,
    software: Point,
    steps: int,
    candidates: Sequence[_Candidate],
    time: Callable[[_Candidate], Point | None],
) -> list[Point]:
    """Return every design that was timed. `time` gives a candidate's point, if it has one.

    A design has about so many `steps`.
    """

    def estimate(candidate: _Candidate) -> float:
        return float(candidate["columns"][request.searched])

    front = [each for each in candidates if not each["is_runner_up"]]
    is_thinned = request.is_default_library and not request.every_atom
    front = spaced_out(
        front, effort.FRONT.designs(steps) if is_thinned else MOST_DESIGNS, request.searched
    )
    first = {id(each): time(each) for each in sorted(front, key=estimate)}
    points, grouped, luck = list(filter(None, first.values())), list[Point](), _USUAL_LUCK

    for candidate in sorted(candidates, key=estimate)[: effort.NEAR_FASTEST.designs(steps)]:
        fastest = [point.figures[request.searched] for point in _by_speed(request, points)[:1]]
        hope = _LUCK * luck * estimate(candidate)
        if fastest and hope > fastest[0]:
            break
        if point := first[id(candidate)] if id(candidate) in first else time(candidate):
            grouped.append(point)
            own = [point, *depth_first(request, point)]
            points += own[id(candidate) in first :]
            luck = min(luck, *(each.figures[request.searched] / each.estimate for each in own))

    count = effort.GROUPED.designs(steps)
    # Groups gain most where the estimate was too hopeful, so those that now lose are tried too.
    for candidate in spaced_out(front, count, request.searched) if count else ():
        point = first[id(candidate)]
        if point and not any(point is each for each in grouped):
            points += depth_first(request, point)
    if request.is_default_library:
        tried = {point.hardware for point in points}
        for point in _by_speed(request, points)[: effort.GROWN.designs(steps)]:
            points += _grown(request, point, tried)
    return [software, *points]


def _by_speed(request: Request, points: Sequence[Point]) -> list[Point]:
    """Return the points that are within the budget, the fastest first."""
    allowed = (point for point in points if request.budget.allows(point.figures))
    return sorted(allowed, key=lambda p: (p.figures[request.searched], p.figures["area"]))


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
