"""The operators on streams of tokens: repeat, gather, arithmetic and reduce."""

from functools import reduce
from operator import add

from amaranth.hdl import C, Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from codesign.atoms.sparse import stages
from codesign.atoms.sparse.area import LIMB, limb_pairs
from codesign.atoms.sparse.coordinates import Counter, Intersect, LevelScanner, Union
from codesign.atoms.sparse.netlist import FOLDED
from codesign.atoms.sparse.stages import GATHER_LATENCY, Merge, Scan, scans
from codesign.atoms.sparse.tokens import Paced
from codesign.ir.fixed_point import MULTIPLIER_BITS
from codesign.rtl.parts import delay, first_lanes, wire
from codesign.rtl.ports import Component, Hdl
from codesign.rtl.requantize import Requantizer, result_of
from codesign.rtl.summary import Summary


class Repeat(Component):
    """It offers a token again and again, until it is taken while `last` is high."""

    def __init__(self, tokens: Hdl) -> None:
        super().__init__({"i": In(tokens), "o": Out(tokens), "last": In(1)})

    def summary(self) -> Summary:
        return Summary(
            "It holds a token, and offers it once for each step of an inner loop.",
            "1 cycle.",
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        m.d.comb += self.i.ready.eq(self.o.ready & (~self.o.valid | self.last))
        with m.If(self.i.ready):
            m.d.sync += [self.o.valid.eq(self.i.valid), self.o.p.eq(self.i.p)]
        return m


class Loop(Paced):
    """Scanners and merges walk a level, and a repeat puts the token beside each of their steps.

    A lone scan takes a cycle a step. A merge takes two more to fill, and one to find its end.
    """

    _stage: stages.Loop

    def elaborate(self, platform: Hdl) -> Hdl:
        m, stage = Module(), self._stage
        paced = self.paced(m)
        m.submodules.repeat = repeat = Repeat(self.i.signature.flip())
        wiring.connect(m, wiring.flipped(self.i), repeat.i)
        m.d.comb += repeat.o.ready.eq(self.o.ready)
        if isinstance(stage.tree, Scan):
            m.submodules.counter = counter = self._loaded(
                m, stage.tree, Counter(stage.tree.bits, stage.lanes)
            )
            m.d.comb += [
                counter.o.ready.eq(self.o.ready),
                repeat.last.eq(~counter.o.valid | counter.last),
            ]
            made = {
                stage.tree.position or stage.coordinate: counter.o.p.coordinate,
                stage.filled: counter.filled,
            }
            made[stage.hit], valid = counter.o.valid, repeat.o.valid
        else:
            filling = Signal(GATHER_LATENCY)
            paced.d.sync += filling.eq(
                Mux(self.i.ready & self.i.valid & self.test(stage.inside), -1, filling >> 1)
            )
            made = {}
            merged = self._merged(m, stage.tree, self.o.ready & filling[0], made)
            m.d.comb += [
                merged.ready.eq(self.o.ready & ~filling[0]),
                repeat.last.eq(~filling[0] & ~merged.valid),
            ]
            found = wire(m, Mux(merged.valid, merged.p.found, 0), "found")
            made |= {scan.found: found[n] for n, scan in enumerate(scans(stage.tree))}
            made |= {stage.hit: found.any(), stage.coordinate: merged.p.coordinate}
            valid = repeat.o.valid & ~filling[0]
        made[stage.closes] = repeat.last
        held = {
            name: [delay(paced, value, name=name)]
            for name, value in made.items()
            if name in self._after
        }
        self.offer(paced, held, valid, 1, repeat.o.p)
        return m

    def _loaded(self, m: Hdl, scan: Scan, scanner: Hdl) -> Hdl:
        first, end = (self.lanes(at[0])[at[1]] if at else 0 for at in (scan.first, scan.end))
        m.d.comb += [
            scanner.load.eq(self.i.ready),
            scanner.enabled.eq(self.i.valid & self.test(scan.when)),
            scanner.first.eq(first),
            scanner.end.eq(end),
        ]
        return scanner

    def _merged(self, m: Hdl, tree: Merge | Scan, fill: Hdl, positions: dict[str, Hdl]) -> Hdl:
        """Its stream of coordinates."""
        if isinstance(tree, Merge):
            sides = [self._merged(m, side, fill, positions) for side in (tree.left, tree.right)]
            bits = self.netlist.fields[self._stage.coordinate].bits
            unit = (Intersect if tree.intersects else Union)(bits, *(len(s.p.found) for s in sides))
            for side, port in zip(sides, (unit.a, unit.b), strict=True):
                m.d.comb += [port.valid.eq(side.valid), side.ready.eq(port.ready)]
                m.d.comb += [port.p.coordinate.eq(side.p.coordinate), port.p.found.eq(side.p.found)]
        elif tree.crd:
            unit = self._loaded(m, tree, LevelScanner(tree.bits, self._arrays[tree.crd]))
            wiring.connect(m, unit.crd, wiring.flipped(getattr(self, tree.crd)))
            m.d.comb += unit.fill.eq(fill)
            positions[tree.position] = unit.position
        else:
            unit = self._loaded(m, tree, Counter(tree.bits))
        m.submodules += unit
        return unit.o


class Gather(Paced):
    _stage: stages.Gather

    def elaborate(self, platform: Hdl) -> Hdl:
        m, stage = Module(), self._stage
        port, paced = getattr(self, stage.array), self.paced(m)
        m.d.comb += [self.i.ready.eq(self.o.ready), port.en.eq(self.o.ready)]
        if stage.address:
            m.d.comb += [
                own.eq(at) for own, at in zip(port.addr, self.lanes(stage.address), strict=True)
            ]
        entries = list(port.data)
        if stage.when != stages.ALWAYS:
            present = delay(paced, self.test(stage.when), GATHER_LATENCY, "present")
            entries = [Mux(present, entry, 0) for entry in entries]
        self.offer(paced, {stage.result: entries}, self.i.valid, GATHER_LATENCY)
        return m


def _product(a: Hdl, b: Hdl, kept: int) -> Hdl:
    """From limbs that each fit one DSP block, so that the area model knows how many there are."""
    a, b = (x if x.shape().signed else Cat(x, C(0, 1)).as_signed() for x in (a, b))
    pairs = limb_pairs(len(a), len(b), kept)

    def limb(x: Hdl, start: int, last: int) -> Hdl:
        return x[start:kept].as_signed() if start == last else x[start : start + LIMB]

    lasts = [max(starts) for starts in zip(*pairs, strict=True)]
    return reduce(
        add, ((limb(a, i, lasts[0]) * limb(b, j, lasts[1])).shift_left(i + j) for i, j in pairs)
    )


class Compute(Paced):
    _stage: stages.Compute

    def elaborate(self, platform: Hdl) -> Hdl:
        m, stage = Module(), self._stage
        paced, field = self.paced(m), self.netlist.fields[stage.result]
        m.d.comb += self.i.ready.eq(self.o.ready)
        if stage.operation == "rescale":
            value, scale, *rest = (self.lanes(name)[0] for name in stage.reads)
            given = dict(zip(("rounding", "zero_point", "low", "high"), rest, strict=True))
            given |= {"value": value, "multiplier": scale[:MULTIPLIER_BITS], "shift": scale[32:]}
            results = [result_of(paced, "requantizer", Requantizer(field.bits), **given)]
        else:
            results = [
                Signal(field.bits, name="result", reset_less=True) for _ in range(field.lanes)
            ]
            values = self._values(m, field.bits, field.lanes)
            paced.d.sync += [own.eq(value) for own, value in zip(results, values, strict=True)]
        self.offer(paced, {stage.result: results}, self.i.valid, stage.latency)
        return m

    def _values(self, m: Hdl, bits: int, lanes: int) -> list[Hdl]:
        operation, reads = self._stage.operation, self._stage.reads
        x, *others = (self.lanes(name, lanes) for name in reads)
        if operation == "fold":
            return [reduce(add, x[first : first + FOLDED]) for first in range(0, len(x), FOLDED)]
        if operation == "mask":
            used = wire(m, first_lanes(others[0][0], lanes), "used")
            return [Mux(used[lane], value, 0) for lane, value in enumerate(x)]
        if operation in ("multiply", "locate"):
            count = max(len(self.lanes(name)) for name in reads[:2])
            factors = zip(x[:count], others[0], strict=False)
            products = [wire(m, _product(a, b, bits), "product") for a, b in factors] * (
                lanes // count
            )
            return list(map(add, products, others[1])) if operation == "locate" else products
        if operation in ("add", "ramp"):
            return list(map(add, x, others[0] if others else range(lanes)))
        functions = {"negate": lambda v: -v, "abs": abs, "relu": lambda v: Mux(v < 0, 0, v)}
        return [functions[operation](value) for value in x]


class Reduce(Paced):
    _stage: stages.Reduce

    def elaborate(self, platform: Hdl) -> Hdl:
        """A sum is offered from its own register, and is dropped when the next token comes."""
        m, stage = Module(), self._stage
        paced = self.paced(m)
        m.d.comb += self.i.ready.eq(self.o.ready)
        adds, closes = (
            wire(m, self.i.valid & self.test(each), "taken") for each in (stage.when, stage.closes)
        )
        spent = Signal(init=1)
        found = Signal()
        totals = [Signal(32, name="total", reset_less=True) for _ in self.lanes(stage.value)]
        paced.d.sync += [
            spent.eq(closes & self.instruction.finish if stage.outermost else closes),
            found.eq(found & ~spent | adds),
            *(
                total.eq(Mux(spent, 0, total) + Mux(adds, value, 0))
                for total, value in zip(totals, self.lanes(stage.value), strict=True)
            ),
        ]
        self.offer(paced, {stage.total: totals, stage.found: [found]}, closes, 1)
        return m
