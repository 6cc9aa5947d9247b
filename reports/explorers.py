"""ResNet-18 in ZigZag, SCALE-Sim and codesign: `python reports/explorers.py DATA`.

DATA has `onnx/resnet18_no_weights.onnx` and `scalesim/resnet18.csv`. Writes `explorers.csv` here.
Each peer costs one 32x32 array; codesign finds its whole front, and its row is the fastest design
of at most 1,024 MACs on that.
"""

import json
import subprocess
import sys
import tempfile
import time
from configparser import ConfigParser
from pathlib import Path

import pandas as pd
from commands import run
from peers import python_of
from timing import publish

ZIGZAG = """
import pathlib, sys, zigzag.api
inputs = pathlib.Path(zigzag.api.__file__).with_name("inputs")
files = [str(inputs / kind / "tpu_like.yaml") for kind in ("hardware", "mapping")]
cost = zigzag.api.get_hardware_performance_zigzag
print(cost(sys.argv[1], *files, loma_show_progress_bar=False)[1])
"""
SCALESIM = """
from scalesim.scale_sim import scalesim
files = {"config": "array.cfg", "topology": "layers.csv", "layout": "layout.csv"}
scalesim(save_disk_space=True, verbose=False, **files).run_scale(top_path=".")
"""
ARRAY = {
    "general": {"run_name": "array"},
    "run_presets": {"InterfaceBandwidth": "CALC", "UseRamulatorTrace": False},
    "architecture_presets": {
        **{"ArrayHeight": 32, "ArrayWidth": 32, "Dataflow": "ws", "Bandwidth": 16},
        **{f"{operand}SramSzkB": 256 for operand in ("Ifmap", "Filter", "Ofmap")},
        **{"IfmapOffset": 0, "FilterOffset": 10**7, "OfmapOffset": 2 * 10**7},
        **{"ReadRequestBuffer": 32, "WriteRequestBuffer": 32},
    },
    "layout": {
        f"{operand}{key}": value
        for operand in ("Ifmap", "Filter")
        for key, value in (
            ("CustomLayout", False),
            ("SRAMBankBandwidth", 10),
            ("SRAMBankNum", 10),
            ("SRAMBankPort", 2),
        )
    },
    "sparsity": {"SparsitySupport": False},
}


def peer(name, script, folder, *words):
    line, began = [python_of(name), "-c", script, *words], time.perf_counter()
    printed = subprocess.run(line, cwd=folder, check=True, capture_output=True, text=True).stdout
    return time.perf_counter() - began, printed


def row(tool, source, points, seconds, cycles):
    return {
        "tool": tool,
        "input": source.name,
        "hardware_points": points,
        "seconds": round(seconds, 1),
        "cycles": int(cycles),
    }


def zigzag(model, folder):
    seconds, printed = peer("zigzag", ZIGZAG, folder, model)
    return row("ZigZag 3.10", model, 1, seconds, float(printed.split()[-1]))


def scalesim(topology, folder):
    config = ConfigParser()
    config.read_dict(ARRAY)
    with (folder / "array.cfg").open("w") as file:
        config.write(file)
    lines = [line for line in topology.read_text().splitlines() if line.strip()]
    (folder / "layers.csv").write_text("\n".join(lines))
    (folder / "layout.csv").write_text(
        "\n".join(line.partition(",")[0] + ",1" * 20 + "," for line in lines)
    )
    seconds, _ = peer("scalesim", SCALESIM, folder)
    report = pd.read_csv(
        folder / "array/COMPUTE_REPORT.csv", skipinitialspace=True, index_col=False
    )
    return row("SCALE-Sim 3.0", topology, 1, seconds, report["Total Cycles"].sum())


def codesign(source, folder):
    seconds, _, printed = run("explore", source, "-o", folder / "front", "--json")
    cycles = pd.read_csv(folder / "front/front.csv").query("macs <= 1024").latency_cycles.min()
    return row("codesign", source, json.loads(printed)["hardware_sets"], seconds, cycles)


if __name__ == "__main__":
    data = Path(sys.argv[1]).resolve()
    model, topology = data / "onnx/resnet18_no_weights.onnx", data / "scalesim/resnet18.csv"
    with tempfile.TemporaryDirectory() as name:
        runs = (codesign, model), (zigzag, model), (codesign, topology), (scalesim, topology)
        publish("explorers", [tool(source, Path(name)) for tool, source in runs])
