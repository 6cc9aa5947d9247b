"""Loads and stores, as instructions in a stream."""

from collections import defaultdict

from codesign.base.numbers import round_up
from codesign.hardware import isa
from codesign.hardware.accelerator import Hardware
from codesign.hardware.job import Box
from codesign.schedule.hazards import Bank, Buffer, Instruction, Stream
from codesign.schedule.image import Image


class Transfers:
    def __init__(self, hardware: Hardware, image: Image, stream: Stream) -> None:
        self._memories, self._image, self._stream = hardware.memories, image, stream
        self._banks = {
            (name, bank): Bank(name, bank, memory.bank_bytes)
            for name, memory in self._memories.items()
            for bank in range(memory.banks)
        }
        self._numbers = {name: number for number, name in enumerate(self._memories)}
        self._external: defaultdict[str, Buffer] = defaultdict(Buffer)

    def activations(self, bank: int, address: int, size: int) -> Buffer:
        return self._banks["activations", bank].claim(address, size)

    def next_in(self, name: str, size: int) -> Buffer:
        """Room in one of an atom's own memories, each of which is a ring."""
        memory = self._memories[name]
        return self._banks[name, 0].claim_next(
            round_up(size, memory.word) if memory.aligned else size
        )

    def load_constant(self, name: str, offset: int, size: int) -> Buffer:
        buffer = self.next_in(name, size)
        self._move(isa.LOAD, buffer, Buffer(), {"offset": offset, "length": size})
        return buffer

    def store_bytes(self, buffer: Buffer, local: int, offset: int, size: int) -> None:
        self._move(isa.STORE, buffer, Buffer(), {"local": local, "offset": offset, "length": size})

    def echo(self, offset: int) -> None:
        """Load a word, and store it back."""
        buffer = self.activations(0, 0, self._image.word)
        for engine in (isa.LOAD, isa.STORE):
            self._move(engine, buffer, Buffer(), {"offset": offset, "length": self._image.word})

    def load(self, buffer: Buffer, tensor: str, box: Box, size: int) -> None:
        """A box of a tensor whose elements have `size` bytes, with its rows close together."""
        self._move_box(isa.LOAD, buffer, tensor, box, size, 0, len(box.cols))

    def store(
        self, buffer: Buffer, tensor: str, box: Box, size: int, skip: int, pitch: int
    ) -> None:
        """The buffer has `pitch` elements to a row, of which the box's begin after `skip`."""
        self._move_box(isa.STORE, buffer, tensor, box, size, skip, pitch)

    def _move_box(
        self, engine: int, buffer: Buffer, tensor: str, box: Box, size: int, skip: int, pitch: int
    ) -> None:
        rows, cols, width = box
        fields = {
            "offset": self._image.tensor(tensor) + (rows.start * width + cols.start) * size,
            "local": buffer.address + skip * size,
            "length": len(cols) * size,
        }
        if len(rows) == 1 or len(cols) == width == pitch:
            fields["length"] *= len(rows)
        else:
            fields |= {"rows": len(rows), "stride": width * size, "local_stride": pitch * size}
        self._move(engine, buffer, self._external[tensor], fields)

    def _move(self, engine: int, buffer: Buffer, external: Buffer, fields: isa.Fields) -> None:
        assert buffer.memory is not None
        place = {
            "memory": self._numbers[buffer.memory],
            "bank": buffer.bank,
            "local": buffer.address,
        }
        source, destination = (external, buffer) if engine == isa.LOAD else (buffer, external)
        self._stream.add(
            Instruction(engine, {"rows": 1, **place, **fields}), [source], [destination]
        )
