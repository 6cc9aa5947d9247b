"""Reordering loops and precomputing keep a statement's meaning: both sides have one normal form.

That form pulls each sum out of the products around it, and sorts factors, terms and summed indices.
Those steps hold in any commutative ring, so for all sizes and for integers that wrap.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import combinations, count, permutations, product
from typing import NamedTuple

from codesign.base.errors import InputError
from codesign.ir.sparse.nests import nested
from codesign.ir.sparse.notation import parse
from codesign.ir.sparse.terms import (
    Access,
    Contraction,
    Map,
    Number,
    Product,
    Statement,
    Term,
    children,
    mentioned,
)
from codesign.rewrites import indexed
from codesign.toolflow.proofs.obligation import Refuted

INDICES = "ijk"
FORMS = (
    "A({}) * B({})",
    "A({}) * B({}) * C({})",
    "A({}) * B({}) + C({})",
    "A({}) * (B({}) + C({}))",
    "A({}) * relu(B({}) * C({}))",
    "A({}) * sum(k, B({}) * C({}))",
    "sum(k, A({})) * sum(k, B({}) * C({}))",
)

# An index's name, and which sum binds it; 0 for none.
_Index = tuple[str, int]


class _Factor(NamedTuple):
    term: Term
    scope: Mapping[str, _Index]


def normal_form(statement: Statement, temporary: Statement | None = None) -> str:
    """`temporary` defines a tensor that the statement reads."""
    binders = count(1)

    def flat(term: Term, scope: Mapping[str, _Index]) -> tuple[list[_Index], list[_Factor]]:
        if isinstance(term, Contraction):
            own = {name: (name, next(binders)) for name in term.indices}
            summed, factors = flat(term.of, {**scope, **own})
            return [*own.values(), *summed], factors
        if isinstance(term, Product):
            parts = [flat(part, scope) for part in term.parts]
            return [i for summed, _ in parts for i in summed], [f for _, own in parts for f in own]
        if temporary and isinstance(term, Access) and term.tensor == temporary.result.tensor:
            given = zip(temporary.result.indices, term.indices, strict=True)
            return flat(temporary.body, {own: scope.get(name, (name, -1)) for own, name in given})
        return [], [_Factor(term, scope)]

    def spelt(term: Term, scope: Mapping[str, _Index], labels: Mapping[_Index, str]) -> str:
        summed, factors = flat(term, scope)

        def labelled(order: tuple[_Index, ...]) -> str:
            own = {index: f"{index[0]}{len(labels) + at}" for at, index in enumerate(order)}
            parts = sorted(factor(*each, {**labels, **own}) for each in factors)
            return f"sum({','.join(own.values())}; {' * '.join(parts)})"

        return min(map(labelled, permutations(summed)))

    def factor(term: Term, scope: Mapping[str, _Index], labels: Mapping[_Index, str]) -> str:
        if isinstance(term, Access):
            found = (labels.get(scope.get(name, (name, -1)), "unbound") for name in term.indices)
            return f"{term.tensor}({','.join(found)})"
        if isinstance(term, Number):
            return str(term)
        parts = sorted(spelt(child, scope, labels) for child in children(term))
        return f"{term.function if isinstance(term, Map) else 'add'}({', '.join(parts)})"

    scope = {name: (name, 0) for name in statement.result.indices}
    return f"{statement.result} = {spelt(statement.body, scope, {i: i[0] for i in scope.values()})}"


@cache
def statements() -> list[Statement]:
    """Of each form, with any one or two indices on each tensor, and any of those on the result."""
    return list(dict.fromkeys(_statements()))


def _statements() -> Iterator[Statement]:
    subsets = [",".join(each) for size in range(4) for each in combinations(INDICES, size)]
    for form in FORMS:
        for *operands, kept in product(*[subsets[1:-1]] * form.count("{}"), subsets):
            used = "".join(dict.fromkeys("".join(operands).replace(",", "")))
            if "k" in form or INDICES.startswith(used):  # any other is one of these, renamed
                with suppress(InputError):
                    yield parse(f"Y({kept}) = {form.format(*operands)}")


def reordering() -> None:
    for statement in statements():
        wanted = normal_form(statement)
        for order in permutations(mentioned(statement.body)):
            if normal_form(got := nested(statement, order).statement) != wanted:
                raise Refuted(f"{statement} is not {got}, its loops in the order {''.join(order)}")


def precomputing() -> None:
    for statement in statements():
        nests = [nested(statement, order) for order in permutations(mentioned(statement.body))]
        for whole, part in indexed.inner_sums(nests):
            held, rest = indexed.precomputed(whole, part, "t")
            if normal_form(rest, first := Statement(held, part)) != normal_form(statement):
                raise Refuted(f"{statement} is not {rest}, after {first}")
