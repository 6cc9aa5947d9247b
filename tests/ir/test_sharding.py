"""Shards come from signatures alone, and give the unsharded result in any order."""

import json

import numpy as np
import pytest

import codesign as cd
from codesign.ir import loom
from codesign.ir.run_shards import shuffled
from codesign.loom import run_shards, validate
from tests.support.blocks import random_blocks
from tests.support.designs import SMALL, assert_same, pick, random_plan, random_samples
from tests.support.graphs import box, operation, part, tensor, written
from tests.support.kernel_cases import functions_workload
from tests.support.words import random_words
from tests.support.workloads import any_workload


def randomly_sharded(rng, workload, most=6):
    """Sums of floats are left whole: their order shows in the last bits."""
    workload, graph = workload.shard(2), workload.signed()
    signed = [op for op in graph.operations.values() if loom.SIGNATURE in op.tags]
    for op in (signed[i] for i in rng.permutation(len(signed))[:most]):
        exact = graph.tensors[op.writes()[0].tensor].dtype != "float32"
        axes = len(op.tags[loom.INDEX]["start"])
        axes += len(op.tags.get(loom.REDUCTION, {}).get("axes", ())) * exact
        workload = workload.shard({axis: int(rng.integers(1, 4)) for axis in range(axes)}, op.id)
    return workload


def tapestry_graph(rng, folder):
    rows, depth, cols = rng.integers(1, 7, 3).tolist()
    far = rng.integers(-50, 50, 8).tolist()
    return cd.load(
        written(
            folder,
            tensor("x", "int32", (rows + 2, depth), far[:2]),
            tensor("A", "int32", (depth, cols), far[2:4]),
            tensor("b", "int32", (cols,), far[4:5]),
            tensor("z", "int32", (rows, cols), far[5:7]),
            tensor("sum", "int32", (rows, cols)),
            tensor("y", "int32", (rows, cols)),
            tensor("totals", "int32", (cols,), far[7:]),
            operation(
                "layer",
                "op:linear",
                {"x": [part("x", (far[0] + 1, far[1]), (rows, depth))], "A": "A", "b": "b"},
                ["z"],
            ),
            operation("add", "op:add", ["z", "b", "z"], ["sum"]),
            operation("relu", "op:relu", ["sum"], ["y"]),
            operation("total", "row_sum", ["y"], ["totals"], axis=0),
        )
    )


@pytest.mark.parametrize("seed", range(48))
def test_shards_in_any_order_give_the_unsharded_result(seed, tmp_path):
    rng = np.random.default_rng(seed)
    workload = [
        any_workload,
        random_words,
        random_blocks,
        lambda rng: tapestry_graph(rng, tmp_path),
        lambda rng: functions_workload(pick(rng, ["uint8", "int32"])),
        lambda rng: random_plan(rng, any_workload(rng), SMALL).mapping,
    ][seed % 6](rng)
    inputs, sharded = random_samples(rng, workload).stacked, randomly_sharded(rng, workload)
    wanted = workload.evaluate(inputs)
    for order in range(2):
        assert_same(run_shards(sharded, inputs, seed=order), wanted)
    sharded.save(path := tmp_path / "sharded.json")
    assert validate(path) == []
    assert_same(cd.load(path).evaluate(inputs), wanted)


def test_the_order_is_random_and_has_no_barrier_between_operations():
    graph = cd.Graph()
    graph.output("y", graph.relu(graph.relu(graph.input("x", (16,)))))
    sharded = graph.workload().shard(16)
    first, second = ([(c.operation.label, s.id) for c, s in shuffled(sharded, n)] for n in (0, 1))
    assert first != second and sorted(first) == sorted(second)
    assert [label for label, _ in first] != sorted(label for label, _ in first)


