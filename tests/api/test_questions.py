"""Objectives, several workloads, resident weights, batches, sweeps and limits."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest

import codesign as cd
from codesign.atoms.library import read_library
from codesign.hardware.fpga.target import load_target
from codesign.ir.batching import batched
from codesign.search.columns import undominated
from codesign.search.space import Space
from tests.support.designs import assert_same, random_samples
from tests.support.fronts import contents
from tests.support.workloads import any_workload

MIX = ["example:mlp", "example:convnet"]


def beaten(rows, columns):
    """By brute force."""
    points = rows[list(columns)].to_numpy()
    return [any((other <= own).all() and (other < own).any() for other in points) for own in points]


def test_undominated_rows_are_those_that_brute_force_finds():
    points = pd.DataFrame(np.random.default_rng(0).integers(0, 9, (300, 3)))
    wanted = ~(np.array(beaten(points, points)) | points.duplicated())
    assert undominated(points.to_numpy()).tolist() == wanted.tolist()


@cache
def every_design(library):
    """Every third hardware set, with its own fastest mapping."""
    space = Space(read_library(library, target := load_target("xc7")), target)
    owner, rows = cd.explore("example:mlp", atoms=library).fastest(), []
    for index in range(0, space.size, 3):
        owner._built = space.hardware(index)
        rows.append(cd.explore("example:mlp", hardware=owner).table)
    return pd.concat(rows)


@pytest.mark.parametrize(
    "objectives",
    [
        pytest.param("dsps,brams,latency_cycles", marks=pytest.mark.slow),
        "luts,latency_us",
        "area,energy_uj_estimate",
        "dram_bytes,host_macs",
    ],
)
def test_a_front_in_other_columns_beats_each_design_made_alone(libraries, objectives, tmp_path):
    front, columns = (
        cd.explore("example:mlp", atoms=libraries.small, objectives=objectives),
        objectives.split(","),
    )
    table = front.table
    assert len(table) > 1 and not any(beaten(table, columns)) and table.area.is_monotonic_increasing
    assert front.summary["front_proved"] == ("latency" in objectives)
    for row in every_design(libraries.small)[columns].to_numpy():
        assert (table[columns].to_numpy() <= row * 1.03).all(axis=1).any(), row
    front.save(tmp_path)
    pd.testing.assert_frame_equal(cd.load_front(tmp_path).table, table)


def test_utilisation_is_maximised_and_a_latency_limit_holds_without_being_an_objective(libraries):
    limit = 40_000
    options = {"atoms": libraries.small, "max": {"latency_cycles": limit}}
    best = cd.explore("example:mlp", objectives=["utilization"], **options).table
    others = every_design(libraries.small).query("latency_cycles <= @limit")
    assert len(best) == 1 and best.latency_cycles[0] <= limit
    assert best.utilization[0] >= 0.97 * others.utilization.max()


def test_several_workloads_share_one_accelerator(libraries, tmp_path):
    front = cd.explore(MIX, weights=[3, 0.5], atoms=libraries.small)
    table = front.table
    total = 3 * table.latency_cycles_mlp + 0.5 * table.latency_cycles_convnet
    assert (abs(table.latency_cycles - total) <= 1).all() and front.summary["front_proved"]
    for design in list(front)[1::3]:
        for name in ("mlp", "convnet"):
            alone = cd.explore(f"example:{name}", hardware=design).fastest().figures
            assert alone["latency_cycles"] == pytest.approx(
                design.figures[f"latency_cycles_{name}"], rel=0.03
            )
    front.save(tmp_path / "one")
    (loaded := cd.load_front(tmp_path / "one")).save(tmp_path / "two")
    assert contents(tmp_path / "one") == contents(tmp_path / "two")
    assert_same(loaded.fastest().workloads["mlp"].run(backend="numpy"), cd.load(MIX[0]).evaluate())
    with pytest.raises(cd.InputError, match="choose among mlp, convnet"):
        loaded.fastest().run()


def test_a_weight_draws_the_hardware_towards_its_workload():
    def fastest(weights):
        return cd.explore(MIX, weights=weights, max={"area": 16_000}).fastest().figures

    first, second = fastest([1000, 1]), fastest([1, 1000])
    assert first["latency_cycles_mlp"] < second["latency_cycles_mlp"]
    assert first["latency_cycles_convnet"] > second["latency_cycles_convnet"]


@pytest.mark.slow
def test_the_commands_take_a_design_of_several_workloads(ask, simulator, libraries, tmp_path):
    words = "example:vecmat32", "example:vecmat32", "--weights", "2,1", "--atoms", libraries.one
    design = ask("explore", *words, "-o", tmp_path, "--verify")["fastest"]
    row = pd.read_csv(tmp_path / "front.csv").iloc[-1]
    assert row.verified and row.simulated_cycles == row.accel_cycles
    assert cd.load_front(tmp_path).table.simulated_cycles.iloc[-1] == row.accel_cycles
    assert (
        3 * ask("verify", design, "--workload", "vecmat32_2")["simulated_cycles"]
        == row.accel_cycles
    )
    assert ask("check", design)["valid"] and ask("check", design, "--workload", "vecmat32")["macs"]
    assert {each["workload"] for each in ask("explain", design)["operations"]} == {
        "vecmat32",
        "vecmat32_2",
    }
    ask("build", design, "-o", built := tmp_path / "out")
    assert (built / "accelerator.v").read_bytes() == (
        built / "vecmat32_2/accelerator.v"
    ).read_bytes()
    assert "--workload NAME" in ask("run", design, status=2)
    assert "did you mean 'vecmat32'" in ask("run", design, "--workload", "vecmat", status=2)


def test_resident_weights_load_once_and_both_counts_are_exact(icarus, libraries, tmp_path):
    cold = cd.explore("example:vecmat32", atoms=libraries.one).fastest().figures
    cd.explore("example:vecmat32", atoms=libraries.one, resident=True).save(tmp_path)
    row = (design := cd.load_front(tmp_path).fastest()).figures
    assert row["resident_bytes"] >= 32 * 32 and design.layers.cycles.sum() == row["latency_cycles"]
    assert row["steady_cycles"] < cold["latency_cycles"] < row["latency_cycles"]
    assert row["samples_per_second"] == pytest.approx(1e8 / row["steady_cycles"])
    result = design.verify(simulator="icarus")
    assert (result.passed, result.samples, result.simulated_cycles) == (
        True,
        2,
        row["accel_cycles"],
    )
    design.to_loom().save(tmp_path / "graph.json")
    assert cd.load_design(tmp_path / "graph.json").figures["steady_cycles"] == row["steady_cycles"]


def test_the_default_library_gains_room_for_resident_weights():
    table, cold = (cd.explore("example:mlp", resident=on).table for on in (True, False))
    assert table.samples_per_second.is_monotonic_increasing
    assert table.steady_cycles.min() < 0.6 * cold.latency_cycles.min()


@pytest.mark.parametrize("seed", range(3))
def test_a_batch_gives_each_samples_own_results_or_is_refused(seed):
    rng, taken = np.random.default_rng(seed), 0
    for _ in range(25):
        inputs = random_samples(rng, workload := any_workload(rng), 3).stacked
        try:
            whole = batched(workload, 3)
        except cd.InputError as error:
            assert "cannot take a batch of 3" in str(error)
            continue
        got = whole.named_outputs(
            whole.trace({name: np.concatenate(x) for name, x in inputs.items()})
        )
        each = [
            workload.named_outputs(workload.trace({n: x[i] for n, x in inputs.items()}))
            for i in range(3)
        ]
        assert_same(got, {name: np.concatenate([own[name] for own in each]) for name in got})
        taken += 1
    assert taken > 5


def test_a_sweep_has_the_fronts_that_explore_gives(ask, libraries, tmp_path):
    words = (
        "--targets",
        "xc7,ecp5-85f",
        "--buses",
        "16,32",
        "--batches",
        "1,4",
        "--atoms",
        libraries.small,
    )
    assert ask("sweep", "example:mlp", *words, "-o", tmp_path / "all.csv")["fronts"] == 8
    table = pd.read_csv(tmp_path / "all.csv").query(
        "target == 'ecp5-85f' and bus == 32 and batch == 4"
    )
    options = {"atoms": libraries.small}
    wanted = cd.explore("example:mlp", target="ecp5-85f", bus=32, batch=4, **options).table
    pd.testing.assert_frame_equal(table[list(wanted)].reset_index(drop=True), wanted)
    tidy = cd.sweep(
        "example:mlp", batches=np.array([1, 64]), max={"latency_cycles": 9000}, **options
    )
    assert list(tidy)[:4] == ["target", "bus", "batch", "design"] and set(tidy.batch) == {1}


def test_at_its_limit_the_search_gives_the_best_so_far_and_says_so(capsys):
    whole, part = (cd.explore("example:convnet", max_sets=most) for most in (10**6, 6000))
    assert "stopped at its set limit" in capsys.readouterr().err
    assert (part.summary["stop_reason"], part.summary["front_proved"]) == ("set_limit", False)
    assert part.summary["hardware_sets"] <= 6001 and whole.summary["front_proved"]
    table = part.table
    ratios = [
        table[table.area <= 1.1 * a].latency_cycles.min() / c
        for a, c in whole.table[["area", "latency_cycles"]].to_numpy()
    ]
    assert np.median(ratios) < 1.02


def test_the_designs_of_a_large_workload_share_their_graph(libraries, tmp_path, monkeypatch):
    inline = cd.explore("example:convnet", atoms=libraries.small)
    monkeypatch.setattr("codesign.api.design_file._MOST_INLINE_NODES", 0)
    (front := cd.explore("example:convnet", atoms=libraries.small)).save(tmp_path)
    pd.testing.assert_frame_equal(cd.load_front(tmp_path).table, front.table)
    pd.testing.assert_frame_equal(front.fastest().layers, inline.fastest().layers)
    text = (path := tmp_path / "designs" / f"{front.fastest().id}.json").read_text()
    assert cd.load_design(path).schedule == inline.fastest().schedule
    for key, value, message in [
        ("graph", "../m", "its graph ../m is missing"),
        ("placements", [], "one for each operation"),
        (0, ["systolic0", "mnk", 0, 1, 1, 1, 0], "a placement must be"),
        (0, ["systolic0", "mnk", 7, 1, 1, 1, 0], "do not follow its lines"),
        (0, ["tpu0", "mnk", 1, 1, 1, 1, 0], "unknown unit"),
    ]:
        [mapping] = (document := json.loads(text))["mappings"]
        (mapping if key else mapping["placements"])[key] = value
        path.write_text(json.dumps(document))
        with pytest.raises(cd.InputError, match=f"{path.name}: .*{message}"):
            cd.load_design(path)


@pytest.mark.parametrize(
    ("workload", "options", "message"),
    [
        ([], {}, "1 to 64 workloads"),
        (MIX, {"weights": [1]}, "one each"),
        (MIX, {"weights": [1, 0]}, "weight must be a number from"),
        (MIX, {"resident": True}, "not for several"),
        (MIX, {"dims": {"batch": 2}}, "no symbolic size"),
        (MIX, {"calibrate": "x.npy"}, "samples for each"),
        (MIX[0], {"objectives": "dsps,latency"}, "did you mean 'latency_us'"),
        (MIX[0], {"objectives": "steady_cycles"}, "only with resident"),
        (MIX[0], {"objectives": []}, "must list columns"),
        (MIX[0], {"bus": 12}, "power of two"),
        (MIX[0], {"batch": 0}, "batch must be"),
        (MIX[0], {"max_sets": 1, "max": {"latency_cycles": 1}}, "left [0-9,]+ uncosted"),
        (MIX[0], {"max_sets": 0}, "max_sets must be"),
        (MIX[0], {"jobs": 0}, "jobs must be"),
        (MIX[0], {"jobs": 2, "scheduler": "tcp://127.0.0.1:1"}, "not both"),
    ],
)
def test_bad_arguments_are_refused_with_the_reason(workload, options, message):
    with pytest.raises(cd.InputError, match=message):
        cd.explore(workload, **options)


def test_a_batch_counts_as_so_many_samples_a_second(libraries, tmp_path):
    options = {"atoms": libraries.one, "resident": True}
    cd.explore("example:mlp", batch=8, **options).save(tmp_path)
    one, eight = cd.explore("example:mlp", **options).table, cd.load_front(tmp_path).table
    np.testing.assert_allclose(eight.samples_per_second, one.samples_per_second, rtol=0.1)


def test_a_limit_on_the_cold_latency_finds_the_smallest_resident_design(libraries):
    options = {"atoms": libraries.small, "resident": True}
    for row in cd.explore("example:vecmat32", all=True, **options).table[1::4].itertuples():
        front = cd.explore(
            "example:vecmat32", max={"latency_cycles": row.latency_cycles}, **options
        )
        assert front.table.area[0] <= row.area and not front.summary["front_proved"]


def test_small_weights_give_the_front_of_their_ratio(libraries):
    small, whole = (
        cd.explore(MIX, weights=w, atoms=libraries.one).table
        for w in (np.array([1e-6, 3e-6]), [1, 3])
    )
    assert small.area.equals(whole.area) and small.utilization.equals(whole.utilization)


def test_a_models_own_samples_calibrate_its_batches(libraries):
    rng, graph = np.random.default_rng(0), cd.Graph()
    graph.output(
        "y",
        graph.input("x", (2, 64), "float32") @ graph.constant(rng.normal(size=(64, 32)), "float32"),
    )
    x = rng.normal(size=(3, 2, 64)).astype("float32")
    one, two = (
        cd.explore(graph, atoms=libraries.one, calibrate=x, batch=n).fastest() for n in (1, 2)
    )
    assert_same(two.run(np.concatenate(x[:2]), "numpy"), np.concatenate(one.run(x[:2], "numpy")))
