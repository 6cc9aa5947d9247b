"""What a host does to run a program: the same under every simulator."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from codesign.base.arrays import Array
from codesign.hardware.registers import Command, Register
from codesign.ir.dtypes import Spec
from codesign.ir.sparse.tensor import VALUES, Sparse, SparseSpec, unpacked
from codesign.schedule.program import HostCall, Stored
from codesign.schedule.scheduler import Launch

# Not zero, so that a run shows that the base register counts.
BASE = 4096
RESET_CYCLES = 4
HANDSHAKE_LIMIT = 100
STALE = 0xA5


class Hang(Exception):
    """The accelerator did not answer within its cycle limit."""


class Bench(Protocol):
    """A simulated accelerator, with memory that is read and written in whole bus words."""

    async def write_register(self, register: Register, value: int) -> None:
        """Returns in the cycle after the one in which the write was accepted."""

    async def await_interrupt(self, limit: int) -> int:
        """The cycles from the last accepted write to the first with `irq` high; raises `Hang`."""

    async def read_word(self, index: int) -> int: ...

    async def write_word(self, index: int, value: int) -> None: ...


@dataclass(frozen=True)
class Session:
    """`watched` tensors are read back after each sample; `computed` ones are spoilt before it."""

    word: int
    phases: list[HostCall | Launch]
    inputs: dict[str, Stored]
    watched: dict[str, Stored]
    computed: list[Stored]
    samples: list[dict[str, Array]]
    preload: Launch | None = None


@dataclass
class Trace:
    """What one sample gave."""

    cycles: int = 0
    hung_in: Launch | None = None
    misplaced: int = 0  # wrong elements of the `pos` and `crd` arrays that were read
    tensors: dict[str, Array] = field(default_factory=dict)


def cycle_limit(launch: Launch) -> int:
    return 2 * launch.timing.cycles + 2000


def tensor_from(content: bytes, spec: Spec) -> tuple[Any, int]:
    """Return the tensor in those bytes; and if it is compressed, how many coordinates are wrong."""
    tensor = unpacked(bytearray(content), spec)
    if not isinstance(spec, SparseSpec):
        return tensor, 0
    wanted = Sparse(spec.pattern, tensor.values)
    names = wanted.arrays.keys() - {VALUES}
    return wanted, sum(int(np.sum(wanted.arrays[name] != tensor.arrays[name])) for name in names)


async def drive(bench: Bench, session: Session) -> list[Trace]:
    """Run each sample, stopping at a hang."""

    async def write(offset: int, content: bytes) -> None:
        for at in range(0, len(content), session.word):
            value = int.from_bytes(content[at : at + session.word], "little")
            await bench.write_word((BASE + offset + at) // session.word, value)

    async def read(stored: Stored) -> Any:
        first, spec = (BASE + stored.offset) // session.word, stored.spec
        content = bytearray()
        while len(content) < spec.bytes:
            value = await bench.read_word(first + len(content) // session.word)
            content += value.to_bytes(session.word, "little")
        tensor, misplaced = tensor_from(bytes(content), spec)
        traces[-1].misplaced += misplaced
        return tensor

    traces: list[Trace] = []
    for sample in session.samples:
        traces.append(trace := Trace())
        for stored in session.computed:  # so that the last sample's results cannot pass for these
            await write(stored.offset, bytes([STALE]) * stored.spec.bytes)
        for name, stored in session.inputs.items():
            await write(stored.offset, sample[name].tobytes())
        for phase in (*filter(None, [session.preload] * (len(traces) == 1)), *session.phases):
            if isinstance(phase, HostCall):
                results = phase.kernel.evaluate(*[await read(each) for each in phase.operands])
                for stored, result in zip(phase.results, results, strict=True):
                    await write(stored.offset, result.tobytes())
                continue
            try:
                await bench.write_register(Register.BASE_LOW, BASE)
                await bench.write_register(Register.ENTRY, phase.entry)
                await bench.write_register(Register.ENTRY_BYTES, phase.entry_bytes)
                await bench.write_register(Register.CONTROL, Command.START)
                trace.cycles += await bench.await_interrupt(cycle_limit(phase))
            except Hang:
                trace.cycles += cycle_limit(phase)
                trace.hung_in = phase
                break
        trace.tensors = {name: await read(stored) for name, stored in session.watched.items()}
        if trace.hung_in:
            break
    return traces
