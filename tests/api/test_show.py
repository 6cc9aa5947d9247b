"""Pictures."""

from xml.etree import ElementTree

import pytest

import codesign as cd
from tests.support.graphs import operation, tensor, written

SVG = "{http://www.w3.org/2000/svg}"


def drawn(subject):
    """The lines of text, and the number of boxes."""
    root = ElementTree.fromstring(subject._repr_mimebundle_()["image/svg+xml"])
    boxes = [group for group in root.iter(f"{SVG}g") if group.get("class") == "node"]
    return [each.text for each in root.iter(f"{SVG}text")], len(boxes)


def test_each_view_shows_what_it_is_for(dot):
    workload = cd.load("example:mlp")
    design = cd.explore(workload, max={"macs": 4}).fastest()
    assert {"0 matmul", "matmul_0"} <= {" ".join(line.split()) for line in drawn(workload)[0]}
    shards = drawn(cd.show(workload.shard({1: 2}), "shards", only="matmul_0"))[0]
    assert len([line for line in shards if line.startswith("index")]) == 2
    assert "swap-operands" in drawn(cd.show(workload, "egraph"))[0]
    assert {design.figures["atoms"], "loader", "external memory"} <= set(drawn(design)[0])
    assert any(f"on {design.layers.unit[0]}" in line for line in drawn(cd.show(design, "graph"))[0])


@pytest.mark.parametrize(
    "label",
    ['a"b', "<b>x</b>", "back\\", "\\N\\l", "&amp;&lt;", '"]; x [href="y', "{a|b}", "größe"],
)
def test_a_label_stays_text(dot, tmp_path, label):
    nodes = tensor("a", "int8", [2]), tensor("b", "int8", [2])
    path = written(tmp_path, *nodes, operation("f", "k\0", ["a"], ["b"]) | {"label": label})
    lines, boxes = drawn(cd.show(path))
    assert label in lines and boxes == 3


def test_large_graphs_are_grouped_and_parts_can_be_shown_in_full(dot):
    deep, wide = cd.load("example:bert-base"), cd.Graph()
    for number in range(500):
        wide.output(f"y{number}", wide.relu(wide.input(f"x{number}", (2,))))
    assert drawn(cd.show(deep))[1] < 30 and drawn(cd.show(wide))[1] <= 60
    assert drawn(cd.show(deep.shard(50), "shards"))[1] < 80
    lines = drawn(cd.show(deep, only="100:105"))[0]
    assert [line.split()[0] for line in lines if line[:3].isdigit()] == list(
        map(str, range(100, 106))
    )


def test_the_command_draws_or_else_writes_dot(dot, ask, tmp_path, monkeypatch, caplog):
    for suffix, start in ((".svg", b"<?xml"), (".png", b"\x89PNG"), (".dot", b"digraph")):
        assert ask("show", "example:mlp", "-o", path := tmp_path / f"a{suffix}")["files"] == [
            str(path)
        ]
        assert path.read_bytes().startswith(start)
    assert "picks none" in ask("show", "example:mlp", "-o", path, "--only", "conv*", status=2)
    assert "has no shards" in ask("show", "example:mlp", "-o", path, "--view", "shards", status=2)
    assert "must end in" in ask("show", "example:mlp", "-o", tmp_path / "a.json", status=2)

    monkeypatch.setenv("PATH", "")
    assert ask("show", "example:mlp", "-o", tmp_path / "b.svg")["files"] == [
        str(tmp_path / "b.dot")
    ]
    assert "no `dot` program" in caplog.text and not (tmp_path / "b.svg").exists()
    assert list(cd.load("example:mlp")._repr_mimebundle_()) == ["text/plain"]
