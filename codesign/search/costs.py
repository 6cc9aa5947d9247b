"""What each kernel class costs on the host, and at best on each hardware set."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np

from codesign.base.arrays import Array
from codesign.base.numbers import ceil_div
from codesign.hardware.atom import Atom, TiledAtom
from codesign.hardware.job import Job
from codesign.schedule.fit import SLOTS
from codesign.schedule.host_work import host_cycles
from codesign.schedule.pipeline import ComposedAtom, PipelineJob
from codesign.search.columns import ENERGY, LATENCY
from codesign.search.energy import bus_energy, host_energy, work_energy
from codesign.search.estimate import NEVER, OFF_CHIP, Context, Estimator, Pinning
from codesign.search.space import Space
from codesign.search.stand_ins import StandIns
from codesign.search.terms import KernelClass
from codesign.search.trellis import Work

# Added for each operation, so that of extractions that take equally long the shortest wins.
_TIE_BREAK = 2.0**-12
# The share of the shorter of two neighbouring steps, on different atoms, that the longer hides; by
# the banks of the activations. With two, the atoms often want the same port.
OVERLAP = {2: 0.6, 4: 0.95}
# The part of that overlap which is left where a product's constants do not fit on chip.
_OVERLAP_LEFT = 0.2
# A launch waits about so many of the memory's latencies before any work starts.
_TRIPS_TO_START = 4
THREADS, _MANY_ATOMS = 2, 32
_MOST_CELLS = 2**21  # of atoms by memory configurations by tilings, estimated together


class _Table(NamedTuple):
    """The best tiling's position and its cost, for one slot, by atom and memory configuration."""

    best: Array
    cost: Array


def is_able(atom: Atom, call: KernelClass, constant_weights: bool) -> bool:
    """Return whether the atom can run the call, given large enough memories."""
    if call.family != atom.FAMILY:
        return False
    if isinstance(atom, ComposedAtom):
        return atom.misfit(call.pipeline_job, math.inf) is None
    if not isinstance(atom, TiledAtom) or not (job := call.job) or not atom.accepts(job):
        return False
    if atom.scaled_bits < call.scaled_bits:
        return False
    return (constant_weights or atom.takes_any_weights(job)) and atom.KIND in call.kinds


