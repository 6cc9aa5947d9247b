"""Running a schedule with NumPy, block by block as its loop tree says."""

from collections.abc import Callable, Mapping
from itertools import accumulate, pairwise
from typing import TypeAlias

import numpy as np

from codesign.base.arrays import Array
from codesign.base.numbers import round_up
from codesign.hardware.job import Job
from codesign.ir.kernels.arithmetic import Matmul
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.fused import share_operands
from codesign.ir.kernels.layout import Split, Transpose
from codesign.ir.kernels.rows import Rowwise
from codesign.ir.kernels.windows import Conv, Pool
from codesign.ir.sparse.convert import shaped
from codesign.ir.sparse.tensor import Sparse
from codesign.schedule.loops import blocks
from codesign.schedule.plan import AtomStep, Plan

_Head: TypeAlias = Callable[[slice, slice, slice], Array]


def interpret(plan: Plan, sample: Mapping[str, Array]) -> dict[str, Array]:
    """The outputs by name, for one sample."""
    values = plan.mapping.values_with(sample)
    for step in plan.steps:
        operands = list(map(shaped, map(values.__getitem__, step.operands), step.specs))
        with np.errstate(all="ignore"):
            results = (
                _tiled(step, operands)
                if isinstance(step, AtomStep)
                else step.kernel.evaluate(*operands)
            )
        # The order of a float sum follows the layout, which must so be the reference's.
        for tensor, result in zip(step.results, results, strict=True):
            values[tensor] = result if isinstance(result, Sparse) else np.asarray(result, order="C")
    specs = plan.mapping.outputs
    return {name: shaped(values[key], specs[name]) for name, key in plan.outputs.items()}


def _tiled(step: AtomStep, operands: list[Array]) -> list[Array]:
    job = step.job
    shared = share_operands(step.kernel, range(len(operands)))
    stages = [(stage, own) for stage, own in shared if not isinstance(stage, Split)]
    views = {operand.position: operand.view for operand in job.activations}

    def part(position: int, m: slice, n: slice) -> Array:
        operand = operands[position]
        if views.get(position) == "mn":
            return operand.reshape(job.m, job.n)[m, n]
        if views.get(position) == "n":
            return operand.reshape(-1)[n]
        return operand[n] if operand.ndim == 1 and position not in views else operand

    head = _head(job, stages[0][0], operands)
    result = np.zeros((job.m, job.n), job.epilogue.dtype)
    running: list[Array] = []
    for block in blocks(step):
        m, k, n = (slice(axis.start, axis.stop) for axis in block)
        values = [head(m, k, n)] if head else []
        running = [running[0] + values[0]] if k.start else values
        if k.stop == job.k:
            for stage, own in stages[bool(head) :]:
                running = stage.evaluate(*running, *(part(position, m, n) for position in own))
            result[m, n] = running[0]
    return np.split(result, list(accumulate(job.result_cols[:-1])), axis=1)


def _head(job: Job, kernel: Kernel, operands: list[Array]) -> _Head | None:
    """A block of a product or of a window; None for a kernel that is elementwise."""
    if isinstance(kernel, Matmul):
        x, batch = operands[0].reshape(job.m, job.k), operands[1].reshape(-1, job.k, job.n)
        rows = job.m // job.batches
        return lambda m, k, n: kernel.evaluate(x[m, k], batch[m.start // rows, k, n])[0]
    if isinstance(kernel, Pool | Transpose | Rowwise):
        whole = kernel.evaluate(*operands[: len(kernel.OPERANDS)])[0].reshape(job.m, job.n)
        return lambda m, k, n: whole[m, n]
    if not isinstance(kernel, Conv):
        return None
    windows = kernel.windows(operands[0], operands[1].shape[:2], kernel.x_zero_point)
    by_group = windows.reshape(job.m, -1, job.groups, operands[1].shape[2]).swapaxes(1, 2)
    seen, w = by_group.reshape(job.m, job.groups, job.k), operands[1].reshape(job.k, job.n)
    filters = job.n // job.groups

    def convolve(m: slice, k: slice, n: slice) -> Array:
        edges = sorted({n.start, n.stop, *range(round_up(n.start, filters), n.stop, filters)})
        pieces = (
            kernel.product.evaluate(seen[m, left // filters, k], w[k, left:right])[0]
            for left, right in pairwise(edges)
        )
        return np.hstack(list(pieces))

    return convolve
