"""Indexed streams, and the operators that make streams of streams.

A stream means the sum of its (index, value) pairs. Its values are streams again, one level for each
loop, and at last scalars. All of it is code that has yet to run.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

from codesign.software.streams.code import (
    ONE,
    TRUE,
    ZERO,
    Code,
    Expr,
    For,
    If,
    Set,
    Variables,
    While,
    call,
    when,
)

_SUMS, _LONG_FIBRE = 4, 24


@dataclass(frozen=True)
class Scalar:
    """After `start`, it has `value` if it is `present`."""

    start: Code
    present: Expr
    value: Expr


@dataclass(frozen=True)
class Stream:
    """An automaton. `start` sets its state, and `peek` then makes `live`, `index` and `ready` hold.

    While it is live, all its coordinates from now on are at least `index`, and it has a value there
    if it is ready. `step` leaves a ready index behind, and `seek` all indices below a bound.
    """

    start: Code
    peek: Code
    live: Expr
    index: Expr
    ready: Expr
    step: Code
    seek: Callable[[Expr], Code]
    value: Callable[[Expr], "Nested"]
    left: Expr | None = None  # how many ready indices are to come, where that is known


@dataclass(frozen=True)
class Everywhere:
    """If it is `present`, it has a value at every index below `size`, to be asked for in order."""

    start: Code
    present: Expr
    size: Expr
    value: Callable[[Expr], "Nested"]


Nested: TypeAlias = Scalar | Stream | Everywhere


def after(code: Code, x: Nested) -> Nested:
    return replace(x, start=[*code, *x.start])


def guarded(condition: Expr, x: Nested) -> Nested:
    """Nothing, unless the condition holds; then none of its code runs."""
    if not isinstance(x, Stream):
        return replace(x, start=when(condition, x.start), present=condition & x.present)
    if condition is TRUE:
        return x
    start, peek = when(condition, x.start), when(condition, x.peek)
    return replace(x, start=start, peek=peek, live=condition & x.live, left=None)


def under(depth: int, change: Callable[[Nested], Nested], x: Nested) -> Nested:
    """Map, on the values so many levels down."""
    if not depth:
        return change(x)
    assert not isinstance(x, Scalar)
    return replace(x, value=lambda index: under(depth - 1, change, x.value(index)))


def skipped(crd: Expr, position: Expr, end: Expr, bound: Expr) -> Code:
    """Move to the first coordinate that is not below the bound."""
    search = Set(position, call("SKIP", crd, position, end, bound))
    return [If((position < end) & (crd[position] < bound), [search])]


class Operators:
    def __init__(self, variables: Variables) -> None:
        self._new, self._type = variables.new, variables.value_type

    def scan(
        self, pos: Expr, crd: Expr, parent: Expr, value: Callable[[Expr, Expr], Nested]
    ) -> Stream:
        """One fibre of a compressed level. `value` takes an index and its position."""
        at, end = self._new("p"), self._new("end")
        return Stream(
            start=[Set(at, pos[parent]), Set(end, pos[parent + ONE])],
            peek=[],
            live=at < end,
            index=crd[at],
            ready=TRUE,
            step=[Set(at, at + ONE)],
            seek=lambda bound: skipped(crd, at, end, bound),
            value=lambda index: value(index, at),
            left=end - at,
        )

    def counted(self, x: Stream | Everywhere) -> Stream:
        """Expansion, as an automaton."""
        if isinstance(x, Stream):
            return x
        at = self._new("i")
        return Stream(
            start=[*x.start, Set(at, ZERO)],
            peek=[],
            live=x.present & (at < x.size),
            index=at,
            ready=TRUE,
            step=[Set(at, at + ONE)],
            seek=lambda bound: [If(at < bound, [Set(at, bound)])],
            value=x.value,
        )

    def multiply(self, a: Nested, b: Nested) -> Nested:
        """Intersection. `b` is not started where `a` is known to be nothing."""
        if isinstance(a, Scalar):
            b = guarded(a.present, b)
            assert isinstance(b, Scalar)
            return Scalar([*a.start, *b.start], b.present, a.value * b.value)
        assert not isinstance(b, Scalar)

        def value(index: Expr) -> Nested:
            return self.multiply(a.value(index), b.value(index))

        if isinstance(a, Everywhere):
            return after(a.start, guarded(a.present, replace(b, value=value)))
        if isinstance(b, Everywhere):
            return after(b.start, guarded(b.present, replace(a, value=value)))
        return self._intersection(a, b, value)

    def _intersection(self, a: Stream, b: Stream, value: Callable[[Expr], Nested]) -> Stream:
        """Each skips to where the other is."""
        live, index, ready = self._new("live", "int"), self._new("i"), self._new("ready", "int")
        heads = [
            Set(index, (a.index < b.index).choose(b.index, a.index)),
            Set(ready, a.ready & b.ready & a.index.equals(b.index)),
        ]
        return Stream(
            start=[*a.start, *b.start],
            peek=[*a.peek, *b.peek, Set(live, a.live & b.live), If(live, heads)],
            live=live,
            index=index,
            ready=ready,
            step=[*a.step, *b.step],
            seek=lambda bound: [*a.seek(bound), *b.seek(bound)],
            value=value,
        )

    def add(self, a: Nested, b: Nested) -> Nested:
        """Union."""
        if isinstance(a, Scalar):
            assert isinstance(b, Scalar)
            total = a.present.choose(a.value, ZERO) + b.present.choose(b.value, ZERO)
            return Scalar([*a.start, *b.start], a.present | b.present, total)
        assert not isinstance(b, Scalar)
        if isinstance(a, Everywhere) and isinstance(b, Everywhere):
            value = self._either(a, a.present, b, b.present)
            return Everywhere([*a.start, *b.start], a.present | b.present, a.size, value)
        return self._union(self.counted(a), self.counted(b))

    def _either(
        self, a: Stream | Everywhere, has_a: Expr, b: Stream | Everywhere, has_b: Expr
    ) -> Callable[[Expr], Nested]:
        return lambda i: self.add(guarded(has_a, a.value(i)), guarded(has_b, b.value(i)))

    def _union(self, a: Stream, b: Stream) -> Stream:
        at_a, at_b, ready = (self._new(stem, "int") for stem in ("at", "at", "ready"))
        index = self._new("i")
        heads = [
            Set(at_a, a.live & ~(b.live & (b.index < a.index))),
            Set(at_b, b.live & ~(a.live & (a.index < b.index))),
            Set(index, at_a.choose(a.index, at_b.choose(b.index, ZERO))),
            Set(ready, (~at_a | a.ready) & (~at_b | b.ready)),
        ]
        return Stream(
            start=[*a.start, *b.start],
            peek=[*a.peek, *b.peek, *heads],
            live=at_a | at_b,
            index=index,
            ready=ready,
            step=[If(at_a, a.step), If(at_b, b.step)],
            seek=lambda bound: [*when(a.live, a.seek(bound)), *when(b.live, b.seek(bound))],
            value=self._either(a, at_a, b, at_b),
        )

    def filled(self, x: Nested, sizes: list[Expr]) -> Nested:
        """With a zero wherever it has no value."""
        if isinstance(x, Scalar):
            return Scalar(x.start, TRUE, x.present.choose(x.value, ZERO))
        if isinstance(x, Everywhere):
            return replace(
                x,
                present=TRUE,
                value=lambda i: self.filled(guarded(x.present, x.value(i)), sizes[1:]),
            )

        def value(index: Expr) -> Nested:
            here = self._new("here", "int")
            found = Set(here, x.live & x.index.equals(index))
            reach = [*x.peek, *when(x.live, x.seek(index)), *x.peek, found]
            return self.filled(after(reach, guarded(here, x.value(index))), sizes[1:])

        return Everywhere(x.start, TRUE, sizes[0], value)

    def contract(self, x: Nested) -> Scalar:
        """The sum of a stream of scalars."""
        assert not isinstance(x, Scalar)
        total, seen, doubts = self._new("sum", self._type), self._new("seen", "int"), False

        def take(_: Expr, term: Nested) -> Code:
            nonlocal doubts
            assert isinstance(term, Scalar)
            doubts = isinstance(x, Stream) or term.present is not TRUE
            adding = [Set(total, total + term.value), *[Set(seen, ONE)] * doubts]
            return [*term.start, *when(term.present, adding)]

        begun = self._begun(x, total, seen) if isinstance(x, Stream) else x
        loop = self.each(begun, take, apart=True, total=total)
        present = seen if isinstance(x, Stream) or doubts else x.present
        return Scalar([Set(total, ZERO), Set(seen, ZERO), *loop], present, total)

    def _begun(self, x: Stream, total: Expr, seen: Expr) -> Stream:
        """With most of a long fibre added up first, in sums that need not wait for each other."""
        if x.left is None or self._type != "float":
            return x
        term = x.value(index := self._new("i"))
        if not isinstance(term, Scalar) or term.start or term.present is not TRUE:
            return x
        sums = [self._new("sum", self._type) for _ in range(_SUMS)]
        trip = [
            line
            for own in sums
            for line in (Set(index, x.index), Set(own, own + term.value), *x.step)
        ]
        most: Code = [
            *(Set(own, ZERO) for own in sums),
            While([], ~(x.left < Expr(str(_SUMS))), trip),
            Set(total, sum(sums, ZERO)),
            Set(seen, ONE),
        ]
        return replace(x, start=[*x.start, If(Expr(str(_LONG_FIBRE)) < x.left, most)])

    def each(
        self,
        x: Nested,
        body: Callable[[Expr, Nested], Code],
        span: tuple[Expr, Expr] | None = None,
        *,
        apart: bool = False,
        total: Expr | None = None,
    ) -> Code:
        """Run `body` on each index and value; with `span`, from its first to below its second.

        `apart` and `total` are as for a `For`, should the body be one assignment.
        """
        assert not isinstance(x, Scalar)
        index = self._new("i")
        inner = body(index, x.value(index))
        if isinstance(x, Everywhere):
            apart = apart and len(inner) == 1 and isinstance(inner[0], Set)
            loop = For(index, *(span or (ZERO, x.size)), inner, apart, total)
            return [*x.start, *when(x.present, [loop])]
        taken: Code = [*inner, *x.step]
        if x.ready is not TRUE:
            taken = [If(x.ready, taken, x.seek(index))]
        trip = [Set(index, x.index), *taken]
        if span is None:
            return [*x.start, While(x.peek, x.live, trip)]
        first = [*x.peek, *when(x.live, x.seek(span[0]))]
        return [*x.start, *first, While(x.peek, x.live & (x.index < span[1]), trip)]
