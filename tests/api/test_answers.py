"""A front in time, rate and share of the part; where a design's cycles go; and two side by side."""

from itertools import combinations

import numpy as np
import pytest
from matplotlib.figure import Figure

import codesign as cd
from codesign.api.report.units import three_figures
from codesign.api.report.why import effects
from codesign.search.losses import in_whole_cycles
from tests.support.designs import constant
from tests.support.onnx_models import Model
from tests.support.workloads import any_workload


@pytest.fixture(scope="module")
def front():
    return cd.explore("example:convnet", target="xc7z020", max={"macs": 64}, style="any")


def one_array(tmp_path, rows=4, cols=4, bus=4, lanes=1):
    (path := tmp_path / "one.toml").write_text(
        f"[[systolic]]\nrows = {rows}\ncols = {cols}\nlanes = {lanes}\n[bus]\nbytes = {bus}\n"
        "[scratchpad]\nactivations = 32768\nweights = 16384\nchannels = 128\n"
    )
    return path


def product(m, k, n):
    graph = cd.Graph()
    w = constant(graph, np.random.default_rng(0), (k, n))
    graph.output("y", graph.requantize(graph.input("x", (m, k)) @ w, 0.001))
    return graph


def test_rates_and_shares_follow_from_the_other_columns(front):
    table = front.table
    cycles = table.stream_interval_cycles.fillna(table.latency_cycles).astype(float)
    assert np.allclose(table.samples_per_second, table.clock_mhz * 1e6 / cycles, rtol=1e-5)
    for share, count, capacity in (("lut", "luts", 53_200), ("dsp", "dsps", 220)):
        assert np.allclose(table[f"{share}_share"], table[count] / capacity, atol=1e-4)
    built = table[table.area > 0]
    assert front.knee().id == built.design[(built.samples_per_second / built.area).idxmax()]


def test_a_rate_can_be_asked_for_and_a_miss_says_why():
    options = {"target": "xc7z020", "max": {"macs": 16}}
    table = cd.explore("example:mlp", **options).table
    rate = float(table.samples_per_second.median())
    reaching = cd.explore("example:mlp", min={"fps": rate}, **options).table
    assert list(reaching.design) == list(table.design[table.samples_per_second >= rate])
    with pytest.raises(cd.InputError, match="nearest"):
        cd.explore("example:mlp", min={"fps": 1e9}, **options)


def test_the_floor_and_the_losses_add_up(front):
    for design in front:
        row = design.figures
        assert min(design.losses.values()) >= 0
        assert row["floor_cycles"] + sum(design.losses.values()) == row["latency_cycles"]


@pytest.mark.parametrize("seed", range(4))
def test_they_add_up_for_any_workload(seed, libraries):
    for design in cd.explore(any_workload(np.random.default_rng(seed)), atoms=libraries.small):
        row, names = design.figures, list(design.layers.operation)
        assert min(design.losses.values()) >= 0 and len(set(names)) == len(names)
        assert row["floor_cycles"] + sum(design.losses.values()) == row["latency_cycles"]


@pytest.mark.parametrize(
    ("shape", "array", "cause"),
    [
        ((256, 64, 2), {"rows": 4, "cols": 16, "bus": 16, "lanes": 16}, "padding"),
        ((256, 8, 64), {"rows": 8, "cols": 8, "bus": 16, "lanes": 1}, "requantisers"),
    ],
)
def test_a_design_that_is_made_to_lose_to_one_cause_says_so(shape, array, cause, tmp_path):
    losses = cd.explore(product(*shape), atoms=one_array(tmp_path, **array)).fastest().losses
    assert max(losses, key=losses.get) == cause


def test_a_change_is_timed_as_the_changed_hardware_is(tmp_path):
    graph = product(1, 256, 64)
    narrow, wide = (cd.explore(graph, atoms=one_array(tmp_path, 8, 8, bus)) for bus in (4, 8))
    design = narrow.fastest()
    assert design.figures["floor_cycles"] >= 256 * 64 / 4
    best = design.changes.iloc[0]
    assert "twice the bus" in best.change
    assert wide.fastest().figures["latency_cycles"] <= best.latency_cycles
    assert best.latency_cycles < 0.7 * design.figures["latency_cycles"]


def test_rounding_keeps_the_total():
    rng = np.random.default_rng(0)
    for _ in range(200):
        lost = dict(zip("abcde", rng.random(5) * rng.integers(0, 2, 5) * 1000, strict=True))
        whole = in_whole_cycles(lost, total := round(sum(lost.values())))
        assert sum(whole.values()) == total
        assert all(abs(whole[cause] - lost[cause]) < 2 for cause in lost)


def test_two_designs_compare_layer_by_layer(front, ask, tmp_path):
    front.save(tmp_path)
    software, fastest = next(iter(front)), front.fastest()
    table = cd.compare(software, fastest)
    latencies = [each.figures["latency_cycles"] for each in (software, fastest)]
    assert [table.cycles_a.sum(), table.cycles_b.sum()] == latencies
    rows = ask("compare", *(tmp_path / "designs" / f"{d.id}.json" for d in (software, fastest)))
    assert [row["cycles"][1] for row in rows["operations"]] == list(table.cycles_b)
    with pytest.raises(cd.InputError, match="not designs of one workload"):
        cd.compare(fastest, cd.explore("example:mlp", max={"macs": 4}).fastest())


def test_fronts_can_be_laid_over_each_other(front):
    axes = Figure().subplots()
    for label in ("one", "another"):
        front.plot("luts", "samples_per_second", ax=axes, label=label)
    assert {"one", "another"} <= {text.get_text() for text in axes.get_legend().get_texts()}
    with pytest.raises(cd.InputError, match="no_such"):
        front.plot("no_such", "area")


