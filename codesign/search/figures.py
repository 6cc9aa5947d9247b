"""A design's row of the front, from the exact timing model."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from codesign.atoms.dataflow import pipeline_in
from codesign.hardware.accelerator import Hardware
from codesign.hardware.fpga.target import Target
from codesign.schedule.host_work import host_cycles
from codesign.schedule.plan import Plan
from codesign.schedule.program import outline
from codesign.schedule.steps import HOST, AtomStep, PipelineStep, unit_of
from codesign.search.columns import (
    DATAFLOW,
    ENERGY,
    ENGINE,
    LATENCY,
    RATE,
    SHARES,
    SOFTWARE,
    STREAM_COLUMNS,
    own_latency,
)
from codesign.search.energy import (
    accessed_bytes,
    bus_energy,
    host_energy,
    work_energy,
)
from codesign.search.layers import Layer, profile
from codesign.search.space import hardware_columns

_accessed_bytes = lru_cache(maxsize=2**13)(accessed_bytes)


class Timed(NamedTuple):
    """One workload's mapping. Its `totals` are for a first sample, unless they say otherwise."""

    plan: Plan
    totals: dict[str, float]
    layers: list[Layer]


def timed(plan: Plan, target: Target) -> Timed:
    """Return the plan with its exact cycles and traffic, in total and step by step."""
    program, hardware = outline(plan), plan.hardware
    hosted = [step for step in plan.steps if unit_of(step) == HOST]
    costs = [(host_cycles(s.kernel, s.specs, target.host), plan.converts(s)) for s in hosted]
    work = sum(cycles for cycles, converts in costs if not converts)
    host = math.ceil(work + len(program.first_launches) * target.host.start_cycles)
    moved = sum(launch.timing.bus_bytes for launch in program.first_launches)
    energy = host_energy(host, target.energy) + bus_energy(moved, target.energy)
    placed = Counter((s.job, s.tiling, s.unit) for s in plan.steps if isinstance(s, AtomStep))
    for (job, tiling, unit), count in placed.items():
        assert hardware is not None
        energy += count * work_energy(
            job, _accessed_bytes(job, tiling, hardware.tiled_atom(unit)), target.energy
        )
    streamed = [step for step in plan.steps if isinstance(step, PipelineStep)]
    for step in streamed:
        energy += work_energy(step.job, step.atom.accessed_bytes(step.job), target.energy)
    totals = {
        "accel_cycles": program.cycles,
        "host_cycles": host,
        "convert_cycles": math.ceil(sum(cycles for cycles, converts in costs if converts)),
        "host_macs": sum(step.kernel.macs(*step.specs) for step in hosted),
        "atom_macs": sum(job.macs * count for (job, _, _), count in placed.items())
        + sum(step.job.macs for step in streamed),
        "dram_bytes": moved,
        ENERGY: float(energy),
        "steady_cycles": program.steady_cycles
        + math.ceil(work + len(program.launches) * target.host.start_cycles),
        "resident_bytes": program.resident_bytes,
    }
    return Timed(plan, totals, profile(plan, program, target))


def weighted(counts: Sequence[tuple[float, float]]) -> int:
    """Return the sum of each weight times its count, as the front has it."""
    return sum(int(w) * int(n) if w == int(w) else round(w * n) for w, n in counts)


def figures(mix: Sequence[tuple[str, float, Timed]], target: Target) -> dict[str, Any]:
    """Return the numeric columns, in their order, for workloads with their names and weights."""

    def total(column: str) -> int:
        return weighted([(weight, each.totals[column]) for _, weight, each in mix])

    def exact(column: str) -> float:
        return sum(weight * each.totals[column] for _, weight, each in mix)

    plan = mix[0][2].plan
    hardware = hardware_columns(plan.hardware, target)
    accel = total("accel_cycles")
    host = total("host_cycles")
    row: dict[str, Any] = {
        "area": hardware["area"],
        LATENCY: accel + host,
        "latency_us": round((accel + host) / target.clock_mhz, 3),
        "clock_mhz": target.clock_mhz,
        "accel_cycles": accel,
        "host_cycles": host,
        "host_macs": total("host_macs"),
        "macs": hardware["macs"],
        "utilization": round(
            exact("atom_macs") / (hardware["macs"] * exact("accel_cycles") or 1), 4
        ),
        **{column: hardware[column] for column in ("luts", "ffs", "dsps", "brams", "sram_bytes")},
        "dram_bytes": total("dram_bytes"),
        ENERGY: float(f"{exact(ENERGY):.6g}"),
    }
    for name, _, (_, own, _) in mix if len(mix) > 1 else ():
        row[own_latency(name)] = own["accel_cycles"] + own["host_cycles"]
    between = row[LATENCY]  # the cycles from one sample to the next
    if plan.resident:
        between = row["steady_cycles"] = total("steady_cycles")
    if pipeline := pipeline_in(plan.hardware):
        between = pipeline.timing.interval
        row |= dict(zip(STREAM_COLUMNS, (pipeline.timing.latency, between), strict=True))
    row[RATE] = float(f"{plan.batch * target.clock_mhz * 1e6 / max(between, 1):.6g}")
    if plan.resident:
        row["resident_bytes"] = total("resident_bytes")
    for share, resource in SHARES.items():
        capacity = target.capacity.get(resource)
        row[share] = round(row[resource] / capacity, 4) if capacity else None
    return row | {"convert_cycles": total("convert_cycles")}


def style_of(hardware: Hardware | None) -> str:
    return DATAFLOW if pipeline_in(hardware) else ENGINE if hardware else SOFTWARE
