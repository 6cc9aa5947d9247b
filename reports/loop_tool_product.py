"""Seconds for a float32 product in loop_tool: `python loop_tool_product.py SIZE ROWS DEPTH`.

It runs in loop_tool's own environment. ROWS and DEPTH are a tile's; 1 leaves that loop whole.
"""

import statistics
import sys
import time

import loop_tool as lt
import numpy as np

size, rows, depth = map(int, sys.argv[1:])
x, w = np.random.default_rng(0).random((2, size, size), np.float32)
m, n, k = lt.symbols("m n k")
result = (lt.Tensor(size, size).set(x).to(m, k) * lt.Tensor(size, size).set(w).to(k, n)).sum(k)

tree = result.loop_tree
if depth > 1:
    tree = tree.split(tree.loops[1], depth)
if rows > 1:
    tree = tree.split(tree.loops[0], rows)
    tree = tree.swap_loops(tree.loops[1], tree.loops[2])
result.set(tree)

times = []
for _ in range(15):
    result.force_recompute()
    began = time.perf_counter()
    result.resolve()
    times.append(time.perf_counter() - began)
assert np.allclose(result.numpy(), x @ w, rtol=1e-4)
print(statistics.median(times))
