"""What the stages share: ready/valid streams of tokens, in which no gap ever closes."""

from collections.abc import Mapping, Sequence
from typing import Any

from amaranth.hdl import C, Cat, Shape
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out

from codesign.atoms.sparse.atom import SparseAtom
from codesign.atoms.sparse.netlist import Netlist
from codesign.atoms.sparse.stages import Test, arrays_of, holds
from codesign.rtl.parts import delay, paced
from codesign.rtl.ports import Component, Hdl, gather_port
from codesign.rtl.summary import Summary


def tokens(netlist: Netlist, names: Sequence[str]) -> Hdl:
    fields = {name: netlist.fields[name] for name in names}
    lanes = {k: data.ArrayLayout(Shape(f.bits, f.signed), f.lanes) for k, f in fields.items()}
    return stream.Signature(data.StructLayout(lanes or {"nothing": 1}))


class Reader(Component):
    """A stage with an input `i`. `instruction` is steady while tokens are on their way."""

    def __init__(
        self, netlist: Netlist, instruction: Hdl, before: Sequence[str], ports: Mapping[str, Hdl]
    ) -> None:
        self.netlist, self._before = netlist, before
        super().__init__(
            {"instruction": In(instruction), "i": In(tokens(netlist, before)), **ports}
        )

    def lanes(self, name: str, count: int = 0) -> list[Hdl]:
        """A field of the token that is offered; one with a single lane serves for `count`."""
        own = list(self.i.p[name]) if name in self._before else [self.instruction[name]]
        return own * count if len(own) == 1 and count else own

    def test(self, test: Test | str) -> Hdl:
        return holds(test, lambda name: self.lanes(name)[0], C(1))


class Paced(Reader):
    """One of an atom's stages, by position. It moves only while its output `o` is ready, and has a
    port for each array that it reads."""

    def __init__(self, atom: SparseAtom, position: int, instruction: Hdl) -> None:
        netlist, self._arrays = atom.netlist, atom.arrays()
        self._stage: Any = netlist.stages[position]
        before, self._after = [[], *netlist.carried][position : position + 2]
        ports = {name: Out(gather_port(self._arrays[name])) for name in arrays_of(self._stage)}
        super().__init__(
            netlist, instruction, before, {"o": Out(tokens(netlist, self._after)), **ports}
        )

    def summary(self) -> Summary:
        kind = type(self).__name__.lower()
        return Summary(
            f"The {kind} stage of a sparse pipeline.",
            f"{self._stage.latency} cycles for a token that is not stalled.",
            {"arrays": " ".join(arrays_of(self._stage)) or "none"},
        )

    def paced(self, m: Hdl) -> Hdl:
        """Return the module for its registers."""
        return paced(m, self.o.ready)

    def offer(
        self,
        m: Hdl,
        made: Mapping[str, Sequence[Hdl]],
        valid: Hdl,
        latency: int,
        source: Hdl = None,
    ) -> None:
        """`m` is paced. `valid`, and the fields that `made` lacks, come out `latency` later."""
        source = self.i.p if source is None else source
        m.d.comb += self.o.valid.eq(delay(m, valid, latency, "valid", reset=True))
        for name in self._after:
            if name in made:
                m.d.comb += [
                    lane.eq(value) for lane, value in zip(self.o.p[name], made[name], strict=True)
                ]
            else:
                m.d.comb += self.o.p[name].as_value().eq(delay(m, Cat(source[name]), latency, name))
