"""Choosing a precision for each operation, from the measured sensitivity of the float model.

Each product's weights, and each activation, is a *knob* with a few levels. A level has a predicted
squared error and a rough cost in cycles. Starting from the finest of all, the knob that saves the
most cost for the least added error is turned down, again and again. That gives one *ladder* of
precisions, from `w8a16` to `w2a8`, each the cheapest for its predicted error.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from codesign.frontends.quantize.forms import Forms
from codesign.frontends.quantize.precision import Precision
from codesign.frontends.quantize.sensitivity import FACTOR, STORED, WEIGHTS, Site
from codesign.ir.kernels.arithmetic import Matmul
from codesign.ir.kernels.windows import Conv

PROBE = Precision("int8", 4)  # at which every site is measured
# The squared error of weights at each width, over that at four bits, for normal values.
_WEIGHT_NOISE = {8: 0.0056, 6: 0.08, 4: 1.0, 3: 3.3, 2: 11.0}
_HALF_NOISE = 2.0**-14  # of int16, with its headroom, over that of bytes
# The machine on which costs are judged. The search itself then costs each precision properly.
_BUS_BYTES, _MACS = 8, 256


class _Level(NamedTuple):
    cost: float
    errors: Mapping[Site, float]
    bits: int
    byte_factor: bool = False

    @property
    def error(self) -> float:
        return sum(self.errors.values())


class Rung(NamedTuple):
    """A precision, with the square of the error that each site is predicted to add."""

    precision: Precision
    errors: Mapping[Site, float]

    @property
    def error(self) -> float:
        return math.sqrt(sum(self.errors.values()))


class Ladder:
    """`errors` are the squares of those that were measured at each site of the `PROBE` forms."""

    def __init__(self, forms: Forms, errors: Mapping[Site, float]) -> None:
        self._forms, self._errors = forms, errors
        self._knobs = dict(self._weight_knobs()) | dict(self._activation_knobs())
        # Each turn names its knob and the level that it goes to, with the total error after it.
        self._turns: list[tuple[Site, int]] = []
        self._totals = [sum(levels[0].error for levels in self._knobs.values())]
        waiting = [self._next_turn(knob, 0) for knob, own in self._knobs.items() if len(own) > 1]
        heapq.heapify(waiting)
        while waiting:
            _, knob, before, after = heapq.heappop(waiting)
            levels = self._knobs[knob]
            self._turns.append((knob, after))
            self._totals.append(
                self._totals[-1] + max(levels[after].error - levels[before].error, 0)
            )
            if after + 1 < len(levels):
                heapq.heappush(waiting, self._next_turn(knob, after))

    @property
    def errors(self) -> tuple[float, float]:
        """The predicted errors at its two ends."""
        return math.sqrt(self._totals[0]), math.sqrt(self._totals[-1])

    def within(self, error: float) -> Rung:
        """Return the cheapest rung that is predicted to have no more error, or else the finest."""
        turns = sum(total <= error**2 for total in self._totals[1:])
        return self._rung(dict(self._turns[:turns]))

    def uniform(self, weight_bits: int) -> Rung:
        """Return the precision that has such weights everywhere, and bytes for all activations."""
        chosen = {
            knob: [level.bits for level in levels].index(weight_bits if knob.kind == WEIGHTS else 8)
            for knob, levels in self._knobs.items()
        }
        return self._rung(chosen)

    def _rung(self, chosen: Mapping[Site, int]) -> Rung:
        levels = {knob: own[chosen.get(knob, 0)] for knob, own in self._knobs.items()}
        wide = (k.tensor for k, level in levels.items() if k.kind != WEIGHTS and level.bits == 16)
        weights = {k.tensor: level.bits for k, level in levels.items() if k.kind == WEIGHTS}
        factors = (site for level in levels.values() if level.byte_factor for site in level.errors)
        byte_factors = frozenset(site.tensor for site in factors if site.kind == FACTOR)
        precision = Precision("int8", 8, dict.fromkeys(wide, "int16"), weights, byte_factors)
        return Rung(precision, {s: e for level in levels.values() for s, e in level.errors.items()})

    def _next_turn(self, knob: Site, now: int) -> tuple[float, Site, int, int]:
        """Return the turn of a knob that adds the least error for each cycle that it saves."""
        levels = self._knobs[knob]

        def price(later: int) -> float:
            saved = max(levels[now].cost - levels[later].cost, 1e-9)
            return (levels[later].error - levels[now].error) / saved

        best = min(range(now + 1, len(levels)), key=price)
        return price(best), knob, now, best

    def _macs(self, result: str) -> int:
        op = self._forms.floats.makers[result]
        return op.kernel.macs(*map(self._forms.floats.spec, op.operands))

    def _weight_knobs(self) -> Iterator[tuple[Site, list[_Level]]]:
        """Narrower weights take less of the bus, and a smaller multiplier."""
        floats = self._forms.floats
        for site, error in self._errors.items():
            if site.kind != WEIGHTS or not isinstance(
                (op := floats.makers[site.tensor]).kernel, Matmul | Conv
            ):
                continue
            a_byte = (
                floats.spec(op.operands[1]).size / _BUS_BYTES + self._macs(op.result) / _MACS / 4
            )
            levels = (
                _Level(a_byte * b / 8, {site: error * n}, b) for b, n in _WEIGHT_NOISE.items()
            )
            yield site, list(levels)

    def _activation_knobs(self) -> Iterator[tuple[Site, list[_Level]]]:
        """A second byte is written and read, and doubles the cost of the products that read it.

        Tensors that are joined share one knob.
        """
        floats, groups = self._forms.floats, defaultdict[str, list[Site]](list)
        for site in (site for site in self._errors if site.kind == STORED):
            groups[self._forms.grids.sharing.leader(site.tensor)].append(site)
        for leader, sites in groups.items():
            errors = {site: self._errors[site] for site in sites}
            moving = sum(floats.spec(site.tensor).size for site in sites) / _BUS_BYTES
            products = (op for site in sites for op in floats.products_of(site.tensor))
            multiplying = sum(self._macs(op.result) for op in products) / _MACS
            fine = {site: error * _HALF_NOISE for site, error in errors.items()}
            levels = [_Level(2 * moving + multiplying, fine, 16)]
            if floats.is_only_second_factor(leader):
                levels = []
            elif (factor := Site(FACTOR, sites[0].tensor)) in self._errors and len(sites) == 1:
                levels.append(_Level(3 * moving, fine | {factor: self._errors[factor]}, 16, True))
            yield Site(STORED, leader), [*levels, _Level(0, errors, 8)]
