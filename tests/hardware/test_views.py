"""Views, against the elements that NumPy's own indexing gives for each point of the loops."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from codesign.hardware.describe import describe
from codesign.hardware.view import Axis, K, M, matrix
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.arithmetic import Matmul
from codesign.ir.kernels.layout import Transpose
from codesign.ir.kernels.windows import Conv


def numbered(*shape):
    return np.arange(np.prod(shape)).reshape(shape)


def convolution(rng):
    """Each case gives a view, and for each of the job's rows the elements that it reads."""
    taps, strides, dilations = (tuple(rng.integers(1, 4, 2).tolist()) for _ in range(3))
    top, bottom, left, right = padding = tuple(rng.integers(0, 3, 4).tolist())
    x = numbered(2, *rng.integers(7, 10, 2), rng.integers(1, 4))
    kernel = Conv(strides=strides, dilations=dilations, padding=padding)
    job = describe(kernel, (Spec(x.shape, "int8"), Spec((*taps, x.shape[-1], 2), "int8")))
    padded = np.pad(x, [(0, 0), (top, bottom), (left, right), (0, 0)], constant_values=-1)
    spans = [(count - 1) * gap + 1 for count, gap in zip(taps, dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, axis=(1, 2))
    read = windows[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]]
    return job.x, read.reshape(job.m, -1)


def swap(rng):
    x = numbered(*rng.integers(2, 5, 4))
    job = describe(Transpose((0, 2, 1, 3)), (Spec(x.shape, "int8"),))
    return job.x, x.swapaxes(1, 2).reshape(job.m, -1)


def batched_weights(rng):
    batches, m, k, n = rng.integers(2, 5, 4).tolist()
    job = describe(Matmul(), (Spec((batches, m, k), "int8"), Spec((batches, k, n), "int8")))
    return job.weights, numbered(batches, k * n).repeat(m, axis=0)


def sliced(rng):
    (top, left), (rows, cols), x = rng.integers(4, size=2), rng.integers(1, 6, 2), numbered(9, 9)
    view = matrix(0, "int8", Axis.of(M, rows, 9), Axis.of(K, cols, 1))
    return replace(view, pitch=9, offset=x[top, left]), x[top:, left:][:rows, :cols]


def broadcast(rng):
    rows, cols = rng.integers(1, 6, 2)
    view = matrix(0, "int8", Axis.of(M, rows, 0), Axis.of(K, cols, 1))
    return view, np.broadcast_to(numbered(cols), (rows, cols))


@pytest.mark.parametrize(
    ("draw", "seed"),
    list(product([convolution, swap, batched_weights, sliced, broadcast], range(8))),
)
def test_a_blocks_box_holds_all_that_it_reads(draw, seed):
    view, read = draw(np.random.default_rng(seed))
    whole, tried = 10**6, 0
    for size in range(1, len(read) + 1):
        if not all(axis.suits((size, whole, whole)) for axis in view.axes):
            continue
        most_rows, most_cols = view.largest_box((size, whole, whole))
        for start in range(0, len(read), size):
            block = read[start : start + size]
            first, rows, cols = view.box((start, 0, 0), (len(block), whole, whole))
            box = first + np.arange(rows)[:, None] * view.pitch + np.arange(cols)
            assert {*block.ravel()} - {-1} <= {*box.ravel()}
            assert rows <= most_rows and cols <= most_cols
            if not view.is_image:  # a window may skip some of its box
                assert box.size == len(np.unique(block))
            tried += 1
    assert tried >= len(read)


def test_bytes_follow_the_width_in_bits():
    views = [
        matrix(0, dtype, Axis.of(M, 1, 5), Axis.of(K, 5, 1)) for dtype in ("int8", "int16", "int32")
    ]
    assert [view.bytes(5) for view in views] == [5, 10, 20]
