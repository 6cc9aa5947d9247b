"""Checking a design's simulated values and cycles against the reference and the prediction."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, groupby, repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.ir.kernels.indexed import Einsum
from codesign.ir.samples import Outputs, Samples
from codesign.ir.sparse.tensor import Sparse, values_of
from codesign.ir.workload import Workload
from codesign.schedule.checked import checked_program
from codesign.schedule.plan import Plan
from codesign.schedule.program import Program, Stored, compile_program
from codesign.toolflow.verify.driver import BASE, Session, Trace, cycle_limit
from codesign.toolflow.verify.harness import BUILT_IN, Harness, choose_simulator

_REORDERED = 1e-4  # of the largest value


@dataclass(frozen=True)
class Verification:
    """`mismatches` counts wrong output elements. The cycles are those of the first sample."""

    passed: bool
    simulator: str
    samples: int
    mismatches: int
    predicted_cycles: int
    simulated_cycles: int
    failure: str | None  # what went wrong first
    outputs: Outputs = field(repr=False)
    quantization_error: dict[str, Any] | None = None  # of the reference, against a float model

    def __bool__(self) -> bool:
        return self.passed

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "outputs"}


def verify(
    workload: Workload,
    plan: Plan,
    samples: Samples,
    *,
    simulator: str = "auto",
    rtl: Path | None = None,
    waves: Path | None = None,
) -> Verification:
    """Simulate the plan on the samples, and compare its outputs and cycles with those expected."""
    if plan.hardware is None:
        return _verify_software(workload, plan, samples, bool(rtl or waves))
    needs_verilog = bool(rtl or plan.hardware.verilog_sources())
    chosen = choose_simulator(simulator, needs_verilog=needs_verilog)
    harness = Harness(plan.hardware, chosen, rtl)
    mismatches, failure, runs = 0, None, list(_runs(harness, plan, samples, waves))
    for number, (own, sample, trace, due) in enumerate(runs):
        wanted = workload.named_outputs(workload.trace(sample))
        wrong, cause = wrong_outputs(trace.tensors, wanted)
        mismatches += wrong + trace.misplaced
        if failure:
            continue
        if launch := trace.hung_in:
            failure = (
                f"sample {number} hung: no interrupt within {cycle_limit(launch):,} cycles of "
                f"the launch that begins with {launch.names[0]}, due in {launch.timing.cycles:,}"
            )
        elif trace.misplaced:
            failure = f"sample {number}: {trace.misplaced:,} coordinates of a result are wrong"
        elif wrong:
            failure = f"sample {number}: {_first_wrong_step(harness, own, sample) or cause}"
        elif trace.cycles != due:
            failure = f"sample {number} took {trace.cycles:,} cycles, not {due:,}"
    return Verification(
        passed=failure is None,
        simulator=chosen.NAME if chosen else BUILT_IN,
        samples=len(runs),
        mismatches=mismatches,
        predicted_cycles=runs[0].due,
        simulated_cycles=runs[0].trace.cycles,
        failure=failure,
        outputs=samples.gather([run.trace.tensors for run in runs[: samples.count]]),
    )


class _Run(NamedTuple):
    plan: Plan
    sample: dict[str, Array]
    trace: Trace
    due: int  # cycles


def _runs(harness: Harness, plan: Plan, samples: Samples, waves: Path | None) -> Iterator[_Run]:
    """Yield a run for each sample. One with compressed inputs of its own gets its own program."""
    for number, (own, alike) in enumerate(groupby(samples, plan.for_sample)):
        program, given = checked_program(own), list(alike)
        # It takes a second sample to show that resident weights stay.
        given *= 2 if program.preload and samples.count == 1 else 1
        traces = _simulate(harness, own, program, program.outputs, given, None if number else waves)
        dues = chain([program.cycles], repeat(program.steady_cycles))
        yield from map(partial(_Run, own), given, traces, dues)
        if traces[-1].hung_in:
            return


def _verify_software(
    workload: Workload, plan: Plan, samples: Samples, wants_rtl: bool
) -> Verification:
    """Check the rewritten graph, which is all there is to check where there is no hardware."""
    if wants_rtl:
        raise InputError("this design is all software: it has no RTL to check or to trace")
    got = [plan.mapping.named_outputs(plan.mapping.trace(sample)) for sample in samples]
    reordered = any(isinstance(step.kernel, Einsum) for step in plan.steps)
    mismatches, failure = 0, None
    for number, (sample, outputs) in enumerate(zip(samples, got, strict=True)):
        wanted = workload.named_outputs(workload.trace(sample))
        wanted = {
            k: outputs[k] if reordered and is_near(outputs[k], a) else a for k, a in wanted.items()
        }
        wrong, cause = wrong_outputs(outputs, wanted)
        mismatches += wrong
        if wrong and not failure:
            failure = f"sample {number}: {cause}"
    gathered = samples.gather(got)
    return Verification(not failure, "none", len(got), mismatches, 0, 0, failure, gathered)


def is_near(got: Array, wanted: Array) -> bool:
    """Say whether two arrays differ only as floats do that are summed in another order."""
    got, wanted = values_of(got), values_of(wanted)
    if wanted.dtype.kind != "f" or got.shape != wanted.shape:
        return False
    largest = np.max(abs(wanted), where=np.isfinite(wanted), initial=0)
    return bool(np.allclose(got, wanted, rtol=0, atol=_REORDERED * largest, equal_nan=True))


def _simulate(
    harness: Harness,
    plan: Plan,
    program: Program,
    watched: dict[str, Stored],
    samples: list[dict[str, Array]],
    waves: Path | None = None,
) -> list[Trace]:
    bus = harness.hardware.bus
    if BASE + program.image.size > 2**bus.address_bits:
        raise InputError(f"{plan.mapping.name}: the testbench cannot place its memory image")
    results = {tensor for step in plan.steps for tensor in step.results}
    results -= plan.mapping.laid_out.keys()
    computed = [
        Stored(program.image.tensor(tensor), plan.mapping.spec(tensor))
        for tensor in sorted(results)
        if program.image.has(tensor)
    ]
    session = Session(
        bus.bytes, program.phases, program.inputs, watched, computed, samples, program.preload
    )
    return harness.run(program.image.contents, session, waves)


def _first_wrong_step(harness: Harness, plan: Plan, sample: dict[str, Array]) -> str | None:
    """Run the same hardware again with every result stored, since most never leave the chip."""
    program = compile_program(plan, keep_on_chip=False)
    names = {tensor: step.name for step in plan.steps for tensor in step.results}
    # A view is never made, and what a group passes on never leaves the chip.
    stored = filter(program.image.has, names.keys() - plan.mapping.laid_out.keys())
    names = {tensor: names[tensor] for tensor in sorted(stored, key=[*names].index)}
    watched = {t: Stored(program.image.tensor(t), plan.mapping.spec(t)) for t in names}
    [trace] = _simulate(harness, plan, program, watched, [sample])
    wanted = plan.mapping.trace(sample)
    for tensor, name in names.items():
        if element := _wrong_element(trace.tensors[tensor], wanted[tensor]):
            return f"the first wrong operation is {name}: {element}"
    return None


def wrong_outputs(got: Mapping[str, Array], wanted: Mapping[str, Array]) -> tuple[int, str | None]:
    """Return how many elements differ, and a description of the first that does."""
    count = sum(int(_differences(got[name], wanted[name]).sum()) for name in wanted)
    found = ((name, _wrong_element(got[name], wanted[name])) for name in wanted)
    causes = (f"the output {name!r} is wrong: {element}" for name, element in found if element)
    return count, next(causes, None)


def _differences(got: Array, wanted: Array) -> Array:
    """Return where two arrays differ. Bits are compared, so that a NaN equals itself."""
    got, wanted = values_of(got), values_of(wanted)
    bits = f"u{wanted.itemsize}"
    return np.asarray(got.view(bits) != wanted.view(bits))


def _wrong_element(got: Array, wanted: Array) -> str | None:
    wrong = np.flatnonzero(_differences(got, wanted))
    if not wrong.size:
        return None
    word = "entry" if isinstance(wanted, Sparse) else "element"
    got, wanted = values_of(got), values_of(wanted)
    index = [int(i) for i in np.unravel_index(wrong[0], wanted.shape)]
    share = f"{wrong.size:,} of {wanted.size:,} differ"
    return f"{word} {index} is {got[*index]}, not {wanted[*index]} ({share})"
