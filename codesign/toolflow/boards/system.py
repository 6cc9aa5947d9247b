"""Running a design's driver on a simulated board, and checking the values that it gives."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from codesign.base.arrays import Array
from codesign.base.progress import progress
from codesign.hardware.fpga.target import Target
from codesign.ir.dtypes import item_bytes
from codesign.ir.samples import Samples
from codesign.ir.sparse.tensor import VALUES, parts_of
from codesign.ir.workload import Workload
from codesign.schedule.checked import checked_program
from codesign.schedule.plan import Plan
from codesign.schedule.program import Program
from codesign.toolflow.boards.litex_project.client import PRELOAD, RUN, BoardError, Cycles, Monitor
from codesign.toolflow.boards.project import (
    MEMORY_ADDRESS,
    check_memory,
    driver_address,
    driver_project,
    rough_cycles,
)
from codesign.toolflow.boards.simulated import SimulatedSystem, compiled_driver
from codesign.toolflow.bundle.driver import driver_files
from codesign.toolflow.verify.compare import Verification, is_near, wrong_outputs
from codesign.toolflow.verify.driver import STALE, tensor_from


@dataclass(frozen=True, kw_only=True)
class SystemVerification(Verification):
    """It passes on values alone. `system_cycles` leaves out conversions, as a latency does."""

    system_cycles: int
    predicted_system_cycles: int


class SystemRun(NamedTuple):
    outputs: dict[str, Array]
    misplaced: int  # wrong coordinates of compressed outputs
    cycles: Cycles  # of a first sample, they include any preload


def run_on_system(
    system: SimulatedSystem, plan: Plan, target: Target, samples: list[dict[str, Array]]
) -> Iterator[SystemRun]:
    """Yield a run for each of the samples, which must all suit the plan."""
    program = checked_program(plan)
    check_memory(program, target)
    files = driver_files(plan, program, "under test")
    driver = compiled_driver(files | driver_project(program, plan.hardware, target))
    entry = driver_address(program)
    # Over the serial port, a large image would take longer to simulate than the samples do.
    memory = program.image.contents.ljust(entry - MEMORY_ADDRESS, b"\0") + driver
    with system.started(rough_cycles(program, target), memory) as port:
        monitor = Monitor(port)
        before = monitor.call(entry, PRELOAD, 0) if program.preload else Cycles(0, 0, 0)
        for sample in samples:
            # The last sample's outputs must not pass for this one's.
            for offset, size in _computed_values(plan, program):
                monitor.write(MEMORY_ADDRESS + offset, bytes([STALE]) * size)
            for name, (offset, _) in program.inputs.items():
                monitor.write(MEMORY_ADDRESS + offset, sample[name].tobytes())
            cycles = Cycles(*map(sum, zip(before, monitor.call(entry, RUN, 0), strict=True)))
            read = {
                name: tensor_from(monitor.read(MEMORY_ADDRESS + offset, spec.bytes), spec)
                for name, (offset, spec) in program.outputs.items()
            }
            outputs = {name: tensor for name, (tensor, _) in read.items()}
            yield SystemRun(outputs, sum(wrong for _, wrong in read.values()), cycles)
            before = Cycles(0, 0, 0)


def _computed_values(plan: Plan, program: Program) -> Iterator[tuple[int, int]]:
    """Yield where each output's values lie, and their bytes. A pattern comes with the image."""
    made = {tensor for step in plan.steps for tensor in step.results} - plan.mapping.laid_out.keys()
    for name, (offset, spec) in program.outputs.items():
        if plan.outputs[name] in made:
            values = parts_of(spec)[VALUES]
            yield offset + values.offset, values.length * item_bytes(values.dtype)


def verify_on_system(
    workload: Workload, plan: Plan, target: Target, samples: Samples, figures: dict[str, Any]
) -> SystemVerification:
    """Compare the outputs with the reference's. `figures` is the design's row of its front."""
    system = SimulatedSystem(plan.hardware, target, "--system")
    runs, mismatches, failure = list[SystemRun](), 0, None
    # The driver's floats are summed in another order than NumPy's, and it has another libm.
    has_floats = any(
        spec.dtype.startswith("float") and not plan.converts(step)
        for step in plan.steps
        for spec in step.specs
    )
    try:
        with progress("simulating the system"):
            for own, alike in groupby(samples, plan.for_sample):
                runs.extend(run_on_system(system, own, target, list(alike)))
    except BoardError as error:
        failure = f"sample {len(runs)}: {error}"
    for number, (sample, run) in enumerate(zip(samples, runs, strict=False)):
        got, wanted = run.outputs, workload.named_outputs(workload.trace(sample))
        wanted = {k: got[k] if has_floats and is_near(got[k], a) else a for k, a in wanted.items()}
        wrong, cause = wrong_outputs(got, wanted)
        mismatches += wrong + run.misplaced
        if wrong + run.misplaced and not failure:
            failure = f"sample {number}: {cause or 'coordinates of a result are wrong'}"
    first = runs[0].cycles if runs else Cycles(0, 0, 0)
    return SystemVerification(
        passed=failure is None,
        simulator="verilator",
        samples=len(runs),
        mismatches=mismatches,
        predicted_cycles=figures["accel_cycles"],
        simulated_cycles=first.accelerator,
        failure=failure,
        outputs=samples.gather([run.outputs for run in runs]) if len(runs) == samples.count else {},
        system_cycles=first.system,
        predicted_system_cycles=figures["latency_cycles"],
    )
