"""The time and memory of whole commands: `python reports/speed.py DATA_FOLDER`.

It writes `speed.csv` beside this file. The commands share a cache that starts empty. Run it on a
quiet computer.
"""

import csv
import os
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from commands import run
from subjects import MODELS, TINY, YARDSTICK
from timing import publish

QUICK_SECONDS = 15  # a command that is quicker than this gets three runs


def timed(name, *words, repeats=True):
    """Return a row for a command. One that `repeats` does the same work when it is run again."""
    done = [run(*words)]
    if repeats and done[0][0] < QUICK_SECONDS:
        done += run(*words), run(*words)
    seconds, megabytes, _ = zip(*done, strict=True)
    figures = {"seconds": round(statistics.median(seconds), 2), "peak_mb": round(max(megabytes))}
    return {"command": name, "runs": len(done), **figures}


def exploring(data, scratch):
    """Yield a row for each search. Each leaves its front in a folder with the row's name."""
    keywords = data / "labelled"
    on_part = "--target", YARDSTICK
    samples = "--calibrate", scratch / "calibrate.npy", "--validate", scratch / "validate.npy"
    searches = {name: (data / path, *on_part) for name, path in MODELS.items()}
    searches |= {
        f"{name}, any style": (data / f"tflite/{name}.tflite", "--style", "any") for name in TINY
    }
    searches |= {
        "BERT-base": ("example:bert-base",),
        "BERT, 120 layers": ("example:bert-base", "--dim", "layers=120"),
        "2,000 different layers": (scratch / "different.csv",),
        "20,000 equal layers": (scratch / "equal.csv",),
        "ResNet-18 with samples": (*searches["ResNet-18"], *samples),
        "DS-CNN, mixed precision": (
            *(keywords / "dscnn_float.tflite", *on_part, "--quantize", "mixed"),
            *("--max", "macs=128", "--labels", keywords / "keywords_labels.npy"),
            *("--calibrate", keywords / "keywords_calibrate.npz"),
            *("--validate", keywords / "keywords_validate.npz"),
        ),
    }
    for name, words in searches.items():
        yield timed(f"explore {name}", "explore", *words, "-o", scratch / name)


def building(data, scratch):
    def designs(model):
        """Return the files of the designs that leave no product to the host, smallest first."""
        rows = csv.DictReader((scratch / model / "front.csv").read_text().splitlines())
        folder = scratch / model / "designs"
        return [folder / f"{row['design']}.json" for row in rows if row["host_macs"] == "0"]

    for name, design in (
        ("ResNet-50, fastest", designs("ResNet-50")[-1]),
        ("ResNet-18, smallest", designs("ResNet-18")[0]),
    ):
        yield timed(f"build {name}", "build", design, "-o", scratch / name, repeats=False)
    verify = "verify", designs("DS-CNN")[-1], "--inputs", data / "tflite/dscnn.x.npy"
    yield timed("verify DS-CNN, first", *verify, repeats=False)
    yield timed("verify DS-CNN, again", *verify)
    yield timed("verify ResNet-18, first", "verify", designs("ResNet-18")[-1], repeats=False)


def checking(data, scratch):
    for name in ("chain", "grid"):
        yield timed(f"check {name}", "check", scratch / f"{name}.json", "--dialect", "application")
    yield timed("prove", "prove", repeats=False)
    yield timed("--help", "--help")


def write_inputs(data, scratch):
    """Write two long topologies, two graphs of 100,000 nodes, and samples for ResNet-18."""
    import numpy as np

    import codesign as cd

    rng = np.random.default_rng(0)
    head = "Layer,IFMAP Height,IFMAP Width,Filter Height,Filter Width,Channels,Filters,Strides"
    different = [
        (*[rng.integers(7, 57)] * 2, *[rng.choice([1, 3])] * 2, *rng.integers(8, 257, 2), 1)
        for _ in range(2000)
    ]
    for name, layers in ("different", different), ("equal", [(28, 28, 3, 3, 64, 64, 1)] * 20000):
        lines = (",".join(map(str, (f"layer{at}", *each))) for at, each in enumerate(layers))
        (scratch / f"{name}.csv").write_text("\n".join([head, *lines]))

    chain = cd.Graph()
    shapes = zip("xwb", [(4, 8), (8, 8), (8,)], strict=True)
    x, w, b = (chain.input(name, shape, "int32") for name, shape in shapes)
    for _ in range(100_000 // 9):  # each operation is a node, and so are its result and its shard
        x = chain.relu(chain.bias(x @ w, b))
    chain.output("y", x)
    chain.workload().shard().save(scratch / "chain.json")
    grid = cd.Graph()
    grid.output("y", grid.input("x", (4096, 64)) @ grid.input("w", (64, 4096)))
    grid.workload().shard({0: 316, 1: 316}).save(scratch / "grid.json")

    [spec] = cd.load(data / MODELS["ResNet-18"]).inputs.values()
    for use in ("calibrate", "validate"):
        np.save(scratch / f"{use}.npy", rng.normal(size=(32, *spec.shape)).astype(spec.dtype))


def main(data, scratch):
    os.environ["CODESIGN_CACHE"] = str(scratch / "cache")
    # In another process, since a command's peak memory would count what this one had grown to.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write_inputs, data, scratch).result()
    run("explore", "example:mlp", "-o", scratch / "warm")  # it compiles the search's C
    publish(
        "speed", [row for part in (exploring, building, checking) for row in part(data, scratch)]
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
