"""The start that runs one step on a pipeline, block by block of its outermost loop."""

from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from codesign.base.arrays import Array
from codesign.base.numbers import round_up
from codesign.hardware.accelerator import Hardware
from codesign.hardware.isa import Fields
from codesign.hardware.sparse.atom import SparseAtom
from codesign.hardware.sparse.job import BIASES, WEIGHTS, pruned, reach
from codesign.hardware.sparse.netlist import Table
from codesign.hardware.sparse.steps import counted, settings
from codesign.ir.sparse.tensor import VALUES, parts_of, pattern_of
from codesign.ir.workload import Workload
from codesign.schedule.hazards import Buffer, Instruction, Stream
from codesign.schedule.image import Image
from codesign.schedule.plan import SparseStep
from codesign.schedule.sequence import sequence
from codesign.schedule.starts import Start, claims_of
from codesign.schedule.timing import time_sequence
from codesign.schedule.transfers import Transfers


def sparse_start(step: SparseStep, hardware: Hardware, image: Image) -> Start:
    run = sequence(
        _Emitter(step, hardware, image).instructions(), hardware, image, opens=True, halts=True
    )
    timing, claims = time_sequence(run, hardware), claims_of(run.instructions, [step])
    return Start((step.name,), run.entry, run.entry_bytes, timing, claims)


class _Emitter:
    def __init__(self, step: SparseStep, hardware: Hardware, image: Image) -> None:
        atom = hardware.atom(step.unit)
        assert isinstance(atom, SparseAtom)
        self._step, self._job, self._atom, self._image = step, step.job, atom, image
        self._engine, self._stream = hardware.units[step.unit], Stream()
        self._transfers = Transfers(hardware, image, self._stream)
        self._cuts = atom.cuts(step.job, image.word, hardware.memories["activations"].bank_bytes)

    def instructions(self) -> list[Instruction]:
        job, netlist, cuts = self._job, self._atom.netlist, self._cuts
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
            result = self._transfers.activations(block % 2, 0, size)
            call = Instruction(
                self._engine, {}, partial(self._fields, given, block, places), cycles
            )
            call.block = [range(*cuts[block : block + 2].tolist())]
            self._stream.add(call, reads, [result])
            for name, part in parts.items():
                skipped, first, count = self._stored(name, block, *reached[name][block : block + 2])
                offset = self._image.tensor(self._step.results[0]) + part.offset + first * part.item
                if count:
                    local = places[f"out_{name}"] + skipped * part.item
                    self._transfers.store_bytes(result, local, offset, count * part.item)
        return self._stream.instructions

    def _stored(self, part: str, block: int, first: int, end: int) -> tuple[int, int, int]:
        """How many of the block's elements to skip, where the others go, and how many those are.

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
        """For each block, the buffers that it reads. Each word is loaded once, in order, so that it
        lands at its own offset modulo the memory's size."""
        feed, word = self._job.feeds[table.operand], self._image.word
        part = parts_of(feed.spec)[table.part]
        if table.streamed:
            firsts = reach(pattern_of(feed.spec), table.part, self._cuts)
            spans = zip(
                firsts.tolist(), (firsts[1:] + table.part.startswith("pos")).tolist(), strict=False
            )
        else:
            spans = zip([0] * len(self._cuts), [part.length] * len(self._cuts), strict=True)
        base, loaded, held = (
            self._place(feed.source, feed.spec.bytes) + part.offset,
            0,
            deque[tuple[int, Buffer]](),
        )
        for first, end in spans:
            if (wanted := round_up(end * table.item, word)) > loaded:
                memory = f"{self._step.unit}_{name}"
                held.append(
                    (wanted, self._transfers.load_constant(memory, base + loaded, wanted - loaded))
                )
                loaded = wanted
            while held and held[0][0] <= first * table.item:
                held.popleft()
            yield [buffer for _, buffer in held]

    def _place(self, source: int | str, size: int) -> int:
        if isinstance(source, int):
            return self._image.tensor(self._step.operands[source])
        return self._image.reserve(
            (self._step.operation, source), size, partial(_table, self._step, source)
        )


def _spare(part: str, shape: tuple[int, ...]) -> int:
    """The elements that a block writes beyond those of its own coordinates."""
    return part.startswith("pos") + (part == "pos0") + (part == VALUES and not shape)


def _table(step: SparseStep, name: str, mapping: Workload) -> bytes:
    """One of a layer's. The input's zero point goes into the biases."""
    layer = step.job.layer
    assert layer is not None and layer.weights is not None

    def column(position: int) -> Array:
        return np.broadcast_to(mapping.folded[step.operands[position]].reshape(-1), layer.n)

    weights = mapping.folded[step.operands[layer.weights.position]].reshape(layer.k, layer.n)
    if name == WEIGHTS:
        return pruned(layer, weights).tobytes()
    if name == BIASES:
        biases = 0 if layer.epilogue.bias is None else column(layer.epilogue.bias)
        offsets = layer.activations[0].zero_point * weights.sum(axis=0, dtype=np.int64)
        return bytes((biases - offsets).astype("<i4").tobytes())
    scale = layer.epilogue.scale
    assert scale is not None
    return np.stack([column(scale), column(scale + 1)], axis=1).astype("<i4").tobytes()
