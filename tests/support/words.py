"""Seeded random workloads of int32, and the hardware for them."""

from dataclasses import replace

import codesign as cd
from tests.support.designs import constant, pick, zero_point


def random_words(rng):
    graph = cd.Graph("words")

    def size(most=9):
        return int(rng.integers(1, most))

    x = graph.input("x", (1, size() + 2, size() + 2, size(5)), "int32")
    for _ in range(rng.integers(1, 3)):
        depth, zeros = x.shape[-1], {f"{n}_zero_point": zero_point(rng, "int32") for n in "xw"}
        layer, padding = pick(rng, ["product", "conv", "depthwise", "pool"]), (size(3) - 1,) * 4
        taps = min(x.shape[1], 2), min(x.shape[2], 3)
        if layer == "product":
            shape = depth, size(20)
            varies = rng.random() < 0.4
            w = graph.input(f"w{rng.random()}", shape, "int32") if varies else None
            x = graph.matmul(x, w or constant(graph, rng, shape, "int32"), **zeros)
        elif layer == "pool":
            x = graph.pool(x, pick(rng, ["sum", "sum", "max"]), taps, strides=(1, size(3)))
        else:
            shape, groups = ((depth, size()), 1) if layer == "conv" else ((1, depth), depth)
            w = constant(graph, rng, (*taps, *shape), "int32")
            x = graph.conv(x, w, groups=groups, padding=padding, strides=(size(3), 1), **zeros)
        if rng.random() < 0.5:
            x = graph.relu(graph.bias(x, constant(graph, rng, x.shape[-1:], "int32")))
    graph.output("y", graph.requantize(x, 2.0**-24) if rng.random() < 0.3 else x)
    return graph.workload()


def for_words(hardware):
    *arrays, vector = hardware.atoms
    arrays = (replace(atom, bits=32, narrow=0, per_dsp=1) for atom in arrays)
    return replace(hardware, atoms=(*arrays, replace(vector, narrow=0)))
