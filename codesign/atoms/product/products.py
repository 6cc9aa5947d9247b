"""Products: one in a DSP block, two in one, one in three, or made of LUTs."""

from collections.abc import Sequence

from amaranth.hdl import Cat

from codesign.atoms.product.area import PACKED_FACTORS
from codesign.atoms.product.recoding import product_in_logic, recoded
from codesign.hardware.isa import LIMB_BITS, OPERAND_BITS
from codesign.rtl.parts import delay, wire
from codesign.rtl.ports import Hdl

UPPER = PACKED_FACTORS[0] - OPERAND_BITS  # where the second weight of a pair begins


def prepared(m: Hdl, weights: Sequence[Hdl], per_dsp: int) -> list[Hdl]:
    """Return weights as their multipliers take them.

    For LUTs they are recoded. In a pair, a negative first borrows from the second.
    """
    if per_dsp == 0:
        return [recoded(m, weight) for weight in weights]
    result = list(weights)
    if per_dsp == 2:
        result = [Cat(w, w[-1].replicate(OPERAND_BITS - len(w))).as_signed() for w in weights]
        for upper in range(1, len(weights), 2):
            lent = (result[upper] - result[upper - 1][-1])[:OPERAND_BITS]
            result[upper] = wire(m, lent.as_signed(), "lent")
    return result


def products(m: Hdl, x: Hdl, weights: Sequence[Hdl], per_dsp: int) -> list[Hdl]:
    """Return `x` times each `prepared` weight, a cycle later.

    Unless `per_dsp` is 1, the operands must be within ±255.
    """
    if len(x) == 32:
        return [_wrapped(m, x, w) for w in weights]
    if per_dsp == 0:
        return [product_in_logic(m, x, digits) for digits in weights]
    paired = len(weights) // 2 * 2 if per_dsp == 2 else 0
    pairs = (_pair(m, x, *weights[first : first + 2]) for first in range(0, paired, 2))
    singles = [delay(m, x * w, name="product") for w in weights[paired:]]
    return [product for pair in pairs for product in pair] + singles


def pairwise(m: Hdl, x: Sequence[Hdl], w: Sequence[Hdl], per_dsp: int) -> list[Hdl]:
    """Return each activation times its own weight, a cycle later."""
    return [
        products(m, a, prepared(m, [b], per_dsp), per_dsp)[0] for a, b in zip(x, w, strict=True)
    ]


def _wrapped(m: Hdl, x: Hdl, w: Hdl) -> Hdl:
    """Return a product's low 32 bits, to which the two upper limbs' product adds nothing."""
    upper = 32 - LIMB_BITS
    low = delay(m, (x[:LIMB_BITS] * w[:LIMB_BITS])[:32], name="product")
    left, right = (
        delay(m, (a[:upper] * b[LIMB_BITS:])[:upper], name="cross") for a, b in ((x, w), (w, x))
    )
    return Cat(low[:LIMB_BITS], (low[LIMB_BITS:] + left + right)[:upper]).as_signed()


def packed(lower: Hdl, upper: Hdl) -> Hdl:
    """Return a `prepared` pair as one factor: the first weight plus the second `<< UPPER`."""
    return Cat(lower, lower[-1].replicate(UPPER - OPERAND_BITS), upper).as_signed()


def upper_is_odd(x: Hdl, lower: Hdl, upper: Hdl) -> Hdl:
    """Return the parity of `x` times the second weight of a `prepared` pair."""
    return x[0] & (upper[0] ^ lower[-1])


def _pair(m: Hdl, x: Hdl, lower: Hdl, upper: Hdl) -> tuple[Hdl, Hdl]:
    """Return `x` times each of two weights, from one multiplier.

    The products overlap in one bit: the lower's sign and the upper's parity, which is known.
    """
    both = delay(m, x * packed(lower, upper), name="products")
    odd = delay(m, upper_is_odd(x, lower, upper), name="odd")
    negative = wire(m, both[UPPER] ^ odd, "negative")
    return Cat(both[:UPPER], negative).as_signed(), both[UPPER:].as_signed() + negative
