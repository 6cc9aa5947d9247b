import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from amaranth.lib.wiring import Component

import codesign as cd
from codesign.hardware.fpga.target import load_target
from codesign.ir import loom
from tests.support.designs import assert_same
from tests.support.fronts import contents

SAMPLES = Path(__file__).parent.parent / "samples"
COLUMNS = """design area latency_cycles latency_us clock_mhz accel_cycles host_cycles host_macs macs
utilization luts ffs dsps brams sram_bytes dram_bytes atoms on_front energy_uj_estimate
convert_cycles precision style samples_per_second lut_share dsp_share bram_share floor_cycles"""


@pytest.fixture(scope="module")
def front():
    return cd.explore(cd.load("example:residual"), max={"macs": 64})


@pytest.fixture(scope="module")
def saved(front, tmp_path_factory):
    front.save(folder := tmp_path_factory.mktemp("front"))
    return folder


def test_the_table_is_a_strict_front_from_area_zero(front, saved):
    table = front.table
    assert list(table) == COLUMNS.split() and table.area[0] == 0 and table.on_front.all()
    assert (np.diff(table.area) > 0).all() and (np.diff(table.latency_cycles) < 0).all()
    assert (table.latency_cycles == table.accel_cycles + table.host_cycles).all()
    assert table.utilization.between(0, 1).all()
    pd.testing.assert_frame_equal(pd.read_csv(saved / "front.csv"), table)
    assert (front.smallest().id, front.fastest().id) == (
        table.design.iloc[0],
        table.design.iloc[-1],
    )
    assert front[table.design[1]].figures["area"] == table.area[1]
    assert table.design[1] in front and "d0" not in front
    with pytest.raises(cd.CodesignError, match="unknown design"):
        front["d0"]


def test_a_moved_folder_loads_and_saves_the_same_bytes(front, saved, tmp_path):
    shutil.copytree(saved, tmp_path / "moved")
    loaded = cd.load_front(tmp_path / "moved")
    pd.testing.assert_frame_equal(loaded.table, front.table)
    loaded.save(tmp_path / "again")
    assert contents(tmp_path / "again") == contents(saved)


def test_a_second_front_in_a_folder_leaves_the_first_designs_usable(front, saved, tmp_path):
    shutil.copytree(saved, folder := tmp_path / "both")
    cd.explore("example:vecmat32").save(folder)
    earlier = cd.load_design(folder / "designs" / f"{front.fastest().id}.json")
    assert_same(earlier.run(backend="numpy"), cd.load("example:residual").evaluate())
    assert front.fastest().id not in set(cd.load_front(folder).table.design)


def test_all_lists_each_atom_alone_even_where_it_loses(tmp_path):
    (atoms := tmp_path / "atoms.toml").write_text("[[systolic]]\nrows = [16, 32]\ncols = [16, 32]")
    table = cd.explore("example:vecmat32", atoms=atoms, all=True).table
    assert table.atoms.nunique() == 5 and not table.on_front.all()
    assert table.accel_cycles[1:].all()


def test_the_component_has_typed_ports(front):
    component = front.fastest().component()
    assert isinstance(component, Component)
    assert list(component.signature.members) == ["m_axi", "s_axi", "irq"]
    with pytest.raises(cd.InputError, match="all software"):
        front.smallest().component()


def test_the_software_design_verifies_and_builds_without_verilog(front, tmp_path):
    assert front.smallest().verify().passed
    names = [path.name for path in front.smallest().build(tmp_path)]
    assert names == ["accelerator.c", "accelerator.h", "schedule.txt", "memory.bin", "program.json"]


def _placed(document):
    return next(
        n for n in document["mappings"][0]["graph"]["nodes"] if loom.TILING in n.get("tags", {})
    )


def _huge_blocks(document):
    document["hardware"]["scratchpad"]["weights"] = 512
    _placed(document)["tags"][loom.TILING]["sizes"] = {"m": 1, "k": 999, "n": 999}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda d: d.update(format=8), "format 8 is newer"),
        (lambda d: d.update(hardware=None), "unknown unit"),
        (lambda d: d["hardware"].update(atoms=[{"kind": "dot", "width": 3}]), "width must be"),
        (lambda d: d["hardware"]["atoms"][0].update(kind="tpu"), "unknown atom kind"),
        (lambda d: d["mappings"][0].update(workload="../w"), "is missing"),
        (lambda d: _placed(d)["tags"].pop(loom.TILING), "needs a tiling"),
        (_huge_blocks, "need [0-9,]+ bytes for weights; the most is 512"),
    ],
)
def test_an_edited_design_is_refused_with_the_reason(front, saved, tmp_path, spoil, message):
    shutil.copytree(saved, tmp_path, dirs_exist_ok=True)
    document = json.loads((tmp_path / "designs" / f"{front.fastest().id}.json").read_text())
    spoil(document)
    (path := tmp_path / "designs" / "edited.json").write_text(json.dumps(document))
    with pytest.raises(cd.InputError, match=rf"edited\.json: .*{message}"):
        cd.load_design(path)


