"""Constants that another workload supplies, when they are first needed.

A mapping takes its weights from its workload in this way, and a quantised graph takes its weights
and its ranges from the float model. A key is a word of `_TAKES`, a colon, and a tensor's id.
"""

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from codesign.base.arrays import Array
from codesign.base.progress import progress
from codesign.ir.dtypes import Spec
from codesign.ir.samples import seeded_samples

if TYPE_CHECKING:
    from codesign.ir.workload import Workload

VALUE = "value"  # of a fixed tensor
PEAK = "peak"  # its greatest magnitude over the calibration samples
TOP = "top"  # the same, of those of its elements that a softmax over its rows can notice
_TAKES = (VALUE, PEAK, TOP)

SEEDED_SAMPLES = 4
_UNNOTICED = 10  # below its row's greatest, an element's exponential is nothing in 15 bits
_RANGE_BITS = 7  # ranges are rounded up to so few, so that the last bits of a float seldom matter
_SMALLEST_RANGE = 2.0**-20


def key_of(take: str, tensor: str) -> str:
    return f"{take}:{tensor}"


class Parent:
    def __init__(self, workload: "Workload") -> None:
        self.workload = workload
        self._seeded: dict[str, Array] = {}

    def spec(self, key: str) -> Spec | None:
        """None if it has no such constant."""
        take, _, tensor = key.partition(":")
        if take not in _TAKES or tensor not in self.workload.graph.tensors:
            return None
        if take != VALUE:
            return Spec((), "float32")
        return self.workload.spec(tensor) if tensor in self.workload.fixed else None

    def value(self, key: str, others: Iterable[str]) -> Array:
        """`others` are the keys that may follow, so that one calibration serves them all."""
        take, _, tensor = key.partition(":")
        if take == VALUE:
            return self.workload.folded[tensor]
        if key not in self._seeded:
            samples = seeded_samples(self.workload.inputs, SEEDED_SAMPLES)
            self._seeded = self.ranges([key, *others], samples)
        return self._seeded[key]

    def ranges(
        self, keys: Iterable[str], samples: Iterable[Mapping[str, Array]]
    ) -> dict[str, Array]:
        """Those of the constants that calibration finds."""
        found = {key: _SMALLEST_RANGE for key in keys if not key.startswith(VALUE)}
        with progress("calibrating"):
            for values in map(self.workload.trace, samples):
                for key in found:
                    take, _, tensor = key.partition(":")
                    found[key] = max(found[key], _range(take, values[tensor]))
        return {key: np.array(_rounded_up(size), np.float32) for key, size in found.items()}


def _range(take: str, values: Array) -> float:
    if take == TOP:
        values = np.maximum(values, values.max(axis=-1, keepdims=True) - _UNNOTICED)
    return float(np.max(abs(values), where=np.isfinite(values), initial=0))


def _rounded_up(size: float) -> float:
    fraction, exponent = math.frexp(min(size, 2.0**120))
    return math.ldexp(math.ceil(fraction * 2**_RANGE_BITS), exponent - _RANGE_BITS)
