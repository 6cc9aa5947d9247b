"""The backend `cpu` beside its peers: `python reports/software.py MODELS`.

Writes `software.csv` and `wavefront.csv` beside this file. Results are checked, then timed.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from runpy import run_path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from kernels import chain, cube
from onnxruntime.quantization import quantize_static
from peers import python_of
from threadpoolctl import threadpool_limits
from timing import publish, side_by_side

import codesign as cd

THREADS = (1, 2)
MODELS = {
    "resnet8": "ResNet-8",
    "dscnn": "DS-CNN",
    "mobilenet": "MobileNet",
    "autoencoder": "Anomaly detector",
}
LITERT = {
    "LiteRT built-in": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "LiteRT XNNPACK": OpResolverType.AUTO,
}
rng = np.random.default_rng(0)


def rows_of(benchmark, threads, seconds, per=1):
    for tool, each in seconds.items():
        yield {
            "benchmark": benchmark,
            "threads": threads,
            "tool": tool,
            "microseconds": round(each / per * 1e6, 1),
            "over_ours": round(each / seconds["codesign"], 2),
        }


def litert(model, resolver, threads, samples):
    peer = Interpreter(str(model), experimental_op_resolver_type=resolver, num_threads=threads)
    peer.allocate_tensors()
    [given], [result] = peer.get_input_details(), peer.get_output_details()

    def run():
        for sample in samples:
            peer.set_tensor(given["index"], sample)
            peer.invoke()
            peer.get_tensor(result["index"])

    return run


def tflite(model, threads):
    x, y = (np.concatenate([np.load(model.with_suffix(f".{a}.npy"))] * 50) for a in "xy")
    ours, name = cd.loops(model, "cpu", threads=threads), MODELS[model.stem]
    assert np.array_equal(ours.run(x), y)
    peers = {name: litert(model, resolver, threads, x) for name, resolver in LITERT.items()}
    calls = {
        "codesign": lambda: ours.run(x),
        "codesign, a call each": lambda: list(map(ours.run, x)),
    }
    yield from rows_of(f"{name}, a sample", threads, side_by_side(calls | peers, 3, 0.05), len(x))


@cache
def yolo_files(model, folder):
    """Return YOLOv8n with seeded weights, which its file lacks, and each tool's int8 form."""
    graph, floats, integers = (
        onnx.load(model, load_external_data=False),
        folder / "f.onnx",
        folder / "q.onnx",
    )
    for tensor in graph.graph.initializer:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            shape = tuple(tensor.dims)
            values = rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
            tensor.CopyFrom(onnx.numpy_helper.from_array(values.astype(np.float32), tensor.name))
    onnx.save(graph, floats)
    [(name, spec)] = cd.load(floats).inputs.items()
    image = {name: rng.random(spec.shape, np.float32)}
    samples = iter([image])
    quantize_static(
        floats, integers, SimpleNamespace(get_next=lambda: next(samples, None)), per_channel=True
    )
    design = cd.explore(floats, max={"macs": 16}, calibrate=image).fastest()
    return floats, integers, design._source.workload, image


def yolo(model, folder, threads):
    floats, integers, quantised, image = yolo_files(model, folder)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    for precision, ours, theirs in (
        ("int8", quantised, integers),
        ("float32", cd.load(floats), floats),
    ):
        schedule, peer = (
            cd.loops(ours, "cpu", threads=threads),
            onnxruntime.InferenceSession(theirs, options),
        )
        wanted = ours.evaluate(image).values() if ours is quantised else peer.run(None, image)
        for got, right in zip(schedule.run(image).values(), wanted, strict=True):
            np.testing.assert_allclose(
                got, right, atol=1e-3 * (ours is not quantised) * abs(right).max()
            )
        calls = {
            "codesign": partial(schedule.run, image),
            "onnxruntime": partial(peer.run, None, image),
        }
        yield from rows_of(f"YOLOv8n in {precision}", threads, side_by_side(calls, 3, 0.3))


