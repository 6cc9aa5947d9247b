"""The columns `error` and `accuracy` are those of each design's own results, however asked for."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import codesign as cd
from codesign.api import datasets
from codesign.api.cli.main import main
from tests.support.onnx_models import Model, onnxruntime_outputs, relative_error

ATOMS = """
[[systolic]]
rows = 4
cols = 4
bits = 16
weight_bits = 8
packed_bits = 2

[[systolic]]
rows = 4
cols = 4
narrow = 1
packed_bits = 2
"""


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    """A perceptron whose first layer has all its weight in a few large ones, and its samples."""
    folder, m = tmp_path_factory.mktemp("accuracy"), Model()
    x = m.op("Relu", m.op("MatMul", m.input("x", [1, 24]), m.rng.standard_t(2, (24, 32)) / 8))
    model = m.save(folder / "model.onnx", m.dense(m.op("Relu", m.dense(x, 32, 32)), 32, 6))
    (atoms := folder / "atoms.toml").write_text(ATOMS)
    calibrate, validate = m.rng.normal(size=(2, 90, 1, 24)).astype(np.float32)
    wanted = onnxruntime_outputs(model, {"x": validate})
    labels = wanted.argmax(axis=-1).ravel()
    labels[:9] = (labels[:9] + 1) % 6
    options = {"atoms": atoms, "calibrate": calibrate, "validate": validate, "labels": labels}
    return SimpleNamespace(model=model, wanted=wanted, options=options, **options)


@pytest.fixture(scope="module")
def mixed(given):
    return cd.explore(given.model, quantize="mixed", **given.options)


def assert_true(design, given, batch=1):
    got = design.run(given.validate.reshape(-1, batch, 24), "numpy").reshape(given.wanted.shape)
    right = np.mean(got.argmax(axis=-1).ravel() == given.labels)
    assert design.figures["accuracy"] == pytest.approx(right, abs=1e-6)
    assert design.figures["error"] == pytest.approx(relative_error(got, given.wanted), 1e-3, 1e-6)


def test_a_mixed_front_has_true_columns_and_no_dominated_design(mixed, given):
    table = mixed.table
    assert table.precision.nunique() > 2 and set(table.measured_on) == {"validation samples"}
    assert mixed.smallest().figures["accuracy"] == 0.9
    costs = np.c_[table.area, table.latency_cycles, -table.accuracy]
    assert not any(((costs <= own).all(1) & (costs < own).any(1)).any() for own in costs)
    for design in mixed:
        assert_true(design, given)


def test_a_saved_front_keeps_the_figures_and_builds(mixed, given, tmp_path):
    mixed.save(tmp_path)
    again = cd.load_front(tmp_path)
    pd.testing.assert_frame_equal(again.table, mixed.table)
    pd.testing.assert_frame_equal(again.fastest().layers, mixed.fastest().layers)
    assert_true(again.fastest(), given)
    assert again.fastest().verify(given.validate[:1], simulator="icarus").passed
    legend = [text.get_text() for text in again.plot().axes[0].get_legend().texts]
    assert sum("accuracy" in name for name in legend) >= mixed.table.precision.nunique() - 1


def test_the_shares_of_the_error_add_up_and_blame_the_coarse_layer(given):
    layers = cd.explore(given.model, quantize="w3a16", **given.options).fastest().layers
    assert layers.error_share.sum() == pytest.approx(1, abs=1e-3)
    worst = layers.iloc[layers.error_share.argmax()]
    assert (worst.operation, worst.precision) == ("matmul0", "w3a16")


@pytest.mark.parametrize("limit", [{"max": {"error": 0.05}}, {"min": {"accuracy": 0.85}}])
def test_limits_hold_and_leave_a_design_with_hardware(given, limit):
    table = cd.explore(given.model, quantize="mixed", **given.options, **limit).table
    assert table.area.max() > 0
    assert table.error.max() <= 0.05 if "max" in limit else table.accuracy.min() >= 0.85


def test_a_limit_that_nothing_meets_names_the_nearest(given):
    with pytest.raises(cd.InputError, match=r"accuracy at least 0\.99; the nearest has error="):
        cd.explore(given.model, min={"accuracy": 0.99}, **given.options)


def test_a_batch_that_does_not_divide_the_samples_counts_each_once(given):
    options = given.options | {"validate": given.validate[:87], "labels": given.labels[:87]}
    design = cd.explore(given.model, quantize="w4a8", batch=2, **options).fastest()
    answers = design.run(given.validate.reshape(-1, 2, 24), "numpy").argmax(axis=-1).ravel()
    assert design.figures["accuracy"] == pytest.approx(np.mean((answers == given.labels)[:87]))
    alone = cd.explore(given.model, quantize="w4a8", **options).fastest()
    assert design.figures["error"] == pytest.approx(alone.figures["error"], rel=1e-3)


def test_each_row_of_scores_has_a_label_which_may_be_one_hot(given, tmp_path):
    m = Model()
    path = m.save(tmp_path / "rows.onnx", m.dense(m.input("x", [3, 24]), 24, 6))
    samples = given.validate.reshape(30, 3, 24)
    labels = onnxruntime_outputs(path, {"x": samples}).argmax(axis=-1)
    labels[:3] = (labels[:3] + 1) % 6
    for own in (labels, np.eye(6, dtype=bool)[labels]):
        front = cd.explore(path, atoms=given.atoms, validate=samples, labels=own)
        assert front.smallest().figures["accuracy"] == 0.9


def test_mixing_keeps_a_small_output_beside_a_large_one(given, tmp_path):
    m = Model()
    x = m.input("x", [1, 24])
    small, large = m.dense(x, 24, 6), m.op("Mul", m.dense(x, 24, 6), 300.0)
    path, options = m.save(tmp_path / "two.onnx", small, large), given.options | {"labels": None}
    design = cd.explore(path, quantize="mixed", max={"error": 0.03}, **options).fastest()
    wanted = onnxruntime_outputs(path, {"x": given.validate})[small]
    assert relative_error(design.run(given.validate, "numpy")[small], wanted) < 0.06


def test_built_hardware_keeps_the_software_design_beside_it(mixed, given):
    options = given.options | {"atoms": None, "hardware": mixed.fastest()}
    assert len(cd.explore(given.model, max={"error": 0.9}, **options)) == 2


def test_a_figure_from_the_calibration_samples_says_so(given, caplog):
    options = {"atoms": given.atoms, "calibrate": given.calibrate}
    for own in ({"validate": given.calibrate[::-1], "batch": 4}, {"max": {"error": 1}}):
        design = cd.explore(given.model, **options, **own).fastest()
        assert design.figures["measured_on"] == "calibration samples"
    assert "samples that calibrated it" in caplog.text


def test_compiled_kernels_measure_the_same(given, monkeypatch):
    usual = cd.explore(given.model, **given.options).fastest().figures
    monkeypatch.setattr(datasets, "_WORTH_COMPILING", 0)
    monkeypatch.setattr(datasets, "_CHUNK_BYTES", 1000)
    monkeypatch.setattr(datasets, "in_numpy", None)
    design = cd.explore(given.model, **given.options).fastest()
    assert_true(design, given)
    assert design.figures["error"] == pytest.approx(usual["error"], rel=0.05)


def test_several_workloads_have_the_figures_of_the_worst(given):
    own = {name: [given.options[name]] * 2 for name in ("calibrate", "validate")}
    labels = [given.labels, np.zeros(90, int)]
    front = cd.explore(
        {"a": given.model, "b": given.model}, atoms=given.atoms, labels=labels, **own
    )
    assert front.smallest().figures["accuracy"] == pytest.approx(
        np.mean(given.wanted.argmax(-1) == 0), abs=1e-6
    )


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"labels": np.zeros(89, int)}, r"a class for each of 90 samples, not int64\[89\]"),
        ({"labels": np.full(90, 6)}, "sample 0 has the class 6, but .* 0 to 5"),
        ({"labels": np.full(90, 0.5)}, "sample 0 has the class 0.5"),
        ({"validate": None}, "labels are those of the samples to validate on"),
        ({"validate": np.zeros((90, 5))}, "validation samples.*must have the shape"),
        ({"labels": None, "objectives": "area,accuracy"}, "only with labels"),
        ({"max": {"accuracy": 0.5}}, "accuracy with min"),
        ({"min": {"accuracy": 90}}, "a share from 0 to 1"),
        ({"min": {"acuracy": 0.5}}, "accuracy"),
        ({"quantize": "w9a8"}, "weights of 1 to 8 bits"),
    ],
)
def test_wrong_arguments_are_named(given, changed, message):
    with pytest.raises(cd.InputError, match=message):
        cd.explore(given.model, **given.options | changed)


def test_the_command_takes_files(given, tmp_path, capsys):
    words = ["explore", given.model, "--atoms", given.atoms, "-o", tmp_path / "front"]
    for name in ("calibrate", "validate", "labels"):
        np.save(path := tmp_path / f"{name}.npy", given.options[name])
        words += [f"--{name}", path]
    assert main([*map(str, words), "--quantize", "w6a8", "--min", "accuracy=0.5"]) == 0
    row = pd.read_csv(tmp_path / "front/front.csv").iloc[-1]
    assert (
        row.precision == "w6a8" and f"with accuracy {row.accuracy:.2%}" in capsys.readouterr().out
    )


@pytest.mark.parametrize("quantize", ["int8", "w8a16", "mixed"])
def test_a_model_whose_weights_are_inputs_is_quantised_on_given_samples(quantize):
    graph, rng = cd.Graph(), np.random.default_rng(0)
    x, w = graph.input("x", (16, 32), "float32"), graph.input("w", (32, 16), "float32")
    graph.output("y", x @ w)
    samples = {"x": rng.random((16, 32), np.float32), "w": rng.random((32, 16), np.float32)}
    design = cd.explore(graph, max={"macs": 4}, calibrate=samples, quantize=quantize).fastest()
    assert design.figures["host_macs"] == 0
    assert relative_error(design.run(samples, "numpy"), samples["x"] @ samples["w"]) < 0.05