def test_a_design_from_another_generator_is_costed_anew(front, saved, monkeypatch, capsys):
    wanted = front.fastest().figures
    monkeypatch.setattr("codesign.api.design_file.GENERATOR", 99)
    assert cd.load_design(saved / "designs" / f"{wanted['design']}.json").figures == wanted
    assert "another generator" in capsys.readouterr().err


def test_files_of_format_1_still_open():
    """Users hold files like these. Never regenerate them."""
    folder = SAMPLES / "format1"
    stored, wanted = (
        pd.read_csv(folder / "front" / "front.csv"),
        dict(np.load(folder / "outputs.npz")),
    )
    inputs = np.load(folder / "inputs.npy")
    front = cd.load_front(folder / "front")
    assert set(front.table.design) == set(stored.design)
    for design in front:
        assert_same(design.run(inputs, "numpy"), wanted)
    again = cd.explore(
        folder / "graph.json", atoms=folder / "atoms.toml", target=folder / "target.toml"
    )
    assert_same(again.fastest().run(inputs, "numpy"), wanted)


def test_graphs_of_each_dialect_and_templates_of_format_1_still_open(plugins):
    """Never regenerate these either."""
    folder = SAMPLES / "format1"
    inputs, wanted = np.load(folder / "inputs.npy"), dict(np.load(folder / "outputs.npz"))
    assert_same(cd.loom.run_shards(cd.load(folder / "sharded.json"), inputs), wanted)
    assert_same(cd.load_design(folder / "accelerator.json").run(inputs, "numpy"), wanted)

    cd.plugin.load(folder / "templates.yaml")
    x, w = (np.arange(-9, a * b - 9, dtype=np.int32).reshape(a, b) for a, b in ((2, 4), (4, 6)))
    got = cd.load(folder / "abstract.json", dims={"batch": 2}).evaluate({"x": x, "w": w})
    assert_same(got, np.maximum(x @ w, -5).reshape(4, 3))


def test_a_quantised_front_of_format_1_still_opens():
    folder = SAMPLES / "format1" / "quantized"
    samples = np.load(folder / "samples.npz")
    front = cd.load_front(folder)
    assert_same(front.fastest().run(samples["x"], "numpy"), samples["quantized"])
    np.testing.assert_allclose(
        front.smallest().run(samples["x"], "numpy"), samples["float"], atol=1e-5
    )


def test_a_changed_workload_gets_a_notice(front, saved, tmp_path, capsys):
    shutil.copytree(saved, tmp_path, dirs_exist_ok=True)
    cd.load_front(tmp_path)
    cd.load_front(SAMPLES / "format1" / "front")
    assert "has changed" not in capsys.readouterr().err
    [path] = tmp_path.glob("workloads/*.npz")
    np.savez(path, **{key: array | 1 for key, array in np.load(path).items()})
    cd.load_front(tmp_path)
    assert "has changed since it was explored" in capsys.readouterr().err


@pytest.mark.parametrize(
    "mistake",
    [
        lambda front: cd.explore("example:mlp", atoms={}),
        lambda front: cd.explore("example:mlp", hardware=front),
        lambda front: cd.explore(3),
        lambda front: cd.load_design(None),
        lambda front: cd.load_front(3),
        lambda front: front.save(None),
        lambda front: front.fastest().verify(rtl=3),
        lambda front: front.fastest().run([[1], [1, 2]]),
    ],
)
def test_arguments_of_the_wrong_type_raise_our_error(front, mistake):
    with pytest.raises(cd.InputError):
        mistake(front)


@pytest.mark.parametrize("name", ["several", "resident"])
def test_files_of_format_2_still_open(name):
    """Never regenerate these. Their figures may move with the models, but not their columns."""
    folder = SAMPLES / "format2"
    stored, front = pd.read_csv(folder / name / "front.csv"), cd.load_front(folder / name)
    assert list(front.table)[: stored.shape[1]] == list(stored)
    assert set(front.table.design) == set(stored.design)
    assert front.fastest()._target.energy.source == "a sample"
    inputs, wanted = (
        np.load(SAMPLES / "format1/inputs.npy"),
        dict(np.load(SAMPLES / "format1/outputs.npz")),
    )
    for design in front:
        assert_same(design.workloads.get("graph", design).run(inputs, "numpy"), wanted)
    assert cd.load_design(folder / "accelerator.json").figures["resident_bytes"]
    assert load_target(folder / "target.toml").energy.mac == 1.5


