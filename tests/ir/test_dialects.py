"""Shorthand, the abstract dialect, and dialects of a user's own."""

import json

import numpy as np
import pytest

import codesign as cd
from codesign import plugin
from codesign.ir import loom
from codesign.loom import APPLICATION, OPERATION, Context, Dialect, InvalidGraph, Issue, validate
from tests.support.designs import assert_same
from tests.support.graphs import operation, part, tensor, written


def layer(depth="features", result=None):
    return [
        tensor("x", "int32", ["batch", "features"]),
        tensor("w", "int32", [depth, 6]),
        tensor("z", shape=result),
        tensor("y", "int32", ["2 * $batch", 3]),
        operation("product", "matmul", ["x", "w"], ["z"]),
        operation("fold", "cd:reshape", ["z"], ["y"], shape=["$batch * 2", 3]),
    ]


def test_an_abstract_graph_lowers_with_its_sizes(ask, tmp_path):
    path = written(tmp_path, *layer(result=["batch", "width"]))
    assert validate(path, "abstract") == [] and ask("check", path)["macs"] is None
    assert "not in the dialect operation" in validate(path, "operation")[0].summary
    with pytest.raises(cd.InputError, match="give --dim features=N"):
        cd.load(path)
    with pytest.raises(cd.InputError, match="did you mean 'features'"):
        cd.load(path, dims={"features": 4, "feature": 4})

    lowered = tmp_path / "lowered.json"
    ask(
        "convert",
        path,
        "--dim",
        "features=4",
        "--dim",
        "batch=5",
        "-o",
        lowered,
        "--dialect",
        "application",
    )
    assert validate(lowered, "application") == [] and loom.SIGNATURE in lowered.read_text()
    x, w = (np.arange(a * b, dtype=np.int32).reshape(a, b) for a, b in ((5, 4), (4, 6)))
    assert_same(cd.load(lowered).evaluate({"x": x, "w": w}), (x @ w).reshape(10, 3))
    assert cd.load(path, dims={"features": 2}).outputs["y"].shape == (2, 3)


def test_symbolic_sizes_must_agree_whatever_they_are(tmp_path):
    path = written(tmp_path, *layer(depth="depth"))
    [issue] = validate(path, "abstract")
    assert "y is int32[103, 6]" in issue.summary and "depth=103, features=107" in issue.message
    assert issue.contexts[0].jsonpath == "$.nodes['product']"
    assert cd.load(path, dims={"features": 2, "depth": 2}).macs == 12
    with pytest.raises(InvalidGraph, match="does not match"):
        cd.load(path, dims={"features": 2, "depth": 3})


@pytest.mark.parametrize("size", [3, "n"])
@pytest.mark.parametrize(
    ("operations", "kind", "words"),
    [
        ([("f", "a", "typo")], "NodeReferenceError", "no node typo"),
        ([("f", "a", "f")], "NodeReferenceError", "Node f is no"),
        ([("f", "a", "b"), ("g", "b", "a")], "ReferenceCycle", '"id": "g"'),
        ([("f", "a", "b"), ("g", "a", "b")], "NodeValidationError", "written twice"),
        ([("f", "a", "b"), ("f", "a", "b")], "NodeValidationError", "share the id f"),
    ],
)
def test_issues_name_the_ids_that_were_typed(tmp_path, size, operations, kind, words):
    nodes = [tensor(name, "int8", [size]) for name in "ab"]
    nodes += (operation(name, "mystery", [read], [write]) for name, read, write in operations)
    [issue] = validate(written(tmp_path, *nodes))
    assert issue.type == kind and words in json.dumps(issue.to_json())


def test_each_simple_cycle_is_an_issue(tmp_path):
    nodes = [tensor(name, "int8", [1]) for name in "abc"]
    nodes += [
        operation("f", "k", ["b", "c"], ["a"]),
        *(operation(f"to {n}", "k", ["a"], [n]) for n in "bc"),
    ]
    cycles = [issue.contexts[0].data for issue in validate(written(tmp_path, *nodes))]
    assert sorted([member["id"] for member in cycle] for cycle in cycles) == [
        ["f", "a", "to b", "b"],
        ["f", "a", "to c", "c"],
    ]


