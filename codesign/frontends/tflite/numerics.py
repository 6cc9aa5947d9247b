"""The fixed-point scales under which our kernels give LiteRT's reference results."""

import numpy as np

from codesign.base.arrays import Array
from codesign.ir.fixed_point import MAX_SHIFT, MULTIPLIER_BITS, rescale, scale_arrays, scale_parts
from codesign.ir.kernels.base import require

# Further from its zero point than this, every 8-bit result saturates.
_REACH = 256


def round_away(values: Array) -> Array:
    wide = values.astype(np.float64)
    whole = np.trunc(wide)
    return np.asarray(whole + np.sign(wide) * (abs(wide - whole) >= 0.5))


def mean_scale(ratio: float, count: int) -> tuple[Array, Array]:
    """Return `ratio / count` in fixed point. The multiplier is divided, and rounded down."""
    multiplier, shift = scale_parts(ratio)
    extra = min(count.bit_length() - 1, 32, MAX_SHIFT - shift)
    return np.array((multiplier << extra) // count, np.int32), np.array(shift + extra, np.int32)


def matching_float64(scales: Array) -> tuple[Array, Array, bool]:
    """Return multipliers and shifts that round each sum to the 8-bit result that `scales` would.

    LiteRT's fully connected kernel multiplies by a float64. The nearest 31-bit multiplier can
    fall on the wrong side of a tie (3 x 1/6), and then its neighbour is the one that agrees.
    The last result says whether every channel has one that does.
    """
    multiplier, shift = (part.reshape(-1, 1) for part in scale_arrays(scales))
    real = scales.reshape(-1, 1)
    steps = np.floor((np.arange(_REACH) + 0.5) / np.maximum(real, 2.0**-40))
    sums = np.clip(np.hstack([steps - 1, steps, steps + 1]), 0, 2**31 - 1)
    wanted = np.minimum(round_away(sums * real), _REACH)
    candidates = np.clip(multiplier + np.array([0, 1, -1]), 0, 2**MULTIPLIER_BITS - 1)
    misses = [
        (np.minimum(rescale(sums, candidate[:, None], shift, "away"), _REACH) != wanted).sum(axis=1)
        for candidate in candidates.T
    ]
    best = candidates[np.arange(len(real)), np.argmin(misses, axis=0)]
    exact = not np.min(misses, axis=0).any()
    return best.astype(np.int32).reshape(scales.shape), shift.reshape(scales.shape), exact


def short_scales(scales: Array) -> tuple[Array, Array]:
    """Return each scale with a 15-bit multiplier, which is what LiteRT gives 64-bit sums."""
    multiplier, shift = scale_arrays(scales)
    require(bool(np.all(shift > 23)), "its output's scale is too fine for its input's")
    rounded = np.minimum((multiplier.astype(np.int64) + 2**15) >> 16, 2**15 - 1)
    return np.asarray(rounded, np.int32), np.asarray(shift - 16, np.int32)


def scaled(values: Array, scale: Array | float) -> Array:
    """Return integers times a real scale, rounded twice as most of LiteRT's kernels do."""
    return rescale(values, *scale_arrays(np.asarray(scale)), "double")
