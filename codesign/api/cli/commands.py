"""The commands, as a thin layer over the library. Each returns what it has to say."""

import time
from argparse import Namespace
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from codesign.api.check import check as check_source
from codesign.api.check import in_dialect
from codesign.api.cli.tensors import read_inputs, tensor_files, write_outputs
from codesign.api.compare import compared, flattened
from codesign.api.datasets import quantization_error
from codesign.api.design import Design, load_design
from codesign.api.design_file import FOLDER, is_design_file
from codesign.api.explore import explore as explore_workload
from codesign.api.report.table import aligned, cell_text, csv_bytes, cycles_a_run, what_was_shown
from codesign.api.report.units import percent
from codesign.api.report.why import headline
from codesign.api.run import export_plan, run_plan
from codesign.api.sources import opened, plan_of
from codesign.api.sweep import OPTIONS, sweep_rows
from codesign.base.errors import InputError, check_choice
from codesign.base.files import as_path, check_destination, check_writable, write_files
from codesign.base.plugins import load_installed
from codesign.frontends.quantize.errors import describe_error, notice_destroyed
from codesign.hardware.fpga.resources import RESOURCES
from codesign.ir.dtypes import Spec
from codesign.ir.issues import InvalidGraph, report
from codesign.ir.samples import Samples
from codesign.ir.workload import Workload
from codesign.schedule.steps import VIEW
from codesign.search.columns import ACCURACY, ERROR, STREAM_COLUMNS
from codesign.search.losses import CAUSES

T = TypeVar("T")


class Outcome(NamedTuple):
    data: dict[str, Any]  # for --json
    text: str
    passed: bool = True


def load_plugins(files: list[str]) -> None:
    load_installed()
    for file in files:
        from codesign import plugin

        plugin.load(file)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _options(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names}


def _chosen(source: T, arguments: Namespace) -> T | Design:
    """Return the part of a design that --workload picks, or else the source as it is."""
    if (name := arguments.workload) is None:
        return source
    if not isinstance(source, Design) or not source.workloads:
        raise InputError("--workload picks from a design for several workloads, and this is none")
    check_choice("workload", name, source.workloads)
    return source.workloads[name]


def _design(arguments: Namespace) -> Design:
    return _chosen(load_design(arguments.design), arguments)


def _source(arguments: Namespace) -> Workload | Design:
    rounding = vars(arguments).get("rounding", "litert")
    return _chosen(opened(arguments.source, dict(arguments.dim), rounding), arguments)


def _named(arguments: Namespace) -> Any:
    """Return the source for a call that opens files by itself: a name, unless --workload picks."""
    return arguments.source if arguments.workload is None else _source(arguments)


def build(arguments: Namespace) -> Outcome:
    check_writable(as_path(arguments.output) / "program.json")
    return _written(_design(arguments).build(arguments.output))


def export(arguments: Namespace) -> Outcome:
    check_writable(as_path(arguments.output) / "model.py")
    if isinstance(source := _source(arguments), Design):
        return _written(source.export(arguments.output, arguments.backend))
    return _written(export_plan(plan_of(source), arguments.backend, arguments.output))


def convert(arguments: Namespace) -> Outcome:
    check_destination(as_path(arguments.output), ".json")
    source = _source(arguments)
    workload = source.to_loom() if isinstance(source, Design) else source
    if arguments.dialect is not None:
        workload = in_dialect(workload, arguments.dialect)
    if arguments.shard and arguments.dialect == "operation":
        raise InputError("the operation dialect has no shards; leave out --shard or --dialect")
    for operation in dict.fromkeys(name for _, name in arguments.shard):
        counts = [pair for pairs, name in arguments.shard if name == operation for pair in pairs]
        parts = dict(counts)
        if len(counts) > (1 if None in parts else len(parts)):
            raise InputError(f"--shard cuts {operation or 'each operation'} in two different ways")
        workload = workload.shard(parts.get(None, parts), operation)
    return _written(workload.save(arguments.output))


def einsum(arguments: Namespace) -> Outcome:
    from codesign.frontends.einsum import einsum as make
    from codesign.ir.sparse.notation import parse

    check_destination(as_path(arguments.output), ".json")
    formats = {name: format for name, _, format in arguments.tensor if format}
    if arguments.format is not None:
        formats[parse(arguments.expression).result.tensor] = arguments.format
    workload = make(arguments.expression, tensor_files(arguments), formats)
    written = _written(workload.save(arguments.output))
    ports = (*workload.inputs.items(), *workload.outputs.items())
    return written._replace(text="\n".join([*(f"{k}: {spec}" for k, spec in ports), written.text]))


