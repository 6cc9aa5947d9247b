"""What a pipeline computes, in a form that holds no size and none of a user's names."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from string import ascii_lowercase
from typing import NamedTuple

from codesign.base.errors import InputError
from codesign.ir.dtypes import INTEGERS, Spec
from codesign.ir.kernels.base import require
from codesign.ir.sparse.nests import Nest, by_level, is_scanned
from codesign.ir.sparse.notation import parse
from codesign.ir.sparse.tensor import COMPRESSED, DENSE, Format, coordinate_type, format_of
from codesign.ir.sparse.terms import (
    Access,
    Contraction,
    Product,
    Statement,
    Term,
    accesses,
    children,
    subterms,
    with_children,
)

LOOPS, OPERANDS, RESULT = "ijklmnop", ascii_lowercase[:8], "y"
LONG = "C"  # a compressed level whose coordinates have 32 bits, not 16


class Stored(NamedTuple):
    """A tensor's type, and the kind of each level."""

    dtype: str
    levels: str

    @classmethod
    def of(cls, spec: Spec) -> "Stored":
        kinds = (
            LONG if kind == COMPRESSED and coordinate_type(spec.shape[axis]) == "int32" else kind
            for kind, axis in zip(*format_of(spec), strict=True)
        )
        return cls(spec.dtype, "".join(kinds))

    def __str__(self) -> str:
        return f"{self.dtype}:{self.levels}"


class Pipeline(NamedTuple):
    """Its loops are `i`, `j` and so on, outermost first, and a tensor lists its indices by level.
    Each read is an operand. A result that is not int32 is rescaled, by its last index."""

    statement: Statement
    result: Stored
    operands: Mapping[str, Stored]
    loops: str

    def indices(self, operand: str) -> tuple[str, ...]:
        """Scales go by the result's last."""
        reads = (each.indices for each in accesses(self.statement.body) if each.tensor == operand)
        return next(reads, self.statement.result.indices[-1:])

    @property
    def types(self) -> str:
        return " ".join(map(str, (self.result, *self.operands.values())))


def inner_sum(term: Term) -> Contraction | None:
    """The one that it has, apart from those inside that."""
    if isinstance(term, Contraction):
        return term
    found = list(filter(None, map(inner_sum, children(term))))
    require(len(found) <= 1, "its loops must nest in one chain, but two sums lie side by side")
    return next(iter(found), None)


def _chain(nest: Nest) -> Iterator[str]:
    yield from nest.loops
    term = nest.body
    while inner := inner_sum(term):
        yield from inner.indices
        term = inner.of


def _sorted(term: Term, loops: Sequence[str], specs: Mapping[str, Spec]) -> Term:
    """So that one pipeline serves `A * x` and `x * A`."""

    def key(part: Term) -> list[tuple[list[int], str]]:
        reads = ((each, specs[each.tensor]) for each in accesses(part))
        return [
            ([*map(loops.index, by_level(each, format_of(spec)))], str(Stored.of(spec)))
            for each, spec in reads
        ]

    term = with_children(term, lambda child: _sorted(child, loops, specs))
    if isinstance(term, Product):
        return Product(tuple(sorted(term.parts, key=lambda p: (bool(inner_sum(p)), key(p)))))
    return term


def canonical(
    nest: Nest, specs: Mapping[str, Spec], result: Spec
) -> tuple[Pipeline, list[Access], list[str]]:
    """With the accesses and the indices that it renames. Raises if no pipeline can run the nest."""
    loops = list(_chain(nest))
    nest = nest._replace(body=_sorted(nest.body, loops, specs))
    reads = accesses(nest.body)
    few = len(reads) <= len(OPERANDS) and len(loops) <= len(LOOPS)
    require(few, f"it has over {len(LOOPS)} reads or loops")
    result_indices = by_level(nest.result, format_of(result))
    require(list(nest.loops) == result_indices, "the result's indices must be its outer loops")
    letters, names = dict(zip(loops, LOOPS, strict=False)), iter(OPERANDS)

    def renamed(term: Term) -> Term:
        if isinstance(term, Access):
            levels = by_level(term, format_of(specs[term.tensor]))
            return Access(next(names), tuple(letters[index] for index in levels))
        if isinstance(term := with_children(term, renamed), Contraction):
            return Contraction(tuple(letters[index] for index in term.indices), term.of)
        return term

    statement = Statement(Access(RESULT, tuple(LOOPS[: len(nest.loops)])), renamed(nest.body))
    types = (Stored.of(spec) for spec in (result, *(specs[each.tensor] for each in reads)))
    return read_pipeline(str(statement), " ".join(map(str, types))), reads, loops


@cache
def read_pipeline(expression: str, types: str) -> Pipeline:
    statement, words = parse(expression, 2), types.split(" ")
    reads, kept = accesses(statement.body), statement.result.indices
    nest = Nest(statement.result, kept, statement.body)
    loops = "".join(_chain(nest))
    names = "".join(each.tensor for each in (statement.result, *reads))
    plain = str(statement) == expression and (RESULT + OPERANDS)[: len(reads) + 1] == names
    single = all(len(t.indices) == 1 for t in subterms(nest.body) if isinstance(t, Contraction))
    if not (plain and single and loops and LOOPS.startswith(loops) and not statement.is_real):
        raise InputError("the expression must be of integers, as `explore` writes it")
    typed = [re.fullmatch(rf"({'|'.join(INTEGERS)}):([dcC]*)", word) for word in words]
    result, *stored = [Stored(*each.groups()) for each in typed if each] or [Stored("", "")]
    ranks = [len(each.indices) for each in (statement.result, *reads)]
    fits = all(typed) and ranks == [len(each.levels) for each in (result, *stored)]
    require(fits, "types must give each tensor an integer type and its levels, as in int8:dc")
    require(
        bool(re.fullmatch("d*[cC]*", result.levels)), "its result's dense levels must come first"
    )
    is_dense = bool(kept) and set(result.levels) == {DENSE}
    require(result.dtype == "int32" or is_dense, "only a dense result is rescaled")
    for (access, path), own in zip(nest.paths(), stored, strict=True):
        format = Format(own.levels.lower(), tuple(range(len(own.levels))))
        require(is_scanned(access, format, path), f"its loops do not follow the levels of {access}")
    pipeline = Pipeline(statement, result, dict(zip(names[1:], stored, strict=True)), loops)
    for loop in loops:
        require(
            len(level_kinds(pipeline, loop) - {DENSE}) <= 1, f"{loop} has coordinates of two widths"
        )
    return pipeline


def level_kinds(pipeline: Pipeline, loop: str) -> set[str]:
    tensors: Sequence[tuple[Access, Stored]] = [
        (pipeline.statement.result, pipeline.result),
        *zip(accesses(pipeline.statement.body), pipeline.operands.values(), strict=True),
    ]
    pairs = (pair for each, own in tensors for pair in zip(each.indices, own.levels, strict=True))
    return {kind for index, kind in pairs if index == loop}
