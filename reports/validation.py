"""Time the validation of large loom graphs: `python reports/validation.py`.

Writes `validation.csv` beside this file. A time is the best of three whole `codesigner check`
commands. The start-up is that command on an empty graph.
"""

import tempfile
from pathlib import Path

import pandas as pd
from commands import run

import codesign as cd

SIZES = (10_000, 100_000)


def chain(nodes):
    """Layers of a product, a bias and a ReLU, each operation with one shard."""
    graph = cd.Graph()
    x, w, b = (
        graph.input(n, s, "int32") for n, s in zip("xwb", [(4, 8), (8, 8), (8,)], strict=True)
    )
    for _ in range(nodes // 9):
        x = graph.relu(graph.bias(x @ w, b))
    graph.output("y", x)
    return graph.workload().shard()


def grid(nodes):
    """One product, in a square grid of shards."""
    graph, side = cd.Graph(), round(nodes**0.5)
    graph.output("y", graph.input("x", (4096, 64)) @ graph.input("w", (64, 4096)))
    return graph.workload().shard({0: side, 1: side})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        (empty := Path(folder, "empty.json")).write_text('{"nodes": []}')
        start_up = min(run("check", empty)[0] for _ in range(3))
        rows = []
        for make, size in ((make, size) for make in (chain, grid) for size in SIZES):
            (workload := make(size)).save(path := Path(folder, "graph.json"))
            rows.append({"graph": make.__name__, "nodes": len(workload.graph.nodes)})
            del workload
            whole = min(run("check", path, "--dialect", "application")[0] for _ in range(3))
            rows[-1] |= {"seconds": round(whole, 2), "less_start_up": round(whole - start_up, 2)}
    table = pd.DataFrame(rows)
    table.to_csv(Path(__file__).with_name("validation.csv"), index=False)
    print(table.to_string(index=False))
