"""The exact cycles of one instruction, in closed form. Every argument may be an array."""

from typing import Any

import numpy as np

from codesign.base.numbers import ceil_div
from codesign.machine.isa import EPILOGUE_LATENCY, QUEUE_LATENCY, READ_LATENCY

COLUMNS_PER_HOP = 4  # columns that share one register of each activation
OPERAND_LATENCY = READ_LATENCY + 3  # from a step of the loops to its operands at the array


def hops(cols: Any) -> Any:
    return (cols - 1) // COLUMNS_PER_HOP


def array_latency(rows: Any, cols: Any) -> Any:
    """From the operands of a step to its sums."""
    return rows + hops(cols) + 3


def cycles(
    rows: Any,
    cols: Any,
    lanes: Any,
    *,
    m: Any,
    batch: Any,
    taps: Any,
    run: Any,
    n: Any,
    finish: Any,
) -> Any:
    """The loops run over strips of `cols` columns, batches of pixels, and then weight tiles.

    A tile lasts until its pixels have streamed and its weights have loaded. A batch's last tile
    hands its sums to the epilogue, and waits to start until the batch before has drained.
    """
    tiles, batches, strips = ceil_div(run, rows), ceil_div(m, batch), ceil_div(n, cols)
    last_rows, last_batch = run - (tiles - 1) * rows, m - (batches - 1) * batch
    steps, last_steps = cols // lanes, ceil_div(n - (strips - 1) * cols, lanes)

    def last_tile(pixels: Any) -> Any:
        return np.maximum(pixels, last_rows)

    def earlier_tiles(pixels: Any) -> Any:
        return taps * (tiles - 1) * np.maximum(pixels, rows) + (taps - 1) * last_tile(pixels)

    def between(pixels: Any, next_pixels: Any, steps_a_row: Any) -> Any:
        """From the start of a batch's last tile to the start of the next batch's."""
        return np.maximum(last_tile(pixels) + earlier_tiles(next_pixels), pixels * steps_a_row)

    def within_strip(steps_a_row: Any) -> Any:
        alike = (batches - 2) * between(batch, batch, steps_a_row)
        return (batches > 1) * (alike + between(batch, last_batch, steps_a_row))

    first_batch = np.minimum(batch, m)
    final_tile = (
        earlier_tiles(first_batch)
        + (strips - 1) * (within_strip(steps) + between(last_batch, first_batch, steps))
        + within_strip(last_steps)
    )
    summed = final_tile + OPERAND_LATENCY + array_latency(rows, cols) + 1
    drained = last_batch * last_steps + QUEUE_LATENCY + EPILOGUE_LATENCY
    return summed + np.where(finish, drained, last_batch)
