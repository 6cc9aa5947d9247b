"""A damaged file of any format gives a result or our own error, in bounded memory."""

import contextlib
import re
import shutil
import tracemalloc
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx
import pytest

import codesign as cd
from codesign.atoms.library import read_library
from codesign.hardware.fpga.target import load_target
from tests.support import onnx_models, tflite_networks
from tests.support.designs import XC7, pick

SAMPLES = Path(__file__).parents[1] / "samples" / "format1"
WORDS = b'0 -1 1 2 3 99999999999 1e999 0.5 nan null true [] {} "" "x" [[1]] \xff'.split()
NUMBERS = [0, -1, 1, 2, 3, -7, 2**31, 2**40, 2**62, -(2**63)]


def damaged_bytes(rng, content):
    at, span = rng.integers(len(content)), rng.integers(1, 9)
    noise = rng.bytes(span)
    middle = pick(rng, [noise, noise[:1] + content[at + 1 : at + span], b"", noise * 2])
    return content[:at] + (middle + content[at + span :]) * (rng.random() < 0.9)


def damaged_text(rng, content):
    """Mostly one word for another, so that the file still parses."""
    if rng.random() < 0.2:
        return damaged_bytes(rng, content)
    words = list(re.finditer(rb'"[^"]*"|[\w.-]+', content))
    old, new = pick(rng, words), pick(rng, [pick(rng, words)[0], pick(rng, WORDS)])
    return content[: old.start()] + new + content[old.end() :]


def damaged_model(rng, content):
    """Mostly one field for another, so that the protobuf still parses."""
    if rng.random() < 0.2:
        return damaged_bytes(rng, content)
    model = onnx.ModelProto.FromString(content)
    graph, number = model.graph, pick(rng, NUMBERS)
    node, other, tensor = pick(rng, graph.node), pick(rng, graph.node), pick(rng, graph.initializer)
    attributes = [attribute for each in graph.node for attribute in each.attribute]
    lists = [tensor.dims, pick(rng, attributes).ints]
    match rng.integers(7):
        case 0:
            node.op_type = other.op_type
        case 1:
            node.input[rng.integers(len(node.input))] = pick(rng, [*other.input, "", tensor.name])
        case 2:
            node.input.pop()
        case 3:
            pick(rng, attributes).i = number
        case 4:
            pick(rng, graph.input[0].type.tensor_type.shape.dim).dim_value = number
        case 5 if tensor.data_type == onnx.TensorProto.INT64:
            tensor.raw_data = np.int64(number).tobytes() + tensor.raw_data[8:]
        case _:
            pick(rng, lists)[-1:] = [number] * pick(rng, [0, 1, 1, 2])
    return model.SerializeToString()


def use_workload(path):
    workload = cd.load(path)
    if sum(workload.spec(tensor).size for tensor in workload.graph.tensors) < 10**6 > workload.macs:
        workload.evaluate()


@patch("codesign.rewrites.soundness._SIGNATURE_CASES", 3)
def use_templates(path):
    """Either the templates or the abstract graph that uses them."""
    cd.plugin.load(path.with_name("templates.yaml"))
    graph = path.with_name("abstract.json")
    cd.loom.validate(graph, "abstract")
    cd.loom.run_shards(cd.load(graph, dims={"batch": 2}).shard(2))


def of_format_2(pattern, name="several"):
    def make(_, folder):
        shutil.copytree(SAMPLES.with_name("format2") / name, folder / "front")
        return max((folder / "front").glob(pattern), key=lambda path: path.stat().st_size)

    return make


def use_front(path):
    front = cd.load_front(next(folder for folder in path.parents if folder.name == "front"))
    assert repr(front) and len(front.fastest().layers)


def use_shards(path):
    workload = cd.load(path)
    assert cd.show(workload, "shards").source and cd.show(workload).source
    cd.loom.run_shards(workload.shard({0: 2, 2: 2}))


def stored(name):
    return lambda rng, folder: shutil.copytree(SAMPLES, folder / "samples") / name


def topology(rng, folder):
    (path := folder / "layers.csv").write_text(
        "Layer,IFMAP Height,IFMAP Width,Filter Height,Filter Width,Channels,Num Filter,Strides,\n"
        "first,8,9,3,3,4,5,2,\nsecond,6,6,1,1,5,7,1,\n"
    )
    return path


def written(name, text):
    def make(_, folder):
        (folder / name).write_text(text)
        return folder / name

    return make


def use_tensor(path):
    cd.einsum("t() = A(i,j) * A(i,j)", {"A": path}, {"A": "dcsr"}).evaluate()


def use_pipeline(path):
    use_front(path)
    cd.load_front(path.parent.parent).fastest().run(backend="numpy")


MATRIX = "%%MatrixMarket matrix coordinate real symmetric\n3 3 3\n1 1 0.5\n3 1 -2\n3 2 1e3\n"

FORMATS = {
    "mtx": (written("a.mtx", MATRIX), damaged_text, use_tensor),
    "tns": (written("a.tns", "2 3\n4 4\n1 1 5\n3 1 -2\n3 4 1\n"), damaged_text, use_tensor),
    "pipeline": (of_format_2("designs/*.json", "sparse"), damaged_text, use_pipeline),
    "einsum": (of_format_2("workloads/*.json", "sparse"), damaged_text, use_pipeline),
    "onnx": (
        lambda rng, at: onnx_models.random_network(rng, at / "a.onnx"),
        damaged_model,
        use_workload,
    ),
    "transformer": (
        lambda _, at: onnx_models.encoder(at / "a.onnx", True),
        damaged_model,
        use_workload,
    ),
    "tflite": (
        lambda rng, at: tflite_networks.random_network(rng, at / "a.tflite"),
        damaged_bytes,
        use_workload,
    ),
    "csv": (topology, damaged_text, use_workload),
    "loom": (stored("graph.json"), damaged_text, use_workload),
    "data": (
        stored("graph.data.npz"),
        damaged_bytes,
        lambda path: use_workload(path.with_name("graph.json")),
    ),
    "design": (
        stored("front/designs/d12329ce2b7.json"),
        damaged_text,
        lambda path: cd.load_design(path).figures,
    ),
    "sharded": (stored("sharded.json"), damaged_text, use_shards),
    "abstract": (stored("abstract.json"), damaged_text, use_templates),
    "templates": (stored("templates.yaml"), damaged_text, use_templates),
    "accelerator": (
        stored("accelerator.json"),
        damaged_text,
        lambda path: cd.load_design(path).figures,
    ),
    "front": (of_format_2("front.json"), damaged_text, use_front),
    "placements": (of_format_2("designs/*.json"), damaged_text, use_front),
    "shared graph": (of_format_2("workloads/m*.json"), damaged_text, use_front),
    "atoms": (stored("atoms.toml"), damaged_text, lambda path: read_library(path, XC7)),
    "target": (stored("target.toml"), damaged_text, load_target),
}


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in range(1, 20))]
)
def test_a_damaged_file_gives_a_result_or_a_clear_error(name, seed, tmp_path, plugins):
    rng, (make, damage, use) = np.random.default_rng(seed), FORMATS[name]
    path, refused = Path(make(rng, tmp_path)), 0
    content = path.read_bytes()
    use(path)
    with contextlib.ExitStack() as stack:
        tracemalloc.start()
        stack.callback(tracemalloc.stop)
        for _ in range(40 if seed else 16):
            path.write_bytes(damage(rng, content))
            try:
                use(path)
            except cd.InputError as error:
                assert str(tmp_path) in str(error) and len(str(error)) < 20_000
                refused += 1
        assert refused and tracemalloc.get_traced_memory()[1] < 2**29
