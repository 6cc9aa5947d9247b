"""A sample of a workload's kernels, by which hardware is compared when it has very many.

Costing a kernel on every atom and memory takes some milliseconds, and a network may have thousands
that all differ a little. Kernels of one sort and about one shape then share one that stands in for
them, scaled by their work. The sets that this picks are costed again on the kernels themselves.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import TypeAlias

import numpy as np

from codesign.hardware.job import Job
from codesign.ir.kernels.fused import kernel_name
from codesign.search.terms import KernelClass

MOST_FORMS, _SAMPLED = 160, 48

# For a call: the one that is costed in its place, and the ratio of their work.
StandIns: TypeAlias = dict[KernelClass, tuple[KernelClass, float]]


def stand_ins_for(calls: Iterable[KernelClass]) -> StandIns:
    """Return a stand-in for each call that has a job; or none at all, if their forms are few."""
    jobs = {call: call.job for call in calls if call.job}
    if len({job.form for job in jobs.values()}) <= MOST_FORMS:
        return {}
    sorts = defaultdict[Hashable, list[KernelClass]](list)
    for call, job in jobs.items():
        taps = tuple(axis.taps for axis in job.x.pixel_axes)
        widths = job.widths, job.weight_bits, job.epilogue.fine_bias
        traits = *widths, job.is_narrow, job.groups > 1, job.epilogue.residual is None
        sorts[kernel_name(call.kernel), call.family, call.scaled_bits, taps, traits].append(call)
    found: StandIns = {}
    for own in sorts.values():
        parts = [own]
        while len(parts) < _SAMPLED * len(own) / len(jobs):
            parts.sort(key=len)
            parts += _halves(parts.pop(), jobs)
        for part in filter(None, parts):
            middle = sorted(part, key=lambda call: _work(jobs[call]))[len(part) // 2]
            found |= {call: (middle, _work(jobs[call]) / _work(jobs[middle])) for call in part}
    return found


def _halves(calls: list[KernelClass], jobs: dict[KernelClass, Job]) -> list[list[KernelClass]]:
    """Return the calls in two parts, cut across the extent in which they differ most."""
    extents = np.log([jobs[call].extents for call in calls])
    order = extents[:, extents.std(axis=0).argmax()].argsort(kind="stable")
    return [[calls[at] for at in half] for half in np.array_split(order, 2)]


def _work(job: Job) -> int:
    return job.m * job.k * job.n
