import numpy as np
import pytest

import codesign as cd
from tests.support.designs import assert_same, random_samples, random_workload


def test_a_layer_means_what_numpy_says():
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-9, 9, shape, np.int8) for shape in ((2, 3, 4), (4, 5)))
    graph = cd.Graph()
    sums = graph.matmul(graph.input("x", x.shape), graph.constant(w), x_zero_point=2)
    y = graph.requantize(graph.bias(sums, graph.constant(range(5), "int32")), 2, zero_point=-3)
    graph.output("y", graph.transpose(graph.reshape(graph.relu(y), (-1, 5))))
    wanted = np.clip(((x - 2).astype(int) @ w + np.arange(5)) * 2 - 3, 0, 127).reshape(6, 5).T
    assert_same(graph.workload().evaluate(x), wanted.astype(np.int8))
    assert graph.workload().macs == 2 * 3 * 4 * 5


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda g, x: x @ x, r"cannot multiply int8\[2, 3\] by int8\[2, 3\]"),
        (lambda g, x: x @ np.ones((3, 3)), "use constant"),
        (lambda g, x: x + cd.Graph().input("x", (2, 3)), "another graph"),
        (lambda g, x: g.input("x", (1,)), "input 'x' already"),
        (lambda g, x: g.input("z", (0, 2)), "shape must be"),
        (lambda g, x: g.input("z", (2,), "int9"), "did you mean 'int8'"),
        (lambda g, x: g.constant([300], "int8"), "cannot hold"),
        (lambda g, x: g.reshape(x, (4, -1)), "cannot reshape"),
        (lambda g, x: g.transpose(x, (0, 0)), "not an order"),
        (lambda g, x: g.clamp(x, 5, 1), "above high"),
        (lambda g, x: g.requantize(x, -1.0), "scale must be"),
        (lambda g, x: g.requantize(x, [1.0, 2.0]), "one for each"),
        (lambda g, x: g.requantize(x, 1.0, rounding="down"), "unknown rounding"),
        (lambda g, x: g.workload(), "call output"),
    ],
)
def test_mistakes_are_named_at_once(mistake, message):
    graph = cd.Graph()
    with pytest.raises(cd.InputError, match=message):
        mistake(graph, graph.input("x", (2, 3)))


@pytest.mark.parametrize("seed", range(10))
def test_a_saved_workload_loads_unchanged(tmp_path, seed):
    rng = np.random.default_rng(seed)
    workload = random_workload(rng)
    written = {path: path.read_bytes() for path in workload.save(tmp_path / "graph.json")}
    loaded, inputs = cd.load(tmp_path / "graph.json"), random_samples(rng, workload).stacked
    assert_same(loaded.evaluate(inputs), workload.evaluate(inputs))
    assert {path: path.read_bytes() for path in loaded.save(tmp_path / "graph.json")} == written


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (np.zeros((1, 32), np.int64), "must be int8, not int64"),
        (np.zeros((32,), np.int8), r"must have the shape \(1, 32\)"),
        (np.zeros((0, 1, 32), np.int8), "no samples"),
        ({"X": np.zeros((1, 32), np.int8)}, "takes 'x', not 'X'"),
    ],
)
def test_wrong_inputs_are_refused(inputs, message):
    with pytest.raises(cd.InputError, match=message):
        cd.load("example:vecmat32").evaluate(inputs)
