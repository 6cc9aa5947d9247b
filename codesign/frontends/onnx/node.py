"""One node, as its operator's translation sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from codesign.base.arrays import Array
from codesign.base.errors import InputError, check_choice
from codesign.frontends.algebra import MAX_INDICES, Algebra, Value
from codesign.ir.kernels.base import require

Translations: TypeAlias = dict[str, Callable[["Node"], Value | list[Value]]]


@dataclass
class Node:
    """A node of the model. An attribute that its translation leaves `unread` is refused."""

    g: Algebra
    operator: str
    place: str  # as messages name it
    opset: int
    names: Sequence[str]  # of the inputs in the file; empty for one that is left out
    types: Sequence[str]  # of the inputs, as ONNX has them
    inputs: list[Value | None]
    attributes: dict[str, Any]
    outputs: int
    unread: set[str]
    bounds: Sequence[tuple[int, int] | None] = ()  # of those inputs whose type is under a byte

    def on(self, *inputs: Value | None, **changes: Any) -> "Node":
        """Return the node with other inputs, for another operator's translation."""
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
            raise InputError(
                f"its input {position} must be a constant, or follow from shapes alone"
            )
        return array

    def attribute(self, name: str, default: Any = None) -> Any:
        """Return an attribute, which must have the default's type, or be there if it has none."""
        self.unread.discard(name)
        value = self.attributes.get(name, default)
        require(value is not None, f"its attribute {name} is missing")
        alike = default is None or isinstance(value, type(default))
        require(alike, f"its attribute {name} must be of type {type(default).__name__}")
        return value

    def choice(self, name: str, *choices: str) -> str:
        """Return an attribute that must be one of `choices`, of which the first is the default."""
        check_choice(name, value := self.attribute(name, choices[0]), choices)
        return str(value)

    def ignore(self, *names: str) -> None:
        self.unread.difference_update(names)

    def numbers(self, name: str, position: int | None = None) -> list[Any] | None:
        """Return a list that older opsets have as an attribute and newer as an input, or None."""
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
