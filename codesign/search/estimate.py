"""The search cost: a job's cycles and traffic in closed form, for all atoms, sizes and tilings.

It knows each instruction's cycles exactly, but only estimates how loads, work and stores overlap.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.base.native import native
from codesign.base.numbers import ceil_div
from codesign.hardware import isa
from codesign.hardware.atom import TiledAtom
from codesign.hardware.job import Job
from codesign.hardware.memory import BIAS_BYTES, SCALE_BYTES, MemoryConfig, Scratchpads
from codesign.hardware.tiling import Tiling
from codesign.hardware.view import K, M, N, View
from codesign.ir.dtypes import Spec, item_bytes
from codesign.ir.kernels.quantized import TABLE_ENTRIES
from codesign.ir.runs import Runs
from codesign.schedule.allocation import fits_bank
from codesign.schedule.fit import SLOTS, fits
from codesign.schedule.latencies import ISSUE_LATENCY, WALK_LATENCY, load_latency, store_latency
from codesign.search.energy import accessed_bytes, block_sorts

OFF_CHIP = 2**62
# The cycles of what cannot be done. It is finite so that a weight of zero still works on it.
NEVER = 1e30

# Typical sizes of an instruction. The true ones vary a little with the scratchpads.
_TRANSFER_BYTES, _ATOM_BYTES = 22, 52
_CHUNK = isa.QUEUE_INSTRUCTIONS // 2
# The share of a job's first constants and last block that its neighbours are taken not to hide.
_EXPOSED = 1 / 8
_USUAL_LOADS = 2  # of a product's operand, for its halos and its strips of columns
_SOURCE = Path(__file__).with_name("least.c")


class Context(NamedTuple):
    """What surrounds a job.

    A tensor's need is the bytes of a bank that would keep it on chip: 0 if its own size will do,
    and `OFF_CHIP` if no bank will.
    """

    opens: bool  # it is the first of a launch
    closes: bool  # or the last
    operand_needs: tuple[int, ...]
    result_need: int
    constant_weights: bool


class Pieces(NamedTuple):
    """The runs of a view, as far as its cost goes: so many of each length in bytes."""

    lengths: tuple[int, ...]
    counts: tuple[int, ...]
    loads: int  # about how often its readers load each
    in_place: bool  # it may well be read where it lies

    @classmethod
    def of(cls, runs: Runs, spec: Spec, read_once: bool, in_place: bool) -> "Pieces":
        lengths, counts = np.unique(runs.length * item_bytes(spec.dtype), return_counts=True)
        loads = 1 if read_once else _USUAL_LOADS
        return cls(tuple(lengths.tolist()), tuple(counts.tolist()), loads, in_place)

    def cycles(self, word: int) -> float:
        """Return what the view adds to its reader: the unused parts of bus words, and the wait for
        sources that would otherwise have stayed on chip."""
        pairs = list(zip(self.lengths, self.counts, strict=True))
        wasted = sum((word - math.gcd(length, word)) * count for length, count in pairs)
        stored = sum(length * count for length, count in pairs) * _EXPOSED
        return (wasted * _EXPOSED if self.in_place else wasted * self.loads + stored) / word


class Pinning(NamedTuple):
    """What an atom's memories must hold for constants to stay in them."""

    weight_bytes: float
    channels: int


class _Traffic(NamedTuple):
    """Some transfers of one kind."""

    transfers: Any
    beats: Any  # of all of them
    first: Any  # the beats of a full one

    def only(self, where: Any) -> "_Traffic":
        return _Traffic(*(where * part for part in self))


def _real(values: Any) -> Array:
    """Return the values as float32: seven digits are plenty, and the search is bound by memory."""
    return np.asarray(values, np.float32)


class Bounds(NamedTuple):
    """A job takes as long as the longest of its work, its slots' turns and its transfers."""

    feasible_work: Array
    work: Array
    last_work: Array
    ends: Array
    slots: Array
    turning: Array
    moving: Array

    @property
    def cycles(self) -> Array:
        """The estimated cycles, which are over `NEVER` where the tiling does not fit."""
        turns = np.maximum(self.work / self.slots + self.turning, self.last_work + self.moving)
        return np.asarray(np.maximum(self.feasible_work + self.ends, turns))

    def least(self) -> tuple[Array, Array]:
        """Return the first fastest tiling's position and cycles, by atom and configuration."""
        if (library := native(_SOURCE)) is None:
            return (cycles := self.cycles).argmin(axis=-1), cycles.min(axis=-1)
        shape = np.broadcast_shapes(*(term.shape for term in self))
        rows = (np.ascontiguousarray(np.broadcast_to(t, (*t.shape[:-1], shape[2]))) for t in self)
        terms = [np.broadcast_to(term, shape) for term in rows]
        addresses = np.array([term.ctypes.data for term in terms], np.uintp)
        strides = np.array([term.strides[:2] for term in terms], np.int64) // 4
        found = np.empty(shape[:2], np.intc), np.empty(shape[:2], np.float32)
        library.least(
            *(each.ctypes for each in (addresses, strides, np.array(shape, np.int64), *found))
        )
        return found


