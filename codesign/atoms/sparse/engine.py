"""A pipeline's stages, joined."""

from amaranth.hdl import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import Out

from codesign.atoms.sparse import stage_gateware
from codesign.atoms.sparse.atom import SparseAtom
from codesign.atoms.sparse.stages import Compute, Gather, Loop, Reduce, arrays_of
from codesign.atoms.sparse.writer import Writer
from codesign.hardware.isa import Widths
from codesign.rtl.ports import Engine, Hdl, gather_port, scratchpad_ports
from codesign.rtl.summary import Summary

_GATEWARE = {
    Loop: stage_gateware.Loop,
    Gather: stage_gateware.Gather,
    Compute: stage_gateware.Compute,
    Reduce: stage_gateware.Reduce,
}


class SparseEngine(Engine):
    """`start` is the one token that its outermost loop repeats."""

    def __init__(self, atom: SparseAtom, widths: Widths) -> None:
        self._atom, self._widths = atom, widths
        ports = {name: Out(gather_port(array)) for name, array in atom.arrays().items()}
        super().__init__(
            atom.layout(widths), ports | scratchpad_ports(widths, [atom.port("results")])
        )

    def summary(self) -> Summary:
        return Summary(
            "A pipeline of stream operators for one sparse statement.",
            "it depends on the stored elements; the stages' own latencies add up to "
            f"{self._atom.netlist.latency} cycles.",
            {"atom": self._atom},
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m, atom, instruction = Module(), self._atom, self.instruction.shape()
        units: list[Hdl] = []
        for position, stage in enumerate(atom.netlist.stages):
            units.append(unit := _GATEWARE[type(stage)](atom, position, instruction))
            m.submodules[f"{type(stage).__name__.lower()}{position}"] = unit
            for name in arrays_of(stage):
                wiring.connect(m, getattr(unit, name), wiring.flipped(getattr(self, name)))
        m.submodules.writer = writer = Writer(atom, self._widths, instruction)
        for unit, following in zip(units, [*units[1:], writer], strict=True):
            wiring.connect(m, unit.o, following.i)
        wiring.connect(m, writer.results, wiring.flipped(self.results))
        m.d.comb += [unit.instruction.eq(self.instruction) for unit in (*units, writer)]
        m.d.comb += [
            units[0].i.valid.eq(self.start),
            writer.start.eq(self.start),
            self.done.eq(writer.done),
        ]
        return m
