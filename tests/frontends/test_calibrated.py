"""Float workloads in integers: close to onnxruntime's floats, and whole on the hardware."""

import numpy as np
import pytest

import codesign as cd
from codesign.ir.statistics import Observed
from tests.support.designs import assert_same
from tests.support.onnx_models import (
    Model,
    encoder,
    normal_inputs,
    onnxruntime_outputs,
    random_network,
    relative_error,
)
from tests.support.quantized import variant

WITHIN = {"int8": 0.06, "int16": 0.001}


def calibrated(path, dtype, inputs):
    return variant(cd.load(path), dtype, inputs).workload


def explored(path, atoms, **options):
    (library := path.with_name("atoms.toml")).write_text(atoms)
    return cd.explore(path, atoms=library, **options)


@pytest.mark.parametrize("dtype", WITHIN)
@pytest.mark.parametrize("seed", range(15))
def test_random_networks_stay_close_with_every_product_in_integers(seed, dtype, tmp_path):
    path = random_network(np.random.default_rng(seed), tmp_path / "network.onnx")
    inputs = normal_inputs(cd.load(path), 8)
    workload = calibrated(path, dtype, inputs)
    varying = (call for call in workload.calls if not workload.is_fixed(call))
    products = [call for call in varying if call.kernel.macs(*call.specs)]
    assert {spec.dtype for call in products for spec in call.specs} == {dtype}
    error = relative_error(workload.evaluate(inputs), onnxruntime_outputs(path, inputs))
    assert 0 < error < WITHIN[dtype]


def test_each_channel_has_a_scale_of_its_own(tmp_path):
    model, sizes = Model(), np.array([1e-3, 1, 1e3])
    x = model.op("MatMul", model.input("x", [4, 20]), model.rng.normal(size=(20, 3)) * sizes)
    path = model.save(tmp_path / "uneven.onnx", model.op("Div", x, sizes))
    inputs = normal_inputs(cd.load(path))
    got = calibrated(path, "int8", inputs).evaluate(inputs)
    assert relative_error(got, onnxruntime_outputs(path, inputs)) < 0.03


def test_a_padding_mask_costs_no_precision(tmp_path):
    model = Model()
    scores = model.dense(model.input("x", [8, 16]), 16, 12)
    shares = model.op("Softmax", model.op("Add", scores, model.input("mask", [12])))
    path = model.save(tmp_path / "masked.onnx", model.dense(shares, 12, 4))
    inputs = normal_inputs(cd.load(path))
    inputs["mask"][:] = np.where(np.arange(12) < 9, 0, np.finfo(np.float32).min)
    got = calibrated(path, "int8", inputs).evaluate(inputs)
    assert relative_error(got, onnxruntime_outputs(path, inputs)) < 0.05


ROWS = "[[systolic]]\nrows = 4\ncols = 4\n[[vector]]\nlanes = 2\nnormalize = [0, 1]"


@pytest.mark.parametrize("spelt_out", [False, True])
def test_a_whole_transformer_layer_goes_to_hardware_where_that_pays(spelt_out, tmp_path):
    path = encoder(tmp_path / "encoder.onnx", spelt_out)
    inputs = normal_inputs(cd.load(path), 8)
    front = explored(path, ROWS, calibrate=inputs)
    design = front.fastest()
    assert {"normalize=1" in atoms for atoms in front.table.atoms if "vector" in atoms} == {0, 1}
    assert set(design.layers.query("unit == 'host'").cycles) <= {0}
    error = relative_error(design.run(inputs, "numpy"), onnxruntime_outputs(path, inputs))
    assert error < 0.05
    assert front.summary["quantization_error"]["relative_rms"] == pytest.approx(error, rel=0.01)


def test_the_three_projections_merge_where_that_fills_the_array(tmp_path):
    path = encoder(tmp_path / "encoder.onnx", sequence=64, hidden=8)
    layers = explored(path, "[[systolic]]\nrows = 8\ncols = 24\nlanes = 8").fastest().layers
    assert 3 * 64 * 8 * 8 in set(layers[layers.rewrites.str.contains("merge")].macs)


@pytest.mark.parametrize("dtype", [pytest.param("int8", marks=pytest.mark.slow), "int16"])
def test_a_saved_front_keeps_its_calibration_and_verifies_in_floats(dtype, icarus, tmp_path):
    path = random_network(np.random.default_rng(1), tmp_path / "network.onnx")
    inputs, bits = normal_inputs(cd.load(path)), dtype.removeprefix("int")
    atoms = f"[[systolic]]\nrows = 2\ncols = 2\nbits = {bits}"
    front = explored(path, atoms, quantize=dtype, calibrate=inputs)
    front.save(tmp_path / "front")
    wanted = onnxruntime_outputs(path, inputs)
    path.unlink()
    design = cd.load_front(tmp_path / "front").fastest()
    result = design.verify(inputs, simulator="icarus")
    assert result.passed and result.simulated_cycles > 0
    assert relative_error(cd.load_front(tmp_path / "front").smallest().run(inputs), wanted) < 1e-5
    assert_same(result.outputs, front.fastest().run(inputs, "numpy"))
    assert relative_error(result.outputs, wanted) < WITHIN[dtype]


def test_without_samples_nothing_is_calibrated_until_values_are_needed(
    monkeypatch, caplog, tmp_path
):
    calls, add = [], Observed.add
    monkeypatch.setattr(Observed, "add", lambda *given: calls.append(1) or add(*given))
    (atoms := tmp_path / "atoms.toml").write_text(ROWS)
    sizes = {"layers": 1, "hidden": 64, "sequence": 4}
    cd.explore("example:bert-base", atoms=atoms, dims=sizes).save(tmp_path / "front")
    assert not calls and "seeded random samples" in caplog.text
    workload = cd.load("example:bert-base", dims=sizes)
    inputs = {"embeddings": np.random.default_rng(0).uniform(-1, 1, (1, 4, 64)).astype("float32")}
    got = cd.load_front(tmp_path / "front").fastest().run(inputs, "numpy")
    assert calls and relative_error(got, workload.evaluate(inputs)) < 0.1


def test_bert_base_has_the_published_amount_of_work():
    projections, attention = 12 * 768 * 768 * 128, 2 * 128 * 128 * 768
    assert cd.load("example:bert-base").macs == 12 * (projections + attention)


def test_none_keeps_the_floats_on_the_host(tmp_path):
    path = encoder(tmp_path / "encoder.onnx")
    [design] = explored(path, ROWS, quantize="none")
    inputs = normal_inputs(cd.load(path))
    assert relative_error(design.run(inputs, "numpy"), onnxruntime_outputs(path, inputs)) < 1e-5
