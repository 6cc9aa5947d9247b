"""Runs, against the kernels' own NumPy code."""

import numpy as np
import pytest

from codesign.ir.dtypes import Spec
from codesign.ir.kernels.layout import Concat, Gather, Pad, Transpose
from codesign.ir.runs import MAX_RUNS, runs_of
from tests.support.rearrangements import expanded, random_chain


@pytest.mark.parametrize("seed", range(10))
def test_a_chain_of_rearrangements_has_the_runs_that_numpy_gives(seed):
    rng = np.random.default_rng(seed)
    for _ in range(30):
        whole, sources, wanted = random_chain(rng)
        assert np.array_equal(expanded(whole, sources), wanted.ravel())


def test_whole_axes_make_one_run():
    image = Spec((1, 4, 5, 6), "int8")
    assert len(runs_of(Concat(1), [image, image])) == 2
    assert len(runs_of(Concat(3), [image, image])) == 2 * 4 * 5
    assert len(runs_of(Pad((0, 1, 0, 0), (0, 2, 0, 0)), [image])) == 3


def test_what_cannot_be_a_view_has_no_runs():
    assert runs_of(Transpose((1, 0)), [Spec((3, 4), "float32")]) is None
    assert runs_of(Gather(0), [Spec((3, 4), "int8"), Spec((2,), "int32")]) is None
    assert runs_of(Transpose((1, 0)), [Spec((MAX_RUNS, 2), "int8")]) is None
    assert runs_of(Transpose((1, 0)), [Spec((2**38, 2), "int8")]) is None
