"""The cycles of a pipeline, exactly, from the patterns of its operands.

When a stage is not ready, all before it stand still, and no gap between tokens ever closes. So
every step of every loop, and every write of a coordinate, costs one cycle.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from codesign.atoms.sparse.job import SparseJob, reach
from codesign.atoms.sparse.netlist import Netlist, numbers
from codesign.atoms.sparse.stages import (
    GATHER_LATENCY,
    Compute,
    Gather,
    Loop,
    Merge,
    Reduce,
    Scan,
    holds,
    scans,
)
from codesign.base.arrays import Array
from codesign.base.numbers import ceil_div
from codesign.ir.fixed_point import ROUNDINGS
from codesign.ir.sparse.reference import spread
from codesign.ir.sparse.tensor import VALUES, parts_of, pattern_of

_BLOCK = "block"
_STEPS_AT_ONCE = 2**21


class Counts(NamedTuple):
    cycles: Array  # of each block's instruction, from start to done
    read_bytes: int  # from the arrays on chip


def settings(job: SparseJob, netlist: Netlist, firsts: Array, ends: Array) -> dict[str, Any]:
    """For blocks from and to those coordinates: each a number, or an array with one a block."""
    outer, body = job.pipeline.loops[0], job.pipeline.statement.body
    found: dict[str, Any] = {f"end_{loop}": size for loop, size in job.sizes.items()}
    found |= {f"first_{outer}": firsts, f"end_{outer}": ends, "finish": ends == job.sizes[outer]}
    found |= {f"number{count}": value for count, value in enumerate(numbers(body))}
    for name, feed in job.feeds.items():
        pattern, stride = pattern_of(feed.spec), 1
        for depth in reversed(range(len(pattern.sizes))):
            found[f"{name}_stride{depth}"] = stride
            stride = 1 if depth in pattern.levels else stride * pattern.sizes[depth]
        if 0 in pattern.levels:
            ends_of = (
                (firsts, ends) if job.follows(name, outer) else np.array([[0], [pattern.sizes[0]]])
            )
            found[f"{name}_first"], found[f"{name}_end"] = (
                reach(pattern, "crd0", each) for each in ends_of
            )
    if job.layer:
        own = job.layer.epilogue
        found |= {
            "rounding": ROUNDINGS.index(own.rounding),
            "zero_point": own.zero_point,
            "low": own.low,
            "high": own.high,
        }
    return {name: np.broadcast_to(found[name], firsts.shape) for name in netlist.settings}


def counted(job: SparseJob, netlist: Netlist, cuts: Array) -> Counts:
    """For the blocks between those coordinates of the outermost loop."""
    groups = np.array_split(
        np.arange(len(cuts) - 1), min(int(job.steps // _STEPS_AT_ONCE) + 1, len(cuts) - 1)
    )
    walks = [_Walk(job, netlist, cuts[group], cuts[group + 1]) for group in groups]
    cycles = np.concatenate([walk.steps for walk in walks]) + netlist.latency
    for part in parts_of(job.result).keys() - {VALUES}:
        written = np.diff(reach(pattern_of(job.result), part, cuts))
        cycles += written + part.startswith("pos") + (part == "pos0")
    return Counts(cycles, sum(walk.read_bytes for walk in walks))


class _Merged(NamedTuple):
    """Keys stand for a token and a coordinate."""

    steps: Array  # at which it stops
    hits: Array
    found: Mapping[Scan, Array]  # the hits in which each of its scans has a part


class _Walk:
    """Takes all tokens through the loops at once, and keeps only those that hit."""

    def __init__(self, job: SparseJob, netlist: Netlist, firsts: Array, ends: Array) -> None:
        self._job, self._netlist = job, netlist
        self._settings = settings(job, netlist, firsts, ends)
        self._tokens: dict[str, Array] = {_BLOCK: np.arange(len(firsts))}
        self.steps, self.read_bytes = np.ones(len(firsts), np.int64), 0
        loops, depth = list(job.pipeline.loops), [len(firsts)]
        for stage, carried in zip(netlist.stages, netlist.carried, strict=True):
            if isinstance(stage, Loop):
                size = job.sizes[loops.pop(0)]
                depth.append(self._loop(stage, size, [_BLOCK, *carried] if loops else []))
            elif isinstance(stage, Reduce):
                depth.pop()
            elif isinstance(stage, Gather):
                self._read(stage.array, depth[-1])
            if loops and isinstance(stage, Gather):
                at, array = self._field(stage.address), self._array(stage.array)
                places = at[:, None] + np.arange(netlist.fields[stage.result].lanes)
                self._tokens[stage.result] = (
                    np.take(array, places, mode="clip") if len(array) else places
                )
            elif loops and isinstance(stage, Compute):
                a, b, c = map(self._field, stage.reads)
                self._tokens[stage.result] = a * b + c
        self._tokens.clear()

    def _field(self, name: str, lane: int = 0) -> Array:
        if name not in self._tokens:
            return np.asarray(self._settings[name][self._tokens[_BLOCK]], np.int64)
        field = self._tokens[name]
        return field[:, lane].astype(np.int64) if field.ndim > 1 else field

    def _holds(self, test: Any) -> Array:
        return np.asarray(holds(test, self._field, np.ones(len(self._tokens[_BLOCK]), bool)))

    def _array(self, name: str) -> Array:
        operand, part, *_ = self._netlist.tables[name]
        return np.asarray(
            getattr(pattern_of(self._job.feeds[operand].spec).levels[int(part[3:])], part[:3])
        )

    def _read(self, name: str, count: int) -> None:
        table = self._netlist.tables[name]
        self.read_bytes += count * table.item * table.span * table.copies

    def _fibres(self, scan: Scan) -> tuple[Array, Array]:
        """For each token, its first position and how many it has."""
        end = self._field(*scan.end)
        first = self._field(*scan.first) if scan.first else np.zeros_like(end)
        return first, np.where(self._holds(scan.when), end - first, 0)

    def _loop(self, loop: Loop, size: int, carried: list[str]) -> int:
        """Gives the number of hits."""
        if isinstance(tree := loop.tree, Scan):
            first, length = self._fibres(tree)
            hits = ceil_div(length, loop.lanes)
            self._spend(np.maximum(hits, 1))
            if carried:
                origin, within = spread(hits)
                made = {tree.position or loop.coordinate: first[origin] + within * loop.lanes}
                self._carry(loop, carried, origin, made)
            return int(hits.sum())
        listed: dict[Scan, tuple[Array, Array]] = {}
        merged = self._merged(tree, size, listed)
        merges = np.bincount(merged.steps // size, minlength=len(self._tokens[_BLOCK]))
        self._spend(GATHER_LATENCY + merges + 1)
        made = {loop.coordinate: merged.hits % size}
        for scan in (scan for scan in scans(tree) if scan.crd):
            keys, positions = listed[scan]
            self._read(scan.crd, len(keys))
            if carried:
                made[scan.found] = _among(merged.hits, merged.found[scan])
                made[scan.position] = np.append(positions, 0)[np.searchsorted(keys, merged.hits)]
        if carried:
            self._carry(loop, carried, merged.hits // size, made)
        return len(merged.hits)

    def _spend(self, steps: Array) -> None:
        """Each token has had one step already."""
        self.steps += np.bincount(self._tokens[_BLOCK], steps - 1, len(self.steps)).astype(np.int64)

    def _carry(self, loop: Loop, names: list[str], origin: Array, made: dict[str, Array]) -> None:
        kept = {name: self._tokens[name][origin] for name in names if name in self._tokens}
        self._tokens = kept | made | {loop.hit: np.ones(len(origin), bool)}

    def _merged(
        self, tree: Merge | Scan, size: int, listed: dict[Scan, tuple[Array, Array]]
    ) -> _Merged:
        if isinstance(tree, Scan):
            first, length = self._fibres(tree)
            origin, within = spread(length)
            positions = first[origin] + within
            keys = origin * size + (self._array(tree.crd)[positions] if tree.crd else positions)
            listed[tree] = keys, positions
            return _Merged(keys, keys, {tree: keys})
        a, b = self._merged(tree.left, size, listed), self._merged(tree.right, size, listed)
        steps, found = _union(a.steps, b.steps), {**a.found, **b.found}
        if not tree.intersects:
            return _Merged(steps, _union(a.hits, b.hits), found)
        # It ends as soon as either side does.
        last = np.full((2, len(self._tokens[_BLOCK])), -1)
        for own, side in zip(last, (a, b), strict=True):
            np.maximum.at(own, side.steps // size, side.steps)
        hits = a.hits[_among(a.hits, b.hits)]
        found = {scan: keys[_among(keys, hits)] for scan, keys in found.items()}
        return _Merged(steps[steps <= last.min(axis=0)[steps // size]], hits, found)


def _union(a: Array, b: Array) -> Array:
    both = np.sort(np.concatenate([a, b]), kind="stable")
    return np.asarray(both[np.diff(both, prepend=-1) > 0])


def _among(keys: Array, rising: Array) -> Array:
    return np.asarray(np.append(rising, -1)[np.searchsorted(rising, keys)] == keys)
