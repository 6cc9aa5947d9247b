"""Choosing the designs of a front from among those that were timed."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from codesign.base.errors import InputError
from codesign.hardware.accelerator import Hardware
from codesign.search.columns import LATENCY, figure_in, on_front
from codesign.search.designs import Point
from codesign.search.request import Request

MOST_DESIGNS = 2000  # on a front

_Row = TypeVar("_Row", bound=Mapping[str, Any])


class OverBudget(InputError):
    """No design meets the budget."""


def spaced_out(candidates: Sequence[_Row], most: int, column: str) -> list[_Row]:
    """Return at most so many of the candidates, with the narrowest gaps in that column closed up.

    Each that goes has a neighbour that is nearly as fast, or one that is faster and hardly larger.
    """
    kept = sorted(candidates, key=lambda each: -each["columns"][column])
    places = np.log([[each["columns"][c] for c in ("area", column)] for each in kept] or [[1, 1]])
    while len(kept) > max(most, 2):
        wider, faster = abs(np.diff(places, axis=0)).T
        gone = 1 + int((wider[1:] * faster[:-1]).argmin())
        places = np.delete(places, gone, axis=0)
        del kept[gone]
    return sorted(kept, key=lambda each: each["columns"]["area"])


def front_of(request: Request, timed: Sequence[Point], uncosted_sets: int) -> list[Point]:
    """Return the points to list, by rising area, or raise `OverBudget` if none is within it."""
    points = [point for point in timed if request.budget.allows(point.figures)]
    if not points:
        cut = (
            f". The limit on hardware sets left {uncosted_sets:,} uncosted" if uncosted_sets else ""
        )
        raise OverBudget(_shortfall(request, timed) + cut)
    found = [(point.figures, point.hardware) for point in points]
    return [points[position] for position in listed(request, found, request.objectives)]


def listed(
    request: Request,
    designs: Sequence[tuple[Mapping[str, Any], Hardware | None]],
    objectives: Sequence[str],
) -> list[int]:
    """Return the positions of the designs to list, by area, from their figures and hardware.

    Those are the front, and any others that the request asks for.
    """
    rows = [figures for figures, _ in designs]
    order = sorted(range(len(rows)), key=lambda at: (rows[at]["area"], rows[at][LATENCY]))
    marks = on_front([rows[at] for at in order], objectives)
    return [
        at
        for at, is_on in zip(order, marks, strict=True)
        if is_on or request.library.fixed or request.lists(designs[at][1])
    ]


def _shortfall(request: Request, timed: Sequence[Point]) -> str:
    """Return a message that names the design which is least over the budget, and by what."""
    asked = request.budget.asked

    def broken(point: Point) -> list[str]:
        return [
            column for column, limit in asked.items() if figure_in(point.figures, column) > limit
        ]

    def excess(point: Point) -> float:
        return sum(
            math.log1p(figure_in(point.figures, c)) - math.log1p(asked[c]) for c in broken(point)
        )

    nearest = min(timed, key=excess)
    over = ", ".join(
        f"{column}={figure_in(nearest.figures, column):.12g}" for column in broken(nearest)
    )
    names = ", ".join(subject.workload.name for subject in request.subjects)
    return (
        f"{names}: no design on {request.target.name} meets {request.budget}; "
        f"the nearest found, {nearest.hardware or 'all software'}, has {over}"
    )
