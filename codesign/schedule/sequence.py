"""From a table to a program that fetches itself, and keeps its order by tokens.

Each engine takes its instructions from a queue of its own, which holds two chunks: one can arrive
while the other runs. The loader fills all queues, by loads that are called fetches here.

- A fetch goes before each chunk of stores or of an atom's calls. It waits for room in the queue.
- Each chunk of the loader's own instructions but the last begins by fetching the next.
- A segment begins with a *boot*, the fetch of its first chunk of loads. That one is in no queue:
  the host makes it for a launch's first segment, and for any other it is the *link* with which the
  segment before ends.
- A segment's last instruction, its link or a store that halts, waits for every engine.

An instruction waits by taking a token that another gives when it is done. Engines run in order, so
the tokens between two of them pair off first with first, and carry no names.
"""

from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.hardware import isa
from codesign.hardware.accelerator import Hardware
from codesign.hardware.isa import LOAD
from codesign.schedule.hazards import Waits, waits_of
from codesign.schedule.table import Instructions, Table

# No instruction waits for one further back than this in the other engine. With the queues'
# depth, that bounds the tokens given and not yet taken below the counters' range.
FURTHEST_WAIT = 2**isa.TOKEN_BITS // 4
NONE = -1


class Sequenced(NamedTuple):
    """A table's instructions with the fetches among them. A fetch's `step` is `NONE`."""

    instructions: Instructions
    fetch: Array  # the row that fetches each, or `NONE` for a boot
    words_through: Array  # the bus words of that fetch, up to the end of this instruction
    tokens: Waits  # by rising `later`
    ends: Array  # the last row of each segment
    halts: Array  # for each segment, whether it halts; if not, its last row is a link


def chunk_size(hardware: Hardware, engine: int) -> int:
    """Return the instructions in a full chunk of that engine's."""
    return hardware.queue_words(engine) // hardware.words[engine] // 2


def entry_bytes(hardware: Hardware) -> int:
    """Return the most bytes that a boot fetches."""
    return chunk_size(hardware, LOAD) * hardware.words[LOAD] * hardware.bus.bytes


def sequence(table: Table, halts: Array, hardware: Hardware) -> Sequenced:
    """Return the table as a program. `halts` says for each segment whether it ends its launch."""
    sizes = np.array([chunk_size(hardware, engine) for engine in range(hardware.engines)])
    instructions, moved_to = _with_fetches(table.instructions, halts, sizes)
    engine, segment, _, length = instructions
    queues = _Queues(engine, segment)
    order, rank, size = queues.order, queues.rank, sizes[queues.engine]

    # The boot is the first of a segment's loads, and belongs to no chunk.
    is_load, here = queues.engine == LOAD, np.arange(len(order))
    slot = np.maximum(rank - is_load, 0) % size
    first_of_chunk = here - slot
    own_fetch = order[np.maximum(first_of_chunk - size, here - rank)]
    fetch, words_through = np.empty((2, len(order)), np.int64)
    fetch[order] = np.where(is_load, own_fetch, order[first_of_chunk] - 1)
    fetch[order[is_load & (rank == 0)]] = NONE
    words = np.take(hardware.words, queues.engine)
    words_through[order] = (slot + 1) * words
    np.maximum.at(length, fetch[fetch != NONE], words_through[fetch != NONE])

    # A chunk has room once the last instruction of the chunk two before it is done.
    crowded = np.flatnonzero(~is_load & (slot == 0) & (rank > size))
    queue_space = Waits(order[crowded] - 1, order[crowded - size[crowded] - 1])
    ends = np.flatnonzero(np.append(segment[1:] != segment[:-1], True))
    barrier = Waits(ends[segment[queues.lasts]], queues.lasts)
    hazards = Waits(*(moved_to[rows] for rows in waits_of(table, hardware)))
    waits = Waits(*map(np.concatenate, zip(hazards, queue_space, barrier, strict=True)))
    tokens = _tokens(waits, engine, queues)
    return Sequenced(instructions, fetch, words_through, tokens, ends, halts)


