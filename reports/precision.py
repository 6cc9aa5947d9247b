"""Errors, accuracy and cycles at each precision: `python reports/precision.py DATA_FOLDER`.

It writes `quantiser.csv`, `keywords.csv` and `precision.csv` beside this file. MiniLM is fetched
from the Hugging Face hub, unless the variable MINILM names its ONNX file.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from commands import run
from huggingface_hub import hf_hub_download
from subjects import YARDSTICK

import codesign as cd
from codesign.api.datasets import Dataset
from codesign.api.quantization import Variants

HERE = Path(__file__).parent
PRECISIONS = "w4a8", "int8", "w8a16", "int16"
FLOAT_MODELS = (
    "onnx/mnist.onnx",
    "onnx/dscnn_fp16.onnx",
    "onnx/transformer_block_fp16.onnx",
    "networks/yunet.onnx",
    "networks/blazeface.tflite",
    "cases/layernorm_small_variance.onnx",
)


def random_samples(workload, *counts):
    rng, [spec] = np.random.default_rng(0), workload.inputs.values()
    return [rng.normal(size=(count, *spec.shape)).astype(spec.dtype) for count in counts]


def errors(path):
    workload = cd.load(path)
    data = Dataset.read(workload, *random_samples(workload, 16, 16), None)
    found = {name: Variants(workload, name, data).found[0].error for name in PRECISIONS}
    return {"model": path.name} | {name: error["relative_rms"] for name, error in found.items()}


def explored(folder, name, *words):
    """Return a row for the fastest design of a whole command, and its front."""
    run("explore", *words, "-o", folder / name)
    front = cd.load_front(folder / name)
    figures = front.fastest().figures
    columns = ("precision", "error", "latency_cycles", "host_cycles")
    return {"case": name} | {column: figures.get(column) for column in columns}, front


def keywords(data, folder):
    own = data / "labelled"
    row, front = explored(
        folder, "dscnn mixed", own / "dscnn_float.tflite", "--quantize", "mixed",
        "--target", YARDSTICK, "--max", "macs=128",
        "--calibrate", own / "keywords_calibrate.npz", "--validate", own / "keywords_validate.npz",
        "--labels", own / "keywords_labels.npy",
    )  # fmt: skip
    table = front.table
    small = table[table.area <= 20_000].groupby("precision").latency_cycles.min()
    rows = table.groupby("precision")[["error", "accuracy"]].first().assign(cycles_within_20k=small)
    rows.sort_values("error").to_csv(HERE / "keywords.csv")
    yield row


def minilm(data, folder):
    model = os.environ.get("MINILM") or hf_hub_download(
        "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", local_dir=folder
    )
    seen, unseen = (data / f"labelled/minilm_{use}.npz" for use in ("calibrate", "validate"))
    sentences = dict(np.load(unseen))
    wanted = onnxruntime.InferenceSession(model).run(
        None, {k: x[:, 0] for k, x in sentences.items()}
    )
    options = model, "--dim", "sequence_length=64", "--max", "macs=256", "--calibrate", seen
    for precision, *limit in (("int8",), ("w8a16",), ("mixed", "--max", "error=0.15")):
        row, front = explored(
            folder, f"minilm {precision}", *options, "--quantize", precision, *limit
        )
        mask = sentences["attention_mask"][:, 0, :, None]
        a, b = ((y * mask).sum(1) for y in (front.fastest().run(sentences)[:, 0], wanted[0]))
        cosines = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
        yield row | {"cosine": round(cosines.mean(), 4)}


def narrow(data, folder):
    target = "--target", YARDSTICK, "--max", "macs=128"
    for precision in ("int8", "w4a8", "w2a8"):
        model = data / "tflite/autoencoder_float.tflite"
        yield explored(folder, f"autoencoder {precision}", model, *target, "--quantize", precision)[
            0
        ]
    for model in sorted(data.glob("qonnx/*.onnx")):
        yield explored(folder, model.stem, model, *target)[0]


if __name__ == "__main__":
    data = Path(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        cases = keywords, narrow, minilm
        table = pd.DataFrame(row for case in cases for row in case(data, Path(scratch)))
    table.to_csv(HERE / "precision.csv", index=False)
    print(table.to_string(index=False))
    table = pd.DataFrame(errors(data / name) for name in FLOAT_MODELS)
    table.to_csv(HERE / "quantiser.csv", index=False)
    print(table.to_string(index=False))
