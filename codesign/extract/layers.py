"""What each step of a plan costs, and what bounds it."""

import math
from typing import Any

from codesign.fpga.target import Target
from codesign.ir.kernels.fused import kernel_name
from codesign.machine.atom import Atom
from codesign.schedule.plan import HOST, AtomStep, Plan, Step
from codesign.schedule.program import host_cycles, outline
from codesign.schedule.timing import StepTiming


def layers(plan: Plan, target: Target) -> list[dict[str, Any]]:
    """A row for each step. Steps overlap, so a step's cycles are those by which it moves the end.

    They add up to the latency: the first step of an accelerator start also has the host's part.
    """
    rows, starts, spent = [], iter(outline(plan).starts), 0.0

    def whole_cycles(more: float) -> int:
        nonlocal spent
        spent += more
        return math.ceil(spent) - math.ceil(spent - more)

    for phase in plan.phases():
        if isinstance(phase, Step):
            cycles = whole_cycles(host_cycles(phase.kernel, phase.specs, target.host))
            rows.append(_row(phase, HOST, cycles))
            continue
        assert plan.hardware is not None
        finished = -whole_cycles(target.host.start_cycles)
        for position, timing in sorted(next(starts).timing.steps.items()):
            step = phase[position]
            cycles = max(timing.end - finished, 0)
            finished += cycles
            rows.append(
                _row(step, step.unit, cycles)
                | _on_atom(step, plan.hardware.atom(step.unit), timing)
            )
    return rows


def _row(step: Step, unit: str, cycles: int) -> dict[str, Any]:
    return {
        "operation": step.name,
        "kernel": kernel_name(step.kernel),
        "unit": unit,
        "rewrites": " ".join(step.rewrites),
        "tiling": "",
        "macs": step.kernel.macs(*step.specs),
        "cycles": cycles,
        "busy_cycles": cycles,
        "utilization": 0.0,
        "dram_bytes": 0,
        "bound": HOST,
    }


def _on_atom(step: AtomStep, atom: Atom, timing: StepTiming) -> dict[str, Any]:
    tiling = step.tiling
    return {
        "rewrites": " ".join([*step.rewrites, *_placing_rewrites(step, atom)]),
        "tiling": " ".join(f"{axis}={getattr(tiling, axis)}" for axis in tiling.order),
        "busy_cycles": timing.working,
        "utilization": round(step.job.macs / max(1, atom.macs * timing.working), 4),
        "dram_bytes": timing.bus_bytes,
        "bound": "compute" if timing.working >= max(timing.loading, timing.storing) else "memory",
    }


def _placing_rewrites(step: AtomStep, atom: Atom) -> list[str]:
    """The rules by which the step's box became calls of the atom's datapath."""
    job, tile = step.job, atom.datapath
    used = {
        "pack-taps": step.tiling.taps > 1,
        f"{atom.KIND}-stage": True,
        "split-rows": job.m > tile.most_m,
        "split-reduction": job.k > tile.k,
        "split-columns": job.n > tile.n,
        "pad-reduction": job.k % tile.k,
        "pad-columns": job.n % tile.n,
        f"{atom.KIND}-invoke": True,
    }
    return [name for name, applies in used.items() if applies]
