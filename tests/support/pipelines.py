"""Seeded random networks that can be layer pipelines, with random foldings."""

import numpy as np

import codesign as cd
from codesign.atoms.dataflow.specimens import random_network
from codesign.toolflow.synth.pipelines import randomly_folded
from tests.support.designs import constant, random_samples


def perceptron(seed=0):
    rng, graph = np.random.default_rng(seed), cd.Graph("perceptron")
    x = graph.input("x", (1, 12))
    for shape in (12, 8), (8, 4):
        x = graph.relu(graph.requantize(x @ constant(graph, rng, shape), 0.004))
    graph.output("y", x)
    return graph.workload()


def _lively(rng):
    """Draw again where saturation has cut the results off from the input. That hides faults."""
    while True:
        workload = random_network(rng)
        y = workload.evaluate(random_samples(rng, workload, 4).stacked)
        if np.mean(y != y[0]) > 0.3:
            return workload


def random_pipeline(seed):
    """Return a workload, its plan, and a generator for its samples."""
    rng = np.random.default_rng(seed)
    # A perceptron's interval is far below its latency, which an image's seldom is.
    workload = perceptron(seed) if seed % 10 == 3 else _lively(rng)
    return workload, randomly_folded(rng, workload, 12), rng
