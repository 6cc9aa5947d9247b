"""Changing a format and densifying only move entries. Each entry is given its own number and is
followed, which covers all values."""

from collections.abc import Iterator, Mapping
from itertools import permutations, product
from math import prod
from typing import Any

import numpy as np

from codesign.base.arrays import Array
from codesign.frontends.einsum import einsum
from codesign.ir.kernels.arithmetic import Matmul
from codesign.ir.kernels.indexed import Recode
from codesign.ir.sparse.convert import entries, reformatted
from codesign.ir.sparse.tensor import COMPRESSED, DENSE, Format, Sparse
from codesign.ir.sparse.terms import Access
from codesign.rewrites import indexed
from codesign.toolflow.proofs.obligation import Refuted

SHAPES = (3,), (3, 2), (2, 3), (2, 2, 2)
SIZES = {"i": 2, "j": 3, "k": 2, "l": 4}


def _numbered(shape: tuple[int, ...], first: int = 1) -> Array:
    return np.arange(first, first + prod(shape), dtype=np.int32).reshape(shape)


def _listed(tensor: Sparse) -> list[tuple[int, ...]]:
    coordinates, values = entries(tensor)
    return sorted(zip(*(each.tolist() for each in (*coordinates, values)), strict=True))


def _compressed(shape: tuple[int, ...]) -> Iterator[Sparse]:
    """Each pattern in each format. Other orders of axes are these with the axes renamed."""
    for kinds in product((DENSE, COMPRESSED), repeat=len(shape)):
        if not (format := Format("".join(kinds), tuple(range(len(shape))))).is_dense:
            masks = (np.reshape(each, shape) for each in product((0, 1), repeat=prod(shape)))
            patterns = {reformatted(mask, format).pattern for mask in masks}
            yield from (Sparse(each, _numbered((each.counts[-1],))) for each in patterns)


def reformatting() -> None:
    for shape in SHAPES:
        access = Access("A", tuple(SIZES)[: len(shape)])
        asked = list(product(permutations(access.indices), (False, True)))
        for x in _compressed(shape):
            for format in {indexed.suited(access, path, x.spec, thin) for path, thin in asked}:
                got: Any = Recode.of(format, "int32").evaluate(x)[0]  # type: ignore[arg-type]
                if _listed(got) != _listed(x):
                    raise Refuted(f"{x.spec} has {_listed(x)}, but as {format} {_listed(got)}")


def _products() -> Iterator[tuple[str, str, str]]:
    """The indices of two factors that share some, and those of their result."""
    for x, rank in product(("i", "ij", "ijk"), (1, 2, 3)):
        for w in permutations(SIZES, rank):
            if {*x} & {*w} and "".join(SIZES).startswith("".join(dict.fromkeys((*x, *w)))):
                yield from ((x, "".join(w), "".join(y)) for y in permutations(sorted({*x} ^ {*w})))


def _pair(x: Array, w: Array) -> Array:
    """A number for each product of two elements, in whichever order."""
    return np.asarray(np.minimum(x, w) * 2**15 + np.maximum(x, w))


def _dense_terms(text: str, tensors: Mapping[str, Array], format: str) -> Array:
    """The terms of each element of the result, along one more axis."""
    workload = einsum(text, tensors, {"A": format, "B": "dense", "Y": "dense"})
    nodes, terms = (ways := indexed.IndexedAlternatives(workload)).nodes, []
    traced = workload.trace(workload.inputs.defaults)  # type: ignore[attr-defined]

    def value(number: int) -> Array:
        if (node := nodes[number]).kernel is None:
            return traced[node.tensor]
        given = [value(each) for each in node.operands]
        if node.kernel != Matmul():
            return node.kernel.evaluate(*given)[0]
        terms.append(_pair(given[0][:, None], given[1].T).reshape(-1, len(given[1])))
        return _numbered(node.spec.shape, 0)

    for number in (other for _, other in ways.equal if nodes[other].rule == indexed.DENSIFY):
        elements = value(number)
        return np.asarray(terms[0][elements])
    raise Refuted(f"{text} does not bring it about")


def densifying() -> None:
    for (x, w, y), format in product(_products(), ("dense", "csf")):
        text = "Y({}) = A({}) * B({})".format(*map(",".join, (y, x, w)))
        a = _numbered(tuple(SIZES[index] for index in x))
        b = _numbered(tuple(SIZES[index] for index in w), 1 + a.size)
        loops = [*y, *sorted({*x} & {*w})]
        at = dict(zip(loops, np.indices([SIZES[index] for index in loops]), strict=True))
        wanted = _pair(a[tuple(at[index] for index in x)], b[tuple(at[index] for index in w)])
        wanted = wanted.reshape(*wanted.shape[: len(y)], -1)
        got = _dense_terms(text, {"A": a, "B": b}, format)
        if not np.array_equal(np.sort(got), np.sort(wanted)):
            raise Refuted(f"{text}, with A as {format}, has other terms as a matrix product")
