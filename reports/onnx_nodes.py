"""Run the onnx package's node tests on the NumPy reference: `python reports/onnx_nodes.py`.

It writes `onnx_nodes.csv` beside this file, a row for each test, and the table in `docs/onnx.md`.
A test counts if all its operators are supported. An input that must be a constant, such as a shape,
is stored in the model first. A test is passed, or refused with a reason, or wrong.
"""

import re
import tempfile
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import codesign as cd
from codesign.api.report.table import csv_bytes
from codesign.frontends.onnx.model import operator_name
from codesign.frontends.onnx.translate import OPERATORS

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "onnx.md"
MARK = "| Operator | Passed | Refused, and why |\n"

# What each refusal must say, and how the table puts it. Any other refusal counts as wrong.
EXCEPTIONS = {
    r"the type \w+ is not supported|only tensors are supported": "type",
    r"has no elements|its result is empty|cannot reshape \w+\[[\d, ]*\b0\b": "empty",
    r"only 1-D and 2-D windows": "3-D",
    r"training is not supported": "training",
    r"opset \d is older": "opset",
    r"antialiasing is not supported": "antialias",
    r"unknown coordinate_transformation_mode 'tf_crop_and_resize'": "crop",
    r"\(MaxPool\): its output 1 is not supported": "indices",
    r"only integers are supported": "floats",
    r"all padding": "all padding",
}


def as_array(value):
    return (
        numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    )


def as_read(array):
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def load(model, inputs, path):
    """With the fewest of its last inputs stored in it that let it load."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    inputs = dict(zip((port.name for port in model.graph.input), inputs, strict=True))

    def store(name):
        model.graph.initializer.append(numpy_helper.from_array(as_array(inputs.pop(name)), name))

    # A declared size of 0 is read as a symbol, as exporters mean it.
    for name in [
        name
        for name, value in inputs.items()
        if 0 in getattr(value, "dims", getattr(value, "shape", ()))
    ]:
        store(name)
    while True:
        onnx.save(model, path)
        try:
            return cd.load(path), inputs
        except cd.InputError as error:
            if not inputs or not re.search("must be a constant", str(error)):
                raise
        store(list(inputs)[-1])


def outcome(case, path):
    [(inputs, outputs)] = case.data_sets
    try:
        workload, inputs = load(case.model, inputs, path)
    except cd.InputError as error:
        reasons = [name for pattern, name in EXCEPTIONS.items() if re.search(pattern, str(error))]
        return ("refused", reasons[0]) if reasons else ("wrong", str(error).split(": ", 1)[1])
    got = workload.evaluate({name: as_read(as_array(value)) for name, value in inputs.items()})
    got = list(got.values()) if isinstance(got, dict) else [got]
    for ours, stored in zip(got, map(as_array, outputs), strict=True):
        wanted = as_read(stored)
        if (ours.shape, ours.dtype) != (wanted.shape, wanted.dtype):
            return "wrong", f"{ours.dtype}{ours.shape}, not {wanted.dtype}{wanted.shape}"
        # The tests' own tolerances, or else a few roundings of the type that we or they compute in.
        slack = {"bfloat16": 2e-2, "float16": 2e-3, "float32": 1e-6, "float64": 1e-6}.get(
            stored.dtype.name
        )
        tolerances = (max(case.rtol, slack), max(case.atol, slack)) if slack else (0, 0)
        if not np.allclose(ours, wanted, *tolerances, equal_nan=True):
            return "wrong", "other values"
    return "passed", ""


def results():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        cases = collect_testcases()
    with tempfile.TemporaryDirectory() as folder:
        for case in sorted(cases, key=lambda case: case.name):
            names = {operator_name(node) for node in case.model.graph.node}
            if names <= OPERATORS.keys():
                operator = (
                    names.pop() if len(case.model.graph.node) == 1 else "(expanded functions)"
                )
                verdict, reason = outcome(case, Path(folder, "case.onnx"))
                yield {"operator": operator, "test": case.name, "result": verdict, "reason": reason}


def table(rows):
    counts = defaultdict(Counter)
    for row in rows:
        counts[row["operator"]][row["reason"] if row["result"] == "refused" else row["result"]] += 1
    whole = [name for name, count in sorted(counts.items()) if count.keys() == {"passed"}]
    lines = [f"| {', '.join(f'`{name}` {counts[name].total()}' for name in whole)} | all | |"]
    for name, count in sorted(counts.items()):
        if name not in whole:
            others = ", ".join(f"{n} {why}" for why, n in sorted(count.items()) if why != "passed")
            title = name if name.startswith("(") else f"`{name}`"
            lines.append(f"| {title} | {count['passed']} of {count.total()} | {others} |")
    totals = Counter(row["result"] for row in rows)
    summary = ", ".join(
        f"{totals[verdict]:,} {verdict}" for verdict in ("passed", "refused", "wrong")
    )
    return (
        f"{MARK}|---|---|---|\n"
        + "\n".join(lines)
        + f"\n\nWith onnx {onnx.__version__}: {summary}.\n"
    )


if __name__ == "__main__":
    rows = list(results())
    (HERE / "onnx_nodes.csv").write_bytes(csv_bytes(rows))
    PAGE.write_text(PAGE.read_text().split(MARK)[0] + table(rows))
