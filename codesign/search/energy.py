"""Energy: exact counts of operations and accesses, times the target's table.

Tilings, atoms and counts may hold arrays.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from codesign.base.numbers import ceil_div
from codesign.hardware.atom import Atom
from codesign.hardware.fpga.target import Energy
from codesign.hardware.job import Job
from codesign.hardware.sparse.job import SparseJob
from codesign.hardware.tiling import Tiling
from codesign.ir.dtypes import BYTES
from codesign.ir.sparse.tensor import VALUES, parts_of

MICROJOULES = 1e-6  # in a picojoule


def block_sorts(job: Job, tiling: Tiling) -> Iterator[tuple[Any, Any, Any, Any, bool]]:
    """How many blocks there are of each `m`, `k` and `n`, and whether they finish their sums."""
    along = []
    for axis, size in zip("mkn", tiling.sizes, strict=True):
        count = ceil_div(extent := getattr(job, axis), size)
        last = extent - (count - 1) * size
        alike = axis != "k" and np.all(last == size)
        along.append(
            [(size, count, True)] if alike else [(size, count - 1, False), (last, 1, True)]
        )
    for (m, ms, _), (k, ks, finish), (n, ns, _) in product(*along):
        if np.any(count := 1.0 * ms * ks * ns):
            yield count, m, k, n, finish


def accessed_bytes(job: Job, tiling: Tiling, atom: Atom) -> Any:
    """The operands that the atom reads from the scratchpads, and the results that it writes."""
    total, widths = job.m * job.n * (job.result_bytes + bool(job.epilogue.residual)), atom.reads
    for count, m, k, n, _ in block_sorts(job, tiling):
        for port, reads in atom.port_reads(job, m, k, n, tiling.taps).items():
            total = total + count * reads * np.asarray(widths[port])
    return total


def work_energy(job: Job, accessed: Any, table: Energy) -> Any:
    products = job.macs * (table.wide_mac if job.weight_bytes > 1 else table.mac)
    return (products + job.m * job.n * table.result + accessed * table.sram_byte) * MICROJOULES


def sparse_energy(job: SparseJob, accessed: float, table: Energy) -> float:
    wide = any(each.dtype not in BYTES for each in list(job.pipeline.operands.values())[:2])
    products, results = (
        job.macs * (table.wide_mac if wide else table.mac),
        parts_of(job.result)[VALUES].length,
    )
    return (products + results * table.result + accessed * table.sram_byte) * MICROJOULES


def bus_energy(bus_bytes: Any, table: Energy) -> Any:
    """Each byte is also written to, or read from, a memory on the chip."""
    return bus_bytes * ((table.dram_byte + table.sram_byte) * MICROJOULES)


def host_energy(cycles: float, table: Energy) -> float:
    return cycles * table.host_cycle * MICROJOULES
