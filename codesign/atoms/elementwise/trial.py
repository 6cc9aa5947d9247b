"""A random test of one lane alone, against the atom's model."""

from typing import Any

import numpy as np
from amaranth.hdl import unsigned

from codesign.atoms.declared import Trial
from codesign.atoms.elementwise.engine import add_lane, shape_of
from codesign.atoms.elementwise.lanes import Lanes
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.terms import build, evaluated
from codesign.ir.templates.draw import random_values

_RUN = 8  # values in one style


def lane_trial(atom: Lanes, samples: int, rng: np.random.Generator) -> Trial:
    """Return a trial in which most starts follow as closely as they may, and some after pauses."""
    operands = {}
    for name, dtype in atom.INPUTS.items():
        runs = [random_values(rng, Spec((_RUN,), dtype)) for _ in range(0, samples, _RUN)]
        operands[name] = np.concatenate(runs)[:samples]
    wanted = build(atom.RULE.result, {name: [x] for name, x in operands.items()}, {}, evaluated)
    gaps = atom.interval + rng.integers(1, 5, samples) * (rng.random(samples) < 0.3)
    starts = np.cumsum(gaps)
    start = np.isin(np.arange(starts[-1] + 1), starts)
    held = np.maximum(start.cumsum() - 1, 0)  # operands change only with a start
    inputs = [(shape_of(atom.INPUTS[name]), values[held]) for name, values in operands.items()]

    def lane(m: Any, signals: list[Any]) -> list[Any]:
        return [add_lane(m, "lane", atom, signals[0], signals[1:])]

    def words(sample: int) -> str:
        return ", ".join(f"{name}={values[sample]}" for name, values in operands.items())

    return Trial([(unsigned(1), start), *inputs], lane, starts, wanted[:, None], words)
