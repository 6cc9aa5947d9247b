"""The instructions that run one job on a sparse pipeline, block by block of its outermost loop."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from codesign.atoms.sparse.atom import SparseAtom
from codesign.atoms.sparse.job import BIASES, WEIGHTS, SparseJob, pruned, reach
from codesign.atoms.sparse.netlist import Table
from codesign.atoms.sparse.steps import counted, settings
from codesign.base.arrays import Array
from codesign.base.numbers import round_up
from codesign.hardware.isa import LOAD, STORE, Fields
from codesign.hardware.job import Job
from codesign.hardware.memory import ACTIVATIONS
from codesign.ir.sparse.tensor import VALUES, parts_of, pattern_of
from codesign.ir.workload import Workload
from codesign.schedule.image import Image
from codesign.schedule.table import Buffer, TableBuilder


class SparseEmitter:
    """Adds one job's loads, calls and stores to a table. Results take turns in two banks."""

    def __init__(
        self,
        atom: SparseAtom,
        job: SparseJob,
        unit: str,
        tensors: tuple[Sequence[str], str],
        builder: TableBuilder,
        image: Image,
    ) -> None:
        self._atom = atom
        self._job = job
        self._unit = unit
        self._builder = builder
        self._image = image
        self._operands, self._result = tensors
        self._cuts = atom.cuts(job, image.word, builder.hardware.scratchpads.bank_bytes)

    def emit(self) -> list[range]:
        """Add the instructions, and return each call's stretch of the outermost loop."""
        job, netlist, cuts, builder = self._job, self._atom.netlist, self._cuts, self._builder
        given = settings(job, netlist, cuts[:-1], cuts[1:])
        # Held arrays first, since they are the longest wait.
        tables = sorted(netlist.tables.items(), key=lambda each: each[1].streamed)
        loads = [self._loads(name, table) for name, table in tables]
        parts = parts_of(job.result)
        reached = {name: reach(pattern_of(job.result), name, cuts).tolist() for name in parts}
        for block, cycles in enumerate(counted(job, netlist, cuts).cycles.tolist()):
            reads = [buffer for each in loads for buffer in next(each)]
            places, size = {"out_bank": block % 2}, 0
            for name, part in parts.items():
                first, end = reached[name][block : block + 2]
                places |= {f"count{name[3:]}": first} if name.startswith("crd") else {}
                places[f"out_{name}"] = size
                size += (end - first + _spare(name, job.result.shape)) * part.item
            engine, fields = builder.hardware.units[self._unit], self._fields(given, block, places)
            builder.add(engine, cycles, fields, reads, [Buffer(ACTIVATIONS, block % 2, 0, size)])
            for name, part in parts.items():
                skipped, first, count = self._stored(name, block, *reached[name][block : block + 2])
                offset = self._image.tensor(self._result) + part.offset + first * part.item
                if count:
                    local = places[f"out_{name}"] + skipped * part.item
                    stored = Buffer(ACTIVATIONS, block % 2, local, count * part.item)
                    builder.transfer(STORE, stored, offset)
        return list(starmap(range, pairwise(cuts.tolist())))

    def _stored(self, part: str, block: int, first: int, end: int) -> tuple[int, int, int]:
        """Return how many of a block's elements to skip, where the rest go, and their number.

        A scalar and the outermost `pos` are whole only after the last block.
        """
        opens, closes = block == 0, block == len(self._cuts) - 2
        if not self._job.result.shape:
            return 0, 0, closes
        if part == "pos0":
            return not opens, not opens, opens + closes
        skipped = part.startswith("pos") and not opens
        return skipped, first + skipped, end - first + (part.startswith("pos") and opens)

    def _fields(self, given: dict[str, Any], block: int, places: Fields) -> Fields:
        fields = self._atom.netlist.settings.items()
        return places | {
            k: int(given[k][block]) if f.signed else int(given[k][block]) % 2**f.bits
            for k, f in fields
        }

    def _loads(self, name: str, table: Table) -> Iterator[list[Buffer]]:
        """Add each block's loads of one array, and yield the buffers that the block reads.

        Each word is loaded once, in order, so it lands at its own offset modulo the memory's size.
        """
        feed, word = self._job.feeds[table.operand], self._image.word
        part = parts_of(feed.spec)[table.part]
        if table.streamed:
            firsts = reach(pattern_of(feed.spec), table.part, self._cuts)
            spans = zip(
                firsts.tolist(), (firsts[1:] + table.part.startswith("pos")).tolist(), strict=False
            )
        else:
            spans = zip([0] * len(self._cuts), [part.length] * len(self._cuts), strict=True)
        base = self._place(feed.source, feed.spec.bytes) + part.offset
        loaded = 0
        held = deque[tuple[int, Buffer]]()
        for first, end in spans:
            if (wanted := round_up(end * table.item, word)) > loaded:
                memory = self._builder.hardware.memory_name(self._unit, name)
                address = loaded % self._builder.hardware.memories[memory].bank_bytes
                held.append((wanted, buffer := Buffer(memory, 0, address, wanted - loaded)))
                self._builder.transfer(LOAD, buffer, base + loaded)
                loaded = wanted
            while held and held[0][0] <= first * table.item:
                held.popleft()
            yield [buffer for _, buffer in held]

    def _place(self, source: int | str, size: int) -> int:
        """Return the offset in the image of an operand, or of one of a layer's tables."""
        if isinstance(source, int):
            return self._image.tensor(self._operands[source])
        assert self._job.layer is not None
        content = partial(_table, self._job.layer, self._operands, source)
        return self._image.reserve((self._result, source), size, content)


def _spare(part: str, shape: tuple[int, ...]) -> int:
    """Return the elements that a block writes beyond those of its own coordinates."""
    return part.startswith("pos") + (part == "pos0") + (part == VALUES and not shape)


def _table(layer: Job, operands: Sequence[str], name: str, mapping: Workload) -> bytes:
    """Return a layer's weights, biases or scales. The input's zero point goes into the biases."""
    assert layer.weights is not None

    def column(position: int) -> Array:
        return np.broadcast_to(mapping.folded[operands[position]].reshape(-1), layer.n)

    weights = mapping.folded[operands[layer.weights.position]].reshape(layer.k, layer.n)
    if name == WEIGHTS:
        return pruned(layer, weights).tobytes()
    if name == BIASES:
        biases = 0 if layer.epilogue.bias is None else column(layer.epilogue.bias)
        offsets = layer.activations[0].zero_point * weights.sum(axis=0, dtype=np.int64)
        return bytes((biases - offsets).astype("<i4").tobytes())
    scale = layer.epilogue.scale
    assert scale is not None
    return np.stack([column(scale), column(scale + 1)], axis=1).astype("<i4").tobytes()
