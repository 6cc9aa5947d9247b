"""What each family of rewrites earns: `python reports/rewrites.py DATA` writes `rewrites.csv`.

With a family off, each area of the whole front gets its least latency again. A row has the
geometric mean and the greatest of that latency over the whole front's.
"""

import logging
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
from timing import publish

import codesign as cd
from codesign.search import library_facts

# By the start of their names.
FAMILIES = {
    "fuse the epilogue": ("fuse-epilogue",),
    "fuse a residual": ("fuse-residual",),
    "merge products": ("merge-",),
    "swap operands": ("swap-operands",),
    "regroup and factor": ("reassociate-", "factor-", "transpose-twice"),
    "pack taps": ("pack-taps",),
    "pointwise as product": ("pointwise-as-product",),
    "depthwise direct": ("depthwise-direct",),
    "pools, rows and transposes on the vector unit": ("pool-as-", "rows-as-", "transpose-as-"),
}


def low_rank():
    """A wide product through two others, which no network above has."""
    graph, rng = cd.Graph("low rank"), np.random.default_rng(0)
    x, u = graph.input("x", (256, 8), "int32"), graph.input("u", (8, 256), "int32")
    graph.output("y", x @ u @ graph.constant(rng.integers(-9, 9, (256, 4)), "int32"))
    return graph.workload()


def front(workload, prefixes=()):
    def without(every):
        return lambda library: [r for r in every(library) if not r.name.startswith(prefixes)]

    kept = {
        name: without(getattr(library_facts, name))
        for name in ("library_rules", "library_patterns")
    }
    with patch.multiple(library_facts, **kept):
        return cd.explore(workload).table


def rows(name, workload):
    whole = front(workload).query("area > 0")
    for family, prefixes in FAMILIES.items():
        table = front(workload, prefixes)
        least = [table[table.area <= area].latency_cycles.min() for area in whole.area]
        ratios = np.array(least) / whole.latency_cycles.to_numpy()
        mean, most = np.exp(np.log(ratios).mean()), ratios.max()
        yield {
            "workload": name,
            "without": family,
            "mean": round(mean, 3),
            "greatest": round(most, 3),
        }


if __name__ == "__main__":
    logging.getLogger("codesign").disabled = True
    data = Path(sys.argv[1])
    workloads = {
        "ResNet-8": cd.load(data / "tflite/resnet8.tflite"),
        "DS-CNN": cd.load(data / "tflite/dscnn.tflite"),
        "One BERT layer": cd.load("example:bert-base", dims={"layers": 1}),
        "Low rank": low_rank(),
    }
    publish("rewrites", [row for each in workloads.items() for row in rows(*each)])
