"""How good the search is: `python reports/search.py DATA_FOLDER [TABLE...]`.

The tables are `yardstick`, `budgets` and `tighter`. Each is written beside this file.
"""

import sys
from itertools import product
from pathlib import Path

import numpy as np
from subjects import MODELS, YARDSTICK
from timing import publish

import codesign as cd

LIMITS = {
    "luts": (15000, 25000, 40000),
    "dsps": (20, 100, 220),
    "brams": (10, 40, 140),
    "macs": (64, 200, 512),
    "sram_bytes": (30000, 70000, 200000),
}


def yardstick(data):
    shown = "latency_cycles", "host_macs", "macs", "luts", "dsps", "brams", "atoms"
    for name, path in MODELS.items():
        front = cd.explore(data / path, target=YARDSTICK)
        row = {"model": name, "hardware_sets": front.summary["hardware_sets"]}
        yield row | {column: front.fastest().figures[column] for column in shown}


def budgets(data):
    """Compare each two of twenty budgets: can one afford a faster design that the other found?"""
    rng = np.random.default_rng(0)
    for name in ("ResNet-8", "DS-CNN", "MobileNet"):
        limits = [{}] + [
            {c: int(rng.choice(LIMITS[c])) for c in rng.permutation(list(LIMITS))[:count].tolist()}
            for count in rng.integers(1, 4, 19)
        ]
        workload = cd.load(data / MODELS[name])
        tables = [cd.explore(workload, max=each).table for each in limits]
        ratios = []
        for (budget, own), other in product(zip(limits, tables, strict=True), tables):
            affordable = other[(other[list(budget)] <= list(budget.values())).all(axis=1)]
            if other is not own:
                ratios.append(own.latency_cycles.min() / affordable.latency_cycles.min())
        beaten = sum(ratio > 1 for ratio in ratios)
        yield {"model": name, "pairs": len(ratios), "beaten": beaten, "most": round(max(ratios), 4)}


def tighter(data):
    """Find by how much designs under tighter budgets beat the default front at their areas."""
    areas = [{"area": area} for area in (10_000, 20_000, 35_000, 50_000, 80_000)]
    for name in ("ResNet-8", "DS-CNN", "MobileNet"):
        workload = cd.load(data / MODELS[name])
        front = cd.explore(workload, target="xc7z020").table
        leads = [
            front.latency_cycles[front.area <= 1.03 * design.area].min() / design.latency_cycles
            for budget in [*areas, {"dsps": 8}, {"brams": 16}, {"luts": 18_000}]
            for design in cd.explore(workload, target="xc7z020", max=budget).table.itertuples()
        ]
        beaten = sum(lead > 1.05 for lead in leads)
        yield {"model": name, "designs": len(leads), "beaten": beaten, "most": round(max(leads), 4)}


if __name__ == "__main__":
    tables = {table.__name__: table for table in (yardstick, budgets, tighter)}
    for wanted in sys.argv[2:] or tables:
        publish(wanted, list(tables[wanted](Path(sys.argv[1]))))