def show(arguments: Namespace) -> Outcome:
    from codesign.api.show import show as draw

    options = {"only": arguments.only, "dims": dict(arguments.dim)}
    return _written(draw(_named(arguments), arguments.view, **options).save(arguments.output))


def _written(files: list[Path]) -> Outcome:
    return Outcome({"files": list(map(str, files))}, "\n".join(map(str, files)))


def verify(arguments: Namespace) -> Outcome:
    design = _design(arguments)
    has_files = (arguments.inputs, arguments.outputs) != (None, None) or arguments.tensor
    inputs = read_inputs(arguments, design._plan.mapping) if has_files else None
    result = design.verify(
        inputs, **_options(arguments, "rtl", "waves", "simulator", "system", "stream")
    )
    has_hung = isinstance(result.outputs, dict) and not result.outputs
    if has_files and not has_hung:
        write_outputs(arguments, design._plan.mapping, result.outputs)
    text = (
        f"{'PASSED' if result.passed else 'FAILED'}: {design.figures['atoms']}, "
        f"simulator {result.simulator}\n"
        f"  {counted(result.samples, 'sample')}, {counted(result.mismatches, 'wrong element')}\n"
    )
    data = result.to_json()
    if arguments.system:
        text += _beside("accelerator:", result.simulated_cycles, result.predicted_cycles) + "\n"
        text += _beside("in all:", data["system_cycles"], data["predicted_system_cycles"])
    elif arguments.stream:
        text += "\n".join(
            f"  {c}: {data[c]:,} simulated, {design.figures[c]:,} predicted" for c in STREAM_COLUMNS
        )
    else:
        text += (
            f"  {result.simulated_cycles:,} cycles simulated, {result.predicted_cycles:,} predicted"
        )
        if design._built and design._built.bus.dram:
            text += f", on an ideal memory; {design.figures['accel_cycles']:,} modelled on the DRAM"
    text += f"\n  {result.failure}" if result.failure else ""
    if result.quantization_error:
        notice_destroyed(design.id, result.quantization_error)
        text += f"\n  {describe_error(result.quantization_error)}"
    text += f"\n  trace: {arguments.waves}" if arguments.waves else ""
    return Outcome(data, text, result.passed)


def _beside(what: str, measured: int, predicted: int) -> str:
    gap = f" ({measured / predicted - 1:+.1%})" if measured and predicted else ""
    return f"  {what:13}{measured:,} cycles measured, {predicted:,} predicted{gap}"


def synth(arguments: Namespace) -> Outcome:
    from codesign.api.synthesis import write_netlist

    design = load_design(arguments.design)
    if arguments.netlist is not None:
        if arguments.system:
            raise InputError("--netlist is of the accelerator alone; leave out --system")
        write_netlist(design._hardware("no netlist"), design._target, as_path(arguments.netlist))
    result, estimated = design.synth(**_options(arguments, "place", "system")), design.figures
    rest = design._target.reserved if arguments.system else {}
    rows = [
        {
            "": name,
            "yosys": getattr(result, name),
            "estimated": estimated[name] + round(rest.get(name, 0)),
        }
        for name in RESOURCES
    ]
    lines = [f"{estimated['atoms']} on {design._target.name}", aligned(rows, list(rows[0]))]
    if path := result.critical_path:
        lines += [
            f"Up to {result.fmax_mhz:g} MHz; latency_us assumes {estimated['clock_mhz']:g} MHz.",
            f"Critical path: {path['logic_ns']} ns of logic and {path['routing_ns']} ns of routing",
            f"  from {path['from']}",
            f"  to   {path['to']}",
        ]
    lines += [f"Bitstream: {result.bitstream}"] * bool(result.bitstream)
    return Outcome(result.to_json(), "\n".join([*lines, *(f"Log: {log}" for log in result.logs)]))


def calibrate(arguments: Namespace) -> Outcome:
    from codesign.api.calibration import calibrated_target

    table, toml = (as_path(arguments.output) / name for name in ("measurements.csv", "target.toml"))
    check_writable(toml)
    check_writable(table)
    fitted, rows = calibrated_target(arguments.target, arguments.atoms, system=arguments.system)
    return _written(write_files({table: csv_bytes(rows), toml: fitted.to_toml().encode()}))


def run(arguments: Namespace) -> Outcome:
    source = _source(arguments)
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

    options = _options(arguments, "budget", "threads", "fit_host", "target")
    found = tune_source(_named(arguments), arguments.backend, dims=dict(arguments.dim), **options)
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


