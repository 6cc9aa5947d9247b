"""How a board's client takes its samples."""

import json

import numpy as np
import pytest

from codesign.toolflow.boards.tensors import Tensors


@pytest.fixture
def run(tmp_path):
    """A program with two inputs of two bytes each, whose one output lies over both."""
    inputs = {
        name: {"offset": at, "shape": [2], "dtype": "int8"} for name, at in (("a", 0), ("b", 2))
    }
    outputs = {"y": {"offset": 0, "shape": [2, 2], "dtype": "int8"}}
    (tmp_path / "program.json").write_text(json.dumps({"inputs": inputs, "outputs": outputs}))
    memory = bytearray(4)

    def write(offset, content):
        memory[offset : offset + len(content)] = content

    return lambda given: Tensors(tmp_path).run(given, write, lambda: None, lambda *_: bytes(memory))


def test_outputs_are_stacked_as_the_inputs_are(run):
    assert run({"b": [3, 4], "a": [1, 2]}).tolist() == [[1, 2], [3, 4]]
    assert run({"a": [[1, 2], [5, 6]], "b": [[3, 4], [7, 8]]}).ravel().tolist() == [*range(1, 9)]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.zeros(2), "must be .'a', 'b'., by name"),
        ({"a": [1, 2], "b": [1, 2, 3]}, "'b' has the shape"),
        ({"a": [1, 200], "b": [1, 2]}, "'a' has values that int8 cannot hold"),
        ({"a": [0.5, 2], "b": [1, 2]}, "cannot hold"),
        ({"a": [[1, 2]], "b": [1, 2]}, "different numbers of samples"),
    ],
)
def test_wrong_inputs_are_refused(run, given, message):
    with pytest.raises(ValueError, match=message):
        run(given)
