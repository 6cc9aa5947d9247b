"""What each kernel class costs on the host, and at best on each hardware set."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.extract.estimate import Context, Estimator
from codesign.extract.space import Space
from codesign.extract.terms import KernelClass, Kernels
from codesign.machine.job import Job, Tiling, describe
from codesign.schedule.program import host_cycles

# The latency of what cannot be done. It is finite so that a weight of zero still works on it.
NEVER = 1e30


class Placement(NamedTuple):
    kind: int  # a position in `Space.kinds`
    tiling: Tiling


class _Table(NamedTuple):
    """For one kind, by atom and scratchpads: the best tiling's position, and its cost."""

    kind: int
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
        self._tables: dict[tuple[str, Context], list[_Table]] = {}

    def score(self, cost: Array) -> Array:
        if len(cost) == 1:
            return np.asarray(cost[0])
        return np.asarray(
            sum(weight * row for weight, row in zip(self._weights, cost, strict=True))
        )

    def _vector(self, **columns: Array | float) -> Array:
        return np.stack(np.broadcast_arrays(*(columns.get(name, 0.0) for name in self.columns)))

    def on_host(self, call: KernelClass) -> Array:
        cycles = host_cycles(call.kernel, call.specs, self._space.target.host)
        macs = call.kernel.macs(*call.specs)
        return self._vector(latency_cycles=cycles, host_cycles=cycles, host_macs=macs)[:, None]

    def job(self, call: KernelClass) -> Job | None:
        """The call as a job, if the e-graph puts it on hardware."""
        return describe(call.kernel, call.specs) if call.tilings else None

    def on_atoms(self, call: KernelClass, context: Context, sets: Array) -> Array:
        """The cost on each of `sets`, with the best of its atoms."""
        best = self._vector(latency_cycles=np.full(len(sets), NEVER))
        for table in self._tables_of(call, context):
            cost = table.cost[:, self._space.picks[table.kind][sets], self._space.scratchpads[sets]]
            best = np.where(self.score(cost) < self.score(best), cost, best)
        return best

    def placement(self, call: KernelClass, context: Context, index: int) -> Placement:
        """The atom and tiling that give `on_atoms` its cost for one set."""

        def at(table: _Table) -> tuple[int, int]:
            return self._space.picks[table.kind][index], self._space.scratchpads[index]

        tables = self._tables_of(call, context)
        table = min(tables, key=lambda table: float(self.score(table.cost[:, *at(table)])))
        return Placement(table.kind, call.tilings[table.best[at(table)]])

    def _tables_of(self, call: KernelClass, context: Context) -> list[_Table]:
        if (call.key, context) not in self._tables:
            self._tabulate(call, context)
        return self._tables[call.key, context]

    def _tabulate(self, call: KernelClass, context: Context) -> None:
        """All places within a start at once: the search asks for each, and they share much."""
        job, space = self.job(call), self._space
        assert job is not None and call.core is not None
        contexts = [
            context._replace(opens=a, closes=b) for a in (False, True) for b in (False, True)
        ]
        self._tables |= {(call.key, each): [] for each in contexts}
        sites = self._kernels.sites(call.core)
        for kind, atoms in enumerate(space.kinds):
            able = np.array([atom.accepts(job) and atom.site in sites for atom in atoms])
            if not able.any():
                continue
            estimate = Estimator(
                job, call.tilings, atoms, space.library.scratchpads, space.target.bus
            )
            barred = np.where(estimate.feasible & able[:, None, None], 0, NEVER)
            for each in contexts:
                cycles, traffic = estimate(each)
                start = each.opens * space.target.host.start_cycles
                cost = self._vector(
                    latency_cycles=cycles + (barred + start),
                    accel_cycles=cycles,
                    host_cycles=start,
                    dram_bytes=traffic,
                )
                best = self.score(cost).argmin(axis=-1)
                cost = np.take_along_axis(cost, best[None, ..., None], axis=-1)[..., 0]
                absent = self._vector(latency_cycles=np.full_like(cost[0, :1], NEVER))
                table = _Table(kind, best, np.concatenate([cost, absent], axis=1))
                self._tables[call.key, each].append(table)
