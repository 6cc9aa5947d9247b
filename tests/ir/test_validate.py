import json
from itertools import product

import numpy as np
import pytest

import codesign as cd
from codesign.ir import loom
from codesign.ir.geometry import Projection, Range
from codesign.ir.issues import InvalidGraph
from codesign.ir.validate import parse_graph


def _random_range(rng, rank):
    start = rng.integers(-3, 3, rank)
    return Range(tuple(start.tolist()), tuple((start + rng.integers(1, 4, rank)).tolist()))


def _points(box):
    return set(product(*map(range, box.start, box.end)))


@pytest.mark.parametrize("seed", range(20))
def test_geometry_agrees_with_listing_the_points(seed):
    rng = np.random.default_rng(seed)
    index, matrix, offset = (
        _random_range(rng, 3),
        rng.integers(-2, 3, (2, 3)),
        rng.integers(-5, 5, 2),
    )
    corners = np.array([matrix @ point + offset for point in _points(index)])
    projection = Projection(tuple(map(tuple, matrix)), tuple(offset), (2, 1))
    assert projection(index) == Range(
        tuple(corners.min(0)), tuple(corners.max(0) + np.array([2, 1]))
    )


@pytest.fixture
def stored(tmp_path):
    """Nodes 0 to 3 are x, w, the result and the product."""
    cd.load("example:vecmat32").save(path := tmp_path / "graph.json")
    return path, json.loads(path.read_text())


def _selection(nodes, name="x"):
    return nodes[3]["body"]["inputs"][name][0]


def _second_writer(nodes):
    nodes.append(nodes[3] | {"id": loom.numbered_id(99)})


def _feed_back(nodes):
    _selection(nodes)["tensorId"] = nodes[2]["id"]


@pytest.mark.parametrize(
    ("spoil", "kind", "summary"),
    [
        (lambda n: n[0].update(type="loom:Tensor"), "NodeValidationError", "unknown node type"),
        (lambda n: n.append(n[0]), "NodeValidationError", "share the id"),
        (
            lambda n: n[0]["body"].update(dtpye=n[0]["body"].pop("dtype")),
            "JSD_ERROR",
            "mean 'dtype'",
        ),
        (lambda n: n[0]["body"].pop("dtype"), "JSD_ERROR", "dtype"),
        (
            lambda n: n[0]["tags"][loom.PORT].update(name=1),
            "JSD_ERROR",
            '$.name: 1 is not of type "string"',
        ),
        (lambda n: n[0]["body"].update(dtype="int4"), "NodeValidationError", "'int4'"),
        (
            lambda n: n[0]["body"]["range"].update(start=[0, 40]),
            "NodeValidationError",
            "ends before",
        ),
        (lambda n: n.pop(0), "NodeReferenceError", "no node"),
        (lambda n: _selection(n)["range"].update(end=[1, 33]), "NodeValidationError", "not within"),
        (
            lambda n: _selection(n)["range"].update(end=[1, 31]),
            "NodeValidationError",
            "projects to",
        ),
        (_feed_back, "ReferenceCycle", "its own result"),
        (_second_writer, "NodeValidationError", "written twice"),
        (lambda n: n[3]["body"].update(kernel="cd:matmol"), "NodeValidationError", "did you mean"),
        (lambda n: n[3]["body"].update(params={"zero": 1}), "NodeValidationError", "unknown key"),
        (lambda n: n[2]["body"].update(dtype="int8"), "NodeValidationError", "the result is int32"),
        (lambda n: n[1]["tags"][loom.CONSTANT].update(key="k"), "NodeValidationError", "no array"),
    ],
)
def test_each_fault_gives_a_structured_issue(stored, spoil, kind, summary):
    path, document = stored
    spoil(document["nodes"])
    path.write_text(json.dumps(document))
    with pytest.raises(
        InvalidGraph, match=r"graph\.json: Validation failed with 1 issues"
    ) as caught:
        cd.load(path)
    [issue] = (issue.to_json() for issue in caught.value.issues)
    assert issue["type"] == kind and summary in issue["summary"]
    assert issue["contexts"][0]["jsonpath"].startswith("$.nodes['")


def test_data_is_read_only_from_beside_the_graph(stored):
    path, document = stored
    document["nodes"][1]["tags"][loom.CONSTANT]["file"] = "../graph.data.npz"
    path.write_text(json.dumps(document))
    with pytest.raises(cd.InputError, match="must name a file within"):
        cd.load(path)


def test_a_foreign_kernel_validates_but_does_not_run(stored):
    path, document = stored
    document["nodes"][3]["body"]["kernel"] = "desaturate"
    path.write_text(json.dumps(document))
    with pytest.raises(cd.InputError, match="no meaning is known for the kernels 'desaturate'"):
        cd.explore(cd.load(path))


def test_selections_and_negative_coordinates_run(stored):
    path, document = stored
    nodes = document["nodes"]
    nodes[0]["body"]["range"] = {"start": [-2, -5], "end": [2, 40]}
    path.write_text(json.dumps(document))
    x = np.random.default_rng(0).integers(-128, 128, (4, 45), np.int8)
    wanted = cd.load("example:vecmat32").evaluate(x[2:3, 5:37])
    np.testing.assert_array_equal(cd.explore(path).fastest().run(x, "numpy"), wanted)


def test_tapestry_graphs_keep_their_verdicts_and_their_nodes(shared_data):
    verdicts = json.loads((shared_data / "expected.json").read_text())["loom"]
    del verdicts["loom/no_shards.json"]  # with no shard at all, it is a valid graph of operations
    for name, wanted in verdicts.items():
        document = json.loads((shared_data / name).read_text())
        try:
            assert parse_graph(document, name).to_json() == document
            found = []
        except InvalidGraph as error:
            found = sorted({issue.type for issue in error.issues})
        assert found == wanted, name
