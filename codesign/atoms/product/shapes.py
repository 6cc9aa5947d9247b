"""Which shapes of array suit some products.

Every shape up to `_LONGEST_SIDE` is given a rough count of cycles: its tiles, padding included,
unless loading the weights or requantising takes longer. The shapes that are the best for about
their size go on to the search, which costs them properly. So a side divides the channels, or the
taps times the channels, where that matters; and the sizes are close enough to fill any part.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from codesign.base.arrays import Array
from codesign.base.numbers import ceil_div
from codesign.hardware.job import Job

_LONGEST_SIDE = 64
_COLS = 1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48, 64
_LANES = 1, 2, 4, 8, 16
# What a row's port, a column's accumulators and a requantiser cost, roughly, in multipliers.
_ROW, _COLUMN, _LANE = 1, 3, 9
_SIZES_AN_OCTAVE = 6
_WORTH = 0.99  # the share of the cycles that more hardware must get under
_NEAR = 1.1  # a shape of powers of two is kept if it is within this ratio of the best


def worthwhile_arrays(jobs: Mapping[Job, float]) -> list[tuple[int, int, int]]:
    """Return the rows, columns and requantisers of each array that is worth costing."""
    grid = np.meshgrid(np.arange(1, _LONGEST_SIDE + 1), _COLS, _LANES, indexing="ij")
    rows, cols, lanes = (each[grid[1] % grid[2] == 0] for each in grid)
    cycles = np.zeros(len(rows))
    for job, times in jobs.items():
        cycles += times * _rough_cycles(job, rows, cols, lanes)
    macs, kept = rows * cols, np.zeros(len(rows), bool)
    size = macs + _ROW * rows + _COLUMN * cols + _LANE * lanes
    is_usual = (macs & (macs - 1)) == 0
    order = np.lexsort((cycles, size))
    kept[order] = is_usual[order] & (cycles[order] <= _NEAR * np.minimum.accumulate(cycles[order]))
    kept[_best_of_each_size(size, size, cycles)] = True
    # The rough count is least sure of the requantisers, so the next more are tried too.
    kept[1:] |= kept[:-1] & (lanes[1:] == 2 * lanes[:-1])
    # Under a limit on multipliers, nothing else counts.
    kept[_best_of_each_size(macs, size, cycles)] = True
    return list(zip(rows[kept].tolist(), cols[kept].tolist(), lanes[kept].tolist(), strict=True))


def _best_of_each_size(cost: Array, size: Array, cycles: Array) -> list[int]:
    """Return the position of the fastest shape in each step of cost, if it beats those below."""
    steps, found = np.ceil(np.log2(cost) * _SIZES_AN_OCTAVE - 1e-9), list[int]()
    for step in np.unique(steps):
        own = np.flatnonzero(steps == step)
        nearly_best = own[_WORTH * cycles[own] <= cycles[own].min()]
        best = int(nearly_best[size[nearly_best].argmin()])
        if not found or cycles[best] < _WORTH * cycles[found[-1]]:
            found.append(best)
    return found


def _rough_cycles(job: Job, rows: Array, cols: Array, lanes: Array) -> Any:
    channels, across = job.x.axes[-1].size // job.groups, job.x.pixel_axes[1]
    if job.groups > 1:  # a strip of columns reads the channels of all its groups
        taps, run = (
            job.k // channels,
            channels * ceil_div(np.minimum(cols, job.n), job.n // job.groups),
        )
    else:
        run = channels * (across.taps if across.dilation == 1 else 1) if job.x.is_image else job.k
        taps = job.k // run
    pixels, tiles = job.m // job.batches, ceil_div(run, rows)
    last = run - (tiles - 1) * rows
    strip = taps * ((tiles - 1) * np.maximum(pixels, rows) + np.maximum(pixels, last))
    draining = pixels * ceil_div(job.n, lanes)
    return float(job.batches) * np.maximum(ceil_div(job.n, cols) * strip, draining)
