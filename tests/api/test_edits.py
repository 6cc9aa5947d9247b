"""An edited design is taken if rewrites give its graph, and else refused with the reason."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import codesign as cd
from codesign.api.cli.main import main
from codesign.api.design_file import Mapped
from codesign.api.edits import wrong_edit
from codesign.api.stored_workload import StoredWorkload
from codesign.ir import loom
from tests.support.cases import any_plan
from tests.support.designs import XC7, assert_same
from tests.support.sparse import kernel_case

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture(scope="module")
def explored(tmp_path_factory):
    """Its scale makes no tie, so that no sample could tell one rounding from another."""
    graph, rng = cd.Graph(), np.random.default_rng(0)
    x = graph.input("x", (4, 16))
    for name in ("y", "z"):
        sums = x @ graph.constant(rng.integers(-9, 9, (16, 16)), "int8")
        graph.output(name, graph.requantize(sums, 0.0123, zero_point=37, rounding="even"))
    front = cd.explore(graph, max={"macs": 8})
    front.save(folder := tmp_path_factory.mktemp("front"))
    return folder, front.fastest().id


@pytest.fixture
def path(explored, tmp_path):
    shutil.copytree(explored[0], tmp_path / "front")
    return tmp_path / "front" / "designs" / f"{explored[1]}.json"


def replace(path, old, new):
    text = json.dumps(json.loads(path.read_text()))
    assert old in text
    path.write_text(text.replace(old, new, 1))


def swap(path, uri, key, wanted=lambda node: True):
    """Between the first two nodes with that tag."""
    document = json.loads(path.read_text())
    nodes = document["mappings"][0]["graph"]["nodes"]
    one, other, *_ = (n["tags"][uri] for n in nodes if uri in n.get("tags", {}) and wanted(n))
    one[key], other[key] = other[key], one[key]
    path.write_text(json.dumps(document))


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (
            lambda path: replace(path, '"zero_point": 37', '"zero_point": 38'),
            "the zero_point of its requantize is 38, not 37",
        ),
        (
            lambda path: replace(path, '"even"', '"double"'),
            "the rounding of its requantize is 'double', not 'even'",
        ),
        (
            lambda path: swap(path, loom.CONSTANT, "key", lambda n: n["body"]["dtype"] == "int8"),
            "other operands|is another tensor",
        ),
        (
            lambda path: swap(path, loom.PORT, "name", lambda n: "output" in str(n["tags"])),
            "its output '.' is another tensor",
        ),
    ],
)
def test_a_wrong_edit_is_refused_with_its_reason(path, edit, reason):
    edit(path)
    with pytest.raises(cd.InputError, match=rf"{path.name}: its graph does not .*({reason})"):
        cd.load_design(path).build(path.parent / "out")
    assert not (path.parent / "out").exists()


def test_nothing_runs_or_writes_a_wrong_edit(path, tmp_path, capsys):
    replace(path, '"even"', '"double"')
    for words in (
        ["run"],
        ["verify"],
        ["check"],
        ["show", "-o", str(tmp_path / "graph.svg"), "--view", "graph"],
    ):
        assert main([words[0], str(path), *words[1:]]) == 2
        assert "the rounding of its" in capsys.readouterr().err
    front = cd.load_front(path.parents[1])
    for act in (front.fastest().run, front.fastest().to_loom, lambda: front.save(tmp_path / "new")):
        with pytest.raises(cd.InputError, match="the rounding of its"):
            act()


def test_a_design_is_refused_once_its_workload_means_something_else(path):
    [workload] = path.parents[1].glob("workloads/w*.json")
    replace(workload, '"zero_point": 37', '"zero_point": 36')
    with pytest.raises(cd.InputError, match="is 37, not 36"):
        cd.load_design(path).run(backend="numpy")


def test_other_blocks_are_taken(path):
    wanted, document = cd.load_design(path).run(backend="numpy"), json.loads(path.read_text())
    nodes = document["mappings"][0]["graph"]["nodes"]
    tiled = next(node for node in nodes if loom.TILING in node.get("tags", {}))
    tiled["tags"][loom.TILING]["sizes"]["m"] = 3
    path.write_text(json.dumps(document))
    design = cd.load_design(path)
    assert design.id != path.stem
    assert_same(design.run(backend="numpy"), wanted)


@pytest.mark.parametrize(
    "first", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(10, 200, 10))]
)
def test_any_extraction_is_taken(first):
    for workload, plan in map(any_plan, range(first, first + 10)):
        assert wrong_edit(Mapped(StoredWorkload(workload), plan), XC7) is None


def test_each_design_for_index_notation_is_taken():
    front = cd.explore(kernel_case("sddmm", 0.2).workload, max={"macs": 16}, all=True)
    for design in list(front)[::4]:
        assert wrong_edit(design._only, XC7) is None


@pytest.mark.parametrize(
    "index", sorted(SAMPLES.glob("*/*/front.json")), ids=lambda p: p.parent.name
)
def test_a_stored_design_is_taken_under_another_name(index):
    for design in cd.load_front(index.parent):
        assert not any(wrong_edit(each, design._target) for each in design._mappings)
