"""Running a schedule in software."""

import statistics
import time
from pathlib import Path

from codesign.api.backends import COMPILED, best_backend, open_backend
from codesign.api.loops import Run, Schedule, schedule_of
from codesign.api.streams import StreamSchedule, has_streams
from codesign.base.errors import check_choice
from codesign.base.files import PathLike
from codesign.base.progress import progress
from codesign.frontends.quantize.not_finite import notice_encoded_inputs
from codesign.ir.samples import Inputs, Samples
from codesign.schedule.interpret import interpret
from codesign.schedule.loops import nest
from codesign.schedule.plan import Plan
from codesign.schedule.steps import AtomStep
from codesign.software.cpu.compiler import find_compiler
from codesign.software.statements import Statement, operations

BACKENDS = ("auto", "numpy", *COMPILED)


def compiled(
    plan: Plan, backend: str, threads: int | None = None, *, plain: bool = False
) -> Schedule:
    """Return the plan's schedule on the named backend, which must be one that compiles."""
    if (name := _chosen(plan, backend)) == "numpy":
        find_compiler()  # it says how to get one
    if has_streams(plan):
        return StreamSchedule(plan, open_backend(name, threads))
    return schedule_of(plan, open_backend(name, threads), plain=plain)


def export_plan(plan: Plan, backend: str, folder: PathLike) -> list[Path]:
    """Write the schedule that `run_plan` would use on "cpu" or "cuda", to stand alone."""
    check_choice("backend", backend, ("cpu", "cuda"))
    return compiled(plan, backend).export(folder)


def is_compiled(plan: Plan) -> bool:
    """Return whether this machine has a backend that compiles the plan."""
    return _chosen(plan, "auto") != "numpy"


def _chosen(plan: Plan, backend: str) -> str:
    if backend != "auto":
        return backend
    ops = () if has_streams(plan) else operations(plan)
    return best_backend(needs_python=any(Statement((op,)).needs_python for op in ops))


def run_plan(
    plan: Plan,
    inputs: Inputs,
    backend: str,
    threads: int | None = None,
    kept: dict[str, Schedule] | None = None,
) -> Run:
    """Run a plan on the named backend. `kept` holds compiled schedules from call to call."""
    check_choice("backend", backend, BACKENDS)
    notice_encoded_inputs(plan.mapping, inputs)
    kept = {} if kept is None else kept
    if backend not in kept:
        if (name := _chosen(plan, backend)) == "numpy":
            return _interpreted(plan, Samples.of(inputs, plan.mapping.inputs))
        kept[backend] = compiled(plan, name, threads)
    with progress(f"running with {kept[backend].backend}"):
        return kept[backend]._timed(inputs)


def _interpreted(plan: Plan, samples: Samples) -> Run:
    for step in (step for step in plan.steps if isinstance(step, AtomStep)):
        nest(step)  # built once, outside the timing
    results, times = [], []
    with progress("running with numpy"):
        for sample in samples:
            began = time.perf_counter()
            results.append(interpret(plan, sample))
            times.append(time.perf_counter() - began)
    return Run(samples.gather(results), "numpy", samples.count, statistics.median(times))
