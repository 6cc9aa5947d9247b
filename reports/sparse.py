"""Streams beside SciPy and tensora: `python reports/sparse.py`.

Writes `sparse.csv` and `sparse_scale.csv` beside this file. Results are checked, then timed. All
run on one thread, but for our rows that say otherwise. tensora has only float64.
"""

import subprocess
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import scipy.sparse
from peers import python_of
from threadpoolctl import threadpool_limits
from timing import publish, side_by_side

import codesign as cd

rng = np.random.default_rng(0)
SPMV, SDDMM = "y(i) = A(i,j) * x(j)", "Y(i,j) = S(i,j) * A(i,k) * B(k,j)"
ADD, SPGEMM = "Y(i,j) = A(i,j) + B(i,j)", "Y(i,k) = A(i,j) * B(j,k)"


def dense(*shape):
    return rng.random(shape, np.float32)


def matrix(size, each_row):
    count = round(size * each_row)
    where = rng.integers(size, size=(2, count), dtype=np.int32)
    return scipy.sparse.coo_array((dense(count), tuple(where)), (size, size)).tocsr()


def tensora(expression, tensors, result):
    arrays = {}
    for name, tensor in tensors.items():
        if scipy.sparse.issparse(tensor):
            parts = {"where": tensor.tocoo().coords, "values": tensor.data, "shape": tensor.shape}
            arrays |= {f"{name}.{part}": array for part, array in parts.items()}
        else:
            arrays[name] = tensor
    with tempfile.TemporaryDirectory() as folder:
        np.savez(file := Path(folder, "tensors.npz"), **arrays)
        format = "ds" if scipy.sparse.issparse(result) else "d" * result.ndim
        line = [python_of("tensora"), Path(__file__).with_name("tensora_kernel.py"), file]
        done = subprocess.run([*line, expression, format], capture_output=True, text=True)
    if done.returncode:
        print(f"tensora cannot run {expression}: {done.stderr.splitlines()[-1]}")
        return {}
    seconds, total = map(float, done.stdout.split())
    np.testing.assert_allclose(total, result.sum(dtype=float), rtol=1e-4)
    return {"tensora": seconds}


def compared(benchmark, expression, tensors, peers):
    """Compressed operands are the workload's defaults, and dense ones are given on each call."""
    workload = cd.einsum(expression, tensors)
    given = {name: t for name, t in tensors.items() if not scipy.sparse.issparse(t)}
    one, two = (cd.loops(workload, "cpu", threads=threads) for threads in (1, 2))
    calls = {
        "codesign": lambda: one.run(given),
        "codesign, 2 threads": lambda: two.run(given),
    } | peers
    result = one.run(given)
    for call in calls.values():
        assert abs(call() - result).max() < 1e-3
    seconds = side_by_side(calls, rounds=7) | tensora(expression, tensors, result)
    for tool, each in seconds.items():
        times = {
            "microseconds": round(each * 1e6),
            "over_ours": round(each / seconds["codesign"], 2),
        }
        yield {"benchmark": benchmark, "tool": tool, **times}


def benchmarks():
    for size, each_row in ((10**4, 100), (10**6, 5)):
        A, x = matrix(size, each_row), dense(size)
        name = f"SpMV, {size:,} rows of {each_row}"
        yield from compared(name, SPMV, {"A": A, "x": x}, {"SciPy": lambda A=A, x=x: A @ x})
    A, B, X = matrix(10**5, 10), matrix(10**5, 10), dense(10**5, 32)
    yield from compared(
        "SpMM, 100,000 rows of 10, by 32", SPGEMM, {"A": A, "B": X}, {"SciPy": lambda: A @ X}
    )
    yield from compared("Sum, 100,000 rows of 10", ADD, {"A": A, "B": B}, {"SciPy": lambda: A + B})
    sorted_product = {"SciPy, sorted": lambda: (C := A @ B, C.sort_indices())[0]}
    yield from compared("Product, 100,000 rows of 10", SPGEMM, {"A": A, "B": B}, sorted_product)
    S, U, V = matrix(4096, 4.096), dense(4096, 64), dense(64, 4096)
    masked = {"BLAS, then SciPy's mask": lambda: S.multiply(U @ V)}
    yield from compared(
        "SDDMM, 4,096 square at 0.1%, by 64", SDDMM, {"S": S, "A": U, "B": V}, masked
    )


def scale(size):
    """From the tensors to the result, with the kernel compiled already."""
    tensors = {"S": matrix(size, 4), "A": dense(size, 16), "B": dense(16, size)}
    tracemalloc.start()
    (ours := cd.loops(cd.einsum(SDDMM, tensors), "cpu", threads=1)).run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    [seconds] = side_by_side({"": ours.run}, rounds=3).values()
    return {
        "rows": size,
        "entries": tensors["S"].nnz,
        "run_ms": round(seconds * 1e3, 1),
        "peak_mb": round(peak / 1e6),
    }


if __name__ == "__main__":
    with threadpool_limits(1):
        publish("sparse", list(benchmarks()))
    publish("sparse_scale", [scale(10**power) for power in (4, 5, 6)])
