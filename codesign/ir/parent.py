"""The constants that a workload takes from another, its parent, when they are first needed.

A mapping takes its weights from its workload in this way, and a quantised graph takes its weights
and its ranges from the float model. A key is a word of `TAKES`, a colon, and a tensor's id.
"""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from codesign.base.arrays import Array
from codesign.base.progress import progress

VALUE = "value"  # of a fixed tensor
PEAK = "peak"  # its greatest magnitude over the calibration samples
TOP = "top"  # the same, of those of its elements that a softmax over its rows can notice
TAKES = (VALUE, PEAK, TOP)

SEEDED_SAMPLES = 4
_UNNOTICED = 10  # below its row's greatest, an element's exponential is nothing in 15 bits
_RANGE_BITS = 7  # ranges are rounded up to so few, so that the last bits of a float seldom matter
_SMALLEST_RANGE = 2.0**-20


def key_of(take: str, tensor: str) -> str:
    return f"{take}:{tensor}"


def calibrate(keys: Iterable[str], traces: Iterable[Mapping[str, Array]]) -> dict[str, Array]:
    """Return the range that each PEAK or TOP key names, over the parent's traces of samples."""
    found = {key: _SMALLEST_RANGE for key in keys if not key.startswith(VALUE)}
    with progress("calibrating"):
        for values in traces:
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