def explain(arguments: Namespace) -> Outcome:
    design = _design(arguments)
    rows = design._layers()
    if arguments.output:
        check_destination(as_path(arguments.output), ".csv")
        write_files({as_path(arguments.output): csv_bytes(rows)})
    columns = ["workload"] * bool(design.workloads)
    columns += "operation", "unit", "tiling", "cycles", "utilization", "dram_bytes", "bound"
    columns += ["precision"] * (len({row["precision"] for row in rows if row["macs"]}) > 1)
    columns += ["error_share"] * any("error_share" in row for row in rows)
    columns += ["why_on_host"] * bool(design._built and any(row["why_on_host"] for row in rows))
    working = [row for row in rows if row["unit"] != VIEW]
    text = f"{design._why}\n\n{aligned(working, columns)}"
    if views := len(rows) - len(working):
        text += f"\n(and {counted(views, 'view')}, which take no cycles)"
    text += "\nWith -o F.csv or --json, each row also has its kernel and its rewrites."
    summary = {"floor_cycles": design.figures["floor_cycles"], "losses": design.losses}
    return Outcome({"operations": rows, **summary, "changes": design._changes}, text)


def compare(arguments: Namespace) -> Outcome:
    designs = [load_design(file) for file in (arguments.a, arguments.b)]
    # A design that several workloads share may be set beside one that is for a single workload.
    is_shared = any(each.workloads for each in designs)
    designs = [
        each if is_shared and not each.workloads else _chosen(each, arguments) for each in designs
    ]
    rows, figures = compared(designs), [each.figures for each in designs]
    table = list(map(flattened, rows))
    if arguments.output:
        check_destination(as_path(arguments.output), ".csv")
        write_files({as_path(arguments.output): csv_bytes(table)})
    parts = [
        {"floor": own["floor_cycles"], **d.losses} for d, own in zip(designs, figures, strict=True)
    ]
    causes = [
        {"cause": cause.replace("_", " "), "cycles_a": parts[0][cause], "cycles_b": parts[1][cause]}
        for cause in parts[0]
    ]
    sides = zip("AB", designs, figures, strict=True)
    blocks = [f"{side}: {headline(own, design._target.name)}" for side, design, own in sides]
    for own in (causes, table):
        own = [
            row | {"b_less_a": row["cycles_b"] - row["cycles_a"]}
            for row in own
            if row["cycles_a"] or row["cycles_b"]
        ]
        blocks += [aligned(own, list(own[0]))] if own else []
    data = {"designs": figures, "losses": [each.losses for each in designs], "operations": rows}
    return Outcome(data, "\n\n".join(blocks))


def check(arguments: Namespace) -> Outcome:
    data: dict[str, Any] = {"valid": True, "issues": [], "macs": None, "inputs": [], "outputs": []}
    try:
        workload = check_source(_named(arguments), arguments.dialect, dict(arguments.dim))
    except InvalidGraph as error:
        invalid = {"valid": False, "issues": [issue.to_json() for issue in error.issues]}
        text = f"{arguments.source}: {report(error.issues).rstrip()}"
        return Outcome(data | invalid, text, passed=False)
    if workload is None:
        hint = "--dim sets its symbolic sizes"
        if is_design_file(arguments.source):
            hint = "--workload summarises one of its workloads"
        return Outcome(data, f"{arguments.source}: {report([])}\n  {hint}")

    def listed(ports: Mapping[str, Spec]) -> list[dict[str, Any]]:
        return [{"name": n, "shape": list(s.shape), "dtype": s.dtype} for n, s in ports.items()]

    operations = len(workload.graph.operations)
    lines = [
        f"{arguments.source}: {report([])}",
        f"  {counted(operations, 'operation')}, {counted(workload.macs, 'multiply-accumulate')}",
        *(f"  input  {name!r}: {spec}" for name, spec in workload.inputs.items()),
        *(f"  output {name!r}: {spec}" for name, spec in workload.outputs.items()),
        *(f"  no meaning is known for {name}" for name in dict.fromkeys(workload.unrunnable)),
    ]
    data["macs"] = workload.macs
    ports = {"inputs": listed(workload.inputs), "outputs": listed(workload.outputs)}
    return Outcome(data | ports, "\n".join(lines))


def prove(arguments: Namespace) -> Outcome:
    from codesign.toolflow.proofs.tools import find_sby, find_solver

    find_solver()
    find_sby()
    from codesign.toolflow.proofs.catalogue import obligations, verdict

    load_installed()
    verdicts = list(map(verdict, obligations(arguments.names)))
    width = max(len(each.name) for each in verdicts) + 2
    lines = [
        f"{each.status:9}{each.name:{width}}{each.claim}"
        + (f"\n{'':9}{each.counterexample}" if each.counterexample else "")
        for each in verdicts
    ]
    counts = Counter(each.status for each in verdicts)
    lines.append(", ".join(f"{count} {status}" for status, count in counts.most_common()))
    data = {"obligations": [each._asdict() for each in verdicts]}
    return Outcome(data, "\n".join(lines), not any(each.counterexample for each in verdicts))


