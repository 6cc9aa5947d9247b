"""The stream that a term stands for, inside some loops."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from codesign.ir.sparse.nests import by_level
from codesign.ir.sparse.tensor import DENSE, Format
from codesign.ir.sparse.terms import Access, Add, Contraction, Map, Number, Term, subterms
from codesign.software.streams.code import ONE, TRUE, ZERO, Expr, Set, Variables, call
from codesign.software.streams.operators import (
    Everywhere,
    Nested,
    Operators,
    Scalar,
    after,
    guarded,
    skipped,
    under,
)

_OF_FLOATS = {
    "negate": "(-{})",
    "abs": "fabsf({})",
    "relu": "float_relu({})",
    "sigmoid": "(1 / (1 + expf(-{})))",
}
_OF_INTEGERS = {"negate": "(0u - {})", "abs": "wrapped_abs({})", "relu": "wrapped_relu({})"}


class Held(NamedTuple):
    """A tensor, as the arrays whose names begin with `prefix`."""

    prefix: str
    format: Format

    def array(self, name: str) -> Expr:
        return Expr(f"{self.prefix}_{name}")


class Meaning:
    def __init__(
        self, tensors: Mapping[str, Held], sizes: Mapping[str, Expr], variables: Variables
    ) -> None:
        self._tensors, self._sizes, self._variables = tensors, sizes, variables
        self.operators = Operators(variables)

    def of(self, term: Term, loops: Sequence[str]) -> Nested:
        operators, type = self.operators, self._variables.value_type
        if isinstance(term, Number):
            return self._expanded(Scalar([], TRUE, Expr(f"({type}){term.value!r}")), loops)
        if isinstance(term, Access):
            values = self._tensors[term.tensor].array("values")
            return self.positions(term, {}, loops, lambda at: Expr(f"({type}){{}}", (values[at],)))
        if isinstance(term, Contraction):
            return under(len(loops), operators.contract, self.of(term.of, [*loops, *term.indices]))
        if isinstance(term, Map):
            inner = self.of(term.of, loops)
            if term.fills:
                inner = operators.filled(inner, [self._sizes[index] for index in loops])
            return under(len(loops), lambda x: self._applied(term.function, x), inner)
        if isinstance(term, Add):
            return reduce(operators.add, (self.of(part, loops) for part in term.parts))
        # Sums go last, so that they are worked out only where all else has an entry.
        parts = sorted(
            term.parts, key=lambda p: any(isinstance(t, Contraction) for t in subterms(p))
        )
        return reduce(operators.multiply, (self.of(part, loops) for part in parts))

    def _applied(self, function: str, x: Nested) -> Scalar:
        assert isinstance(x, Scalar)
        forms = _OF_FLOATS if self._variables.value_type == "float" else _OF_INTEGERS
        if function in forms:
            return replace(x, value=Expr(forms[function], (x.value,)))
        return replace(x, value=call(f"{function}f", x.value))

    def _expanded(self, x: Nested, loops: Sequence[str]) -> Nested:
        if not loops:
            return x
        return Everywhere([], TRUE, self._sizes[loops[0]], lambda _: self._expanded(x, loops[1:]))

    def positions(
        self,
        access: Access,
        bound: Mapping[str, Expr],
        loops: Sequence[str],
        leaf: Callable[[Expr], Expr],
    ) -> Nested:
        """`leaf` of each entry's position. A level whose coordinate is known before its parent's is
        searched; one that the next loop is for is scanned; and along other loops it repeats."""
        held = self._tensors[access.tensor]
        indices = by_level(access, held.format)

        def below(depth: int, at: Expr, bound: Mapping[str, Expr], loops: Sequence[str]) -> Nested:
            index = indices[depth] if depth < len(indices) else ""
            dense = bool(index) and held.format.levels[depth] == DENSE
            pos, crd = held.array(f"pos{depth}"), held.array(f"crd{depth}")
            if index in bound and dense:
                return below(depth + 1, at * self._sizes[index] + bound[index], bound, loops)
            if index in bound:
                own, end, found = (self._variables.new(stem) for stem in ("p", "end", "found"))
                search = [
                    Set(own, pos[at]),
                    Set(end, pos[at + ONE]),
                    *skipped(crd, own, end, bound[index]),
                ]
                search.append(Set(found, (own < end) & crd[own].equals(bound[index])))
                return after(search, guarded(found, below(depth + 1, own, bound, loops)))
            if not loops:
                return Scalar([], TRUE, leaf(at))
            loop, inner = loops[0], loops[1:]
            if index == loop and not dense:
                return self.operators.scan(
                    pos, crd, at, lambda i, p: below(depth + 1, p, {**bound, loop: i}, inner)
                )
            return Everywhere(
                [], TRUE, self._sizes[loop], lambda i: below(depth, at, {**bound, loop: i}, inner)
            )

        return below(0, ZERO, bound, loops)
