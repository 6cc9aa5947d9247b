"""The ONNX reader against onnxruntime, and against the onnx package's own node tests."""

import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import codesign as cd
from codesign.ir.kernels.arithmetic import Matmul
from codesign.ir.kernels.windows import Conv
from tests.support.onnx_models import (
    USUAL,
    Model,
    encoder,
    normal_inputs,
    onnxruntime_outputs,
    random_network,
    relative_error,
)


def error_against_onnxruntime(path, **options):
    workload = cd.load(path, **options)
    inputs = normal_inputs(workload)
    return relative_error(workload.evaluate(inputs), onnxruntime_outputs(path, inputs))


def kernels(workload):
    return [call.kernel.NAME for call in workload.calls if not workload.is_fixed(call)]


@pytest.mark.parametrize("seed", range(25))
def test_random_float_networks_give_onnxruntimes_values(seed, tmp_path):
    path = random_network(np.random.default_rng(seed), tmp_path / "network.onnx")
    assert error_against_onnxruntime(path) < 1e-5


@pytest.mark.parametrize("spelt_out", [False, True])
def test_a_transformer_is_the_same_however_it_is_spelt(spelt_out, tmp_path):
    path = encoder(tmp_path / "encoder.onnx", spelt_out)
    assert error_against_onnxruntime(path) < 1e-5
    assert kernels(cd.load(path)).count("cd:normalize") == 2


class Reader(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self.samples = iter(samples)

    def get_next(self):
        return next(({"x": sample} for sample in self.samples), None)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("seed", range(12))
def test_onnxruntimes_quantised_models_become_integer_graphs(seed, form, tmp_path):
    source = random_network(np.random.default_rng(seed), tmp_path / "float.onnx", USUAL)
    types = quantization.QuantType
    quantization.quantize_static(
        source,
        path := tmp_path / "quantised.onnx",
        Reader(normal_inputs(cd.load(source), 8)["x"]),
        quant_format=quantization.QuantFormat[form],
        activation_type=types.QInt8 if seed % 3 == 0 else types.QUInt8,
        weight_type=types.QUInt8 if seed % 3 == 1 else types.QInt8,
        per_channel=seed % 2 == 0,
    )
    workload = cd.load(path)
    products = [call for call in workload.calls if isinstance(call.kernel, Conv | Matmul)]
    # Each of this form's channels has a zero point of its own, which no byte array takes.
    wide = {"int16"} if seed % 3 == 1 and seed % 2 == 0 else set()
    assert products and {s.dtype for c in products for s in c.specs} <= {"int8", "uint8", *wide}
    inputs = normal_inputs(workload)
    got, wanted = workload.evaluate(inputs), onnxruntime_outputs(path, inputs)
    assert relative_error(got, wanted) < 0.002


@pytest.mark.parametrize(("step", "within"), [(0.03, 0.0301), (0.00713, 1e-6)])
def test_a_padded_mean_is_rounded_once_and_differs_only_on_ties(step, within, tmp_path):
    model = Model()

    def on_grid(x, step):
        integers = model.op("QuantizeLinear", x, step, np.int8(3))
        return model.op("DequantizeLinear", integers, step, np.int8(3))

    x = on_grid(model.input("x", [2, 3, 5, 4]), 0.03)
    mean = model.op("AveragePool", x, kernel_shape=[3, 3], pads=[1, 1, 1, 1])
    inputs = normal_inputs(
        workload := cd.load(model.save(tmp_path / "a.onnx", on_grid(mean, step)))
    )
    wanted = onnxruntime_outputs(tmp_path / "a.onnx", inputs)
    assert abs(workload.evaluate(inputs) - wanted).max() < within


def test_batch_normalisation_is_folded_into_its_layer(tmp_path):
    model = Model()
    x = model.op("Conv", model.input("x", [1, 3, 9]), model.weights(4, 3, 2))
    statistics = (model.weights(4, terms=99, centre=1) for _ in range(4))
    path = model.save(tmp_path / "folded.onnx", model.op("BatchNormalization", x, *statistics))
    assert error_against_onnxruntime(path) < 1e-5
    assert "cd:multiply" not in kernels(cd.load(path))


def test_several_inputs_and_outputs_keep_their_names(tmp_path):
    model = Model()
    product = model.op(
        "Einsum", model.input("a/0", [2, 3]), model.input("b:0", [4, 3]), equation="ij,kj"
    )
    path = model.save(tmp_path / "two.onnx", *model.op("Split", product, [1, 3], axis=1, results=2))
    inputs = normal_inputs(workload := cd.load(path))
    got, wanted = workload.evaluate(inputs), onnxruntime_outputs(path, inputs)
    assert list(inputs) == ["a/0", "b:0"] and list(got) == list(wanted)
    assert max(relative_error(got[name], wanted[name]) for name in wanted) < 1e-5


def dense(path, shape=("batch", 8), **options):
    model = Model()
    return model.save(path, model.dense(model.input("x", shape), 8, 40), **options)


def test_a_symbolic_batch_is_one_and_other_symbols_must_be_given(tmp_path, caplog):
    path = dense(tmp_path / "dense.onnx", ["batch", "length", 8])
    assert cd.load(path, dims={"length": 5}).inputs["x"].shape == (1, 5, 8)
    assert "'batch' is taken as 1" in caplog.text
    assert error_against_onnxruntime(path, dims={"length": 5, "batch": 2}) < 1e-5
    with pytest.raises(cd.InputError, match="give --dim length=N"):
        cd.load(path)
    with pytest.raises(cd.InputError, match=r"'lenght'.*'length'"):
        cd.load(path, dims={"lenght": 5})


EXTERNAL = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}


