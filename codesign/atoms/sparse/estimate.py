"""What a job would cost a sparse pipeline, roughly and quickly, for the search."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from codesign.atoms.sparse.atom import BLOCKS_A_RING, SparseAtom, result_needed
from codesign.atoms.sparse.job import SparseJob
from codesign.atoms.sparse.steps import counted
from codesign.base.numbers import ceil_div
from codesign.hardware.accelerator import instruction_bits, widths_for
from codesign.hardware.memory import MemoryConfig
from codesign.ir.sparse.tensor import parts_of
from codesign.schedule.pipeline import Estimate

_ROUGH_BLOCKS = 64
_TRANSFER_BITS = 128  # about, in a load or a store


@lru_cache(maxsize=2**10)
def _work(job: SparseJob, atom: SparseAtom) -> tuple[int, int]:
    """Return the job's cycles, less what each block adds; and the bytes that it reads."""
    cuts = job.edges[np.unique(np.linspace(0, len(job.edges) - 1, _ROUGH_BLOCKS + 1).astype(int))]
    cycles, read = counted(job, atom.netlist, cuts)
    return int(cycles.sum()) - len(cycles) * atom.netlist.latency, read


def accessed_bytes(job: SparseJob, atom: SparseAtom) -> int:
    return _work(job, atom)[1] + job.result.bytes


def estimates(
    job: SparseJob, atom: SparseAtom, memory_configs: Sequence[MemoryConfig]
) -> Iterator[Estimate | None]:
    """Yield the job's cost under each memory configuration, or None where it does not fit.

    Loads, work and stores overlap, but for what is held and for one block's worth of each.
    """
    netlist, (steps, _), written = atom.netlist, _work(job, atom), parts_of(job.result)
    counts = {
        t: parts_of(job.feeds[t.operand].spec)[t.part].length for t in netlist.tables.values()
    }
    rings = {table: count for table, count in counts.items() if table.streamed}
    streamed, loaded = (sum(t.item * n for t, n in each.items()) for each in (rings, counts))
    stored = sum(part.length * part.item for part in written.values())
    for sizes, bus in memory_configs:
        if result_needed(job) > (bank := sizes.bank_bytes):
            yield None
            continue
        longest_ring = max(rings.values(), default=0)
        blocks = max(ceil_div(longest_ring, atom.ring // BLOCKS_A_RING), ceil_div(stored, bank), 1)
        call_words = ceil_div(instruction_bits(atom, widths_for(atom, sizes, bus)), 8 * bus.bytes)
        transfer_words = ceil_div(_TRANSFER_BITS, 8 * bus.bytes)
        program = call_words + transfer_words * (len(rings) + len(written))
        stores = len(written) * (blocks if job.result.shape else 1)

        working = steps + blocks * (netlist.latency + call_words + 2)
        loading = streamed / bus.bytes + blocks * (program + (transfer_words + 4) * len(rings))
        storing = stored / bus.bytes + stores * (bus.latency + transfer_words + 12)
        slowest = max(working, loading, storing)
        unhidden = (working + loading + storing - slowest) / blocks + (
            loaded - streamed
        ) / bus.bytes
        cycles = slowest + unhidden + 2 * bus.latency + 20
        yield Estimate(cycles, loaded + stored + blocks * program * bus.bytes)
