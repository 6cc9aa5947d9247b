"""Index notation as trees. Every sum over an index is explicit in them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

# These give 0 for 0, and an integer for an integer.
INTEGER_FUNCTIONS = ("negate", "abs", "relu")
ZERO_KEEPING = (*INTEGER_FUNCTIONS, "sqrt", "tanh")
FUNCTIONS = (*ZERO_KEEPING, "exp", "log", "sigmoid")


@dataclass(frozen=True)
class Access:
    tensor: str
    indices: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.tensor}({','.join(self.indices)})"


@dataclass(frozen=True)
class Number:
    """`real` keeps 2.0 and 2 apart, which Python holds equal."""

    value: float
    real: bool = False

    def __str__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class Product:
    parts: tuple["Term", ...]

    def __str__(self) -> str:
        return "*".join(f"({p})" if isinstance(p, Add | Product) else str(p) for p in self.parts)


@dataclass(frozen=True)
class Add:
    parts: tuple["Term", ...]

    def __str__(self) -> str:
        return "+".join(f"({p})" if isinstance(p, Add) else str(p) for p in self.parts)


@dataclass(frozen=True)
class Map:
    function: str
    of: "Term"

    def __str__(self) -> str:
        return f"{self.function}({self.of})"

    @property
    def fills(self) -> bool:
        """Whether it has a value where its operand has none."""
        return self.function not in ZERO_KEEPING


@dataclass(frozen=True)
class Contraction:
    indices: tuple[str, ...]
    of: "Term"

    def __str__(self) -> str:
        return f"sum({','.join(self.indices)},{self.of})"


Term: TypeAlias = Access | Number | Product | Add | Map | Contraction


@dataclass(frozen=True)
class Statement:
    result: Access
    body: Term

    def __str__(self) -> str:
        return f"{self.result}={self.body}"

    @property
    def tensors(self) -> list[str]:
        """Its operands, by their first use."""
        return list(dict.fromkeys(each.tensor for each in accesses(self.body)))

    @property
    def is_real(self) -> bool:
        """Whether its result is a float, even of integers."""
        return any(
            (isinstance(each, Number) and each.real)
            or (isinstance(each, Map) and each.function not in INTEGER_FUNCTIONS)
            for each in subterms(self.body)
        )


def children(term: Term) -> tuple[Term, ...]:
    if isinstance(term, Product | Add):
        return term.parts
    return (term.of,) if isinstance(term, Map | Contraction) else ()


def with_children(term: Term, change: Callable[[Term], Term]) -> Term:
    if isinstance(term, Product | Add):
        return type(term)(tuple(map(change, term.parts)))
    return replace(term, of=change(term.of)) if isinstance(term, Map | Contraction) else term


def subterms(term: Term) -> Iterator[Term]:
    yield term
    for child in children(term):
        yield from subterms(child)


def accesses(term: Term) -> list[Access]:
    return [each for each in subterms(term) if isinstance(each, Access)]


def mentioned(term: Term) -> list[str]:
    return list(dict.fromkeys(index for each in accesses(term) for index in each.indices))


def free(term: Term) -> list[str]:
    """The indices that it does not sum over, by their first use."""
    if isinstance(term, Access):
        return list(dict.fromkeys(term.indices))
    summed = term.indices if isinstance(term, Contraction) else ()
    found = (index for child in children(term) for index in free(child))
    return [index for index in dict.fromkeys(found) if index not in summed]


def product(factors: Sequence[Term]) -> Term:
    return factors[0] if len(factors) == 1 else Product(tuple(factors))


def contraction(indices: Sequence[str], of: Term) -> Term:
    return Contraction(tuple(indices), of) if indices else of