def test_files_of_format_3_still_open():
    """Never regenerate these. They have views, groups, rolling buffers and a table."""
    folder = SAMPLES / "format3"
    stored, front = pd.read_csv(folder / "front/front.csv"), cd.load_front(folder / "front")
    assert list(front.table)[: stored.shape[1]] == list(stored)
    assert set(front.table.design) == set(stored.design)
    for design in (front.fastest(), cd.load_design(folder / "accelerator.json")):
        assert design.figures["latency_cycles"] <= stored.latency_cycles.min()
        assert "view" in set(design.layers.unit)
        assert {"depth-first", "fuse-table"} <= set(" ".join(design.layers.rewrites).split())
        got = design.run(np.load(folder / "inputs.npy"), "numpy")
        assert_same(got, np.load(folder / "outputs.npy"))


def assert_gives_its_stored_outputs(design, folder):
    got = design.run(np.load(folder / "inputs.npy"), "numpy")
    assert_same(got, np.load(folder / "outputs.npy"))


def test_files_of_format_4_still_open():
    """Never regenerate these. They have the options that save area, and odd sizes."""
    folder = SAMPLES / "format4"
    [design] = cd.load_front(folder / "front")
    stored = pd.read_csv(folder / "front/front.csv")
    assert design.id == stored.design.item()
    assert design.figures["latency_cycles"] <= stored.latency_cycles.item()
    for option in ("lut_cols", "sum_bits", "strided", "aligned", "multiply", "depth=12"):
        assert option in design.figures["atoms"]
    assert_gives_its_stored_outputs(design, folder)


def test_files_of_format_5_still_open():
    """Never regenerate these. The hardware was built for another memory than the board's."""
    folder = SAMPLES / "format5"
    design = cd.load_front(folder / "front").fastest()
    assert design.id in pd.read_csv(folder / "front/front.csv").design.tolist()
    assert design._built.bus.built_reads == 64 and design._built.bus.dram.row_bytes == 1024
    assert design._target == replace(load_target(folder / "target.toml"), bus=design._target.bus)
    assert design._target.board.name == "ulx3s" and design._target.host.costs
    assert_gives_its_stored_outputs(design, folder)


def test_files_of_format_6_still_open():
    """Never regenerate these. The design has packed weights, 16-bit sums and measured accuracy."""
    folder = SAMPLES / "format6"
    design = cd.load_front(folder / "front").fastest()
    row = pd.read_csv(folder / "front/front.csv").iloc[-1]
    for column in ("design", "precision", "error", "accuracy", "measured_on"):
        assert design.figures[column] == row[column]
    assert row.precision == "w3a16" and "packed_bits=3" in row.atoms
    assert design.layers.error_share.sum() == pytest.approx(1, abs=1e-3)
    assert_gives_its_stored_outputs(design, folder)


def test_files_of_format_7_still_open():
    """Never regenerate these. The design is a layer pipeline with a residual sum."""
    folder = SAMPLES / "format7"
    design = cd.load_front(folder / "front").fastest()
    row = pd.read_csv(folder / "front/front.csv").iloc[-1]
    assert (design.id, design.figures["style"]) == (row.design, "dataflow")
    assert design.figures["stream_interval_cycles"] <= row.stream_interval_cycles
    result = design.verify(np.load(folder / "inputs.npy"), stream=True, simulator="amaranth")
    assert result.passed
    assert_same(result.outputs, np.load(folder / "outputs.npy"))


def test_each_operation_on_the_host_says_why(tmp_path):
    (atoms := tmp_path / "atoms.toml").write_text("[[dot]]\nwidth = 16")
    graph = cd.Graph()
    sums = graph.input("x", (8, 64)) @ graph.constant(np.ones((64, 64)), "int8")
    graph.output("y", graph.apply("cd:pad", sums, before=(1, 0), after=(0, 0)))
    graph.output("z", graph.relu(graph.input("a", (8, 64))))
    graph.output("f", graph.relu(graph.input("b", (4,), "float32")))
    front = cd.explore(graph, atoms=atoms, quantize="none")
    reasons = front.fastest().layers.why_on_host
    for words in ("^$", "no kind of atom", "none of this design's atoms", "only integers"):
        assert reasons.str.contains(words).sum() == 1
    assert set(front.smallest().layers.why_on_host) == {"the design has no hardware"}
