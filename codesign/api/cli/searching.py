"""The commands `explore` and `sweep`."""

import time
from argparse import Namespace
from itertools import groupby
from operator import itemgetter
from typing import Any

from codesign.api.cli.outcome import Outcome, counted
from codesign.api.design_file import FOLDER
from codesign.api.explore import explore as explore_workload
from codesign.api.report.table import aligned, cell_text, csv_bytes, cycles_a_run
from codesign.base.files import as_path, check_destination, check_writable, write_files


def _search_options(arguments: Namespace) -> dict[str, Any]:
    same = ("atoms", "all", "quantize", "weights", "objectives", "resident", "max_sets")
    samples = arguments.calibrate
    return {name: getattr(arguments, name) for name in same} | {
        "max": dict(sorted(arguments.max, reverse=True)),  # of two on one column, the lower holds
        "dims": dict(arguments.dim),
        "calibrate": samples[-1] if samples and len(arguments.workload) == 1 else samples,
    }


def explore(arguments: Namespace) -> Outcome:
    began, folder = time.perf_counter(), as_path(arguments.output)
    for name in ("front.csv", "front.json", "front.png", "report.html"):
        check_writable(folder / name)
    own = ("target", "hardware", "bus", "batch", "verify", "synth", "jobs", "scheduler")
    options = {name: getattr(arguments, name) for name in own} | _search_options(arguments)
    front = explore_workload(arguments.workload, **options)
    front.save(folder)
    summary, best = front.summary, front.fastest()
    summary["seconds"] = round(time.perf_counter() - began, 3)
    fastest = folder / FOLDER / f"{best.id}.json"
    failed = [row["design"] for row in front._rows if not row.get("verified", True)]
    text = (
        f"{front}\n\n"
        f"{summary['hardware_sets']:,} hardware sets and {summary['enodes']:,} e-nodes "
        f"({summary['stop_reason'].replace('_', ' ')}) in {summary['seconds']:.1f} s; "
        f"the front is {'proved' if summary['front_proved'] else 'not proved'}"
        " under the search cost.\n"
        f"latency_us assumes {best.figures['clock_mhz']:g} MHz. "
        f"Energy is an estimate, from: {cell_text(best._target.energy.source)}.\n"
        f"Front:   {folder / 'front.csv'}, {folder / 'front.png'} and {folder / 'report.html'}\n"
        f"Fastest: {fastest}"
    )
    if arguments.verify:
        summary["failed"] = failed
        text += f"\n{len(front) - len(failed)} of {counted(len(front), 'design')} verified"
        text += f"; FAILED: {', '.join(failed)}. `verify` on one says why" * bool(failed)
    return Outcome(summary | {"fastest": str(fastest)}, text, not failed)


def sweep(arguments: Namespace) -> Outcome:
    from codesign.api.sweep import sweep_rows

    check_destination(path := as_path(arguments.output), ".csv")
    axes = arguments.targets, arguments.buses, arguments.batches
    workers = arguments.jobs, arguments.scheduler
    rows = sweep_rows(arguments.workload, axes, *workers, _search_options(arguments))
    write_files({path: csv_bytes(rows)})
    fronts = groupby(rows, itemgetter(*(place := ("target", "bus", "batch"))))
    fastest = [min(own, key=cycles_a_run) for _, own in fronts]
    speed = "samples_per_second" if arguments.resident else "latency_us"
    table = aligned(fastest, (*place, "area", "latency_cycles", speed, "atoms"))
    data = {"fronts": len(fastest), "designs": len(rows), "files": [str(path)]}
    return Outcome(data, f"The fastest design of each front:\n{table}\n\nAll {len(rows):,}: {path}")
