"""The loads, atom calls and stores of a run of accelerator steps."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import accumulate
from typing import NamedTuple

from codesign.ir.dtypes import item_bytes
from codesign.machine import isa
from codesign.machine.atom import Atom
from codesign.machine.hardware import Hardware
from codesign.machine.job import Box, Job, Operand
from codesign.machine.tiling import Block, Place, Staging
from codesign.schedule.buffers import RESULT, Span, allocate
from codesign.schedule.fit import operand_block, result_block
from codesign.schedule.hazards import Buffer, Instruction, Stream
from codesign.schedule.image import Image
from codesign.schedule.plan import AtomStep
from codesign.schedule.transfers import Transfers

_NOWHERE = Place(0, 0, 0)


class _Shape(NamedTuple):
    """What an atom makes of a block of some size."""

    cycles: int
    repeats: int
    weight_rows: int
    weight_cols: int


@lru_cache(maxsize=2**14)
def _shape(atom: Atom, job: Job, m: int, k: int, n: int, taps: int, finish: bool) -> _Shape:
    numbers = atom.cycles(job, m, k, n, taps, finish), atom.repeats(job, m, n)
    return _Shape(*map(int, (*numbers, *atom.weight_shape(job, m, k, n))))


@dataclass
class _Run:
    """What the steps of one start share. `exported` tensors must reach external memory."""

    hardware: Hardware
    image: Image
    exported: Collection[str]
    stream: Stream
    transfers: Transfers
    resident: dict[str, Buffer] = field(default_factory=dict)


def emit(
    steps: Sequence[AtomStep],
    hardware: Hardware,
    image: Image,
    exported: Collection[str],
    blocks_of: Callable[[AtomStep], Iterable[Block]],
    keep_on_chip: bool = True,
) -> list[Instruction]:
    allocation = allocate(
        steps, hardware.memories["activations"].bank_bytes, keep_on_chip=keep_on_chip
    )
    stream = Stream()
    run = _Run(hardware, image, exported, stream, Transfers(hardware, image, stream))
    for stream.step, (step, slots) in enumerate(zip(steps, allocation.slots, strict=True)):
        if span := allocation.resident.get(step.results[0]):
            run.resident[step.results[0]] = run.transfers.activations(*span)
        _StepEmitter(run, step, slots).emit(blocks_of(step))
    return stream.instructions


class _StepEmitter:
    def __init__(self, run: _Run, step: AtomStep, slots: Mapping[int, Span]) -> None:
        self._run, self._step, self._job, self._slots = run, step, step.job, slots
        self._atom = run.hardware.atom(step.unit)
        self._slot_bytes = {
            operand.position: int(operand_block(step.job, operand, step.tiling)[0])
            for operand in step.job.activations
        } | {RESULT: result_block(step.job, step.tiling)[0]}
        self._turns: Counter[int] = Counter()
        self._held: dict[Hashable, tuple[Hashable, Buffer]] = {}
        self._shapes: dict[tuple[int, int, int, bool], _Shape] = {}

    def emit(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            self._block(block)
        result = self._step.results[0]
        if result in self._run.resident and result in self._run.exported:
            self._store(self._run.resident[result], range(self._job.m), range(self._job.n))

    def _block(self, block: Block) -> None:
        run, step, job = self._run, self._step, self._job
        finish, taps = block.k.stop == job.k, step.tiling.taps
        if (key := (len(block.m), len(block.k), len(block.n), finish)) not in self._shapes:
            self._shapes[key] = _shape(self._atom, job, *key[:3], taps, finish)
        shape = self._shapes[key]

        # Constants first: they wait for no earlier step, so they load behind it.
        weights = self._weights(job.weights, block, shape) if job.weights else None
        bias = self._biases(block.n, shape.repeats) if finish else None
        scale = self._scales(block.n, shape.repeats) if finish else None
        read = job.activations if finish else job.activations[:1]
        operands = [self._activations(operand, block) for operand in read]
        result, result_at = self._result(block) if finish else (None, _NOWHERE)

        staging = Staging(
            tuple(place for _, place in operands),
            Place(0, weights.address, shape.weight_cols) if weights else _NOWHERE,
            bias.address if bias else 0,
            scale.address if scale else 0,
            result_at,
        )
        operation = partial(self._atom.instruction, job, block, staging, taps)
        call = Instruction(run.hardware.units[step.unit], {}, operation, shape.cycles)
        reads = [weights, bias, scale, *(buffer for buffer, _ in operands)]
        run.stream.add(call, filter(None, reads), filter(None, [result]))
        if result and step.results[0] in run.resident:
            result.parts.append((result_at.address, call))
        elif result:
            self._store(result, block.m, block.n)

    def _hold(self, role: Hashable, key: Hashable, load: Callable[[], Buffer]) -> Buffer:
        """The buffer in this role, loaded again only if the last block had another."""
        if role not in self._held or self._held[role][0] != key:
            self._held[role] = key, load()
        return self._held[role][1]

    def _constant(self, role: str, offset: int, size: int) -> Buffer:
        load = partial(self._run.transfers.load_constant, f"{self._step.unit}_{role}", offset, size)
        return self._hold(role, offset, load)

    def _biases(self, n: range, repeats: int) -> Buffer | None:
        if (position := self._job.epilogue.bias) is None:
            return None
        offset = self._run.image.biases(self._step.operands[position], n, repeats)
        return self._constant("biases", offset, len(n) * repeats * isa.BIAS_BYTES)

    def _scales(self, n: range, repeats: int) -> Buffer:
        epilogue, image, lanes = self._job.epilogue, self._run.image, self._atom.lanes_out
        if epilogue.scale is None:
            offset, entries = (
                image.own_scales(epilogue.own_scales, lanes),
                len(epilogue.own_scales) * lanes,
            )
        else:
            n, repeats = (n, repeats) if epilogue.per_channel else (range(1), lanes)
            tensors = self._step.operands[epilogue.scale : epilogue.scale + 2]
            offset, entries = image.scales(tensors, n, repeats), len(n) * repeats
        return self._constant("scales", offset, entries * isa.SCALE_BYTES)

    def _weights(self, operand: Operand, block: Block, shape: _Shape) -> Buffer:
        run, tensor = self._run, self._step.operands[operand.position]
        box, size = Box(block.k, block.n, self._job.n), shape.weight_rows * shape.weight_cols
        if run.image.is_fixed(tensor):
            pack = partial(self._atom.pack, self._job, block)
            offset = run.image.weights(tensor, box, size, pack, self._step.results[0])
            return self._constant("weights", offset, size)

        def load() -> Buffer:
            buffer = run.transfers.next_in(f"{self._step.unit}_weights", size)
            run.transfers.load(buffer, tensor, box, 1)
            return buffer

        return self._hold("weights", box, load)

    def _activations(self, operand: Operand, block: Block) -> tuple[Buffer, Place]:
        tensor, size = self._step.operands[operand.position], item_bytes(operand.dtype)
        box = self._job.box(operand, block)
        if whole := self._run.resident.get(tensor):
            end = whole.address + box.rows.stop * box.width * size
            return whole.before(end), _place_in(whole, box, size)

        def load() -> Buffer:
            buffer = self._next_slot(operand.position)
            self._run.transfers.load(buffer, tensor, box, size)
            return buffer

        buffer = self._hold(operand.position, box, load)
        return buffer, Place(buffer.bank, buffer.address, len(box.cols) * size)

    def _result(self, block: Block) -> tuple[Buffer, Place]:
        job = self._job
        if whole := self._run.resident.get(self._step.results[0]):
            return whole, _place_in(whole, Box(block.m, block.n, job.n), job.result_bytes)
        buffer = self._next_slot(RESULT)
        return buffer, Place(buffer.bank, buffer.address, len(block.n) * job.result_bytes)

    def _next_slot(self, position: int) -> Buffer:
        span, size = self._slots[position], self._slot_bytes[position]
        address = span.address + self._turns[position] * size % span.size
        self._turns[position] += 1
        return self._run.transfers.activations(span.bank, address, size)

    def _store(self, buffer: Buffer, rows: range, n: range) -> None:
        """Each result takes the columns of the block that are its own."""
        job = self._job
        firsts = accumulate(job.result_cols, initial=0)
        for tensor, width, first in zip(self._step.results, job.result_cols, firsts, strict=False):
            if cols := range(max(n.start - first, 0), min(n.stop - first, width)):
                box, skip = Box(rows, cols, width), first + cols.start - n.start
                self._run.transfers.store(buffer, tensor, box, job.result_bytes, skip, len(n))


def _place_in(whole: Buffer, box: Box, size: int) -> Place:
    address = whole.address + (box.rows.start * box.width + box.cols.start) * size
    return Place(whole.bank, address, box.width * size)
