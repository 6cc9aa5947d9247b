"""Overlap and coverage, against counting each point."""

import numpy as np
import pytest

from codesign.ir.cover import find_gap, find_overlap
from codesign.ir.geometry import Range


def tiling(rng, whole, depth):
    """Cuts straight through, and pinwheels, which no such cut parts."""
    wide = [axis for axis, size in enumerate(whole.shape) if size > 2]
    if not wide or not depth:
        return [whole]
    cuts = [
        sorted(rng.choice(range(whole.start[a] + 1, whole.end[a]), 2, False).tolist()) for a in wide
    ]
    x, (x1, x2), x0, x3 = wide[0], cuts[0], whole.start[wide[0]], whole.end[wide[0]]
    pieces = [whole.along(x, x0, x1), whole.along(x, x1, x3)]
    if len(wide) > 1 and rng.random() < 0.7:
        y, (y1, y2), y0, y3 = wide[-1], cuts[-1], whole.start[wide[-1]], whole.end[wide[-1]]
        ends = (
            (x0, x2, y0, y1),
            (x2, x3, y0, y2),
            (x1, x3, y2, y3),
            (x0, x1, y1, y3),
            (x1, x2, y1, y2),
        )
        pieces = [whole.along(x, a, b).along(y, c, d) for a, b, c, d in ends]
    return [box for piece in pieces for box in tiling(rng, piece, depth - 1)]


def counts(whole, boxes):
    total = np.zeros(whole.shape, int)
    for box in boxes:
        total[box.slices(whole)] += 1
    return total


@pytest.mark.parametrize("seed", range(60))
def test_overlaps_and_gaps_are_exact(seed):
    rng = np.random.default_rng(seed)
    start = rng.integers(-30, 5, 1 + seed % 3)
    whole = Range(tuple(start.tolist()), tuple((start + rng.integers(8, 40, len(start))).tolist()))
    boxes = tiling(rng, whole, 4)
    rng.shuffle(boxes)
    assert find_overlap(boxes) is None and find_gap(whole, boxes) is None

    lost = boxes.pop()
    point = find_gap(whole, boxes)
    assert lost.contains(Range(point, tuple(at + 1 for at in point)))

    step = rng.integers(-1, 2, whole.rank)
    boxes.append(Range(*(tuple((end + step).tolist()) for end in lost)).clipped(whole))
    found = find_overlap(boxes)
    assert bool(found) == (counts(whole, boxes).max() > 1)
    if found:
        assert found.first != found.second and found.shared.size
        assert all(boxes[position].contains(found.shared) for position in found[:2])


def test_scalars_empty_boxes_and_huge_coordinates():
    assert find_overlap([Range((), ())] * 2)[:2] == (0, 1)
    assert find_gap(Range((), ()), []) == ()
    assert find_overlap([Range((0,), (4,)), Range((2,), (2,))]) is None
    assert find_gap(Range((-(2**63),), (2**63,)), [Range((-(2**63),), (2**63 - 1,))]) == (
        2**63 - 1,
    )
