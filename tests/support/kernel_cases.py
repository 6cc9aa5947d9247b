"""Mappings that between them hold every kernel, for each backend that compiles kernels."""

import tempfile
from pathlib import Path

import numpy as np

import codesign as cd
from codesign.ir.draft import Draft
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.arithmetic import Add, Clamp
from codesign.ir.kernels.layout import Concat, Pad, Slice, Split, Transpose
from tests.support.designs import (
    random_hardware,
    random_plan,
    random_samples,
)
from tests.support.tflite_networks import LAYERS, Network
from tests.support.workloads import any_workload


def layout_workload(dtype):
    draft = Draft()
    x = draft.input("x", Spec((2, 3, 4), dtype))
    for kernel in (Transpose((2, 0, 1)), Pad((1, 0, 2), (0, 1, 1), 5), Slice((1, 0, 1), (4, 3, 6))):
        [x] = draft.apply(kernel, [x])
    [x] = draft.apply(Add(), [x, draft.input("y", Spec((3, 1), dtype))])
    [x] = draft.apply(Concat(1), [x, *draft.apply(Clamp(-1, 1), [x]), x])
    for index, part in enumerate(draft.apply(Split((2, 3)), [x])):
        draft.output(f"z{index}", part)
    return draft.finish("layout")


def every_layer_workload():
    network = Network(np.random.default_rng(0), (2, 5, 4, 4))
    outputs = [getattr(network, layer)(network.x) for layer in LAYERS for _ in range(2)]
    shares = network.tensor(network.shape(network.x), "int8", 1 / 256, -128)
    outputs.append(network.operator("SOFTMAX", [network.x], shares, "SoftmaxOptions", beta=3.0))
    with tempfile.TemporaryDirectory() as folder:
        return cd.load(network.save(Path(folder, "layers.tflite"), *outputs))


def case(name):
    rng = np.random.default_rng(name if isinstance(name, int) else 0)
    if isinstance(name, int):
        workload = any_workload(rng)
    else:
        workload = every_layer_workload() if name == "layers" else layout_workload(name)
    plan = random_plan(rng, workload, random_hardware(rng))
    return workload, plan, random_samples(rng, workload, 3).stacked


CASES = [*range(20), "layers", "int16", "int32", "float32"]
