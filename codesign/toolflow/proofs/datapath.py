"""The gateware that multiplies, rounds and saturates gives what the kernels' NumPy gives."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
import z3
from amaranth.hdl import Module, signed
from amaranth.lib.wiring import In, Out

from codesign.atoms.product import products as gateware
from codesign.atoms.systolic.array import Array
from codesign.atoms.systolic.shape import array_latency
from codesign.hardware import isa
from codesign.ir import fixed_point
from codesign.ir.fixed_point import MAX_SHIFT, MIN_SHIFT, ROUNDINGS
from codesign.ir.kernels.quantized import HEADROOM_BITS
from codesign.rtl.ports import Component, Hdl
from codesign.rtl.requantize import OperandRescaler, Requantizer
from codesign.toolflow.proofs.bits import Element, resized
from codesign.toolflow.proofs.circuit import Circuit, Cycle
from codesign.toolflow.proofs.obligation import (
    BOUNDED,
    Formula,
    Obligation,
    Refuted,
    is_valid,
    prove,
)

_LIMB, _BYTE = 17, 255
_RESULT_BITS = isa.result_bits(1), isa.result_bits(0)
_ARRAYS = (1, 1), (3, 2), (4, 5)


class _Limbs:
    """No solver expands a wide multiplier. So each is shown to take a limb of each factor, and its
    product is an unknown of that range; their weighted sum is the factors' product."""

    def __init__(self, x: Formula, y: Formula, *, y_signed: bool) -> None:
        self._x, self._y = (
            [resized(resized(each, _LIMB), 64, signed=False), resized(each, 64) >> _LIMB]
            for each in (x, y)
        )
        half, self._parts, self.facts = 2 ** (31 - _LIMB), {}, []
        xs, ys = ([(0, 2**_LIMB - 1), (-half * sign, half - 1)] for sign in (True, y_signed))
        for i, j in product((0, 1), repeat=2):
            ends = [a * b for a, b in product(xs[i], ys[j])]
            self._parts[i, j] = part = z3.BitVec(f"partial{i}{j}", 2 * _LIMB + 1)
            self.facts += [part >= min(ends), part <= max(ends)]
        self.product = sum(resized(p, 64) << _LIMB * (i + j) for (i, j), p in self._parts.items())

    def times(self, a: Formula, b: Formula) -> Formula:
        """Factors that agree with limbs only in their low bits give only those of the product."""
        widths, pairs = (a.size(), 32 - _LIMB), ((a, b), (b, a))
        for bits, (at, part), pair in product(widths, self._parts.items(), pairs):
            limbs = zip(pair, (self._x[at[0]], self._y[at[1]]), strict=True)
            if all(is_valid(resized(p, bits) == resized(q, bits)) for p, q in limbs):
                unknown = z3.FreshConst(z3.BitVecSort(a.size()))
                return resized(z3.Concat(unknown, resized(part, bits)), a.size())
        raise Refuted("a multiplier takes something other than a limb of each factor")


def _requantizer_product() -> None:
    unit, value, multiplier = Requantizer(), z3.BitVec("value@0", 32), z3.BitVec("multiplier@0", 31)
    limbs = _Limbs(value, z3.ZeroExt(1, multiplier), y_signed=False)
    now = Circuit(unit, [unit.rounding], limbs.times).anywhere()
    wanted = limbs.product + resized(now.next()["nudge"], 64)
    prove(limbs.facts, {"its total is the product and the nudge": now.next(3)["total"] == wanted})


