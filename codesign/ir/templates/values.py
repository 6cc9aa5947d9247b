"""What an expression stands for, once its symbols are bound."""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from codesign.base.errors import InputError, unknown
from codesign.base.table import brief
from codesign.ir.dtypes import MAX_RANK
from codesign.ir.templates.syntax import Call, Expression, Items, Literal, Run, Symbol

# A number, a word, or a tuple of these, by name.
Bindings: TypeAlias = Mapping[str, Any]

_LARGEST = 2**64


def _repeated(value: int, count: int) -> tuple[int, ...]:
    if not 0 <= count <= MAX_RANK:
        raise ValueError
    return (value,) * count


def _axis(axis: int, shape: tuple[int, ...]) -> int:
    if not -len(shape) <= axis < len(shape):
        raise InputError(f"{list(shape)} has no axis {axis}")
    return axis % len(shape)


_OF_NUMBERS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
    "ones": lambda count: _repeated(1, count),
    "zeros": lambda count: _repeated(0, count),
}
_OF_LISTS: dict[str, Callable[..., Any]] = {"size": len, "product": math.prod, "axis": _axis}
_FUNCTIONS = _OF_NUMBERS | _OF_LISTS


def value_of(expression: Expression, bindings: Bindings) -> Any:
    match expression:
        case Literal(value):
            return value
        case Symbol(name):
            if name not in bindings:
                raise InputError(unknown("symbol", f"${name}", (f"${b}" for b in bindings)))
            return bindings[name]
        case Items(items):
            return tuple(value for item in items for value in _spliced(item, bindings))
        case Call(name, arguments, ()) if name in _FUNCTIONS:
            return _applied(name, value_of(Items(arguments), bindings))
        case Call(name):
            raise InputError(unknown("function", name, filter(str.isalpha, _FUNCTIONS)))
    raise InputError("`...` can only follow a list, within another")


def sizes_of(expression: Expression, bindings: Bindings, least: float = 0) -> tuple[int, ...]:
    sizes = value_of(expression, bindings)
    if not (_are_integers(sizes) and min(sizes, default=least) >= least):
        floor = f" from {least}" * math.isfinite(least)
        raise InputError(f"expected a list of whole numbers{floor}, not {brief(sizes)}")
    return tuple(sizes)


def frozen(value: Any) -> Any:
    """A JSON value with tuples for lists."""
    return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value


def thawed(value: Any) -> Any:
    return list(map(thawed, value)) if isinstance(value, tuple) else value


def _are_integers(values: Any) -> bool:
    return isinstance(values, tuple) and all(type(value) is int for value in values)


def _spliced(item: Expression, bindings: Bindings) -> tuple[Any, ...]:
    if not isinstance(item, Run) or item.of is None:
        return (value_of(item, bindings),)
    if not isinstance(values := value_of(item.of, bindings), tuple):
        raise InputError(f"`...` must follow a list, not {brief(values)}")
    return values


def _applied(name: str, arguments: tuple[Any, ...]) -> Any:
    lists = name in _OF_LISTS
    numbers = arguments[: len(arguments) - lists]
    try:
        if any(type(n) not in (int, float) for n in numbers):
            raise ValueError
        if lists and not (arguments and _are_integers(arguments[-1])):
            raise ValueError
        result = _FUNCTIONS[name](*arguments)
        if not isinstance(result, tuple) and not abs(result) <= _LARGEST:
            raise ValueError
    except (ArithmeticError, TypeError, ValueError):
        raise InputError(f"cannot apply {name} to {brief(thawed(arguments))}") from None
    return result
