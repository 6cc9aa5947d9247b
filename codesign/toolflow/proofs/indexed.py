"""The rules of index notation. Every way that they make must also give the same entries."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from codesign.frontends.einsum import einsum
from codesign.ir.kernels.indexed import Einsum
from codesign.ir.sparse.notation import parse
from codesign.ir.sparse.tensor import Sparse, values_of
from codesign.ir.sparse.terms import accesses
from codesign.rewrites import indexed
from codesign.toolflow.proofs import layouts, sums
from codesign.toolflow.proofs.obligation import BOUNDED, Obligation, Refuted

_STATEMENTS = (
    "y(j) = A(i,j) * x(i) + b(j)",
    "Y(k,i) = A(j,i) * x(k,j)",
    "Y(i,j) = A(i,j) * u(i,k) * v(k,j)",
    "Y(i,k) = A(i,j) * B(j,k) - C(k,i)",
    "t() = A(i,j) * A(j,k) * B(i,k)",
    "y(i) = A(i,j) * relu(B(j,k) * x(k)) * 3",
    "Y(i,l) = A(i,j,k) * u(j,l) * v(k,l)",
)
_DRAWS = 4


def indexed_obligations() -> Iterator[Obligation]:
    outcomes = cache(_outcomes)
    terms = "both sides sum the same terms, for all"
    nests = (
        f"{terms} sizes and integers, in all statements of "
        f"{len(sums.FORMS)} forms over {len(sums.INDICES)} indices"
    )
    shapes = ", ".join("x".join(map(str, shape)) for shape in layouts.SHAPES)
    kept = f"it keeps every entry and adds none, for all values, patterns and formats of {shapes}"
    indices = f"{len(layouts.SIZES)} indices at one size each"
    products = f"{terms} integers, in all products of two tensors over {indices}"
    lemmas = {
        indexed.REORDER: (sums.reordering, nests),
        indexed.PRECOMPUTE: (sums.precomputing, nests),
        indexed.REFORMAT: (layouts.reformatting, kept),
        indexed.DENSIFY: (layouts.densifying, products),
    }
    for rule in indexed.RULES:
        lemma, claim = lemmas[rule]
        yield Obligation(f"rule/{rule}", claim, partial(_check, rule, outcomes, lemma), BOUNDED)


def _check(rule: str, outcomes: Any, lemma: Callable[[], None]) -> None:
    lemma()
    own = [fault for rules, fault in outcomes() if rule in rules]
    if fault := next(filter(None, own), "" if own else "no statement brings it about"):
        raise Refuted(fault)


def _outcomes() -> list[tuple[set[str], str]]:
    """Return, for each pair that is said to be equal, the rules that led there and any fault."""
    rng, found = np.random.default_rng(0), []
    for text in _STATEMENTS * _DRAWS:
        sizes = dict(zip("ijkl", rng.integers(2, 7, 4).tolist(), strict=True))
        sizes |= dict.fromkeys("ijk", sizes["i"]) if "A(j,k)" in text else {}
        shapes = {a.tensor: [sizes[i] for i in a.indices] for a in accesses(parse(text).body)}
        tensors = {
            k: rng.integers(-128, 128, s) * (rng.random(s) < (0.5 if k.isupper() else 1))
            for k, s in shapes.items()
        }
        formats = {
            k: rng.choice(["csr", "csc", "dcsr"]) if len(s) == 2 else "csf"
            for k, s in shapes.items()
            if k.isupper()
        }
        workload = einsum(text, tensors, formats)
        ways = indexed.IndexedAlternatives(workload)
        known, rules = list[Any](), list[set[str]]()
        traced = workload.trace(workload.inputs.defaults)  # type: ignore[attr-defined]
        for node in ways.nodes:
            given = [known[each] for each in node.operands]
            known.append(_as_nested(node.kernel, given) if node.kernel else traced[node.tensor])
            rules.append({node.rule}.union(*(rules[each] for each in node.operands)))
        for one, other in ways.equal:
            a, b = known[one], known[other]
            same = np.array_equal(values_of(a).ravel(), values_of(b).ravel()) and (
                not isinstance(a, Sparse) or a.pattern == b.pattern
            )
            fault = "" if same else f"{text}, with {sizes}, is not {ways.nodes[other].kernel}"
            found.append((rules[one] | rules[other], fault))
    return found


def _as_nested(kernel: Any, operands: list[Any]) -> Any:
    """Return the kernel's result. The reference ignores loop order, so a nest is written out."""
    if isinstance(kernel, Einsum):
        named = kernel.named(operands)
        kernel = Einsum.of(kernel.nest.statement, kernel.result_format)
        operands = [named[tensor] for tensor in kernel.statement.tensors]
    return kernel.evaluate(*operands)[0]
