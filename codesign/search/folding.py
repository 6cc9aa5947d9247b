"""Choosing a fold for every layer of a pipeline, so that their rates match within a budget.

For one interval between samples, each layer takes its cheapest fold that is fast enough. Where the
whole is then over a limit, such as the part's DSP blocks, one layer after another changes to the
fold that relieves that at the least cost. A ladder of intervals gives the candidates for the front.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from codesign.atoms.dataflow.layer import Layer
from codesign.atoms.dataflow.parts import stage_parts
from codesign.atoms.dataflow.stage import Fold, Stage
from codesign.base.arrays import Array
from codesign.base.numbers import ceil_div
from codesign.hardware.fpga.resources import RESOURCES
from codesign.hardware.fpga.target import Target

LIMITED = *RESOURCES, "macs"
MOST_MACS = 2**13  # in a whole pipeline, so that its Verilog can still be generated and simulated
_MOST_LANES = 2**9
_LANE_MACS = 0, 8  # what a lane is taken to cost beside a multiplier, when folds are first sifted
_CLOSE = 1.04  # of folds whose cycles are within this ratio, only the cheapest is priced
_RUNGS_AN_OCTAVE = 8
# A stage that is faster than the slowest one can ever be only shortens the latency. Beyond this
# ratio it does that by too little to be worth its area.
_SPARE_SPEED = 16


def _sizes(count: int) -> Array:
    """Return the least width that covers a count in each number of turns."""
    return np.unique(ceil_div(count, np.arange(1, count + 1)))


def folds_of(layers: Sequence[Layer], most_macs: float, most_per_dsp: int) -> list[list[Stage]]:
    """Return the ways to fold each layer of a pipeline that are worth pricing."""
    choices = [_folds_for(layer, most_macs, most_per_dsp) for layer in layers]
    interval = max(min(stage.busy for stage in own) for own in choices)
    return [
        [stage for stage in own if stage.busy >= min(interval / _SPARE_SPEED, slowest)]
        for own in choices
        for slowest in [max(stage.busy for stage in own)]
    ]


def _folds_for(layer: Layer, most_macs: float, most_per_dsp: int) -> list[Stage]:
    """Return the ways to fold a layer that are worth pricing."""
    every = [layer.terms] if layer.scaled else _sizes(layer.terms)
    terms, lanes = (each.ravel() for each in np.meshgrid(every, _sizes(layer.channels)))
    cycles = ceil_div(layer.terms, terms) * ceil_div(layer.channels, lanes)
    is_allowed = (terms * lanes <= (most_macs if layer.macs else MOST_MACS)) & (
        lanes <= _MOST_LANES
    )
    found: dict[Fold, None] = {}
    for lane_macs, is_paired in (*((each, False) for each in _LANE_MACS), (_LANE_MACS[-1], True)):
        costs, slowest = (terms + lane_macs) * lanes, math.inf
        for at in np.lexsort((lanes, cycles, costs)):
            if (
                is_allowed[at]
                and cycles[at] * _CLOSE < slowest
                and not (is_paired and lanes[at] % 2)
            ):
                found[Fold(int(terms[at]), int(lanes[at]))], slowest = None, cycles[at]
    builds = ((fold, n) for fold in found for n in Stage(layer, fold).builds if n <= most_per_dsp)
    return [Stage(layer, fold._replace(per_dsp=per_dsp)) for fold, per_dsp in builds]


class Foldings:
    """All layers' folds, with what each takes of the `LIMITED` resources."""

    def __init__(self, choices: Sequence[Sequence[Stage]], target: Target) -> None:
        self._stages = [stage for own in choices for stage in own]
        self._numbers = {stage: number for number, stage in enumerate(self._stages)}
        self._layers = np.repeat(range(len(choices)), list(map(len, choices)))
        prices = [target.model.price(stage_parts(stage)) for stage in self._stages]
        self._uses = np.array(
            [
                [*(getattr(price, name) for name in RESOURCES), stage.macs]
                for price, stage in zip(prices, self._stages, strict=True)
            ]
        )
        self._areas = np.array([target.area(price) for price in prices], float)
        self._busy = np.array([stage.busy for stage in self._stages])
        # What a stage adds to the latency, beyond the interval that all share.
        self._delays = np.array([stage.cycles + stage.latency for stage in self._stages])

    def uses(self, stages: Sequence[Stage]) -> dict[str, float]:
        """Return what some of its stages take together."""
        rows = self._uses[[self._numbers[stage] for stage in stages]]
        return dict(zip(LIMITED, rows.sum(axis=0), strict=True))

    @property
    def intervals(self) -> list[int]:
        own = [self._busy[self._layers == layer] for layer in range(self._layers[-1] + 1)]
        least, most = (max(pick(each) for each in own) for pick in (np.min, np.max))
        rungs = np.geomspace(least, most, 1 + math.ceil(math.log2(most / least) * _RUNGS_AN_OCTAVE))
        # The front turns where the dearest layer is busy all the time.
        dearest = own[self._layers[self._uses[:, -1].argmax()]]
        return sorted({*map(round, rungs), *dearest[dearest >= least].tolist()})

    def within(self, interval: float, limits: Mapping[str, float]) -> Iterator[list[Stage]]:
        """Yield the smallest stages for an interval, and some that give a shorter latency too."""
        most = np.array([limits.get(name, math.inf) for name in LIMITED])
        costs = np.where(self._busy <= interval, self._areas, np.inf)
        if (chosen := self._cheapest(costs, most)) is None:
            return
        yield [self._stages[at] for at in chosen]
        # On the front a share of the area buys about the same share of the latency.
        latency = self._delays[chosen].sum() + interval * any(
            self._busy[chosen] > self._delays[chosen]
        )
        a_cycle = self._areas[chosen].sum() / latency
        if (chosen := self._cheapest(costs + a_cycle * self._delays, most)) is not None:
            yield [self._stages[at] for at in chosen]

    def _cheapest(self, costs: Array, most: Array) -> Array | None:
        """Return each layer's fold, or None if no change brings the whole within the limits."""
        order = np.lexsort((costs, self._layers))
        chosen = order[np.searchsorted(self._layers[order], range(self._layers[-1] + 1))]
        if np.isinf(costs[chosen]).any():
            return None
        while np.any((used := self._uses[chosen].sum(axis=0)) > most):
            worst, now = np.argmax(used / np.maximum(most, 1e-9)), chosen[self._layers]
            changes = self._uses - self._uses[now]
            relief = np.minimum(-changes[:, worst], used[worst] - most[worst])
            helps = (relief > 1e-9) & np.all(used + changes <= np.maximum(most, used), axis=1)
            prices = np.where(helps, (costs - costs[now]) / np.where(helps, relief, 1), np.inf)
            if np.isinf(prices[best := prices.argmin()]):
                return None
            chosen[self._layers[best]] = best
        return np.asarray(chosen)
