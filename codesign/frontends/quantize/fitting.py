"""Finding the requantiser that has some given thresholds.

A requantiser's thresholds are evenly spaced before they are rounded to whole sums. So fitting one
is finding a line that passes within the unit below each threshold. The room for such a line is a
concave function of its slope, which a ternary search maximises. Whatever that finds is then checked
in the requantiser's own integers, on both sides of every threshold.
"""

from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.ir.fixed_point import MAX_SCALE, rescale, scale_arrays
from codesign.ir.kernels.arithmetic import FINE_BITS, FINE_REACH

_SEARCH_STEPS = 100
_NOISE = 2.0**-20  # of a sum in float32, relative to its size


class Stairs(NamedTuple):
    """In each channel, a sum from `least` to `most` reaches `levels[i]` from `thresholds[i]` on.

    Arrays have the channels last. A threshold that all sums reach is `least`, and one that none
    does is `most + 1`.
    """

    levels: Array
    thresholds: Array
    least: Array
    most: Array

    @property
    def above(self) -> Array:
        """The greatest sums that are below each threshold, or minus infinity."""
        return np.where(self.thresholds > self.least, self.thresholds - 1, -np.inf)

    @property
    def up_to(self) -> Array:
        """The thresholds, or infinity where no sum reaches one."""
        return np.where(self.thresholds <= self.most, self.thresholds, np.inf)


class Requantiser(NamedTuple):
    """A bias, which may be a fine one, and a scale that rounds ties to even. All are by channel."""

    bias: Array
    is_fine: bool
    multiplier: Array
    shift: Array


def fitted(stairs: Stairs, *, exactly: bool) -> Requantiser | None:
    """Return a requantiser that gives those levels, or None if the thresholds are too uneven.

    Unless it is to do so `exactly`, it may differ at a sum that float32 could not tell from a tie.
    """
    halves = stairs.levels[:, None] - 0.5  # the scaled values at which the levels begin
    spacing, origin, room = _best_line(stairs, halves)
    for is_fine in (False, True):
        found, is_right = _rounded(stairs, halves, spacing, origin, is_fine)
        if is_right.all():
            return found
    reached = np.where(np.isfinite(stairs.above + stairs.up_to), abs(stairs.thresholds), 0)
    sizes = reached.max(axis=0)
    is_near = room >= -(2.0**-FINE_BITS + sizes * _NOISE)
    if exactly or not is_near.all():
        return None
    # Sums that a fine bias would saturate are so large that float32 has lost their last bit too.
    is_fine = bool(np.all(np.maximum(sizes, abs(origin)) < FINE_REACH - 1))
    found, _ = _rounded(stairs, halves, spacing, origin, is_fine)
    return found if np.all(is_fine | (abs(origin) < 2**30)) else None


def _best_line(stairs: Stairs, halves: Array) -> tuple[Array, Array, Array]:
    """Return the sums from one level to the next, the sum that scales to 0, and the spare room."""
    above, up_to = stairs.above, stairs.up_to

    def origins(spacing: Array) -> tuple[Array, Array]:
        return (above - spacing * halves).max(axis=0), (up_to - spacing * halves).min(axis=0)

    def room(spacing: Array) -> Array:
        low, high = origins(spacing)
        return np.asarray(np.minimum(high - low, 1))

    # Of lines that are equally good, this finds the one with the least spacing.
    near, far = np.full(stairs.least.shape, 2.0**-10), 2.0 * (stairs.most - stairs.least + 2)
    for _ in range(_SEARCH_STEPS):
        left, right = near + (far - near) / 3, far - (far - near) / 3
        is_further = room(left) < room(right) - 1e-12 * abs(room(right))
        near, far = np.where(is_further, left, near), np.where(is_further, far, right)
    # A channel that never leaves its level takes the usual spacing, so that all may have one scale.
    if (moves := np.isfinite(above + up_to).any(axis=0)).any():
        usual = np.sort(far[moves])[moves.sum() // 2]
        far = np.where(~moves & (room(np.full_like(far, usual)) >= room(far)), usual, far)
    low, high = origins(far)
    low, high = np.where(np.isinf(low), high - 1, low), np.where(np.isinf(high), low + 1, high)
    return far, (low + high) / 2, room(far)


def _rounded(
    stairs: Stairs, halves: Array, spacing: Array, origin: Array, is_fine: bool
) -> tuple[Requantiser, Array]:
    """Return the requantiser with a whole or a fine bias near a line, and where it is right."""
    unit = 2**FINE_BITS if is_fine else 1
    nearest = np.rint(np.clip(-origin * unit, -(2**30), 2**30))
    best, is_right = _requantiser(nearest, is_fine, spacing * unit), np.zeros(len(origin), bool)
    for bias in (nearest, nearest + 1, nearest - 1):
        # With the origin fixed, each threshold bounds the spacing from both sides.
        ends = (stairs.above + bias / unit) / halves, (stairs.up_to + bias / unit) / halves
        low = np.maximum(np.minimum(*ends).max(axis=0), 0)
        high = np.minimum(np.maximum(*ends).min(axis=0), 2 * np.maximum(low, spacing))
        for own in (spacing, (low + high) / 2):
            tried = _requantiser(bias, is_fine, own * unit)
            is_new = _agrees(stairs, tried) & ~is_right
            best = Requantiser(
                np.where(is_new, tried.bias, best.bias),
                is_fine,
                np.where(is_new, tried.multiplier, best.multiplier),
                np.where(is_new, tried.shift, best.shift),
            )
            is_right |= is_new
    return best, is_right


def _requantiser(bias: Array, is_fine: bool, spacing: Array) -> Requantiser:
    scales = 1 / np.maximum(np.nan_to_num(spacing), 2 / MAX_SCALE)
    return Requantiser(bias.astype(np.int32), is_fine, *scale_arrays(scales))


def _agrees(stairs: Stairs, found: Requantiser) -> Array:
    """Return for each channel whether a requantiser has just those thresholds."""

    def level(sums: Array) -> Array:
        if found.is_fine:
            sums = np.clip(sums, -FINE_REACH, FINE_REACH - 1) << FINE_BITS
        return rescale(sums + found.bias, found.multiplier, found.shift, "even")

    levels, thresholds = stairs.levels[:, None], stairs.thresholds
    reaches = (level(thresholds) >= levels) | (thresholds > stairs.most)
    falls_short = (level(thresholds - 1) < levels) | (thresholds <= stairs.least)
    never_wraps = np.maximum(-stairs.least, stairs.most) + abs(found.bias.astype(np.int64)) < 2**31
    return np.asarray((reaches & falls_short).all(axis=0) & (never_wraps | found.is_fine))
