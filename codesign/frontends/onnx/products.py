"""Matrix products, and `Einsum` as a chain of them."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from codesign.frontends.algebra import Algebra, Value, indices
from codesign.frontends.onnx.node import Node, Translations
from codesign.ir.kernels.base import require

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
_MOST_CHARACTERS = 1000


def matmul(n: Node) -> Value:
    return n.g.cast(n.g.matmul(n.input(0), n.input(1)), n.input().dtype)


def gemm(n: Node) -> Value:
    g, x, w = n.g, n.input(0), n.input(1)
    require(w.rank == 2, f"{w} must be a matrix")
    if n.attribute("transA", 0) and x.rank > 1:
        x = x.transposed([*range(x.rank - 2), x.rank - 1, x.rank - 2])
    result = g.matmul(x, w.transposed((1, 0)) if n.attribute("transB", 0) else w)
    alpha, beta = n.attribute("alpha", 1.0), n.attribute("beta", 1.0)
    result = result if alpha == 1 else g.multiply(result, alpha)
    if (bias := n.optional(2)) and bias.size and beta:
        result = g.add(result, bias if beta == 1 else g.multiply(bias, beta))
    return result


class _Term(NamedTuple):
    value: Value
    labels: list[str]

    def grouped(self, g: Algebra, *groups: Sequence[str]) -> Value:
        """With one axis for each group of its labels."""
        order = [self.labels.index(label) for group in groups for label in group]
        sizes = dict(zip(self.labels, self.value.shape, strict=True))
        shape = [math.prod(sizes[label] for label in group) for group in groups]
        return g.reshape(self.value.transposed(order), shape)


def _labels(term: str, spread: int) -> list[str]:
    """The axes that an ellipsis stands for are numbered from its end, as they broadcast."""
    before, dots, after = term.partition("...")
    return [*before, *(str(axis) for axis in range(spread * bool(dots), 0, -1)), *after]


def _diagonal(g: Algebra, term: _Term) -> _Term:
    while repeated := [label for label, count in Counter(term.labels).items() if count > 1]:
        first = term.labels.index(repeated[0])
        second = term.labels.index(repeated[0], first + 1)
        others = [axis for axis in range(term.value.rank) if axis not in (first, second)]
        x, size = term.value.transposed([*others, first, second]), term.value.shape[first]
        square = g.reshape(x, (*x.shape[:-2], size * size))
        picked = g.gather(square, len(others), indices(size) * (size + 1))
        term = _Term(picked, [*(term.labels[axis] for axis in others), repeated[0]])
    return term


def _summed(g: Algebra, term: _Term, wanted: Collection[str]) -> _Term:
    """Without the labels that are not wanted, and those of size 1, which broadcast."""
    x, labels = term
    if axes := [axis for axis, label in enumerate(labels) if label not in wanted]:
        x = g.cast(g.reduce("sum", x, axes), x.dtype)
    kept = [axis for axis, size in enumerate(x.shape) if size > 1]
    return _Term(g.reshape(x, [x.shape[axis] for axis in kept]), [labels[axis] for axis in kept])


def _contracted(g: Algebra, a: _Term, b: _Term, wanted: Collection[str]) -> _Term:
    if a.value.tensor in g.draft.fixed:  # weights go second
        a, b = b, a
    sizes = dict(zip(a.labels + b.labels, a.value.shape + b.value.shape, strict=True))
    batch = [label for label in a.labels if label in b.labels and label in wanted]
    inner = [label for label in a.labels if label in b.labels and label not in wanted]
    rows = [label for label in a.labels if label not in b.labels]
    cols = [label for label in b.labels if label not in a.labels]
    x, w = a.grouped(g, batch, rows, inner), b.grouped(g, batch, inner, cols)
    result = g.cast(g.matmul(x, w), x.dtype) if inner else g.multiply(x, w)
    labels = batch + rows + cols
    return _Term(g.reshape(result, [sizes[label] for label in labels]), labels)


def _einsum(n: Node) -> Value:
    g, equation = n.g, n.attribute("equation", "").replace(" ", "")
    require(len(equation) <= _MOST_CHARACTERS, "its equation is over the limit of 1,000 characters")
    left, arrow, right = equation.partition("->")
    texts = left.split(",")
    formed = all(re.fullmatch(_TERM, text) for text in (*texts, right))
    require(formed and len(texts) == len(n.inputs), f"{equation!r} does not fit its inputs")
    terms, sizes = [], dict[str, int]()
    for text, x in zip(texts, n.every_input, strict=True):
        labels = _labels(text, x.rank - len(text.replace(".", "")))
        require(len(labels) == x.rank, f"{text!r} does not fit {x}")
        for label, size in zip(labels, x.shape, strict=True):
            sizes[label] = max(size, earlier := sizes.get(label, 1))
            require(size == earlier or 1 in (size, earlier), f"{label!r} is {earlier} and {size}")
        terms.append(_diagonal(g, _Term(x, labels)))
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    output = _labels(right, sum(label.isdigit() for label in sizes))
    known = set(output) <= sizes.keys() and len(set(output)) == len(output)
    require(known, f"{equation!r} has a result whose indices are unknown or repeated")
    result, *others = terms
    while others:
        term, *others = others
        later = {*output, *(label for other in others for label in other.labels)}
        result = _summed(g, result, {*later, *term.labels})
        result = _contracted(g, result, _summed(g, term, {*later, *result.labels}), later)
    result = _summed(g, result, output)
    return result.grouped(g, *([label] * (label in result.labels) for label in output))


OPERATORS: Translations = {"MatMul": matmul, "Gemm": gemm, "Einsum": _einsum}
