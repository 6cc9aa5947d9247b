"""The rules on values: both sides give each element the same number, for all sizes and operands.

A product's element is a sum of terms. Two sums are equal if their terms pair off; that holds in the
integers, and so modulo 2**32. It does not for floats, so a rule must rule those out.
"""

from itertools import permutations
from typing import Any, NamedTuple

import z3

from codesign.ir.kernels.arithmetic import Add, Matmul
from codesign.ir.kernels.layout import Transpose
from codesign.ir.kernels.terms import Term, Variable
from codesign.ir.templates.expressions import Literal
from codesign.rewrites.patterns import PatternRule
from codesign.rewrites.rule import Rule
from codesign.toolflow.proofs.egglog import Read, Tree, equal, scalar
from codesign.toolflow.proofs.obligation import Formula, Refuted, prove

_FLOAT, _WORD = scalar('"float32"'), scalar('"int32"')


def _function(name: str, arity: int) -> Any:
    return z3.Function(name, *[z3.IntSort()] * (arity + 1))


class _Sum(NamedTuple):
    """The sum of `term` as each index goes from 0 to below its extent."""

    indices: list[tuple[Formula, Formula]]
    term: Formula


def _same_sum(one: _Sum, other: _Sum) -> Formula:
    def paired(order: tuple[tuple[Formula, Formula], ...]) -> Formula:
        pairs = list(zip(order, one.indices, strict=True))
        term = z3.substitute(other.term, *((a[0], b[0]) for a, b in pairs))
        return z3.And(term == one.term, *(a[1] == b[1] for a, b in pairs))

    alike = len(one.indices) == len(other.indices)
    return z3.Or(*map(paired, permutations(other.indices))) if alike else z3.BoolVal(False)


def _summed(depth: Formula, index: Formula, x: _Sum, w: _Sum) -> _Sum:
    return _Sum([(index, depth), *x.indices, *w.indices], x.term * w.term)


class _Products:
    """Values are flat, so each is read with a shape and a type, which must be its own."""

    def __init__(self, known: dict[str, Tree]) -> None:
        self._known, self.needs = known, list[Formula]()

    def element(self, value: Tree, form: tuple[Formula, ...], row: Formula, col: Formula) -> _Sum:
        value = self._known.get(value) or value
        if not isinstance(value, tuple):
            return _Sum([], _function(value, 2)(form[2], row * form[1] + col))
        _, kernel, (_, *operands) = value
        if kernel[0] == "Transposed":
            rows, cols, dtype = map(scalar, kernel[1:])
            self.needs.append(equal(form, (cols, rows, dtype)))
            return self.element(operands[0], (rows, cols, dtype), col, row)
        (m, k, n), (xt, xz, wt, wz) = map(scalar, kernel[1][2:]), map(scalar, kernel[2][1:5])
        self.needs += [equal(form, (m, n, _WORD)), xt != _FLOAT, wt != _FLOAT]

        def less(operand: _Sum, zero: Formula) -> _Sum:
            self.needs += [zero == 0] * bool(operand.indices)
            return operand._replace(term=operand.term - zero)

        at = z3.FreshInt("term")
        x = less(self.element(operands[0], (m, k, xt), row, at), xz)
        w = less(self.element(operands[1], (k, n, wt), at, col), wz)
        return _summed(k, at, x, w)


def same_products(rule: Rule) -> None:
    read, known, assumed = Read(rule), {}, []
    for value, m, k, n, chain, x, w, *_ in (*read.facts("original"), *read.facts("product")):
        known[value] = "Call", ("Compute", ("Box", "", m, k, n), chain), ("Two", x, w)
        assumed.append((scalar(chain[1]) == _FLOAT) == (scalar(chain[3]) == _FLOAT))
    products, (row, col) = _Products(known), z3.Ints("row col")
    form = scalar(known["it"][1][1][2]), scalar(known["it"][1][1][4]), _WORD
    sides = [products.element(side, form, row, col) for side in ("it", read.result)]
    claims = {"its shapes agree, and its sums are of integers": z3.And(*products.needs)}
    prove([*assumed, *read.guards], claims | {"both sides sum the same terms": _same_sum(*sides)})


