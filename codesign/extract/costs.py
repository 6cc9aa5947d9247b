"""What each kernel class costs on the host, and at best on each hardware set."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.extract.estimate import NEVER, Context, Estimator
from codesign.extract.space import Space
from codesign.extract.terms import KernelClass, Kernels
from codesign.machine.atom import Atom
from codesign.machine.job import Job
from codesign.machine.tiling import Tiling
from codesign.schedule.program import host_cycles

# Added for each operation, so that of extractions that take equally long the shortest wins.
_TIE_BREAK = 2.0**-12
_THREADS = 2


class Placement(NamedTuple):
    slot: int
    tiling: Tiling


class _Table(NamedTuple):
    """For one slot, by atom and shell: the best tiling's position, and its cost."""

    best: Array
    cost: Array


class Costs:
    """A cost is a vector: the latency, then each column in `penalties`.

    The best is the one with the least `score`, in which a unit of a column counts as its penalty
    in cycles. With no penalties, that is the fastest.
    """

    def __init__(self, kernels: Kernels, space: Space, penalties: Mapping[str, float]) -> None:
        self._kernels, self._space = kernels, space
        self.columns = ["latency_cycles", *penalties]
        self._weights = [1.0, *penalties.values()]
        self._tables: dict[tuple[str, Context], dict[int, _Table]] = {}
        self.of_nothing = self._vector(latency_cycles=np.full(1, _TIE_BREAK))

    def score(self, cost: Array) -> Array:
        if len(cost) == 1:
            return np.asarray(cost[0])
        return np.asarray(
            sum(weight * row for weight, row in zip(self._weights, cost, strict=True))
        )

    def _vector(self, **columns: Array | float) -> Array:
        rows = np.broadcast_arrays(*(columns.get(name, 0.0) for name in self.columns))
        return np.stack(rows) if len(rows) > 1 else np.asarray(rows[0])[None]

    def on_host(self, call: KernelClass) -> Array:
        cycles = host_cycles(call.kernel, call.specs, self._space.target.host)
        cost = self._vector(
            latency_cycles=cycles, host_cycles=cycles, host_macs=call.kernel.macs(*call.specs)
        )
        return np.asarray(cost[:, None] + self.of_nothing)

    def cells(self, sets: Array) -> list[Array]:
        """For each slot, where each of `sets` is in its flattened tables."""
        space = self._space
        return [
            picks[sets] * len(space.library.shells) + space.shells[sets] for picks in space.picks
        ]

    def on_atoms(self, call: KernelClass, context: Context, cells: list[Array]) -> Array | None:
        """The cost on each set, with the best of its atoms; None if no atom takes the call."""
        best = None
        for slot, table in self._tables_of(call, context).items():
            cost = table.cost.reshape(len(self.columns), -1).take(cells[slot], axis=1)
            best = (
                cost if best is None else np.where(self.score(cost) < self.score(best), cost, best)
            )
        return best

    def placement(self, call: KernelClass, context: Context, index: int) -> Placement:
        """The atom and tiling that give `on_atoms` its cost for one set."""
        tables, space = self._tables_of(call, context), self._space
        at = {slot: (space.picks[slot][index], space.shells[index]) for slot in tables}
        slot = min(tables, key=lambda slot: float(self.score(tables[slot].cost[:, *at[slot]])))
        return Placement(slot, call.tilings[tables[slot].best[at[slot]]])

    def _tables_of(self, call: KernelClass, context: Context) -> dict[int, _Table]:
        if (call.key, context) not in self._tables:
            self._tabulate(call, context)
        return self._tables[call.key, context]

    def _able(self, atom: Atom, call: KernelClass, job: Job, context: Context) -> bool:
        assert call.core is not None
        if call.family != atom.FAMILY or not atom.accepts(job):
            return False
        weights = context.constant_weights or atom.takes_any_weights(job)
        return weights and atom.site in self._kernels.sites(call.core)

    def _tabulate(self, call: KernelClass, context: Context) -> None:
        """All places within a start at once: the search asks for each, and they share much."""
        job, space = call.job, self._space
        assert job is not None
        shells = space.library.shells
        contexts = [
            context._replace(opens=a, closes=b) for a, b in product((False, True), repeat=2)
        ]
        self._tables |= {(call.key, each): {} for each in contexts}
        for (slot, atoms), kind in product(enumerate(space.slots), space.library.kinds):
            rows = [
                i
                for i, atom in enumerate(atoms)
                if type(atom) is kind and self._able(atom, call, job, context)
            ]
            if not rows:
                continue
            estimate = Estimator(job, call.tilings, [atoms[i] for i in rows], shells)
            # NumPy lets go of the interpreter for arrays of this size.
            with ThreadPoolExecutor(_THREADS) as pool:
                found = list(pool.map(partial(self._best_tilings, estimate), contexts))
            shape = len(atoms) + 1, len(shells)
            for each, (best, cost) in zip(contexts, found, strict=True):
                nowhere = self._vector(latency_cycles=np.full(shape, NEVER))
                table = self._tables[call.key, each].setdefault(
                    slot, _Table(np.zeros(shape, int), nowhere)
                )
                table.best[rows], table.cost[:, rows] = best, cost

    def _best_tilings(self, estimate: Estimator, context: Context) -> _Table:
        cycles, traffic = estimate(context)
        start = context.opens * self._space.target.host.start_cycles
        costs = self._vector(
            latency_cycles=cycles, accel_cycles=cycles, host_cycles=start, dram_bytes=traffic
        )
        best = self.score(costs).argmin(axis=-1)
        cost = np.take_along_axis(costs, best[None, ..., None], axis=-1)[..., 0].astype(float)
        cost[0] += start + _TIE_BREAK
        return _Table(best, cost)
