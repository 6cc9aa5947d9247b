"""Users' input arrays as a checked list of samples, and results in the matching form."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from codesign.base.arrays import Array, as_array, read_arrays
from codesign.base.errors import InputError
from codesign.ir.dtypes import INTEGERS, Spec, limits

Inputs: TypeAlias = Array | Mapping[str, Array] | None
Outputs: TypeAlias = Array | dict[str, Array]

MAX_RANDOM_BYTES = 2**31
_INDICES = ("bool", "int64")  # masks and token ids, for both of which 0 and 1 are valid


class BadSamples(InputError):
    """The arrays do not fit the workload's inputs."""


def random_array(rng: np.random.Generator, spec: Spec) -> Array:
    if spec.dtype in INTEGERS:
        return rng.integers(*limits(spec.dtype), spec.shape, np.dtype(spec.dtype), endpoint=True)
    if spec.dtype in _INDICES:
        return rng.integers(0, 2, spec.shape).astype(spec.dtype)
    return rng.standard_normal(spec.shape).astype(spec.dtype)


def seeded_samples(
    specs: Mapping[str, Spec], count: int, seed: int = 1
) -> Iterator[dict[str, Array]]:
    if sum(spec.bytes for spec in specs.values()) > MAX_RANDOM_BYTES:
        raise BadSamples(f"random inputs would be over {MAX_RANDOM_BYTES:,} bytes")
    rng = np.random.default_rng(seed)
    for _ in range(count):
        yield {name: random_array(rng, spec) for name, spec in specs.items()}


@dataclass(frozen=True)
class Samples:
    """`stacked` has a leading sample axis; `batched` says whether the user's arrays had one."""

    stacked: dict[str, Array]
    count: int
    batched: bool

    @classmethod
    def of(
        cls, inputs: Inputs, specs: Mapping[str, Spec], array: Callable[[Any], Any] = as_array
    ) -> "Samples":
        """`array` makes one of each input; it may leave it on a device."""
        arrays = {name: array(given) for name, given in _by_name(inputs, specs).items()}
        counts = {name: _count(name, arrays[name], spec) for name, spec in specs.items()}
        if len(set(counts.values())) > 1:
            found = ", ".join(f"{name} has {count or 'no axis'}" for name, count in counts.items())
            raise BadSamples(f"the inputs differ in their number of samples: {found}")
        count = next(iter(counts.values()), None)
        stacked = {
            name: arrays[name].astype(spec.dtype, "C", copy=False).reshape(count or 1, *spec.shape)
            for name, spec in specs.items()
        }
        return cls(stacked, count or 1, count is not None)

    def __iter__(self) -> Iterator[dict[str, Array]]:
        for index in range(self.count):
            yield {name: array[index, ...] for name, array in self.stacked.items()}

    def gather(self, results: Sequence[Mapping[str, Array]]) -> Outputs:
        """One result a sample, as `shaped` gives them."""
        return self.shaped({name: np.stack([r[name] for r in results]) for name in results[0]})

    def shaped(self, stacked: Mapping[str, Array]) -> Outputs:
        """One array for one output, else arrays by name; with a sample axis if inputs had one."""
        arrays = {name: a if self.batched else a[0, ...] for name, a in stacked.items()}
        return next(iter(arrays.values())) if len(arrays) == 1 else arrays


def read_samples(path: Path, specs: Mapping[str, Spec]) -> Inputs:
    """A file's arrays, once they are known to fit."""
    inputs = read_arrays(path)
    try:
        Samples.of(inputs, specs)
    except BadSamples as error:
        raise InputError(f"{path}: {error}") from error
    return inputs


def _by_name(inputs: Inputs, specs: Mapping[str, Spec]) -> dict[str, Array]:
    wanted = ", ".join(map(repr, specs))
    if inputs is None:
        return next(seeded_samples(specs, 1, seed=0))
    if not isinstance(inputs, Mapping):
        if len(specs) != 1:
            raise BadSamples(f"the workload takes {len(specs)} inputs; give them by name: {wanted}")
        inputs = dict.fromkeys(specs, inputs)
    if set(inputs) != set(specs):
        given = ", ".join(map(repr, inputs)) or "nothing"
        raise BadSamples(f"the workload takes {wanted}, not {given}")
    return dict(inputs)


def _count(name: str, array: Array, spec: Spec) -> int | None:
    """The length of the sample axis, or None if there is none."""
    if array.dtype.name != spec.dtype and not {array.dtype.kind, np.dtype(spec.dtype).kind} == {
        "f"
    }:
        raise BadSamples(f"the input {name!r} must be {spec.dtype}, not {array.dtype.name}")
    if array.shape == spec.shape:
        return None
    if array.shape[1:] != spec.shape:
        raise BadSamples(
            f"the input {name!r} must have the shape {spec.shape}, "
            f"or one more leading axis of samples, not {array.shape}"
        )
    if not len(array):
        raise BadSamples(f"the input {name!r} has no samples")
    return len(array)
