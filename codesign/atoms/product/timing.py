"""The exact cycles of one instruction, in closed form. Every argument may be an array."""

from typing import Any, NamedTuple

import numpy as np

from codesign.base.numbers import ceil_div
from codesign.hardware.isa import EPILOGUE_LATENCY, QUEUE_LATENCY, READ_LATENCY

OPERAND_LATENCY = READ_LATENCY + 3  # from a step of the loops to its operands at the multipliers


class Grid(NamedTuple):
    """A datapath as its loops and its timing see it."""

    rows: Any  # the bytes of a run that one tile takes
    cols: Any
    lanes: Any  # of its epilogue
    depth: Any  # the pixels whose sums it holds
    latency: Any  # from a step's operands to its sums
    residual: Any = 0
    loads: bool = True  # a tile's weights take a step for each row, not one in all
    sums_in_place: bool = False  # so they are complete only after the last of those steps

    @property
    def queues(self) -> Any:
        """Whether finished rows wait for the epilogue in a queue, and not in one register."""
        return (self.lanes < self.cols) & (self.depth > 1)


def cycles(grid: Grid, *, m: Any, batch: Any, taps: Any, run: Any, n: Any, finish: Any) -> Any:
    """The loops run over strips of `cols` columns, batches of pixels, and then weight tiles.

    A tile lasts until its pixels have streamed and its weights have loaded. A batch's last tile
    hands its sums to the epilogue, and waits to start until the batch before has drained.
    """
    rows, cols, lanes = grid[:3]
    tiles, batches, strips = ceil_div(run, rows), ceil_div(m, batch), ceil_div(n, cols)
    loads, last_loads = (rows, run - (tiles - 1) * rows) if grid.loads else (1, 1)
    last_batch = m - (batches - 1) * batch
    steps, last_steps = cols // lanes, ceil_div(n - (strips - 1) * cols, lanes)

    def tile_times(pixels: Any) -> tuple[Any, Any]:
        """The cycles of a batch before its last tile, and of that."""
        last = np.maximum(pixels, last_loads)
        return taps * ((tiles - 1) * np.maximum(pixels, loads) + last) - last, last

    (lead, last), (short_lead, short_last) = tile_times(batch), tile_times(last_batch)

    def within_strip(steps_a_row: Any) -> Any:
        """From the start of its first batch's last tile to the start of its last batch's."""
        drain = batch * steps_a_row
        alike = (batches - 2) * np.maximum(last + lead, drain)
        return (batches > 1) * (alike + np.maximum(last + short_lead, drain))

    to_next_strip = np.maximum(short_last + lead, last_batch * steps)
    final_tile = (
        lead + (strips - 1) * (within_strip(steps) + to_next_strip) + within_strip(last_steps)
    )
    summed = final_tile + OPERAND_LATENCY + grid.latency + grid.sums_in_place * last_loads + 1
    drained = last_batch * last_steps + grid.queues * QUEUE_LATENCY + EPILOGUE_LATENCY
    return summed + np.where(finish, drained, last_batch)


def port_reads(grid: Grid, *, m: Any, batch: Any, taps: Any, run: Any, n: Any) -> dict[str, Any]:
    """Each pixel meets each tile, and each batch loads each tile's weights."""
    tiles, passes = ceil_div(run, grid.rows), ceil_div(n, grid.cols) * taps
    loads = passes * ceil_div(m, batch) * (run if grid.loads else tiles)
    return {"activations": passes * tiles * m, "weights": loads}
