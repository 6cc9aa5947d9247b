"""One node, as its operator's translation sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from codesign.base.arrays import Array
from codesign.base.errors import InputError, check_choice
from codesign.frontends.algebra import MAX_INDICES, Algebra, Value
from codesign.ir.kernels.base import require

Translations: TypeAlias = dict[str, Callable[["Node"], Value | list[Value]]]


class NotConstant(InputError):
    def __init__(self, position: int) -> None:
        super().__init__(f"its input {position} must be a constant, or follow from shapes alone")


@dataclass
class Node:
    """Attributes leave `unread` as they are asked for: one that stays there is refused."""

    g: Algebra
    opset: int
    inputs: list[Value | None]
    attributes: dict[str, Any]
    outputs: int
    unread: set[str] = field(default_factory=set)
    types: Sequence[str] = ()  # of the inputs, as ONNX has them

    def on(self, *inputs: Value | None, **changes: Any) -> "Node":
        """The same attributes, for another operator's translation."""
        return replace(self, inputs=list(inputs), **changes)

    def optional(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def input(self, position: int = 0) -> Value:
        if (value := self.optional(position)) is None:
            raise InputError(f"its input {position} is missing")
        return value

    @property
    def every_input(self) -> list[Value]:
        return list(map(self.input, range(max(len(self.inputs), 1))))

    def known(self, position: int) -> Array:
        if (array := self.g.known(self.input(position))) is None:
            raise NotConstant(position)
        return array

    def attribute(self, name: str, default: Any = None) -> Any:
        """It must have the default's type. With no default, it must be there."""
        self.unread.discard(name)
        value = self.attributes.get(name, default)
        require(value is not None, f"its attribute {name} is missing")
        alike = default is None or isinstance(value, type(default))
        require(alike, f"its attribute {name} must be of type {type(default).__name__}")
        return value

    def choice(self, name: str, *choices: str) -> str:
        """The first is the default."""
        check_choice(name, value := self.attribute(name, choices[0]), choices)
        return str(value)

    def ignore(self, *names: str) -> None:
        self.unread.difference_update(names)

    def numbers(self, name: str, position: int | None = None) -> list[Any] | None:
        """What older opsets have as an attribute, and newer ones as an input."""
        if position is not None and self.optional(position):
            require(self.input(position).size <= MAX_INDICES, f"its input {position} is too long")
            return list(self.known(position).ravel().tolist())
        return list(self.attribute(name, [])) if name in self.attributes else None

    def integers(
        self, name: str, position: int | None = None, default: Sequence[int] | None = None
    ) -> list[int]:
        values = self.numbers(name, position)
        if values is None and default is None:
            raise InputError(f"its {name} is missing")
        found = list(default or ()) if values is None else values
        require(all(type(value) is int for value in found), f"its {name} must be integers")
        return found

    def axis(self, rank: int, default: int) -> int:
        return axes_within([self.attribute("axis", default)], rank)[0]


def axes_within(axes: Sequence[int], rank: int) -> list[int]:
    require(len(axes) <= rank, f"it names {len(axes)} of {rank} axes")
    require(all(-rank <= axis < rank for axis in axes), f"axes {list(axes)} are not among {rank}")
    counted = [axis % rank for axis in axes]
    require(len(set(counted)) == len(axes), f"axes {list(axes)} name one twice")
    return counted
