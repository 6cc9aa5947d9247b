"""The gateware that scales, rounds and saturates gives what the kernels' NumPy gives."""

import operator
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import z3

from codesign.hardware import isa
from codesign.hardware.sums import SCALED_BITS
from codesign.ir import fixed_point
from codesign.ir.fixed_point import MAX_SHIFT, MIN_SHIFT, ROUNDINGS
from codesign.ir.kernels.quantized import HEADROOM_BITS
from codesign.rtl.divide import Divider
from codesign.rtl.ports import Hdl
from codesign.rtl.requantize import OperandRescaler, Requantizer
from codesign.toolflow.proofs.bits import Element, resized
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

_LIMB, _BYTE = 17, 255
_RESULT_BITS = isa.result_bits(1), isa.result_bits(0)
_COUNTS = (*range(1, 17), 25, 49, 64, 125, 1024, 2**isa.COUNT_BITS - 1)


def _requantizer_product() -> None:
    unit, value, multiplier = Requantizer(), z3.BitVec("value@0", 32), z3.BitVec("multiplier@0", 31)
    limbs = Limbs(value, z3.ZeroExt(1, multiplier), y_signed=False)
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


def _by_limbs(value: Formula, limbs: Sequence[Formula], parts: Sequence[Formula]) -> Times:
    """Return a multiplier that must take the value and a limb, and gives that limb's unknown."""

    def times(a: Formula, b: Formula) -> Formula:
        for limb, part in zip(limbs, parts, strict=True):
            bits = a.size()
            if is_valid(z3.And(a == resized(value, bits), b == resized(limb, bits, signed=False))):
                return resized(part, bits)
        raise Refuted("a multiplier takes something other than the value and a limb of the scale")

    return times


def _rescales_operand() -> None:
    """Each multiplier takes the value and a limb of the scale, and its product is an unknown."""
    value, multiplier = z3.BitVec("value@0", isa.OPERAND_BITS), z3.BitVec("multiplier@0", 31)
    limbs = resized(multiplier, _LIMB), z3.Extract(30, _LIMB, multiplier)
    parts = [z3.BitVec(f"partial{n}", limb.size() + value.size()) for n, limb in enumerate(limbs)]

    now = Circuit(unit := OperandRescaler(), times=_by_limbs(value, limbs, parts)).anywhere()
    result = z3.simplify(now.next(isa.RESCALE_LATENCY)[unit.result])
    exact = resized(parts[0], 64) + (resized(parts[1], 64) << _LIMB) << HEADROOM_BITS
    facts = [z3.If(value < 0, part <= 0, part >= 0) for part in parts]
    facts += within(_BYTE * (2**_LIMB - 1), parts[0]) + within(_BYTE * (2**14 - 1), parts[1])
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
        facts = [*within(2**62, exact), _saturated(plain, bits) == _saturated(exact, bits)]
        prove([*facts, low.term <= high.term], {"it clamps": resized(result, 64) == wanted.term})


def _short_requantizer(bits: int) -> None:
    """Within its bits it rounds a product as the full requantiser does. Beyond, it saturates."""
    value, multiplier = z3.BitVec("value@0", 32), z3.BitVec("multiplier@0", 31)
    limbs = resized(multiplier, _LIMB), z3.Extract(30, _LIMB, multiplier)
    parts = [z3.BitVec(f"partial{n}", bits + limb.size()) for n, limb in enumerate(limbs)]
    exact = resized(parts[0], 64) + (resized(parts[1], 64) << _LIMB)
    runs = []
    for own in (bits, 32):
        unit = Requantizer(isa.OPERAND_BITS, own)
        times = _by_limbs(resized(value, bits), limbs, parts) if own < 32 else operator.mul
        steady = unit.rounding, unit.zero_point, unit.low, unit.high
        now = Circuit(unit, steady, times).anywhere()
        result, total = now.next(isa.REQUANTIZE_LATENCY)[unit.result], now.next(3)["total"]
        whole = resized(exact + resized(now.next()["nudge"], 64), total.size())
        runs.append(z3.substitute(result, (total, whole)))
        if own < 32:
            prove([], {"its total is the product and the nudge": total == whole}, "QF_BV")
            low, high = now[unit.low], now[unit.high]
    fits = value == resized(resized(value, bits), 32)
    wanted = z3.If(fits, runs[1], z3.If(value < 0, low, high))
    prove([low <= high], {"it rounds alike, or saturates": runs[0] == wanted}, "QF_BV")


def _divides() -> None:
    now = Circuit(unit := Divider(), [unit.low, unit.high]).anywhere()
    total, result = resized(now[unit.total], 32), now.next(1 + isa.REQUANTIZE_LATENCY)[unit.result]
    result = _given(now, z3.simplify(result), (unit.low, -_BYTE), (unit.high, _BYTE))
    for count in _COUNTS:
        mean = resized(_given(now, result, (unit.count, count)), 32)
        twice_off = 2 * z3.If(total < 0, mean * count - total, total - mean * count)
        rounds = z3.And(-count <= twice_off, twice_off < count)
        prove(within(_BYTE * count, total), {f"it divides by {count}": rounds}, "QF_BV")


def datapath_obligations() -> Iterator[Obligation]:
    bytes_ = f"for all operands within {_BYTE} of 0"
    claim = "four DSP blocks give a value times its scale, for all of both"
    yield Obligation("gateware/scale-product", claim, _requantizer_product)
    for rounding in ROUNDINGS:
        claim = "it rounds as the reference does, for all products and shifts"
        yield Obligation(f"gateware/round-{rounding}", claim, partial(_rounds, rounding))
    claim = f"a side of a residual sum is scaled as the reference's is, {bytes_} and all scales"
    yield Obligation("gateware/round-operand", claim, _rescales_operand)
    claim = "it adds the zero point and saturates, for all rounded values and clamps"
    yield Obligation("gateware/saturate", claim, _clamps)
    for bits in SCALED_BITS[:-1]:
        claim = (
            f"two DSP blocks scale a sum of {bits} bits as four do, and any larger one saturates"
        )
        yield Obligation(f"gateware/scale-{bits}-bits", claim, partial(_short_requantizer, bits))
    claim = f"a divider gives the mean of any bytes, for {len(_COUNTS)} counts up to the greatest"
    yield Obligation("gateware/mean", claim, _divides, BOUNDED)
