"""Energy: exact counts of operations and accesses, times the target's table.

Tilings, atoms and counts may hold arrays.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from codesign.base.numbers import ceil_div
from codesign.hardware.atom import TiledAtom
from codesign.hardware.fpga.target import Energy
from codesign.hardware.job import Job
from codesign.hardware.tiling import Tiling
from codesign.schedule.pipeline import PipelineJob

MICROJOULES = 1e-6  # in a picojoule


def block_sorts(job: Job, tiling: Tiling) -> Iterator[tuple[Any, Any, Any, Any, bool]]:
    """Yield each sort of block: its count, its sizes, and whether it finishes its sums."""
    along = []
    for axis, size in zip("mkn", tiling.sizes, strict=True):
        count = ceil_div(extent := getattr(job, axis), size)
        last = extent - (count - 1) * size
        alike = axis != "k" and not np.count_nonzero(last - size)
        along.append(
            [(size, count, True)] if alike else [(size, count - 1, False), (last, 1, True)]
        )
    for (m, ms, _), (k, ks, finish), (n, ns, _) in product(*along):
        if np.count_nonzero(count := 1.0 * ms * ks * ns):
            yield count, m, k, n, finish


def accessed_bytes(job: Job, tiling: Tiling, atom: TiledAtom) -> Any:
    """Return the bytes of operands that the atom reads on chip, and of results that it writes."""
    results = job.m * job.n
    total = job.output.bytes(results) + results * bool(job.epilogue.residual)
    for count, m, k, n, _ in block_sorts(job, tiling):
        for port, reads in atom.port_reads(job, m, k, n, tiling.taps).items():
            total = total + count * reads * np.asarray(atom.port(port).width)
    return total


def work_energy(job: Job | PipelineJob, accessed: Any, table: Energy) -> Any:
    """Return the microjoules of a job's arithmetic, and of the bytes that it accesses on chip."""
    products = job.macs * (table.mac if job.multiplies_bytes else table.wide_mac)
    return (products + job.result_values * table.result + accessed * table.sram_byte) * MICROJOULES


def bus_energy(bus_bytes: Any, table: Energy) -> Any:
    """Return the microjoules of bytes over the bus, each of which also meets a memory on chip."""
    return bus_bytes * ((table.dram_byte + table.sram_byte) * MICROJOULES)


def host_energy(cycles: float, table: Energy) -> float:
    return cycles * table.host_cycle * MICROJOULES
