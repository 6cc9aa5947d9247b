"""Running a schedule with NumPy, block by block as its loop tree says."""

from collections.abc import Mapping
from itertools import accumulate

import numpy as np

from codesign.base.arrays import Array
from codesign.ir.kernels.arithmetic import Matmul
from codesign.ir.kernels.fused import share_operands
from codesign.ir.kernels.layout import Split
from codesign.schedule.loops import blocks
from codesign.schedule.plan import AtomStep, Plan


def interpret(plan: Plan, sample: Mapping[str, Array]) -> dict[str, Array]:
    """The outputs by name, for one sample."""
    values = plan.mapping.folded | {key: sample[name] for name, key in plan.inputs.items()}
    for step in plan.steps:
        operands = [
            values[tensor].reshape(spec.shape)
            for tensor, spec in zip(step.operands, step.specs, strict=True)
        ]
        results = (
            _tiled(step, operands)
            if isinstance(step, AtomStep)
            else step.kernel.evaluate(*operands)
        )
        values.update(zip(step.results, results, strict=True))
    shapes = {name: spec.shape for name, spec in plan.mapping.outputs.items()}
    return {name: values[key].reshape(shapes[name]) for name, key in plan.outputs.items()}


def _tiled(step: AtomStep, operands: list[Array]) -> list[Array]:
    job = step.job
    stages = [
        s for s in share_operands(step.kernel, range(len(operands))) if not isinstance(s[0], Split)
    ]
    matrices = {operand.position for operand in job.activations}
    result = np.zeros((job.m, job.n), job.epilogue.dtype)
    sums = np.zeros(0, np.int32)
    for block in blocks(step):
        m, k, n = (slice(axis.start, axis.stop) for axis in block)
        running: list[Array] = []
        for stage, own in stages:
            if isinstance(stage, Matmul):
                [part] = stage.evaluate(operands[0].reshape(job.m, job.k)[m, k], operands[1][k, n])
                sums = sums + part if k.start else part
                running = [sums]
                if k.stop < job.k:
                    break
                continue
            parts = [
                operands[i].reshape(job.m, job.n)[m, n]
                if i in matrices
                else _columns(operands[i], n)
                for i in own
            ]
            running = stage.evaluate(*running, *parts)
        else:
            result[m, n] = running[0]
    return np.split(result, list(accumulate(job.result_cols[:-1])), axis=1)


def _columns(vector: Array, n: slice) -> Array:
    return vector[n] if vector.ndim else vector
