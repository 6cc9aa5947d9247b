"""The search cost: a job's cycles and traffic in closed form, for all atoms, sizes and tilings.

It knows each instruction's cycles exactly, but only estimates how loads, work and stores overlap.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.base.numbers import ceil_div
from codesign.fpga.target import Bus
from codesign.ir.dtypes import item_bytes
from codesign.machine import isa
from codesign.machine.atom import Atom
from codesign.machine.hardware import BANKS, Scratchpads
from codesign.machine.job import Job, Tiling
from codesign.schedule.fit import SLOTS, fits
from codesign.schedule.timing import ISSUE_LATENCY, WALK_LATENCY, load_latency, store_latency

# Typical sizes of an instruction. The true ones vary a little with the scratchpads.
_TRANSFER_BYTES, _ATOM_BYTES = 22, 54
_CHUNK = isa.QUEUE_INSTRUCTIONS // 2


class Context(NamedTuple):
    """What surrounds a job."""

    opens: bool  # it is the first of an accelerator start
    closes: bool  # or the last
    loaded: tuple[bool, ...]  # for each activation operand: no earlier step can leave it on chip
    stored: bool  # its result cannot stay on chip alone


class _Traffic(NamedTuple):
    """Some transfers of one kind."""

    transfers: Any
    beats: Any  # of all of them
    first: Any  # the beats of a full one


class Estimator:
    """Arrays have the axes (atom, scratchpads, tiling), as far as they depend on them."""

    def __init__(
        self,
        job: Job,
        tilings: Sequence[Tiling],
        atoms: Sequence[Atom],
        scratchpads: Sequence[Scratchpads],
        bus: Bus,
    ) -> None:
        self._job, self._bus = job, bus
        orders, *sizes = map(np.array, zip(*tilings, strict=True))
        self._m, self._k, self._n = m, k, n = sizes
        self._rows_first = orders == "mnk"
        self._counts = tuple(
            ceil_div(e, size) for e, size in zip((job.m, job.k, job.n), sizes, strict=True)
        )
        self._blocks = np.prod(self._counts, axis=0, dtype=float)
        columns = np.array([[s.activations, s.weights, s.channels] for s in scratchpads]).T[
            ..., None
        ]
        self._scratchpads = Scratchpads(*columns)

        atom = type(atoms[0]).stacked(atoms)
        self.feasible: Array = fits(job, m, k, n, atom, self._scratchpads)

        self._atom_words = ceil_div(_ATOM_BYTES, bus.bytes)
        self._transfer_words = ceil_div(_TRANSFER_BYTES, bus.bytes)
        self._all_work, self._last_work = self._work(atom)
        self._constants = self._constant_traffic()

    def _work(self, atom: Atom) -> tuple[Array, Array]:
        """The atom's cycles on all blocks, and on the last."""
        job, total, cycles = self._job, 0.0, 0
        axes = zip((job.m, job.k, job.n), (self._m, self._k, self._n), self._counts, strict=True)
        kinds = [
            [(size, count - 1.0, False), (extent - (count - 1) * size, np.ones(1), True)]
            for extent, size, count in axes
        ]
        for (m, ms, _), (k, ks, finish), (n, ns, _) in product(*kinds):
            if (count := ms * ks * ns).any():
                cycles = atom.cycles(job, m, k, n, finish) + self._atom_words + ISSUE_LATENCY
                total = total + count * cycles
        return np.asarray(total), np.asarray(cycles)

    def _box(self, rows: Any, cols: Any, width: int, size: int) -> Any:
        """The mean beats of a block of a row-major tensor."""
        word = self._bus.bytes
        whole = (cols == width) | (rows == 1)
        length = np.where(whole, rows * cols, cols) * size
        stride = np.where(whole & (self._job.m == 1), word, width * size * np.where(whole, rows, 1))
        misalignment = word - np.gcd(np.gcd(length, stride), word)
        return np.where(whole, 1, rows) * (length + misalignment) / word

    def _tensor_traffic(self, cols: Any, width: int, size: int, passes: Any) -> _Traffic:
        beats = self._box(self._m, cols, width, size)
        transfers = passes * self._counts[0] * ceil_div(width, cols)
        return _Traffic(transfers, passes * beats * (self._job.m / self._m) * (width / cols), beats)

    def _constant_traffic(self) -> list[_Traffic]:
        job, (ms, ks, ns), word = self._job, self._counts, self._bus.bytes
        passes = np.where(self._rows_first & (ns > 1), ms, 1.0)

        def packed(passes: Any, pieces: Any, total: int, size: Any) -> _Traffic:
            beats = ceil_div(size, word)
            return _Traffic(passes * pieces, passes * beats * (total / size), beats)

        def table(entry: int) -> _Traffic:
            return packed(passes, ns, job.n * entry, self._n * entry)

        traffic = [table(isa.SCALE_BYTES) if job.epilogue.per_channel else _Traffic(1, 1, 1)]
        if job.epilogue.bias is not None:
            traffic.append(table(isa.BIAS_BYTES))
        if job.weights:
            traffic.append(
                packed(np.where(ks > 1, ms, passes), ks * ns, job.k * job.n, self._k * self._n)
            )
        return traffic

    def _operand_traffic(self, context: Context) -> list[_Traffic]:
        job, (ms, ks, ns) = self._job, self._counts
        cols, width, passes = self._n, job.n, np.ones(1)
        if job.weights:
            cols, width = self._k, job.k
            passes = np.where((ks > 1) | ~self._rows_first & (ms > 1), ns, 1.0)
        traffic = []
        for operand, loaded in zip(job.activations, context.loaded, strict=True):
            size = item_bytes(operand.dtype)
            moves = loaded | context.opens | self._too_large(job.m * width * size)
            traffic.append(
                _Traffic(*(moves * x for x in self._tensor_traffic(cols, width, size, passes)))
            )
        return traffic

    def _too_large(self, size: int) -> Any:
        return size > self._scratchpads.activations // BANKS

    def __call__(self, context: Context) -> tuple[Array, Array]:
        """Cycles, and bytes over the bus."""
        job, latency = self._job, self._bus.latency
        words = self._transfer_words
        gap = words + ISSUE_LATENCY + WALK_LATENCY - 1  # between the beats of two transfers
        round_trip = gap + load_latency(latency)

        operands = self._operand_traffic(context)
        loads = _Traffic(*map(sum, zip(*self._constants, *operands, strict=True)))
        leaves = context.stored | context.closes | self._too_large(job.m * job.n * job.result_bytes)
        stores = _Traffic(
            *(leaves * x for x in self._tensor_traffic(self._n, job.n, job.result_bytes, 1.0))
        )
        instructions = loads.transfers + stores.transfers + self._blocks
        fetched = words * (instructions - self._blocks) + self._atom_words * self._blocks
        fetched = fetched + words * instructions / _CHUNK
        loading = loads.beats + fetched + gap * (loads.transfers + instructions / _CHUNK)
        storing = stores.beats + (gap + store_latency(latency)) * stores.transfers

        # What cannot hide behind this job's own work, or a neighbour's.
        first_operands = sum(o.first + (o.first > 0) * gap for o in operands)
        first_constants = sum(constant.first + gap for constant in self._constants)
        boot = round_trip + 2 * _CHUNK * words + _CHUNK * self._atom_words if context.opens else 0
        before = first_operands + ((first_operands > 0) | context.opens) * round_trip
        before = before + first_constants * (1 if context.opens else 1 / 8)
        after = leaves * (stores.first + gap + store_latency(latency))
        last_work = self._last_work * (1 if context.closes else 1 / 8)

        # A slot is free again only when its block is done, so few slots make a loop of the two.
        slots: Any = SLOTS
        if job.weights:
            ring = np.minimum(self._scratchpads.weights // (self._k * self._n), _CHUNK)
            slots = np.where(
                sum(o.transfers for o in operands) < self._blocks / 2, np.maximum(ring, 1), SLOTS
            )
        reloads = np.minimum(self._blocks, loads.transfers)
        recycling = (self._all_work + loading + reloads * round_trip) / slots
        draining = (self._all_work + storing) / SLOTS

        working = before + np.maximum(self._all_work, np.maximum(recycling, draining))
        moving = (
            np.maximum(loading + context.opens * round_trip, before + storing - after) + last_work
        )
        cycles = np.maximum(working, moving) + (boot + after)
        return cycles, (loads.beats + stores.beats + fetched) * self._bus.bytes
