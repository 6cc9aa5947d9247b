"""The flat instruction table, which is all that the scheduler's later passes see of a workload.

A table has a row for each load, atom call and store, in an order in which they could run one at a
time. A row says which engine runs it and for how long, and a second list says which bytes it reads
and writes. No kernel, view or atom is left in it. It is held as columns of integers, so that each
pass is a few NumPy operations, however many rows there are.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.base.numbers import ceil_div
from codesign.hardware.accelerator import Hardware
from codesign.hardware.isa import LOAD, Fields


class Instructions(NamedTuple):
    """The columns of the rows. All engines finish one segment before any begins the next."""

    engine: Array
    segment: Array
    step: Array  # the one that it works for, among those of the table
    length: Array  # an atom's cycles, or the bus words of a transfer


class Accesses(NamedTuple):
    """The bytes that the rows read and write. An access may wrap round the end of its bank.

    `space` numbers the banks on chip, as `space_of` does, and after them the tensors in external
    memory, each of which counts as one byte.
    """

    row: Array
    space: Array
    address: Array
    size: Array
    writes: Array


class Table(NamedTuple):
    instructions: Instructions
    accesses: Accesses


def space_of(hardware: Hardware, memory: str, bank: int = 0) -> int:
    """Return the number by which accesses name one bank of a memory."""
    return hardware.memory_numbers[memory] * hardware.scratchpads.banks + bank


def first_external_space(hardware: Hardware) -> int:
    return len(hardware.memories) * hardware.scratchpads.banks


class Transfer(NamedTuple):
    """The fields of a load or a store that give its shape. `offset` is in external memory."""

    offset: Any
    length: Any
    rows: Any = 1
    stride: Any = 0
    local_stride: Any = 0


def beats(offset: Any, length: Any, rows: Any, stride: int, word: int) -> Any:
    """Return the bus words that transfers touch, whose rows are `stride` bytes apart.

    A row's alignment repeats after a few rows, so a long transfer takes no longer to count.
    """
    if not stride % word:
        return ceil_div(offset % word + length, word) * rows
    period = word // math.gcd(stride, word)
    first_rows = np.arange(period)[:, None]
    each = ceil_div((offset + first_rows * stride) % word + length, word)
    return (each * ceil_div(rows - first_rows, period)).sum(axis=0)


class Buffer(NamedTuple):
    """Some bytes of one bank."""

    memory: str
    bank: int
    address: int
    size: int


class TableBuilder:
    """Builds the table of one step in one segment row by row, with each row's fields."""

    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware
        self.fields: list[Fields] = []
        self._rows: list[tuple[int, ...]] = []
        self._accesses: list[tuple[int, ...]] = []

    def transfer(self, engine: int, buffer: Buffer, offset: int) -> None:
        """Add a load or a store between the buffer and external memory at `offset`."""
        hardware = self.hardware
        local = buffer.address % hardware.memories[buffer.memory].bank_bytes
        place = {"memory": hardware.memory_numbers[buffer.memory], "bank": buffer.bank}
        fields = place | {"local": local, **Transfer(offset, buffer.size)._asdict()}
        reads, writes = ([], [buffer]) if engine == LOAD else ([buffer], [])
        self.add(
            engine, beats(offset, buffer.size, 1, 0, hardware.bus.bytes), fields, reads, writes
        )

    def add(
        self,
        engine: int,
        length: int,
        fields: Fields,
        reads: Sequence[Buffer],
        writes: Sequence[Buffer],
    ) -> None:
        """Add any instruction, which takes `length` cycles if it is an atom's."""
        for writing, buffers in enumerate((reads, writes)):
            for memory, bank, address, size in buffers:
                space = space_of(self.hardware, memory, bank)
                self._accesses.append((len(self._rows), space, address, size, writing))
        self._rows.append((engine, 0, 0, length))
        self.fields.append(fields)

    def table(self) -> Table:
        return Table(Instructions(*np.array(self._rows).T), Accesses(*np.array(self._accesses).T))