@pytest.mark.parametrize("seed", range(4))
def test_split_sums_are_combined_and_still_explore(seed, tmp_path):
    rng = np.random.default_rng(seed)
    workload = tapestry_graph(rng, tmp_path)
    x, a, b = (inputs := next(iter(random_samples(rng, workload)))).values()
    wanted = np.maximum(2 * (x[1:-1] @ a + b) + b, 0).sum(axis=0, dtype=np.int32)
    split = workload.shard({0: 2, 2: len(a)}, "layer")
    kernels = [op.kernel for op in split.graph.operations.values()]
    assert (kernels.count("op:linear"), kernels.count("op:add")) == (len(a), 1 + (len(a) > 1))
    assert_same(run_shards(split, inputs), wanted)
    (atoms := tmp_path / "atoms.toml").write_text("[[systolic]]\nrows = 2\ncols = 2\nbits = 32")
    for design in cd.explore(split, atoms=atoms, all=True):
        assert_same(design.run(inputs, "numpy"), wanted)


@pytest.fixture
def foreign(tmp_path):
    """Its kernel is unknown. It reads backwards, three at a time, from an index below 0."""

    def projection(weight, offset, size):
        return [{"affineMap": {"projection": [[weight, 0]], "offset": [offset]}, "shape": [size]}]

    signature = {"inputs": {"x": projection(-1, 10, 3)}, "outputs": {"y": projection(1, 0, 1)}}
    tags = {"IPFIndex": box((-4, 0), (6, 2)), "IPFSignature": signature}
    tensors = tensor("x", "int32", (8,), (9,)), tensor("y", "int32", (6,), (-4,))
    return written(
        tmp_path, *tensors, operation("op", "mystery", {"x": "x"}, {"y": "y"}) | {"tags": tags}
    )


def test_a_foreign_kernel_is_sharded_by_its_signature(foreign):
    shards = cd.load(foreign).shard({0: [-1]}).graph.applications.values()
    ranges = [[str(each.range) for each in shard.reads() + shard.writes()] for shard in shards]
    assert ranges == [["zr[12:17]", "zr[-4:-1]"], ["zr[9:14]", "zr[-1:2]"]]
    assert len(cd.load(foreign).shard(100).graph.applications) == 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({1: 2},), "overlap"),
        (({2: 2},), "no such operation has an index axis 2"),
        (({0: [2]},), "runs from -4 to 2"),
        ((0,), "from 1 to"),
        (("many",), "from 1 to"),
        ((2, "po"), "unknown operation 'po'"),
    ],
)
def test_an_impossible_sharding_is_refused(foreign, arguments, message):
    with pytest.raises(cd.InputError, match=message):
        cd.load(foreign).shard(*arguments)


def test_convert_shards_and_unshards(ask, tmp_path):
    sharded, plain = tmp_path / "sharded.json", tmp_path / "plain.json"
    ask(
        "convert",
        "example:mlp",
        "-o",
        sharded,
        "--shard",
        "3",
        "--shard",
        "matmul_0:2=2",
        "--shard",
        "matmul_0:1=2",
    )
    assert "two different ways" in ask(
        "convert", "example:mlp", "-o", plain, "--shard", "0=2,0=3", status=2
    )
    assert ask("check", sharded, "--dialect", "application")["macs"] == cd.load("example:mlp").macs
    assert not ask("check", sharded, "--dialect", "operation", status=1)["valid"]
    assert '"op:add"' in sharded.read_text()
    ask("convert", sharded, "-o", plain, "--dialect", "operation")
    assert ask("check", plain, "--dialect", "operation")["valid"]
    [issue, *_] = ask("check", plain, "--dialect", "application", status=1)["issues"]
    assert issue["summary"] == "An operation has no shards"
    assert_same(run_shards(cd.load(sharded)), cd.load("example:mlp").evaluate())


def test_an_overlap_does_not_cancel_a_gap(tmp_path):
    def issues(*spans):
        whole = [tensor("y", "int32", (4,)), operation("op", "source", [], {"y": "y"})]
        bodies = (
            {"operationId": "op", "outputs": {"y": [part("y", (a,), (b - a,))]}} for a, b in spans
        )
        shards = (
            {"id": f"s{i}", "type": "Application", "body": body} for i, body in enumerate(bodies)
        )
        return [json.dumps(issue.params) for issue in validate(written(tmp_path, *whole, *shards))]

    assert issues((0, 2), (2, 4)) == []
    assert issues((0, 2), (1, 2), (3, 4)) == ['{"overlap": "zr[1:2]"}']
    assert issues((0, 2), (3, 4)) == ['{"missing": "[2]"}']
