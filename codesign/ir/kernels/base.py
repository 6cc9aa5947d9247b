"""What every kernel provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from itertools import zip_longest
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.base.table import Table, brief
from codesign.ir.dtypes import FLOAT32_MAX, INTEGERS, Spec, limits
from codesign.ir.geometry import Projection, Signature

T = TypeVar("T")


class Sums(NamedTuple):
    """For each axis that a kernel sums over, that axis in each operand that has it, by position.
    The result is the sum of the results for pieces of those axes, if only one has `once`."""

    axes: Sequence[Mapping[int, int]] = ()
    once: Sequence[str] = ()


@dataclass(frozen=True)
class Kernel(ABC):
    """A kernel with its parameters, which are the dataclass's fields."""

    NAME: ClassVar[str]
    OPERANDS: ClassVar[tuple[str, ...]] = ("x",)
    VARIADIC: ClassVar[bool] = False  # one name stands for any number of operands
    FOLDS_ONLY: ClassVar[bool] = False  # it takes only constants, so no backend runs it
    TAKES_SPARSE: ClassVar[bool] = False

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> Self:
        table = Table(params, f"{cls.NAME} params", [field.name for field in fields(cls)])
        for field in fields(cls):
            if field.default is MISSING:
                table.value(field.name)
        return cls(**{k: tuple(v) if isinstance(v, list) else v for k, v in params.items()})

    def params(self) -> dict[str, Any]:
        return {
            field.name: list(value) if isinstance(value, tuple) else value
            for field in fields(self)
            if (value := getattr(self, field.name)) != field.default
        }

    def positional(self, count: int) -> Self:
        """The kernel as it takes so many operands, in order."""
        fits = count > 0 if self.VARIADIC else count == len(self.OPERANDS)
        require(
            fits, f"{self.NAME} takes {', '.join(self.OPERANDS) or 'nothing'}, not {count} operands"
        )
        return self

    def arranged(
        self, inputs: Mapping[str, Sequence[T]], outputs: Mapping[str, Sequence[T]]
    ) -> tuple[Self, tuple[T, ...], tuple[T, ...]]:
        """The kernel as it takes an operation's inputs and outputs, and those in its order."""
        require(
            inputs.keys() == {*self.OPERANDS}, f"the inputs must be: {', '.join(self.OPERANDS)}"
        )
        require(outputs.keys() == {"result"}, "the output must be: result")
        operands = tuple(each for name in self.OPERANDS for each in inputs[name])
        return self.positional(len(operands)), operands, tuple(outputs["result"])

    def named_inputs(self, operands: Sequence[T]) -> dict[str, tuple[T, ...]]:
        if self.VARIADIC:
            return {self.OPERANDS[0]: tuple(operands)}
        return {name: (each,) for name, each in zip(self.OPERANDS, operands, strict=True)}

    def named_outputs(self, results: Sequence[T]) -> dict[str, tuple[T, ...]]:
        return {"result": tuple(results)}

    @abstractmethod
    def infer(self, *operands: Spec) -> list[Spec]:
        """The results' shapes and types; raises `InputError` if operands or parameters are bad."""

    @abstractmethod
    def evaluate(self, *operands: Array) -> list[Array]: ...

    def projections(self, *operands: Spec) -> list[Projection] | None:
        """What one point of the result reads from each operand, where that is affine."""
        return None

    def signature(self, *operands: Spec) -> Signature | None:
        if not (inputs := self.projections(*operands)):
            return None
        shape = self.infer(*operands)[0].shape
        return Signature(
            shape, inputs, [Projection.following(range(len(shape)), shape, len(shape))]
        )

    def sums(self, *operands: Spec) -> Sums:
        return Sums()

    @property
    def is_local(self) -> bool:
        """Whether a shard's operands mean to it what they mean within the whole ones."""
        return True

    @property
    def has_meaning(self) -> bool:
        return True

    def constant_operands(self) -> tuple[int, ...]:
        """The positions of those that must be fixed, and pass `check_constant`."""
        return ()

    def check_constant(self, position: int, values: Array) -> None:
        return

    def macs(self, *operands: Spec) -> int:
        return 0

    def elements(self, *operands: Spec) -> int:
        """The elements that a scalar host handles one by one, apart from `macs`."""
        return sum(result.size for result in self.infer(*operands))

    def exponentials(self, *operands: Spec) -> int:
        return 0

    def is_view(self, *operands: Spec) -> bool:
        """Whether the result is the first operand's bytes, unchanged."""
        return False


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise InputError(otherwise)


def check_value(name: str, value: Any, dtype: str) -> None:
    """A parameter must be a value that an element of `dtype` can hold."""
    if dtype in INTEGERS:
        low, high = limits(dtype)
        holds = type(value) is int and low <= value <= high
    else:
        holds = type(value) in (int, float) and abs(value) <= FLOAT32_MAX
    require(holds, f"{name} must be a value of {dtype}, not {brief(value)}")


def check_within(values: Array, low: int, high: int) -> None:
    require(bool(np.all((low <= values) & (values <= high))), f"must be from {low} to {high}")


def check_integers(name: str, values: Any, least: int, count: int | None = None) -> None:
    holds = isinstance(values, tuple) and all(type(v) is int and v >= least for v in values)
    require(holds, f"{name} must be a list of whole numbers from {least}, not {brief(values)}")
    require(count in (None, len(values)), f"{name} must have {count} entries, not {len(values)}")


def broadcast(verb: str, x: Spec, y: Spec) -> Spec:
    require(x.dtype == y.dtype, f"cannot {verb} {x} and {y}: the types differ")
    pairs = list(zip_longest(x.shape[::-1], y.shape[::-1], fillvalue=1))[::-1]
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        raise InputError(f"cannot {verb} {x} and {y}: the shapes do not broadcast")
    return Spec(tuple(b if a == 1 else a for a, b in pairs), x.dtype)


def broadcasting(operands: Sequence[Spec], shape: tuple[int, ...]) -> list[Projection]:
    """Right-aligned projections, in which an axis of size 1 is not followed."""
    projections = []
    for operand in operands:
        first = len(shape) - len(operand.shape)
        axes = [
            axis if size == shape[axis] else None for axis, size in enumerate(operand.shape, first)
        ]
        projections.append(Projection.following(axes, operand.shape, len(shape)))
    return projections
