"""Which instructions of a table must wait for which.

Two things order instructions on different engines. One must not read bytes before another has
written them, nor write bytes that another has yet to read. And each bank has one read port and one
write port, which its users must take in turn.

Both come to one rule. Cut each bank into cells, at every address at which some write begins or
ends, and count each port as one more cell. Then an instruction follows the one before it that
touched any of the same cells. That orders two reads of one cell too, which costs nothing, since
they share a port anyway.
"""

from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.hardware.accelerator import Hardware
from codesign.schedule.table import Table, first_external_space

_ROW_BITS = 31


class Waits(NamedTuple):
    """Each row in `later` may start only once the row at the same position in `earlier` is done."""

    later: Array
    earlier: Array


def waits_of(table: Table, hardware: Hardware) -> Waits:
    """Return the waits between engines. An engine keeps its own instructions in order."""
    (engine, segment, _, _), (row, space, _, _, writes) = table
    cells, rows = _cells(table, hardware)
    # A memory with one reader and one writer has no port to contend for.
    shared = [max(len(m.readers), len(m.writers)) > 1 for m in hardware.memories.values()]
    contends = np.take([*shared, False], space // hardware.scratchpads.banks, mode="clip")
    ports = cells.max() + 1 + (2 * space + writes)[contends]
    touches = np.concatenate([cells << _ROW_BITS | rows, ports << _ROW_BITS | row[contends]])
    touches.sort()
    cells, rows = touches >> _ROW_BITS, touches & (1 << _ROW_BITS) - 1
    engines = engine[rows]
    handed_over = np.flatnonzero((cells[1:] == cells[:-1]) & (engines[1:] != engines[:-1]))
    later, earlier = rows[handed_over + 1], rows[handed_over]
    in_one_segment = segment[later] == segment[earlier]
    return Waits(later[in_one_segment], earlier[in_one_segment])


def _cells(table: Table, hardware: Hardware) -> tuple[Array, Array]:
    """Return a cell and a row for each time that a row touches a cell of memory."""
    row, space, begin, size, writes = table.accesses
    sizes = [memory.bank_bytes for memory in hardware.memories.values()]
    limit = np.take([*sizes, 1], space // hardware.scratchpads.banks, mode="clip")
    begin = begin % limit
    end = begin + size
    # Lay all spaces of all segments out along one line, so that no two share an address.
    spaces = max(int(space.max()) + 1, first_external_space(hardware))
    origin = (table.instructions.segment[row] * spaces + space) * max(sizes)
    wraps = np.flatnonzero(end > limit)
    begin = np.concatenate([origin + begin, origin[wraps]])
    end = np.concatenate([origin + np.minimum(end, limit), origin[wraps] + (end - limit)[wraps]])
    row, written = np.concatenate([row, row[wraps]]), np.concatenate([writes, writes[wraps]]) > 0

    cuts = np.concatenate([begin[written], end[written]])
    cuts.sort()
    cuts = cuts[np.concatenate([[True], cuts[1:] != cuts[:-1]])]
    first = cuts.searchsorted(begin, "right")
    counts = cuts.searchsorted(end, "left") + 1 - first
    before = counts.cumsum() - counts
    cells = np.repeat(first - before, counts)
    return cells + np.arange(len(cells)), np.repeat(row, counts)
