"""Reading index notation. An error shows the text, with a caret at the fault."""

import re
from collections import Counter
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from codesign.base.errors import InputError, unknown
from codesign.ir.dtypes import MAX_RANK, limits
from codesign.ir.sparse.terms import (
    FUNCTIONS,
    Access,
    Add,
    Contraction,
    Map,
    Number,
    Product,
    Statement,
    Term,
    contraction,
    free,
    product,
    with_children,
)

MAX_CHARACTERS, MAX_NESTING, MAX_OPERANDS, MAX_INDICES = 4096, 32, 32, 16

_SUM, _CLOSING = "sum", {"(": ")", "[": "]"}
_TOKEN = re.compile(
    r"(?P<name>[^\W\d]\w*)|(?P<number>([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?)|(?P<mark>\S)"
)


class _Token(NamedTuple):
    kind: str
    text: str
    column: int


@lru_cache(maxsize=2**10)
def parse(text: str, room: int = 1) -> Statement:
    """An index that the result lacks is summed over in the smallest product that has all its uses,
    and in each term of a sum by itself. `room` multiplies the limits, for text that we wrote."""
    if len(text) > (most := MAX_CHARACTERS * room):
        raise InputError(f"the expression has {len(text):,} characters; the limit is {most:,}")
    return _Parser(text, room).statement()


