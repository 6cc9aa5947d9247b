"""Exact spellings of some operations on bytes, in kernels that atoms have."""

import numpy as np

from codesign.ir.draft import Draft
from codesign.ir.dtypes import limits
from codesign.ir.fixed_point import scale_parts
from codesign.ir.kernels.quantized import HEADROOM_BITS, TABLE_ENTRIES, Lookup, ScaledAdd


def complemented(draft: Draft, x: str, zero_point: int = 0) -> tuple[str, int]:
    """Return `x` with its bits inverted, and the zero point at which that stands for `-x`."""
    every = np.arange(TABLE_ENTRIES).astype(draft.specs[x].dtype)
    result = draft.op(Lookup(), x, draft.constant(~every))
    return result, sum(limits(draft.specs[x].dtype)) - zero_point


def exact_sum(draft: Draft, x: str, y: str, zero_point: int) -> str:
    """Return the saturated sum of two tensors that have its scale and its zero point."""
    low, high = limits(draft.specs[x].dtype)
    kernel = ScaledAdd(
        x_scale=scale_parts(1 / 2),
        y_scale=scale_parts(1 / 2),
        scale=scale_parts(2 / 2**HEADROOM_BITS),
        x_zero_point=zero_point,
        y_zero_point=zero_point,
        zero_point=zero_point,
        low=low,
        high=high,
    )
    return draft.op(kernel, x, y)
