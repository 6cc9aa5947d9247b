"""The loops around one statement. Each change gives a new nest."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from codesign.base.errors import InputError, check_choice
from codesign.base.numbers import ceil_div
from codesign.base.table import brief
from codesign.ir.kernels.base import require
from codesign.software.statements import Statement

UNROLLED, VECTOR = "unrolled", "vector"
BLOCKS, WARPS, THREADS = BINDINGS = ("blocks", "warps", "threads")
ROWS = "rows"  # how many there are in all samples, which is known only when it runs
MAX_LOOPS = 24

Size: TypeAlias = int | str


class Loop(NamedTuple):
    """Its variable counts from 0 by `step`, and a point is the sum of an axis's variables.

    Splitting `m` gives `mo` and `mi`, so a name says which loops it came from.
    """

    name: str
    step: int = 1
    mark: str = ""

    @property
    def axis(self) -> str:
        return self.name[0]


@dataclass(frozen=True)
class Nest:
    """`loops` go from the outermost in. The variables whose names start with one of `limits` add
    up to less than that. `stages` names the loop in which `x` or `w` is copied to local memory."""

    statement: Statement
    loops: tuple[Loop, ...]
    limits: tuple[tuple[str, Size], ...]
    stages: tuple[tuple[str, str], ...] = ()

    @classmethod
    def plain(cls, statement: Statement) -> "Nest":
        extents = [("m", statement.batch or ROWS), ("n", statement.n)]
        extents += [("k", statement.k)] * bool(statement.product)
        return cls(statement, tuple(Loop(axis) for axis, _ in extents), tuple(extents))

    def around(self, statement: Statement) -> "Nest":
        """The same loops around another statement, if that has the same axes."""
        plain = Nest.plain(statement)
        alike = plain.limits == Nest.plain(self.statement).limits
        return replace(self, statement=statement) if alike else plain

    def loop(self, name: str) -> Loop:
        check_choice("loop", name, named := {loop.name: loop for loop in self.loops})
        return named[name]

    def inside(self, name: str) -> tuple[Loop, ...]:
        return self.loops[self.loops.index(self.loop(name)) + 1 :]

    def extent(self, axis: str) -> Size:
        return dict(self.limits)[axis]

    def split(self, name: str, size: int) -> "Nest":
        loop = self.loop(name)
        size = size.item() if isinstance(size, np.integer) else size
        sized = type(size) is int and 1 <= size * loop.step <= 2**40
        require(sized, f"a split's size must be a whole number from 1, not {brief(size)}")
        require(not loop.mark, f"{name} is marked {loop.mark} already; split a loop first")
        require(len(self.loops) < MAX_LOOPS, f"a nest has at most {MAX_LOOPS} loops")
        halves = Loop(f"{name}o", loop.step * size), Loop(f"{name}i", loop.step)
        return replace(
            self,
            loops=tuple(each for old in self.loops for each in (halves if old is loop else [old])),
            limits=(*self.limits, (f"{name}i", loop.step * size)),
            stages=tuple((what, f"{at}i" if at == name else at) for what, at in self.stages),
        )

    def reordered(self, *names: str) -> "Nest":
        """Those loops change places among themselves."""
        moved = list(map(self.loop, names))
        require(len(set(names)) == len(names), "a loop is named twice")
        order = iter(moved)
        return replace(self, loops=tuple(next(order) if x in moved else x for x in self.loops))

    def marked(self, name: str, mark: str) -> "Nest":
        loop = self.loop(name)
        loops = tuple(x._replace(mark=mark) if x is loop else x for x in self.loops)
        return replace(self, loops=loops)

    def staged(self, operand: str, name: str) -> "Nest":
        check_choice("operand", operand, ("x", "w"))
        if not self.statement.can_stage:
            raise InputError(
                "only a product, or an ungrouped or depthwise convolution, has operands to stage"
            )
        stages = dict(self.stages) | {operand: self.loop(name).name}
        return replace(self, stages=tuple(sorted(stages.items())))

    def trips(self, loop: Loop) -> int | None:
        """The most that it makes; None if that grows with the samples."""
        own = (n for prefix, n in self.limits if loop.name.startswith(prefix))
        known = [n for n in own if isinstance(n, int)]
        return int(ceil_div(min(known), loop.step)) if known else None

    def copies(self, loop: Loop) -> int:
        """Of the innermost body, if the unrolled and vector loops within were spelt out."""
        marked = (each for each in self.inside(loop.name) if each.mark in (UNROLLED, VECTOR))
        return math.prod(self.trips(each) or 1 for each in marked)

    def reach(self, axis: str, loops: Sequence[Loop], *, clipped: bool = True) -> int | None:
        """The most positions along the axis that those loops span; `clipped` as in `bounds`."""
        own = [loop for loop in loops if loop.axis == axis]
        if None in (trips := list(map(self.trips, own))):
            return None
        widest = 1 + sum((count - 1) * x.step for x, count in zip(own, trips, strict=True) if count)
        limits = ((p, n) for p, n in self.limits if clipped or p != axis)
        shared = (n for p, n in limits if all(x.name.startswith(p) for x in own))
        return min([widest, *(n for n in shared if isinstance(n, int))])

    def bounds(self, loop: Loop, outer: Sequence[Loop], *, clipped: bool = True) -> list[str]:
        """What its variable stays below, within the loops `outer`. Unless `clipped`, it may run
        past the axis's end."""
        own = [(prefix, n) for prefix, n in self.limits if loop.name.startswith(prefix)]
        tight = min((n for _, n in own if isinstance(n, int)), default=0)
        found = [str(tight)] if tight else []
        for prefix, limit in own:
            before = [each for each in outer if each.name.startswith(prefix)]
            if (clipped or prefix != loop.axis) and not self._is_slack(limit, before, loop, tight):
                found.append(" - ".join([str(limit), *(each.name for each in before)]))
        return found

    def _is_slack(self, limit: Size, before: list[Loop], loop: Loop, tight: int) -> bool:
        """Whether a loop that runs to `tight` can never pass the limit."""
        steps = (each.step for each in before if self.trips(each) != 1)
        whole = limit if isinstance(limit, int) else self.statement.m
        if tight and math.gcd(whole, *steps) % tight == 0:
            return True
        lasts = (((self.trips(each) or 0) - 1) * each.step for each in (*before, loop))
        return isinstance(limit, int) and sum(lasts) < limit

    def left(self, axis: str, name: str) -> list[str]:
        """Bounds on how much of the axis the loops inside `name` reach, in one trip of it."""
        inner = [loop for loop in self.inside(name) if loop.axis == axis]
        outer = self.loops[: self.loops.index(self.loop(name)) + 1]
        found = [str(reach)] if (reach := self.reach(axis, inner)) else []
        for prefix, limit in self.limits if inner else ():
            before = [loop.name for loop in outer if loop.name.startswith(prefix)]
            if all(loop.name.startswith(prefix) for loop in inner) and (before or limit == ROWS):
                found.append(" - ".join([str(limit), *before]))
        return found

    def lines(self) -> Iterator[str]:
        statement = self.statement
        names = ", ".join(
            o.name if o.name.isprintable() else ascii(o.name) for o in statement.all_ops
        )
        yield f"# {names}: {statement.x.spec} -> {statement.result.spec}"
        indent = ""
        if statement.batch:
            yield f"for each batch of {statement.batch} rows:"
            indent = "  "
        for depth, loop in enumerate(self.loops):
            bounds = self.bounds(loop, self.loops[:depth])
            end = f"min({', '.join(bounds)})" if len(bounds) > 1 else bounds[0]
            steps = f"0, {end}, {loop.step}" if loop.step > 1 else end
            note = f"  # {loop.mark}" if loop.mark else ""
            yield f"{indent}for {loop.name} in range({steps}):{note}"
            indent += "  "
            for operand in (operand for operand, at in self.stages if at == loop.name):
                yield f"{indent}stage {operand}"
        axes = "mnk" if statement.product else "mn"
        point = ", ".join(f"{axis}: {position(axis, self.loops)}" for axis in axes)
        yield f"{indent}{statement.kernels}[{point}]"


def position(axis: str, loops: Sequence[Loop]) -> str:
    """What those loops add to a point's coordinate."""
    return " + ".join(loop.name for loop in loops if loop.axis == axis) or "0"