def loop_tool(size):
    """Its best of a few tilings, on one thread. Its `cc` is given this machine's flags."""
    script = Path(__file__).with_name("loop_tool_product.py")
    with tempfile.TemporaryDirectory() as folder:
        flags = "-march=native -mprefer-vector-width=512 -ffp-contract=fast"
        (wrapper := Path(folder, "cc")).write_text(
            f'#!/bin/sh\nexec {shutil.which("cc")} "$@" {flags}\n'
        )
        wrapper.chmod(0o755)
        runs = [
            subprocess.run(
                [python_of("loop_tool"), script, *map(str, (size, rows, depth))],
                env=os.environ | {"PATH": f"{folder}:{os.environ['PATH']}"},
                capture_output=True,
            )
            for rows in (1, 4, 16, 64)
            for depth in (1, 4, 16)
        ]
    return min(float(run.stdout) for run in runs if not run.returncode)  # some tilings crash it


def product(threads, size=512):
    given = {name: rng.random((size, size), np.float32) for name in "xw"}
    ours = cd.loops(cube(size, "float32"), "cpu", threads=threads)
    assert np.allclose(ours.run(given), given["x"] @ given["w"], rtol=1e-4)
    calls = {"codesign": lambda: ours.run(given), "NumPy's BLAS": lambda: given["x"] @ given["w"]}
    with threadpool_limits(threads):
        seconds = side_by_side(calls, rest=0.3)
    seconds |= {"loop_tool": loop_tool(size)} if threads == 1 else {}
    return rows_of(f"{size}-cube float32 product", threads, seconds)


def elementwise(threads, rows=65536):
    (graph, offsets), x = chain(rows), rng.random((rows, 1024), np.float32)
    ours = cd.loops(graph, "cpu", threads=threads)
    y = ours.run(x)
    assert np.array_equal(y, np.clip(np.maximum(x + offsets, 0) + x, 0, 1.5))
    name = f"fused chain of {x.nbytes >> 20} MiB"
    with ThreadPoolExecutor(threads) as pool:

        def copy(to):
            list(pool.map(np.copyto, np.split(to, threads), np.split(x, threads)))

        calls = {"codesign": lambda: ours.run(x), "memcpy": lambda: copy(np.empty_like(x))}
        yield from rows_of(f"{name}, to new memory", threads, side_by_side(calls, 5))
        plan, program = ours._plan, ours._batches.program
        whole = {plan.inputs["x"]: x, plan.outputs["y"]: y}
        calls = {"codesign": lambda: program(whole, 1), "memcpy": lambda: copy(y)}
        yield from rows_of(f"{name}, to used memory", threads, side_by_side(calls, 5))


def wavefront(height):
    """Six convolutions of one tall image, each band of which needs its neighbours in the last."""
    graph = cd.Graph()
    x = graph.input("x", (1, height, 128, 16))
    for _ in range(6):
        w = graph.constant(rng.integers(-127, 128, (3, 3, 16, 16)), "int8")
        x = graph.requantize(graph.conv(x, w, padding=(1, 1, 1, 1)), 0.001)
    graph.output("y", x)
    watching = run_path(str(Path(__file__).parents[1] / "tests/support/wavefront.py"))["watching"]
    with watching() as seen:
        cd.loops(graph, "cpu", threads=2).run()
    return vars(seen) | {"bytes_between_layers": 5 * height * 128 * 16}


if __name__ == "__main__":
    models, rows = Path(sys.argv[1]), []
    with tempfile.TemporaryDirectory() as folder:
        for threads in THREADS:
            rows += (row for name in MODELS for row in tflite(models / f"{name}.tflite", threads))
            rows += yolo(models.parent / "networks/yolov8n_no_weights.onnx", Path(folder), threads)
            rows += (*product(threads), *elementwise(threads))
    publish("software", sorted(rows, key=lambda row: row["benchmark"]))
    publish("wavefront", map(wavefront, (1024, 10240)))
