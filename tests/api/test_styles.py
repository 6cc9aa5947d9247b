"""Layer pipelines as users meet them: on a front, in files, and in every command."""

import json

import numpy as np
import pandas as pd
import pytest
from amaranth.hdl import Fragment

import codesign as cd
from codesign.api.edits import wrong_edit
from codesign.atoms.dataflow.specimens import random_network
from codesign.search.columns import STREAM_COLUMNS
from tests.support.designs import assert_same, constant, random_samples
from tests.support.onnx_models import Model, normal_inputs
from tests.support.pipelines import perceptron
from tests.support.qonnx_models import random_qonnx


@pytest.fixture(scope="module")
def front():
    return cd.explore(perceptron(), style="any", max={"macs": 16})


@pytest.fixture(scope="module")
def saved(front, tmp_path_factory):
    front.save(folder := tmp_path_factory.mktemp("styles"))
    return folder


@pytest.fixture
def file(front, saved):
    return saved / "designs" / f"{front.fastest().id}.json"


def test_only_pipelines_have_stream_columns_and_a_saved_front_is_the_same(front, saved):
    table = front.table
    assert table["style"].tolist()[:: len(table) - 1] == ["software", "dataflow"]
    for column in STREAM_COLUMNS:
        assert table[column].notna().tolist() == (table["style"] == "dataflow").tolist()
    assert table.macs.max() <= 16 and (np.diff(table.latency_cycles) < 0).all()
    pd.testing.assert_frame_equal(cd.load_front(saved).table, table)
    assert "layer pipeline" in [text.get_text() for text in front.plot().axes[0].get_legend().texts]


def test_a_stored_design_is_exact_at_its_streams_behind_the_shell_and_in_software(file, ask):
    design = cd.load_design(file)
    x = np.random.default_rng(0).integers(-128, 128, (3, 1, 12), np.int8)
    wanted = perceptron().evaluate(x)
    for options in ({}, {"stream": True}):
        result = design.verify(x, simulator="icarus", **options)
        assert result.passed
        assert_same(result.outputs, wanted)
    said = ask("verify", file, "--stream", "--simulator", "amaranth")
    assert all(said[column] == design.figures[column] for column in STREAM_COLUMNS)
    for backend in ("numpy", "cpu"):
        assert_same(design.run(x, backend), wanted)


def test_explain_has_a_row_for_each_stage_and_adds_up(front):
    layers = front.fastest().layers
    assert layers.unit.tolist() == ["stage0", "stage1", "dataflow0"]
    assert layers.cycles.sum() == front.fastest().figures["latency_cycles"]
    assert layers.macs.sum() == perceptron().macs and (layers.cycles > 0).all()


def test_the_bundle_has_the_core_alone_too(file, tmp_path):
    design = cd.load_design(file)
    design.build(tmp_path)
    assert "module pipeline(" in (tmp_path / "pipeline.v").read_text()
    assert "stage" in cd.show(design, "blocks").source
    core = design.component(ports="stream")
    assert Fragment.get(core, None) and set(core.signature.members) == {"s_axis", "m_axis"}


def test_the_accelerator_dialect_holds_it(file, tmp_path):
    design = cd.load_design(file)
    design.to_loom().save(tmp_path / "graph.json")
    again = cd.load_design(tmp_path / "graph.json")
    assert again._built == design._built
    assert again.figures["latency_cycles"] == design.figures["latency_cycles"]


def edited(file, change):
    change(document := json.loads(file.read_text()))
    (path := file.with_name("edited.json")).write_text(json.dumps(document))
    return cd.load_design(path)


def test_its_folds_may_be_edited(file):
    design = edited(file, lambda d: d["hardware"]["atoms"][0].update(folds="5x3/2 8x4"))
    assert design.figures["macs"] == 47 and design.verify(stream=True, simulator="amaranth").passed


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"folds": "1x1"}, "with 2 stages"),
        ({"folds": "13x1 1x1"}, "cannot be folded 13x1: it has 12 terms"),
        ({"folds": "0x1 1x1"}, "cannot be folded 0x1"),
        ({"folds": "2x1/2 1x1"}, "DSP block must be 0 or 1"),
        ({"folds": "wide"}, "folds"),
        ({"in_bytes": 5}, "a beat of 5 bytes does not divide"),
    ],
)
def test_a_wrong_fold_is_named(file, change, message):
    with pytest.raises(cd.InputError, match=message):
        edited(file, lambda d: d["hardware"]["atoms"][0].update(change))


def test_an_edited_layer_does_not_follow_from_the_workload(file):
    def change(document):
        text = json.dumps(document).replace('"rounding": "away"', '"rounding": "even"')
        document.update(json.loads(text))

    with pytest.raises(cd.InputError, match="does not follow from its workload"):
        edited(file, change).run()


def test_other_weights_make_other_hardware(front):
    other = cd.explore(perceptron(1), style="dataflow", max={"macs": 16})
    assert other.fastest()._built.identity != front.fastest()._built.identity


