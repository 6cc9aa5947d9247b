"""Multiplying in LUTs, by a weight that is recoded into radix-4 digits.

A weight within ±255 is five digits from -2 to 1. Such a digit picks `x`, `2 * x` or nothing, and
may invert it. So each bit of a partial product depends on just four others, and shares its LUT with
the adder on 7-series, or takes one more on the ECP5.
"""

from typing import NamedTuple

from amaranth.hdl import C, Cat, Mux

from codesign.atoms.product.area import DIGITS
from codesign.rtl.parts import added, delay, wire
from codesign.rtl.ports import Hdl

# Adding 2 to each lower digit makes them all plain bits; taking it off again flips the upper bit.
_TWOS = sum(2 * 4**digit for digit in range(DIGITS - 1))


class Partial(NamedTuple):
    """A digit times `x` is `bits`, which are signed, plus `carry`."""

    bits: Hdl
    carry: Hdl


def recoded(m: Hdl, weight: Hdl) -> Hdl:
    """Return the weight's digits, lowest first, each as two bits in two's complement."""
    return wire(m, (weight + _TWOS)[: 2 * DIGITS] ^ _TWOS, "digits")


def partial_products(m: Hdl, x: Hdl, digits: Hdl) -> list[Partial]:
    """Return `x` times each of the digits that `recoded` gave."""
    partials = []
    for digit in range(DIGITS):
        odd, negative = digits.word_select(digit, 2)
        # The top digit is never -2.
        twice = Mux(negative, x.shift_left(1), 0) if digit < DIGITS - 1 else 0
        multiple = Mux(odd, x, twice)
        bits = (multiple ^ negative.replicate(len(multiple)))[: len(multiple)]
        partials.append(Partial(wire(m, bits.as_signed(), "partial"), negative))
    return partials


def joined(m: Hdl, lower: Hdl, upper: Hdl, carry: Hdl, digits: int) -> Hdl:
    """Return `lower + (upper + carry) * 4**digits`, all signed."""
    below = 2 * digits
    above = added(m, lower.shift_right(below), upper, carry, len(upper) + 1)
    return Cat(lower[:below], above).as_signed()


def product_in_logic(m: Hdl, x: Hdl, digits: Hdl) -> Hdl:
    """Return `x` times a recoded weight, a cycle later. The last adder follows the register."""
    first, second, third, fourth, fifth = partial_products(m, x, digits)
    lowest = added(m, first.bits, C(0), first.carry, len(first.bits))
    lower, upper = joined(m, lowest, *second, 1), joined(m, third.bits, *fourth, 1)
    held = (joined(m, lower, upper, third.carry, 2), *fifth)
    below, top, carry = (delay(m, each, name="product") for each in held)
    whole = joined(m, below, top, carry, 4)
    return whole[: 2 * len(x) - 1].as_signed()
