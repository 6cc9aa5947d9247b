"""What a statement means, by joining tables of entries in NumPy. It knows no loop and no stream.

A product has an entry where all its factors have one, and a sum where any term has.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.ir.sparse.convert import stored
from codesign.ir.sparse.tensor import Format, Sparse, distinct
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
)

_ROWS_AT_ONCE, MAX_ROWS = 2**22, 2**26

FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "negate": np.negative,
    "abs": np.abs,
    "relu": lambda x: np.maximum(x, 0),
    "sqrt": np.sqrt,
    "tanh": np.tanh,
    "exp": np.exp,
    "log": np.log,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


class _Rows(NamedTuple):
    """Each extends the row `origin` of an earlier table."""

    origin: Array
    at: dict[str, Array]
    values: Array

    def taken(self, rows: Array) -> "_Rows":
        return _Rows(self.origin[rows], {k: a[rows] for k, a in self.at.items()}, self.values[rows])


class _TooMany(Exception):
    """A table would be too large."""


def evaluate(
    statement: Statement,
    tensors: Mapping[str, Any],
    sizes: Mapping[str, int],
    dtype: str,
    format: Format,
) -> Any:
    body, indices = statement.body, statement.result.indices
    # The result is the sum of its parts along this index, so that no table need hold them all.
    cut = next(iter(indices or (body.indices if isinstance(body, Contraction) else ())), "")
    listed = cache(lambda name: tensors[name].pattern.coordinates())

    def parts(window: range) -> Iterator[_Rows]:
        most = _ROWS_AT_ONCE if len(window) > 1 else MAX_ROWS
        joiner = _Joiner(tensors, listed, sizes, dtype, {cut: window}, most)
        try:
            with np.errstate(all="ignore"):
                rows = joiner.extend(body, {}, 1)
        except _TooMany:
            if len(window) == 1:
                raise InputError(
                    f"a row of {statement.result} has over {MAX_ROWS:,} terms, the limit in NumPy"
                ) from None
            yield from parts(window[: len(window) // 2])
            yield from parts(window[len(window) // 2 :])
        else:
            yield rows

    whole = _stacked(list(parts(range(sizes.get(cut, 1)))), indices)
    shape = tuple(sizes[index] for index in indices)
    return stored(shape, format, [whole.at[index] for index in indices], whole.values)


@dataclass(frozen=True)
class _Joiner:
    """It joins tables of at most `most` rows, taking each index in `windows` only within that."""

    tensors: Mapping[str, Any]
    listed: Callable[[str], list[Array]]  # the coordinates of a compressed tensor's entries
    sizes: Mapping[str, int]
    dtype: str
    windows: Mapping[str, range]
    most: int

    def extend(self, term: Term, at: dict[str, Array], count: int) -> _Rows:
        """The entries of `term` that agree with each of `count` points."""
        points = _Rows(np.arange(count), at, np.zeros(count, self.dtype))
        if isinstance(term, Number):
            return points._replace(values=np.full(count, term.value, self.dtype))
        if isinstance(term, Access):
            return self._access(term, points)
        if isinstance(term, Product):
            return self._product(list(term.parts), points)
        new = [index for index in free(term) if index not in at]
        if isinstance(term, Add):
            tables = [self._crossed(self.extend(each, at, count), new) for each in term.parts]
        else:
            tables = [self.extend(term.of, at, count)]
        if isinstance(term, Map) and term.fills:
            tables.append(self._crossed(points, new))
        rows = self._summed(_stacked(tables, [*at, *new]), new, count)
        if isinstance(term, Map):
            return rows._replace(values=FUNCTIONS[term.function](rows.values))
        return rows

    def _product(self, factors: list[Term], points: _Rows) -> _Rows:
        def growth(factor: Term) -> tuple[bool, int]:
            unbound = len(set(free(factor)) - rows.at.keys())
            thin = any(isinstance(self.tensors[each.tensor], Sparse) for each in accesses(factor))
            fills = isinstance(factor, Map) and factor.fills
            return bool(unbound) and (fills or not thin), unbound

        rows = points._replace(values=points.values + 1)
        while factors:
            factors.remove(factor := min(factors, key=growth))
            more = self.extend(factor, rows.at, len(rows.origin))
            rows = _Rows(rows.origin[more.origin], more.at, rows.values[more.origin] * more.values)
        return rows

    def _access(self, access: Access, points: _Rows) -> _Rows:
        tensor = self.tensors[access.tensor]
        if not isinstance(tensor, Sparse):
            rows = self._crossed(points, free(access))
            values = np.asarray(tensor)[tuple(rows.at[index] for index in access.indices)]
            return rows._replace(
                values=np.broadcast_to(values.astype(self.dtype), rows.origin.shape)
            )
        own, kept = dict[str, Array](), np.ones(len(tensor.values), bool)
        for index, column in zip(access.indices, self.listed(access.tensor), strict=True):
            kept &= own.setdefault(index, column) == column
            if window := self.windows.get(index):
                kept &= (window.start <= column) & (column < window.stop)
        chosen, count = np.flatnonzero(kept), len(points.origin)
        shared = [index for index in own if index in points.at]
        columns = [np.concatenate([points.at[index], own[index][chosen]]) for index in shared]
        keys = _keys(np.zeros(count + len(chosen), np.int64), 1, columns, self._sized(shared))
        order = np.argsort(keys[count:], kind="stable")
        ranked = keys[count:][order]
        first, end = (np.searchsorted(ranked, keys[:count], side) for side in ("left", "right"))
        self._allow(int((end - first).sum()))
        origin, within = spread(end - first)
        matches, rows = chosen[order[first[origin] + within]], points.taken(origin)
        new = {index: column[matches] for index, column in own.items() if index not in shared}
        return _Rows(origin, rows.at | new, tensor.values[matches].astype(self.dtype))

    def _crossed(self, rows: _Rows, indices: Sequence[str]) -> _Rows:
        """With every coordinate of those that they lack."""
        for index in (index for index in indices if index not in rows.at):
            span, count = self.windows.get(index, range(self.sizes[index])), len(rows.origin)
            self._allow(count * len(span))
            origin, within = spread(np.full(count, len(span)))
            rows = rows.taken(origin)
            rows.at[index] = within + span.start
        return rows

    def _summed(self, rows: _Rows, new: Sequence[str], count: int) -> _Rows:
        keys = _keys(rows.origin, count, [rows.at[index] for index in new], self._sized(new))
        firsts, ranks = distinct(keys)
        totals = np.zeros(len(firsts), np.float64 if self.dtype == "float32" else self.dtype)
        np.add.at(totals, ranks, rows.values.astype(totals.dtype))
        return rows.taken(firsts)._replace(values=totals.astype(self.dtype))

    def _sized(self, indices: Sequence[str]) -> list[int]:
        return [self.sizes[index] for index in indices]

    def _allow(self, rows: int) -> None:
        if rows > self.most:
            raise _TooMany


def spread(counts: Array) -> tuple[Array, Array]:
    """For so many children of each parent: every child's parent, and its place among those."""
    parents = np.repeat(np.arange(len(counts)), counts)
    return parents, np.arange(len(parents)) - (np.cumsum(counts) - counts)[parents]


def _keys(keys: Array, span: int, columns: Sequence[Array], sizes: Sequence[int]) -> Array:
    """One number for each row, equal only for equal rows."""
    for column, size in zip(columns, sizes, strict=True):
        if span * size >= 2**63:
            keys, span = distinct(keys)[1], len(keys)
        keys, span = keys * size + column, span * size
    return keys


def _stacked(tables: Sequence[_Rows], indices: Sequence[str]) -> _Rows:
    return _Rows(
        np.concatenate([each.origin for each in tables]),
        {index: np.concatenate([each.at[index] for each in tables]) for index in indices},
        np.concatenate([each.values for each in tables]),
    )
