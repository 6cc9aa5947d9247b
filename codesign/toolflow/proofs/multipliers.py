"""The gateware that multiplies and adds up gives the products and their sums."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, product

import z3
from amaranth.hdl import Module, signed
from amaranth.lib.wiring import In, Out

from codesign.atoms.product import products as gateware
from codesign.atoms.product.products import UPPER
from codesign.atoms.systolic.array import Array
from codesign.atoms.systolic.columns import Column, LutColumn, PairedColumns
from codesign.atoms.systolic.shape import array_latency, array_sum_bits
from codesign.hardware import isa
from codesign.rtl.ports import Component, Hdl
from codesign.toolflow.proofs.bits import resized
from codesign.toolflow.proofs.circuit import Circuit, Cycle, Times
from codesign.toolflow.proofs.limbs import Limbs, within
from codesign.toolflow.proofs.obligation import (
    BOUNDED,
    Formula,
    Obligation,
    Refuted,
    is_valid,
    prove,
)

_BYTE = 255
_ARRAYS = (1, 1), (3, 2), (4, 5)
# Those of two rows. -170 has all its lower digits at their least, and 85 at their greatest.
_EXTREME_WEIGHTS = (-255, -255), (255, 255), (-170, 0), (0, 85), (1, -1)
_PAIRED_ROWS = 3


class _Products(Component):
    def __init__(self, bits: int, per_dsp: int) -> None:
        self._per_dsp = per_dsp
        inputs = {name: In(signed(bits)) for name in ("x", "a", "b")}
        super().__init__(inputs | {name: Out(signed(32)) for name in ("xa", "xb")})

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        weights = gateware.prepared(m, [self.a, self.b], self._per_dsp)
        xa, xb = gateware.products(m, self.x, weights, self._per_dsp)
        m.d.comb += [self.xa.eq(xa), self.xb.eq(xb)]
        return m


class _Rows(Component):
    """One column, or one pair. Its operands are steady, so it needs no skew."""

    def __init__(self, kind: Callable[[int], Column], per_dsp: int, rows: int) -> None:
        self._kind, self._per_dsp, self._rows = kind, per_dsp, rows
        operands = {
            f"{name}{row}": In(signed(isa.OPERAND_BITS)) for name in "xab" for row in range(rows)
        }
        super().__init__(operands | {name: Out(signed(32)) for name in ("xa", "xb")})

    def operands(self) -> list[list[Hdl]]:
        return [[getattr(self, f"{name}{row}") for name in "xab"] for row in range(self._rows)]

    def elaborate(self, platform: Hdl) -> Hdl:
        m, column = Module(), self._kind(array_sum_bits(self._rows, *[isa.OPERAND_BITS] * 2))
        for x, *weights in self.operands():
            column.add_row(
                m, x, gateware.prepared(m, weights[: max(self._per_dsp, 1)], self._per_dsp)
            )
        m.d.comb += [
            port.eq(total) for port, total in zip((self.xa, self.xb), column.sums(m), strict=False)
        ]
        return m

    def settled(self, times: Times = operator.mul) -> Cycle:
        return Circuit(self, chain(*self.operands()), times).anywhere().next(self._rows + 1)


def _for_weights(
    got: Formula, pairs: Sequence[Sequence[Formula]], weights: Iterable[Sequence[int]]
) -> None:
    """Prove a sum of products for any activations, one choice of the weights after another."""
    for own in weights:
        given = [
            (w, z3.BitVecVal(value, w.size())) for (_, w), value in zip(pairs, own, strict=True)
        ]
        wanted = sum(resized(x, 32) * value for (x, _), value in zip(pairs, own, strict=True))
        facts = within(_BYTE, *(x for x, _ in pairs))
        prove(facts, {f"it multiplies by {own}": z3.substitute(got, *given) == wanted}, "QF_BV")


def _in_logic() -> None:
    now = Circuit(unit := _Products(isa.OPERAND_BITS, 0)).anywhere()
    x, a, got = map(z3.simplify, (now[unit.x], now[unit.a], now.next()[unit.xa]))
    _for_weights(got, [(x, a)], product(range(-_BYTE, _BYTE + 1)))


def _lut_column() -> None:
    now = (unit := _Rows(LutColumn, 0, 2)).settled()
    pairs = [(z3.simplify(now[x]), z3.simplify(now[a])) for x, a, _ in unit.operands()]
    _for_weights(z3.simplify(now[unit.xa]), pairs, _EXTREME_WEIGHTS)


def _paired_columns(rows: int) -> None:
    """Each row's two products are unknowns, with the range, sign and parity that they must have."""
    unit = _Rows(PairedColumns, 2, rows)
    plain = unit.settled()
    operands = [[resized(z3.simplify(plain[each]), 32) for each in row] for row in unit.operands()]
    made = [z3.BitVecs(f"xa{row} xb{row}", 2 * isa.OPERAND_BITS) for row in range(rows)]
    facts = within(_BYTE, *chain(*operands))

    def times(left: Formula, packed: Formula) -> Formula:
        bits = packed.size()
        for own, products in zip(operands, made, strict=True):
            x, a, b, low, high = (resized(each, bits) for each in (*own, *products))
            if is_valid(z3.Implies(z3.And(facts), z3.And(left == x, packed == a + (b << UPPER)))):
                return low + (high << UPPER)
        raise Refuted("a multiplier takes something other than an activation and its two weights")

    now, known = unit.settled(times), list(facts)
    for (x, a, b), (xa, xb) in zip(operands, made, strict=True):
        known += [*within(_BYTE**2, xa, xb), resized(xb, 32) & 1 == x & b & 1]
        known.append(z3.If(z3.Xor(x < 0, a < 0), xa <= 0, xa >= 0))
    lower, upper = (sum(resized(each, 32) for each in side) for side in zip(*made, strict=True))
    prove(
        known, {"it parts both sums": z3.And(now[unit.xa] == lower, now[unit.xb] == upper)}, "QF_BV"
    )


