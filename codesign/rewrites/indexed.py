"""The other ways to compute index notation: loop orders, formats, unfused parts, dense products.

These rules bind indices, so they are no patterns for egglog. What they make enters the e-graph as
equalities, like the results of pattern rules, and the extraction chooses among them.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, permutations
from typing import NamedTuple

from codesign.ir.dtypes import BYTES, INTEGERS, Spec, item_bytes
from codesign.ir.kernels.arithmetic import Matmul
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.functions import Cast
from codesign.ir.kernels.indexed import Einsum, Recode, index_sizes
from codesign.ir.kernels.layout import Reshape, Transpose
from codesign.ir.sparse.nests import Nest, by_level, is_scanned, nested
from codesign.ir.sparse.tensor import COMPRESSED, DENSE, Format, SparseSpec, format_of, pattern_of
from codesign.ir.sparse.terms import (
    Access,
    Add,
    Contraction,
    Map,
    Number,
    Product,
    Statement,
    Term,
    accesses,
    free,
    mentioned,
    subterms,
    with_children,
)
from codesign.ir.workload import Workload
from codesign.rewrites.alternatives import Node

RULES = "reorder-loops", "reformat", "precompute", "densify"
REORDER, REFORMAT, PRECOMPUTE, DENSIFY = RULES

_MOST_PERMUTED = 5  # indices; more are tried only in the orders that their tensors suggest
_MOST_NESTS = 3000  # after these, nothing more is split
_MOST_KEPT, _MOST_SLOWER = 12, 16  # ways to one value, and their work over the least
_MOST_DENSE = 2**28  # elements
_ARRAY_MACS = 4096  # the most that dense hardware could do in a step
_SMALL = 2**16  # elements; a temporary of so few may as well be dense


class _Way(NamedTuple):
    """With the steps that it and its operands take on a host, and at best with dense hardware."""

    node: int
    steps: float
    hoped: float


class IndexedAlternatives:
    """`equal` pairs up `nodes` that have the same value."""

    def __init__(self, workload: Workload) -> None:
        self.nodes: list[Node] = []
        self.equal: list[tuple[int, int]] = []
        calls = [
            c for c in workload.calls if isinstance(c.kernel, Einsum) and not workload.is_fixed(c)
        ]
        if not calls:
            return
        numbers = {key: number for number, key in enumerate(workload.graph.tensors)}
        self.nodes += (Node(workload.spec(key), key in workload.fixed, key) for key in numbers)
        self._laid_out = {numbers[key] for key in workload.laid_out}
        self._made: dict[tuple[Kernel, tuple[int, ...]], int] = {}
        self._values: dict[object, _Way] = {}
        self._costs: dict[int, _Way] = {}
        self._nests, roots = 0, []
        for call in (call for call in calls if all(map(workload.is_whole, call.operands))):
            kernel = call.kernel
            assert isinstance(kernel, Einsum)
            self._root = root = numbers[call.results[0].tensor]
            self._keeps_entries = not kernel.result_format.is_dense
            operands = kernel.named([numbers[read.tensor] for read in call.operands])
            best = self._value(kernel.statement, operands, kernel.result_format, "")
            self.equal.append((root, best.node))
            roots.append(root)
        self._prune(roots, len(numbers))

    def _value(
        self, statement: Statement, operands: Mapping[str, int], format: Format, rule: str
    ) -> _Way:
        operands = {name: operands[name] for name in statement.tensors}
        if (key := (statement, tuple(operands.values()), format)) not in self._values:
            nests = {
                nested(statement, order): order
                for order in self._orders(statement, operands, format)
            }
            self._nests += len(nests)
            ways = [
                way
                for nest, order in nests.items()
                for way in self._fused(statement, nest, order, operands, format, rule)
            ]
            for nest, part in inner_sums(list(nests)):
                ways += (
                    self._unfused(nest, part, operands, format) if self._nests < _MOST_NESTS else ()
                )
            ways = sorted(dict.fromkeys(ways), key=lambda way: way.steps)
            hopeful = [way for way in ways if way.hoped <= _MOST_SLOWER * ways[0].steps]
            kept = [*hopeful[:_MOST_KEPT], min(hopeful, key=lambda way: way.hoped)]
            kept += [way for way in ways if self._is_in_order(way)][:1]
            kept += self._as_product(statement, operands, ways[0].steps) if format.is_dense else ()
            self.equal += ((ways[0].node, way.node) for way in kept if way.node != ways[0].node)
            best = ways[0]._replace(hoped=min(way.hoped for way in kept))
            self._values[key] = self._costs[best.node] = best
        return self._values[key]

    def _is_in_order(self, way: _Way) -> bool:
        """A pipeline needs the result's own loops outermost, however slow that is on a host."""
        kernel = self.nodes[way.node].kernel
        assert isinstance(kernel, Einsum)
        return list(kernel.nest.loops) == by_level(kernel.nest.result, kernel.result_format)

    def _orders(
        self, statement: Statement, operands: Mapping[str, int], format: Format
    ) -> Iterator[tuple[str, ...]]:
        kept, every = by_level(statement.result, format), mentioned(statement.body)
        if len(every) <= _MOST_PERMUTED:
            yield from permutations(dict.fromkeys([*kept, *every]))
            return
        reads = accesses(statement.body)
        levels = [by_level(each, format_of(self._spec(operands, each))) for each in reads]
        for first in range(len(levels)):
            turned = [index for each in levels[first:] + levels[:first] for index in each]
            yield from (tuple(dict.fromkeys(start + turned)) for start in (kept, kept[:1], []))

    def _fused(
        self,
        statement: Statement,
        nest: Nest,
        order: Sequence[str],
        operands: Mapping[str, int],
        format: Format,
        rule: str,
    ) -> Iterator[_Way]:
        """With each compressed input laid out for these loops; and again, without empty rows."""
        for thin in (False, True):
            body, named = statement.body, dict(operands)
            for access, path in nest.paths():
                node = operands[access.tensor]
                wanted = suited(access, path, self.nodes[node].spec, thin)
                if node in self._laid_out and wanted != format_of(self.nodes[node].spec):
                    name = _fresh(access.tensor, named, statement)
                    named[name] = self._add(
                        Recode.of(wanted, self.nodes[node].spec.dtype), [node], REFORMAT
                    )
                    body = _replaced(body, access, Access(name, access.indices))
            kernel = Einsum.of(Statement(statement.result, body), format, order)
            given = [named[name] for name in kernel.statement.tensors]
            steps = kernel.work([self.nodes[each].spec for each in given]).steps + 1
            earlier = [self._costs[each] for each in given if each in self._costs]
            # Each change of format counts as a step, so that ties avoid it.
            steps += sum(self.nodes[each].rule == REFORMAT for each in given)
            yield _Way(
                self._add(kernel, given, rule or REORDER),
                steps + sum(way.steps for way in earlier),
                steps + sum(way.hoped for way in earlier),
            )

    def _unfused(
        self, statement: Statement, part: Term, operands: Mapping[str, int], format: Format
    ) -> Iterator[_Way]:
        held, rest = precomputed(statement, part, _fresh("t", operands, statement))
        if self._is_real(statement, operands) != self._is_real(Statement(held, part), operands):
            if len(accesses(rest.body)) == 1 and not any(
                isinstance(term, Map | Add) for term in subterms(rest.body)
            ):
                return  # only numbers would be left, which every order of loops takes inside
            part = Product((Number(1.0, real=True), part))  # as integers it would wrap
        for own in self._temporary_formats(Statement(held, part), operands):
            first = self._value(Statement(held, part), operands, own, PRECOMPUTE)
            yield self._value(rest, {**operands, held.tensor: first.node}, format, PRECOMPUTE)

    def _is_real(self, statement: Statement, operands: Mapping[str, int]) -> bool:
        types = (self.nodes[operands[name]].spec.dtype for name in statement.tensors)
        return statement.is_real or "float32" in types

    def _temporary_formats(
        self, statement: Statement, operands: Mapping[str, int]
    ) -> Iterator[Format]:
        """A dense one has an entry everywhere, which a compressed result would inherit."""
        specs = {name: self.nodes[operands[name]].spec for name in statement.tensors}
        sizes = index_sizes(statement, {name: spec.shape for name, spec in specs.items()})
        shape = [sizes[index] for index in statement.result.indices]
        rank, size = len(shape), math.prod(shape)
        thin = any(isinstance(spec, SparseSpec) for spec in specs.values())
        if size <= _MOST_DENSE and not (thin and self._keeps_entries):
            yield Format.dense(rank)
        if thin and rank and (self._keeps_entries or size > _SMALL):
            for axes in dict.fromkeys([tuple(range(rank)), tuple(range(rank))[::-1]]):
                rows = DENSE if rank > 1 and shape[axes[0]] <= _MOST_DENSE else COMPRESSED
                yield Format(rows + COMPRESSED * (rank - 1), axes)

    def _as_product(
        self, statement: Statement, operands: Mapping[str, int], steps: float
    ) -> list[_Way]:
        """One sum of two integer tensors that share no other index is a matrix product."""
        _, _, body = nested(
            statement, list(dict.fromkeys([*statement.result.indices, *mentioned(statement.body)]))
        )
        summed: list[str] = []
        while isinstance(body, Contraction):
            summed, body = [*summed, *body.indices], body.of
        factors = (
            [p for p in body.parts if isinstance(p, Access)] if isinstance(body, Product) else []
        )
        if len(factors) != 2 or len(accesses(body)) != 2 or len([*subterms(body)]) != 3:
            return []
        kept = statement.result.indices
        x, w = sorted(factors, key=lambda each: not kept or kept[0] not in each.indices)
        rows, cols = ([index for index in kept if index in each.indices] for each in (x, w))
        specs = [self._spec(operands, each) for each in (x, w)]
        sizes = index_sizes(statement, {k: self.nodes[n].spec.shape for k, n in operands.items()})
        m, k, n = (math.prod(sizes[index] for index in each) for each in (rows, summed, cols))
        plain = sorted(x.indices) == sorted(rows + summed) and sorted(w.indices) == sorted(
            summed + cols
        )
        takes = all(
            spec.dtype in INTEGERS
            and (operands[each.tensor] in self._laid_out or format_of(spec).is_dense)
            for each, spec in zip((x, w), specs, strict=True)
        )
        hoped = m * k * n / _ARRAY_MACS
        small = max(m * k, k * n) <= _MOST_DENSE and hoped <= _MOST_SLOWER * steps
        if not (summed and plain and takes and small and len(rows + cols) == len(kept)):
            return []
        widest = max((spec.dtype for spec in specs), key=item_bytes)
        matrices = [
            self._matrix(operands[each.tensor], [*map(each.indices.index, order)], shape, widest)
            for each, order, shape in ((x, rows + summed, (m, k)), (w, summed + cols, (k, n)))
        ]
        node = self._add(Matmul(), matrices, DENSIFY)
        node = self._add(Reshape(tuple(sizes[index] for index in rows + cols)), [node], DENSIFY)
        node = self._turned(node, [*map((rows + cols).index, kept)])
        return [_Way(node, m * k * n, hoped)]

    def _matrix(self, node: int, axes: list[int], shape: tuple[int, int], widest: str) -> int:
        spec = self.nodes[node].spec
        dtype = spec.dtype if widest in BYTES else widest
        if isinstance(spec, SparseSpec):
            node = self._add(
                Recode.of(Format(DENSE * len(axes), tuple(axes)), dtype), [node], DENSIFY
            )
        else:
            node = self._turned(node, axes)
            node = node if dtype == spec.dtype else self._add(Cast(dtype), [node], DENSIFY)
        return self._add(Reshape(shape), [node], DENSIFY)

    def _turned(self, node: int, axes: list[int]) -> int:
        return node if axes == sorted(axes) else self._add(Transpose(tuple(axes)), [node], DENSIFY)

    def _spec(self, operands: Mapping[str, int], access: Access) -> Spec:
        return self.nodes[operands[access.tensor]].spec

    def _add(self, kernel: Kernel, operands: Sequence[int], rule: str) -> int:
        if (key := (kernel, tuple(operands))) not in self._made:
            given = [self.nodes[each] for each in operands]
            [spec] = kernel.infer(*(each.spec for each in given))
            namesake = operands[0] if isinstance(kernel, Recode) else self._root
            self.nodes.append(
                Node(spec, all(each.fixed for each in given), "", *key, rule, namesake)
            )
            self._made[key] = len(self.nodes) - 1
        return self._made[key]

    def _prune(self, roots: list[int], tensors: int) -> None:
        """Drop the ways that were not kept."""
        others: dict[int, list[int]] = {}
        for one, other in self.equal:
            others.setdefault(one, []).append(other)
        needed, waiting = set(range(tensors)), [n for root in roots for n in others[root]]
        while waiting:
            if (node := waiting.pop()) not in needed:
                needed.add(node)
                waiting += (*self.nodes[node].operands, *others.get(node, ()))
        numbers = {old: new for new, old in enumerate(sorted(needed))}
        kept = (self.nodes[old] for old in numbers)
        self.nodes = [n._replace(operands=tuple(numbers[old] for old in n.operands)) for n in kept]
        self.equal = [(numbers[a], numbers[b]) for a, b in dict.fromkeys(self.equal) if a in needed]