def doctor(arguments: Namespace) -> Outcome:
    from codesign.api.doctor import survey
    from codesign.base.cache import cache_folder

    tools = survey()
    lines = [
        f"{'found' if tool.found else 'missing':8}{tool.name:14}{tool.use}\n{'':22}{tool.detail}"
        for tool in tools
    ]
    data = {"tools": [tool._asdict() for tool in tools], "cache": str(cache_folder())}
    return Outcome(data, "\n".join([*lines, f"Builds are cached in {cache_folder()}"]))


def _search_options(arguments: Namespace) -> dict[str, Any]:
    """Return the options that `explore` and `sweep` share, in the form that Python takes them."""
    files = _options(arguments, "calibrate", "validate", "labels")
    is_alone = len(arguments.workload) == 1
    return _options(arguments, *(name for name in OPTIONS if name != "dims")) | {
        "max": dict(sorted(arguments.max, reverse=True)),  # of two on one column, the lower holds
        "dims": dict(arguments.dim),
        "min": dict(sorted(arguments.min)),
        **{name: own[-1] if own and is_alone else own for name, own in files.items()},
    }


def explore(arguments: Namespace) -> Outcome:
    began, folder = time.perf_counter(), as_path(arguments.output)
    for name in ("front.csv", "front.json", "front.png", "report.html"):
        check_writable(folder / name)
    own = ("target", "hardware", "bus", "batch", "verify", "synth", "jobs", "scheduler")
    options = _options(arguments, *own) | _search_options(arguments)
    front = explore_workload(arguments.workload, **options)
    front.save(folder)
    summary, best = front.summary, front.fastest()
    summary["seconds"] = round(time.perf_counter() - began, 3)
    fastest, knee = (folder / FOLDER / f"{each.id}.json" for each in (best, front.knee()))
    failed = [row["design"] for row in front._rows if not row.get("verified", True)]
    text = (
        f"{front}\n\n"
        f"{summary['hardware_sets']:,} hardware sets and {summary['enodes']:,} e-nodes "
        f"({summary['stop_reason'].replace('_', ' ')}) in {summary['seconds']:.1f} s.\n"
        f"{what_was_shown(summary)}\n"
        f"Times assume {best.figures['clock_mhz']:g} MHz. "
        f"Energy is an estimate, from: {cell_text(best._target.energy.source)}.\n"
        f"Front:   {folder / 'front.csv'}, {folder / 'front.png'} and {folder / 'report.html'}\n"
        f"Knee:    {knee}, with the most samples a second for its area\n"
        f"Fastest: {fastest}"
    )
    if shares := [f"{c} {best.figures[c]:.2%}" for c in (ACCURACY, ERROR) if c in best.figures]:
        text += f", with {' and '.join(shares)}"
    if lost := max(best.losses.items(), key=itemgetter(1)) if best._built else None:
        share = percent(lost[1] / max(best.figures["latency_cycles"], 1))
        text += f"\n         Its largest loss is {share} of its time: {CAUSES[lost[0]]}."
    if arguments.verify:
        summary["failed"] = failed
        text += f"\n{len(front) - len(failed)} of {counted(len(front), 'design')} verified"
        text += f"; FAILED: {', '.join(failed)}. `verify` on one says why" * bool(failed)
    return Outcome(summary | {"fastest": str(fastest), "knee": str(knee)}, text, not failed)


def sweep(arguments: Namespace) -> Outcome:
    check_destination(path := as_path(arguments.output), ".csv")
    axes = arguments.targets, arguments.buses, arguments.batches
    workers = arguments.jobs, arguments.scheduler
    rows = sweep_rows(arguments.workload, axes, *workers, _search_options(arguments))
    write_files({path: csv_bytes(rows)})
    fronts = groupby(rows, itemgetter(*(place := ("target", "bus", "batch"))))
    fastest = [min(own, key=cycles_a_run) for _, own in fronts]
    table = aligned(fastest, (*place, "latency_us", "samples_per_second", "area", "atoms"))
    data = {"fronts": len(fastest), "designs": len(rows), "files": [str(path)]}
    return Outcome(data, f"The fastest design of each front:\n{table}\n\nAll {len(rows):,}: {path}")
