"""The exact cycles of one instruction, in closed form. Every number may be an array.

The loops run over strips of `cols` columns, batches of pixels, and then tiles of weights. A tile
lasts until its pixels have streamed and its weights have loaded. A batch's last tile hands its sums
to the epilogue, and waits to start until the batch before has drained.
"""

from typing import Any, NamedTuple

import numpy as np

from codesign.atoms.product.tile import PRELOADED, STREAMED, Grid
from codesign.base.numbers import ceil_div
from codesign.hardware.isa import EPILOGUE_LATENCY, LOOKUP_LATENCY, QUEUE_LATENCY, READ_LATENCY

OPERAND_LATENCY = READ_LATENCY + 3  # from a step of the loops to its operands at the multipliers


class Trips(NamedTuple):
    """The extents of one instruction's loops."""

    m: Any  # pixels
    batch: Any  # pixels in a full batch
    taps: Any
    run: Any  # terms in each tap
    n: Any  # columns


def cycles(grid: Grid, trips: Trips, finish: Any) -> Any:
    """Return the cycles from start to done. Unless it is to `finish`, no epilogue follows."""
    (rows, cols, lanes), (m, batch, taps, run, n) = grid[:3], trips
    tiles, batches, strips = ceil_div(run, rows), ceil_div(m, batch), ceil_div(n, cols)
    loads = 1 if grid.weights == STREAMED else rows
    last_loads = loads if grid.weights in (PRELOADED, STREAMED) else run - (tiles - 1) * rows
    last_batch = m - (batches - 1) * batch
    steps, last_steps = cols // lanes, ceil_div(n - (strips - 1) * cols, lanes)

    def tile_times(pixels: Any) -> tuple[Any, Any]:
        """Return the cycles of a batch before its last tile, and those of that tile."""
        streaming = pixels * grid.interval
        last = np.maximum(streaming, last_loads)
        return taps * ((tiles - 1) * np.maximum(streaming, loads) + last) - last, last

    (lead, last), (short_lead, short_last) = tile_times(batch), tile_times(last_batch)

    def within_strip(steps_a_row: Any) -> Any:
        """Return the cycles from the last tile of a strip's first batch to that of its last."""
        drain = batch * steps_a_row
        alike = (batches - 2) * np.maximum(last + lead, drain)
        return (batches > 1) * (alike + np.maximum(last + short_lead, drain))

    to_next_strip = np.maximum(short_last + lead, last_batch * steps)
    final_tile = (
        lead + (strips - 1) * (within_strip(steps) + to_next_strip) + within_strip(last_steps)
    )
    first_sums = final_tile + OPERAND_LATENCY + grid.latency + grid.keeps_sums * last_loads + 1
    drained = (last_batch - 1) * np.maximum(last_steps, grid.interval) + last_steps
    written = drained + (
        grid.queues * QUEUE_LATENCY + grid.table * LOOKUP_LATENCY + EPILOGUE_LATENCY
    )
    return first_sums + np.where(finish, written, (last_batch - 1) * grid.interval + 1)


def port_reads(grid: Grid, trips: Trips) -> dict[str, Any]:
    """Return the reads of each port: a pixel meets each tile, and a batch loads each tile."""
    m, batch, taps, run, n = trips
    tiles, passes = ceil_div(run, grid.rows), ceil_div(n, grid.cols) * taps
    loads = passes * ceil_div(m, batch) * (tiles if grid.weights == STREAMED else run)
    return {"activations": passes * tiles * m, "weights": loads}
