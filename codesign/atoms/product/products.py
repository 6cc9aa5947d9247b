"""Products: one in a DSP block, two in one, one in three, or made of LUTs."""

from collections.abc import Sequence

from amaranth.hdl import C, Cat, Mux

from codesign.atoms.product.area import PACKED_FACTORS
from codesign.hardware.isa import OPERAND_BITS
from codesign.rtl.parts import delay, wire
from codesign.rtl.ports import Hdl

_UPPER = PACKED_FACTORS[0] - OPERAND_BITS  # where the second weight of a pair begins
_LIMB = 17  # the widest unsigned factor that a DSP block takes on both inputs


def prepared(m: Hdl, weights: Sequence[Hdl], per_dsp: int) -> list[Hdl]:
    """Return weights for `products`: in a pair, a negative first borrows from the second."""
    result = list(weights)
    if per_dsp == 2:
        for upper in range(1, len(weights), 2):
            lent = (weights[upper] - weights[upper - 1][-1])[:OPERAND_BITS]
            result[upper] = wire(m, lent.as_signed(), "lent")
    return result


def products(m: Hdl, x: Hdl, weights: Sequence[Hdl], per_dsp: int) -> list[Hdl]:
    """Return `x` times each weight, a cycle later.

    Unless `per_dsp` is 1, the operands must be within ±255.
    """
    if len(x) == 32:
        return [_wrapped(m, x, w) for w in weights]
    if per_dsp == 0:
        return [delay(m, _in_logic(x, w), name="product") for w in weights]
    paired = len(weights) // 2 * 2 if per_dsp == 2 else 0
    pairs = (_pair(m, x, *weights[first : first + 2]) for first in range(0, paired, 2))
    singles = [delay(m, x * w, name="product") for w in weights[paired:]]
    return [product for pair in pairs for product in pair] + singles


def pairwise(m: Hdl, x: Sequence[Hdl], w: Sequence[Hdl], per_dsp: int) -> list[Hdl]:
    """Return each activation times its own weight, a cycle later."""
    return [products(m, a, [b], per_dsp)[0] for a, b in zip(x, w, strict=True)]


def _wrapped(m: Hdl, x: Hdl, w: Hdl) -> Hdl:
    """Return a product's low 32 bits, to which the two upper limbs' product adds nothing."""
    upper = 32 - _LIMB
    low = delay(m, (x[:_LIMB] * w[:_LIMB])[:32], name="product")
    left, right = (
        delay(m, (a[:upper] * b[_LIMB:])[:upper], name="cross") for a, b in ((x, w), (w, x))
    )
    return Cat(low[:_LIMB], (low[_LIMB:] + left + right)[:upper]).as_signed()


def _pair(m: Hdl, x: Hdl, lower: Hdl, upper: Hdl) -> tuple[Hdl, Hdl]:
    """Return `x` times each of two weights, from one multiplier.

    The products overlap in one bit: the lower's sign and the upper's parity, which is known.
    """
    packed = Cat(lower, lower[-1].replicate(_UPPER - OPERAND_BITS), upper).as_signed()
    both = delay(m, x * packed, name="products")
    odd = delay(m, x[0] & (upper[0] ^ lower[-1]), name="odd")
    negative = wire(m, both[_UPPER] ^ odd, "negative")
    return Cat(both[:_UPPER], negative).as_signed(), both[_UPPER:].as_signed() + negative


def _in_logic(x: Hdl, w: Hdl) -> Hdl:
    """Return a product of Baugh-Wooley rows, which no tool takes for a DSP block."""
    sign = 1 << (OPERAND_BITS - 1)
    total = C(2 * sign)
    for place, bit in enumerate(w):
        flipped = sign - 1 if place == OPERAND_BITS - 1 else sign
        total = total + (Mux(bit, x.as_unsigned(), 0) ^ flipped).shift_left(place)
    return total[: 2 * OPERAND_BITS - 1].as_signed()