def test_a_stage_reports_every_violation(tmp_path):
    node = {
        "id": "t",
        "type": "Tensor",
        "body": {"dtype": 8, "range": {"start": [0.5], "end": [2**70]}},
    }
    issues = validate(written(tmp_path, node))
    assert sorted((i.params["path"], i.params["keyword"]) for i in issues) == [
        ("$.dtype", "type"),
        ("$.range.end[0]", "maximum"),
        ("$.range.start[0]", "type"),
    ]
    [issue] = validate(written(tmp_path, tensor("t", "int8") | {"type": loom.Tensor.TYPE}))
    assert issue.type == "JSD_ERROR" and '"range" is a required' in issue.summary


@pytest.mark.parametrize("dtype", ["int32", "float32"])
@pytest.mark.parametrize(
    "boxes",
    [
        [((0, 0), (1, 4)), ((1, 0), (3, 4))],
        [((0, 0), (2, 2)), ((2, 1), (2, 3)), ((0, 3), (1, 1))],
    ],
)
def test_parts_of_tensors_are_imported_written_and_exported(tmp_path, dtype, boxes):
    nodes = [tensor(name, dtype, (4, 4)) for name in "xy"]
    for number, place in enumerate(boxes):
        nodes.append(operation(f"in{number}", "op:import", [], [part("x", *place)]))
        nodes.append(
            operation(f"relu{number}", "op:relu", [part("x", *place)], [part("y", *place)])
        )
    nodes.append(operation("middle", "op:export", [part("y", (0, 1), (4, 2))], []))
    workload, rng, whole = (
        cd.load(written(tmp_path, *nodes)),
        np.random.default_rng(0),
        np.zeros((4, 4), dtype),
    )
    inputs = {
        f"in{i}": rng.integers(-9, 9, shape).astype(dtype) for i, (_, shape) in enumerate(boxes)
    }
    for ((top, left), (height, width)), values in zip(boxes, inputs.values(), strict=True):
        whole[top : top + height, left : left + width] = np.maximum(values, 0)
    assert list(workload.outputs) == ["middle"]
    assert_same(workload.evaluate(inputs), whole[:, 1:3])
    assert_same(
        cd.explore(workload, quantize="none", max={"macs": 1}).fastest().run(inputs, "numpy"),
        whole[:, 1:3],
    )


def test_tapestrys_names_are_valid_with_any_arguments_but_do_not_run(tmp_path):
    nodes = (
        tensor("a", "int32", [2]),
        tensor("b", "int32", [2]),
        operation("f", "matmul", {"left": "a"}, ["b"]),
    )
    workload = cd.load(written(tmp_path, *nodes))
    with pytest.raises(
        cd.InputError, match=r"'matmul' with these arguments \(unknown input 'left'"
    ):
        workload.evaluate()


def test_tapestrys_network_runs_and_explores(shared_data):
    workload, rng = (
        cd.load(shared_data / "loom" / "mlp_two_layer_sharded.json"),
        np.random.default_rng(0),
    )
    given = {k: rng.standard_normal(s.shape).astype(s.dtype) for k, s in workload.inputs.items()}
    hidden = np.maximum(given["input"] @ given["W1"] + given["bias1"], 0)
    wanted = np.maximum(hidden @ given["W2"] + given["bias2"], 0)
    np.testing.assert_allclose(cd.loom.run_shards(workload, given), wanted, atol=1e-4)
    design = cd.explore(workload, max={"macs": 4}, calibrate=given).fastest()
    assert design.figures["host_macs"] == 0
    np.testing.assert_allclose(design.run(given, "numpy"), wanted, atol=0.05 * wanted.max())


@pytest.mark.parametrize("order", [1, -1])
def test_the_abstract_verdict_does_not_follow_the_order_of_nodes(tmp_path, order):
    inputs = [tensor("x", "int8", ["a"]), tensor("z", "int8", ["b"])][::order]
    cut = operation("f", "cd:slice", ["x"], ["y"], start=[0], end=["$b"])
    assert "not within" in validate(written(tmp_path, *inputs, tensor("y"), cut))[0].summary


