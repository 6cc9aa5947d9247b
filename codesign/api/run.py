"""Running a schedule in software."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import ToolError, check_choice
from codesign.base.progress import progress
from codesign.extract.lower import Lowering
from codesign.extract.values import ValueGraph
from codesign.gpu.devices import Emulator, Gpu, find_gpu
from codesign.gpu.runner import Runner
from codesign.ir.expand import expanded
from codesign.ir.kernels.templated import Templated
from codesign.ir.samples import Inputs, Outputs, Samples
from codesign.ir.workload import Workload
from codesign.rewrites.saturate import saturate
from codesign.rewrites.source import Source
from codesign.schedule.interpret import interpret
from codesign.schedule.loops import nest
from codesign.schedule.plan import Plan

BACKENDS = ("auto", "numpy", "cuda", "cuda-emulated")


class Run(NamedTuple):
    outputs: Outputs
    backend: str
    samples: int
    seconds: float  # the median for a sample, once compiled


def software_plan(workload: Workload) -> Plan:
    """The workload as it is written, all on the host."""
    return Plan(Lowering(ValueGraph(saturate(Source(expanded(workload)), rules=())))({}, {}), None)


def run_plan(plan: Plan, inputs: Inputs, backend: str) -> Run:
    check_choice("backend", backend, BACKENDS)
    samples = Samples.of(inputs, plan.mapping.inputs)
    backend = _best_backend(plan) if backend == "auto" else backend
    run_batch, batch = _prepare(plan, backend)
    results, times = [], []
    with progress(f"running with {backend}"):
        for first in range(0, samples.count, batch):
            count = min(batch, samples.count - first)
            began = time.perf_counter()
            results.append(
                run_batch({n: a[first:][:count] for n, a in samples.stacked.items()}, count)
            )
            times.append((time.perf_counter() - began) / count)
    stacked = {name: np.concatenate([result[name] for result in results]) for name in results[0]}
    return Run(samples.shaped(stacked), backend, samples.count, statistics.median(times))


def _best_backend(plan: Plan) -> str:
    if any(isinstance(s.kernel, Templated) and not s.kernel.MEANING.spelling for s in plan.steps):
        return "numpy"
    try:
        find_gpu()
    except ToolError:
        return "numpy"
    return "cuda"


def _prepare(
    plan: Plan, backend: str
) -> tuple[Callable[[Mapping[str, Array], int], dict[str, Array]], int]:
    """A function from a batch of inputs to its outputs, and the most samples that it takes."""
    if backend != "numpy":
        runner = Runner(plan, Gpu if backend == "cuda" else Emulator)
        return runner, runner.batch
    for step in plan.steps:
        nest(step)  # built once, outside the timing

    def run_one(batch: Mapping[str, Array], count: int) -> dict[str, Array]:
        outputs = interpret(plan, {name: array[0, ...] for name, array in batch.items()})
        return {name: array[None] for name, array in outputs.items()}

    return run_one, 1
