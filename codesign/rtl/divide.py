"""One lane of averaging, with no multiplier: divide, round and clamp."""

from amaranth.hdl import Cat, Module, Mux, signed
from amaranth.lib.wiring import In, Out

from codesign.hardware.isa import COUNT_BITS, OPERAND_BITS, REQUANTIZE_LATENCY
from codesign.rtl.parts import added, delay
from codesign.rtl.ports import Component, Hdl
from codesign.rtl.summary import Summary

_STEPS = (1, 1, 1, 1, 2, 2)  # the bits of the quotient that each cycle finds


class Divider(Component):
    """`result` is `total / count`, with ties away from zero, between the steady `low` and `high`.

    It takes a new total and count each cycle, and is as long as a bias and a requantiser together.
    The quotient must be within ±255. The division is non-restoring: a remainder that has gone below
    zero is not put back, and the next step adds in place of subtracting.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "total": In(signed(OPERAND_BITS + COUNT_BITS)),
                "count": In(COUNT_BITS),
                **{name: In(signed(OPERAND_BITS)) for name in ("low", "high")},
                "result": Out(signed(OPERAND_BITS)),
            }
        )

    def summary(self) -> Summary:
        return Summary(
            "A pipelined divider, which turns a pool's total into its mean.",
            f"{1 + REQUANTIZE_LATENCY} cycles; it takes a total in every cycle.",
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        # The steps round down, so half the count goes in first; a little less below zero.
        half = (self.count - self.total[-1])[1:COUNT_BITS]
        start = delay(m, (self.total + half)[: len(self.total)], name="rounded")
        count = delay(m, self.count, name="count")
        waiting, rest = start[: OPERAND_BITS - 1], start[OPERAND_BITS - 1 :]
        quotient = rest[-1]
        for steps in _STEPS:
            for _ in range(steps):
                subtracts, doubled = ~rest[-1], Cat(waiting[-1], rest[:-1])
                other = Cat(count, 0) ^ subtracts.replicate(len(rest))
                rest = added(m, doubled, other, subtracts, len(rest))
                waiting, quotient = waiting[:-1], Cat(~rest[-1], quotient)
            waiting, rest, quotient, count = (
                delay(m, each) for each in (waiting, rest, quotient, count)
            )
        mean = quotient.as_signed()
        clamped = Mux(mean < self.low, self.low, Mux(mean > self.high, self.high, mean))
        m.d.comb += self.result.eq(delay(m, clamped, name="clamped"))
        return m