def same_stages(rule: Rule) -> None:
    """Chains and stages are any functions, so they may wrap and round as they like."""
    read, (row, col) = Read(rule), z3.Ints("row col")
    known = {fact[0]: fact[1:] for fact in read.facts("applies")}
    for value, m, n, stage, before, extra in read.facts("follows"):
        after = ("Then", ("Read", "type"), stage), ("Join", ("One", before), extra)
        known[value] = '"elements"', m, "1", n, *after

    def element(*call: Tree) -> Formula:
        m, k, n, chain, operands = call
        if isinstance(chain, str):
            return _function("chain", 7)(*map(scalar, (m, k, n, chain, operands)), row, col)
        if chain[0] == "Read":
            _, *own = known[operands[1]]
            shapes.append(equal(map(scalar, (m, n)), map(scalar, own[:3:2])))
            return element(*own)
        inner = element(m, k, n, chain[1], operands[1])
        return _function("stage", 5)(scalar(chain[2]), inner, scalar(operands[2]), row, col)

    shapes: list[Formula] = []
    _, (_, (_, _, *sizes), chain), operands = read.result
    same = element(*known["it"][1:]) == element(*sizes, chain, operands)
    [(_, rank)], [(_, following)] = read.facts("chain-rank"), read.facts("stage-rank")
    claims = {"both sides apply the same stages": same, "their shapes agree": z3.And(*shapes)}
    claims["its stages come in an epilogue's order"] = scalar(rank) < scalar(following)
    prove(read.guards, claims)


def same_columns(rule: Rule) -> None:
    """`holds` says that a value is some columns of another. Each rule keeps that true."""
    read, col = Read(rule), z3.Int("col")
    made = {
        value: (scalar(n), operands)
        for value, _, _, _, _, n, operands, *_ in (*read.facts("sibling"), *read.facts("merged"))
    }
    for _, name, (_, (_, box, _), operands) in (tree for tree in read.records if tree[0] == "let"):
        made[name] = scalar(box[4]), operands

    def column(operands: Tree, at: Formula) -> Formula:
        if isinstance(operands, str):
            return _function(operands, 1)(at)
        _, left, width, right, _ = operands
        return z3.If(at < scalar(width), column(left, at), column(right, at - scalar(width)))

    def holds(whole: str, value: str, first: Formula, width: Formula) -> Formula:
        (cols, operands), (own, part) = (made.get(v, (z3.Int(f"{v}-n"), v)) for v in (whole, value))
        inside = z3.And(col >= 0, col < width)
        same = z3.Implies(inside, column(operands, first + col) == column(part, col))
        return z3.And(own == width, first >= 0, first + width <= cols, same)

    assumed = [width >= 1 for name, (width, _) in made.items() if name != "whole"]
    assumed += [holds(a, b, scalar(c), scalar(d)) for a, b, c, d in read.facts("holds")]
    claims = {}
    for name, *parts in read.records + ([read.result] if read.result else []):
        if name == "holds":
            first, width = map(scalar, parts[2:])
            claims[f"{parts[1]} is those columns"] = holds(parts[0], parts[1], first, width)
        elif name == "extends":
            width = made[parts[1]][0]
            claims["the earlier columns stay"] = holds(parts[0], parts[1], z3.IntVal(0), width)
        elif name == "merged":
            width, own = made[parts[0]]
            claims["it records its own width"] = z3.And(scalar(parts[5]) == width, parts[6] == own)
        elif name == "Part":
            claims["the part is the value"] = holds(parts[2], "it", *map(scalar, parts[:2]))
    prove([*assumed, *read.guards], claims)


def same_pattern(rule: PatternRule) -> None:
    """Prove a pattern rule that is made of products, sums and transpositions of matrices."""
    words = {each.name for each in rule.arguments.inputs if each.dtype == Literal("int32")}
    depth = z3.Int("depth")

    def element(term: Term | Variable, row: Formula, col: Formula) -> _Sum:
        if isinstance(term, Variable):
            return _Sum([], _function(term.name, 2)(row, col))
        kernel, operands = term.kernel({}), term.operands
        if kernel == Transpose((1, 0)):
            return element(operands[0], col, row)
        if kernel == Matmul():
            at = z3.FreshInt("term")
            return _summed(depth, at, element(operands[0], row, at), element(operands[1], at, col))
        one, other = (element(each, row, col) for each in operands)
        if kernel != Add() or len(one.indices) != len(other.indices):
            raise Refuted(f"the prover knows no meaning for this {kernel.NAME}")
        if any(isinstance(each, Variable) and each.name not in words for each in operands):
            raise Refuted("it adds operands that need not be int32, and may wrap sooner or round")
        pairs = zip(other.indices, one.indices, strict=True)
        renamed = z3.substitute(other.term, *((a[0], b[0]) for a, b in pairs))
        return one._replace(term=one.term + renamed)

    sides = (element(side, *z3.Ints("row col")) for side in (rule.match, rule.result))
    prove([], {"both sides sum the same terms": _same_sum(*sides)})
