"""Which of a library's hardware sets are costed, and sharing them among jobs.

A user's library is costed whole. A derived one has far too many sets, so it goes in rounds: every
combination of atoms on a few memory configurations, and then the combinations that did well on
every memory configuration. Both rounds are then repeated from the memories of the fastest, for
as long as that gains. On a long workload these rounds only compare sets, more roughly, and a last
one finds the mappings of those that will be timed.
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
from codesign.search.stand_ins import stand_ins_for

_SAMPLED_SHARE = 0.5
_WORTH_A_ROUND = 0.95  # the share of the cycles under which a long workload gets more rounds
_A_LITTLE_SMALLER = 0.9
_MANY_STEPS = 16  # with more, sets are first compared more roughly, and only some are mapped
_MOST_SLOWER = 16  # than the fastest; on thousands of layers, slower designs have too many blocks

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
    comparing = _for_comparing(problem)
    rounds = _Rounds(comparing, most_sets, mapper, parts)
    rounds.cost_seeds()
    if problem.space.library.is_derived:
        rounds.cost_memories()
        if not comparing.stand_ins:
            rounds.cost_neighbours()
    costed, left_out = len(rounds.seen), rounds.left_out
    if comparing is not problem and rounds.candidates:
        sets = _few_to_map(comparing, rounds.candidates)
        rounds = _Rounds(problem, len(sets), mapper, parts)
        rounds.cost(sets)
    found = rounds.candidates, rounds.priced, rounds.offloadable
    return Swept(*found, costed, bool(comparing.stand_ins), left_out)


def _for_comparing(problem: Problem) -> Problem:
    """Return the problem itself; or, if it is long, one that only compares sets."""
    if not problem.space.library.is_derived or problem.every_atom:
        return problem
    calls = (work.call for share in problem.shares for work in share.trellis.works)
    stand_ins = stand_ins_for(dict.fromkeys(filter(None, calls)))
    is_long = stand_ins or problem.steps > _MANY_STEPS
    return replace(problem, stand_ins=stand_ins) if is_long else problem


class _Rounds:
    """Costs at most so many sets of a problem, and keeps the `candidates` among all it has seen."""

    def __init__(self, problem: Problem, most_sets: int, mapper: Mapper, parts: int) -> None:
        self._problem, self._most_sets = problem, most_sets
        self._mapper, self._parts = mapper, parts
        self._space, self._configs = problem.space, problem.space.shape[-1]
        self._seeds = self._space.library.seeds or range(self._configs)
        self._found: list[dict[str, Any]] = []
        self.candidates: list[dict[str, Any]] = []
        self.seen, self.left_out = np.zeros(0, int), 0
        self.priced = self.offloadable = False

    def cost(self, sets: Array, *, by_memory: bool = False) -> None:
        """Cost those of the sets that are new; or a seeded sample of them, up to the limit."""
        sets = np.setdiff1d(sets, self.seen)
        excess = max(len(self.seen) + len(sets) - self._most_sets, 0)
        sets = np.sort(np.random.default_rng(0).permutation(sets)[excess:])
        owners = self._space.picks(sets)[0] % self._parts
        problem = replace(self._problem, by_memory=by_memory)
        for result in self._mapper(problem, [sets[owners == n] for n in np.unique(owners)]):
            self._found += result["candidates"]
            self.priced |= result["priced"]
            self.offloadable |= result["offloadable"]
        self.candidates = _best(problem, self._found)
        self.seen, self.left_out = np.concatenate([self.seen, sets]), self.left_out + excess

    def cost_seeds(self) -> None:
        """Cost every combination of atoms on the library's seeds, or on all its memories.

        Past the limit, half is a seeded sample, and the rest are neighbours of the best so far.
        """
        space, seeds, most = self._space, self._seeds, self._most_sets
        wanted = space.size // self._configs * len(seeds)
        sets = np.arange(wanted) if wanted <= most else _sample(wanted, most)
        sets = sets // len(seeds) * self._configs + np.take(seeds, sets % len(seeds))
        # Atoms that lose on one seed to others on the next may win on the memories between them.
        self.cost(sets, by_memory=space.library.is_derived and wanted < most)
        costed = 0
        while wanted > most and self.candidates and costed < len(self.seen) < most:
            costed = len(self.seen)
            self.cost(np.concatenate([space.neighbours(each["set"]) for each in self.candidates]))
        self.left_out = max(wanted - len(self.seen), 0)

    def cost_memories(self) -> None:
        """Cost the candidates' atoms on all memories, and all atoms on the fastest's, in turn."""
        configs, tried = self._space.library.memory_configs, set(self._seeds)
        while self.candidates and not self.left_out:
            before, _ = self._fastest
            best = np.array([each["set"] for each in self.candidates])
            self.cost(self._space.with_memories(best, range(self._configs)))
            cycles, fastest = self._fastest
            # A narrower bus may leave just the room that larger atoms need.
            sizes = configs[fastest].scratchpads
            new = {at for at, each in enumerate(configs) if each.scratchpads == sizes} - tried
            is_long = self._problem.stand_ins is not None
            if not new or self.left_out or (is_long and cycles >= _WORTH_A_ROUND * before):
                return
            tried |= new
            every = np.arange(0, self._space.size, self._configs)
            self.cost(self._space.with_memories(every, sorted(new)))
            if self._fastest[0] >= cycles:
                return

    def cost_neighbours(self) -> None:
        """Cost the sets that differ from a candidate in one atom, and are a little smaller.

        Where two atoms share the products, the balance between them depends on the memories. So a
        pair that lost on every seed may still fill a gap in the front.
        """
        front = [
            each
            for each in self.candidates
            if sum(atom.macs > 0 for atom in self._space.atoms(each["set"]).values()) > 1
            and not each["is_runner_up"]
        ]
        if front and not self.left_out:
            around = [self._space.neighbours(each["set"]) for each in front]
            own = np.repeat([each["columns"]["area"] for each in front], list(map(len, around)))
            areas = self._space.floors(sets := np.concatenate(around))["area"]
            self.cost(sets[(_A_LITTLE_SMALLER * own < areas) & (areas < own)])

    @property
    def _fastest(self) -> tuple[float, int]:
        """The cycles of the fastest candidate, and the position of its memory configuration."""
        fastest = _by_speed(self._problem, self.candidates)[0]
        return fastest["columns"][self._problem.searched], fastest["set"] % self._configs


def _few_to_map(problem: Problem, candidates: list[dict[str, Any]]) -> Array:
    """Return the sets of as many candidates as there will be time for."""
    ranked = _by_speed(problem, candidates)
    front = [each for each in candidates if not each["is_runner_up"]]
    if problem.stand_ins:
        slowest = _MOST_SLOWER * ranked[0]["columns"][problem.searched]
        front = [each for each in front if each["columns"][problem.searched] <= slowest]
    kept = spaced_out(front, effort.FRONT.designs(problem.steps), problem.searched)
    kept += ranked[: effort.MAPPED.designs(problem.steps)]
    return np.unique([each["set"] for each in kept])


def _by_speed(problem: Problem, candidates: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(candidates, key=lambda each: each["columns"][problem.searched])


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
