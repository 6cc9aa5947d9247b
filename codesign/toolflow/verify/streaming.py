"""Checking a pipeline's core at its stream ports: its values, its latency and its interval."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

import numpy as np
from amaranth.hdl import ClockDomain, Module

from codesign.atoms.dataflow.core import CORE, Core, core_verilog
from codesign.atoms.dataflow.pipeline import Pipeline
from codesign.base.arrays import Array
from codesign.base.drafts import draft_folder
from codesign.base.progress import progress
from codesign.ir.kernels.network import Network
from codesign.ir.samples import Samples
from codesign.ir.workload import Workload
from codesign.schedule.interpret import interpret_from
from codesign.schedule.plan import Plan
from codesign.toolflow.verify.amaranth_bench import amaranth_simulator
from codesign.toolflow.verify.compare import Verification, wrong_outputs
from codesign.toolflow.verify.harness import BUILT_IN, choose_simulator
from codesign.toolflow.verify.simulators import Simulator
from codesign.toolflow.verify.stream_bench import Beat, StreamBench

_EXPOSED = f'`verilator_config\npublic_flat_rw -module "{CORE}" -var "*"\n'


@dataclass(frozen=True, kw_only=True)
class StreamVerification(Verification):
    """The latency is the first sample's, and the interval is that between the last two."""

    stream_latency_cycles: int
    stream_interval_cycles: int


def verify_stream(
    workload: Workload, plan: Plan, pipeline: Pipeline, samples: Samples, simulator: str
) -> StreamVerification:
    """Run the samples back to back, and again from the first until every stage has settled."""
    chosen, timing = choose_simulator(simulator, needs_verilog=False), pipeline.timing
    given = list(islice(cycle(samples), max(samples.count, timing.samples)))
    [(position, step)] = (
        each for each in enumerate(plan.steps) if isinstance(each[1].kernel, Network)
    )
    traces = list(map(plan.mapping.trace, given))
    beats = played(pipeline, [trace[step.operands[0]] for trace in traces], chosen)
    results, ends = results_of(pipeline, beats), [beat.cycle for beat in beats if beat.tlast]
    mismatches, failures, outputs = 0, list[str](), list[dict[str, Array]]()
    for number, (sample, trace, result) in enumerate(zip(given, traces, results, strict=False)):
        # The host may lose a wrong result, as a softmax does, so that is compared by itself too.
        own = {step.name: trace[step.results[0]].ravel()}
        outputs.append(interpret_from(plan, position + 1, {**trace, step.results[0]: result}))
        wrong, cause = wrong_outputs(outputs[-1], workload.named_outputs(workload.trace(sample)))
        wrong, cause = (wrong, cause) if wrong else wrong_outputs({step.name: result}, own)
        mismatches += wrong
        failures += [f"sample {number}: {cause}"] * bool(wrong)
    each = pipeline.output.sample_beats
    if len(results) < len(given):
        failures.append(f"sample {len(results)} hung: only {len(beats):,} beats came in all")
    elif ends != [beat.cycle for beat in beats[each - 1 :: each]]:
        failures.append("tlast does not mark the last beat of each sample")
    latency, interval = (ends[0], ends[-1] - ends[-2]) if len(ends) > 1 else (0, 0)
    for name, got in (("latency", latency), ("interval", interval)):
        if got != (due := getattr(timing, name)):
            failures.append(f"its {name} is {got:,} cycles, not {due:,}")
    return StreamVerification(
        passed=not failures,
        simulator=chosen.NAME if chosen else BUILT_IN,
        samples=len(given),
        mismatches=mismatches,
        predicted_cycles=timing.latency,
        simulated_cycles=latency,
        failure=next(iter(failures), None),
        outputs=samples.gather(outputs[: samples.count]) if outputs[samples.count - 1 :] else {},
        stream_latency_cycles=latency,
        stream_interval_cycles=interval,
    )


def played(
    pipeline: Pipeline, inputs: Sequence[Array], simulator: Simulator | None, stalls: float = 0
) -> list[Beat]:
    """Return the beats that the core gives for some samples. None is Amaranth's simulator."""
    content, size = b"".join(x.tobytes() for x in inputs), pipeline.input.bytes
    beats = [
        int.from_bytes(content[at : at + size], "little") for at in range(0, len(content), size)
    ]
    due = pipeline.timing.latency + len(inputs) * pipeline.timing.interval
    patience = (200 if stalls else 2) * due + 100
    bench = StreamBench(beats, len(inputs) * pipeline.output.sample_beats, patience, stalls)
    if simulator is None:
        with progress(f"simulating with {BUILT_IN}"):
            return _in_amaranth(pipeline, bench)
    build = simulator.build({"exposed.vlt": _EXPOSED, f"{CORE}.v": core_verilog(pipeline)}, CORE)
    with draft_folder() as folder, progress(f"simulating with {simulator.NAME}"):
        (path := folder / "bench.pickle").write_bytes(pickle.dumps(bench))
        simulator.run(build, CORE, "codesign.toolflow.verify.cocotb_stream", folder)
        return list(pickle.loads(path.read_bytes()).got)


def results_of(pipeline: Pipeline, beats: Sequence[Beat]) -> Array:
    """Return a row of elements for each whole sample among the beats."""
    port = pipeline.output
    whole = beats[: len(beats) - len(beats) % port.sample_beats]
    content = b"".join(beat.tdata.to_bytes(port.bytes, "little") for beat in whole)
    return np.frombuffer(content, port.dtype).reshape(-1, port.sample_beats * port.elements)


def _in_amaranth(pipeline: Pipeline, bench: StreamBench) -> list[Beat]:
    top, core = Module(), Core(pipeline)
    top.domains.sync, top.submodules.core = ClockDomain("sync"), core
    source, sink = core.s_axis, core.m_axis

    async def play(context: Any) -> None:
        while not bench.is_over:
            for port, value in zip(
                (source.tdata, source.tvalid, sink.tready), bench.drive(), strict=True
            ):
                context.set(port, value)
            bench.observe(*map(context.get, (source.tready, sink.tvalid, sink.tdata, sink.tlast)))
            await context.tick()

    simulator = amaranth_simulator(top)
    simulator.add_clock(1e-8)
    simulator.add_testbench(play)
    simulator.run()
    return bench.got
