"""What every kernel provides, and the checks of parameters that kernels share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from functools import cache, lru_cache
from itertools import zip_longest
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.base.table import Table, brief
from codesign.base.yaml_files import parse_yaml
from codesign.ir.dtypes import FLOAT32_MAX, INTEGERS, Spec, limits
from codesign.ir.geometry import Projection, Signature
from codesign.ir.templates.read import read_templates
from codesign.ir.templates.template import Template

T = TypeVar("T")


class Sums(NamedTuple):
    """The axes that a kernel sums over. Each maps the position of an operand to its axis there.

    The result is the sum of the results for pieces of those axes, if only one has the inputs
    `once`.
    """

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
    CONSTANTS: ClassVar[tuple[int, ...]] = ()  # operands that must be fixed, by position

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
        """Return the kernel as it takes so many operands in order, or raise if it cannot."""
        fits = count > 0 if self.VARIADIC else count == len(self.OPERANDS)
        require(
            fits, f"{self.NAME} takes {', '.join(self.OPERANDS) or 'nothing'}, not {count} operands"
        )
        return self

    def arranged(
        self, inputs: Mapping[str, Sequence[T]], outputs: Mapping[str, Sequence[T]]
    ) -> tuple[Self, tuple[T, ...], tuple[T, ...]]:
        """Return the kernel for an operation's inputs and outputs, and those in its order."""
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
        """Return the results' specs. Raises `InputError` if operands or parameters are bad."""

    @abstractmethod
    def evaluate(self, *operands: Array) -> list[Array]: ...

    def projections(self, *operands: Spec) -> list[Projection] | None:
        """Return what one point of the result reads of each operand, or None if not affine."""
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
        """Return whether a shard's operands mean to it what they mean within the whole ones."""
        return True

    @property
    def has_meaning(self) -> bool:
        return True

    def check_constant(self, position: int, values: Array) -> None:
        """Raise `InputError` if one of the `CONSTANTS` may not have these values."""
        return

    def macs(self, *operands: Spec) -> int:
        return 0

    def elements(self, *operands: Spec) -> int:
        """Return how many elements a scalar host handles one by one, apart from `macs`."""
        return sum(result.size for result in self.infer(*operands))

    def exponentials(self, *operands: Spec) -> int:
        return 0

    def is_view(self, *operands: Spec) -> bool:
        """Return whether the result is the first operand's bytes, unchanged."""
        return False


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise InputError(otherwise)


def check_value(name: str, value: Any, dtype: str) -> None:
    """Refuse a parameter that an element of `dtype` cannot hold."""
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
    """Return right-aligned projections, in which an axis of size 1 is not followed."""
    projections = []
    for operand in operands:
        first = len(shape) - len(operand.shape)
        axes = [
            axis if size == shape[axis] else None for axis, size in enumerate(operand.shape, first)
        ]
        projections.append(Projection.following(axes, operand.shape, len(shape)))
    return projections


@cache
def shipped_templates(file: str) -> dict[str, Template]:
    text = Path(__file__).with_name(file).read_text(encoding="utf-8")
    return {each.name: each for each in read_templates(parse_yaml(text, file), file)[0]}


@lru_cache(maxsize=2**14)
def _worked_out(name: str, operands: tuple[Spec, ...]) -> tuple[Spec, list[Projection]]:
    template = shipped_templates("builtin.yaml")[name]
    inputs = list(zip(template.arguments.inputs, operands, strict=True))
    bound = template.bind({pattern.name: [spec] for pattern, spec in inputs}, {})
    projections = [template.projection(pattern, spec.shape, bound) for pattern, spec in inputs]
    return template.result(template.outputs[0], bound), projections


@dataclass(frozen=True)
class Declared(Kernel):
    """A kernel whose checks, result and signature come from its template in `builtin.yaml`."""

    def infer(self, *operands: Spec) -> list[Spec]:
        return [_worked_out(self.NAME, operands)[0]]

    def projections(self, *operands: Spec) -> list[Projection]:
        return _worked_out(self.NAME, operands)[1]
