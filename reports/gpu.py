"""The backend `cuda` beside CuPy and cuBLAS: `python reports/gpu.py MODELS`, or `make gpu`.

Writes `gpu.csv` beside this file. Results are checked, then timed, with all arrays on the device.
"""

import sys
from pathlib import Path

import numpy as np
from kernels import chain, cube
from plain_arrays import evaluator
from timing import publish, side_by_side

import codesign as cd
from codesign.gpu.devices import find_gpu

BATCH = 4096
rng = np.random.default_rng(0)


def compared(benchmark, ours, peer, theirs, target):
    """`target` is the least that the peer's time over ours should be."""

    def waited(call):
        return lambda: (call(), cupy.cuda.Device().synchronize())

    seconds = side_by_side({"ours": waited(ours), "theirs": waited(theirs)})
    return {
        "gpu": gpu,
        "benchmark": benchmark,
        "microseconds": round(seconds["ours"] * 1e6, 1),
        "peer": peer,
        "peer_microseconds": round(seconds["theirs"] * 1e6, 1),
        "over_ours": round(seconds["theirs"] / seconds["ours"], 2),
        "target": target,
    }


def elementwise(rows=2**18):
    (graph, meaning), host = chain(rows), rng.random((rows, 1024), np.float32)
    ours, x = cd.loops(graph, "cuda"), cupy.asarray(host)
    assert np.array_equal(ours.run(x).get(), meaning(host))
    return compared(
        f"fused chain of {x.nbytes >> 20} MiB", lambda: ours.run(x), "copy", x.copy, 0.85
    )


def product(size=4096):
    x, w = (cupy.asarray(rng.integers(-128, 128, (size, size), np.int8)) for _ in "xw")
    ours, given = cd.loops(cube(size, "int8"), "cuda"), {"x": x, "w": w}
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

    theirs()
    assert (ours.run(given) == y).all()
    return compared(f"{size}-cube int8 product", lambda: ours.run(given), "cuBLAS", theirs, 0.5)


def resnet8(model):
    x, y = (np.load(model.with_suffix(f".{name}.npy")) for name in "xy")
    x, y = (cupy.asarray(np.resize(each, (BATCH, *each.shape[1:]))) for each in (x, y))
    ours, plain = cd.loops(model, "cuda"), evaluator(cd.load(model), cupy)
    assert (ours.run(x) == y).all()
    assert (plain(x) == y).all()
    name = f"ResNet-8, {BATCH} samples"
    return compared(name, lambda: ours.run(x), "plain CuPy", lambda: plain(x), 5)


if __name__ == "__main__":
    try:
        gpu = find_gpu()
    except cd.ToolError as error:
        sys.exit(str(error))
    import cupy

    publish("gpu", [elementwise(), product(), resnet8(Path(sys.argv[1], "resnet8.tflite"))])
