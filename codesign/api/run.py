"""Running a schedule in software."""

import statistics
import time

from codesign.api.backends import COMPILED
from codesign.api.loops import Run, Schedule, chosen_backend, schedule_of
from codesign.base.errors import check_choice
from codesign.base.progress import progress
from codesign.extract.lower import Lowering
from codesign.extract.values import ValueGraph
from codesign.ir.expand import expanded
from codesign.ir.samples import Inputs, Samples
from codesign.ir.workload import Workload
from codesign.rewrites.saturate import saturate
from codesign.rewrites.source import Source
from codesign.schedule.interpret import interpret
from codesign.schedule.loops import nest
from codesign.schedule.plan import Plan
from codesign.software.fusion import Fusion

BACKENDS = ("auto", "numpy", *COMPILED)


def software_plan(workload: Workload) -> Plan:
    """The workload as it is written, all on the host."""
    source = Source(expanded(workload))
    return Plan(Lowering(ValueGraph(saturate(source, rules=())))({}, {}), None)


def run_plan(
    plan: Plan,
    inputs: Inputs,
    backend: str,
    threads: int | None = None,
    kept: dict[str, Schedule] | None = None,
) -> Run:
    """`kept` holds compiled schedules from one call to the next."""
    check_choice("backend", backend, BACKENDS)
    kept = {} if kept is None else kept
    if backend not in kept:
        if (name := chosen_backend(Fusion(plan), backend)) == "numpy":
            return _interpreted(plan, Samples.of(inputs, plan.mapping.inputs))
        kept[backend] = schedule_of(plan, name, threads)
    with progress(f"running with {kept[backend].backend}"):
        return kept[backend]._timed(inputs)


def _interpreted(plan: Plan, samples: Samples) -> Run:
    for step in plan.steps:
        nest(step)  # built once, outside the timing
    results, times = [], []
    with progress("running with numpy"):
        for sample in samples:
            began = time.perf_counter()
            results.append(interpret(plan, sample))
            times.append(time.perf_counter() - began)
    return Run(samples.gather(results), "numpy", samples.count, statistics.median(times))
