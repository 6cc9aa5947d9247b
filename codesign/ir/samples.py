"""Users' input arrays as a checked list of samples, and results in the matching form."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from codesign.base.arrays import Array, as_array, read_arrays
from codesign.base.errors import InputError
from codesign.ir.dtypes import INTEGERS, Spec, limits
from codesign.ir.sparse.convert import densified, fitted, for_users, is_scipy
from codesign.ir.sparse.tensor import Sparse, SparseSpec, format_of

Inputs: TypeAlias = Array | Mapping[str, Array] | None
Outputs: TypeAlias = Array | dict[str, Array]

MAX_RANDOM_BYTES = 2**31
_INDICES = ("bool", "int64")  # masks and token ids, for both of which 0 and 1 are valid


class InputSpecs(dict[str, Spec]):
    """By name, with the values that some of them have unless others are given."""

    defaults: Mapping[str, Any] = {}
    narrowed: frozenset[str] = frozenset()  # the int64 inputs that are computed in 32 bits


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
    """An input that has a default has that."""
    defaults = _defaults(specs)
    random = {name: spec for name, spec in specs.items() if name not in defaults}
    if sum(spec.bytes for spec in random.values()) > MAX_RANDOM_BYTES:
        raise BadSamples(f"random inputs would be over {MAX_RANDOM_BYTES:,} bytes")
    rng = np.random.default_rng(seed)
    for _ in range(count):
        yield {**defaults, **{name: random_array(rng, spec) for name, spec in random.items()}}


def _defaults(specs: Mapping[str, Spec]) -> Mapping[str, Any]:
    return specs.defaults if isinstance(specs, InputSpecs) else {}


@dataclass(frozen=True)
class Samples:
    """`stacked` has a leading sample axis; `batched` says whether the user's arrays had one.

    `joined` says that theirs took the place of the model's own first axis of size 1, as
    (32, 3, 224, 224) does for (1, 3, 224, 224). Compressed tensors are stacked as objects.
    """

    stacked: dict[str, Array]
    count: int
    batched: bool
    joined: bool = False

    @classmethod
    def of(
        cls, inputs: Inputs, specs: Mapping[str, Spec], array: Callable[[Any], Any] = as_array
    ) -> "Samples":
        """`array` makes one of each input; it may leave it on a device."""
        given, defaults = _by_name(inputs, specs), _defaults(specs)
        arrays, counts = {}, {}
        for name in (name for name in specs if name in given):
            if name in defaults:
                arrays[name], counts[name] = _like_default(name, given[name], specs[name], array)
            else:
                dense = densified(given[name]) if is_scipy(given[name]) else given[name]
                arrays[name] = array(dense)
                counts[name] = _count(name, arrays[name], specs[name])
                if isinstance(specs, InputSpecs) and name in specs.narrowed:
                    _check_int64(name, arrays[name])
        # One tensor in place of a default serves all samples, as that does.
        if any(counts.values()):
            counts = {name: n for name, n in counts.items() if n or name not in defaults}
        if len(set(counts.values())) > 1:
            found = ", ".join(f"{name} has {count or 'no axis'}" for name, count in counts.items())
            raise BadSamples(f"the inputs differ in their number of samples: {found}")
        count = next(iter(counts.values()), None)
        stacked = {}
        for name, spec in specs.items():
            if name not in counts:
                one = arrays[name] if name in given else _stack([defaults[name]])
                stacked[name] = np.broadcast_to(one, (count, *one.shape[1:])) if count else one
            elif name in defaults:
                stacked[name] = arrays[name]
            else:
                typed = arrays[name].astype(spec.dtype, "C", copy=False)
                stacked[name] = typed.reshape(count or 1, *spec.shape)
        joined = count is not None and all(
            name not in defaults and arrays[name].ndim == len(specs[name].shape) for name in counts
        )
        return cls(stacked, count or 1, count is not None, joined)

    def __iter__(self) -> Iterator[dict[str, Array]]:
        return map(self.sample, range(self.count))

    def sample(self, index: int) -> dict[str, Array]:
        return {
            k: a[index] if a.dtype == object else a[index, ...] for k, a in self.stacked.items()
        }

    def gather(self, results: Sequence[Mapping[str, Array]], *, fresh: bool = False) -> Outputs:
        """One result a sample, as `shaped` gives them. Unless they are `fresh`, they are copied."""
        stacked = {k: _stack([r[k] for r in results], copy=not fresh) for k in results[0]}
        return self.shaped(stacked, fresh=fresh)

    def shaped(self, stacked: Mapping[str, Array], *, fresh: bool = False) -> Outputs:
        """One array for one output, else arrays by name; with a sample axis if inputs had one.

        Where the inputs were joined along their first axis, so is each output whose first axis
        has size 1. Compressed tensors become SciPy's, and samples of them a list.
        """
        arrays: dict[str, Any] = {}
        for name, array in stacked.items():
            if array.dtype == object:
                each = [for_users(tensor, copy=not fresh) for tensor in array]
                arrays[name] = each if self.batched else each[0]
            elif self.joined and array.shape[1:2] == (1,):
                arrays[name] = array[:, 0]
            else:
                arrays[name] = array if self.batched else array[0, ...]
        return next(iter(arrays.values())) if len(arrays) == 1 else arrays


def _stack(values: Sequence[Any], *, copy: bool = False) -> Array:
    if isinstance(values[0], Sparse):
        return np.fromiter(values, object, len(values))
    return np.stack(values) if copy or len(values) > 1 else values[0][None]


def _like_default(
    name: str, given: Any, spec: Spec, array: Callable[[Any], Any]
) -> tuple[Array, int | None]:
    """Stacked, and how many there are. Any kind of tensor will do, whose values the type holds."""

    def is_compressed(tensor: object) -> bool:
        return isinstance(tensor, Sparse) or is_scipy(tensor)

    if isinstance(given, str | PathLike):
        raise BadSamples(
            f"the input {name!r} must be an array or a SciPy matrix, not a file's name"
        )
    # The loops of a compressed tensor follow from its pattern, which the host must therefore see.
    given = given.get() if type(given).__module__.startswith("cupyx.scipy.sparse") else given
    listed = isinstance(given, list | tuple) and any(map(is_compressed, given))
    tensors = [t if is_compressed(t) else array(t) for t in (given if listed else [given])]
    if not (listed or is_compressed(whole := tensors[0])) and whole.ndim > len(spec.shape):
        listed = whole.shape[1:] == spec.shape and len(whole) > 0
        tensors = [whole[index, ...] for index in range(len(whole))] if listed else tensors
    for tensor in (tensor for tensor in tensors if tensor.shape != spec.shape):
        raise _wrong_shape(name, tensor.shape, spec)
    try:
        values = [_fitted(tensor, spec) for tensor in tensors]
    except InputError as error:
        raise BadSamples(f"the input {name!r}: {error}") from error
    return _stack(values), len(values) if listed else None


def _fitted(tensor: Any, spec: Spec) -> Any:
    """Return a tensor in a spec's type and format. One on a GPU stays there, if it has both."""
    if not isinstance(tensor, np.ndarray | Sparse) and not is_scipy(tensor):
        if format_of(spec).is_dense and tensor.dtype == spec.dtype:
            return tensor
        tensor = tensor.get()
    return fitted(tensor, spec, format_of(spec))


