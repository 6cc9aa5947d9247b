"""Each model's front, and one design of it in RTL simulation: `python reports/designs.py MODELS`.

MODELS is a folder with the MLPerf Tiny models. It writes `designs.csv` and `fronts/` beside this
file.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from commands import run
from timing import publish

import codesign as cd
from codesign.api.arguments import Arguments
from codesign.search.exploration import explore

HERE = Path(__file__).parent
MOST_MACS = {"autoencoder": 256, "resnet8": 256, "dscnn": 320, "mobilenet": 320}


def search_gaps(model):
    """The least and the greatest of exact latency over search cost, less 1, on the front."""
    found = explore(Arguments(model).searches.searches[0].request)
    gaps = [point.figures["latency_cycles"] / point.estimate - 1 for point in found.points]
    return {"least_gap": round(min(gaps), 3), "greatest_gap": round(max(gaps), 3)}


def main(models, scratch):
    designs = []
    (HERE / "fronts").mkdir(exist_ok=True)
    for name, macs in MOST_MACS.items():
        model, folder = models / f"{name}.tflite", scratch / name
        run("explore", model, "-o", folder)
        shutil.copy(folder / "front.csv", HERE / "fronts" / f"{name}.csv")

        summary = run("explore", model, "--max", f"macs={macs}", "-o", folder, "--json")[2]
        design = json.loads(summary)["fastest"]
        verify = "verify", design, "--inputs", model.with_suffix(".x.npy"), "--json"
        result = json.loads(run(*verify)[2])
        row = cd.load_design(design).figures
        shown = ("atoms", "macs", "area", "latency_cycles", "accel_cycles", "utilization")
        designs.append({"model": name, **{column: row[column] for column in shown}})
        designs[-1] |= {key: result[key] for key in ("simulated_cycles", "samples", "mismatches")}
        designs[-1] |= search_gaps(model)
    publish("designs", designs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(sys.argv[1]), Path(name))
