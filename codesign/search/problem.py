"""One search as plain data, and the job that costs some of its hardware sets."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.search.budget import Budget
from codesign.search.columns import (
    ENERGY,
    EXACT_COLUMNS,
    HARDWARE_COLUMNS,
    LATENCY,
    LATENCY_COLUMNS,
    STEADY,
    TRADED_COLUMNS,
    own_latency,
)
from codesign.search.costs import Costs, is_able
from codesign.search.estimate import NEVER, Pinning
from codesign.search.request import Request
from codesign.search.search import best_costs, best_paths
from codesign.search.selection import Estimates, Selector
from codesign.search.space import Space
from codesign.search.stand_ins import StandIns
from codesign.search.terms import KernelClass
from codesign.search.trellis import GOAL, Decisions, Trellis, trellis_of
from codesign.search.useful import pinning_of
from codesign.search.values import ValueGraph

# For a column that mappings trade against latency, search again with each of these prices on it,
# in cycles; for energy, in cycles a nanojoule.
_PRICES = (2.0**-6, 2.0**-3, 1.0, 2.0**3, 2.0**6, 2.0**20)


class Share(NamedTuple):
    """One workload of the mix."""

    name: str
    weight: float
    macs: int
    steps: int
    trellis: Trellis


@dataclass(frozen=True)
class Problem:
    """All that a worker needs to cost hardware sets. It holds no e-graph and no tensor."""

    shares: Sequence[Share]
    space: Space
    budget: Budget
    objectives: tuple[str, ...]
    every_atom: bool
    pinning: Mapping[str, Pinning]  # empty unless weights are to be resident
    batch: int
    software: Mapping[str, float] | None  # the row of the all-software design, if that competes
    # With these, even if there are none, the sets are only compared and get no mappings.
    stand_ins: StandIns | None = None
    by_memory: bool = False  # sets compete only with those that have the same memories

    @cached_property
    def traded(self) -> list[str]:
        return [c for c in TRADED_COLUMNS if c in self.objectives or c in self.budget.limits]

    @property
    def unsearched_columns(self) -> list[str]:
        """The objectives and limits under which a set's fastest mapping may not be its best."""
        own = [own_latency(share.name) for share in self.shares]
        timed = STEADY if self.pinning else (*LATENCY_COLUMNS, *own)
        # A limit that only the exact counts can judge may rule out a design that hid another.
        judged = {*EXACT_COLUMNS, *TRADED_COLUMNS, *self.selector.spared}
        return [
            *(
                f"the objective {c}"
                for c in self.objectives
                if c not in (*HARDWARE_COLUMNS, *timed)
            ),
            *(f"the limit on {c}" for c in self.budget.limits if c not in judged),
        ]

    @property
    def searched(self) -> str:
        """The column of cycles that the search keeps low."""
        return "steady_cycles" if self.pinning else LATENCY

    @property
    def steps(self) -> int:
        """About how many steps a design has, in all its workloads."""
        return max(sum(share.steps for share in self.shares), 1)

    @property
    def selector(self) -> Selector:
        asked = self.budget, self.objectives, self.every_atom
        return Selector(self.space, *asked, self.software, self.by_memory)

    def pricings(self) -> Iterator[dict[str, float]]:
        """Yield no prices first; then prices on the limited columns, and on each objective too."""
        counted = ["accel_cycles", "host_macs"] * ("utilization" in self.objectives)
        free = dict.fromkeys([*self.traded, *counted], 0.0)
        yield free
        limited = tuple(self.budget.traded)
        groups = [limited, *((*limited, c) for c in self.traded if c not in limited)]
        for group in filter(None, groups):
            for price in _PRICES:
                yield free | {column: price * (1000 if column == ENERGY else 1) for column in group}


def problem_of(
    request: Request, graphs: Sequence[ValueGraph], space: Space, software: Mapping[str, float]
) -> tuple[Problem, list[Decisions]]:
    """Return a request as a problem, and for each workload what the moves of its trellis decide."""

    shared = cache(frozenset[int])  # thousands of calls have the same few answers

    @cache
    def takes(call: KernelClass, constant_weights: bool) -> frozenset[int]:
        atoms = enumerate(space.library.atoms)
        return shared(tuple(n for n, atom in atoms if is_able(atom, call, constant_weights)))

    shares, decisions = [], []
    for (workload, name, weight, _), graph in zip(request.subjects, graphs, strict=True):
        trellis, own = trellis_of(graph, takes, must_offload=len(graphs) == 1)
        shares.append(Share(name, weight, workload.macs, _fewest_steps(trellis), trellis))
        decisions.append(own)
    pinning = pinning_of(request.subjects[0].workload) if request.resident else {}
    rival = software if request.budget.allows(software) and not space.library.fixed else None
    asked = request.budget, request.objectives, request.every_atom
    return Problem(shares, space, *asked, pinning, request.batch, rival), decisions


