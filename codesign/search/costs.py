"""What each kernel class costs on the host, and at best on each hardware set."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.base.numbers import ceil_div
from codesign.hardware.atom import Atom
from codesign.hardware.job import Job
from codesign.hardware.sparse.atom import SparseAtom
from codesign.hardware.sparse.job import SparseJob
from codesign.schedule.program import host_cycles
from codesign.search.columns import ENERGY, LATENCY
from codesign.search.energy import bus_energy, host_energy, sparse_energy, work_energy
from codesign.search.estimate import NEVER, Context, Estimator, Pinning
from codesign.search.space import Space
from codesign.search.sparse import estimates
from codesign.search.terms import KernelClass
from codesign.search.trellis import Work

# Added for each operation, so that of extractions that take equally long the shortest wins.
_TIE_BREAK = 2.0**-12
THREADS, _MANY_ATOMS = 2, 32
_MOST_CELLS = 2**21  # of atoms by shells by tilings, estimated together


class _Table(NamedTuple):
    """For one slot, by atom and shell: the best tiling's position, and its cost."""

    best: Array
    cost: Array


def is_able(atom: Atom, call: KernelClass, constant_weights: bool) -> bool:
    if call.sparse:
        return isinstance(atom, SparseAtom) and atom.misfit(call.sparse, math.inf) is None
    if call.family != atom.FAMILY or not (job := call.job) or not atom.accepts(job):
        return False
    return (constant_weights or atom.takes_any_weights(job)) and atom.site in call.sites


