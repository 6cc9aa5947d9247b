"""The workloads that both software benchmarks time."""

import numpy as np

import codesign as cd


def cube(size, dtype):
    """Both operands come at run time, so packing them is part of the time."""
    graph = cd.Graph()
    x, w = (graph.input(name, (size, size), dtype) for name in "xw")
    graph.output("y", x @ w)
    return graph


def chain(rows, cols=1024):
    """Four operations that read one tensor and write one, as a copy does; and their bias."""
    graph, offsets = cd.Graph(), np.linspace(-1, 1, cols, dtype=np.float32)
    x = graph.input("x", (rows, cols), "float32")
    graph.output("y", graph.clamp(graph.relu(graph.bias(x, graph.constant(offsets))) + x, 0, 1.5))
    return graph, offsets
