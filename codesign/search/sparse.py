"""Work for pipelines: which options it could be, and what it would cost them."""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.base.numbers import ceil_div
from codesign.hardware.accelerator import BANKS, MemoryConfig, instruction_bits, widths_for
from codesign.hardware.describe import describe
from codesign.hardware.job import Job
from codesign.hardware.sparse.atom import BLOCKS_A_RING, BY_PATTERN, SparseAtom, result_needed
from codesign.hardware.sparse.job import SparseJob, einsum_job, layer_jobs, pruned, takes_layer
from codesign.hardware.sparse.steps import counted
from codesign.ir.kernels.indexed import Einsum
from codesign.ir.sparse.tensor import parts_of
from codesign.ir.workload import Workload
from codesign.search.terms import KernelClass

if TYPE_CHECKING:
    from codesign.search.values import Option

MOST_DENSITY, _FEWEST_WEIGHTS = 0.25, 256  # of a layer that counts as pruned
_ROUGH_BLOCKS = 64
_TRANSFER_BITS = 128  # about, in a load or a store


class Finder:
    """It finds the options of one workload."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        # Weights that are quantised or seeded are made only if some that are stored look pruned.
        owners = [workload, *([workload.parent.workload] if workload.parent else [])]
        stored = (array for owner in owners for array in owner.constants.values() if array.ndim > 1)
        self._sizes = {a.size for a in stored if a.size >= _FEWEST_WEIGHTS and _is_pruned(a)}
        self._classes, self._layers = cache(self._on_pipelines), cache(_layer)
        self.refusals: list[str] = []

    def twins(self, option: "Option") -> Iterator["Option"]:
        """The same call, as each job that it can be."""
        if (call := option.call) is None:
            return
        weights = ""
        if not isinstance(call.kernel, Einsum):
            if not self._sizes or option.widths or not self._layers(call):
                return
            origin = option.operands[1][0].origin
            if not (origin and origin.tensor and all(v.fixed for v in option.children[1:])):
                return
            weights = origin.tensor
        yield from (option._replace(call=twin) for twin in self._classes(call, weights))

    def _on_pipelines(self, call: KernelClass, weights: str) -> list[KernelClass]:
        jobs: list[SparseJob] = []
        if isinstance(call.kernel, Einsum):
            try:
                jobs = [einsum_job(call.kernel, call.specs)]
            except InputError as error:
                self.refusals.append(str(error))
        elif (
            (job := self._layers(call))
            and job.k * job.n in self._sizes
            and _is_pruned(values := self._workload.folded[weights])
        ):
            jobs = layer_jobs(job, pruned(job, values))
        return [
            KernelClass(call.kernel, call.specs, SparseAtom.FAMILY, None, (BY_PATTERN,), sparse=job)
            for job in jobs
        ]


def _layer(call: KernelClass) -> Job | None:
    """Whether or not a dense atom takes it."""
    job = describe(call.kernel, call.specs)
    return job if job and takes_layer(job) else None


def _is_pruned(weights: Array) -> bool:
    return bool(np.count_nonzero(weights) <= MOST_DENSITY * weights.size)


class Estimate(NamedTuple):
    cycles: float
    bus_bytes: float
    accessed_bytes: float


@lru_cache(maxsize=2**10)
def _work(job: SparseJob, atom: SparseAtom) -> tuple[int, int]:
    """Its cycles, less what each block adds; and the bytes that it reads."""
    cuts = job.edges[np.unique(np.linspace(0, len(job.edges) - 1, _ROUGH_BLOCKS + 1).astype(int))]
    cycles, read = counted(job, atom.netlist, cuts)
    return int(cycles.sum()) - len(cycles) * atom.netlist.latency, read


def accessed_bytes(job: SparseJob, atom: SparseAtom) -> int:
    return _work(job, atom)[1] + job.result.bytes


def estimates(
    job: SparseJob, atom: SparseAtom, memory_configs: Sequence[MemoryConfig]
) -> Iterator[Estimate | None]:
    """Loads, work and stores overlap, but for what is held and for one block's worth of each."""
    netlist, (steps, _), written = atom.netlist, _work(job, atom), parts_of(job.result)
    counts = {
        t: parts_of(job.feeds[t.operand].spec)[t.part].length for t in netlist.tables.values()
    }
    rings = {table: count for table, count in counts.items() if table.streamed}
    streamed, loaded = (sum(t.item * n for t, n in each.items()) for each in (rings, counts))
    stored = sum(part.length * part.item for part in written.values())
    for sizes, bus in memory_configs:
        if result_needed(job) > (bank := sizes.activations // BANKS):
            yield None
            continue
        blocks = max(
            ceil_div(max(rings.values(), default=0), atom.ring // BLOCKS_A_RING),
            ceil_div(stored, bank),
            1,
        )
        own, each = (
            ceil_div(bits, 8 * bus.bytes)
            for bits in (instruction_bits(atom, widths_for(atom, sizes, bus)), _TRANSFER_BITS)
        )
        program = own + each * (len(rings) + len(written))
        engines = (
            steps + blocks * (netlist.latency + own + 2),
            streamed / bus.bytes + blocks * (program + (each + 4) * len(rings)),
            stored / bus.bytes
            + blocks
            * len(written)
            * (bus.latency + each + 12)
            / (1 if job.result.shape else blocks),
        )
        cycles = (
            max(engines)
            + (sum(engines) - max(engines)) / blocks
            + (loaded - streamed) / bus.bytes
            + 2 * bus.latency
            + 20
        )
        yield Estimate(
            cycles, loaded + stored + blocks * program * bus.bytes, accessed_bytes(job, atom)
        )
