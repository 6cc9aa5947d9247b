"""Layer pipelines: `python reports/pipelines.py DATA_FOLDER [fronts] [area] [clock]`.

Each part writes a CSV beside this file: `pipelines`, `pipeline_area` and `pipeline_clock`.
"""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from subjects import YARDSTICK

import codesign as cd
from codesign.search.columns import STREAM_COLUMNS

HERE = Path(__file__).parent
RESOURCES = "luts", "ffs", "dsps", "brams"
# None of these is in the fit. Each is the fastest pipeline with at most so many multipliers.
HELD_OUT = (
    ("qonnx/tfc_w2a2.onnx", "xc7", 100),
    ("qonnx/jet_tagger.onnx", "xc7", 40),
    ("onnx/mnist.onnx", "xc7", 30),
    ("example:residual", "xc7", 40),
    ("example:convnet", "xc7", 40),
    ("qonnx/tfc_w1a1.onnx", "ecp5-85f", 100),
    ("qonnx/jet_tagger.onnx", "ecp5-85f", 20),
    ("onnx/mnist.onnx", "ecp5-85f", 20),
    ("example:residual", "ecp5-85f", 20),
    ("example:mlp", "ecp5-85f", 30),
)
# A process that is forked after a search has lost the search's threads, and hangs.
SPAWN = multiprocessing.get_context("spawn")


def source(data, name):
    return name if name.startswith("example:") else data / name


def budgets(data):
    """Return each model of the first table, with its budget in words and as options."""
    yardstick, large = {"target": YARDSTICK}, {"max": {"macs": 2200}}
    return (
        ("tflite/dscnn.tflite", "yardstick", yardstick),
        ("tflite/dscnn.tflite", "2,200 MACs", large),
        ("tflite/resnet8.tflite", "2,200 MACs", large),
        ("qonnx/kws_w3a3.onnx", "yardstick", yardstick),
        ("qonnx/tfc_w2a2.onnx", "yardstick", yardstick),
        ("qonnx/jet_tagger.onnx", "45,000 LUTs", {"max": {"luts": 45_000, "dsps": 220}}),
    )


def fronts(data):
    for name, budget, options in budgets(data):
        figures = cd.explore(data / name, style="dataflow", **options).fastest().figures
        columns = *STREAM_COLUMNS, "latency_cycles", "macs", *RESOURCES
        yield {"model": name, "budget": budget} | {column: figures[column] for column in columns}


def synthesised(data, case):
    name, budget, options = case
    design = cd.explore(source(data, name), style="dataflow", **options).fastest()
    made, row = design.synth().to_json(), {"model": name, "budget": budget}
    for each in RESOURCES:
        row |= {f"model_{each}": design.figures[each], f"yosys_{each}": made[each]}
    return row


def area(data):
    cases = [
        (n, f"{macs} MACs on {t}", {"target": t, "max": {"macs": macs}}) for n, t, macs in HELD_OUT
    ]
    cases += (case for case in budgets(data) if "MACs" not in case[1])  # those that fit a part
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), SPAWN) as pool:
        return list(pool.map(partial(synthesised, data), cases))


def unrolled_perceptron():
    rng, graph = np.random.default_rng(0), cd.Graph("perceptron")
    x = graph.input("x", (1, 16))
    for shape in (16, 8), (8, 4):
        x = graph.relu(
            graph.requantize(x @ graph.constant(rng.integers(-31, 32, shape), "int8"), 0.013)
        )
    graph.output("y", x)
    return graph.workload()


def placed(case):
    name, workload, macs = case
    design = cd.explore(
        workload(), style="dataflow", target="ecp5-85f", max={"macs": macs}
    ).fastest()
    made = design.synth(place=True).to_json()
    row = {"model": name, "folds": " ".join(design.layers.tiling).strip()}
    return row | {column: made[column] for column in (*RESOURCES, "fmax_mhz")}


def clock(data):
    cases = (
        ("an unrolled perceptron", unrolled_perceptron, 160),
        ("example:residual", partial(cd.load, "example:residual"), 20),
    )
    with ProcessPoolExecutor(2, SPAWN) as pool:
        return list(pool.map(placed, cases))


if __name__ == "__main__":
    parts = {"fronts": fronts, "area": area, "clock": clock}
    for part in sys.argv[2:] or parts:
        table = pd.DataFrame(parts[part](Path(sys.argv[1]))).convert_dtypes()
        table.to_csv(
            HERE / ("pipelines.csv" if part == "fronts" else f"pipeline_{part}.csv"), index=False
        )
        print(table.to_string(index=False))
