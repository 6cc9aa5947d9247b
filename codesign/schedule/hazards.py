"""Instructions, and the earlier ones that each must wait for."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from codesign.hardware.isa import Fields


@dataclass(eq=False, slots=True)
class Instruction:
    engine: int
    fields: Fields
    operation: Callable[[], Fields] = dict  # an atom's own fields, which timing has no use for
    cycles: int = 0  # an atom's, from start to done; a transfer's follow from its fields
    waits: list["Instruction"] = field(default_factory=list)
    fetched_by: "Instruction | None" = None
    queue_slot: int = 0  # among the instructions of that fetch
    step: int | None = None  # among those of its start; a fetch has none
    block: Sequence[range] = ()  # an atom's, for the checker
    number: int = 0  # among its engine's instructions


@dataclass(eq=False, slots=True)
class Buffer:
    """Bytes that are ordered as one. `memory` is None for external memory, which has no ports."""

    memory: str | None = None
    bank: int = 0
    address: int = 0
    writers: dict[int, Instruction] = field(default_factory=dict)
    users: dict[int, Instruction] = field(default_factory=dict)
    displaced: list[Instruction] = field(default_factory=list)  # users of the bytes before it
    parts: list[tuple[int, Instruction]] = field(default_factory=list)  # where each write began

    def before(self, end: int) -> "Buffer":
        """Its bytes below an address. A reader of those need not wait for the rest."""
        writer = next((writer for first, writer in reversed(self.parts) if first < end), None)
        writers = {writer.engine: writer} if writer else {}  # none, if in an earlier segment
        return Buffer(self.memory, self.bank, self.address, writers, self.users)


class Bank:
    """Knows which buffer last had each byte of one bank."""

    def __init__(self, memory: str, bank: int, size: int) -> None:
        self._memory, self._bank, self._size = memory, bank, size
        self._starts = [0, size]
        self._owners = [Buffer(), Buffer()]
        self._ring = 0

    def claim(self, address: int, size: int) -> Buffer:
        """A buffer at `address`, which may wrap round the end."""
        buffer = Buffer(self._memory, self._bank, address)
        self._own(buffer, address, min(address + size, self._size))
        if address + size > self._size:
            self._own(buffer, 0, address + size - self._size)
        return buffer

    def claim_next(self, size: int) -> Buffer:
        """The next bytes of the bank used as a ring."""
        address, self._ring = self._ring, (self._ring + size) % self._size
        return self.claim(address, size)

    def _own(self, buffer: Buffer, start: int, end: int) -> None:
        starts, owners = self._starts, self._owners
        first, last = bisect_right(starts, start) - 1, bisect_right(starts, end) - 1
        for owner in owners[first : bisect_left(starts, end)]:
            buffer.displaced += owner.users.values()
        replaced = slice(bisect_left(starts, start), last + 1)
        starts[replaced], owners[replaced] = [start, end], [buffer, owners[last]]


class Stream:
    """Instructions in an order that could run one at a time."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.step = 0
        self._port_users: dict[tuple[str, int, bool], Instruction] = {}

    def add(self, new: Instruction, reads: Iterable[Buffer], writes: Iterable[Buffer]) -> None:
        """Order `new` after whatever wrote what it reads, used what it writes, or had its ports."""
        for buffer in reads:
            new.waits += buffer.writers.values()
            self._use(new, buffer, writing=False)
        for buffer in writes:
            new.waits += [*buffer.users.values(), *buffer.displaced]
            buffer.displaced = []
            buffer.writers[new.engine] = new
            self._use(new, buffer, writing=True)
        new.step = self.step
        self.instructions.append(new)

    def _use(self, new: Instruction, buffer: Buffer, writing: bool) -> None:
        buffer.users[new.engine] = new
        if buffer.memory:
            port = buffer.memory, buffer.bank, writing
            if (last := self._port_users.get(port)) and last.engine != new.engine:
                new.waits.append(last)
            self._port_users[port] = new
