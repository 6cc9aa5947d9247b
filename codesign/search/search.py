"""The best path through a trellis, for many hardware sets at once."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from codesign.base.arrays import Array
from codesign.search.costs import THREADS, Costs
from codesign.search.estimate import NEVER
from codesign.search.trellis import GOAL, Trellis

_TOGETHER = 2**14  # sets, so that the live states stay in the cache


def best_costs(trellis: Trellis, costs: Costs, sets: Array) -> Array:
    """Return the least cost of each hardware set, as an array of shape (columns, sets)."""
    parts = np.array_split(sets, len(sets) // _TOGETHER + 1)
    with ThreadPoolExecutor(THREADS) as pool:
        return np.concatenate(
            list(pool.map(lambda part: _walk(trellis, costs, part, None), parts)), axis=1
        )


def best_paths(trellis: Trellis, costs: Costs, sets: Array) -> list[list[int]]:
    """Return the moves of each set's best path. Those that decide the first values come first."""
    taken: dict[int, Array] = {}
    _walk(trellis, costs, sets, taken)
    paths: list[list[int]] = [[] for _ in sets]
    for position, path in enumerate(paths):
        state = GOAL
        while state:
            path.append(move := taken[state].item(position))
            state = trellis.moves[move][0]
    return paths


def _walk(trellis: Trellis, costs: Costs, sets: Array, taken: dict[int, Array] | None) -> Array:
    """Return each set's least cost, and put the best move into each state in `taken`.

    Of equal moves, the first wins.
    """
    cells, shape = costs.cells(sets), (len(costs.columns), len(sets))
    last_use = {work: number for number, (_, _, work) in enumerate(trellis.moves)}
    last_exit = {state: number for number, (state, _, _) in enumerate(trellis.moves)}
    best, paid = {0: np.zeros(shape)}, dict[int, Array]()
    for number, (source, target, work) in enumerate(trellis.moves):
        if work not in paid:
            paid[work] = costs.of(trellis.works[work], cells)
        cost = best[source] + paid[work]
        if (known := best.setdefault(target, cost)) is cost:
            if taken is not None:
                taken[target] = np.full(len(sets), number, np.int32)
        elif taken is None and len(cost) == 1:
            np.minimum(cost, known, out=known)
        else:
            better = costs.score(cost) < costs.score(known)
            np.copyto(known, cost, where=better)
            if taken is not None:
                taken[target][better] = number
        if last_use[work] == number:
            del paid[work]
        if last_exit[source] == number:
            del best[source]
    return best.get(GOAL, np.full(shape, NEVER))
