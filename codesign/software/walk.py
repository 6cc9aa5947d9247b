"""A nest as C loops. A backend says how a loop opens, and may take over the innermost ones."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce

from codesign.base.arrays import Array
from codesign.software.body import Body
from codesign.software.ccode.elements import product
from codesign.software.ccode.lines import block
from codesign.software.nest import Loop, Nest, position


def least(bounds: Sequence[str]) -> str:
    return reduce(lambda a, b: f"at_most({a}, {b})", bounds)


class Walk:
    """Inside the first loop over `k`, the sums wait in `sums`. The loops over `m` and `n` in there
    are then walked again, to finish each element."""

    def __init__(self, nest: Nest) -> None:
        self.nest, self.statement, self.body = nest, nest.statement, Body(nest.statement)
        axes = [loop.axis for loop in nest.loops]
        first = axes.index("k") if "k" in axes else len(axes)
        self.outer, self.summing = nest.loops[:first], nest.loops[first:]
        self.finishing = tuple(loop for loop in self.summing if loop.axis != "k")
        self.stages = dict(nest.stages)

    def open(self, loop: Loop, outer: Sequence[Loop], inner: Iterable[str]) -> Iterator[str]:
        """The loop around `inner`."""
        name, end = loop.name, least(self.nest.bounds(loop, outer))
        return block(f"for (wide {name} = 0; {name} < {end}; {name} += {loop.step})", inner)

    def row(self, loops: Sequence[Loop]) -> str:
        first = f"batch * (wide){self.statement.batch} + " * bool(self.statement.batch)
        return first + position("m", loops)

    def before(self, loop: Loop) -> Iterable[str]:
        return ()

    def within(self, loop: Loop) -> Iterable[str]:
        return ()

    def lines(self, depth: int = 0) -> Iterator[str]:
        if depth == len(self.outer):
            yield from self.sum() if self.summing else self.element(self.outer)
            return
        loop = self.outer[depth]
        yield from self.before(loop)
        yield from self.open(loop, self.outer[:depth], self._outer_body(depth))

    def _outer_body(self, depth: int) -> Iterator[str]:
        yield from self.within(self.outer[depth])
        rest = [loop.axis for loop in self.outer[depth:]]
        if not self.summing and rest[0] == "m" and "m" not in rest[1:]:
            yield f"const wide row = {self.row(self.outer)};"
            yield from self.body.row_lines()
        yield from self.lines(depth + 1)

    def element(self, loops: Sequence[Loop], total: str = "") -> Iterator[str]:
        if total:
            yield f"const wide row = {self.row(loops)};"
        yield f"const wide col = {position('n', loops)};"
        yield from self.body.element_lines(total)

    def held(self) -> list[Loop]:
        """The loops whose trips each have a sum of their own in `sums`."""
        return list(self.finishing)

    def trips(self, loop: Loop) -> str:
        return str(self.nest.trips(loop) or f"((rows + {loop.step - 1}) / {loop.step})")

    @property
    def sums_count(self) -> int | None:
        trips = [self.nest.trips(loop) for loop in self.held()]
        return None if None in trips else math.prod(filter(None, trips))

    @property
    def own_sum(self) -> str:
        index = reduce(
            lambda at, x: f"({at}) * {self.trips(x)} + {x.name} / {x.step}", self.held(), "0"
        )
        return f"sums[{index}]"

    def clear_sums(self) -> Iterator[str]:
        yield f"{self.body.sum_type} sums[{self.sums_count}] = {{0}};"

    def sum(self) -> Iterator[str]:
        yield from self.clear_sums()
        yield from self.adding(0)
        yield from self.finished(0)

    def adding(self, depth: int) -> Iterator[str]:
        loop = self.summing[depth]
        yield from self.before(loop)
        yield from self.open_sum(loop, self.outer + self.summing[:depth], self._adding_body(depth))

    def open_sum(self, loop: Loop, outer: Sequence[Loop], inner: Iterable[str]) -> Iterator[str]:
        return self.open(loop, outer, inner)

    def _adding_body(self, depth: int) -> Iterator[str]:
        yield from self.within(self.summing[depth])
        rest = [loop.axis for loop in self.summing[depth:]]
        inner = self.adding(depth + 1) if len(rest) > 1 else self.term()
        if "x" not in self.stages and rest[0] != "n" and {*rest[1:]} <= {"n"}:
            found, inside, _ = self.body.x_term("term")
            yield f"const wide row = {self.row(self.nest.loops)};"
            yield f"const wide term = {position('k', self.summing)};"
            yield from found
            inner = block(f"if ({inside})", inner) if inside else inner
        yield from inner

    def term(self) -> Iterator[str]:
        yield f"const wide col = {position('n', self.nest.loops)};"
        yield f"{self.own_sum} += {product(*self.x(), *self.w(), self.statement.x.spec.dtype)};"

    def x(self) -> tuple[str, int]:
        """The innermost point's factor, and the zero point that is still in it."""
        assert self.statement.product is not None
        return self.body.x_term("term")[2], self.statement.product.x_zero_point

    def w(self) -> tuple[str, int]:
        assert self.statement.product is not None
        term = f"({position('k', self.summing)})"
        return self.body.w_at(term, "col"), self.statement.product.w_zero_point

    def finished(self, depth: int) -> Iterator[str]:
        opened = self.outer + self.finishing[:depth]
        if depth == len(self.finishing):
            return block("", self.element(opened, self.own_sum))
        return self.open(self.finishing[depth], opened, self.finished(depth + 1))

    def around(self, operand: str) -> tuple[tuple[Loop, ...], tuple[Loop, ...]]:
        """The loops that are open where it is staged, and those within."""
        inner = self.nest.inside(self.stages[operand])
        return self.nest.loops[: len(self.nest.loops) - len(inner)], inner


def linked(sources: Iterable[str]) -> tuple[list[str], list[str]]:
    """Return the distinct functions, and for each source the name that its `NAME` has become."""
    names: dict[str, str] = {}
    own = [names.setdefault(source, f"nest{len(names)}") for source in sources]
    return [source.replace(" NAME", f" {name}") for source, name in names.items()], own


def constants_of(nests: Iterable[Nest], fixed: Mapping[str, Array]) -> dict[str, Array]:
    """Return the values of the fixed tensors that some nests read."""
    return {t.id: fixed[t.id] for nest in nests for t in nest.statement.inputs if t.fixed}
