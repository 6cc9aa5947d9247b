"""What only a layer pipeline's stages have. They share the other multipliers and requantisers."""

from collections.abc import Iterator
from itertools import pairwise, product

import numpy as np
import z3
from amaranth.hdl import Cat, signed

from codesign.atoms.dataflow.finishes import finished
from codesign.atoms.dataflow.layer import Bounds, Layer, Levels, Scale
from codesign.atoms.dataflow.stage_gateware import sums_of
from codesign.atoms.dataflow.unrolled import weighted_sums
from codesign.atoms.dataflow.values import cast
from codesign.atoms.dataflow.window import Window
from codesign.rtl.ports import Hdl
from codesign.toolflow.proofs.bits import resized
from codesign.toolflow.proofs.function import Function
from codesign.toolflow.proofs.obligation import BOUNDED, Obligation, prove

_WIDTHS, _ZERO_POINTS = (4, 9, 17, 32), (0, -9)
_BYTE = Bounds(-128, 127)
_NETWORKS, _TERMS, _CHANNELS, _INPUT_BITS, _SUM_BITS = 6, 4, 3, 3, 12
_MOST_THRESHOLDS = 7


def stage_obligations() -> Iterator[Obligation]:
    widths = ", ".join(map(str, _WIDTHS))
    claim = f"it rounds ties to even and saturates, for all shifts and values of {widths} bits"
    yield Obligation("stage/shift", claim, _shifts, BOUNDED)
    claim = f"it counts the thresholds reached, for all bytes and up to {_MOST_THRESHOLDS} of them"
    yield Obligation("stage/levels", claim, _levels, BOUNDED)
    claim = f"shared adders give the products, for all inputs of {_NETWORKS} small seeded layers"
    yield Obligation("stage/adders", claim, _adders, BOUNDED)


def _shifts() -> None:
    for bits, zero_point in product(_WIDTHS, _ZERO_POINTS):
        for dropped in range(1, bits):
            _shift(bits, dropped, zero_point)


def _shift(bits: int, dropped: int, zero_point: int) -> None:
    given = Bounds(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    scale = Scale(given, _BYTE, (np.array([2**30]), np.array([30 + dropped])), "even", zero_point)
    unit = Function(lambda m, x: finished(scale, m, "scale", x, ()), 8, x=signed(bits))
    [x], got = unit.after(scale.latency)
    x, half = resized(x, 40), 2 ** (dropped - 1)
    floor, rest = x >> dropped, x & (2 * half - 1)
    goes_up = z3.Or(rest > half, z3.And(rest == half, floor & 1 == 1))
    wanted = z3.If(goes_up, floor + 1, floor) + zero_point
    wanted = z3.If(wanted < _BYTE.low, _BYTE.low, z3.If(wanted > _BYTE.high, _BYTE.high, wanted))
    prove([], {f"it drops {dropped} of {bits} bits": resized(got, 40) == wanted}, "QF_BV")


def _levels() -> None:
    levels = Levels(_BYTE, _BYTE, (), first=-3, stride=2)
    for count in range(1, _MOST_THRESHOLDS + 1):
        shapes = {f"x{number}": signed(8) for number in range(1 + count)}
        unit = Function(lambda m, x, *own: finished(levels, m, "levels", x, own), 8, **shapes)
        (x, *thresholds), got = unit.after(levels.latency)
        rising = [a <= b for a, b in pairwise(thresholds)]
        reached = sum(z3.If(x >= each, z3.BitVecVal(1, 8), 0) for each in thresholds)
        wanted = levels.first + levels.stride * reached
        prove(rising, {f"it counts {count} thresholds": got == wanted}, "QF_BV")


def _adders() -> None:
    for seed in range(_NETWORKS):
        _network(np.random.default_rng(seed))


def _network(rng: np.random.Generator) -> None:
    weights, starts = rng.integers(-15, 16, (_TERMS, _CHANNELS)), rng.integers(-9, 9, _CHANNELS)
    x = Bounds(-(2 ** (_INPUT_BITS - 1)), 2 ** (_INPUT_BITS - 1) - 1)
    layer = Layer("", [], x, Window(1), _CHANNELS, starts, x, is_dense=True, weights=weights[None])
    [network] = weighted_sums(layer)

    def sums(m: Hdl, *inputs: Hdl) -> Hdl:
        each = sums_of(m, network, list(inputs), network.latency)
        return Cat(cast(total, signed(_SUM_BITS)) for total in each)

    shapes = {f"x{term}": signed(_INPUT_BITS) for term in range(_TERMS)}
    inputs, got = Function(sums, _CHANNELS * _SUM_BITS, **shapes).after(network.latency)
    wanted = [
        sum((resized(x, _SUM_BITS) * w for x, w in zip(inputs, own, strict=True)), start)
        for own, start in zip(weights.T.tolist(), starts.tolist(), strict=True)
    ]
    prove([], {"its sums are the products": got == z3.Concat(wanted[::-1])}, "QF_BV")