def _wrong_shape(name: str, shape: tuple[int, ...], spec: Spec, hint: str = "") -> BadSamples:
    return BadSamples(
        f"the input {name!r} must have the shape {spec.shape}, "
        f"or one more leading axis of samples, not {shape}{hint}"
    )


def read_samples(path: Path, specs: Mapping[str, Spec]) -> Inputs:
    """A file's arrays, once they are known to fit."""
    inputs = read_arrays(path)
    try:
        Samples.of(inputs, specs)
    except BadSamples as error:
        raise InputError(f"{path}: {error}") from error
    return inputs


def only_input(specs: Mapping[str, Spec], *, compressed: bool) -> str:
    """That a tensor with no name is for: the only one, or else the only one of its kind."""
    alike = [name for name, spec in specs.items() if isinstance(spec, SparseSpec) == compressed]
    if len(names := list(specs) if len(specs) == 1 else alike) != 1:
        wanted = ", ".join(map(repr, specs))
        raise BadSamples(f"the workload takes {len(specs)} inputs; give them by name: {wanted}")
    return names[0]


def _by_name(inputs: Inputs, specs: Mapping[str, Spec]) -> dict[str, Array]:
    if isinstance(inputs, np.ndarray) and len(specs) == 1:
        return dict.fromkeys(specs, inputs)
    wanted = ", ".join(map(repr, specs))
    if inputs is None:
        drawn = next(seeded_samples(specs, 1, seed=0))
        return {name: array for name, array in drawn.items() if name not in _defaults(specs)}
    if not isinstance(inputs, Mapping):
        inputs = {only_input(specs, compressed=is_scipy(inputs)): inputs}
    if not specs.keys() - _defaults(specs) <= set(inputs) <= set(specs):
        given = ", ".join(map(repr, inputs)) or "nothing"
        hint = "; save a SciPy matrix as .mtx" * ("indptr" in inputs)
        raise BadSamples(f"the workload takes {wanted}, not {given}{hint}")
    return dict(inputs)


def _check_int64(name: str, array: Array) -> None:
    """Refuse int64 values that would wrap in int32, which is what they are computed in."""
    if array.dtype.name != "int64":
        return
    low, high = limits("int32")
    if (beyond := (array < low) | (array > high)).any():
        index = [int(each) for each in np.unravel_index(int(beyond.argmax()), array.shape)]
        raise BadSamples(
            f"the input {name!r} has {int(array[*index]):,} at {index}, "
            "but int64 is computed in 32 bits"
        )


def _count(name: str, array: Array, spec: Spec) -> int | None:
    """The length of the sample axis, or None if there is none."""
    wanted = np.dtype(spec.dtype)
    is_alike = array.dtype == wanted or array.dtype.kind == wanted.kind == "f"
    if not is_alike and array.dtype.name != spec.dtype:  # its bytes may be in either order
        raise BadSamples(f"the input {name!r} must be {spec.dtype}, not {array.dtype.name}")
    if array.shape == spec.shape:
        return None
    may_join = spec.shape[:1] == (1,)
    is_joined = may_join and array.ndim == len(spec.shape) and array.shape[1:] == spec.shape[1:]
    if array.shape[1:] != spec.shape and not is_joined:
        hint = "; samples may also take the place of its first axis" if may_join else ""
        raise _wrong_shape(name, array.shape, spec, hint)
    if not len(array):
        raise BadSamples(f"the input {name!r} has no samples")
    return len(array)