def _shared(values: Any) -> Any:
    """Return the values without their axis of atoms if all agree, to keep later arrays small."""
    return values[:1] if np.ndim(values) == 3 and np.all(values == values[:1]) else values


def _distinct(columns: Array) -> tuple[Array, Array]:
    """Return the distinct columns, and each one's position among those.

    `np.unique` along an axis does the same, ten times more slowly.
    """
    ranked = columns[:, order := np.lexsort(columns)]
    is_new = np.append(True, np.any(ranked[:, 1:] != ranked[:, :-1], axis=0))
    where = np.empty_like(order)
    where[order] = is_new.cumsum() - 1
    return ranked[:, is_new], where


class Estimator:
    """The search cost of one job on atoms of one kind.

    Its arrays broadcast to the axes (atom, memory configuration, tiling).
    """

    def __init__(
        self,
        job: Job,
        tilings: Sequence[Tiling],
        atoms: Sequence[TiledAtom],
        memory_configs: Sequence[MemoryConfig],
        pinning: Pinning | None = None,
    ) -> None:
        """With `pinning`, it costs a sample after the first."""
        self._job, self._bus, self._pinning = job, memory_configs[0].bus, pinning
        self._latency = self._bus.latency
        widths = np.array([[memory_config.bus.bytes] for memory_config in memory_configs])
        self._word = widths[:1] if np.all(widths == widths[0]) else widths
        columns: list[Any] = [np.array(column) for column in zip(*tilings, strict=True)]
        self._tiling = tiling = Tiling(*columns)
        self._rows_first = tiling.order == "mnk"
        self._counts = list(map(ceil_div, job.extents, tiling.sizes))
        self._blocks = _real(np.prod(self._counts, axis=0, dtype=float))
        sizes = np.array([list(vars(s).values()) for s, _ in memory_configs])
        self._scratchpads = Scratchpads(*sizes.T[..., None])
        self._atom = type(atoms[0]).stacked(atoms)

        self._atom_words = _real(ceil_div(_ATOM_BYTES, self._word))
        self._transfer_words = _real(ceil_div(_TRANSFER_BYTES, self._word))
        self._all_work, self._last_work = self._work()
        barred = ~fits(job, tiling, self._atom, self._scratchpads) * _real(2 * NEVER)
        self._constants = self._constant_traffic()
        # Constants that fill their memory load only when it is idle, and so do the next step's.
        waiting = self._is_full * (2 * self._constants.first + _real(load_latency(self._latency)))
        self._feasible_work = self._all_work + barred + waiting
        self._operands = [self._traffic_of(view) for view in job.activations]
        self._results = self._traffic_of(job.output)

    def _work(self) -> tuple[Array, Array]:
        """Return the atom's cycles on all blocks, and on the last."""
        sorts = list(block_sorts(self._job, self._tiling))
        counts = np.array([np.broadcast_to(count, self._blocks.shape) for count, *_ in sorts])
        shapes = np.array([np.broadcast_arrays(*shape, self._tiling.taps) for _, *shape in sorts])
        # Tilings share most of their shapes of block, so each is timed once.
        (m, k, n, finish, taps), where = _distinct(shapes.swapaxes(0, 1)[:, counts > 0])
        positions = np.zeros(counts.shape, int)
        positions[counts > 0] = where
        each = self._atom.cycles(self._job, m, k, n, taps, finish).take(positions, axis=-1)
        total, cycles = (each * counts).sum(axis=-2), each[..., -1, :]
        issue = self._atom_words + ISSUE_LATENCY
        return _real(total) + issue * self._blocks, _real(cycles) + issue

    @cached_property
    def accessed_bytes(self) -> Any:
        return accessed_bytes(self._job, self._tiling, self._atom)

    def _traffic_of(self, view: View) -> _Traffic:
        """Return the transfers that stream an operand or the result through its slots."""
        word, sizes, (ms, ks, ns) = self._word, self._tiling.sizes, self._counts
        (rows, cols), count = view.largest_box(sizes), self._job.count_boxes(view, sizes)
        whole = (cols == view.pitch) | (rows == 1)
        length = view.bytes(np.where(whole, rows * cols, cols))
        stride = np.where(count == 1, word, length if view.rows == 1 else view.bytes(view.pitch))
        misalignment = word - np.gcd(np.gcd(length, stride), word)  # on average
        beats = np.where(whole, 1, rows) * (length + misalignment) / word

        # What all columns share is loaded again for each strip of them, unless it is still there.
        reloaded = ~self._rows_first & (ms > 1) | (ks > 1) & (K in view.loops)
        transfers = count * np.where(reloaded & (M in view.loops and N not in view.loops), ns, 1.0)
        filled = (
            1 if view.is_image else np.minimum(view.rows * view.pitch / (count * rows * cols), 1)
        )
        return _Traffic(*map(_real, (transfers, transfers * beats * filled, beats)))

    def _constant_traffic(self) -> _Traffic:
        """Return the loads of weights, biases, scales and any look-up table together."""
        job, (m, k, n), (ms, ks, ns) = self._job, self._tiling.sizes, self._counts
        passes = np.where(self._rows_first & (ns > 1), ms, 1.0)

        def packed(transfers: Any, size: Any, filled: Any) -> _Traffic:
            beats = ceil_div(size, self._word)
            return _Traffic(*map(_real, (transfers, transfers * beats * filled, beats)))

        def table(entry: int) -> _Traffic:
            return packed(passes * ns, n * self._atom.repeats(job, m, n) * entry, job.n / (ns * n))

        traffic = [table(SCALE_BYTES) if job.epilogue.per_channel else _Traffic(1, 2, 2)]
        if job.epilogue.bias is not None:
            traffic.append(table(BIAS_BYTES))
        if self._pinning:
            traffic = [t.only(self._pinning.channels > self._scratchpads.channels) for t in traffic]
        if job.epilogue.table is not None:
            traffic.append(packed(1, TABLE_ENTRIES, 1))
        self._ring: Any = SLOTS
        by_channel = job.epilogue.per_channel or job.epilogue.bias is not None
        self._is_full = by_channel & (
            SLOTS * _shared(n * self._atom.repeats(job, m, n)) > self._scratchpads.channels
        )
        if job.weights:
            size = _shared(self._atom.stored_weight_bytes(job, m, k, n))
            filled = job.k * job.n / (ks * k * ns * n)
            loads = np.where(ks > 1, ms, passes)
            traffic.append(packed(np.maximum(loads, job.batches) * ks * ns, size, filled))
            held = self._atom.weight_memory(self._scratchpads.weights)
            self._ring = np.clip(held // size, 1, _CHUNK)
            self._is_full = self._is_full | (self._ring < SLOTS)
            if self._pinning:
                traffic[-1] = traffic[-1].only(self._pinning.weight_bytes > held)
        total = _Traffic(*(_real(sum(parts)) for parts in zip(*traffic, strict=True)))
        return total._replace(first=total.first + len(traffic) * self._gap)

    @property
    def _gap(self) -> Array:
        """The cycles between the beats of two transfers."""
        return self._transfer_words + (ISSUE_LATENCY + WALK_LATENCY - 1)

    def _moves(self, view: View, need: int, forced: bool) -> Any:
        """Return whether a tensor is loaded or stored, and so is not resident."""
        size = view.bytes(view.rows * view.pitch)
        return forced | ~fits_bank(max(size, need), self._scratchpads)

    def __call__(self, context: Context) -> tuple[Bounds, Array]:
        """Return the bounds on the job's cycles in that context, and its bytes over the bus."""
        job, latency, gap, words = self._job, self._latency, self._gap, self._transfer_words
        round_trip, store_trip = gap + load_latency(latency), gap + store_latency(latency)
        reads = zip(job.activations, context.operand_needs, self._operands, strict=True)
        operands = [own.only(self._moves(view, need, context.opens)) for view, need, own in reads]
        streamed, constants = _Traffic(*map(sum, zip(*operands, strict=True))), self._constants
        leaves = self._moves(job.output, context.result_need, context.closes)
        stores = self._results.only(leaves)

        loads = constants.transfers + streamed.transfers
        fetches = (loads + stores.transfers + self._blocks) / _CHUNK
        program = words * (loads + stores.transfers + fetches) + self._atom_words * self._blocks
        beat = _real(self._bus.beat_cycles(self._word))
        loading = (
            beat * (streamed.beats + program) + gap * (loads + fetches)
        ) + beat * constants.beats
        storing = stores.beats + store_trip * stores.transfers
        if dram := self._bus.dram:  # stores take the port from the loads
            loading = loading + beat * stores.beats + dram.turnaround_cycles * stores.transfers

        # What cannot hide behind this job's own work, or a neighbour's.
        boot = round_trip + _CHUNK * (2 * words + self._atom_words) if context.opens else 0
        before = (
            boot + streamed.first + (streamed.first > 0) * _real(round_trip + gap * len(operands))
        )
        # Weights that an earlier step makes cannot load ahead, and must be stored first.
        exposed = 1 if context.opens else _EXPOSED if context.constant_weights else 2
        before = before + constants.first * exposed
        after = leaves * (stores.first + store_trip)
        ends = before + after
        # A residual shares its bank's ports with the stores, and with its own loads.
        blocked = _real(0)
        if job.epilogue.residual:
            blocked = storing - after + operands[-1].beats + round_trip * operands[-1].transfers

        # A slot is free again only when its block is done, so few slots make a loop of the two.
        many = np.maximum(streamed.transfers, stores.transfers) >= self._blocks / 2
        slots = np.where(many, _real(SLOTS), _real(self._ring))
        turning = np.maximum(
            loading + np.minimum(self._blocks, loads) * round_trip, storing - after
        )
        moving = np.maximum(loading + boot + context.opens * round_trip + after, before + storing)
        last = self._last_work * (1 if context.closes else _EXPOSED)
        work = self._feasible_work, self._all_work, last
        terms = *work, ends + blocked, slots, turning / slots + ends, moving
        moved = (constants.beats + streamed.beats + stores.beats + program) * _real(self._word)
        return Bounds(*map(_real, terms)), moved