def test_abstract_graphs_of_odd_sorts_load_or_say_why_not(tmp_path):
    def relu(x, y=None, kernel="op:relu"):
        return written(tmp_path, x, tensor("y", shape=y), operation("f", kernel, ["x"], ["y"]))

    assert cd.load(relu(tensor("x", "int8", (2,), (-5,)))).outputs["y"].shape == (2,)
    assert validate(relu(tensor("x", "int8", list("abcdefg")))) == []
    assert cd.load(relu(tensor("x", "int8", ["a"]), ["b"]), dims={"a": 3, "b": 3}).outputs
    with pytest.raises(cd.InputError, match="has no elements"):
        cd.load(relu(tensor("x", "int8", [0, 3]))).shard(2).evaluate()
    assert "has a $ before it" in validate(relu(tensor("x", "int8", ["2*n"])))[0].summary
    assert (
        "did you mean 'op:relu'"
        in validate(relu(tensor("x", "int8", [2]), None, "op:rleu"))[0].summary
    )
    assert validate("example:mlp", cd.loom.ABSTRACT | OPERATION) == []


@pytest.mark.parametrize(
    ("constraint", "message"),
    [
        (lambda graph: graph.nodes["x"], "raised KeyError"),
        (lambda graph: ["wrong"], "must give Issues"),
        (lambda graph: [Issue("wrong", Context("place"))], "a list of Contexts"),
    ],
)
def test_a_faulty_constraint_is_named(constraint, message):
    with pytest.raises(cd.InputError, match=f"the dialect mine: .*{message}"):
        validate("example:mlp", OPERATION.extended("mine", constraints=[constraint]))


OWNER, REVIEW = "urn:example:Owner", "urn:example:Review"


def reviewed(graph):
    seen = {node.body()["of"] for node in graph.of_type(REVIEW)}
    for each in graph.operations.values():
        if each.label not in seen:
            place = Context("Operation", f"$.nodes['{each.id}']", {"k": [1, 2]}, "It is here")
            yield Issue("Nobody reviewed it", [place], "Unreviewed", {"b": "2", "a": "1"}, "Ask.")


AUDITED = Dialect(
    "audited",
    nodes={REVIEW: {"type": "object", "required": ["of"]}},
    tags={OWNER: {"type": "string"}},
    constraints=[reviewed],
)


def test_dialects_compose(tmp_path, plugins, ask):
    nodes = [tensor("a", "int8", [2]) | {"tags": {OWNER: "me"}}, tensor("b", "int8", [2])]
    nodes.append(operation("f", "cd:relu", ["a"], ["b"]))
    dialect, path = OPERATION | AUDITED, written(tmp_path, *nodes)
    assert "unknown tag type" in validate(path)[0].summary
    [issue] = validate(path, dialect)
    assert str(issue) == (
        "* Error [Unreviewed]: Nobody reviewed it\n   └> a: 1\n   └> b: 2\n\n  Ask.\n\n"
        "  - Operation:: $.nodes['f']\n\n    It is here\n\n"
        '    |> {\n    |>   "k" : [ 1, 2 ]\n    |> }'
    )
    assert (
        validate(written(tmp_path, *nodes, {"id": "r", "type": REVIEW, "body": {}}), dialect)[
            0
        ].type
        == "JSD_ERROR"
    )
    written(tmp_path, *nodes, {"id": "r", "type": REVIEW, "body": {"of": "f"}})
    assert validate(path, dialect) == []
    assert "no shards" in validate(path, APPLICATION | AUDITED)[0].summary
    assert (
        "'int8' is not one of int32"
        in validate(path, dialect.extended("wide", dtypes=["int32"]))[0].summary
    )

    plugin.dialect(dialect.extended("mine"))
    ask("convert", path, "-o", copy := tmp_path / "copy.json", "--shard")
    assert REVIEW in copy.read_text() and OWNER in copy.read_text()
    assert ask("check", path, "--dialect", "mine")["valid"]
    assert "did you mean 'mine'" in ask("check", path, "--dialect", "mien", status=2)


@pytest.mark.parametrize("schema", [{"type": "thing"}, {"$ref": "file:///no/such/schema.json"}, 3])
def test_a_bad_schema_is_refused(schema):
    with pytest.raises(cd.InputError, match="not a JSON schema"):
        Dialect("mine", tags={OWNER: schema})
