"""Parsing and evaluating template expressions, such as `[$rows..., $n - 1]` or `cd:relu($x)`."""

import math
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from codesign.base.errors import InputError, unknown
from codesign.base.table import brief
from codesign.ir.dtypes import MAX_RANK

MAX_LENGTH = 10_000
MAX_DEPTH = 32

_TOKEN = re.compile(
    r"\s*(\.\.\.|\.size\b|\d{1,20}(?:\.\d{1,20})?(?:e[-+]?\d{1,2})?|\$\.?[A-Za-z_]\w*"
    r"|[A-Za-z_]\w*(?::\w+)?|\S|$)",
    re.ASCII,
)
_OPERATORS = (("+", "-"), ("*", "/", "%"))

# A number, a word, or a tuple of these, by name.
Bindings: TypeAlias = Mapping[str, Any]

_LARGEST = 2**64


@dataclass(frozen=True)
class Literal:
    value: int | float | str


@dataclass(frozen=True)
class Symbol:
    name: str


@dataclass(frozen=True)
class Run:
    """`of...`, whose items are spliced into the list around it. A bare `...` is of nothing."""

    of: "Expression | None"


@dataclass(frozen=True)
class Items:
    items: tuple["Expression", ...]


@dataclass(frozen=True)
class Call:
    """A call of a function, an operator or a kernel."""

    name: str
    arguments: tuple["Expression", ...]
    keywords: tuple[tuple[str, "Expression"], ...] = ()


Expression: TypeAlias = Literal | Symbol | Run | Items | Call


def parse(text: str) -> Expression:
    if len(text) > MAX_LENGTH:
        raise InputError(f"{brief(text)} is over the limit of {MAX_LENGTH:,} characters")
    parser = _Parser(" ".join(text.split()))
    expression = parser.expression(0)
    parser.expect("")
    return expression


def symbols(expression: Expression | None) -> set[str]:
    match expression:
        case Symbol(name):
            return {name}
        case Run(of):
            return symbols(of)
        case Items(items):
            return set().union(*map(symbols, items))
        case Call(_, arguments, keywords):
            return symbols(Items((*arguments, *dict(keywords).values())))
    return set()


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self._tokens, self._at = text, list(_TOKEN.finditer(text)), 0

    def _peek(self, ahead: int = 0) -> str:
        return self._tokens[min(self._at + ahead, len(self._tokens) - 1)][1]

    def _take(self, *tokens: str) -> bool:
        self._at += (found := self._peek() in tokens)
        return found

    def _fault(self, what: str) -> InputError:
        column = self._tokens[self._at].start(1)
        first = max(column - 60, 0)
        return InputError(f"{what}\n  {self._text[first:][:90]}\n  {'^':>{column - first + 1}}")

    def expect(self, token: str) -> None:
        if not self._take(token):
            raise self._fault(f"expected {token!r}" if token else "expected the end")

    def expression(self, depth: int, level: int = 0) -> Expression:
        if depth > MAX_DEPTH:
            raise self._fault(f"nested deeper than the limit of {MAX_DEPTH} levels")
        if level == len(_OPERATORS):
            atom = self._atom(depth + 1)
            return Call("size", (atom,)) if self._take(".size") else atom
        left = self.expression(depth, level + 1)
        while self._take(*_OPERATORS[level]):
            depth += 1
            left = Call(self._peek(-1), (left, self.expression(depth, level + 1)))
        return left

    def _atom(self, depth: int) -> Expression:
        token = self._peek()
        if self._take("("):
            inner = self.expression(depth)
            self.expect(")")
            return inner
        if self._take("["):
            return Items(self._list("]", depth, None))
        if self._take("-"):
            return Call("-", (Literal(0), self.expression(depth, len(_OPERATORS))))
        if not re.match(r"\w|\$.", token, re.ASCII):
            raise self._fault("expected a number, a $symbol, a name or a list")
        self._at += 1
        if token[0].isdigit():
            return Literal(int(token) if token.isdigit() else float(token))
        if token[0] == "$":
            return Symbol(token.lstrip("$."))
        if not self._take("("):
            return Literal(token)
        keywords: dict[str, Expression] = {}
        arguments = self._list(")", depth, keywords)
        return Call(token, arguments, tuple(keywords.items()))

    def _list(
        self, end: str, depth: int, keywords: dict[str, Expression] | None
    ) -> tuple[Expression, ...]:
        items: list[Expression] = []
        while not self._take(end):
            if keywords is not None and self._peek(1) == "=" and self._peek().isidentifier():
                if (name := self._peek()) in keywords:
                    raise self._fault(f"{name} is given twice")
                self._at += 2
                keywords[name] = self.expression(depth)
            elif self._take("..."):
                items.append(Run(None))
            else:
                item = self.expression(depth)
                items.append(Run(item) if self._take("...") else item)
            if not self._take(",") and self._peek() != end:
                raise self._fault(f"expected ',' or {end!r}")
        return tuple(items)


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
    """Return what an expression stands for, once its symbols are bound."""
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
    """Return a JSON value with tuples in place of its lists."""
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