class _Parser:
    def __init__(self, text: str, room: int) -> None:
        self._text = "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in text)
        found = _TOKEN.finditer(self._text)
        self._tokens = [_Token(str(each.lastgroup), each[0], each.start()) for each in found]
        self._tokens.append(_Token("end", "", len(self._text.rstrip())))
        self._at, self._room, self._operands = 0, room, 0
        self._depth = MAX_NESTING * (1 - room)
        self._uses: list[tuple[_Token, list[_Token]]] = []  # of tensors, with their indices
        self._summed: list[tuple[_Token, range]] = []  # each index of a sum(), with the uses in it
        self._functions: dict[int, _Token] = {}  # by the id of the term

    def statement(self) -> Statement:
        result = self._access(self._take("name", "the result's name, as in y(i) = A(i,j) * x(j)"))
        self._take("=", "'='")
        body = self._sum()
        self._take("end", "+, - or *")
        self._check_tensors()
        self._check_indices(result, body)
        return Statement(result, self._placed(body, result.indices))

    def _fault(self, token: _Token, cause: str) -> InputError:
        first = max(token.column - 60, 0)
        caret = " " * (token.column - first) + "^"
        shown = self._text[first : token.column + 40].rstrip()
        return InputError(
            f"the expression, column {token.column + 1}: {cause}\n  {shown}\n  {caret}"
        )

    def _sees(self, *kinds: str, ahead: int = 0) -> bool:
        token = self._tokens[min(self._at + ahead, len(self._tokens) - 1)]
        return (token.text if token.kind == "mark" else token.kind) in kinds

    def _next(self) -> _Token:
        self._at += 1
        return self._tokens[self._at - 1]

    def _take(self, kind: str, wanted: str) -> _Token:
        if not self._sees(kind):
            token = self._tokens[self._at]
            found = f"not {token.text[:40]!r}" if token.text else "but it ends here"
            raise self._fault(token, f"expected {wanted}, {found}")
        return self._next()

    def _sum(self) -> Term:
        terms = [self._product()]
        while self._sees("+", "-"):
            self._at += self._sees("+")  # a minus belongs to the factor after it
            terms.append(self._product())
        return terms[0] if len(terms) == 1 else Add(tuple(terms))

    def _product(self) -> Term:
        factors = [self._factor()]
        while self._sees("*"):
            self._next()
            factors.append(self._factor())
        return product(factors)

    def _factor(self) -> Term:
        self._depth += 1
        if self._depth > MAX_NESTING:
            cause = f"nested deeper than the limit of {MAX_NESTING} levels"
            raise self._fault(self._tokens[self._at], cause)
        if self._sees("-"):
            self._next()
            term: Term = Map("negate", self._factor())
        elif self._sees("("):
            self._next()
            term = self._closed()
        elif self._sees("number"):
            term = self._number(self._counted(self._next()))
        else:
            name = self._take("name", "a tensor, a number or '('")
            called = name.text in (*FUNCTIONS, _SUM)
            term = self._call(name) if called else self._access(self._counted(name))
        self._depth -= 1
        return term

    def _counted(self, token: _Token) -> _Token:
        self._operands += 1
        if self._operands > MAX_OPERANDS * self._room:
            raise self._fault(token, f"over the limit of {MAX_OPERANDS} tensors and numbers")
        return token

    def _closed(self) -> Term:
        term = self._sum()
        self._take(")", "')'")
        return term

    def _number(self, token: _Token) -> Number:
        real = not token.text.isdecimal()
        if float(token.text) > (3.4e38 if real else limits("int32")[1]):
            raise self._fault(token, f"too large for {'float32' if real else 'int32'}")
        return Number(float(token.text) if real else int(float(token.text)), real)

    def _call(self, name: _Token) -> Term:
        self._take("(", f"'(' after the function {name.text}")
        if name.text != _SUM:
            self._functions[id(term := Map(name.text, self._closed()))] = name
            return term
        indices, first = list[_Token](), len(self._uses)
        while not indices or (self._sees("name") and self._sees(",", ahead=1)):
            indices.append(self._take("name", "an index, as in sum(j, A(i,j))"))
            self._take(",", "',' after the index, as in sum(j, A(i,j))")
        of = self._closed()
        for position, index in enumerate(indices):
            if index.text not in free(of) or index.text in (i.text for i in indices[:position]):
                raise self._fault(
                    index, f"nothing is left in this sum that has the index {index.text}"
                )
            self._summed.append((index, range(first, len(self._uses))))
        return Contraction(tuple(index.text for index in indices), of)

    def _access(self, name: _Token) -> Access:
        if name.text in (*FUNCTIONS, _SUM):
            raise self._fault(name, f"{name.text} is a function, so no tensor can have that name")
        indices: list[_Token] = []
        if self._sees(*_CLOSING):
            closing = _CLOSING[self._next().text]
            if self._sees("name") and self._sees(*_CLOSING, ahead=1):
                raise self._fault(name, unknown("function", name.text, (*FUNCTIONS, _SUM)))
            while not self._sees(closing):
                if indices:
                    self._take(",", f"',' or '{closing}'")
                indices.append(self._take("name", "an index, such as i"))
            self._next()
        if len(indices) > MAX_RANK:
            raise self._fault(indices[MAX_RANK], f"over the limit of {MAX_RANK} axes")
        self._uses.append((name, indices))
        return Access(name.text, tuple(index.text for index in indices))

    def _check_tensors(self) -> None:
        (result, _), *reads = self._uses
        if not reads:
            raise self._fault(self._tokens[-2], "the right side names no tensor")
        ranks: dict[str, int] = {}
        for name, indices in reads:
            if name.text == result.text:
                raise self._fault(name, f"{name.text} is the result, so it cannot be read too")
            if (rank := ranks.setdefault(name.text, len(indices))) != len(indices):
                raise self._fault(
                    name, f"{name.text} has {len(indices)} indices here, but {rank} before"
                )

    def _check_indices(self, result: Access, body: Term) -> None:
        for index, _ in self._summed:
            if index.text in (*result.indices, *free(body)):
                raise self._fault(index, f"{index.text} is summed over here, but used outside too")
            for other, within in self._summed:
                inside = any(index.column < self._uses[n][0].column for n in within)
                if other.text == index.text and other.column < index.column and inside:
                    raise self._fault(
                        index, f"a sum around this one has the index {index.text} too"
                    )
        for position, index in enumerate(self._uses[0][1]):
            if index.text in result.indices[:position]:
                raise self._fault(index, f"the result has the index {index.text} twice")
            if index.text not in free(body):
                raise self._fault(index, f"no tensor on the right has the index {index.text}")
        seen: set[str] = set()
        for index in (index for _, indices in self._uses for index in indices):
            seen.add(index.text)
            if len(seen) > MAX_INDICES:
                raise self._fault(index, f"over the limit of {MAX_INDICES} indices")

    def _placed(self, term: Term, outside: Collection[str], within: _Token | None = None) -> Term:
        """`within` is the function around it, inside which a lone index is in doubt."""
        own: list[str] = []
        if isinstance(term, Access):
            own = [index for index in free(term) if index not in outside]
            if own and within:
                f, i = within.text, own[0]
                cause = f"say where {i} is summed over: sum({i}, {f}(...)) or {f}(sum({i}, ...))"
                raise self._fault(within, cause)
        elif isinstance(term, Product):
            uses = Counter(index for part in term.parts for index in free(part))
            own = [index for index, count in uses.items() if count > 1 and index not in outside]
        bound = {*outside, *own, *(term.indices if isinstance(term, Contraction) else ())}
        within = self._functions.get(id(term), within)
        return contraction(own, with_children(term, lambda each: self._placed(each, bound, within)))
