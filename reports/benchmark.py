"""Time the commands, and record each model's front: `python reports/benchmark.py MODELS`.

MODELS is a folder with the MLPerf Tiny models. Writes `benchmark.csv`, `designs.csv` and `fronts/`
beside this file. A number after MODELS sets the runs of each command. Run it on a quiet machine.
"""

import json
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import pandas as pd
from commands import run

import codesign as cd
from codesign.api.arguments import Arguments
from codesign.search.exploration import explore

HERE = Path(__file__).parent
MOST_MACS = {"autoencoder": 256, "resnet8": 256, "dscnn": 320, "mobilenet": 320}
RUNS = int(sys.argv[2]) if sys.argv[2:] else 3


def timed(name, *words):
    seconds, megabytes, _ = zip(*(run(*words) for _ in range(RUNS)), strict=True)
    median, worst = round(statistics.median(seconds), 2), round(max(seconds), 2)
    return {"command": name, "median_s": median, "worst_s": worst, "peak_mb": round(max(megabytes))}


def search_gaps(model):
    """The least and the greatest of exact latency over search cost, less 1, on the front."""
    found = explore(Arguments(model).searches.searches[0].request)
    gaps = [point.figures["latency_cycles"] / point.estimate - 1 for point in found.points]
    return {"least_gap": round(min(gaps), 3), "greatest_gap": round(max(gaps), 3)}


def main(models, scratch):
    timings, designs = [timed("--help", "--help")], []
    (HERE / "fronts").mkdir(exist_ok=True)
    for name, macs in MOST_MACS.items():
        model, folder = models / f"{name}.tflite", scratch / name
        timings.append(timed(f"explore {name}", "explore", model, "-o", folder))
        shutil.copy(folder / "front.csv", HERE / "fronts" / f"{name}.csv")

        summary = run("explore", model, "--max", f"macs={macs}", "-o", folder, "--json")[2]
        design = json.loads(summary)["fastest"]
        verify = "verify", design, "--inputs", model.with_suffix(".x.npy"), "--json"
        result = json.loads(run(*verify)[2])
        timings.append(timed(f"verify {name}, build cached", *verify))
        row = cd.load_design(design).figures
        shown = ("atoms", "macs", "area", "latency_cycles", "accel_cycles", "utilization")
        designs.append({"model": name, **{column: row[column] for column in shown}})
        designs[-1] |= {key: result[key] for key in ("simulated_cycles", "samples", "mismatches")}
    # After the timings: a child's peak memory would count what this process had grown to.
    for row in designs:
        row |= search_gaps(models / f"{row['model']}.tflite")
    for name, rows in (("benchmark", timings), ("designs", designs)):
        pd.DataFrame(rows).to_csv(HERE / f"{name}.csv", index=False)
        print(pd.DataFrame(rows).to_string(index=False), end="\n\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(sys.argv[1]), Path(name))
