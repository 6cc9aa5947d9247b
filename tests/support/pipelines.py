"""Seeded random networks that can be layer pipelines, with random foldings."""

import numpy as np

import codesign as cd
from codesign.atoms.dataflow.specimens import random_network
from codesign.toolflow.synth.pipelines import randomly_folded
from tests.support.designs import constant


def perceptron(seed=0):
    rng, graph = np.random.default_rng(seed), cd.Graph("perceptron")
    x = graph.input("x", (1, 12))
    for shape in (12, 8), (8, 4):
        x = graph.relu(graph.requantize(x @ constant(graph, rng, shape), 0.004))
    graph.output("y", x)
    return graph.workload()


def random_pipeline(seed):
    """Return a workload, its plan, and a generator for its samples."""
    rng = np.random.default_rng(seed)
    # A perceptron's interval is far below its latency, which an image's seldom is.
    workload = perceptron(seed) if seed % 10 == 3 else random_network(rng)
    return workload, randomly_folded(rng, workload, 12), rng
