"""Which tiles of one statement need which of another's. isl derives it from what rows read.

No edge is listed: isl gives a loop over a tile's neighbours, and that is run when it is needed.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from codesign.base.numbers import ceil_div
from codesign.schedule.expressions import compiled, expression
from codesign.software.accesses import Access

Neighbours: TypeAlias = Callable[[int], list[int]]
_Scan: TypeAlias = Callable[[dict[str, int]], Iterator[int]]


class Bands(NamedTuple):
    """`rows` rows of `cols` elements, cut every `height` rows, and anew every `period`."""

    rows: int
    cols: int
    period: int
    height: int

    @property
    def per_period(self) -> int:
        return int(ceil_div(self.period, self.height))

    @property
    def total(self) -> int:
        return self.rows // self.period * self.per_period

    def rows_of(self, band: int) -> range:
        period, within = divmod(band, self.per_period)
        first = period * self.period + within * self.height
        return range(first, min(first + self.height, (period + 1) * self.period))

    def elements_of(self, band: int) -> range:
        rows = self.rows_of(band)
        return range(rows.start * self.cols, rows.stop * self.cols)

    def relation(self, unit: int) -> str:
        """From a band to its rows, or with `cols` for a unit to its elements."""
        period, height = self.period * unit, self.height * unit
        if self.period == self.rows or self.period % self.height == 0:
            return f"{{ [b] -> [r] : b = floor(r / {height}) and 0 <= r < {self.rows * unit} }}"
        facts = [
            f"b = {self.per_period} p + t and 0 <= t < {self.per_period}",
            f"0 <= r - {period} p - {height} t < {height} and r < {period} p + {period}",
            f"0 <= r < {self.rows * unit}",
        ]
        return f"{{ [b] -> [r] : exists p, t : {' and '.join(facts)} }}"


class Dependence(NamedTuple):
    needs: Neighbours  # from a band of the reader's to those of the writer's
    feeds: Neighbours


@lru_cache(maxsize=2**10)
def dependence(writer: Bands, reader: Bands, reads: frozenset[Access]) -> Dependence:
    import islpy

    isl: Any = islpy
    read, *more = (isl.Map(each.relation()) for each in reads)
    for each in more:
        read = read.union(each)
    written = isl.Map(writer.relation(writer.cols)).reverse()
    needs = isl.Map(reader.relation(1)).apply_range(read).apply_range(written).coalesce()
    return Dependence(_neighbours(needs), _neighbours(needs.reverse()))


def _neighbours(relation: Any) -> Neighbours:
    import islpy

    isl: Any = islpy
    given = isl.Map("[band] -> { [band] -> [other] }")
    others = relation.intersect(given).range().set_tuple_name("visit")
    schedule = isl.UnionMap.from_map(others.identity().reset_tuple_id(isl.dim_type.out))
    build = isl.AstBuild.from_context(isl.Set("[band] -> { : band >= 0 }"))
    scan = _scan(build.node_from_schedule_map(schedule))
    return lambda band: list(scan({"band": band}))


def _scan(node: Any) -> _Scan:
    kind = node.get_type().name.rstrip("_")
    if kind == "user":
        value = compiled(expression(node.user_get_expr().get_op_arg(1)))
        return lambda known: iter([value(known)])
    if kind == "block":
        children = node.block_get_children()
        parts = [_scan(children.get_at(i)) for i in range(children.n_ast_node())]
        return lambda known: (band for part in parts for band in part(known))
    if kind == "if":
        test, then = compiled(expression(node.if_get_cond())), _scan(node.if_get_then_node())
        if not node.if_has_else_node():
            return lambda known: then(known) if test(known) else iter(())
        other = _scan(node.if_get_else_node())
        return lambda known: then(known) if test(known) else other(known)
    name, body = node.for_get_iterator().get_id().get_name(), _scan(node.for_get_body())
    first, holds, step = (
        compiled(expression(each))
        for each in (node.for_get_init(), node.for_get_cond(), node.for_get_inc())
    )

    def loop(known: dict[str, int]) -> Iterator[int]:
        known[name] = first(known)
        while holds(known):
            yield from body(known)
            known[name] += step(known)

    return loop