def _paired() -> None:
    """If the packed factor is `a + b * 2**n`, its product is `x*a + x*b * 2**n`."""
    x, a, b = (resized(z3.BitVec(f"{name}@0", isa.OPERAND_BITS), 32) for name in "xab")
    (xa, xb), operands = z3.BitVecs("xa xb", 32), within(_BYTE, x, a, b)

    def times(left: Formula, packed: Formula) -> Formula:
        shift = packed.size() - 2 * isa.OPERAND_BITS
        x_, a_, b_, low, high = (resized(each, packed.size()) for each in (x, a, b, xa, xb))
        prove(operands, {"it packs both weights": z3.And(left == x_, packed == a_ + (b_ << shift))})
        return low + (high << shift)

    later = Circuit(unit := _Products(isa.OPERAND_BITS, 2), times=times).anywhere().next()
    facts = [*operands, *within(_BYTE**2, xa, xb), xb & 1 == x & b & 1]
    prove(facts, {"it parts both products": z3.And(later[unit.xa] == xa, later[unit.xb] == xb)})


def _wrapped() -> None:
    limbs = Limbs(z3.BitVec("x@0", 32), z3.BitVec("a@0", 32), y_signed=True)
    got = Circuit(unit := _Products(32, 1), times=limbs.times).anywhere().next()[unit.xa]
    prove(limbs.facts, {"it is the product's low word": got == resized(limbs.product, 32)})


def _array(*shapes: tuple[int, int]) -> None:
    """Two tiles follow with no gap, after whatever went before."""
    for rows, cols in shapes:
        array, latency = Array(rows, cols), array_latency(rows, cols)
        cycles, firsts = [Circuit(array).anywhere()], (latency, latency + max(rows, 2))
        for _ in range(firsts[1] + rows + latency):
            cycles.append(cycles[-1].next())
        marks = [(c[array.first], z3.BitVecVal(int(t in firsts), 1)) for t, c in enumerate(cycles)]
        known, claims = [(z3.simplify(port), mark) for port, mark in marks], {}
        for time, col in product(range(firsts[0], firsts[1] + 1), range(cols)):
            tile = max(first for first in firsts if first <= time)
            got = cycles[time + latency][array.sums[col]]
            pairs = (
                (cycles[time][array.x[r]], cycles[tile + r][array.w[col]]) for r in range(rows)
            )
            wide = 2 * isa.OPERAND_BITS
            terms = (resized(resized(x, wide) * resized(w, wide), got.size()) for x, w in pairs)
            words = f"column {col} of {rows}x{cols} sums its products"
            claims[f"{words}, in cycle {time}"] = z3.substitute(got, *known) == sum(terms)
        prove([], claims)


def multiplier_obligations() -> Iterator[Obligation]:
    bytes_ = f"for all operands within {_BYTE} of 0"
    claim = "a processing element adds its product to the sum above, for all values"
    yield Obligation("gateware/element", claim, partial(_array, (2, 1)))
    claim = f"a multiplier of LUTs gives the product, {bytes_}"
    yield Obligation("gateware/product-in-logic", claim, _in_logic)
    claim = f"one DSP block gives both products, {bytes_}"
    yield Obligation("gateware/paired-products", claim, _paired)
    claim = "three DSP blocks give a product's low 32 bits, for all values"
    yield Obligation("gateware/word-product", claim, _wrapped)
    claim = "a column of LUTs adds two rows, for any activations and some extreme weights"
    yield Obligation("gateware/column-in-logic", claim, _lut_column, BOUNDED)
    claim = f"a pair of columns parts its sums, {bytes_}, on {_PAIRED_ROWS} rows"
    yield Obligation("gateware/paired-sums", claim, partial(_paired_columns, _PAIRED_ROWS), BOUNDED)
    sizes = ", ".join(f"{rows}x{cols}" for rows, cols in _ARRAYS)
    claim = f"two tiles in a row give their matrix products, for all values, on arrays of {sizes}"
    yield Obligation("gateware/array", claim, partial(_array, *_ARRAYS), BOUNDED)
