"""The stage that turns tokens into the arrays of a result."""

from amaranth.hdl import C, Cat, Module, Mux, Signal
from amaranth.lib.wiring import In, Out

from codesign.atoms.sparse.atom import SparseAtom
from codesign.atoms.sparse.tokens import Reader
from codesign.hardware.isa import Widths
from codesign.ir.dtypes import item_bytes
from codesign.ir.sparse.tensor import VALUES
from codesign.rtl.parts import first_lanes, one_of, wire
from codesign.rtl.ports import Hdl, write_port
from codesign.rtl.summary import Summary


class Writer(Reader):
    """A value takes its token's own cycle. Each element of a `crd` or a `pos` takes one more, in
    which it is not ready. An empty fibre under a compressed level is left out."""

    def __init__(self, atom: SparseAtom, widths: Widths, instruction: Hdl) -> None:
        self._atom, results = atom, write_port(widths.activations, atom.writes, widths.bank)
        ports = {"start": In(1), "done": Out(1), "results": Out(results)}
        super().__init__(atom.netlist, instruction, atom.netlist.carried[-1], ports)

    def summary(self) -> Summary:
        return Summary(
            "It writes a sparse pipeline's values and coordinates to the scratchpad.",
            "a value takes its token's own cycle, and each coordinate or position one more.",
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m, write, port = Module(), self.netlist.write, self.results
        taken = wire(m, self.i.valid & self.i.ready, "taken")
        entry = wire(m, taken & self.test(write.when), "entry")
        ends = [taken]
        for level in reversed(write.levels):
            ends.insert(0, wire(m, ends[0] & self.test(level.closes), "ends"))

        item, lanes = item_bytes(self.netlist.pipeline.result.dtype), self._atom.writes // 4
        values = [Signal(8 * item, name="value") for _ in range(lanes)]
        m.d.comb += [
            own.eq(v) for own, v in zip(values, self.lanes(write.value, lanes), strict=True)
        ]
        filled = self.lanes(write.filled)[0] if write.filled else C(1)
        mask = Cat(lane.replicate(item) for lane in first_lanes(filled, lanes))
        writes = {VALUES: (entry, Cat(values), mask, filled * item)}

        owed: list[Hdl] = []
        for part, (due, word, size) in self._levels(m, entry, ends).items():
            waiting = Signal(name=f"{part}_waiting")
            turn = wire(m, waiting & ~Cat(owed).any(), "turn")
            m.d.sync += waiting.eq(due | waiting & ~turn)
            writes[part] = turn, word, C(2**size - 1), size
            owed.append(waiting)

        addresses = []
        for part, (turn, _, _, size) in writes.items():
            at = Signal(len(port.addr), name=f"{part}_at", reset_less=True)
            with m.If(self.start):
                m.d.sync += at.eq(self.instruction[f"out_{part}"])
            with m.Elif(turn):
                m.d.sync += at.eq(at + size)
            addresses.append((turn, at))
        ending = Signal()
        m.d.sync += [
            port.en.eq(Cat(turn for turn, _ in addresses).any()),
            port.addr.eq(one_of(addresses)),
            port.data.eq(one_of((turn, word) for turn, word, _, _ in writes.values())),
            port.mask.eq(one_of((turn, mask) for turn, _, mask, _ in writes.values())),
            ending.eq(ends[0] | ending & ~self.done),
        ]
        m.d.comb += [
            port.bank.eq(self.instruction.out_bank),
            self.i.ready.eq(~Cat(owed).any()),
            self.done.eq(ending & self.i.ready),
        ]
        return m

    def _levels(self, m: Hdl, entry: Hdl, ends: list[Hdl]) -> dict[str, tuple[Hdl, Hdl, int]]:
        """Return, for each array of a compressed level, when an element is due, it, and its bytes.

        `ends` say when each level's fibre does. A `pos` begins with the count so far.
        """
        levels, due = self.netlist.write.levels, {}
        appends = entry
        for depth, level in reversed(list(enumerate(levels))):
            if not level.coordinate:
                break
            count = Signal(32, reset_less=True)
            seen = Signal()
            coordinate = Signal(self.netlist.fields[level.coordinate].bits, reset_less=True)
            m.d.sync += [
                count.eq(Mux(self.start, self.instruction[f"count{depth}"], count + appends)),
                seen.eq((seen | appends) & ~ends[depth]),
            ]
            with m.If(appends):
                m.d.sync += coordinate.eq(self.lanes(level.coordinate)[0])
            due[f"crd{depth}"] = appends, coordinate, len(coordinate) // 8
            if depth and levels[depth - 1].coordinate:
                closed = appends = wire(m, ends[depth] & (seen | appends), "appends")
            else:
                closed = ends[depth] & (self.test(levels[depth - 1].hit) if depth else 1)
            due[f"pos{depth}"] = closed | self.start, count, 4
        return due
