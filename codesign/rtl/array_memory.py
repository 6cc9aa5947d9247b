"""On-chip memory that is read by entry, at a reader's own pace."""

from amaranth.hdl import Cat, Module, Mux
from amaranth.lib.wiring import In

from codesign.base.numbers import ceil_log2
from codesign.hardware.memory import Memory
from codesign.rtl.parts import delay, first_lanes, paced, ram, rotate, wire
from codesign.rtl.ports import Component, Hdl, gather_port, write_port
from codesign.rtl.summary import Summary


class ArrayMemory(Component):
    """It is written in whole, aligned bus words, into every copy. Addresses wrap."""

    def __init__(self, memory: Memory) -> None:
        assert memory.gathered is not None
        self._memory, self._array = memory, memory.gathered
        written = write_port(ceil_log2(memory.bank_bytes), memory.writers[0])
        super().__init__({"read0": In(gather_port(self._array)), "write0": In(written)})
        self.readers, self.writers = [self.read0], [self.write0]

    def summary(self) -> Summary:
        return Summary(
            "A memory for a look-up table or for an array of a sparse tensor, which is read at "
            "several addresses at once.",
            "2 enabled cycles from an address to its data.",
            self._array._asdict(),
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        held = paced(m, self.read0.en)
        array, port, bus = self._array, self.write0, self._memory.writers[0]
        kept = port.data
        if array.item <= bus:
            kept = Cat(port.data[8 * at :][: array.bits] for at in range(0, bus, array.item))
        write = (
            delay(m, port.en, name="writing", reset=True),
            delay(m, port.addr[ceil_log2(bus) :], name="written_at"),
            delay(m, kept, name="write_data"),
        )
        for copy, address in enumerate(self.read0.addr):
            entries = self._read(m, held, copy, address, write)
            for lane, entry in enumerate(entries):
                m.d.comb += self.read0.data[copy * array.span + lane].eq(
                    delay(held, entry, name="entry")
                )
        return m

    def _read(
        self, m: Hdl, held: Hdl, copy: int, address: Hdl, write: tuple[Hdl, Hdl, Hdl]
    ) -> list[Hdl]:
        """Add one copy of the array, and return the entries from `address` on.

        Neighbouring entries may span two words, so then even and odd words lie apart.
        """
        array, memory = self._array, self._memory
        count, halves = memory.word // array.item, 1 + (array.span > 1)
        offset, word = address[: ceil_log2(count)], address[ceil_log2(count) :]
        rows = [word] if halves == 1 else [word[1:] + word[0], word[1:]]
        pieces, (writing, written_at, written) = memory.word // memory.writers[0], write
        which, words = ceil_log2(pieces * halves), []
        for half, row in enumerate(rows):
            parts = []
            for piece in range(pieces):
                store = ram(len(written), memory.rows // halves)
                m.submodules[f"copy{copy}_half{half}_ram{piece}"] = store
                into, out = store.write_port(), store.read_port()
                m.d.comb += [
                    into.en.eq(
                        writing & (written_at[:which] == half * pieces + piece)
                        if which
                        else writing
                    ),
                    into.addr.eq(written_at[which:]),
                    into.data.eq(written),
                    out.en.eq(self.read0.en),
                    out.addr.eq(row),
                ]
                parts.append(out.data)
            words.append(Cat(parts))
        width, whole = len(words[0]) // count, words[0]
        offset = delay(held, offset, name="offset") if len(offset) else offset
        if halves == 2:
            odd = wire(m, first_lanes(offset, count) ^ delay(held, word[0]).replicate(count), "odd")
            whole = Cat(
                Mux(odd[i], *(w.word_select(i, width) for w in words[::-1])) for i in range(count)
            )
        turned = rotate(m, whole, offset, width)
        return [turned[lane * width :][: array.bits] for lane in range(array.span)]
