"""An atom that is one pipeline, and the blocks that it cuts a job into."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from codesign.atoms.sparse.job import SparseJob, reach
from codesign.atoms.sparse.netlist import Netlist, Table, netlist_of
from codesign.base.arrays import Array
from codesign.hardware.isa import Layout, Widths
from codesign.hardware.memory import ACTIVATIONS, Gathered, Memory, Port, Scratchpads
from codesign.ir.fixed_point import ROUNDINGS
from codesign.ir.sparse.tensor import DENSE, VALUES, parts_of, pattern_of
from codesign.schedule.pipeline import ComposedAtom

FEWEST_ENTRIES, MOST_ENTRIES = 2**9, 2**24
BLOCKS_A_RING = 3  # one at work, one arriving, and one that shares a word with the first

_WIDEST_WORD = 128


@dataclass(frozen=True)
class SparseAtom(ComposedAtom[SparseJob]):
    """The arrays that follow the outermost loop pass through rings of `ring` entries, and the
    others are `held` whole. Its `lanes` lie `along` one loop."""

    FAMILY = SparseJob.FAMILY

    lanes: int
    ring: int
    held: int
    expression: str
    types: str
    along: str

    @property
    def netlist(self) -> Netlist:
        return netlist_of(
            self.expression, self.types, self.along, self.lanes, max(self.ring, self.held)
        )

    def entries(self, table: Table) -> int:
        return self.ring if table.streamed else self.held

    def arrays(self) -> Mapping[str, Gathered]:
        tables = self.netlist.tables.items()
        return {k: Gathered(self.entries(t), t.item, t.bits, t.span, t.copies) for k, t in tables}

    @property
    def writes(self) -> int:
        """The bytes of results that it can write in a cycle."""
        return 4 * (self.lanes if self.netlist.write.filled else 1)

    @property
    def ports(self) -> tuple[Port, ...]:
        reads = (Port(name, name, each.span * each.item) for name, each in self.arrays().items())
        return *reads, Port("results", ACTIVATIONS, self.writes, writes=True)

    def memories(self, sizes: Scratchpads) -> list[Memory]:
        arrays = self.arrays().items()
        return [Memory(name, 1, each.entries * each.item, gathered=each) for name, each in arrays]

    @property
    def written(self) -> list[str]:
        """The arrays of its result."""
        kinds = enumerate(self.netlist.pipeline.result.levels)
        return [
            *(f"{a}{depth}" for depth, kind in kinds if kind != DENSE for a in ("pos", "crd")),
            VALUES,
        ]

    def layout(self, widths: Widths) -> Layout:
        own = {
            k: -each.bits if each.signed else each.bits for k, each in self.netlist.settings.items()
        }
        counts = {f"count{part[3:]}": 32 for part in self.written if part.startswith("crd")}
        addresses = {f"out_{part}": widths.activations for part in self.written}
        return own | counts | {"out_bank": widths.bank} | addresses

    def legal(self, widths: Widths) -> dict[str, range]:
        return {"rounding": range(len(ROUNDINGS))} if self.netlist.is_rescaled else {}

    def is_built_for(self, job: SparseJob) -> bool:
        return job.form == (self.expression, self.types)

    def misfit(self, job: SparseJob, bank_bytes: float) -> str | None:
        if not self.is_built_for(job):
            return f"it needs the pipeline {' of '.join(job.form)}"
        for table in self.netlist.tables.values():
            if (needed := entries_needed(job, table)) > self.entries(table):
                what = (
                    "its longest row needs a ring of"
                    if table.streamed
                    else "an operand needs to hold"
                )
                return f"{what} {needed:,} entries, not {self.entries(table):,}"
        if (needed := result_needed(job)) > bank_bytes:
            return f"a row of its result takes {needed:,} bytes, but a bank has {bank_bytes:,}"
        return None

    def cuts(self, job: SparseJob, word: int, bank_bytes: int) -> Array:
        """Return the edges of the job's blocks, each as long as lets the next arrive meanwhile."""
        streamed = (table for table in self.netlist.tables.values() if table.streamed)
        share = self.ring // BLOCKS_A_RING - 1
        limits = [(reaches(job, t.operand, t.part), share - word // t.item) for t in streamed]
        limits.append((result_bytes(job), bank_bytes - _result_spare(job)))
        cuts, last = [0], len(job.edges) - 1
        while (at := cuts[-1]) < last:
            ends = (int(each.searchsorted(each[at] + most, "right")) - 1 for each, most in limits)
            cuts.append(max(min(ends), at + 1))
        return np.asarray(job.edges[cuts])


@lru_cache(maxsize=2**6)
def reaches(job: SparseJob, operand: str, part: str) -> Array:
    """Return how much of an operand's array lies before each of the job's edges."""
    return reach(pattern_of(job.feeds[operand].spec), part, job.edges)


@lru_cache(maxsize=2**10)
def entries_needed(job: SparseJob, table: Table) -> int:
    """Return the entries that the job needs of one of the atom's arrays.

    A ring is loaded in whole words, so a row may bring parts of two others.
    """
    if not table.streamed:
        return parts_of(job.feeds[table.operand].spec)[table.part].length
    longest_row = int(np.diff(reaches(job, table.operand, table.part)).max())
    return longest_row + 2 * _WIDEST_WORD // table.item + 1


@lru_cache(maxsize=2**4)
def result_bytes(job: SparseJob) -> Array:
    """Return the bytes of the result that lie before each of the job's edges."""
    pattern, parts = pattern_of(job.result), parts_of(job.result).items()
    return np.asarray(sum(reach(pattern, name, job.edges) * part.item for name, part in parts))


def _result_spare(job: SparseJob) -> int:
    """Return the bytes that a block adds for the ends of each `pos`, or for a scalar."""
    return 8 * len(parts_of(job.result))


@lru_cache(maxsize=2**10)
def result_needed(job: SparseJob) -> int:
    return int(np.diff(result_bytes(job)).max()) + _result_spare(job)