def _fewest_steps(trellis: Trellis) -> int:
    """Return the calls on the path that has fewest, which is the one that fuses most."""
    fewest = {0: 0}
    for source, target, work in trellis.moves:
        steps = fewest[source] + bool(trellis.works[work].call)
        fewest[target] = min(fewest.get(target, steps), steps)
    return fewest.get(GOAL, 0)


def search_sets(problem: Problem, given: Any) -> dict[str, Any]:
    """Return, as JSON, the designs among those sets that may be on the front."""
    space, budget, sets = problem.space, problem.budget, np.asarray(given, int)
    floors = space.floors(sets)
    affordable = np.isfinite(floors["area"])
    for column, floor in floors.items():
        affordable &= floor <= budget.limits.get(column, np.inf)
    sets, floors = sets[affordable], {c: floor[affordable] for c, floor in floors.items()}

    works = [work for share in problem.shares for work in share.trellis.works]
    found: list[dict[str, Any]] = []
    priced, offloadable = False, not affordable.all()
    for pricing, prices in enumerate(problem.pricings()):
        costs = Costs(works, space, sets, prices, problem.pinning, problem.stand_ins)
        columns = _estimates(problem, costs, sets, floors["macs"])
        possible = columns[LATENCY] < NEVER
        offloadable |= bool(possible.any())
        estimates = Estimates(sets, floors | columns).taken(possible)
        found += _candidates(
            problem, costs, estimates.taken([*problem.selector(estimates)]), pricing
        )
        within = all(np.all(estimates.columns[c] <= budget.limits[c]) for c in budget.traded)
        if not pricing and within and {*problem.traded}.isdisjoint(problem.objectives):
            break
        priced = True  # prices find good mappings, but not all of them
    return {"candidates": found, "priced": priced, "offloadable": offloadable}


def _estimates(problem: Problem, costs: Costs, sets: Array, macs: Array) -> dict[str, Array]:
    """Return each column of the sets' best mappings, under the search cost."""
    each = [best_costs(share.trellis, costs, sets) for share in problem.shares]
    total = sum(share.weight * cost for share, cost in zip(problem.shares, each, strict=True))
    columns = dict(zip(costs.columns, np.asarray(total), strict=True))
    latency = np.where(np.max(each, axis=0)[0] < NEVER, columns[LATENCY], NEVER)
    clock = problem.space.target.clock_mhz
    if problem.pinning:
        columns |= {
            "steady_cycles": latency,
            "samples_per_second": problem.batch * clock * 1e6 / latency,
        }
        size = problem.pinning["product"].weight_bytes
        memory_configs = problem.space.library.memory_configs
        preloads = [
            size / bus.bytes if size <= sizes.weights else 0 for sizes, bus in memory_configs
        ]
        latency = latency + np.take(preloads, problem.space.picks(sets)[-1])
    columns |= {LATENCY: latency, "latency_us": latency / clock}
    if len(each) > 1:
        columns |= {own_latency(s.name): c[0] for s, c in zip(problem.shares, each, strict=True)}
    if "utilization" in problem.objectives:
        offloaded = (
            sum(share.weight * share.macs for share in problem.shares) - columns["host_macs"]
        )
        columns["utilization"] = offloaded / np.maximum(macs * columns["accel_cycles"], 1)
    return columns


def _candidates(
    problem: Problem, costs: Costs, chosen: Estimates, pricing: int
) -> list[dict[str, Any]]:
    """Return the chosen sets with their best mappings.

    For each workload, a path lists its moves, and `places` a slot and the position of a tiling for
    each move that is on an atom.
    """
    columns = {name: column.tolist() for name, column in chosen.columns.items()}
    found: list[dict[str, Any]] = [
        {"set": index, "pricing": pricing, "paths": [], "places": []}
        | {"columns": {name: column[position] for name, column in columns.items()}}
        for position, index in enumerate(chosen.sets.tolist())
    ]
    cells = costs.cells(chosen.sets)
    for trellis in (
        share.trellis for share in problem.shares if found and problem.stand_ins is None
    ):
        paths = best_paths(trellis, costs, chosen.sets)
        used = {trellis.moves[move][2] for move in set().union(*paths)}
        places = {
            w: costs.placements(trellis.works[w], cells) for w in used if trellis.works[w].context
        }
        for position, (candidate, path) in enumerate(zip(found, paths, strict=True)):
            works = (trellis.moves[move][2] for move in path)
            candidate["paths"].append(path)
            candidate["places"].append([places[work][position] for work in works if work in places])
    return found
