"""The loads, atom calls and stores of a run of accelerator steps."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import partial

from codesign.hardware import isa
from codesign.hardware.accelerator import Hardware
from codesign.hardware.atom import Atom
from codesign.hardware.job import Box, Operand
from codesign.hardware.tiling import Block, Place, Staging
from codesign.ir.dtypes import item_bytes
from codesign.schedule.buffers import RESULT, Allocator
from codesign.schedule.constants import TABLES, Constant, constants_of, settled, shape_of
from codesign.schedule.fit import operand_block, result_block
from codesign.schedule.hazards import Buffer, Instruction, Stream
from codesign.schedule.image import Image
from codesign.schedule.plan import AtomStep
from codesign.schedule.residency import Residency
from codesign.schedule.transfers import Transfers

_NOWHERE = Place(0, 0, 0)


class Emitter:
    """For the steps of one start. `exported` tensors must reach external memory."""

    def __init__(
        self,
        steps: Sequence[AtomStep],
        hardware: Hardware,
        image: Image,
        exported: Collection[str],
        allocator: Allocator,
        residency: Residency,
    ) -> None:
        self.steps, self.hardware, self.image, self.exported = steps, hardware, image, exported
        self.residency = residency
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
        kept = step.results[0] in self.exported, *self.residency.pinned_tables(step.unit)
        return step.job, step.tiling, step.unit, kept, slots, *places


class _StepEmitter:
    def __init__(self, run: Emitter, position: int) -> None:
        self._run, self._slots = run, run.allocation.slots[position]
        self._step = step = run.steps[position]
        self._job, self._atom = step.job, run.hardware.atom(step.unit)
        self._slot_bytes = {
            operand.position: int(operand_block(step.job, operand, step.tiling)[0])
            for operand in step.job.activations
        } | {RESULT: result_block(step.job, step.tiling)[0]}
        self._turns: Counter[int] = Counter()
        self._held: dict[Hashable, tuple[Hashable, Buffer]] = {}

    def emit(self, blocks: Iterable[Block]) -> None:
        job, result = self._job, self._step.results[0]
        for block in blocks:
            self._block(block)
        ended = [axis.stop for axis in block] == [job.m, job.k, job.n]
        if ended and result in self._run.exported and (whole := self._run.resident(result)):
            self._store(whole, range(job.m), range(job.n))

    def _block(self, block: Block) -> None:
        run, step, job = self._run, self._step, self._job
        finish, shape = block.k.stop == job.k, shape_of(step, self._atom, block)

        # Constants first: they wait for no earlier step, so they load behind it.
        constants = constants_of(step, self._atom, block)
        weights, bias, scale = (
            self._constant(role, constants[role], block) if role in constants else None
            for role in TABLES
        )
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
        call = Instruction(run.hardware.units[step.unit], {}, operation, shape.cycles, block=block)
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

    def _constant(self, role: str, constant: Constant, block: Block) -> Buffer:
        run, memory, weights = self._run, f"{self._step.unit}_{role}", self._job.weights
        if (address := run.residency.address(memory, constant)) is not None:
            return Buffer(address=address)

        def load() -> Buffer:
            tensor = self._step.operands[weights.position] if weights else ""
            if not weights or role != "weights" or run.image.is_fixed(tensor):
                return run.transfers.load_constant(
                    memory, run.image.reserve(*constant), constant.size
                )
            buffer = run.transfers.next_in(memory, constant.size)
            run.transfers.load(
                buffer, tensor, self._job.box(weights, block), self._job.weight_bytes
            )
            return buffer

        return self._hold(role, constant.key, load)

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


def _instruction(atom: Atom, step: AtomStep, image: Image, block: Block, at: Staging) -> isa.Fields:
    return atom.instruction(settled(step, image.mapping), block, at, step.tiling.taps)


def _place_in(whole: Buffer, box: Box, size: int) -> Place:
    address = whole.address + (box.rows.start * box.width + box.cols.start) * size
    return Place(whole.bank, address, box.width * size)
