"""The loads, atom calls and stores of a run of accelerator steps."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import lru_cache
from itertools import accumulate

from codesign.base.numbers import round_up
from codesign.ir.dtypes import item_bytes
from codesign.machine import isa
from codesign.machine.atom import Atom
from codesign.machine.hardware import Hardware
from codesign.machine.job import Block, Job, Operand, Place, Staging
from codesign.schedule.buffers import RESULT, allocate
from codesign.schedule.fit import activation_block, result_block
from codesign.schedule.hazards import Bank, Buffer, Instruction, Stream
from codesign.schedule.image import Image
from codesign.schedule.plan import AtomStep


@lru_cache(maxsize=2**14)
def _cycles(atom: Atom, job: Job, m: int, k: int, n: int, finish: bool) -> int:
    return int(atom.cycles(job, m, k, n, finish))


class Emitter:
    """`exported` are the tensors that must reach external memory even if they stay on chip."""

    def __init__(
        self,
        steps: Sequence[AtomStep],
        hardware: Hardware,
        image: Image,
        fixed: Collection[str],
        exported: Collection[str],
        keep_on_chip: bool,
    ) -> None:
        self._steps, self._hardware, self._image = steps, hardware, image
        self._fixed, self._exported = fixed, exported
        bank_bytes = hardware.memories["activations"].bank_bytes
        self._allocation = allocate(steps, bank_bytes, keep_on_chip=keep_on_chip)
        self._stream = Stream()
        self._banks = {
            (name, bank): Bank(name, bank, memory.bank_bytes)
            for name, memory in hardware.memories.items()
            for bank in range(memory.banks)
        }
        self._numbers = {name: number for number, name in enumerate(hardware.memories)}
        self._resident: dict[str, Buffer] = {}
        self._external: defaultdict[str, Buffer] = defaultdict(Buffer)

    def emit(self, blocks_of: Callable[[AtomStep], Iterable[Block]]) -> list[Instruction]:
        for step, slots in zip(self._steps, self._allocation.slots, strict=True):
            self._step, self._slots = step, slots
            self._turns: defaultdict[int, int] = defaultdict(int)
            self._held: dict[Hashable, tuple[Hashable, Buffer]] = {}
            result, job = step.results[0], step.job
            if span := self._allocation.resident.get(result):
                bank = self._banks["activations", span.bank]
                self._resident[result] = bank.claim(span.address, span.size)
            for block in blocks_of(step):
                self._block(block)
            if span and result in self._exported:
                self._store(self._resident[result], range(job.m), range(job.n))
        return self._stream.instructions

    def _block(self, block: Block) -> None:
        step, job = self._step, self._step.job
        finish = block.k.stop == job.k
        # Constants first: they wait for no earlier step, so they load behind it.
        weights = self._weights(job.weights, block) if job.weights else None
        bias = self._biases(block.n) if finish else None
        scale = self._scales(block.n) if finish else None
        operands = [self._activations(operand, block) for operand in job.activations]
        result, result_at = self._result(block) if finish else (None, Place(0, 0, 0))

        staging = Staging(
            tuple(place for _, place in operands),
            Place(0, weights.address, len(block.n)) if weights else None,
            bias.address if bias else 0,
            scale.address if scale else 0,
            result_at,
        )
        atom = self._hardware.atom(step.unit)
        call = Instruction(
            self._hardware.units[step.unit],
            atom.instruction(job, block, staging),
            _cycles(atom, job, *map(len, block), finish),
        )
        reads = [weights, bias, scale, *(buffer for buffer, _ in operands)]
        self._stream.add(call, filter(None, reads), filter(None, [result]))
        if result and step.results[0] not in self._resident:
            self._store(result, block.m, block.n)

    def _hold(self, role: Hashable, key: Hashable, load: Callable[[], Buffer]) -> Buffer:
        """The buffer in this role, loaded again only if the last block had another."""
        if role not in self._held or self._held[role][0] != key:
            self._held[role] = key, load()
        return self._held[role][1]

    def _constant(self, memory: str, offset: int, size: int) -> Buffer:
        def load() -> Buffer:
            shape = self._hardware.memories[memory]
            buffer = self._banks[memory, 0].claim_next(
                round_up(size, shape.word if shape.aligned else 1)
            )
            self._move(isa.LOAD, buffer, Buffer(), offset, size)
            return buffer

        return self._hold(memory, offset, load)

    def _biases(self, n: range) -> Buffer | None:
        if (position := self._step.job.epilogue.bias) is None:
            return None
        offset = self._image.biases(self._step.operands[position], n)
        return self._constant("biases", offset, len(n) * isa.BIAS_BYTES)

    def _scales(self, n: range) -> Buffer:
        if not self._step.job.epilogue.per_channel:
            n = range(self._hardware.atom(self._step.unit).reads["scales"] // isa.SCALE_BYTES)
        return self._constant("scales", self._image.scales(self._step, n), len(n) * isa.SCALE_BYTES)

    def _weights(self, operand: Operand, block: Block) -> Buffer:
        tensor, cols = self._step.operands[operand.position], self._step.job.n
        size = len(block.k) * len(block.n)
        if tensor in self._fixed:
            return self._constant(
                "weights", self._image.weights(tensor, cols, block.k, block.n), size
            )

        def load() -> Buffer:
            buffer = self._banks["weights", 0].claim_next(size)
            self._move_part(isa.LOAD, buffer, tensor, cols, block.k, block.n, 1)
            return buffer

        return self._hold("weights", (block.k, block.n), load)

    def _activations(self, operand: Operand, block: Block) -> tuple[Buffer, Place]:
        job, tensor = self._step.job, self._step.operands[operand.position]
        cols, width = (block.k, job.k) if job.weights else (block.n, job.n)
        size = item_bytes(operand.dtype)
        if tensor in self._resident:
            return self._within(tensor, width, block.m, cols, size)

        def load() -> Buffer:
            slot_bytes, _ = activation_block(job, operand, *self._step.tiling[1:])
            buffer = self._next_slot(operand.position, slot_bytes)
            self._move_part(isa.LOAD, buffer, tensor, width, block.m, cols, size)
            return buffer

        buffer = self._hold(operand.position, (block.m, cols), load)
        return buffer, Place(buffer.bank, buffer.address, len(cols) * size)

    def _result(self, block: Block) -> tuple[Buffer, Place]:
        step, job = self._step, self._step.job
        if step.results[0] in self._resident:
            return self._within(step.results[0], job.n, block.m, block.n, job.result_bytes)
        buffer = self._next_slot(RESULT, result_block(job, step.tiling.m, step.tiling.n)[0])
        return buffer, Place(buffer.bank, buffer.address, len(block.n) * job.result_bytes)

    def _within(
        self, tensor: str, width: int, rows: range, cols: range, size: int
    ) -> tuple[Buffer, Place]:
        buffer = self._resident[tensor]
        address = buffer.address + (rows.start * width + cols.start) * size
        return buffer, Place(buffer.bank, address, width * size)

    def _next_slot(self, position: int, slot_bytes: int) -> Buffer:
        span = self._slots[position]
        address = span.address + self._turns[position] * slot_bytes % span.size
        self._turns[position] += 1
        return self._banks["activations", span.bank].claim(address, slot_bytes)

    def _store(self, buffer: Buffer, rows: range, n: range) -> None:
        """Each result takes the columns of the block that are its own."""
        job, size = self._step.job, self._step.job.result_bytes
        firsts = accumulate(job.result_cols, initial=0)
        for tensor, width, first in zip(self._step.results, job.result_cols, firsts, strict=False):
            if cols := range(max(n.start - first, 0), min(n.stop - first, width)):
                skip, pitch = (first + cols.start - n.start) * size, len(n) * size
                self._move_part(isa.STORE, buffer, tensor, width, rows, cols, size, skip, pitch)

    def _move_part(
        self,
        engine: int,
        buffer: Buffer,
        tensor: str,
        width: int,
        rows: range,
        cols: range,
        size: int,
        skip: int = 0,
        pitch: int = 0,
    ) -> None:
        """Move a box of a tensor that has `width` elements of `size` bytes to a row."""
        offset = self._image.tensor(tensor) + (rows.start * width + cols.start) * size
        length, stride = len(cols) * size, width * size
        pitch = pitch or length
        external = self._external[tensor]
        if len(rows) == 1 or length == stride == pitch:
            self._move(engine, buffer, external, offset, length * len(rows), skip)
        else:
            strides = {"rows": len(rows), "stride": stride, "local_stride": pitch}
            self._move(engine, buffer, external, offset, length, skip, **strides)

    def _move(
        self,
        engine: int,
        buffer: Buffer,
        external: Buffer,
        offset: int,
        length: int,
        skip: int = 0,
        **strides: int,
    ) -> None:
        assert buffer.memory is not None
        fields = {
            "memory": self._numbers[buffer.memory],
            "bank": buffer.bank,
            "local": buffer.address + skip,
            "offset": offset,
            "length": length,
            "rows": 1,
            **strides,
        }
        source, destination = (external, buffer) if engine == isa.LOAD else (buffer, external)
        self._stream.add(Instruction(engine, fields), [source], [destination])