class Costs:
    """A cost is a vector: the latency, then each column in `prices`.

    The best is the one with the least `score`, in which a unit of a column counts as its price
    in cycles. It knows the atoms that `sets` have. `pinning` is by family, for resident weights.
    """

    def __init__(
        self,
        works: Iterable[Work],
        space: Space,
        sets: Array,
        prices: Mapping[str, float],
        pinning: Mapping[str, Pinning],
    ) -> None:
        self._space, self._pinning = space, pinning
        self.columns, self._weights = [LATENCY, *prices], [1.0, *prices.values()]
        self._present = [
            [row for row in np.unique(picks).tolist() if row < len(atoms)]
            for atoms, picks in zip(space.slots, space.picks(sets), strict=False)
        ]
        self._tables: dict[Work, dict[int, _Table]] = {}
        self._able = cache(self._able_atoms)
        self._fixed: dict[Work, Array] = {}
        alike: defaultdict[Hashable, list[Work]] = defaultdict(list)
        forms: dict[tuple[KernelClass, bool], Hashable] = {}
        for work in works:
            if work.call and work.call.sparse:
                self._tables[work] = self._tabulate_sparse(work.call, work.call.sparse)
            elif work.call and work.context:
                if (key := (work.call, work.context.constant_weights)) not in forms:
                    forms[key] = self._form(*key)
                alike[forms[key]].append(work)
        # NumPy lets go of the interpreter for arrays of this size.
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(self._tabulate, alike.values()))

    def score(self, cost: Array) -> Array:
        priced = zip(self._weights[1:], cost[1:], strict=True)
        return np.asarray(sum((np.float64(price) * row for price, row in priced if price), cost[0]))

    def cells(self, sets: Array) -> list[Array]:
        """For each slot, where each of `sets` is in its flattened tables."""
        *picks, memory_configs = self._space.picks(sets)
        return [each * len(self._space.library.memory_configs) + memory_configs for each in picks]

    def of(self, work: Work, cells: list[Array]) -> Array:
        """By column and set, with the best of a set's atoms. It may be one cost for all."""
        if work.context is None or not self._tables[work]:
            if work not in self._fixed:
                self._fixed[work] = self._elsewhere(work)[:, None]
            return self._fixed[work]
        best, *others = (cost for _, cost in self._options(work, cells))
        for cost in others:
            if len(cost) == 1:
                np.minimum(best, cost, out=best)
            else:
                np.copyto(best, cost, where=self.score(cost) < self.score(best))
        return best

    def placements(self, work: Work, cells: list[Array]) -> list[tuple[int, int]]:
        """For each set, the slot and the position of the tiling that give `of` its cost."""
        slots, costs = zip(*self._options(work, cells), strict=True)
        chosen = np.argmin(list(map(self.score, costs)), axis=0)
        tilings = np.choose(
            chosen, [self._tables[work][slot].best.take(cells[slot]) for slot in slots]
        )
        return list(zip(np.take(slots, chosen).tolist(), tilings.tolist(), strict=True))

    def _options(self, work: Work, cells: list[Array]) -> list[tuple[int, Array]]:
        return [
            (slot, table.cost.reshape(len(self.columns), -1).take(cells[slot], axis=1))
            for slot, table in self._tables[work].items()
        ]

    def _vector(self, columns: Mapping[str, Array | float]) -> Array:
        rows = np.broadcast_arrays(*(columns.get(name, 0.0) for name in self.columns))
        return np.stack(rows) if len(rows) > 1 else np.asarray(rows[0])[None]

    def _elsewhere(self, work: Work) -> Array:
        call, target = work.call, self._space.target
        if call is None or work.context:
            return self._vector({LATENCY: NEVER if call else _TIE_BREAK})
        cycles, macs = (
            host_cycles(call.kernel, call.specs, target.host),
            call.kernel.macs(*call.specs),
        )
        spent = {
            "host_cycles": cycles,
            "host_macs": macs,
            ENERGY: host_energy(cycles, target.energy),
        }
        return self._vector({LATENCY: cycles + _TIE_BREAK, **spent})

    def _able_atoms(self, call: KernelClass, constant_weights: bool) -> tuple[tuple[int, int], ...]:
        return tuple(
            (slot, row)
            for slot, (atoms, rows) in enumerate(zip(self._space.slots, self._present, strict=True))
            for row in (rows if call.family == atoms[0].FAMILY else ())
            if is_able(atoms[row], call, constant_weights)
        )

    def _form(self, call: KernelClass, constant_weights: bool) -> Hashable:
        """Calls cost the same if they differ only in zero points, clamps and the like."""
        assert call.job is not None
        job, epilogue = call.job, call.job.epilogue
        ends = epilogue.dtype, epilogue.bias is None, epilogue.per_channel, len(epilogue.own_scales)
        operands = tuple((each.dtype, each.view) for each in job.operands)
        shape = job.operation, job.m, job.k, job.n, job.window, job.batches, job.swap, operands
        return shape, ends, not epilogue.residual, call.tilings, self._able(call, constant_weights)

    def _tabulate(self, works: Sequence[Work]) -> None:
        """For works of one form."""
        (call, first), space = works[0], self._space
        assert call and call.job and first
        memory_configs, contexts = (
            space.library.memory_configs,
            dict.fromkeys(work.context for work in works),
        )
        tables: dict[Context | None, dict[int, _Table]] = {context: {} for context in contexts}
        groups = defaultdict(list)
        able = self._able(call, first.constant_weights)
        counts = Counter(type(space.slots[slot][row]) for slot, row in able)
        for slot, row in able:
            # Groups make the traffic depend on an atom's width, so many atoms go width by width.
            atom = space.slots[slot][row]
            by_width = call.job.groups > 1 and counts[type(atom)] > _MANY_ATOMS
            groups[slot, type(atom), by_width and atom.datapath.n].append(row)
        for (slot, *_), rows in groups.items():
            atoms = space.slots[slot]
            shape = len(atoms) + 1, len(memory_configs)
            count = min(
                ceil_div(len(rows) * len(memory_configs) * len(call.tilings), _MOST_CELLS),
                len(rows),
            )
            for part in np.array_split(rows, count):
                chosen = [atoms[row] for row in part]
                estimate = Estimator(
                    call.job, call.tilings, chosen, memory_configs, self._pinning.get(call.family)
                )
                for context, own in tables.items():
                    assert context is not None
                    if slot not in own:
                        own[slot] = _Table(
                            np.zeros(shape, np.int32),
                            self._vector({LATENCY: np.full(shape, NEVER)}),
                        )
                    own[slot].best[part], own[slot].cost[:, part] = self._best(
                        call.job, estimate, context
                    )
        self._tables.update((work, tables[work.context]) for work in works)

    def _tabulate_sparse(self, call: KernelClass, job: SparseJob) -> dict[int, _Table]:
        space, target, tables = self._space, self._space.target, dict[int, _Table]()
        start = target.host.start_cycles
        for slot, row in self._able(call, True):
            atom, shape = (
                space.slots[slot][row],
                (len(space.slots[slot]) + 1, len(space.library.memory_configs)),
            )
            assert isinstance(atom, SparseAtom)
            if slot not in tables:
                tables[slot] = _Table(
                    np.zeros(shape, np.int32), self._vector({LATENCY: np.full(shape, NEVER)})
                )
            for memory_config, estimate in enumerate(
                estimates(job, atom, space.library.memory_configs)
            ):
                if estimate:
                    cycles, moved, accessed = estimate
                    energy = sparse_energy(job, accessed, target.energy) + bus_energy(
                        moved, target.energy
                    )
                    spent = {"accel_cycles": cycles, "host_cycles": start, "dram_bytes": moved}
                    spent |= {
                        LATENCY: cycles + start + _TIE_BREAK,
                        ENERGY: energy + host_energy(start, target.energy),
                    }
                    tables[slot].cost[:, row, memory_config] = self._vector(spent)
        return tables

    def _best(self, job: Job, estimate: Estimator, context: Context) -> _Table:
        (bounds, traffic), target = estimate(context), self._space.target
        start = context.opens * target.host.start_cycles
        if len(self.columns) == 1:
            best, least = bounds.least()
            return _Table(best, least[None].astype(float) + (start + _TIE_BREAK))
        cycles = bounds.cycles
        columns: dict[str, Any] = {
            LATENCY: cycles,
            "accel_cycles": cycles,
            "host_cycles": start,
            "dram_bytes": traffic,
        }
        if ENERGY in self.columns:
            moving = bus_energy(traffic, target.energy) + host_energy(start, target.energy)
            columns[ENERGY] = work_energy(job, estimate.accessed_bytes, target.energy) + moving
        costs = self._vector(columns)
        best = self.score(costs).argmin(axis=-1)
        cost = np.take_along_axis(costs, best[None, ..., None], axis=-1)[..., 0].astype(float)
        cost[0] += start + _TIE_BREAK
        return _Table(best, cost)
