"""One lane of rescaling: multiply, round, add the zero point, clamp."""

from amaranth.hdl import C, Cat, Module, Mux, signed
from amaranth.lib.wiring import In, Out

from codesign.ir.dtypes import limits
from codesign.ir.fixed_point import MULTIPLIER_BITS, ROUNDINGS
from codesign.ir.kernels.quantized import HEADROOM_BITS
from codesign.rtl.parts import delay, wire
from codesign.rtl.ports import Component, Hdl

_LIMB = 17  # the widest unsigned factor that an 18-bit DSP input takes
_PRODUCT_BITS = 64
_KEPT_BITS = 34  # a value that needs more is beyond every clamp, whatever the zero point


class Requantizer(Component):
    """`result` follows `value`, `multiplier` and `shift` by `REQUANTIZE_LATENCY` cycles.

    It takes new ones each cycle; the other inputs must be steady. `shift` is from 1 to 62.
    """

    def __init__(self) -> None:
        word = signed(32)
        super().__init__(
            {
                "value": In(word),
                "multiplier": In(MULTIPLIER_BITS),
                "shift": In(6),
                "rounding": In(2),
                "zero_point": In(word),
                "low": In(word),
                "high": In(word),
                "result": Out(word),
            }
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        values = self.value[:_LIMB], self.value[_LIMB:].as_signed()
        factors = self.multiplier[:_LIMB], self.multiplier[_LIMB:]
        lowest, left, right, highest = (
            delay(m, value * factor, name="partial") for value in values for factor in factors
        )
        nudge = delay(m, self._nudge(m), name="nudge")
        outer = delay(m, (Cat(lowest, highest).as_signed() + nudge), name="outer")
        inner = delay(m, left + right, name="inner")
        total = (outer + inner.shift_left(_LIMB))[:_PRODUCT_BITS].as_signed()

        shift = delay(m, self.shift, 3, "shift")
        value, inexact = delay(m, total, name="total"), C(0)
        for powers in ((5, 4, 3), (2, 1, 0)):
            for power in powers:
                inexact = inexact | shift[power] & value[: 1 << power].any()
                value = wire(m, Mux(shift[power], value.shift_right(1 << power), value), "shifted")
            value, inexact, shift = (delay(m, each) for each in (value, inexact, shift))

        # Ties went up. With nothing shifted out it was one, and the even neighbour is below.
        tie = ~inexact & (self.rounding == ROUNDINGS.index("even"))
        top = value[_KEPT_BITS - 1 :]
        sign, overflow = value[-1], top.any() & ~top.all()
        kept = Cat(value[0] & ~tie, value[1 : _KEPT_BITS - 1], sign, sign ^ overflow, sign)
        moved = delay(m, kept.as_signed() + self.zero_point, name="moved")
        clamped = Mux(moved < self.low, self.low, Mux(moved > self.high, self.high, moved))
        m.d.comb += self.result.eq(delay(m, clamped[:32], name="clamped"))
        return m

    def _nudge(self, m: Hdl) -> Hdl:
        """What to add to the product so that a plain shift rounds it."""
        below_shift = wire(m, Cat(self.shift > bit for bit in range(62)), "below_shift")
        below_half = below_shift >> 1
        half = below_shift & ~below_half
        first_half = 1 << (MULTIPLIER_BITS - 1)
        twice = (self.rounding == ROUNDINGS.index("double")) & (self.shift > MULTIPLIER_BITS)
        away = self.rounding == ROUNDINGS.index("away")
        # Rounding twice adds the first half, and takes it off twice for a negative product.
        negative = Mux(twice, below_half & (2**62 - first_half), Mux(away, below_half, half))
        return Mux(self.value[-1], negative, half | Mux(twice, first_half, 0))


def rescaled(m: Hdl, name: str, **inputs: Hdl) -> Hdl:
    """The result of a new `Requantizer`. Synthesis trims one whose inputs are constant."""
    m.submodules[name] = unit = Requantizer()
    m.d.comb += [getattr(unit, port).eq(value) for port, value in inputs.items()]
    return unit.result


def rescaled_operand(m: Hdl, name: str, value: Hdl, multiplier: Hdl, shift: Hdl) -> Hdl:
    """One side of a scaled sum. `value` is a byte less its zero point."""
    low, high = limits("int32")
    form = {"rounding": ROUNDINGS.index("double"), "low": low, "high": high}
    widened = value[:9].as_signed().shift_left(HEADROOM_BITS)
    return rescaled(m, name, value=widened, multiplier=multiplier, shift=shift, **form)
