"""Running a schedule with NumPy, block by block as its loop tree says."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from codesign.base.arrays import Array
from codesign.base.numbers import round_up
from codesign.hardware.job import Job
from codesign.ir.kernels.arithmetic import Matmul
from codesign.ir.kernels.fused import share_operands
from codesign.ir.kernels.layout import Split
from codesign.ir.kernels.quantized import Lookup, ScaledSum
from codesign.ir.kernels.windows import Conv
from codesign.ir.sparse.convert import shaped
from codesign.ir.sparse.tensor import Sparse
from codesign.schedule.loops import blocks
from codesign.schedule.plan import Plan
from codesign.schedule.steps import AtomStep

# It gives the sums of one block, before the epilogue.
_Head: TypeAlias = Callable[[slice, slice, slice], Array]


def interpret(plan: Plan, sample: Mapping[str, Array]) -> dict[str, Array]:
    """Return the outputs by name, for one sample."""
    return interpret_from(plan, 0, plan.mapping.values_with(sample))


def interpret_from(plan: Plan, first: int, known: Mapping[str, Array]) -> dict[str, Array]:
    """Run the steps from number `first` on, given the tensors so far, and return the outputs."""
    values = dict(known)
    for step in plan.steps[first:]:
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
    (_, first), *later = share_operands(step.kernel, operands)
    head, result = _head(job, first), np.zeros((job.m, job.n), job.epilogue.dtype)

    def part(operand: Array, m: slice, n: slice) -> Array:
        """Return a block of a later stage's operand: a scalar, one row for all, or a matrix."""
        if operand.size == job.m * job.n and operand.ndim > 1:
            return operand.reshape(job.m, job.n)[m, n]
        return operand.reshape(-1)[n] if operand.ndim and operand.size == job.n else operand

    sums: Array = np.zeros(())
    for block in blocks(step):
        m, k, n = (slice(axis.start, axis.stop) for axis in block)
        sums = sums + head(m, k, n) if k.start else head(m, k, n)
        if k.stop == job.k:
            for stage, own in (each for each in later if not isinstance(each[0], Split)):
                # A table, or a sum's scales, may have the result's size only by chance.
                count = 0 if isinstance(stage, Lookup) else 1 if isinstance(stage, ScaledSum) else 2
                aligned = (part(each, m, n) for each in own[:count])
                [sums] = stage.evaluate(sums, *aligned, *own[count:])
            result[m, n] = sums
    return np.split(result, [view.axes[-1].padding for view in job.results[1:]], axis=1)


def _head(job: Job, operands: list[Array]) -> _Head:
    """Return what gives a block's sums. Any kernel but a product is worked out whole."""
    kernel = job.head
    if isinstance(kernel, Matmul):
        x, batch = operands[0].reshape(job.m, job.k), operands[1].reshape(-1, job.k, job.n)
        rows = job.m // job.batches
        return lambda m, k, n: kernel.evaluate(x[m, k], batch[m.start // rows, k, n])[0]
    if not isinstance(kernel, Conv):
        whole = kernel.evaluate(*operands)[0].reshape(job.m, job.n)
        return lambda m, k, n: whole[m, n]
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
