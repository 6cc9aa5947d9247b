"""Fitting a board's host costs to the driver, as it runs on the simulated processor.

Each sample is one kernel. Its cycles are a sum of counts of work times their costs, and the costs
are found by non-negative least squares on the relative error. A start is measured apart.
"""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import nnls

from codesign.base.errors import ToolError
from codesign.base.progress import progress
from codesign.hardware.fpga.host import Host
from codesign.hardware.fpga.target import Target
from codesign.ir.kernels.fused import kernel_name
from codesign.ir.samples import Samples
from codesign.schedule.host_work import host_cycles, host_work
from codesign.schedule.plan import Plan
from codesign.toolflow.boards.host_samples import host_samples
from codesign.toolflow.boards.litex_project.client import BoardError, Cycles
from codesign.toolflow.boards.simulated import SimulatedSystem
from codesign.toolflow.boards.system import run_on_system

CACHE_BYTES = 4096  # of the data cache of LiteX's standard VexRiscv
OPTION = "calibrate --system"
_JOBS = 2
_SLOWEST = Host(300, 1000, 3000, 1000)  # for time-outs, since the target's own costs may be far out


def fitted_host(target: Target, offloaded: Plan) -> tuple[Target, list[dict[str, Any]]]:
    """Return the target with its host fitted, and a row for each sample.

    `offloaded` is any design for the target that has one start, and nothing on the host.
    """
    bare = SimulatedSystem(None, target, OPTION)
    every = (Plan(workload, None) for workload in host_samples())
    plans = [plan for plan in every if plan.steps]  # a transposed vector is only a view
    with progress(f"timing {len(plans)} kernels"), ThreadPoolExecutor(_JOBS) as pool:
        timed = list(pool.map(lambda plan: _cycles(bare, plan, target), plans))
    measured = [cycles.system + cycles.conversions for cycles in timed]
    steps = [plan.steps[0] for plan in plans]
    costs = _fit([host_work(s.kernel, s.specs, CACHE_BYTES) for s in steps], measured)

    started = _cycles(SimulatedSystem(offloaded.hardware, target, OPTION), offloaded, target)
    # Sparse kernels and plugins' have only the plain costs. They take those of work that is alike.
    host = Host(
        mac_cycles=round(costs["mac"] + costs["step"], 2),
        element_cycles=round(costs["result"] + costs["add"], 2),
        exp_cycles=costs["exponential"],
        start_cycles=started.system - started.accelerator,
        cache_bytes=CACHE_BYTES,
        costs=tuple(sorted(costs.items())),
    )
    rows = [
        {
            "kernel": kernel_name(step.kernel),
            "operands": " ".join(map(str, step.specs[:2])),
            "measured_cycles": cycles,
            "fitted_cycles": round(host_cycles(step.kernel, step.specs, host)),
        }
        for step, cycles in zip(steps, measured, strict=True)
    ]
    return replace(target, host=host), rows


def _cycles(system: SimulatedSystem, plan: Plan, target: Target) -> Cycles:
    samples = list(Samples.of(None, plan.mapping.inputs))
    try:
        [run] = run_on_system(system, plan, replace(target, host=_SLOWEST), samples)
    except BoardError as error:
        raise ToolError(f"cannot time {kernel_name(plan.steps[0].kernel)}: {error}") from error
    return run.cycles


def _fit(works: Sequence[Counter[str]], cycles: Sequence[int]) -> dict[str, float]:
    kinds = sorted({kind for work in works for kind in work})
    counts = np.array([[work[kind] for kind in kinds] for work in works])
    costs, _ = nnls(counts / np.array(cycles)[:, None], np.ones(len(cycles)))
    return {kind: float(f"{cost:.3g}") for kind, cost in zip(kinds, costs, strict=True)}
