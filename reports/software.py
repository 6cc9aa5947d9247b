"""The backend `cpu` beside its peers: `python reports/software.py MODELS`.

Writes `software.csv` and `wavefront.csv` beside this file. Results are checked, then timed.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from runpy import run_path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from kernels import chain, cube
from peers import python_of
from threadpoolctl import threadpool_limits
from timing import publish, side_by_side

import codesign as cd

THREADS = (1, 2)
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


def resnet8(model, threads):
    x, y = (np.concatenate([np.load(model.with_suffix(f".{a}.npy"))] * 50) for a in "xy")
    ours = cd.loops(model, "cpu", threads=threads)
    assert np.array_equal(ours.run(x), y)
    peers = {name: litert(model, resolver, threads, x) for name, resolver in LITERT.items()}
    together = side_by_side({"codesign": lambda: ours.run(x), **peers}, 5, 0.05)
    yield from rows_of(f"ResNet-8, a sample of {len(x)} in one call", threads, together, len(x))
    apart = side_by_side({"codesign": lambda: list(map(ours.run, x)), **peers}, 5, 0.05)
    yield from rows_of("ResNet-8, a call for each sample", threads, apart, len(x))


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
    (graph, meaning), x = chain(rows), rng.random((rows, 1024), np.float32)
    ours = cd.loops(graph, "cpu", threads=threads)
    y = ours.run(x)
    assert np.array_equal(y, meaning(x))
    name = f"fused chain of {x.nbytes >> 20} MiB"
    with ThreadPoolExecutor(threads) as pool:

        def copy(to):
            list(pool.map(np.copyto, np.split(to, threads), np.split(x, threads)))

        calls = {"codesign": lambda: ours.run(x), "memcpy": lambda: copy(np.empty_like(x))}
        yield from rows_of(f"{name}, to new memory", threads, side_by_side(calls, 5))
        plan, (program, _) = ours._plan, ours._compiled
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
    model, rows = Path(sys.argv[1], "resnet8.tflite"), []
    for threads in THREADS:
        rows += (*resnet8(model, threads), *product(threads), *elementwise(threads))
    publish("software", sorted(rows, key=lambda row: row["benchmark"]))
    publish("wavefront", map(wavefront, (1024, 10240)))
