"""A rule's own egglog text, as terms for the solver."""

import operator
import re
from collections.abc import Iterator
from typing import Any, TypeAlias

import z3

from codesign.rewrites.rule import Rule
from codesign.toolflow.proofs.obligation import Formula, Refuted

Tree: TypeAlias = Any  # a word, or a tuple of trees

_OPERATIONS: dict[str, Any] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,  # of numbers that are not negative
    "%": operator.mod,
    "<": operator.lt,
    "<=": operator.le,
    ">=": operator.ge,
    "=": operator.eq,
    "!=": operator.ne,
    "and": z3.And,
    "or": z3.Or,
    "not": z3.Not,
    "guard": lambda test: test,
}


def trees(text: str) -> list[Tree]:
    stack: list[list[Tree]] = [[]]
    for word in re.findall(r'[()]|"[^"]*"|[^\s()]+', text):
        if word == "(":
            stack.append([])
        else:
            tree = tuple(stack.pop()) if word == ")" else word
            stack[-1].append(tree)
    return stack[0]


def scalar(tree: Tree) -> Formula:
    """A number, a test or a word. Words are numbered by their letters."""
    if isinstance(tree, tuple):
        return _OPERATIONS[tree[0].removeprefix("bool-")](*map(scalar, tree[1:]))
    if tree.startswith('"'):
        return z3.IntVal(int.from_bytes(tree.encode()))
    return z3.IntVal(int(tree)) if tree.isdecimal() else z3.Int(tree)


class Read:
    """A rule, parsed."""

    def __init__(self, rule: Rule) -> None:
        self.query, self.records = trees(rule.pattern), trees(rule.records)
        self.result: Tree = next(iter(trees(rule.result)), None)
        self.guards = list(map(scalar, trees(rule.guard)))

    def facts(self, relation: str) -> Iterator[tuple[Tree, ...]]:
        return (tree[1:] for tree in self.query if tree[0] == relation)

    def fact(self, relation: str) -> tuple[Tree, ...]:
        if len(found := list(self.facts(relation))) != 1:
            raise Refuted(f"its pattern must have one {relation}")
        return found[0]

    @property
    def matched(self) -> Tree:
        """The term that it rewrites."""
        return next(term for name, term in self.facts("=") if name == "it")


def equal(ones: Any, others: Any) -> Formula:
    return z3.And(*(one == other for one, other in zip(ones, others, strict=True)))
