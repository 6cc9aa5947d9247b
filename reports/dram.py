"""Fits a board's DRAM figures to its simulated system, on made-up workloads that keep the bus busy.

Usage: python reports/dram.py BOARD

It prints the figures for the board's target, and the model's error with the present ones.
"""

import sys
from dataclasses import replace

import numpy as np
from scipy.optimize import least_squares

import codesign as cd
from codesign.schedule.plan import Plan
from codesign.schedule.program import outline

FITTED = "row_cycles", "seek_cycles", "turnaround_cycles", "write_latency"
BUDGETS = {"macs": 16, "sram_bytes": 16_000}, {"macs": 64, "sram_bytes": 40_000}, {"macs": 200}
# The input's shape, and each layer's taps and filters.
NETWORKS = [
    ((1, 1, 1, 512), [(1, 256), (1, 96)]),
    ((1, 1, 1, 24), [(1, 16)]),
    ((1, 8, 1, 200), [(1, 120), (1, 300)]),
    ((1, 48, 48, 4), [(1, 16), (1, 8)]),
    ((1, 24, 24, 8), [(3, 12), (1, 40)]),
    ((1, 40, 20, 3), [(1, 50)]),
    ((1, 4, 4, 96), [(3, 48), (1, 128)]),
    ((1, 32, 16, 64), [(1, 4), (1, 64)]),
]


def network(shape, layers):
    graph, rng = cd.Graph("made up"), np.random.default_rng(0)
    x = graph.input("x", shape)
    for taps, filters in layers:
        weights = graph.constant(rng.integers(-9, 9, (taps, taps, x.shape[-1], filters)), "int8")
        x = graph.requantize(graph.conv(x, weights, padding=[taps // 2] * 4), 0.01)
    graph.output("y", x)
    return graph.workload()


def designs(board):
    workloads = [network(*each) for each in NETWORKS]
    for budget in BUDGETS:
        built = cd.explore(workloads[4], target=board, max=budget).fastest()
        yield from (
            cd.explore(w, hardware=built, max={"host_macs": 0}).fastest() for w in workloads
        )


def modelled(design, figures):
    hardware = design._built
    dram = replace(hardware.bus.dram, **dict(zip(FITTED, figures, strict=True)))
    hardware = replace(hardware, bus=replace(hardware.bus, dram=dram))
    return outline(Plan(design._plan.mapping, hardware)).cycles


def report(found, measured):
    present = [getattr(found[0]._built.bus.dram, name) for name in FITTED]

    def errors(figures):
        return [modelled(design, figures) for design in found] / measured - 1

    fit = least_squares(errors, present, bounds=(0, 100), diff_step=0.1, max_nfev=8)
    ideal = measured / [outline(design._placed).cycles for design in found]
    print(
        f"The system takes {ideal.min():.2f} to {ideal.max():.2f} times an ideal memory's cycles."
    )
    for name, figures in (("present", present), ("fitted", fit.x.round(1).tolist())):
        error = abs(errors(figures))
        print(f"{name}: {dict(zip(FITTED, figures, strict=True))}")
        print(f"  error: median {np.median(error):.1%}, worst {error.max():.1%}")


if __name__ == "__main__":
    found = list(designs(sys.argv[1]))
    report(found, np.array([design.verify(system=True).simulated_cycles for design in found]))
