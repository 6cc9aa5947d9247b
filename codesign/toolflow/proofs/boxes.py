"""The rules on iteration spaces: both sides have each point just once, for all sizes."""

from collections.abc import Iterable
from typing import NamedTuple

import z3

from codesign.rewrites.rule import Rule
from codesign.toolflow.proofs.egglog import Read, Tree, equal, scalar
from codesign.toolflow.proofs.obligation import Formula, prove

_AXES = '"m"', '"k"', '"n"'
_Point = list[Formula]


class _Space(NamedTuple):
    family: Formula
    extents: list[Formula]
    times: Formula  # that it has the point
    sound: list[Formula]


def _space(term: Tree, point: _Point, rule: Read) -> _Space:
    head, *parts = term
    if head in ("Box", "Exact"):
        family, *extents = map(scalar, parts)
        inside = (z3.And(at >= 0, at < size) for at, size in zip(point, extents, strict=True))
        sound = [size >= 1 for size in extents]
        return _Space(family, extents, z3.If(z3.And(*inside), 1, 0), sound)
    if head == "Single":
        return _space(parts[0], point, rule)
    if head == "Invoke":
        _, site, family, most, k, n = rule.fact("datapath")
        tile = _space(("Box", family, parts[1], k, n), point, rule)
        sound = [scalar(parts[0]) == scalar(site), scalar(parts[1]) <= scalar(most)]
        return tile._replace(sound=tile.sound + sound)
    axis, count = _AXES.index(parts[0]), scalar(parts[1])

    def along(values: list[Formula], value: Formula) -> list[Formula]:
        return [*values[:axis], value, *values[axis + 1 :]]

    first = _space(parts[2], point, rule)
    if head == "Pad":  # the points from `count` on are padding, which counts for nothing
        times = z3.If(point[axis] < count, first.times, 0)
        sound = [count >= 1, count <= first.extents[axis]]
        return _Space(first.family, along(first.extents, count), times, first.sound + sound)
    size, at = first.extents[axis], point[axis]
    piece = _space(parts[2], along(point, at % size), rule)
    tail = _space(parts[3], along(point, at - count * size), rule)
    times = z3.If(z3.And(at >= 0, at / size < count), piece.times, 0) + tail.times
    alike = equal([first.family, *along(first.extents, 0)], [tail.family, *along(tail.extents, 0)])
    extents = along(first.extents, count * size + tail.extents[axis])
    return _Space(first.family, extents, times, [*first.sound, *tail.sound, count >= 1, alike])


def same_points(rule: Rule) -> None:
    read, point = Read(rule), list(z3.Ints("row term col"))
    left, right = _space(read.matched, point, read), _space(read.result, point, read)
    known = [scalar(size) >= 1 for _, _, size in read.facts("cut")]
    known += [scalar(most) < scalar(size) for *_, most, size in read.facts("pad-to")]
    alike = equal([left.family, *left.extents], [right.family, *right.extents])
    claims = {
        "its pieces fit together, and none is empty": z3.And(*right.sound),
        "both sides have the same extents": alike,
        "both sides have a point equally often": left.times == right.times,
    }
    prove([*left.sound, *known, *read.guards], claims)


def same_kernel_in_blocks(rule: Rule) -> None:
    read = Read(rule)
    _, core, chain, *_ = read.fact("stageable")
    same = _same((core, chain), read.result[2:])
    prove(read.guards, {"it stages the kernel that it matched": same})


def same_window_as_box(rule: Rule) -> None:
    read = Read(rule)
    (_, tensor, listing, window, _, *sizes), listed = read.fact("window-op"), read.fact("listed")
    _, (_, (_, _, *extents), (_, own)), operands = read.result
    given = *sizes, window, listing, listed[1], tensor
    made = *extents, own, listed[0], operands, read.matched[1]
    prove(read.guards, {"the box is the window's": _same(given, made)})


def same_fact(rule: Rule, matched: str, recorded: str) -> None:
    """Prove that the fact which the rule records has the arguments of the one that it matched."""
    read = Read(rule)
    [record] = (tree[1:] for tree in read.records if tree[0] == recorded)
    made = (part[1] if isinstance(part, tuple) else part for part in record)
    prove(read.guards, {"it records what it matched": _same(read.fact(matched), made)})


def _same(ones: Iterable[Tree], others: Iterable[Tree]) -> Formula:
    return equal(map(scalar, ones), map(scalar, others))
