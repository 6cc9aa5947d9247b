"""Wide products for the solver, as unknowns of the right ranges."""

from itertools import product

import z3

from codesign.hardware.isa import LIMB_BITS
from codesign.toolflow.proofs.bits import resized
from codesign.toolflow.proofs.obligation import (
    Formula,
    Refuted,
    is_valid,
)


class Limbs:
    """No solver expands a wide multiplier. So each is shown to take a limb of each factor, and its
    product is an unknown of that range; their weighted sum is the factors' product."""

    def __init__(self, x: Formula, y: Formula, *, y_signed: bool) -> None:
        self._x, self._y = (
            [resized(resized(each, LIMB_BITS), 64, signed=False), resized(each, 64) >> LIMB_BITS]
            for each in (x, y)
        )
        half, self._parts, self.facts = 2 ** (31 - LIMB_BITS), {}, []
        xs, ys = ([(0, 2**LIMB_BITS - 1), (-half * sign, half - 1)] for sign in (True, y_signed))
        for i, j in product((0, 1), repeat=2):
            ends = [a * b for a, b in product(xs[i], ys[j])]
            self._parts[i, j] = part = z3.BitVec(f"partial{i}{j}", 2 * LIMB_BITS + 1)
            self.facts += [part >= min(ends), part <= max(ends)]
        self.product = sum(
            resized(p, 64) << LIMB_BITS * (i + j) for (i, j), p in self._parts.items()
        )

    def times(self, a: Formula, b: Formula) -> Formula:
        """Factors that agree with limbs only in their low bits give only those of the product."""
        widths, pairs = (a.size(), 32 - LIMB_BITS), ((a, b), (b, a))
        for bits, (at, part), pair in product(widths, self._parts.items(), pairs):
            limbs = zip(pair, (self._x[at[0]], self._y[at[1]]), strict=True)
            if all(is_valid(resized(p, bits) == resized(q, bits)) for p, q in limbs):
                unknown = z3.FreshConst(z3.BitVecSort(a.size()))
                return resized(z3.Concat(unknown, resized(part, bits)), a.size())
        raise Refuted("a multiplier takes something other than a limb of each factor")


def within(most: int, *terms: Formula) -> list[Formula]:
    return [z3.And(term >= -most, term <= most) for term in terms]