@pytest.mark.parametrize("style", ["engine", "dataflow"])
def test_a_batch_counts_in_every_rate_and_is_stored(style, tmp_path):
    front = cd.explore(product(1, 16, 8), max={"macs": 4}, batch=4, style=style)
    front.save(tmp_path)
    for table in (front.table, cd.load_front(tmp_path).table):
        assert table.samples_per_second[0] == pytest.approx(4e6 / table.latency_us[0], rel=1e-3)
        assert list(table.samples_per_second) == list(front.table.samples_per_second)
        assert list(table.design) == list(front.table.design)


def test_with_resident_weights_a_change_is_judged_by_its_rate():
    row = {"style": "engine", "latency_cycles": 900, "samples_per_second": 100, "area": 10}
    change = row | {"change": "more", "samples_per_second": 300, "fits": True}
    assert effects(row, [change])[0]["effect"].startswith("3.00 times as fast")


def test_a_host_that_cannot_keep_up_with_a_pipeline_is_pointed_out(caplog):
    graph = cd.Graph()
    w = constant(graph, np.random.default_rng(0), (4, 64))
    y = graph.requantize(graph.input("x", (1, 4)) @ w, 0.001)
    graph.output("y", graph.apply("cd:unary", y, function="negate"))
    cd.explore(graph, max={"macs": 256}, style="dataflow")
    assert "the host can do the operations that are left to it for only" in caplog.text


def test_shared_hardware_compares_by_weight():
    mix = {"a": product(4, 8, 8), "b": product(8, 8, 4)}
    design = cd.explore(mix, weights=[3, 1], max={"macs": 4}).fastest()
    assert cd.compare(design, design).cycles_a.sum() == design.figures["latency_cycles"]


def test_one_workload_of_shared_hardware_compares_with_its_own_design(ask, tmp_path):
    mix, files = {"a": product(4, 8, 8), "b": product(8, 8, 4)}, []
    for name, given in (("shared", mix), ("alone", mix["b"])):
        (front := cd.explore(given, max={"macs": 4})).save(tmp_path / name)
        files.append(tmp_path / name / "designs" / f"{front.fastest().id}.json")
    shared, alone = map(cd.load_design, files)
    rows = ask("compare", *files, "--workload", "b")["operations"]
    totals = [sum(row["cycles"][side] for row in rows) for side in (0, 1)]
    assert totals == [shared.figures["latency_cycles_b"], alone.figures["latency_cycles"]]
    assert "not designs of one workload" in ask("compare", *files, "--workload", "a", status=2)


def test_a_layer_may_have_a_plus_in_its_name(tmp_path):
    m, names = Model(), ["conv+bn", "conv+bn+more", "sum+1"]
    x = m.op("Conv", m.input("x", [1, 4, 6, 6]), m.weights(4, 4, 3, 3, terms=36))
    y = m.op("Conv", x, m.weights(4, 4, 3, 3, terms=36), pads=[1] * 4)
    total = m.op("Add", x, y)
    for node, name in zip(m.nodes, names, strict=True):
        node.name = name
    path = m.save(tmp_path / "model.onnx", total)
    (atoms := tmp_path / "atoms.toml").write_text(
        "[[systolic]]\nrows = 4\ncols = 4\nresidual = 1\n"
    )
    design = cd.explore(path, atoms=atoms).fastest()
    layers = design.layers.query("macs > 0")
    assert list(layers.operation) == [names[0], f"{names[1]}+{names[2]}"]
    assert list(layers.layer) == names[:2]
    assert set(names[:2]) <= set(cd.compare(design, design).operation)


def test_a_share_of_the_part_can_be_an_objective():
    shares, counts = (
        cd.explore(product(4, 8, 8), target="xc7a35t", max={"macs": 4}, objectives=[c, "fps"])
        for c in ("dsp_share", "dsps")
    )
    assert list(shares.table.design) == list(counts.table.design)


def test_the_numbers_in_a_plot_are_clear_of_each_other(front):
    for axes in front.plot().axes:
        boxes = [text.get_window_extent() for text in axes.texts if text.get_text()[0].isdigit()]
        assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_a_rate_says_what_converting_floats_would_make_of_it(tmp_path, caplog):
    m = Model()
    path = m.save(tmp_path / "model.onnx", m.dense(m.input("x", [1, 256]), 256, 16))
    options = {"target": "ulx3s-85f", "max": {"macs": 8}}
    (front := cd.explore(path, **options)).save(tmp_path)
    row = front.fastest().figures
    whole = three_figures(row["clock_mhz"] * 1e6 / (row["latency_cycles"] + row["convert_cycles"]))
    assert f"the fastest design gives {whole} samples a second" in str(front)
    assert f"it gives {whole} samples a second" in (tmp_path / "report.html").read_text()
    assert "only if the host does not also convert" not in caplog.text
    cd.explore(path, min={"fps": row["samples_per_second"]}, **options)
    assert "only if the host does not also convert" in caplog.text


@pytest.mark.parametrize(("rows", "advice"), [(1, "--resident"), (256, "The multipliers set")])
def test_a_missed_rate_says_what_sets_the_floor(rows, advice, tmp_path):
    with pytest.raises(cd.InputError, match=advice):
        cd.explore(product(rows, 128, 64), atoms=one_array(tmp_path, bus=4), min={"fps": 1e9})


def test_a_percentage_is_not_taken_for_a_share():
    with pytest.raises(cd.InputError, match="lut_share is a share from 0 to 1"):
        cd.explore(product(4, 8, 8), target="xc7a35t", max={"lut_share": 50})
