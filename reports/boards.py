"""Predicted against measured cycles, on each simulated board.

Usage: python reports/boards.py MODELS

MODELS is the folder of the MLPerf Tiny models. No target's figures are fitted to them.
"""

import sys
from pathlib import Path

import numpy as np
from timing import publish

import codesign as cd

BOARDS = "ulx3s-85f", "arty-a7-100"
MODELS = "autoencoder", "dscnn", "resnet8", "mobilenet"
BUDGETS = {}, {"macs": 80}, {"macs": 16}, {"macs": 4}


def designs(path, board):
    """Return the all-software design, and the fastest under each budget until three differ."""
    found = {}
    for budget in BUDGETS:
        if len(found) < 3:
            front = cd.explore(path, target=board, max=budget)
            found[front.fastest().id] = front.fastest()
    return [next(iter(front)), *reversed(found.values())]


def rows(folder, board):
    for model in MODELS:
        path = folder / f"{model}.tflite"
        inputs, wanted = (np.load(path.with_suffix(f".{side}.npy"))[:1] for side in "xy")
        for design in designs(path, board):
            found = design.verify(inputs, system=True)
            yield {
                "board": board,
                "model": model,
                "macs": design.figures["macs"],
                "exact": found.passed and np.array_equal(found.outputs, wanted),
                "accel_predicted": found.predicted_cycles,
                "accel_measured": found.simulated_cycles,
                "latency_predicted": found.predicted_system_cycles,
                "latency_measured": found.system_cycles,
                "latency_ratio": round(found.system_cycles / found.predicted_system_cycles, 3),
            }


if __name__ == "__main__":
    publish("boards", [row for board in BOARDS for row in rows(Path(sys.argv[1]), board)])
