"""The constants that a workload takes from another, its parent, when they are first needed.

A mapping takes its weights from its workload in this way, and a quantised graph takes its weights
and its ranges from the float model. A key is a word of `TAKES`, a colon, and a tensor's id.
"""

from collections.abc import Iterable, Mapping

from codesign.base.arrays import Array
from codesign.ir.statistics import OF_CHANNELS, OF_TENSOR, Observed

VALUE = "value"  # of a fixed tensor
TAKES = (VALUE, *OF_TENSOR, *OF_CHANNELS)

SEEDED_SAMPLES = 4


def key_of(take: str, tensor: str) -> str:
    return f"{take}:{tensor}"


def observed_tensors(keys: Iterable[str]) -> list[str]:
    """Return the tensors of the parent whose statistics some keys name."""
    parts = (key.partition(":") for key in keys)
    return list(dict.fromkeys(tensor for take, _, tensor in parts if take != VALUE))


class Calibration:
    """What has been seen of some of a parent's tensors."""

    def __init__(self, tensors: Iterable[str], traces: Iterable[Mapping[str, Array]]) -> None:
        """Each of `traces` has the tensors' values for some samples, along a first axis."""
        self._seen = {tensor: Observed() for tensor in tensors}
        for values in traces:
            for tensor, seen in self._seen.items():
                seen.add(values[tensor])

    def constants(self, keys: Iterable[str]) -> dict[str, Array]:
        """Return the statistic that each key names, leaving out those that name a value."""
        parts = ((key, *key.partition(":")) for key in keys)
        return {k: self._seen[tensor].take(take) for k, take, _, tensor in parts if take != VALUE}
