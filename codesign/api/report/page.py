"""`report.html`: one file that works offline. Plotly draws; our scripts read the data put in it."""

import json
from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from html import escape
from importlib.util import find_spec
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

from codesign.api.report.block_diagram import block_costs, memory_label
from codesign.api.report.table import knee_of, plane, what_was_shown
from codesign.api.report.units import FRACTIONS, TITLES, Row, conversions_in_words
from codesign.api.report.why import FLOOR, effects, shares_of_latency
from codesign.base.errors import ToolError
from codesign.hardware.accelerator import Hardware
from codesign.hardware.fpga.target import Target
from codesign.ir.kernels.fused import kernel_name
from codesign.schedule.plan import Plan
from codesign.schedule.steps import HOST, PipelineStep, Step, tiling_of, unit_of
from codesign.search.columns import SHARES
from codesign.search.figures import Timed
from codesign.search.layers import (
    PRELOAD,
    joined_layers,
    layer_names,
    macs_of,
    rows_of,
    spelt,
    unique_names,
    why_on_host,
)
from codesign.search.losses import CAUSES

_SCRIPTS = "text.js", "front.js", "design.js", "blocks.js", "page.js"


class Entry(NamedTuple):
    row: Row
    timings: Mapping[str, Timed]  # by the workload's name
    target: Target
    losses: Mapping[str, int]
    changes: Sequence[Row] | None  # what would help, if that has been timed


def page(
    title: str, summary: Mapping[str, Any], objectives: Sequence[str], entries: Sequence[Entry]
) -> bytes:
    graphs: dict[Hashable, int] = {}
    layers: dict[Hashable, int] = {}  # many repeat, within a design and between designs

    @cache
    def graph(plan: Plan) -> int:
        steps = [(s.name, kernel_name(s.kernel), macs_of(s)) for s in plan.steps]
        named, known = zip(unique_names(steps), steps, strict=True), layer_names(plan)
        own = tuple((name, joined_layers(label, known)[0], *rest) for name, (label, *rest) in named)
        return graphs.setdefault(own, len(graphs))

    def mapping(name: str, timed: Timed) -> dict[str, Any]:
        plan = timed.plan
        if any(isinstance(step, PipelineStep) and step.atom.stages() for step in plan.steps):
            return {"name": name, "rows": rows_of(plan, timed.layers)}
        places = [(unit_of(step), tiling_of(step), _reason(plan, step)) for step in plan.steps]
        places = [("loader", None, "")] * (len(timed.layers) - len(places)) + places
        own = [
            layers.setdefault(pair, len(layers)) for pair in zip(places, timed.layers, strict=True)
        ]
        has_pipelines = any(isinstance(step, PipelineStep) for step in plan.steps)
        shown = plan if has_pipelines else plan.base or plan
        return {"name": name, "graph": graph(shown), "layers": own}

    designs = [
        {
            "row": row,
            "conversions": conversions_in_words(row),
            "hardware": _blocks(next(iter(timings.values())).plan.hardware, target),
            "mappings": [mapping(*each) for each in timings.items()],
            "losses": [(each["cause"], each["cycles"]) for each in shares_of_latency(row, losses)],
            "changes": None if changes is None else effects(row, changes),
        }
        for row, timings, target, losses, changes in entries
    ]
    target, knee = entries[0].target, knee_of([entry.row for entry in entries])
    pairs: Any = layers
    data = {
        "summary": summary,
        "shown": what_was_shown(summary),
        "objectives": objectives,
        "plane": plane(objectives),
        "knee": knee and knee["design"],
        "titles": TITLES,
        "fractions": FRACTIONS,
        "shares": SHARES,
        "capacity": target.capacity,
        "usable": target.usable,
        "causes": {"floor": FLOOR} | {key.replace("_", " "): text for key, text in CAUSES.items()},
        "energySource": target.energy.source,
        "preload": PRELOAD,
        "designs": designs,
        "graphs": list(graphs),
        "layers": [
            (unit, spelt(tiling) if tiling else "", reason, *layer)
            for (unit, tiling, reason), layer in pairs
        ],
    }
    parts = {
        "title": escape(title),
        "data": json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        "plotly": _plotly().read_text(encoding="utf-8"),
        "script": "\n".join(map(_own, _SCRIPTS)),
    }
    return Template(_own("page.html")).substitute(parts).encode(errors="backslashreplace")


def _reason(plan: Plan, step: Step) -> str:
    return why_on_host(plan, step) if plan.hardware and unit_of(step) == HOST else ""


def _own(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _plotly() -> Path:
    """Return the path of Plotly's script, without importing its package."""
    spec = find_spec("plotly")
    script = (
        Path(spec.origin).parent / "package_data/plotly.min.js" if spec and spec.origin else None
    )
    if script and script.exists():
        return script
    raise ToolError("report.html needs Plotly's script: `pip install plotly`")


def _blocks(hardware: Hardware | None, target: Target) -> dict[str, Any] | None:
    if hardware is None:
        return None
    costs = block_costs(hardware, target)

    def memory(name: str) -> list[str]:
        return [memory_label(hardware.memories[name]), costs[name]]

    units = [
        {
            "name": unit,
            "lines": [str(atom), costs[unit]],
            "macs": atom.macs,
            "memories": [
                memory(hardware.memory_name(unit, own.holds)) for own in hardware.own_memories(unit)
            ],
        }
        for unit, atom in zip(hardware.units, hardware.atoms, strict=True)
    ]
    shared = {name: costs[name] for name in ("control", "load", "store")}
    return {
        "bus": hardware.bus.bytes,
        "activations": memory("activations"),
        "units": units,
    } | shared
