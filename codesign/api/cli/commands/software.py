"""The commands that run a schedule on a CPU or a GPU, tune it and export it."""

from argparse import Namespace
from dataclasses import asdict

from codesign.api.cli.commands.shared import (
    Outcome,
    chosen_source,
    counted,
    named_source,
    options_of,
    written,
)
from codesign.api.cli.tensors import read_inputs, write_outputs
from codesign.api.datasets import quantization_error
from codesign.api.design import Design
from codesign.api.report.table import aligned
from codesign.api.run import export_plan, run_plan
from codesign.api.sources import plan_of
from codesign.base.files import as_path, check_writable
from codesign.frontends.quantize.errors import describe_error, notice_destroyed
from codesign.ir.samples import Samples


def run(arguments: Namespace) -> Outcome:
    source = chosen_source(arguments)
    workload = source._source.workload if isinstance(source, Design) else source
    plan = plan_of(source)
    inputs = read_inputs(arguments, plan.mapping)
    done = run_plan(plan, inputs, arguments.backend, arguments.threads)
    write_outputs(arguments, plan.mapping, done.outputs)
    samples = counted(done.samples, "sample")
    text = f"{samples} on {done.backend}: {done.seconds * 1e3:.3g} ms a sample"
    data = {"backend": done.backend, "samples": done.samples, "seconds": done.seconds}
    if error := quantization_error(workload, Samples.of(inputs, workload.inputs)):
        notice_destroyed(workload.name, error)
        return Outcome(data | {"quantization_error": error}, f"{text}\n  {describe_error(error)}")
    return Outcome(data, text)


def tune(arguments: Namespace) -> Outcome:
    from codesign.api.tune import tune as tune_source

    options = options_of(arguments, "budget", "threads", "fit_host", "target")
    found = tune_source(
        named_source(arguments), arguments.backend, dims=dict(arguments.dim), **options
    )
    before, after = (
        sum(row["count"] * row[key] for row in found.nests) for key in ("before_us", "best_us")
    )
    timing = "before_us", "best_us", "share_of_peak"
    peaks = {kind: rate / 1e9 for kind, rate in found.peaks.items()}
    tried = counted(found.candidates, "schedule")
    lines = [
        aligned(found.nests, ("operation", "count", "tried", *timing, "bound", "schedule")),
        "",
        f"{tried} on {found.backend}, {found.wrong} of them wrong.",
        f"Its nests took {before:,.1f} us a sample, and now take {after:,.1f}.",
        f"Measured peak, a second: {peaks.get('byte', peaks['short']):,.1f} G multiply-adds of "
        f"bytes, {peaks['float']:,.1f} G of floats, {peaks['bytes']:,.1f} GB of memory.",
        *(f"{arguments.fit_host}: {name} = {cost:g}" for name, cost in (found.host or {}).items()),
    ]
    return Outcome(asdict(found), "\n".join(lines))


def export(arguments: Namespace) -> Outcome:
    check_writable(as_path(arguments.output) / "model.py")
    if isinstance(source := chosen_source(arguments), Design):
        return written(source.export(arguments.output, arguments.backend))
    return written(export_plan(plan_of(source), arguments.backend, arguments.output))
