"""The loops that C and CUDA C spell for a split nest reach each point just once, by isl."""

from collections.abc import Iterator
from itertools import permutations, product
from types import SimpleNamespace
from typing import Any

import islpy

from codesign.software.nest import ROWS, Loop, Nest, position
from codesign.toolflow.proofs.obligation import BOUNDED, Obligation, Refuted

_EXTENTS, _SIZES = range(1, 13), range(1, 6)


def _nests(extent: int, limit: Any) -> Iterator[Nest]:
    """Of one axis, since no loop's bound names a loop over another."""
    statement: Any = SimpleNamespace(m=extent)
    for size in _SIZES:
        yield (once := Nest(statement, (Loop("m"),), (("m", limit),)).split("m", size))
        yield from (once.split(loop.name, again) for loop, again in product(once.loops, _SIZES))


def _reaches_each_once(nest: Nest, loops: tuple[Loop, ...], extent: int) -> None:
    """For any number of samples."""
    context = f"[samples, {ROWS}] -> "
    sized = f"samples >= 1 and {ROWS} = {extent} samples"
    facts = [sized]
    for depth, loop in enumerate(loops):
        facts += [f"{loop.name} >= 0 and {loop.name} mod {loop.step} = 0"]
        facts += (f"{loop.name} < {bound}" for bound in nest.bounds(loop, loops[:depth]))
    names = ", ".join(loop.name for loop in loops)
    point, limits = position("m", loops), " and ".join(facts)
    trips = islpy.Map(f"{context}{{ [{names}] -> [{point}] : {limits} }}")
    meant = islpy.Set(f"{context}{{ [m] : {sized} and 0 <= m < {nest.extent('m')} }}")
    where = f"{names}, with steps {[loop.step for loop in loops]} and {extent} rows a sample"
    for words, points in (
        ("miss", meant.subtract(trips.range())),
        ("pass the end to", trips.range().subtract(meant)),
    ):
        if not points.is_empty():
            raise Refuted(f"the loops {where}, {words} {points.sample_point()}")
    if not trips.is_injective():
        raise Refuted(f"the loops {where}, reach a point twice")


def _splits() -> None:
    seen = set()
    for extent in _EXTENTS:
        for nest in (*_nests(extent, extent), *_nests(extent, ROWS)):
            for loops in permutations(nest.loops):
                bounds = [nest.bounds(loop, loops[:at]) for at, loop in enumerate(loops)]
                if (key := repr((extent, nest.limits[0], loops, bounds))) not in seen:
                    seen.add(key)
                    _reaches_each_once(nest, loops, extent)


def split_obligation() -> Obligation:
    claim = (
        "split loops, in any order, reach each point once; for any number of samples, "
        f"extents up to {_EXTENTS[-1]} and two splits of up to {_SIZES[-1]}"
    )
    return Obligation("loops/split", claim, _splits, BOUNDED)
