"""Seeded random workloads of both sorts: layers of matrices, and TFLite networks."""

import tempfile
from pathlib import Path

import numpy as np

import codesign as cd
from tests.support.designs import constant, random_workload
from tests.support.tflite_networks import random_network


def random_convnet(rng):
    with tempfile.TemporaryDirectory() as folder:
        return cd.load(random_network(rng, Path(folder, "network.tflite")))


def any_workload(rng):
    return random_convnet(rng) if rng.random() < 0.7 else random_workload(rng)


def bottlenecks():
    """Two of MobileNetV2's blocks, with explicit pads, a table and a residual."""
    graph, rng = cd.Graph("bottlenecks"), np.random.default_rng(0)
    x = graph.input("x", (1, 32, 32, 8))

    def layer(x, *filters, **motion):
        return graph.requantize(graph.conv(x, constant(graph, rng, filters), **motion), 0.003)

    for stride in (1, 2):
        wide = graph.apply("cd:pad", layer(x, 1, 1, 8, 48), before=(0, 1, 1, 0), after=(0, 1, 1, 0))
        wide = layer(wide, 3, 3, 1, 48, groups=48, strides=(stride, stride))
        y = layer(wide, 1, 1, 48, 8)
        x = y + x if stride == 1 else graph.apply("cd:lookup", y, constant(graph, rng, (256,)))
    graph.output("y", x)
    return graph.workload()
