"""Whether boxes overlap, and whether they cover another, exactly.

isl decides, but takes quadratic time in the number of boxes. So they are first parted into groups
that cannot meet, which for a grid leaves it nothing to do.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from codesign.ir.geometry import Range

_FEW = 8


class Overlap(NamedTuple):
    first: int
    second: int
    shared: Range


def find_overlap(boxes: Sequence[Range]) -> Overlap | None:
    groups = [[i for i, box in enumerate(boxes) if box.size]]
    while groups:
        if len(group := groups.pop()) < 2:
            continue
        if parts := _parted(boxes, group):
            groups += parts
        elif found := _overlap_among(boxes, sorted(group)):
            return found
    return None


def find_gap(whole: Range, boxes: Sequence[Range]) -> tuple[int, ...] | None:
    """A point of `whole` that none of `boxes` has. They lie within it, and do not overlap."""
    if sum(box.size for box in boxes) == whole.size:
        return None
    while len(boxes) > _FEW and whole.size > 1:
        axis = whole.shape.index(max(whole.shape))
        low, high = whole.start[axis], whole.end[axis]
        for half in (
            whole.along(axis, *ends)
            for ends in ((low, (low + high) // 2), ((low + high) // 2, high))
        ):
            within = [part for box in boxes if (part := box.clipped(half)).size]
            if sum(part.size for part in within) < half.size:
                break
        whole, boxes = half, within
    rest = _as_set(whole)
    for box in boxes:
        rest = rest.subtract(_as_set(box))
    return _first_point(rest, whole.rank)


def _parted(boxes: Sequence[Range], group: list[int]) -> list[list[int]] | None:
    """Smaller groups, such that any two boxes that meet are together in one."""
    best: list[list[int]] = [group]
    for axis in range(boxes[group[0]].rank):
        ordered = sorted(group, key=lambda i: boxes[i].start[axis])
        runs, reach = [[ordered[0]]], boxes[ordered[0]].end[axis]
        for i in ordered[1:]:
            if boxes[i].start[axis] >= reach:
                runs.append([])
            runs[-1].append(i)
            reach = max(reach, boxes[i].end[axis])
        if 2 * _largest(runs) <= len(group):
            return runs
        # A box that lies across the middle goes to both sides.
        middle = boxes[ordered[len(ordered) // 2]].start[axis]
        below = [i for i in ordered if boxes[i].start[axis] < middle]
        above = [i for i in ordered if boxes[i].end[axis] > middle]
        halves = [[below, above]] * (
            len(group) > _FEW and 4 * (len(below) + len(above)) <= 5 * len(group)
        )
        best = min(best, runs, *halves, key=_largest)
    return best if _largest(best) < len(group) else None


def _largest(groups: list[list[int]]) -> int:
    return max(map(len, groups))


def _overlap_among(boxes: Sequence[Range], group: list[int]) -> Overlap | None:
    sets = [_as_set(boxes[i]) for i in group]
    for later, second in enumerate(group):
        for earlier, first in enumerate(group[:later]):
            if not sets[earlier].is_disjoint(sets[later]):
                return Overlap(first, second, boxes[first].clipped(boxes[second]))
    return None


def _as_set(box: Range) -> Any:
    import islpy

    bounds = (f"{a} <= i{n} < {b}" for n, (a, b) in enumerate(zip(box.start, box.end, strict=True)))
    axes = ", ".join(f"i{n}" for n in range(box.rank))
    return islpy.Set(f"{{ [{axes}] : {' and '.join(bounds) or 'true'} }}")


def _first_point(points: Any, rank: int) -> tuple[int, ...]:
    import islpy

    first = points.lexmin().sample_point()
    return tuple(int(str(first.get_coordinate_val(islpy.dim_type.set, n))) for n in range(rank))
