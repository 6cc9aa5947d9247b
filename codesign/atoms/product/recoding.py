"""Multiplying in LUTs, by a weight that is recoded into radix-4 digits.

A weight within ±255 is five digits from -2 to 1, and a narrower one is fewer. Such a digit picks
`x`, `2 * x` or nothing, and may invert it. So each bit of a partial product depends on just four
others, and shares its LUT with the adder on 7-series, or takes one more on the ECP5.
"""

from collections.abc import Sequence
from typing import NamedTuple

from amaranth.hdl import C, Cat, Mux

from codesign.atoms.product.area import digit_bits, digits_of
from codesign.base.numbers import next_power_of_two
from codesign.rtl.parts import added, delay, wire
from codesign.rtl.ports import Hdl

_JOINED_AT_ONCE = 4  # partial products that one cycle has time to add


class Partial(NamedTuple):
    """A digit times `x` is `bits`, which are signed, plus `carry`."""

    bits: Hdl
    carry: Hdl


def recoded(m: Hdl, weight: Hdl) -> Hdl:
    """Return the weight's digits, lowest first, each as two bits in two's complement."""
    # Adding 2 to each lower digit makes them all plain bits; taking it off flips the upper bit.
    twos = sum(2 * 4**digit for digit in range(digits_of(len(weight)) - 1))
    return wire(m, (weight + twos)[: digit_bits(len(weight))] ^ twos, "digits")


def partial_products(m: Hdl, x: Hdl, digits: Hdl) -> list[Partial]:
    """Return `x` times each of the digits that `recoded` gave."""
    partials, count = [], (len(digits) + 1) // 2
    for digit in range(count):
        odd, negative = Cat(digits, C(0, 1)).word_select(digit, 2)
        # The top digit of several is never -2.
        twice = Mux(negative, x.shift_left(1), 0) if digit < max(count - 1, 1) else 0
        multiple = Mux(odd, x, twice)
        bits = (multiple ^ negative.replicate(len(multiple)))[: len(multiple)]
        partials.append(Partial(wire(m, bits.as_signed(), "partial"), negative))
    return partials


def joined(m: Hdl, lower: Hdl, upper: Hdl, carry: Hdl, digits: int) -> Hdl:
    """Return `lower + (upper + carry) * 4**digits`, all signed."""
    below = 2 * digits
    above = added(m, lower.shift_right(below), upper, carry, len(upper) + 1)
    return Cat(lower[:below], above).as_signed()


def all_joined(m: Hdl, partials: Sequence[Partial]) -> Hdl:
    """Return the sum of the digits' shares, lowest first, but for the carry of the lowest."""
    if len(partials) == 1:
        return partials[0].bits
    below = next_power_of_two(len(partials)) // 2
    lower, upper = all_joined(m, partials[:below]), all_joined(m, partials[below:])
    return joined(m, lower, upper, partials[below].carry, below)


def product_in_logic(m: Hdl, x: Hdl, digits: Hdl) -> Hdl:
    """Return `x` times a recoded weight, a cycle later. A fifth digit joins after the register.

    The opposite of `x` must fit its bits.
    """
    first, *others = partial_products(m, x, digits)
    partials = [Partial(added(m, first.bits, C(0), first.carry, len(first.bits)), C(0)), *others]
    whole = delay(m, all_joined(m, partials[:_JOINED_AT_ONCE]), name="product")
    for last in partials[_JOINED_AT_ONCE:]:
        top, carry = (delay(m, each, name="product") for each in last)
        whole = joined(m, whole, top, carry, _JOINED_AT_ONCE)
    w_bits = max(len(digits) - 1, 2)
    return whole[: len(x) + w_bits - 1].as_signed()
