"""The gateware for a function of int16 that is given as line segments between knots."""

from amaranth.hdl import C, Cat, Module, signed
from amaranth.lib.wiring import In, Out

from codesign.atoms.vector.unit import INTERPOLATE_LATENCY, SEGMENT_ENTRY_BITS, SEGMENTS
from codesign.ir.kernels.quantized import SEGMENT_BITS
from codesign.rtl.parts import delay, ram
from codesign.rtl.ports import Component, Hdl
from codesign.rtl.summary import Summary


def segment_entry(knots: Hdl) -> Hdl:
    """Return the entry for two neighbouring knots: the first, and the rise to the second."""
    first, second = knots[:16].as_signed(), knots[16:32].as_signed()
    return Cat(first, second - first)


class Interpolator(Component):
    """`result` follows `position`, from 0 to 65535, by `INTERPOLATE_LATENCY` cycles.

    It holds a `segment_entry` for each segment. `held` is the position's entry, a cycle sooner.
    """

    def __init__(self) -> None:
        filling = {"write": In(1), "segment": In(range(SEGMENTS)), "entry": In(SEGMENT_ENTRY_BITS)}
        results = {"held": Out(SEGMENT_ENTRY_BITS), "result": Out(signed(16))}
        super().__init__(filling | {"position": In(16)} | results)

    def summary(self) -> Summary:
        return Summary(
            "A piecewise linear function of a 16-bit position.",
            f"{INTERPOLATE_LATENCY} cycles; it takes a position in every cycle.",
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        m.submodules.segments = segments = ram(SEGMENT_ENTRY_BITS, SEGMENTS)
        write, read = segments.write_port(), segments.read_port()
        m.d.comb += [
            write.en.eq(self.write),
            write.addr.eq(self.segment),
            write.data.eq(self.entry),
            read.addr.eq(self.position[SEGMENT_BITS:]),
            self.held.eq(delay(m, read.data, name="held")),
        ]
        within = delay(m, self.position[:SEGMENT_BITS], 2, "within")
        rise = delay(m, self.held[16:].as_signed() * within, name="rise")
        # The half that rounds the rise lies below the knot.
        start = Cat(C(1 << SEGMENT_BITS - 1, SEGMENT_BITS), delay(m, self.held[:16], name="knot"))
        m.d.comb += self.result.eq((start + rise)[SEGMENT_BITS:][:16])
        return m
