"""This checkout against an earlier commit: `python reports/against.py COMMIT MODEL...`.

Each model is explored by both in turns, as a whole command, so that a change in load falls on both
alike. It writes `against.csv` here, with the median times and how the two fronts compare.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from timing import publish

ROOT = Path(__file__).resolve().parent.parent
ROUNDS = 7


def explore(tree, model, folder):
    """Return the seconds that a tree's `explore` takes."""
    command = [sys.executable, "-m", "codesign", "explore", model, "-o", folder]
    environment = os.environ | {"PYTHONPATH": str(tree)}
    began = time.perf_counter()
    subprocess.run(command, cwd=tree, env=environment, check=True, capture_output=True)
    return time.perf_counter() - began


def compared(model, earlier, scratch):
    trees = {"earlier": earlier, "now": ROOT}
    # The first round compiles the search's C, and is left out.
    rounds = [
        [explore(tree, model, scratch / name) for name, tree in trees.items()]
        for _ in range(1 + ROUNDS)
    ]
    before, after = map(statistics.median, zip(*rounds[1:], strict=True))
    old, new = (pd.read_csv(scratch / name / "front.csv") for name in trees)
    ratios = [
        new.latency_cycles[new.area <= point.area].min() / point.latency_cycles
        for point in old.itertuples()
    ]
    return {
        "model": model.name,
        "earlier_s": round(before, 2),
        "now_s": round(after, 2),
        "least_latency_ratio": round(min(ratios), 4),
        "greatest_latency_ratio": round(max(ratios), 4),
    }


def main(commit, models, scratch):
    (earlier := scratch / "tree").mkdir()
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, check=True, capture_output=True)
    subprocess.run(["tar", "-x", "-C", earlier], input=archive.stdout, check=True)
    rows = [{"commit": commit} | compared(model, earlier, scratch) for model in models]
    publish("against", rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(sys.argv[1], [Path(each).resolve() for each in sys.argv[2:]], Path(name))
