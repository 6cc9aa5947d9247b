"""The loads that put a view together, against NumPy's own indexing."""

import numpy as np
import pytest

from codesign.hardware.view import Axis, Box, K, M, View, matrix
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.layout import Concat, Gather
from codesign.ir.runs import FILL, runs_of
from codesign.schedule.strips import pieces_of, row_width, strips_of
from tests.support.designs import pick
from tests.support.rearrangements import random_chain


def random_box(rng, rows, cols, grain):
    top, left = int(rng.integers(rows)), int(rng.integers(cols // grain))
    width = pick(rng, [cols // grain - left, rng.integers(cols // grain - left) + 1])
    return top, left * grain, rng.integers(rows - top) + 1, width * grain


@pytest.mark.parametrize("seed", range(10))
def test_the_pieces_of_a_box_load_each_of_its_elements_once(seed):
    rng = np.random.default_rng(seed)
    for _ in range(20):
        whole, sources, values = random_chain(rng)
        (*_, pixels, channels), word = values.shape, pick(rng, [4, 16])
        values = values.reshape(-1, pick(rng, [channels, pixels * channels]))
        rows, pitch = values.shape
        view = matrix(0, "int16", Axis.of(M, rows, pitch), Axis.of(K, pitch, 1))
        if pitch > channels and rng.random() < 0.7:
            view = View(0, "int16", (*view.axes[:1], Axis(channels, 1)), pitch)
        boxes = [random_box(rng, rows, pitch, channels if view.is_image else 1) for _ in range(4)]
        top, left, height, width = np.array(boxes).T
        strips = strips_of(whole.runs, row_width(view))
        pieces = pieces_of(strips, view, Box(top * pitch + left, height, width), word)

        loaded = [[[] for _ in range(size)] for size in height * width]
        for box, source, value, local, *transfer, beats in zip(
            *pieces[:4], *pieces.transfer, pieces.beats, strict=True
        ):
            (offset, length, count, stride, local_stride), words = transfer, 0
            for row in range(count):
                first = offset + row * stride
                words += len({byte // word for byte in range(first, first + length)})
                for at in range(0, length, 2):
                    own = None if source == FILL else sources[whole.sources[source]].ravel()
                    element = value if own is None else own[(first + at) // 2]
                    loaded[box][(local + row * local_stride + at) // 2].append(element)
            assert beats == words
        for own, (a, b, c, d) in zip(loaded, boxes, strict=True):
            assert own == values[a : a + c, b : b + d].reshape(-1, 1).tolist()


def test_usual_views_take_few_strips():
    image, repeated = Spec((1, 20, 20, 16), "int8"), np.arange(20).repeat(2)
    assert len(strips_of(runs_of(Concat(3), [image] * 3), 48).row) == 3
    upsampled = runs_of(Gather(2), [image, Spec((40,), "int32")], repeated)
    assert len(strips_of(upsampled, 16).row) == 2