class Costs:
    """The cost of each piece of work, on every atom that the hardware `sets` have.

    A cost is a vector: the latency, then each column in `prices`. The best is the one with the
    least `score`, in which a unit of a column counts as its price in cycles. `pinning` is by
    family, for resident weights. A call that has one of the `stand_ins` is costed as that.
    """

    def __init__(
        self,
        works: Iterable[Work],
        space: Space,
        sets: Array,
        prices: Mapping[str, float],
        pinning: Mapping[str, Pinning],
        stand_ins: StandIns | None = None,
    ) -> None:
        self._space, self._pinning, self._stand_ins = space, pinning, stand_ins or {}
        self._only_compares = stand_ins is not None and not prices
        self.columns, self._weights = [LATENCY, *prices], [1.0, *prices.values()]
        self._in_cycles = np.isin(self.columns, (LATENCY, "accel_cycles"))
        self._present = [
            [row for row in np.unique(picks).tolist() if row < len(atoms)]
            for atoms, picks in zip(space.slots, space.picks(sets), strict=False)
        ]
        self._atoms = [  # the rows of each slot's tables; a last one is for the sets that have none
            [atoms[row] for row in rows]
            for atoms, rows in zip(space.slots, self._present, strict=True)
        ]
        self._numbers = np.unique(space.picks(sets)[-1])
        self._configs = [space.library.memory_configs[number] for number in self._numbers]
        self._overlap = np.array([OVERLAP.get(sizes.banks, 0) for sizes, _ in self._configs])
        self._constant_room = np.array([(s.weights, s.channels) for s, _ in self._configs])
        self._tables: dict[Work, dict[int, _Table]] = {}
        self._able = cache(self._able_atoms)
        self._fixed: dict[Work, Array] = {}
        alike: defaultdict[Hashable, list[Work]] = defaultdict(list)
        forms: dict[tuple[KernelClass, bool], Hashable] = {}
        every = (each for own in works for each in (own, *dict(own.beside)))
        for work in dict.fromkeys(map(self._tabulated, every)):
            if work.call and work.call.pipeline_job:
                self._tables[work] = self._tabulate_pipelines(work.call, work.call.pipeline_job)
            elif work.call and work.context:
                if (key := (self._costed(work.call), work.context.constant_weights)) not in forms:
                    forms[key] = self._form(*key)
                alike[forms[key]].append(work)
        # NumPy lets go of the interpreter for arrays of this size.
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(self._tabulate, alike.values()))

    def _costed(self, call: KernelClass) -> KernelClass:
        return self._stand_ins[call][0] if call in self._stand_ins else call

    def _tabulated(self, work: Work) -> Work:
        """Return the work whose table is used. Where sets are only compared, the steps that start
        and end a launch are costed like any other, and `of` adds what they must move."""
        if not (self._only_compares and work.call and work.call.job and work.context):
            return work
        return work._replace(context=work.context._replace(opens=False, closes=False), beside=())

    def score(self, cost: Array) -> Array:
        priced = zip(self._weights[1:], cost[1:], strict=True)
        return np.asarray(sum((np.float64(price) * row for price, row in priced if price), cost[0]))

    def cells(self, sets: Array) -> list[Array]:
        """Return, for each slot, where each of `sets` lies in that slot's flattened tables."""
        *picks, numbers = self._space.picks(sets)
        config = self._numbers.searchsorted(numbers)
        rows = (np.searchsorted(*each) for each in zip(self._present, picks, strict=True))
        return [each * len(self._configs) + config for each in rows]

    def of(self, work: Work, cells: list[Array]) -> Array:
        """Return the cost on each set's best atom, in a shape that fits (columns, sets)."""
        if work.context is None or not self._tables[self._tabulated(work)]:
            if work not in self._fixed:
                self._fixed[work] = self._elsewhere(work)[:, None]
            return self._fixed[work]
        best, *others = (cost for _, cost in self._options(work, cells))
        for cost in others:
            if len(cost) == 1:
                np.minimum(best, cost, out=best)
            else:
                np.copyto(best, cost, where=self.score(cost) < self.score(best))
        if work.call in self._stand_ins:
            best = np.where(best < NEVER, best * self._stand_ins[work.call][1], best)
        if self._only_compares and (work.context.opens or work.context.closes):
            best = best + self._launch_overhead(work).take(cells[0] % len(self._configs))
        if work.beside:
            config, hidden, hiding = cells[0] % len(self._configs), 0.0, 0.0
            for other, share in work.beside:
                cycles = self.of(other, cells)[0]
                free = np.minimum(np.where(cycles < NEVER, cycles, 0) * share, best[0])
                hidden = hidden + free * self._overlap_with(other).take(config)
                hiding = hiding + free
            best[self._in_cycles] -= hidden * (best[0] / np.maximum(hiding, best[0]))
        return best

    def _overlap_with(self, product: Work) -> Array:
        """Return the share of a product that can overlap a neighbour, by memory configuration.

        It can give a few rows at a time only if all its constants are on chip, and those of the
        next product must be able to load meanwhile.
        """
        job = product.call.job if product.call else None
        assert job is not None
        fits = np.all(self._constant_room >= [SLOTS * job.k * job.n, SLOTS * job.n], axis=1)
        return np.asarray(self._overlap * np.where(fits, 1, _OVERLAP_LEFT))

    def _launch_overhead(self, work: Work) -> Array:
        """Return about what a step adds by starting or ending a launch, by memory configuration."""
        call, context, target = work.call, work.context, self._space.target
        if not (call and call.job and context):
            return np.zeros(len(self._configs))
        forced = [(call.job.output, context.result_need)] if context.closes else []
        if context.opens:
            forced += zip(call.job.activations, context.operand_needs, strict=True)
        moved = sum(view.bytes(view.rows * view.pitch) for view, need in forced if need < OFF_CHIP)
        words = np.array([bus.bytes for _, bus in self._configs])
        starting = target.host.start_cycles + _TRIPS_TO_START * target.bus.latency
        return np.asarray(moved / words + context.opens * starting)

    def placements(self, work: Work, cells: list[Array]) -> list[tuple[int, int]]:
        """Return, for each set, the slot and the position of the tiling that give `of` its cost."""
        slots, costs = zip(*self._options(work, cells), strict=True)
        chosen = np.argmin(list(map(self.score, costs)), axis=0)
        tilings = np.choose(
            chosen, [self._tables[work][slot].best.take(cells[slot]) for slot in slots]
        )
        return list(zip(np.take(slots, chosen).tolist(), tilings.tolist(), strict=True))

    def _options(self, work: Work, cells: list[Array]) -> list[tuple[int, Array]]:
        return [
            (slot, table.cost.reshape(len(self.columns), -1).take(cells[slot], axis=1))
            for slot, table in self._tables[self._tabulated(work)].items()
        ]

    def _vector(self, columns: Mapping[str, Array | float]) -> Array:
        rows = np.broadcast_arrays(*(columns.get(name, 0.0) for name in self.columns))
        return np.stack(rows) if len(rows) > 1 else np.asarray(rows[0])[None]

    def _elsewhere(self, work: Work) -> Array:
        """Return the cost of work that is on no atom: on the host, a view, free, or impossible."""
        call, target = work.call, self._space.target
        if work.pieces:
            cycles = work.pieces.cycles(target.bus.bytes)
            return self._vector({LATENCY: cycles + _TIE_BREAK, "accel_cycles": cycles})
        if call is None or work.context:
            return self._vector({LATENCY: NEVER if call else _TIE_BREAK})
        cycles = host_cycles(call.kernel, call.specs, target.host)
        macs = call.kernel.macs(*call.specs)
        spent = {
            "host_cycles": cycles,
            "host_macs": macs,
            ENERGY: host_energy(cycles, target.energy),
        }
        return self._vector({LATENCY: cycles + _TIE_BREAK, **spent})

    def _able_atoms(self, call: KernelClass, constant_weights: bool) -> tuple[tuple[int, int], ...]:
        return tuple(
            (slot, row)
            for slot, atoms in enumerate(self._atoms)
            if atoms and call.family == atoms[0].FAMILY
            for row, atom in enumerate(atoms)
            if is_able(atom, call, constant_weights)
        )

    def _form(self, call: KernelClass, constant_weights: bool) -> Hashable:
        """Return a key that is equal for calls that cost the same."""
        assert call.job is not None
        return call.job.form, call.run_taps, self._able(call, constant_weights)

    def _empty_table(self, slot: int) -> _Table:
        shape = len(self._atoms[slot]) + 1, len(self._configs)
        return _Table(np.zeros(shape, np.int32), self._vector({LATENCY: np.full(shape, NEVER)}))

    def _tabulate(self, works: Sequence[Work]) -> None:
        """Fill in the tables of works that have one form, and differ only in their contexts."""
        (own_call, first, *_), space = works[0], self._space
        assert own_call and first
        call = self._costed(own_call)
        assert call.job
        configs, able = self._configs, self._able(call, first.constant_weights)
        slots = dict.fromkeys(slot for slot, _ in able)
        contexts = dict.fromkeys(work.context for work in works if work.context)
        tables = {
            context: {slot: self._empty_table(slot) for slot in slots} for context in contexts
        }
        groups, counts = defaultdict(list), Counter(type(self._atoms[s][row]) for s, row in able)
        for slot, row in able:
            # Groups make the traffic depend on an atom's width, so many atoms go width by width.
            atom = cast(TiledAtom, self._atoms[slot][row])
            by_width = call.job.groups > 1 and counts[type(atom)] > _MANY_ATOMS
            groups[slot, space.block_sizes[atom], type(atom), by_width and atom.datapath.n].append(
                row
            )
        for (slot, sizes, *_), rows in groups.items():
            if not (tilings := call.tilings(sizes)):
                continue
            count = ceil_div(len(rows) * len(configs) * len(tilings), _MOST_CELLS)
            for part in np.array_split(rows, min(count, len(rows))):
                atoms = [cast(TiledAtom, self._atoms[slot][row]) for row in part]
                pinning = self._pinning.get(call.family)
                estimator = Estimator(call.job, tilings, atoms, configs, pinning)
                for context, own in tables.items():
                    own[slot].best[part], own[slot].cost[:, part] = self._best(
                        call.job, estimator, context
                    )
        self._tables.update((work, tables[work.context]) for work in works if work.context)

    def _tabulate_pipelines(self, call: KernelClass, job: PipelineJob) -> dict[int, _Table]:
        """Return the tables of a job that has a launch to itself, and so has only one context."""
        target, able = self._space.target, self._able(call, True)
        tables = {slot: self._empty_table(slot) for slot in dict.fromkeys(s for s, _ in able)}
        start = target.host.start_cycles
        for slot, row in able:
            atom = cast(ComposedAtom[Any], self._atoms[slot][row])
            energy = work_energy(job, atom.accessed_bytes(job), target.energy)
            energy += host_energy(start, target.energy)
            for config, estimate in enumerate(atom.estimates(job, self._configs)):
                if estimate:
                    cycles, moved = estimate
                    spent = {"accel_cycles": cycles, "host_cycles": start, "dram_bytes": moved}
                    spent[LATENCY] = cycles + start + _TIE_BREAK
                    spent[ENERGY] = energy + bus_energy(moved, target.energy)
                    tables[slot].cost[:, row, config] = self._vector(spent)
        return tables

    def _best(self, job: Job, estimate: Estimator, context: Context) -> _Table:
        """Return the best of the estimator's tilings, by atom and memory configuration."""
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
