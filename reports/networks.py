"""Whole networks: `python reports/networks.py DATA` writes `networks.csv` and `layout.csv` here.

DATA has the models in `networks`. The first table has the fastest design of each. The second has
how many times slower that design is with one thing switched off.
"""

import logging
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from subjects import YARDSTICK
from timing import publish

import codesign as cd
from codesign.frontends.quantize import integers, sharing
from codesign.rewrites.layout import LAYOUT_RULES
from codesign.rewrites.software import RULES
from codesign.search import improve, library_facts, values

MODELS = {
    "YOLOv8n": "yolov8n_no_weights.onnx",
    "U-Net, transposed": "unet_transposed_no_weights.onnx",
    "U-Net, bilinear": "unet_bilinear_no_weights.onnx",
    "ViT": "vit_tiny_no_weights.onnx",
    "MobileNetV2": "mobilenetv2_padded.tflite",
    "BlazeFace": "blazeface.tflite",
    "YuNet": "yunet.onnx",
}
MACS = 288
COLUMNS = "latency_cycles", "host_cycles", "convert_cycles", "dram_bytes", "atoms"


def fastest(model, *patches):
    with ExitStack() as stack:
        for each in patches:
            stack.enter_context(each)
        return cd.explore(model, target=YARDSTICK, max={"macs": MACS}).fastest()


def switches():
    """For each thing that can be switched off: its mark in `explain`, and the patch for that."""

    def without(name, rules):
        return [rule for rule in rules if rule.name != name]

    return {
        "views": ("view", patch.object(values.ValueGraph, "_runs", lambda *_: None)),
        "groups": ("depth-first", patch.object(improve, "depth_first", lambda *_: [])),
        "fuse-table": (
            "fuse-table",
            patch.object(library_facts, "RULES", without("fuse-table", RULES)),
        ),
        "one scale for joined parts": (
            "concat",
            patch.object(sharing.Sharing, "_groups", ({}, {})),
        ),
        "resize as a product": ("gather", patch.object(integers, "interpolated", lambda *_: False)),
    } | {
        rule.name: (
            rule.name,
            patch.object(library_facts, "LAYOUT_RULES", without(rule.name, LAYOUT_RULES)),
        )
        for rule in LAYOUT_RULES
    }


def gains(name, model, whole):
    """Yield a row for each thing that `whole`, the model's fastest design, uses."""
    used = {*" ".join(whole.layers.rewrites).split(), *whole.layers.unit, *whole.layers.kernel}
    for family, (mark, switch) in switches().items():
        if mark in used:
            figures = fastest(model, switch).figures
            ratios = {
                c: round(figures[c] / whole.figures[c], 3) for c in ("latency_cycles", "dram_bytes")
            }
            yield {"workload": name, "without": family, **ratios}


if __name__ == "__main__":
    logging.getLogger("codesign").disabled = True
    designs, ratios = [], []
    for name, file in MODELS.items():
        whole = fastest(model := Path(sys.argv[1], "networks", file))
        designs.append({"workload": name} | {column: whole.figures[column] for column in COLUMNS})
        ratios += gains(name, model, whole)
    publish("networks", designs)
    publish("layout", ratios)
