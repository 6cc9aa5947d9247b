"""Exact requantising in lanes of 32 bits.

The reference rounds `x * multiplier / 2**shift`, whose product has 64 bits. Rounding is adding a
constant and shifting right. Where that constant is a multiple of 2**32, only the product's high
word matters:

    (high_word((x << headroom) * multiplier) + offset) >> (shift + headroom - 32)

`headroom` is what makes it such a multiple. That needs `x` to have bits to spare, which the bounds
of a sum show. Without them, the one low bit of the constant is added to the product as a `nudge`.

Each rounding is "ties upward" but for two things. Rounding twice adds 2**30 more, and for a
negative value takes off 2**31. The others differ only in a tie, which most multipliers cannot give.
"""

from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.ir.fixed_point import MULTIPLIER_BITS

_WORD = 2**31
_ANY_SHIFT = 40  # for a multiplier of 0, whose own shift would only get in the way


class Rescaling(NamedTuple):
    """The arrays are by column. `if_negative` is added to the offset of a negative value, and
    `zero_point` to the result."""

    headroom: int
    nudge: int
    multipliers: Array
    offsets: Array
    if_negative: Array | None
    shifts: Array
    zero_point: int


def rescaling(
    reach: int, scale: tuple[Array, Array], rounding: str, zero_point: int, limits: tuple[int, int]
) -> Rescaling | None:
    """Return how to rescale values within `reach` of 0, or None if this method is not exact.

    It need be right only where the result, with its zero point, is within the `limits`.
    """
    multipliers, shifts = (np.asarray(each, np.int64) for each in scale)
    shifts = np.where(multipliers == 0, _ANY_SHIFT, shifts)
    keeps_negatives = limits[0] < zero_point
    has_own_ties = rounding == "even" or (rounding == "away" and keeps_negatives)
    if has_own_ties and _may_tie(multipliers, max(abs(each - zero_point) for each in limits)):
        return None
    twice = (shifts > MULTIPLIER_BITS) & (rounding == "double")
    needs_sign, least = bool(keeps_negatives and twice.any()), max(33 - int(shifts.min()), 0)
    for headroom in dict.fromkeys([max(least, 2 * bool(twice.any())), least]):
        is_nudged = bool(headroom < 2 and twice.any())
        own = shifts + headroom - 32
        if reach << headroom > _WORD - bool(headroom) or own.max() > 31:
            continue
        if is_nudged and (needs_sign or not twice.all()):
            continue
        offsets = (1 << own - 1) + twice * ((1 << headroom) >> 2)
        if_negative = -(twice * ((1 << headroom) >> 1)) if needs_sign else None
        most = ((reach << headroom) * int(multipliers.max()) >> 32) + (1 << headroom) + 1
        for added in (zero_point, 0):  # the zero point is free if the offset has room for it
            whole = offsets + (added << own)
            if int(abs(whole).max()) + most < _WORD:
                nudge = is_nudged << 30 + headroom
                return Rescaling(
                    headroom, nudge, multipliers, whole, if_negative, own, zero_point - added
                )
    return None


def _may_tie(multipliers: Array, reach: int) -> bool:
    """Return whether some value, rescaled, could lie just between two results within `reach`.

    Twice such a result is an odd number, and the multiplier's odd part must divide it.
    """
    given = multipliers[multipliers != 0]
    return bool(np.any(given // (given & -given) <= 2 * reach + 1))
