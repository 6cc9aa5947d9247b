"""One lane of rescaling: multiply, round, add the zero point, clamp."""

from amaranth.hdl import C, Cat, Module, Mux, signed
from amaranth.lib.wiring import In, Out

from codesign.hardware.isa import LIMB_BITS, OPERAND_BITS, REQUANTIZE_LATENCY, RESCALE_LATENCY
from codesign.hardware.memory import SHIFT_BITS
from codesign.ir.fixed_point import MULTIPLIER_BITS, ROUNDINGS
from codesign.ir.kernels.arithmetic import FINE_BITS, FINE_REACH
from codesign.ir.kernels.quantized import HEADROOM_BITS
from codesign.rtl.parts import delay, wire
from codesign.rtl.ports import Component, Hdl
from codesign.rtl.summary import Summary

_PRODUCT_BITS = 64
_FIRST_HALF = 1 << (MULTIPLIER_BITS - 1)  # of the first of two roundings


class Requantizer(Component):
    """`result` follows `value`, `multiplier` and `shift` by `REQUANTIZE_LATENCY` cycles.

    It takes new ones each cycle; the other inputs must be steady. `shift` is from 1 to 62.
    The result, its zero point and its clamps have `bits` bits. Only the low `sum_bits` of a value
    are multiplied, and one that has more saturates.

    All roundings shift one bit short and round up by the bit that is left over. They differ only
    in a constant that is first added to the product, and in what a tie does.
    """

    def __init__(self, bits: int = 32, sum_bits: int = 32) -> None:
        self._bits, self._sum_bits = bits, sum_bits
        super().__init__(
            {
                "value": In(signed(32)),
                "multiplier": In(MULTIPLIER_BITS),
                "shift": In(SHIFT_BITS),
                "rounding": In(2),
                **{name: In(signed(bits)) for name in ("zero_point", "low", "high")},
                "result": Out(signed(bits)),
            }
        )

    def _rounds(self, how: str) -> Hdl:
        return self.rounding == ROUNDINGS.index(how)

    def summary(self) -> Summary:
        return Summary(
            "A requantiser: it multiplies a sum, shifts and rounds it, adds the zero point "
            "and clamps.",
            f"{REQUANTIZE_LATENCY} cycles; it takes a value in every cycle.",
            {"result_bits": self._bits, "sum_bits": self._sum_bits},
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        # A value that needs more bits than these is beyond every clamp, whatever the zero point.
        kept = self._bits + 2
        total = self._product(m)
        value, sign = Cat(C(0, 1), total).as_signed(), total[-1]
        shift, inexact, overflow = delay(m, self.shift, 3, "shift"), C(0), C(0)
        if self._sum_bits < 32:
            above = self.value[self._sum_bits - 1 :]
            overflow = delay(m, above.any() & ~above.all(), 3, "too_large")
            sign = wire(m, Mux(overflow, delay(m, above[-1], 3, "negative"), sign), "sign")
        for powers in ((5, 4, 3), (2, 1, 0)):
            for power in powers:
                inexact = inexact | shift[power] & value[: 1 << power].any()
                needed = kept + (1 << power)
                value = Mux(shift[power], value.shift_right(1 << power), value)
                lost = value[needed - 1 :]
                overflow = overflow | Mux(sign, ~lost.all(), lost.any())
                value = wire(m, Cat(value[: needed - 1], sign).as_signed(), "shifted")
            value, inexact, overflow, shift = (
                delay(m, each) for each in (value, inexact, overflow, shift)
            )
            sign = value[-1]

        stays_even = self._rounds("even") & ~inexact & ~value[1]
        whole = Cat(value[1:-1], sign ^ overflow, sign).as_signed()
        # The rounding goes in as a carry, through a bit below the sum.
        moved = Cat(value[0] & ~stays_even, whole).as_signed() + Cat(1, self.zero_point).as_signed()
        moved = delay(m, moved.shift_right(1), name="moved")
        clamped = Mux(moved < self.low, self.low, Mux(moved > self.high, self.high, moved))
        m.d.comb += self.result.eq(delay(m, clamped[: self._bits], name="clamped"))
        return m

    def _product(self, m: Hdl) -> Hdl:
        """Return the product plus its rounding's constant, three cycles after its factors."""
        factors = self.multiplier[:LIMB_BITS], self.multiplier[LIMB_BITS:]
        negative = self.value[-1]
        twice = self._rounds("double") & self.shift[MULTIPLIER_BITS.bit_length() :].any()
        once = Mux(negative & self._rounds("away"), -1, 0)
        nudge = Mux(twice, Mux(negative, -_FIRST_HALF, _FIRST_HALF), once)
        if self._sum_bits < 32:  # a DSP block takes the whole value
            whole = self.value[: self._sum_bits].as_signed()
            low, high = (delay(m, whole * factor, name="partial") for factor in factors)
            low = delay(m, low + delay(m, nudge, name="nudge"), name="outer")
            total = low + delay(m, high, name="inner").shift_left(LIMB_BITS)
            return delay(m, total[: self._sum_bits + MULTIPLIER_BITS + 1].as_signed(), name="total")
        values = self.value[:LIMB_BITS], self.value[LIMB_BITS:].as_signed()
        lowest, left, right, highest = (
            delay(m, value * factor, name="partial") for value in values for factor in factors
        )
        outer = Cat(lowest, highest).as_signed() + delay(m, nudge, name="nudge")
        inner = delay(m, left + right, name="inner")
        total = delay(m, outer, name="outer") + inner.shift_left(LIMB_BITS)
        return delay(m, total[:_PRODUCT_BITS].as_signed(), name="total")


class OperandRescaler(Component):
    """One side of a scaled sum: `value`, given its headroom, scaled down and rounded twice.

    `result` follows its inputs by `RESCALE_LATENCY` cycles. `shift` is from 31 to 62.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "value": In(signed(OPERAND_BITS)),
                "multiplier": In(MULTIPLIER_BITS),
                "shift": In(SHIFT_BITS),
                "result": Out(signed(OPERAND_BITS + HEADROOM_BITS)),
            }
        )

    def summary(self) -> Summary:
        return Summary(
            "It rescales one operand of a sum whose operands have different scales.",
            f"{RESCALE_LATENCY} cycles; it takes a value in every cycle.",
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        factors = self.multiplier[:LIMB_BITS], self.multiplier[LIMB_BITS:]
        low, high = (delay(m, self.value * factor, name="partial") for factor in factors)
        negative = delay(m, self.value[-1], name="negative")
        half, dropped = _FIRST_HALF >> HEADROOM_BITS, MULTIPLIER_BITS - HEADROOM_BITS
        total = low + high.shift_left(LIMB_BITS) + Mux(negative, -half, half)
        rounded = total[dropped:][: len(self.result)]
        value = delay(m, Cat(negative, rounded).as_signed(), name="rounded")
        shift = delay(m, (self.shift - MULTIPLIER_BITS)[:5], 2, "shift")
        value = delay(m, value >> Cat(C(0, 2), shift[2:]), name="coarse")
        value = delay(m, value >> delay(m, shift[:2]), name="fine")
        m.d.comb += self.result.eq(delay(m, (value + 1).shift_right(1), name="rescaled"))
        return m


def with_fine_bits(total: Hdl) -> Hdl:
    """Return a 32-bit sum as a fine bias wants it: saturated, with zeros below the point."""
    kept, sign = FINE_REACH.bit_length() - 1, total[-1]
    fits = total[kept:].all() | ~total[kept:].any()
    held = Mux(fits, total[:kept], (~sign).replicate(kept))
    return Cat(C(0, FINE_BITS), held, sign).as_signed()


def result_of(m: Hdl, name: str, unit: Hdl, **inputs: Hdl) -> Hdl:
    """Add a rescaler to `m`. Synthesis trims one whose inputs are constant."""
    m.submodules[name] = unit
    m.d.comb += [getattr(unit, port).eq(value) for port, value in inputs.items()]
    return unit.result
