"""The gateware for other widths than bytes: narrow products, packed weights, and fine values."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
import z3
from amaranth.hdl import Cat, signed

from codesign.atoms.product import products as gateware
from codesign.atoms.product.packing import PackedReads, packed_rows
from codesign.atoms.product.unpack import UNPACK_LATENCY, unpacked
from codesign.atoms.systolic.columns import LutColumn
from codesign.atoms.systolic.shape import array_sum_bits
from codesign.atoms.vector.knots import Interpolator, segment_entry
from codesign.atoms.vector.unit import INTERPOLATE_LATENCY, SEGMENT_ENTRY_BITS
from codesign.hardware.isa import OPERAND_BITS
from codesign.ir.kernels.arithmetic import FineBias
from codesign.ir.kernels.quantized import SEGMENT_BITS
from codesign.rtl.ports import Hdl
from codesign.rtl.requantize import with_fine_bits
from codesign.toolflow.proofs.bits import Element, resized
from codesign.toolflow.proofs.circuit import Circuit
from codesign.toolflow.proofs.function import Function
from codesign.toolflow.proofs.limbs import within
from codesign.toolflow.proofs.obligation import BOUNDED, Formula, Obligation, Refuted, prove

_X_BITS, _W_BITS = range(2, OPERAND_BITS + 1), range(2, 8)
_MOST_COLUMN_BITS = 4  # of a weight, in the columns that are proved
_LANES = 1, 2, 3, 4, 5, 8  # they start reads at every kind of place in a byte


def _narrow_products() -> None:
    def multiplier(m: Hdl, x: Hdl, w: Hdl) -> Hdl:
        return gateware.pairwise(m, [x], [w], per_dsp=0)[0]

    for x_bits, w_bits in product(_X_BITS, _W_BITS):
        unit = Function(multiplier, bits := x_bits + w_bits, x=signed(x_bits), w=signed(w_bits))
        (x, w), got = unit.after(1)
        wanted, facts = resized(x, bits) * resized(w, bits), _has_opposite(x)
        prove(facts, {f"it multiplies {x_bits} bits by {w_bits}": got == wanted}, "QF_BV")


def _has_opposite(*activations: Formula) -> list[Formula]:
    return within(2 ** (activations[0].size() - 1) - 1, *activations)


def _narrow_columns() -> None:
    def column(bits: int, m: Hdl, *operands: Hdl) -> Hdl:
        own = LutColumn(bits)
        for x, w in zip(operands[::2], operands[1::2], strict=True):
            own.add_row(m, x, gateware.prepared(m, [w], per_dsp=0))
        return own.sums(m)[0]

    for x_bits, w_bits in product(range(2, _MOST_COLUMN_BITS + 1), repeat=2):
        x = signed(x_bits)
        w = signed(w_bits)
        summed = partial(column, array_sum_bits(2, x_bits, w_bits))
        unit = Function(summed, bits := x_bits + w_bits + 1, x0=x, w0=w, x1=x, w1=w)
        operands, got = unit.after(3, steady=True)
        x0, w0, x1, w1 = (resized(each, bits) for each in operands)
        claim = {f"it adds products of {x_bits} bits by {w_bits}": got == x0 * w0 + x1 * w1}
        prove(_has_opposite(*operands[::2]), claim, "QF_BV")


def _widened_pairs() -> None:
    """Narrow weights reach a DSP block as whole ones of the same value do, which are proved."""

    def pair(m: Hdl, lower: Hdl, upper: Hdl) -> Hdl:
        return Cat(gateware.prepared(m, [lower, upper], per_dsp=2))

    def prepared(bits: int) -> tuple[list[Formula], Formula]:
        ports = {f"{name}{bits}": signed(bits) for name in ("lower", "upper")}
        return Function(pair, 2 * OPERAND_BITS, **ports).after(0)

    whole, wanted = prepared(OPERAND_BITS)
    for narrow, got in map(prepared, _W_BITS):
        same = [a == resized(b, OPERAND_BITS) for a, b in zip(whole, narrow, strict=True)]
        prove(same, {f"weights of {narrow[0].size()} bits pair alike": got == wanted}, "QF_BV")


def _stored_at(count: int, bits: int) -> list[list[int]]:
    """Return where `packed_rows` puts each bit of each weight in a row, by packing it alone."""
    places = []
    for weight, bit in product(range(count), range(bits)):
        row = np.zeros((1, count), np.int8)
        row[0, weight] = 1 << bit if bit < bits - 1 else -(1 << bit)
        if (stored := int.from_bytes(packed_rows(row, bits), "little")).bit_count() != 1:
            raise Refuted(f"bit {bit} of a weight of {bits} is not stored as one bit")
        places.append(stored.bit_length() - 1)
    return [places[first : first + bits] for first in range(0, len(places), bits)]


def _unpacks(reads: PackedReads) -> None:
    lanes, most = reads.weights, max(reads.widths[-1], 2)
    ports = {"data": 8 * reads.port_bytes, "first_bit": 3, "width": 3}
    unit = Function(lambda m, *given: Cat(unpacked(m, reads, *given)), lanes * most, **ports)
    now = Circuit(unit, [unit.width]).anywhere()
    (data, first_bit, width), got = (now[p] for p in unit.inputs), now.next(UNPACK_LATENCY)[unit.y]
    stride, claims = 1 if reads.any_start else lanes, {}
    for number, bits in enumerate(reads.widths):
        places = _stored_at(8 * stride + lanes, bits)
        for start in range(0, 8 * stride, stride):  # after eight, the starts repeat
            byte, offset = divmod(places[start][0], 8)
            weights = []
            for own in places[start : start + lanes]:
                if max(own) - 8 * byte >= data.size():
                    raise Refuted(f"the port is too narrow for {lanes} weights of {bits} bits")
                code = [z3.Extract(at - 8 * byte, at - 8 * byte, data) for at in reversed(own)]
                weights.append(resized(z3.Concat(*code, *[z3.BitVecVal(1, 1)] * (bits == 1)), most))
            wanted = z3.Concat(*weights[::-1]) if lanes > 1 else weights[0]
            words = f"{lanes} weights of {bits} bits are read from weight {start}"
            claims[words] = z3.Implies(z3.And(first_bit == offset, width == number), got == wanted)
    prove([], {words: z3.simplify(claim) for words, claim in claims.items()}, "QF_BV")


def _unpacking() -> None:
    ranges = range(1, 9), range(1, 2), range(2, 5), range(4, 5), range(6, 9)
    for each in product(_LANES, ranges, (False, True)):
        _unpacks(PackedReads(*each))


def _fine_bits() -> None:
    [total], got = Function(lambda _, x: with_fine_bits(x), 32, total=signed(32)).after(0)
    operands: Formula = Element(resized(total, 64), np.int32), 0
    wanted: Formula = FineBias().evaluate(*operands)[0]
    prove([], {"it saturates and shifts a sum": resized(got, 64) == wanted.term}, "QF_BV")


def _interpolates() -> None:
    """The product of a segment's rise and the way along it is an unknown, within its bounds."""
    [knots], entry = Function(lambda _, k: segment_entry(k), SEGMENT_ENTRY_BITS, knots=32).after(0)
    first, second = (resized(z3.Extract(low + 15, low, knots), 32) for low in (0, 16))
    part, factors = z3.BitVec("part", 32), list[Formula]()

    def times(left: Formula, right: Formula) -> Formula:
        factors.extend(resized(each, 32) for each in (left, right))
        return resized(part, left.size())

    now = Circuit(unit := Interpolator(), times=times).anywhere()
    later = now.next(INTERPOLATE_LATENCY - 1)
    position, held, got = now[unit.position], later[unit.held], later.next()[unit.result]
    stored = now.memory()[z3.Extract(15, SEGMENT_BITS, position)]
    prove([now[unit.write] == 0], {"it reads the position's segment": held == stored})
    rise, along = second - first, resized(resized(position, SEGMENT_BITS), 32, signed=False)
    whole, half = rise << SEGMENT_BITS, 2 ** (SEGMENT_BITS - 1)
    is_bounded = z3.Or(z3.And(part >= 0, part <= whole), z3.And(whole <= part, part <= 0))
    claims = {
        "it multiplies the rise by the way along": z3.And(factors[0] == rise, factors[1] == along),
        "it rounds that onto the knot": resized(got, 32) == first + (part + half >> SEGMENT_BITS),
    }
    prove([is_bounded, held == entry], claims)


def width_obligations() -> Iterator[Obligation]:
    claim = "a multiplier of LUTs gives the product, for all weights of 2 to 7 bits and activations"
    yield Obligation("gateware/narrow-product-in-logic", claim, _narrow_products)
    claim = f"a column of LUTs adds two rows, for all factors of up to {_MOST_COLUMN_BITS} bits"
    yield Obligation("gateware/narrow-column-in-logic", claim, _narrow_columns, BOUNDED)
    claim = "narrow weights share a DSP block as bytes do, for all values"
    yield Obligation("gateware/narrow-pairs", claim, _widened_pairs)
    claim = f"packed weights of 1 to 8 bits are read as they were, up to {_LANES[-1]} at a time"
    yield Obligation("gateware/unpack", claim, _unpacking, BOUNDED)
    claim = "a sum takes a fine bias as the reference's does, for all sums"
    yield Obligation("gateware/fine-bias", claim, _fine_bits)
    claim = "a function of int16 is the line between its knots, rounded, for all of both"
    yield Obligation("gateware/interpolate", claim, _interpolates)
