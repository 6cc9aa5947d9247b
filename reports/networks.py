"""Whole networks: `python reports/networks.py DATA` writes `networks.csv` and `layout.csv` here.

DATA has the models in `networks`, and the target in `targets/yardstick.toml`. The first table has
the fastest design of each, and the time and memory of the whole command. The second has how many
times slower that design is with one thing switched off.
"""

import csv
import json
import logging
import statistics
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from commands import run
from timing import publish

MODELS = {
    "YOLOv8n": "yolov8n_no_weights.onnx",
    "U-Net, transposed": "unet_transposed_no_weights.onnx",
    "U-Net, bilinear": "unet_bilinear_no_weights.onnx",
    "ViT": "vit_tiny_no_weights.onnx",
    "MobileNetV2": "mobilenetv2_padded.tflite",
    "BlazeFace": "blazeface.tflite",
    "YuNet": "yunet.onnx",
}
MACS, RUNS = 288, 3
COLUMNS = "latency_cycles", "host_cycles", "convert_cycles", "dram_bytes", "atoms"


def explored(name, model, target):
    with tempfile.TemporaryDirectory() as folder:
        words = "explore", model, "--target", target, "--max", f"macs={MACS}", "-o", folder
        seconds, megabytes, printed = zip(
            *(run(*words, "--json") for _ in range(RUNS)), strict=True
        )
        *_, fastest = csv.DictReader(Path(folder, "front.csv").read_text().splitlines())
    return {
        "workload": name,
        "median_s": round(statistics.median(seconds), 1),
        "worst_s": round(max(seconds), 1),
        "peak_mb": round(max(megabytes)),
        "front_proved": json.loads(printed[0])["front_proved"],
        **{column: fastest[column] for column in COLUMNS},
    }


def switches():
    """For each thing that can be switched off: its mark in `explain`, and the patch for that."""
    from codesign.frontends.quantize import grids, integers
    from codesign.rewrites.layout import LAYOUT_RULES
    from codesign.rewrites.software import RULES
    from codesign.search import improve, library_facts, values

    def without(name, rules):
        return [rule for rule in rules if rule.name != name]

    return {
        "views": ("view", patch.object(values.ValueGraph, "_runs", lambda *_: None)),
        "groups": ("depth-first", patch.object(improve, "depth_first", lambda *_: [])),
        "fuse-table": (
            "fuse-table",
            patch.object(library_facts, "RULES", without("fuse-table", RULES)),
        ),
        "one scale for joined parts": ("concat", patch.object(grids.Grids, "_joined", {})),
        "resize as a product": ("gather", patch.object(integers, "interpolated", lambda *_: False)),
    } | {
        rule.name: (
            rule.name,
            patch.object(library_facts, "LAYOUT_RULES", without(rule.name, LAYOUT_RULES)),
        )
        for rule in LAYOUT_RULES
    }


def gains(name, model, target):
    """Yield a row for each thing that the model's fastest design uses."""
    import codesign as cd

    def fastest(*patches):
        with ExitStack() as stack:
            for each in patches:
                stack.enter_context(each)
            return cd.explore(model, target=target, max={"macs": MACS}).fastest()

    whole = fastest()
    used = {*" ".join(whole.layers.rewrites).split(), *whole.layers.unit, *whole.layers.kernel}
    for family, (mark, switch) in switches().items():
        if mark in used:
            figures = fastest(switch).figures
            ratios = {
                c: round(figures[c] / whole.figures[c], 3) for c in ("latency_cycles", "dram_bytes")
            }
            yield {"workload": name, "without": family, **ratios}


if __name__ == "__main__":
    logging.getLogger("codesign").disabled = True
    data = Path(sys.argv[1])
    cases = [(n, data / "networks" / f, data / "targets/yardstick.toml") for n, f in MODELS.items()]
    # First, since a child's peak memory would count what this process had grown to.
    publish("networks", [explored(*case) for case in cases])
    publish("layout", [row for case in cases for row in gains(*case)])
