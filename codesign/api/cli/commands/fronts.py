"""The commands that search for designs, and that explain them."""

import time
from argparse import Namespace
from itertools import groupby
from operator import itemgetter
from typing import Any

from codesign.api.cli.commands.shared import (
    Outcome,
    chosen,
    chosen_design,
    counted,
    options_of,
)
from codesign.api.compare import compared, flattened
from codesign.api.design import load_design
from codesign.api.design_file import FOLDER
from codesign.api.explore import explore as explore_workload
from codesign.api.report.table import aligned, cell_text, csv_bytes, what_was_shown
from codesign.api.report.units import cycles_a_run, percent
from codesign.api.report.why import GROUPS, headline
from codesign.api.sweep import OPTIONS, sweep_rows
from codesign.base.files import as_path, check_destination, check_writable, write_files
from codesign.schedule.steps import VIEW
from codesign.search.columns import ACCURACY, ERROR
from codesign.search.losses import CAUSES


def explore(arguments: Namespace) -> Outcome:
    began, folder = time.perf_counter(), as_path(arguments.output)
    for name in ("front.csv", "front.json", "front.png", "report.html"):
        check_writable(folder / name)
    own = ("target", "hardware", "bus", "batch", "verify", "synth", "jobs", "scheduler")
    options = options_of(arguments, *own) | _search_options(arguments)
    front = explore_workload(arguments.workload, **options)
    front.save(folder)
    summary, best = front.summary, front.fastest()
    summary["seconds"] = round(time.perf_counter() - began, 3)
    fastest, knee = (folder / FOLDER / f"{each.id}.json" for each in (best, front.knee()))
    failed = [row["design"] for row in front._rows if not row.get("verified", True)]
    searched = f"{summary['hardware_sets']:,} hardware sets"
    if summary["enodes"]:  # layer pipelines are not searched by their e-nodes
        searched += f" and {summary['enodes']:,} e-nodes"
    if summary["stop_reason"] != "saturated":
        searched += f" ({summary['stop_reason'].replace('_', ' ')})"
    text = (
        f"{front}\n\n"
        f"{searched} in {summary['seconds']:.1f} s.\n"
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


def _search_options(arguments: Namespace) -> dict[str, Any]:
    """Return the options that `explore` and `sweep` share, in the form that Python takes them."""
    files = options_of(arguments, "calibrate", "validate", "labels")
    is_alone = len(arguments.workload) == 1
    return options_of(arguments, *(name for name in OPTIONS if name != "dims")) | {
        "max": dict(sorted(arguments.max, reverse=True)),  # of two on one column, the lower holds
        "dims": dict(arguments.dim),
        "min": dict(sorted(arguments.min)),
        **{name: own[-1] if own and is_alone else own for name, own in files.items()},
    }


def explain(arguments: Namespace) -> Outcome:
    design = chosen_design(arguments)
    rows = design._layers()
    if arguments.output:
        check_destination(as_path(arguments.output), ".csv")
        write_files({as_path(arguments.output): csv_bytes(rows)})
    columns = ["workload"] * bool(design.workloads)
    has_groups = _has_groups(rows)
    columns += "operation", "unit", "tiling", "cycles", *["busy_cycles"] * has_groups
    columns += "utilization", "dram_bytes", "bound"
    columns += ["precision"] * (len({row["precision"] for row in rows if row["macs"]}) > 1)
    columns += ["error_share"] * any("error_share" in row for row in rows)
    columns += ["why_on_host"] * bool(design._built and any(row["why_on_host"] for row in rows))
    working = [row for row in rows if row["unit"] != VIEW]
    text = f"{design._why}\n\n{aligned(working, columns)}"
    if views := len(rows) - len(working):
        text += f"\n(and {counted(views, 'view')}, which take no cycles)"
    text += f"\n{GROUPS}" * has_groups
    text += "\nWith -o F.csv or --json, each row also has its kernel and its rewrites."
    summary = {"floor_cycles": design.figures["floor_cycles"], "losses": design.losses}
    return Outcome({"operations": rows, **summary, "changes": design._changes}, text)


def _has_groups(rows: list[dict[str, Any]]) -> bool:
    return any("depth-first" in row["rewrites"].split() for row in rows)


def compare(arguments: Namespace) -> Outcome:
    designs = [load_design(file) for file in (arguments.a, arguments.b)]
    # A design that several workloads share may be set beside one that is for a single workload.
    is_shared = any(each.workloads for each in designs)
    designs = [
        each if is_shared and not each.workloads else chosen(each, arguments) for each in designs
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
    if any(_has_groups(each._layers()) for each in designs):
        blocks.append(f"{GROUPS} `explain` has those.")
    data = {"designs": figures, "losses": [each.losses for each in designs], "operations": rows}
    return Outcome(data, "\n\n".join(blocks))