def test_external_data_is_read_and_absent_weights_are_made_up_when_needed(tmp_path, caplog):
    path = dense(tmp_path / "dense.onnx", **EXTERNAL)
    assert error_against_onnxruntime(path) < 1e-5
    (tmp_path / "weights.bin").unlink()
    first, second = cd.load(path), cd.load(path)
    assert "synthetic weights" in caplog.text and not first.constants
    inputs = normal_inputs(first)
    assert first.evaluate(inputs).std() > 0.1
    np.testing.assert_array_equal(first.evaluate(inputs), second.evaluate(inputs))


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_is_never_read_from_outside_the_folder(way, tmp_path):
    model = onnx.load(dense(tmp_path / "dense.onnx", **EXTERNAL), load_external_data=False)
    (folder := tmp_path / "inner").mkdir()
    (folder / "link").symlink_to(data := tmp_path / "weights.bin")
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = {"parent": "../weights.bin", "absolute": str(data)}.get(
            way, way
        )
    (path := folder / "dense.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(cd.InputError, match="outside the model's folder"):
        cd.load(path)


def test_unsupported_operators_are_all_named_at_once(tmp_path):
    model = Model()
    x = model.op("Det", model.op("Relu", model.op("Hardmax", model.input("x", [3, 3]))))
    with pytest.raises(cd.InputError, match=r"(?s)odd.onnx.*'Hardmax' at 0.*'Det' at 2"):
        cd.load(model.save(tmp_path / "odd.onnx", x))


def test_shapes_that_disagree_name_the_node(tmp_path):
    with pytest.raises(cd.InputError, match=r"dense.onnx: node 0 \(MatMul 'matmul0'\).*7"):
        cd.load(dense(tmp_path / "dense.onnx", [2, 7]))


@pytest.mark.slow
def test_no_node_test_is_wrong_and_the_published_table_is_current():
    report = runpy.run_path(str(Path(__file__).parents[2] / "reports" / "onnx_nodes.py"))
    rows = list(report["results"]())
    assert [row for row in rows if row["result"] == "wrong"] == []
    assert report["PAGE"].read_text().endswith(report["table"](rows))


def test_external_data_is_never_written_over(tmp_path, ask):
    path = dense(tmp_path / "dense.onnx", **EXTERNAL | {"location": "weights.npy"})
    before = (data := tmp_path / "weights.npy").read_bytes()
    assert "weights.npy: it is an input" in ask("run", path, "--outputs", data, status=2)
    assert data.read_bytes() == before