@pytest.mark.parametrize("seed", range(3))
def test_budgets_hold_and_an_interval_can_be_one(seed):
    workload = random_network(rng := np.random.default_rng(seed))
    free = cd.explore(workload, style="dataflow", objectives="area,stream_interval_cycles").table
    limits = {
        "stream_interval_cycles": free.stream_interval_cycles.median(),
        "dsps": free.dsps.max(),
    }
    front = cd.explore(workload, style="dataflow", max=limits)
    assert all(front.table[column].max() <= limit for column, limit in limits.items())
    x = random_samples(rng, workload, 1).stacked
    assert_same(front.fastest().run(x, "numpy"), workload.evaluate(x))


def test_the_host_keeps_what_comes_before_and_after(tmp_path):
    m = Model()
    y = m.op("Softmax", m.dense(m.op("Relu", m.dense(m.input("x", [1, 16]), 16, 9)), 9, 3))
    design = cd.explore(m.save(tmp_path / "model.onnx", y), style="dataflow").fastest()
    units = design.layers.unit.tolist()
    assert units[0] == units[-1] == "host" and design.figures["host_macs"] == 0
    assert design.verify(stream=True, simulator="amaranth").passed


def test_a_workload_that_is_no_pipeline_gets_the_operation_and_the_reason(caplog):
    graph, rng = cd.Graph(), np.random.default_rng(0)
    x = graph.requantize(graph.input("x", (4, 4)) @ constant(graph, rng, (4, 4)), 0.01)
    graph.output("y", graph.transpose(x) @ constant(graph, rng, (4, 4)))
    message = "cannot be a layer pipeline: matmul.*a transposed stream can be read only"
    with pytest.raises(cd.InputError, match=message):
        cd.explore(graph, style="dataflow")
    assert "dataflow" not in cd.explore(graph, style="any", max={"macs": 4}).table["style"].tolist()
    assert "cannot be a layer pipeline" in caplog.text


def test_the_default_style_says_when_a_pipeline_is_much_faster(caplog):
    assert set(cd.explore(perceptron(), max={"macs": 16}).table["style"]) <= {"software", "engine"}
    assert "try --style any" in caplog.text


def test_what_is_only_for_engines_or_only_for_pipelines_is_refused(front):
    for options, message in (
        ({"hardware": front.fastest()}, "weights built in"),
        ({"style": "any", "resident": True}, "only for --style engine"),
        ({"style": "pipeline"}, "dataflow"),
        ({"max": {"stream_interval_cycles": 9}}, "only with --style dataflow"),
    ):
        with pytest.raises(cd.InputError, match=message):
            cd.explore(perceptron(), **options)
    with pytest.raises(cd.InputError, match="no stream ports"):
        front.smallest().verify(stream=True)


def assert_exact(path, **options):
    design = cd.explore(path, style="dataflow", max={"macs": 60}, **options).fastest()
    result = design.verify(normal_inputs(cd.load(path), 2), stream=True, simulator="amaranth")
    assert result.failure is None


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_a_random_qonnx_models_pipeline_is_exact(seed, tmp_path):
    assert_exact(random_qonnx(np.random.default_rng(seed), tmp_path / "model.onnx"))


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["int8", "w3a8", "w4a16", "int16"])
def test_a_float_models_pipeline_is_exact_at_each_precision(precision, tmp_path):
    m = Model()

    def layer(x, channels):
        weights = m.weights(4, channels, 3, 3, terms=9 * channels)
        return m.op("Conv", x, weights, m.weights(4, terms=9), pads=[1] * 4)

    x = m.op("Relu", layer(m.input("x", [1, 2, 6, 6]), 2))
    x = m.op("MaxPool", m.op("Add", x, layer(x, 4)), kernel_shape=[2, 2], strides=[2, 2])
    function = "Relu" if precision.endswith("16") else "Sigmoid"  # a stage's tables are of bytes
    y = m.dense(m.op("Flatten", m.op(function, x)), 36, 5)
    assert_exact(m.save(tmp_path / "model.onnx", y), quantize=precision)


def test_the_egraph_gives_a_pipeline_a_form_that_is_cheaper():
    """Its maximum of 36 taps becomes two of six. The transpositions around its ReLU cancel."""
    rng, graph = np.random.default_rng(0), cd.Graph()
    x = graph.conv(graph.input("x", (1, 8, 8, 2)), constant(graph, rng, (1, 1, 2, 3)))
    x = graph.transpose(
        graph.relu(graph.transpose(graph.requantize(x, 0.01), (0, 3, 1, 2))), (0, 2, 3, 1)
    )
    x = graph.apply("cd:pool", x, mode="max", size=(6, 6))
    graph.output("y", graph.conv(x, constant(graph, rng, (2, 2, 3, 2))))
    design = cd.explore(graph, style="dataflow", max={"macs": 8}).fastest()
    assert design.figures["host_macs"] == 0 and design.layers.kernel.tolist().count("pool") == 2
    assert design.verify(stream=True, simulator="amaranth").passed
    assert b"dataflow-stage" in design._file and b"maximum-in-two-passes" in design._file
    assert wrong_edit(design._mappings[0], design._target) is None
