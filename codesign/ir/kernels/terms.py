"""Terms: calls of kernels on named operands, such as `cd:relu(cd:add($x, $y))`."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeVar

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError, check_choice
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.base import Kernel, require
from codesign.ir.templates.expressions import (
    Bindings,
    Call,
    Expression,
    Run,
    Symbol,
    thawed,
    value_of,
)

T = TypeVar("T")


@dataclass(frozen=True)
class Variable:
    """An operand. A `spliced` one stands for any number of them."""

    name: str
    spliced: bool = False


@dataclass(frozen=True)
class Term:
    kind: type[Kernel]
    operands: tuple["Term | Variable", ...]
    params: tuple[tuple[str, Expression], ...]

    def kernel(self, bound: Bindings) -> Kernel:
        return self.kind.from_params({k: thawed(value_of(v, bound)) for k, v in self.params})


def read_term(
    expression: Expression, operands: Collection[str], kinds: Mapping[str, type[Kernel]]
) -> Term | Variable:
    match expression:
        case Symbol(name) | Run(Symbol(name)):
            check_choice("input", name, operands)
            return Variable(name, isinstance(expression, Run))
        case Call(name, arguments, keywords):
            check_choice("kernel", name, kinds)
            inner = tuple(read_term(argument, operands, kinds) for argument in arguments)
            return Term(kinds[name], inner, keywords)
    raise InputError("expected an $input or a call of a kernel, whose params go by name")


def parts(term: Term | Variable) -> Iterator[Term | Variable]:
    """The term, and then all within it, from left to right."""
    yield term
    for operand in term.operands if isinstance(term, Term) else ():
        yield from parts(operand)


def build(
    term: Term | Variable,
    operands: Mapping[str, Sequence[T]],
    bound: Bindings,
    apply: Callable[[Kernel, Sequence[T]], T],
) -> T:
    """A kernel of two operands that is spliced more, or fewer, is applied from left to right."""

    def each(part: Term | Variable) -> Sequence[T]:
        if isinstance(part, Variable) and part.spliced:
            return operands.get(part.name, ())
        return [build(part, operands, bound, apply)]

    if isinstance(term, Variable):
        given = operands.get(term.name, ())
        require(len(given) == 1, f"${term.name} is {len(given)} tensors; write ${term.name}...")
        return given[0]
    kernel, values = term.kernel(bound), [v for part in term.operands for v in each(part)]
    spliced = any(isinstance(part, Variable) and part.spliced for part in term.operands)
    if spliced and values and len(kernel.OPERANDS) == 2 and not kernel.VARIADIC:
        return reduce(lambda left, right: apply(kernel, [left, right]), values)
    return apply(kernel.positional(len(values)), values)


def inferred(kernel: Kernel, operands: Sequence[Spec]) -> Spec:
    results = kernel.infer(*operands)
    require(len(results) == 1, f"{kernel.NAME} has several results, so it cannot be in a term")
    return results[0]


def evaluated(kernel: Kernel, operands: Sequence[Array]) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(kernel.evaluate(*operands)[0])


def spec_of(array: Array) -> Spec:
    return Spec(array.shape, array.dtype.name)
