"""The operators on streams of coordinates. Such a stream is `valid` until its fibre ends."""

from amaranth.hdl import C, Cat, Module, Mux, Signal
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out

from codesign.hardware.memory import Gathered
from codesign.rtl.parts import at_most, wire
from codesign.rtl.ports import Component, Hdl, gather_port
from codesign.rtl.summary import Summary


def coordinates(bits: int, scanners: int = 1) -> Hdl:
    """They rise. `found` has a bit for each scanner, and none is set if there is no entry here."""
    return stream.Signature(data.StructLayout({"coordinate": bits, "found": scanners}))


def _loading(bits: int) -> dict[str, Hdl]:
    return {"load": In(1), "enabled": In(1), "first": In(bits), "end": In(bits)}


class Counter(Component):
    """From `first` to below `end`, `lanes` at a time, from the cycle after `load`. `filled` says
    how many lanes count. The ends may wrap."""

    def __init__(self, bits: int, lanes: int = 1) -> None:
        self._lanes = lanes
        own = {"o": Out(coordinates(bits)), "last": Out(1), "filled": Out(lanes.bit_length())}
        super().__init__(_loading(bits) | own)

    def summary(self) -> Summary:
        return Summary(
            "It counts through the coordinates of a dense level.",
            "the first count follows load by 1 cycle.",
            {"lanes": self._lanes},
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m, o, lanes = Module(), self.o, self._lanes
        left = Signal.like(self.end)
        length = wire(m, (self.end - self.first)[: len(self.end)], "length")
        m.d.comb += [o.p.found.eq(1), self.filled.eq(Mux(self.last, left, lanes))]
        with m.If(self.load):
            m.d.sync += [
                o.p.coordinate.eq(self.first),
                left.eq(length),
                o.valid.eq(self.enabled & (self.first != self.end)),
                self.last.eq(at_most(length, lanes)),
            ]
        with m.Elif(o.valid & o.ready):
            m.d.sync += [
                o.p.coordinate.eq(o.p.coordinate + lanes),
                left.eq(left - lanes),
                o.valid.eq(~self.last),
                self.last.eq(at_most(left, 2 * lanes)),
            ]
        return m


class LevelScanner(Component):
    """The coordinates of one fibre, with their `position`. After `load` it needs two cycles of
    `fill`, in which nothing may be taken."""

    def __init__(self, bits: int, crd: Gathered) -> None:
        own = {"fill": In(1), "crd": Out(gather_port(crd)), "position": Out(bits)}
        super().__init__(_loading(bits) | own | {"o": Out(coordinates(crd.bits))})

    def summary(self) -> Summary:
        return Summary(
            "It reads the coordinates of one fibre of a compressed level.",
            "2 cycles of fill after load, and then a coordinate in each cycle.",
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m, o = Module(), self.o
        m.submodules.counter = counter = Counter(len(self.end))
        moves = wire(m, self.fill | o.valid & o.ready, "moves")
        reading = Signal()
        read_at = Signal.like(self.position)
        m.d.comb += [
            *(getattr(counter, name).eq(getattr(self, name)) for name in _loading(0)),
            counter.o.ready.eq(moves),
            self.crd.en.eq(moves),
            self.crd.addr[0].eq(counter.o.p.coordinate),
            o.p.coordinate.eq(self.crd.data[0]),
            o.p.found.eq(1),
        ]
        with m.If(moves):
            m.d.sync += [reading.eq(counter.o.valid), read_at.eq(counter.o.p.coordinate)]
            m.d.sync += [o.valid.eq(reading), self.position.eq(read_at)]
        with m.If(self.load):
            m.d.sync += [reading.eq(0), o.valid.eq(0)]
        return m


class _Merger(Component):
    """It offers the lesser of two coordinates, and takes it from each side that has it."""

    def __init__(self, bits: int, left: int, right: int) -> None:
        sides = {"a": In(coordinates(bits, left)), "b": In(coordinates(bits, right))}
        super().__init__(sides | {"o": Out(coordinates(bits, left + right))})

    def _merge(self, m: Hdl, at_a: Hdl, at_b: Hdl) -> Hdl:
        """Gives the scanners that are at that coordinate."""
        a, b, o = self.a, self.b, self.o
        at_a, at_b = wire(m, at_a, "at_a"), wire(m, at_b, "at_b")
        m.d.comb += [
            o.p.coordinate.eq(Mux(at_a, a.p.coordinate, b.p.coordinate)),
            a.ready.eq(o.valid & o.ready & at_a),
            b.ready.eq(o.valid & o.ready & at_b),
        ]
        return Cat(
            Mux(at, side.p.found, C(0, len(side.p.found))) for at, side in ((at_a, a), (at_b, b))
        )


class Intersect(_Merger):
    def summary(self) -> Summary:
        return Summary(
            "It marks the coordinates that two streams both have.",
            "none; it is combinational.",
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m, a, b = Module(), self.a.p, self.b.p
        found = self._merge(m, a.coordinate <= b.coordinate, b.coordinate <= a.coordinate)
        both = (a.coordinate == b.coordinate) & a.found.any() & b.found.any()
        m.d.comb += [
            self.o.valid.eq(self.a.valid & self.b.valid),
            self.o.p.found.eq(Mux(both, found, 0)),
        ]
        return m


class Union(_Merger):
    def summary(self) -> Summary:
        return Summary(
            "It merges two streams of coordinates into one.",
            "none; it is combinational.",
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m, a, b = Module(), self.a, self.b
        at_a = a.valid & (~b.valid | (a.p.coordinate <= b.p.coordinate))
        at_b = b.valid & (~a.valid | (b.p.coordinate <= a.p.coordinate))
        m.d.comb += [
            self.o.valid.eq(a.valid | b.valid),
            self.o.p.found.eq(self._merge(m, at_a, at_b)),
        ]
        return m