class _Queues:
    """The rows sorted by engine. `rank` counts each among those of its engine and its segment."""

    def __init__(self, engine: Array, segment: Array) -> None:
        self.order = engine.astype(np.int8).argsort(kind="stable")
        self.engine, segment = engine[self.order], segment[self.order]
        changes = (self.engine[1:] != self.engine[:-1]) | (segment[1:] != segment[:-1])
        here = np.arange(len(engine))
        self.rank = here - np.maximum.accumulate(here * np.append(True, changes))
        self.lasts = self.order[np.append(changes, True)]


def _with_fetches(given: Instructions, halts: Array, sizes: Array) -> tuple[Instructions, Array]:
    """Return the rows with links, fetches and boots among them, and where each given row went."""
    queues, count = _Queues(given.engine, given.segment), len(given.engine)
    opens_chunk = np.empty(count, bool)
    opens_chunk[queues.order] = (queues.engine != LOAD) & (queues.rank % sizes[queues.engine] == 0)
    opens_segment = np.append(True, given.segment[1:] != given.segment[:-1])
    firsts, linked = np.flatnonzero(opens_segment), ~halts

    # Each row brings at most one load: itself, or the fetch of its chunk. Every chunk of those but
    # the last gives one of its places to the fetch of the next, and the last has any link.
    loads = opens_chunk | (given.engine == LOAD)
    before = loads.cumsum() - loads
    number = before - before[firsts][given.segment]
    total = (np.add.reduceat(loads, firsts, dtype=np.int64) + linked)[given.segment]
    size = sizes[LOAD]
    chains = loads & (number % (size - 1) == 0) & (total - number > size)

    inserted = opens_chunk.astype(np.int64) + chains + opens_segment
    inserted[firsts[1:]] += linked[:-1]
    moved_to = np.arange(count) + inserted.cumsum()
    rows = np.zeros((len(given), moved_to[-1] + 1 + linked[-1]), np.int64)
    whole = Instructions(*rows)
    whole.engine[:], whole.step[:] = LOAD, NONE
    rows[:, moved_to] = given
    boots = moved_to[firsts] - opens_chunk[firsts] - chains[firsts] - 1
    whole.segment[:] = 0
    whole.segment[boots[1:]] = 1
    whole.segment.cumsum(out=whole.segment)
    return whole, moved_to


def _tokens(waits: Waits, engine: Array, queues: _Queues) -> Waits:
    """Return the waits that no earlier one between the same two engines implies."""
    count, engines = len(engine), int(queues.engine[-1]) + 1
    taking, giving = engine[waits.later], engine[waits.earlier]
    # One number for each wait, which sorts by the pair of engines and then by the two rows.
    keys = (((taking * engines + giving) * count + waits.later) * count + waits.earlier)[
        taking != giving
    ]
    keys.sort()
    takers, earlier = np.divmod(keys, count)
    latest_of_taker = np.append(takers[1:] != takers[:-1], True)
    pair, later = np.divmod(takers[latest_of_taker], count)
    pair, later, earlier = _unimplied(pair, later, earlier[latest_of_taker], count)

    giver_base, in_queues = pair % engines * count, queues.engine * count + queues.order
    furthest = in_queues.take(
        in_queues.searchsorted(giver_base + later) - FURTHEST_WAIT, mode="clip"
    )
    _, later, earlier = _unimplied(pair, later, np.maximum(earlier, furthest - giver_base), count)
    by_taker = later.argsort(kind="stable")
    return Waits(later[by_taker], earlier[by_taker])


def _unimplied(pair: Array, later: Array, earlier: Array, count: int) -> tuple[Array, Array, Array]:
    """Of sorted waits, keep those for a newer row than their pair of engines has yet awaited."""
    awaited = np.maximum.accumulate(pair * count + earlier)
    new = np.append(True, awaited[1:] > awaited[:-1])
    return pair[new], later[new], earlier[new]
