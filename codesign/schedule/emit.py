"""The loads, atom calls and stores of a run of accelerator steps."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from codesign.ir.dtypes import item_bytes
from codesign.ir.kernels.coding import WeightedAdd
from codesign.machine import isa
from codesign.machine.atom import Atom
from codesign.machine.hardware import Hardware
from codesign.machine.job import Box, Job, Operand
from codesign.machine.tiling import Block, Place, Staging
from codesign.schedule.buffers import RESULT, Allocator, allocate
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


class Emitter:
    """For the steps of one start. `exported` tensors must reach external memory."""

    def __init__(
        self,
        steps: Sequence[AtomStep],
        hardware: Hardware,
        image: Image,
        exported: Collection[str],
        allocator: Allocator = allocate,
    ) -> None:
        self.steps, self.hardware, self.image, self.exported = steps, hardware, image, exported
        self.allocation = allocator(steps, hardware.memories["activations"].bank_bytes)

    def segment(self, work: Iterable[tuple[int, Iterable[Block]]]) -> list[Instruction]:
        """Blocks of steps, which are given by position, once all earlier ones have finished."""
        self.stream = Stream()
        self.transfers = Transfers(self.hardware, self.image, self.stream)
        self._resident: dict[str, Buffer] = {}
        for self.stream.step, blocks in work:
            _StepEmitter(self, self.stream.step).emit(blocks)
        return self.stream.instructions

    def resident(self, tensor: str) -> Buffer | None:
        if tensor not in self._resident and (span := self.allocation.resident.get(tensor)):
            self._resident[tensor] = self.transfers.activations(*span)
        return self._resident.get(tensor)

    def likeness(self, position: int) -> Hashable:
        """Steps that agree in this take equally long, if nothing overlaps them."""
        step, resident = self.steps[position], self.allocation.resident
        tensors = step.operands + step.results
        places = ((resident.get(t), tensors.index(t), self.image.is_fixed(t)) for t in tensors)
        slots = tuple(self.allocation.slots[position].items())
        return step.job, step.tiling, step.unit, step.results[0] in self.exported, slots, *places


class _StepEmitter:
    def __init__(self, run: Emitter, position: int) -> None:
        self._run, self._slots = run, run.allocation.slots[position]
        self._step = step = run.steps[position]
        self._job, self._atom = step.job, run.hardware.atom(step.unit)
        self._ports = self._atom.reads
        self._slot_bytes = {
            operand.position: int(operand_block(step.job, operand, step.tiling)[0])
            for operand in step.job.activations
        } | {RESULT: result_block(step.job, step.tiling)[0]}
        self._turns: Counter[int] = Counter()
        self._held: dict[Hashable, tuple[Hashable, Buffer]] = {}
        self._shapes: dict[tuple[int, int, int, bool], _Shape] = {}

    def emit(self, blocks: Iterable[Block]) -> None:
        job, result = self._job, self._step.results[0]
        for block in blocks:
            self._block(block)
        ended = [axis.stop for axis in block] == [job.m, job.k, job.n]
        if ended and result in self._run.exported and (whole := self._run.resident(result)):
            self._store(whole, range(job.m), range(job.n))

    def _block(self, block: Block) -> None:
        run, step, job = self._run, self._step, self._job
        finish, taps = block.k.stop == job.k, step.tiling.taps
        if (key := (len(block.m), len(block.k), len(block.n), finish)) not in self._shapes:
            self._shapes[key] = _shape(self._atom, job, *key[:3], taps, finish)
        shape = self._shapes[key]

        # Constants first: they wait for no earlier step, so they load behind it.
        weights = self._weights(job.weights, block, shape) if job.weights else None
        bias = self._biases(block.n, shape.repeats) if finish else None
        scales = finish and "scales" in self._ports
        scale = self._scales(block.n, shape.repeats) if scales else None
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
        operation = partial(_instruction, self._atom, step, run.image, block, staging)
        call = Instruction(run.hardware.units[step.unit], {}, operation, shape.cycles)
        reads = [weights, bias, scale, *(buffer for buffer, _ in operands)]
        run.stream.add(call, filter(None, reads), filter(None, [result]))
        if result and run.resident(step.results[0]):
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
            step, count = self._step, len(epilogue.own_scales)
            late = isinstance(step.job.scaled, WeightedAdd)
            key = step.results if late else epilogue.own_scales
            scales = partial(_own_scales, step, image)
            offset, entries = image.own_scales(key, count, scales, lanes), count * lanes
        else:
            n, repeats = (n, repeats) if epilogue.per_channel else (range(1), lanes)
            tensors = self._step.operands[epilogue.scale : epilogue.scale + 2]
            offset, entries = image.scales(tensors, n, repeats), len(n) * repeats
        return self._constant("scales", offset, entries * isa.SCALE_BYTES)

    def _weights(self, operand: Operand, block: Block, shape: _Shape) -> Buffer:
        run, tensor = self._run, self._step.operands[operand.position]
        box, item = self._job.box(operand, block), self._job.weight_bytes
        size = shape.weight_rows * shape.weight_cols * item
        if run.image.is_fixed(tensor):
            pack = partial(self._atom.pack, self._job, block)
            offset = run.image.weights(tensor, box, size, pack, self._step.results[0])
            return self._constant("weights", offset, size)

        def load() -> Buffer:
            buffer = run.transfers.next_in(f"{self._step.unit}_weights", size)
            run.transfers.load(buffer, tensor, box, item)
            return buffer

        return self._hold("weights", box, load)

    def _activations(self, operand: Operand, block: Block) -> tuple[Buffer, Place]:
        tensor, size = self._step.operands[operand.position], item_bytes(operand.dtype)
        box = self._job.box(operand, block)
        moves = operand.view != "n"  # one row serves for all
        if whole := self._run.resident(tensor):
            end = whole.address + box.rows.stop * box.width * size
            place = _place_in(whole, box, size)
            return whole.before(end), place if moves else place._replace(stride=0)

        def load() -> Buffer:
            buffer = self._next_slot(operand.position)
            self._run.transfers.load(buffer, tensor, box, size)
            return buffer

        buffer = self._hold(operand.position, box, load)
        return buffer, Place(buffer.bank, buffer.address, len(box.cols) * size * moves)

    def _result(self, block: Block) -> tuple[Buffer, Place]:
        job = self._job
        if whole := self._run.resident(self._step.results[0]):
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
        for tensor, (box, skip) in zip(self._step.results, job.result_boxes(rows, n), strict=True):
            if box.cols:
                self._run.transfers.store(buffer, tensor, box, job.result_bytes, skip, len(n))


def _settled(step: AtomStep, image: Image) -> Job:
    """With its immediate values, which only encoding may ask for."""
    position = step.job.immediate
    return step.job if position is None else step.job.given(image.value(step.operands[position]))


def _own_scales(step: AtomStep, image: Image) -> tuple[tuple[int, ...], ...]:
    return _settled(step, image).epilogue.own_scales


def _instruction(atom: Atom, step: AtomStep, image: Image, block: Block, at: Staging) -> isa.Fields:
    return atom.instruction(_settled(step, image), block, at, step.tiling.taps)


def _place_in(whole: Buffer, box: Box, size: int) -> Place:
    address = whole.address + (box.rows.start * box.width + box.cols.start) * size
    return Place(whole.bank, address, box.width * size)
