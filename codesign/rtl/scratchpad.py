"""On-chip memory that is read and written at any byte address."""

from amaranth.hdl import C, Cat, Module, Mux, Signal
from amaranth.lib.wiring import In

from codesign.base.numbers import ceil_log2
from codesign.hardware.isa import READ_LATENCY
from codesign.hardware.memory import RAM_BYTES, Memory, ram_layers
from codesign.rtl.parts import delay, first_lanes, one_of, ram, rotate, widened_to, wire
from codesign.rtl.ports import Component, Hdl, read_port, write_port
from codesign.rtl.summary import Summary


class Scratchpad(Component):
    """Ports `read0`, `write0` and so on, one for each of the memory's readers and writers.

    Nothing arbitrates: two reads or two writes of one bank in one cycle are undefined, and the
    program's tokens keep them apart. Addresses wrap within a bank, if its size is a power of two.
    An aligned memory ignores `mask`.
    """

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._offset_bits = ceil_log2(memory.word)
        bits, bank_bits = ceil_log2(memory.bank_bytes), max(ceil_log2(memory.banks), 1)
        reads = [In(read_port(bits, width, bank_bits)) for width in memory.readers]
        writes = [In(write_port(bits, width, bank_bits)) for width in memory.writers]
        members = {f"read{i}": member for i, member in enumerate(reads)}
        super().__init__(members | {f"write{i}": member for i, member in enumerate(writes)})
        self.readers = [getattr(self, f"read{i}") for i in range(len(memory.readers))]
        self.writers = [getattr(self, f"write{i}") for i in range(len(memory.writers))]

    def summary(self) -> Summary:
        memory = self._memory
        return Summary(
            f"A scratchpad for {memory.holds}. Each bank has one read port and one write port.",
            f"{READ_LATENCY} cycles from an address to its data.",
            {"banks": memory.banks, "bank_bytes": memory.bank_bytes},
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        banks = [self._bank(m, bank) for bank in range(self._memory.banks)]
        for port in self.readers:
            wait = READ_LATENCY - 1
            words = banks
            for bit in delay(m, port.bank, wait) if len(banks) > 1 else ():
                pairs = zip(words[::2], words[1::2], strict=True)
                words = [Mux(bit, odd, even) for even, odd in pairs]
            offset = delay(m, port.addr[: self._offset_bits], wait, "offset")
            grain = ceil_log2(len(port.data) // 8) if self._memory.aligned else 0
            rotated = rotate(m, words[0], offset[grain:], 8 << grain)
            m.d.comb += port.data.eq(delay(m, rotated[: len(port.data)], name="data"))
        return m

    def _bank(self, m: Hdl, bank: int) -> Hdl:
        """Add a bank. Return the bytes read three cycles ago, each in the lane that stores it."""
        memory, low = self._memory, self._offset_bits

        def uses(port: Hdl) -> Hdl:
            return port.en if memory.banks == 1 else port.en & (port.bank == bank)

        address = wire(m, one_of((uses(port), port.addr) for port in self.readers), "read_at")
        written_at, data, mask = self._write_request(m, [(uses(p), p) for p in self.writers])

        if memory.aligned:
            row = delay(m, address[low:], 2, "read_row")
            return self._table(m, row, written_at[low:], data, mask)

        # An unaligned access spans two neighbouring words, so even and odd ones lie apart.
        words = []
        for half in range(2):
            enables = wire(m, mask & self._lanes_in(half, written_at), "enables")
            write_row = wire(m, _row(written_at[low:], half), "write_row")
            read_row = delay(m, _row(address[low:], half), name="read_row")
            name, request = f"bank{bank}_half{half}", (write_row, data, enables, read_row)
            words.append(self._layers(m, name, *request))
        odd = delay(m, self._lanes_in(1, delay(m, address[: low + 1])), name="odd")
        lanes = (Mux(odd[i], *(w.word_select(i, 8) for w in words[::-1])) for i in range(len(odd)))
        return delay(m, Cat(lanes), name="word")

    def _layers(
        self, m: Hdl, name: str, write_row: Hdl, data: Hdl, enables: Hdl, read_row: Hdl
    ) -> Hdl:
        """Add the RAMs of a bank's even or odd words, and return the word read a cycle ago."""
        depths, words = ram_layers(self._memory.rows // 2), []
        second = ceil_log2(depths[0])  # the bit of a row that picks the second layer
        for layer, depth in enumerate(depths):
            own = enables if len(depths) == 1 else Mux(write_row[second] == layer, enables, 0)
            pieces = []
            for piece in range(self._memory.word // RAM_BYTES):
                store = ram(8 * RAM_BYTES, depth)
                m.submodules[f"{name}_ram{piece}" + "_upper" * layer] = store
                write, read = store.write_port(granularity=8), store.read_port()
                m.d.comb += [
                    write.addr.eq(write_row),
                    write.data.eq(data.word_select(piece, 8 * RAM_BYTES)),
                    write.en.eq(own.word_select(piece, RAM_BYTES)),
                    read.addr.eq(read_row),
                ]
                pieces.append(read.data)
            words.append(Cat(pieces))
        if len(words) == 1:
            return words[0]
        return wire(m, Mux(delay(m, read_row[second], name="layer"), *words[::-1]), "layers")

    def _table(self, m: Hdl, read_at: Hdl, written_at: Hdl, data: Hdl, mask: Hdl) -> Hdl:
        """Add a RAM for each bus word of a row, with only the bits that count; return the row."""
        word = Signal.like(data)
        for lane, pieces in enumerate(self._memory.stored_bits):
            kept = Cat(data[piece.start : piece.stop] for piece in pieces)
            m.submodules[f"lane{lane}"] = store = ram(len(kept), self._memory.rows)
            write, read = store.write_port(), store.read_port()
            m.d.comb += [write.addr.eq(written_at), write.data.eq(kept), write.en.eq(mask[lane])]
            m.d.comb += read.addr.eq(read_at)
            m.d.comb += Cat(word[piece.start : piece.stop] for piece in pieces).eq(read.data)
        return word

    def _write_request(self, m: Hdl, ports: list[tuple[Hdl, Hdl]]) -> tuple[Hdl, Hdl, Hdl]:
        """Return a write's address, and its data and mask turned to their lanes, all registered."""
        word = self._memory.word
        # A table is only ever loaded in whole bus words, which makes for fewer, wider RAMs.
        aligned = self._memory.aligned
        masks = [(chosen, C(1) if aligned else port.mask) for chosen, port in ports]
        merging = int(len(ports) > 1)  # takes a cycle of its own
        address = delay(m, one_of((c, port.addr) for c, port in ports), merging, "write_at")
        data = delay(m, one_of((c, port.data) for c, port in ports), merging, "merged")
        mask = delay(m, one_of([*masks, (0, 0)]), merging, "merged_mask", reset=True)
        grain = ceil_log2(self._memory.writers[0]) if aligned else 0
        data, mask = widened_to(data, 8 * word), widened_to(mask, word >> grain)
        steps = address[grain : self._offset_bits]
        data = data[: 8 << grain].replicate(len(mask)) if aligned else rotate(m, data, steps, -8)
        return (
            delay(m, address, name="written_at"),
            delay(m, data, name="write_data"),
            delay(m, rotate(m, mask, steps, -1), name="write_mask", reset=True),
        )

    def _lanes_in(self, half: int, address: Hdl) -> Hdl:
        """Return the lanes that the even or the odd word gives to an access at `address`."""
        wrapped = first_lanes(address[: self._offset_bits], self._memory.word)
        return Mux(address[self._offset_bits] == half, ~wrapped, wrapped)


def _row(word: Hdl, half: int) -> Hdl:
    return word[1:] if half else word[1:] + word[0]
