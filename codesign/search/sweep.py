"""Sharing a library's hardware sets among jobs, and stopping at a limit on them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from codesign.base.arrays import Array
from codesign.search.problem import Problem, search_sets
from codesign.search.selection import Estimates

_SAMPLED_SHARE = 0.5

# It gives `search_sets` of each part, wherever that runs.
Mapper: TypeAlias = Callable[[Problem, Sequence[Array]], list[dict[str, Any]]]


class Swept(NamedTuple):
    candidates: list[dict[str, Any]]
    priced: bool  # some mappings were found by putting prices on a column
    offloadable: bool  # some atom of the library can run some operation
    left_out: int  # sets that were never costed


def in_turn(problem: Problem, parts: Sequence[Array]) -> list[dict[str, Any]]:
    return [search_sets(problem, part) for part in parts]


def sweep(problem: Problem, most_sets: int, mapper: Mapper = in_turn, parts: int = 1) -> Swept:
    """Cost the problem's hardware sets, and return the candidates for its front.

    Past `most_sets`, it costs a seeded sample, and then the neighbours of the best so far.
    """
    space, results, seen = problem.space, [], np.zeros(0, int)
    if space.size <= most_sets:
        sets = np.arange(space.size)
    else:
        count = max(int(most_sets * _SAMPLED_SHARE), 1)
        sets = np.sort(np.random.default_rng(0).choice(space.size, count, replace=False))
    candidates: list[dict[str, Any]] = []
    while len(sets):
        owners = space.picks(sets)[0] % parts
        results += mapper(problem, [sets[owners == part] for part in np.unique(owners)])
        candidates = _best(problem, [each for result in results for each in result["candidates"]])
        if len(seen := np.concatenate([seen, sets])) == space.size:
            break
        near = [space.neighbours(each["set"]) for each in candidates]
        sets = np.setdiff1d(np.concatenate([seen[:0], *near]), seen)
        sets = np.sort(np.random.default_rng(0).permutation(sets)[: most_sets - len(seen)])
    priced = any(result["priced"] for result in results)
    offloadable = any(result["offloadable"] for result in results)
    return Swept(candidates, priced, offloadable, space.size - len(seen))


def _best(problem: Problem, candidates: list[dict[str, Any]]) -> list[dict[str, Any]]:
    if not candidates:
        return []
    candidates.sort(key=lambda each: (each["set"], each["pricing"]))
    columns = {
        c: np.array([each["columns"][c] for each in candidates]) for c in candidates[0]["columns"]
    }
    estimates = Estimates(np.array([each["set"] for each in candidates]), columns)
    return [candidates[position] for position in problem.selector(estimates)]
