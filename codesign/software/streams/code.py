"""The little language that streams are written in, and its spelling in C."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias


@dataclass(frozen=True, eq=False)
class Expr:
    """A name or a number; or `form` with its `{}` filled by `parts`."""

    form: str
    parts: tuple["Expr", ...] = ()

    def __str__(self) -> str:
        return self.form.format(*self.parts)

    def __add__(self, other: "Expr") -> "Expr":
        return other if self is ZERO else Expr("({} + {})", (self, other))

    def __sub__(self, other: "Expr") -> "Expr":
        return Expr("({} - {})", (self, other))

    def __mul__(self, other: "Expr") -> "Expr":
        return ZERO if self is ZERO else Expr("({} * {})", (self, other))

    def __floordiv__(self, other: "Expr") -> "Expr":
        """Of numbers that are not negative."""
        return Expr("({} / {})", (self, other))

    def __lt__(self, other: "Expr") -> "Expr":
        return Expr("({} < {})", (self, other))

    def __and__(self, other: "Expr") -> "Expr":
        """The second is looked at only if the first holds."""
        return (
            other if self is TRUE else self if other is TRUE else Expr("({} && {})", (self, other))
        )

    def __or__(self, other: "Expr") -> "Expr":
        return TRUE if TRUE in (self, other) else Expr("({} || {})", (self, other))

    def __invert__(self) -> "Expr":
        return Expr("!{}", (self,))

    def __getitem__(self, position: "Expr") -> "Expr":
        return Expr("{}[{}]", (self, position))

    def equals(self, other: "Expr") -> "Expr":
        return Expr("({} == {})", (self, other))

    def choose(self, then: "Expr", otherwise: "Expr") -> "Expr":
        return then if self is TRUE else Expr("({} ? {} : {})", (self, then, otherwise))


TRUE, ZERO, ONE = Expr("1"), Expr("0"), Expr("1")


def call(function: str, *arguments: Expr) -> Expr:
    return Expr(f"{function}({', '.join(['{}'] * len(arguments))})", arguments)


class Set(NamedTuple):
    place: Expr
    value: Expr


class If(NamedTuple):
    condition: Expr
    then: "Code"
    otherwise: "Code" = ()


class While(NamedTuple):
    """`before` runs ahead of each test."""

    before: "Code"
    condition: Expr
    body: "Code"


class For(NamedTuple):
    """`apart` trips need no other, though all may add to `total`, in any order."""

    counter: Expr
    first: Expr
    end: Expr
    body: "Code"
    apart: bool = False
    total: Expr | None = None


class Do(NamedTuple):
    effect: Expr


Code: TypeAlias = Sequence[Set | If | While | For | Do]


def when(condition: Expr, code: Code) -> Code:
    return code if condition is TRUE or not code else [If(condition, code)]


class Variables:
    """Those of one function. They are declared at its top, so code can be wrapped in any test."""

    def __init__(self, value_type: str) -> None:
        self.value_type = value_type
        self._declared: list[tuple[str, str]] = []

    def new(self, stem: str, type: str = "wide") -> Expr:
        self._declared.append((type, name := f"{stem}_{len(self._declared)}"))
        return Expr(name)

    def declarations(self) -> list[str]:
        """Some are only ever set, of which a user's compiler is not to warn."""
        return [f"{type} {name} = 0; (void){name};" for type, name in self._declared]


def lines(code: Code, *, simd: bool) -> Iterator[str]:
    """With `simd`, the compiler is told which loops it may vectorise."""

    def inner(code: Code) -> Iterator[str]:
        return (f"  {line}" for line in lines(code, simd=simd))

    for each in code:
        if isinstance(each, Set | Do):
            yield f"{each.place} = {each.value};" if isinstance(each, Set) else f"{each.effect};"
            continue
        if isinstance(each, If):
            yield from (f"if ({each.condition}) {{", *inner(each.then))
            yield from ("} else {", *inner(each.otherwise)) if each.otherwise else ()
        elif isinstance(each, For):
            if simd and each.apart:
                yield "#pragma omp simd" + f" reduction(+ : {each.total})" * bool(each.total)
            at = each.counter
            yield f"for ({at} = {each.first}; {at} < {each.end}; ++{at}) {{"
            yield from inner(each.body)
        elif each.before:
            yield from ("for (;;) {", *inner(each.before), f"  if (!{each.condition}) break;")
            yield from inner(each.body)
        else:
            yield from (f"while ({each.condition}) {{", *inner(each.body))
        yield "}"
