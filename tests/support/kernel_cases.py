"""Mappings that between them hold every kernel, for each backend that compiles kernels."""

import tempfile
from pathlib import Path

import numpy as np

import codesign as cd
from codesign.ir.draft import Draft
from codesign.ir.dtypes import DTYPES, PORT_DTYPES, Spec
from codesign.ir.kernels.arithmetic import Add, Clamp, FineBias
from codesign.ir.kernels.coding import Decode, DecodeOutput, Encode, EncodeInput, Threshold
from codesign.ir.kernels.functions import BINARY, UNARY, Binary, Cast, Select, Unary
from codesign.ir.kernels.layout import Broadcast, Concat, Gather, Pad, Slice, Split, Transpose
from codesign.ir.kernels.rows import Normalize, Reduce
from tests.support.blocks import random_blocks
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


def functions_workload(dtype):
    """Every named function that the type has, and every change of type."""
    draft, floating = Draft(), dtype == "float32"
    x, y = draft.input("x", Spec((3, 4, 5), dtype)), draft.input("y", Spec((4, 1), dtype))
    picks = draft.input("picks", Spec((7,), "int32"))
    step = draft.constant(np.linspace(0.01, 0.1, 5, dtype=np.float32))
    unary = UNARY if floating else ("abs", "negate", "sign")
    modes = ["min", "product", "argmax", "argmin", *["peak"] * floating]
    calls = [
        *((Unary(name, 0.3), [x]) for name in unary),
        *((Binary(name), [x, y]) for name in BINARY if floating or name != "power"),
        *((Cast(name), [x]) for name in (*DTYPES, *PORT_DTYPES)),
        *((Reduce(mode), [x]) for mode in modes),
        (Select(), [*draft.apply(Binary("less"), [x, y]), x, y]),
        (Cast("float32"), draft.apply(Cast("float16"), [x])),
        (Gather(1), [x, picks]),
        (Broadcast((2, 4, 3)), [y]),
    ]
    if floating:
        calls += [(Normalize(1e-3), [x]), (Encode("int8", 3), [x, step])]
        calls.append((Pad.filled((0, 1, 0), (0, 0, 2), -np.inf), [x]))
        calls.append((EncodeInput((1, 0, 2), "uint8", 100), [x, step]))
        calls += [
            (Encode("int8", 1, -3, 2), [x, step]),
            (EncodeInput((0, 1, 2), "uint8", 0, 0, 7), [x, step]),
        ]
    else:
        calls += [(Decode(3), [x, step]), (DecodeOutput(3), [x, step])]
    if dtype != "uint8":
        thresholds = draft.constant(np.arange(-7, 8).reshape(5, 3).astype(dtype))
        calls.append((Threshold("int8", -3, 2), [x, thresholds]))
    if dtype == "int32":
        calls.append((FineBias(), [x, draft.constant(np.arange(5, dtype=np.int32))]))
    for number, (kernel, operands) in enumerate(calls):
        draft.output(f"z{number}", *draft.apply(kernel, operands))
    return draft.finish("functions")


def case(name):
    rng = np.random.default_rng(name if isinstance(name, int) else 0)
    if isinstance(name, int):
        workload = any_workload(rng) if name < 20 else random_blocks(rng, "int16" * (name > 27))
    elif name.startswith("functions of"):
        workload = functions_workload(name.split()[-1])
    else:
        workload = every_layer_workload() if name == "layers" else layout_workload(name)
    plan = random_plan(rng, workload, random_hardware(rng))
    return workload, plan, random_samples(rng, workload, 3).stacked


FUNCTIONS = [f"functions of {dtype}" for dtype in ("uint8", "int32", "float32")]
CASES = [*range(30), "layers", "int16", "int32", "float32", *FUNCTIONS]
