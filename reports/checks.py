"""The checker on real networks: `python reports/checks.py ONNX_FOLDER`. Writes `checks.csv` here.

Each design is the fastest with at most 1,100 MACs. A time is the processor's, in one run.
"""

import sys
import time
from pathlib import Path

from timing import publish

import codesign as cd
from codesign.schedule.checked import witness_of
from codesign.schedule.checker.program import check_program
from codesign.schedule.program import compile_program

NETWORKS = {
    "ResNet-18": "resnet18_no_weights.onnx",
    "MobileNetV2": "mobilenetv2_no_weights.onnx",
    "ResNet-50": "resnet50_light.onnx",
}


def checked(name, model):
    plan = cd.explore(model, max={"macs": 1100}).fastest()._placed
    program = compile_program(plan)
    image, began = program.image.contents, time.process_time()
    count = check_program(plan.untagged, plan.hardware, image, witness_of(program))
    return {
        "workload": name,
        "instructions": count,
        "seconds": round(time.process_time() - began, 1),
    }


if __name__ == "__main__":
    publish("checks", [checked(name, Path(sys.argv[1]) / file) for name, file in NETWORKS.items()])
