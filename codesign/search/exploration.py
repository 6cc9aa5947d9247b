"""The steps of an exploration, from workloads and a library of atoms to a Pareto front."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from codesign.base.errors import InputError
from codesign.base.progress import notice, progress
from codesign.search.designs import DesignTimer, Point
from codesign.search.doubts import SMALLER_SEARCH, doubts_of, notice_host_work
from codesign.search.improve import timed_designs
from codesign.search.library_facts import saturated
from codesign.search.pareto import front_of
from codesign.search.problem import problem_of
from codesign.search.request import Request
from codesign.search.space import Space
from codesign.search.sweep import Mapper, in_turn, sweep
from codesign.search.useful import library_for
from codesign.search.values import ValueGraph


class Exploration(NamedTuple):
    points: list[Point]  # by rising area
    summary: dict[str, Any]
    software: Point  # whether or not it is among those


def explore(request: Request, mapper: Mapper = in_turn, parts: int = 1) -> Exploration:
    """Return the front that a request asks for. `mapper` costs the hardware sets, in `parts`."""
    # Rewrite each workload, until its e-graph has every way to run it on the library's atoms.
    with progress("rewriting"), _memory_for(request, "building its e-graph", SMALLER_SEARCH):
        egraphs = [saturated(subject.workload, request.library) for subject in request.subjects]
        is_short = any(atom.scaled_bits < 32 for atom in request.library.tiled_atoms)
        graphs = [ValueGraph(egraph, calibrates=is_short) for egraph in egraphs]

    # Derive hardware from the kernels, and compose pipelines for the work that suits them.
    library = library_for(request, graphs)
    space = Space(library, request.target, request.builder)

    costing = "costing hardware sets"
    with progress(costing), _memory_for(request, costing, f"lower --max-sets, or {SMALLER_SEARCH}"):
        # Lay each e-graph out as a trellis, whose paths are its mappings.
        timer = DesignTimer(request, graphs, space)
        problem, decisions = problem_of(request, graphs, space, timer.software.figures)

        # Find each hardware set's best mapping under the search cost, and keep the promising sets.
        swept = sweep(problem, request.most_sets, mapper, parts)

        # Schedule those, count their cycles exactly, and improve on the best. The front is taken
        # from these counts.
        time = partial(timer.point, decisions=decisions)
        timed = timed_designs(request, timer.software, problem.steps, swept.candidates, time)
        points = front_of(request, timed, swept.left_out)

    # Say why a better design might exist, and why any work that matters is left to the host.
    doubts = doubts_of(request, egraphs, problem, swept)
    if timer.too_long and not request.is_default_library:
        notice(
            f"{timer.too_long:,} slow designs are left out, since their programs would have over "
            f"{timer.most_blocks:,} blocks and take long to build; --all lists them"
        )
    notice_host_work(request, egraphs, graphs, library, swept, points)
    stops = [egraph.stop_reason for egraph in egraphs if egraph.stop_reason != "saturated"]
    summary = {
        "hardware_sets": 1 + swept.costed,
        "enodes": sum(egraph.enodes for egraph in egraphs),
        "stop_reason": "set_limit" if swept.left_out else stops[0] if stops else "saturated",
        "front_proved": not doubts,
    }
    return Exploration(points, summary, timer.software)


@contextmanager
def _memory_for(request: Request, doing: str, remedy: str) -> Iterator[None]:
    """Blame the search for a lack of memory within it, since it holds none of the tensors."""
    try:
        yield
    except MemoryError:
        cause = f"the search ran out of memory {doing}"
        raise InputError(f"{request.names}: {cause}; {remedy}") from None