def _rounds(rounding: str) -> None:
    """Prove a rounding with no zero point, as far as any clamp could tell."""
    for bits in _RESULT_BITS:
        unit, exact = Requantizer(bits), z3.BitVec("product", 64)
        now = Circuit(unit, [unit.rounding, unit.zero_point]).anywhere()
        total = now.next(3)["total"], exact + resized(now.next()["nudge"], 64)
        moved = z3.substitute(now.next(isa.REQUANTIZE_LATENCY - 1)["moved"], total)
        given = (unit.rounding, ROUNDINGS.index(rounding)), (unit.zero_point, 0)
        moved, value = _given(now, z3.simplify(moved), *given), now[unit.value]
        facts = [z3.If(value < 0, exact <= 0, exact >= 0), exact > -(2**62), exact < 2**62]
        factors: Formula = Element(value, np.int32, exact), Element(z3.BitVec("m", 64), np.int32)
        for shift in range(MIN_SHIFT, MAX_SHIFT + 1):
            wanted: Formula = fixed_point.rescale(*factors[:2], np.array(shift), rounding)  # type: ignore[call-arg]
            got = resized(_given(now, moved, (unit.shift, shift)), 64)
            same = _saturated(got, bits) == _saturated(wanted.term, bits)
            prove(facts, {f"it rounds, at a shift of {shift}": same}, "QF_BV")


def _rescales_operand() -> None:
    """Each multiplier takes the value and a limb of the scale, and its product is an unknown."""
    value, multiplier = z3.BitVec("value@0", isa.OPERAND_BITS), z3.BitVec("multiplier@0", 31)
    limbs = resized(multiplier, _LIMB), z3.Extract(30, _LIMB, multiplier)
    parts = [z3.BitVec(f"partial{n}", limb.size() + value.size()) for n, limb in enumerate(limbs)]

    def times(a: Formula, b: Formula) -> Formula:
        for limb, part in zip(limbs, parts, strict=True):
            bits = a.size()
            if is_valid(z3.And(a == resized(value, bits), b == resized(limb, bits, signed=False))):
                return resized(part, bits)
        raise Refuted("a multiplier takes something other than the value and a limb of the scale")

    now = Circuit(unit := OperandRescaler(), times=times).anywhere()
    result = z3.simplify(now.next(isa.RESCALE_LATENCY)[unit.result])
    exact = resized(parts[0], 64) + (resized(parts[1], 64) << _LIMB) << HEADROOM_BITS
    facts = [z3.If(value < 0, part <= 0, part >= 0) for part in parts]
    facts += _within(_BYTE * (2**_LIMB - 1), parts[0]) + _within(_BYTE * (2**14 - 1), parts[1])
    x: Formula = Element(resized(value, 64), np.int32, exact)
    scale: Formula = Element(z3.BitVec("m", 64), np.int32)
    for shift in range(fixed_point.MULTIPLIER_BITS, MAX_SHIFT + 1):
        wanted: Formula = fixed_point.rescale(x, scale, np.array(shift), "double")
        same = resized(_given(now, result, (unit.shift, shift)), 64) == wanted.term
        prove(facts, {f"it rounds, at a shift of {shift}": same}, "QF_BV")


def _given(cycle: Cycle, term: Formula, *inputs: tuple[Hdl, int]) -> Formula:
    ports = ((z3.simplify(cycle[port]), value) for port, value in inputs)
    return z3.substitute(term, *((port, z3.BitVecVal(v, port.size())) for port, v in ports))


def _saturated(term: Formula, bits: int) -> Formula:
    return z3.If(term > 2**bits, 2**bits, z3.If(term < -(2**bits), -(2**bits), term))


def _clamps() -> None:
    for bits in _RESULT_BITS:
        unit, exact = Requantizer(bits), z3.BitVec("rounded", 64)
        ports = unit.zero_point, unit.low, unit.high
        now = Circuit(unit, [unit.rounding, *ports]).anywhere()
        moved, result = z3.simplify(now.next()["moved"]), now.next(2)[unit.result]
        plain = resized(_given(now, moved, (unit.zero_point, 0)), 64)
        zero, low, high = (Element(resized(now[port], 64)) for port in ports)
        given: Formula = Element(exact, np.int64) + zero, low, high
        wanted: Formula = np.clip(*given)
        facts = [*_within(2**62, exact), _saturated(plain, bits) == _saturated(exact, bits)]
        prove([*facts, low.term <= high.term], {"it clamps": resized(result, 64) == wanted.term})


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


