"""The bits that a requantiser needs, against saturating the sums by brute force."""

from collections import Counter

import numpy as np

from codesign.hardware.describe import describe
from codesign.hardware.sums import scaled_bits_needed
from codesign.ir.dtypes import Spec
from codesign.ir.fixed_point import rescale, scale_parts
from codesign.ir.kernels.arithmetic import Bias, Matmul, Requantize
from codesign.ir.kernels.fused import fuse


def test_saturating_at_the_bits_that_are_needed_changes_no_result():
    rng, seen = np.random.default_rng(0), Counter()
    for _ in range(300):
        k, (x_zero, w_zero, zero) = (
            int(2 ** rng.uniform(0, 13)),
            rng.integers(-128, 128, 3).tolist(),
        )
        weights = rng.integers(-128, 128, (k, 2), np.int8)
        bias = (rng.normal(size=2) * 2 ** rng.uniform(0, 26)).astype(np.int32)
        scale = np.array(scale_parts(2 ** rng.uniform(-22, -6)), np.int32)
        operands = [np.zeros((1, k), np.int8), weights, bias, *map(np.asarray, scale)]
        kernel = fuse([Matmul(x_zero, w_zero), Bias(), Requantize("int8", "away", zero)])
        job = describe(kernel, tuple(Spec(each.shape, each.dtype.name) for each in operands))
        bits = scaled_bits_needed(job, operands.__getitem__)
        seen[bits] += 1

        # The greatest and the least sum of each channel come from inputs at the ends of the range.
        centred = weights.astype(int) - w_zero
        x = np.where(np.hstack([centred > 0, centred < 0]), 127, -128).T
        sums, beyond = (x - x_zero) @ centred + bias, 2 ** (bits - 1)
        got, wanted = (
            np.clip(rescale(each, *scale, "away") + zero, -128, 127)
            for each in (np.clip(sums, -beyond, beyond - 1), sums)
        )
        np.testing.assert_array_equal(got, wanted)
    assert min(seen[bits] for bits in (18, 25, 32)) > 15
