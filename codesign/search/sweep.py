"""Which of a library's hardware sets are costed, and sharing them among jobs.

A user's library is costed whole. A derived one has far too many sets, so it takes two rounds: every
combination of atoms on a few memory configurations, and then the combinations that did well on
every memory configuration. On a very long workload those two rounds only pick sets, by a sample of
its kernels, and a third finds the mappings of the few that will be timed.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from codesign.base.arrays import Array
from codesign.search import effort
from codesign.search.pareto import spaced_out
from codesign.search.problem import Problem, search_sets
from codesign.search.selection import Estimates
from codesign.search.stand_ins import StandIns, stand_ins_for

_SAMPLED_SHARE = 0.5
_WORTH_A_ROUND = 0.95
_MANY_STEPS = 400  # with more, finding the mapping of each candidate takes long
_SPARE_FASTEST = 3  # since a sample may rank the fastest few wrongly

# It gives `search_sets` of each part, wherever that runs.
Mapper: TypeAlias = Callable[[Problem, Sequence[Array]], list[dict[str, Any]]]


class Swept(NamedTuple):
    candidates: list[dict[str, Any]]
    priced: bool  # some mappings were found by putting prices on a column
    offloadable: bool  # some atom of the library can run some operation
    costed: int  # hardware sets
    sampled: bool  # they were compared on a sample of the kernels
    left_out: int  # those that the limit on sets kept from being costed


def in_turn(problem: Problem, parts: Sequence[Array]) -> list[dict[str, Any]]:
    return [search_sets(problem, part) for part in parts]


def sweep(problem: Problem, most_sets: int, mapper: Mapper = in_turn, parts: int = 1) -> Swept:
    """Cost the problem's hardware sets, and return the candidates for its front."""
    space, results = problem.space, list[dict[str, Any]]()
    configs = space.library.seeds or range(space.shape[-1])
    wanted, seen = space.size // space.shape[-1] * len(configs), np.zeros(0, int)

    whole, stand_ins = problem, StandIns()
    if space.library.is_derived and not problem.every_atom:
        calls = (work.call for share in problem.shares for work in share.trellis.works)
        stand_ins = stand_ins_for(dict.fromkeys(filter(None, calls)))
        if stand_ins or problem.steps > _MANY_STEPS:
            problem = replace(problem, stand_ins=stand_ins)

    def cost(sets: Array) -> list[dict[str, Any]]:
        owners = space.picks(sets)[0] % parts
        results.extend(mapper(problem, [sets[owners == part] for part in np.unique(owners)]))
        return _best(problem, [each for result in results for each in result["candidates"]])

    # Past the limit, half is a seeded sample, and the rest are neighbours of the best so far.
    sets = np.arange(wanted) if wanted <= most_sets else _sample(wanted, most_sets)
    sets = sets // len(configs) * space.shape[-1] + np.take(configs, sets % len(configs))
    candidates: list[dict[str, Any]] = []
    while len(sets):
        candidates, seen = cost(sets), np.concatenate([seen, sets])
        if wanted <= most_sets:
            break
        near = [space.neighbours(each["set"]) for each in candidates]
        sets = np.setdiff1d(np.concatenate([seen[:0], *near]), seen)
        sets = np.sort(np.random.default_rng(0).permutation(sets)[: most_sets - len(seen)])
    left_out, count = max(wanted - len(seen), 0), space.shape[-1]

    # Memories for the best atoms, and then atoms for the fastest memories, while that gains much.
    tried_on, before = set(configs), 0.0
    while space.library.is_derived and candidates and not left_out:
        best = np.array([each["set"] for each in _by_speed(problem, candidates)], int)
        if not before:
            before, sets = _least(problem, candidates), space.with_memories(best, range(count))
        elif (
            _least(problem, candidates) < _WORTH_A_ROUND * before
            and best[0] % count not in tried_on
        ):
            tried_on.add(best[0] % count)
            before, sets = 0.0, np.arange(best[0] % count, space.size, count)
        else:
            break
        import os

        sets = np.setdiff1d(sets, seen)
        left_out = max(len(seen) + len(sets) - most_sets, 0)
        sets = np.sort(np.random.default_rng(0).permutation(sets)[left_out:])
        candidates, seen = cost(sets), np.concatenate([seen, sets])
        if os.environ.get("V"):
            print(
                len(sets),
                before,
                _least(problem, candidates),
                len(candidates),
                __import__("time").process_time(),
            )
    costed = len(seen)
    if problem is not whole and candidates:
        problem, sets = whole, _few_to_map(whole, candidates)
        results.clear()
        candidates = cost(sets)
    priced = any(result["priced"] for result in results)
    offloadable = any(result["offloadable"] for result in results)
    return Swept(candidates, priced, offloadable, costed, bool(stand_ins), left_out)


def _few_to_map(problem: Problem, candidates: list[dict[str, Any]]) -> Array:
    """Return the sets of as many candidates as there will be time for."""
    front = [each for each in candidates if not each["is_runner_up"]]
    kept = spaced_out(front, effort.FRONT.designs(problem.steps), problem.searched)
    ranked = _by_speed(problem, candidates)
    kept += ranked[: _SPARE_FASTEST + effort.NEAR_FASTEST.designs(problem.steps)]
    return np.unique([each["set"] for each in kept])


def _by_speed(problem: Problem, candidates: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(candidates, key=lambda each: each["columns"][problem.searched])


def _least(problem: Problem, candidates: list[dict[str, Any]]) -> float:
    return float(min(each["columns"][problem.searched] for each in candidates))


def _sample(size: int, most_sets: int) -> Array:
    count = max(int(most_sets * _SAMPLED_SHARE), 1)
    return np.sort(np.random.default_rng(0).choice(size, count, replace=False))


def _best(problem: Problem, candidates: list[dict[str, Any]]) -> list[dict[str, Any]]:
    if not candidates:
        return []
    candidates.sort(key=lambda each: (each["set"], each["pricing"]))
    columns = {
        c: np.array([each["columns"][c] for each in candidates]) for c in candidates[0]["columns"]
    }
    estimates = Estimates(np.array([each["set"] for each in candidates]), columns)
    chosen = problem.selector(estimates).items()
    return [candidates[position] | {"is_runner_up": mark} for position, mark in chosen]