def _within(most: int, *terms: Formula) -> list[Formula]:
    return [z3.And(term >= -most, term <= most) for term in terms]


def _in_logic() -> None:
    """Prove the product by induction: each bit of the weight adds its own multiple of `x`."""
    now, bits = Circuit(unit := _Products(isa.OPERAND_BITS, 0)).anywhere(), 2 * isa.OPERAND_BITS - 1
    x, a, got = map(z3.simplify, (now[unit.x], now[unit.a], now.next()[unit.xa]))

    def times(weight: Formula) -> Formula:
        return resized(z3.substitute(got, (a, weight)), bits)

    claims = {"it has a product's bits": got == resized(resized(got, bits), 32)}
    claims["a weight of 0 gives 0"] = times(z3.BitVecVal(0, a.size())) == 0
    for place in range(a.size()):
        lower, worth = a & (2**place - 1), -(2**place) if place == a.size() - 1 else 2**place
        adds = times(lower | 2**place) == times(lower) + resized(x, bits) * worth
        claims[f"bit {place} adds its multiple"] = adds
    prove(_within(_BYTE, x), claims, "QF_BV")


def _paired() -> None:
    """If the packed factor is `a + b * 2**n`, its product is `x*a + x*b * 2**n`."""
    x, a, b = (resized(z3.BitVec(f"{name}@0", isa.OPERAND_BITS), 32) for name in "xab")
    (xa, xb), operands = z3.BitVecs("xa xb", 32), _within(_BYTE, x, a, b)

    def times(left: Formula, packed: Formula) -> Formula:
        shift = packed.size() - 2 * isa.OPERAND_BITS
        x_, a_, b_, low, high = (resized(each, packed.size()) for each in (x, a, b, xa, xb))
        prove(operands, {"it packs both weights": z3.And(left == x_, packed == a_ + (b_ << shift))})
        return low + (high << shift)

    later = Circuit(unit := _Products(isa.OPERAND_BITS, 2), times=times).anywhere().next()
    facts = [*operands, *_within(_BYTE**2, xa, xb), xb & 1 == x & b & 1]
    prove(facts, {"it parts both products": z3.And(later[unit.xa] == xa, later[unit.xb] == xb)})


def _wrapped() -> None:
    limbs = _Limbs(z3.BitVec("x@0", 32), z3.BitVec("a@0", 32), y_signed=True)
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


def datapath_obligations() -> Iterator[Obligation]:
    bytes_ = f"for all operands within {_BYTE} of 0"
    claim = "a processing element adds its product to the sum above, for all values"
    yield Obligation("gateware/element", claim, partial(_array, (2, 1)))
    claim = f"a multiplier of LUTs gives the product, {bytes_}"
    yield Obligation("gateware/product-in-logic", claim, _in_logic)
    claim = f"one DSP block gives both products, {bytes_}"
    yield Obligation("gateware/paired-products", claim, _paired)
    claim = "three DSP blocks give a product's low 32 bits, for all values"
    yield Obligation("gateware/word-product", claim, _wrapped)
    claim = "four DSP blocks give a value times its scale, for all of both"
    yield Obligation("gateware/scale-product", claim, _requantizer_product)
    for rounding in ROUNDINGS:
        claim = "it rounds as the reference does, for all products and shifts"
        yield Obligation(f"gateware/round-{rounding}", claim, partial(_rounds, rounding))
    claim = f"a side of a residual sum is scaled as the reference's is, {bytes_} and all scales"
    yield Obligation("gateware/round-operand", claim, _rescales_operand)
    claim = "it adds the zero point and saturates, for all rounded values and clamps"
    yield Obligation("gateware/saturate", claim, _clamps)
    sizes = ", ".join(f"{rows}x{cols}" for rows, cols in _ARRAYS)
    claim = f"two tiles in a row give their matrix products, for all values, on arrays of {sizes}"
    yield Obligation("gateware/array", claim, partial(_array, *_ARRAYS), BOUNDED)
