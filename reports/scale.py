"""Real networks: `python reports/scale.py ONNX_FOLDER`. Writes `scale.csv` and `rtl.csv` here.

A time is the median of three whole commands. The simulation starts from an empty cache; `--no-rtl`
leaves it out.
"""

import csv
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

from commands import run
from timing import publish

RUNS = 3


def explored(name, folder, *words, runs=RUNS):
    done = [run("explore", *words, "-o", folder, "--json") for _ in range(runs)]
    seconds, megabytes, printed = zip(*done, strict=True)
    summary = json.loads(printed[0])
    return {
        "workload": name,
        "median_s": round(statistics.median(seconds), 1),
        "worst_s": round(max(seconds), 1),
        "peak_mb": round(max(megabytes)),
        **{key: summary[key] for key in ("designs", "hardware_sets", "enodes", "front_proved")},
    }


def in_rtl(model, scratch):
    os.environ["CODESIGN_CACHE"] = str(scratch / "cache")
    found = run("explore", model, "--max", "macs=1100", "-o", scratch / "rtl", "--json")
    design = json.loads(found[2])["fastest"]
    seconds, _, printed = run("verify", design, "--json")
    header, *_, last = csv.reader((scratch / "rtl/front.csv").read_text().splitlines())
    row, result = dict(zip(header, last, strict=True)), json.loads(printed)
    return {
        **{
            key: row[key]
            for key in ("atoms", "macs", "latency_cycles", "accel_cycles", "utilization")
        },
        **{key: result[key] for key in ("simulated_cycles", "mismatches")},
        "seconds_with_build": round(seconds),
    }


def main(models, scratch):
    resnet18 = models / "resnet18_no_weights.onnx"
    run("explore", "example:mlp", "-o", scratch / "warm")  # it compiles the search's C
    rows = [
        explored("ResNet-18", scratch / "18", resnet18),
        explored("MobileNetV2", scratch / "v2", models / "mobilenetv2_no_weights.onnx"),
        explored("ResNet-50", scratch / "50", models / "resnet50_light.onnx"),
        explored("BERT-base", scratch / "bert", "example:bert-base"),
        explored(
            "BERT, 120 layers", scratch / "ten", "example:bert-base", "--dim", "layers=120", runs=1
        ),
    ]
    publish("scale", rows)
    if "--no-rtl" not in sys.argv:
        publish("rtl", [in_rtl(resnet18, scratch)])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(sys.argv[1]), Path(name))
