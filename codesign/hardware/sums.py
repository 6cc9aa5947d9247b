"""How many bits of a product's sums its requantisers must multiply.

A requantiser that takes no more than a DSP block's wider input needs two blocks and not four. It
saturates at any larger sum. That is exact for a channel whose scale takes such a sum past every
byte anyway, and for one whose weights and bias cannot reach such a sum.
"""

from collections.abc import Callable

import numpy as np

from codesign.base.arrays import Array
from codesign.hardware.job import Job
from codesign.ir.dtypes import limits

SCALED_BITS = 18, 25, 32  # the wider inputs of the families' DSP blocks, and a whole sum
_BYTE_VALUES = 256


def scaled_bits_needed(job: Job, value_of: Callable[[int], Array | None]) -> int:
    """Return the fewest `SCALED_BITS` that give the job's exact results.

    `value_of` gives the operand at a position, or None if that is not known before a run.
    """
    if not (job.weights and job.is_narrow) or job.epilogue.fine_bias:
        return 32
    if (position := job.epilogue.scale) is None:
        return min(SCALED_BITS)
    multiplier, shift = value_of(position), value_of(position + 1)
    if multiplier is None or shift is None:
        return 32
    scale = np.ldexp(multiplier.astype(float), -shift.astype(np.int32)).ravel()
    largest = _largest_sums(job, value_of)
    for bits in SCALED_BITS[:-1]:
        beyond = 2.0 ** (bits - 1)
        if np.all((scale * beyond >= _BYTE_VALUES) | (largest < beyond)):
            return bits
    return 32


def _largest_sums(job: Job, value_of: Callable[[int], Array | None]) -> Array:
    """Return the greatest magnitude that each channel's sum can have, with its bias."""
    assert job.weights is not None
    weights = value_of(job.weights.position)
    bias = np.zeros(1) if job.epilogue.bias is None else value_of(job.epilogue.bias)
    if weights is None or bias is None or job.batches > 1:
        return np.array(np.inf)
    centred = weights.reshape(-1, job.n).astype(np.int16) - np.int16(job.weights.zero_point)
    above = np.maximum(centred, 0).sum(axis=0, dtype=np.int64)
    below = centred.sum(axis=0, dtype=np.int64) - above
    low, high = (each - job.x.zero_point for each in limits(job.x.dtype))
    ends = np.array([above * high + below * low, above * low + below * high])
    return np.asarray(abs(ends + bias.ravel()).max(axis=0))
