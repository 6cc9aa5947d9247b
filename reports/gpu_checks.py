"""Checks and times the CUDA kernels in this folder: `python run.py`. It needs only NumPy and CuPy.

`gpu_kit.py` writes the folder, and copies this file into it. Each case is checked against its
expected values. The benchmarks are then checked and timed, with all arrays on the device, and their
figures go to `reports/gpu.csv`. The exit code is 1 if anything was wrong.
"""

import csv
import json
import sys
from pathlib import Path

import cupy
import numpy as np
from codesign_launcher.cuda import CuPyDevice, KernelCall
from codesign_launcher.exported import Model
from plain_arrays import evaluator
from timing import side_by_side

HERE = Path(__file__).resolve().parent
rng = np.random.default_rng(0)


def arrays(folder, name):
    with np.load(folder / f"{name}.npz", allow_pickle=False) as stored:
        return [stored[f"arr_{number}"] for number in range(len(stored))]


def assert_same(got, wanted):
    """Integers must be equal. Sums of floats may round in another order."""
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), (got.dtype, got.shape)
    if wanted.dtype.kind == "f":
        np.testing.assert_allclose(got, wanted, rtol=2e-4, atol=1e-30)
    else:
        np.testing.assert_array_equal(got, wanted)


def check_model(folder):
    """Run it on the host's arrays; and twice on the device's, so that a CUDA graph is replayed."""
    model = Model(folder)
    given = dict(zip(model.inputs, arrays(folder, "inputs"), strict=True))
    placed = {name: cupy.asarray(array) for name, array in given.items()}
    for inputs in (given, placed, placed):
        outputs = model.run(inputs)
        outputs = outputs.values() if isinstance(outputs, dict) else [outputs]
        for got, wanted in zip(outputs, arrays(folder, "outputs"), strict=True):
            assert isinstance(got, cupy.ndarray) == (inputs is placed)
            assert_same(cupy.asnumpy(got), wanted)


def check_launch(folder):
    """Replay one launch of a sparse kernel, and compare all its arrays afterwards."""
    device, launch = CuPyDevice(), json.loads((folder / "launch.json").read_text())
    device.compile((folder / "kernels.cu").read_text(), [launch["kernel"]])
    given = tuple(map(device.upload, arrays(folder, "before")))
    device.run([KernelCall(arrays=given, **launch)])
    for got, wanted in zip(given, arrays(folder, "after"), strict=True):
        assert_same(device.download(got), wanted)


def compared(benchmark, ours, peer, theirs, target, rounds):
    """Return a row of figures. `target` is the least that the peer's time over ours should be."""

    def waited(call):
        return lambda: (call(), cupy.cuda.Device().synchronize())

    seconds = side_by_side({"ours": waited(ours), "theirs": waited(theirs)}, rounds)
    return {
        "gpu": cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode(),
        "benchmark": benchmark,
        "microseconds": round(seconds["ours"] * 1e6, 1),
        "peer": peer,
        "peer_microseconds": round(seconds["theirs"] * 1e6, 1),
        "over_ours": round(seconds["theirs"] / seconds["ours"], 2),
        "target": target,
    }


def chain(folder, sizes):
    model, [offsets] = Model(folder), arrays(folder, "offsets")
    x = cupy.asarray(rng.random(model.inputs["x"].shape, np.float32))
    wanted = cupy.clip(cupy.maximum(x + cupy.asarray(offsets), 0) + x, 0, 1.5)
    assert bool((model.run(x) == wanted).all())
    name = f"fused chain of {x.nbytes >> 20} MiB"
    return compared(name, lambda: model.run(x), "copy", x.copy, 0.85, sizes["rounds"])


def cube(folder, sizes):
    model = Model(folder)
    size = model.inputs["x"].shape[0]
    x, w = (cupy.asarray(rng.integers(-128, 128, (size, size), np.int8)) for _ in "xw")
    # cuBLAS is fastest with both operands contiguous along the sum, and gets them so for free.
    columns, y = w.T.copy(), cupy.empty((size, size), np.int32)
    one, zero = np.ones(1, np.int32), np.zeros(1, np.int32)
    cublas, int8, int32 = cupy.cuda.cublas, 3, 10  # CUDA_R_8I and CUDA_R_32I

    def theirs():
        cublas.gemmEx(
            *(cupy.cuda.Device().cublas_handle, cublas.CUBLAS_OP_T, cublas.CUBLAS_OP_N),
            *(size, size, size, one.ctypes.data),
            *(columns.data.ptr, int8, size, x.data.ptr, int8, size),
            *(zero.ctypes.data, y.data.ptr, int32, size),
            *(cublas.CUBLAS_COMPUTE_32I, cublas.CUBLAS_GEMM_DEFAULT),
        )

    def ours():
        return model.run({"x": x, "w": w})

    theirs()
    assert bool((ours() == y).all())
    return compared(f"{size}-cube int8 product", ours, "cuBLAS", theirs, 0.5, sizes["rounds"])


def resnet8(folder, sizes):
    stored = (arrays(folder, name)[0] for name in ("inputs", "outputs"))
    x, y = (cupy.asarray(np.resize(each, (sizes["batch"], *each.shape[1:]))) for each in stored)
    operations = json.loads((folder / "operations.json").read_text())
    model, plain = Model(folder), evaluator(operations, arrays(folder, "constants"), cupy)
    assert bool((model.run(x) == y).all()) and bool((plain(x) == y).all())
    name, rounds = f"ResNet-8, {len(x)} samples", min(sizes["rounds"], 3)
    return compared(name, lambda: model.run(x), "plain CuPy", lambda: plain(x), 5, rounds)


def main():
    sizes, rows, failures = json.loads((HERE / "sizes.json").read_text()), [], 0
    benchmarks = {each.__name__: each for each in (chain, cube, resnet8)}
    for folder in (*sorted(HERE.glob("cases/*")), *sorted(HERE.glob("benchmarks/*"))):
        try:
            if folder.parent.name == "benchmarks":
                rows.append(benchmarks[folder.name](folder, sizes))
            else:
                (check_launch if (folder / "launch.json").exists() else check_model)(folder)
            print("ok    ", folder.name, flush=True)
        except Exception as error:  # the others still run, since time on a GPU is short
            failures += 1
            print("FAILED", folder.name, repr(error), flush=True)
    if rows:
        (HERE / "reports").mkdir(exist_ok=True)
        with (HERE / "reports" / "gpu.csv").open("w", newline="") as file:
            (writer := csv.DictWriter(file, list(rows[0]), lineterminator="\n")).writeheader()
            writer.writerows(rows)
        print((HERE / "reports" / "gpu.csv").read_text())
    print(f"{failures} failed")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
