"""A mapping's row of the front, from the exact timing model."""

import math

from codesign.extract.space import hardware_columns
from codesign.fpga.target import Target
from codesign.schedule.plan import AtomStep, Plan
from codesign.schedule.program import host_cycles, outline


def figures(plan: Plan, target: Target) -> dict[str, float]:
    """The numeric columns, in their order."""
    program = outline(plan)
    hosted = [step for step in plan.steps if not isinstance(step, AtomStep)]
    host = sum(host_cycles(step.kernel, step.specs, target.host) for step in hosted)
    host = math.ceil(host + len(program.starts) * target.host.start_cycles)
    offloaded = sum(step.job.macs for step in plan.steps if isinstance(step, AtomStep))
    hardware = hardware_columns(plan.hardware, target)
    return {
        "area": hardware["area"],
        "latency_cycles": program.cycles + host,
        "latency_us": round((program.cycles + host) / target.clock_mhz, 3),
        "clock_mhz": target.clock_mhz,
        "accel_cycles": program.cycles,
        "host_cycles": host,
        "host_macs": sum(step.kernel.macs(*step.specs) for step in hosted),
        "macs": hardware["macs"],
        "utilization": round(offloaded / max(1, hardware["macs"] * program.cycles), 4),
        **{column: hardware[column] for column in ("luts", "ffs", "dsps", "brams", "sram_bytes")},
        "dram_bytes": sum(start.timing.bus_bytes for start in program.starts),
    }