def suited(access: Access, path: Sequence[str], spec: Spec, thin: bool) -> Format:
    """The format in which loops along that path would have it."""
    format, pattern = format_of(spec), pattern_of(spec)
    if format.is_dense or len(set(access.indices)) < len(access.indices):
        return format
    if not is_scanned(access, format, path):
        axes = sorted(format.axes, key=lambda axis: path.index(access.indices[axis]))
        # Dense last levels fill out whole fibres, which along other axes would be new entries.
        thinned = len(format.levels.rstrip(DENSE))
        fills_alike = {*axes[thinned:]} == {*format.axes[thinned:]}
        levels = format.levels if fills_alike else format.levels[:-1] + COMPRESSED
        format = Format(levels, tuple(axes))
    rows = spec.shape[format.axes[0]]
    if 2 * pattern.expected[-1] < rows and (thin or rows > _MOST_DENSE):
        return Format(COMPRESSED * len(format.axes), format.axes)
    return format


def inner_sums(nests: Sequence[Nest]) -> list[tuple[Statement, Term]]:
    """Each sum that some order leaves inside something else, with the statement around it."""
    found: dict[object, tuple[Statement, Term]] = {}
    for nest in nests:
        for part in (part for part in subterms(nest.body) if isinstance(part, Contraction)):
            if len(accesses(part)) < len(accesses(nest.body)) or _has_more(nest.body, part):
                key = frozenset(accesses(part)), frozenset(free(part))
                found.setdefault(key, (nest.statement, part))
    return list(found.values())


def precomputed(statement: Statement, part: Term, name: str) -> tuple[Access, Statement]:
    """A tensor to hold the part, and the statement that reads that in its place."""
    held = Access(name, tuple(free(part)))
    return held, Statement(statement.result, _replaced(statement.body, part, held))


def _has_more(body: Term, part: Contraction) -> bool:
    """Whether the body does more to it than to sum it."""
    while isinstance(body, Contraction) and body != part:
        body = body.of
    return body != part


def _replaced(term: Term, old: Term, new: Term) -> Term:
    return new if term == old else with_children(term, lambda child: _replaced(child, old, new))


def _fresh(stem: str, taken: Mapping[str, int], statement: Statement) -> str:
    names = (f"{stem}_{number}" for number in count(1))
    return next(name for name in names if name not in (*taken, statement.result.tensor))
