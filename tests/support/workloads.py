"""Seeded random workloads of both sorts: layers of matrices, and TFLite networks."""

import tempfile
from pathlib import Path

import codesign as cd
from tests.support.designs import random_workload
from tests.support.tflite_networks import random_network


def random_convnet(rng):
    with tempfile.TemporaryDirectory() as folder:
        return cd.load(random_network(rng, Path(folder, "network.tflite")))


def any_workload(rng):
    return random_convnet(rng) if rng.random() < 0.7 else random_workload(rng)
