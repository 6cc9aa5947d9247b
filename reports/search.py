"""How good and how quick the search is: `python reports/search.py DATA_FOLDER [TABLE...]`.

The tables are `yardstick`, `irregular` and `budgets`. Each is written beside this file.
"""

import json
import statistics
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from commands import run
from timing import publish

MODELS = {
    "ResNet-8": "tflite/resnet8.tflite",
    "DS-CNN": "tflite/dscnn.tflite",
    "MobileNet": "tflite/mobilenet.tflite",
    "ResNet-18": "onnx/resnet18_no_weights.onnx",
    "ResNet-50": "onnx/resnet50_light.onnx",
    "MobileNetV2": "networks/mobilenetv2_padded.tflite",
    "YOLOv8n": "networks/yolov8n_no_weights.onnx",
}
TOPOLOGY = (
    "Layer, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, Filters, Strides"
)
LIMITS = {
    "luts": (15000, 25000, 40000),
    "dsps": (20, 100, 220),
    "brams": (10, 40, 140),
    "macs": (64, 200, 512),
    "sram_bytes": (30000, 70000, 200000),
}


def explored(folder, *words, runs=3):
    """Return the figures of a whole command, and its front."""
    done = [run("explore", *words, "-o", folder, "--json") for _ in range(runs)]
    seconds, megabytes, printed = zip(*done, strict=True)
    front = pd.read_csv(folder / "front.csv")
    fastest = front.iloc[-1]
    row = {"median_s": round(statistics.median(seconds), 1), "peak_mb": round(max(megabytes))}
    row["hardware_sets"] = json.loads(printed[0])["hardware_sets"]
    shown = "latency_cycles", "host_macs", "macs", "luts", "dsps", "brams", "atoms"
    return row | {column: fastest[column] for column in shown}, front


def yardstick(data, scratch):
    for name, path in MODELS.items():
        target = data / "targets/yardstick.toml"
        row, front = explored(scratch / name, data / path, "--target", target)
        if name == "ResNet-18":
            smallest = front.design[front.host_macs == 0].iloc[0]
            design = scratch / name / "designs" / f"{smallest}.json"
            seconds, megabytes, _ = run("build", design, "-o", scratch / "built")
            row |= {"build_smallest_s": round(seconds), "build_smallest_mb": round(megabytes)}
        yield {"model": name, "build_smallest_s": None, "build_smallest_mb": None, **row}


def irregular(data, scratch):
    rng = np.random.default_rng(0)
    different = [
        (*[rng.integers(7, 57)] * 2, *[rng.choice([1, 3])] * 2, *rng.integers(8, 257, 2), 1)
        for _ in range(2000)
    ]
    equal = [(28, 28, 3, 3, 64, 64, 1)] * 20000
    for name, layers in (("2,000 different layers", different), ("20,000 equal layers", equal)):
        lines = (",".join(map(str, (f"layer{at}", *each))) for at, each in enumerate(layers))
        (path := scratch / "topology.csv").write_text("\n".join([TOPOLOGY, *lines]))
        yield {"workload": name, **explored(scratch / name, path, runs=1)[0]}


def budgets(data, scratch):
    """Compare each two of twenty budgets: can one afford a faster design that the other found?"""
    import codesign as cd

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


def tighter(data, scratch):
    """Find by how much designs under tighter budgets beat the default front at their areas."""
    import codesign as cd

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
    tables = {table.__name__: table for table in (yardstick, irregular, budgets, tighter)}
    with tempfile.TemporaryDirectory() as folder:
        run("explore", "example:mlp", "-o", Path(folder, "warm"))  # it compiles the search's C
        for wanted in sys.argv[2:] or tables:
            publish(wanted, list(tables[wanted](Path(sys.argv[1]), Path(folder))))
