"""Each way in which the quantiser does better than one range for each tensor, from its peak."""

import numpy as np
import pytest

import codesign as cd
from codesign.frontends.quantize.calibrated import Quantiser, floats_to_quantize
from codesign.frontends.quantize.mixed import PROBE, Ladder
from codesign.frontends.quantize.sensitivity import Sensitivity
from codesign.ir.kernels.coding import BestSteps
from codesign.ir.samples import Samples
from codesign.ir.statistics import CLIP, Observed
from tests.support.onnx_models import (
    Model,
    normal_inputs,
    onnxruntime_outputs,
    random_network,
    relative_error,
)
from tests.support.quantized import variant


def results(path, precision, seen=None, unseen=None):
    """Return the quantised model's results and the float one's, on samples that are new to it."""
    workload = cd.load(path)
    seen, unseen = seen or normal_inputs(workload, 16), unseen or normal_inputs(workload, 8, seed=1)
    got = variant(workload, precision, seen).workload.evaluate(unseen)
    return got, onnxruntime_outputs(path, unseen)


def squared_error(values, step, low, high):
    return np.sum((np.rint(values / step).clip(low, high) * step - values) ** 2)


@pytest.mark.parametrize("seed", range(4))
def test_the_range_has_about_the_least_error_of_any(seed):
    values = np.random.default_rng(seed).laplace(size=(4, 100, 500)).astype(np.float32)
    seen, peak = Observed(), abs(values).max()
    for part in values:
        seen.add(part[None])
    errors = [squared_error(values, r / 127, -127, 127) for r in np.linspace(peak / 2, peak, 30)]
    assert squared_error(values, seen.take(CLIP) / 127, -127, 127) < 1.05 * min(errors)
    assert seen.take(CLIP) < peak


@pytest.mark.parametrize("bits", [2, 3, 4, 6])
def test_the_step_of_narrow_weights_has_about_the_least_error_of_any(bits):
    weights = np.random.default_rng(bits).normal(size=(300, 1)).astype(np.float32)
    ends, [step] = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1), BestSteps(bits).evaluate(weights)
    least = min(squared_error(weights, each, *ends) for each in np.geomspace(0.01, 3, 400))
    assert squared_error(weights, step, *ends) < 1.1 * least


@pytest.mark.parametrize("seed", range(6))
def test_random_networks_get_closer_with_each_wider_precision(seed, tmp_path):
    path = random_network(np.random.default_rng(seed), tmp_path / "network.onnx")
    samples, names = normal_inputs(cd.load(path), 16), ("w2a8", "w4a8", "w8a16", "int16")
    errors = [relative_error(*results(path, name, samples, samples)) for name in names]
    assert errors == sorted(errors, reverse=True) and errors[1] < 0.3 and errors[2] < 0.02


def test_scores_survive_in_one_output_with_boxes(tmp_path):
    m = Model()
    x = m.input("x", [50, 8])
    boxes, scores = m.op("Mul", m.dense(x, 8, 4), 300.0), m.op("Sigmoid", m.dense(x, 8, 3))
    joined = m.op("Transpose", m.op("Concat", boxes, scores, axis=1))
    got, wanted = results(m.save(tmp_path / "head.onnx", joined), "int8")
    assert relative_error(got[:, 4:], wanted[:, 4:]) < 0.02


def test_small_columns_of_one_product_survive_beside_large_ones(tmp_path):
    m, sizes = Model(), np.array([500, 400, 1, 1])
    y = m.op("MatMul", m.input("x", [50, 8]), m.rng.normal(size=(8, 4)) * sizes)
    got, wanted = results(m.save(tmp_path / "columns.onnx", y), "int8")
    assert relative_error(got[..., 2:], wanted[..., 2:]) < 0.05


def test_a_huge_channel_does_not_take_the_bits_of_the_others(tmp_path):
    m, sizes = Model(), np.array([100, *[1] * 15])
    x = m.op("Relu", m.op("MatMul", m.input("x", [50, 8]), m.rng.normal(size=(8, 16)) * sizes))
    y = m.op("MatMul", x, m.rng.normal(size=(16, 4)) / sizes[:, None])
    assert relative_error(*results(m.save(tmp_path / "huge.onnx", y), "int8")) < 0.08


def test_the_bias_takes_back_what_coarse_weights_shift(tmp_path):
    m = Model()
    path = m.save(tmp_path / "offset.onnx", m.dense(m.input("x", [20, 64]), 64, 8))
    seen, unseen = ({"x": 5 + x} for x in m.rng.normal(size=(2, 8, 20, 64)).astype(np.float32))
    assert relative_error(*results(path, "w3a8", seen, unseen)) < 0.07


@pytest.mark.parametrize(("precision", "within"), [("int8", 0.04), ("w8a16", 0.015)])
@pytest.mark.parametrize("size", [1e-7, 1e-5, 1e-3, 1, 1e3])
def test_a_layer_norm_is_right_on_either_side_of_its_epsilon(tmp_path, size, precision, within):
    m = Model()
    x = m.op("MatMul", m.input("x", [6, 16]), m.rng.normal(0, size, (16, 48)))
    y = m.op("LayerNormalization", x, np.ones(48), epsilon=1e-5)
    path = m.save(tmp_path / "norm.onnx", m.op("MatMul", y, m.weights(48, 8)))
    assert relative_error(*results(path, precision)) < within


def test_an_embedding_is_looked_up_in_integers_and_spans_rows_that_were_not_seen(tmp_path):
    m = Model()
    table = np.random.default_rng(0).normal(size=(40, 16)) * np.linspace(1, 4, 40)[:, None]
    x = m.op("Add", m.op("Gather", table, m.input("ids", [6], "int64")), m.weights(6, 16))
    path = m.save(tmp_path / "words.onnx", m.dense(x, 16, 4))
    seen, unseen = {"ids": np.arange(12).reshape(2, 6)}, {"ids": np.arange(12, 24).reshape(2, 6)}
    workload = variant(cd.load(path), "w8a16", seen).workload
    varying = [call for call in workload.calls if not workload.is_fixed(call)]
    assert all(spec.dtype != "float32" for call in varying for spec in call.specs[:1])
    assert relative_error(*results(path, "w8a16", seen, unseen)) < 0.02


def test_each_output_has_its_error_and_a_destroyed_one_a_notice(tmp_path, caplog):
    m = Model()
    y = m.dense(m.input("x", [4, 8]), 8, 8)
    nearly_equal = m.op("Sub", y, m.op("MatMul", y, np.eye(8) * 1.001))
    workload = cd.load(m.save(tmp_path / "two.onnx", y, nearly_equal))
    errors = variant(workload, "int8").error["outputs"]
    assert errors[y] < 0.05 and errors[nearly_equal] > 0.5
    assert (
        f"destroys the output {nearly_equal!r}" in caplog.text
        and caplog.text.count("destroys") == 1
    )


def test_the_ladder_predicts_the_errors_that_its_rungs_have(tmp_path):
    workload = cd.load(random_network(np.random.default_rng(3), path := tmp_path / "model.onnx"))
    samples = Samples.of(inputs := normal_inputs(workload, 16), workload.inputs)
    quantiser = Quantiser(floats := floats_to_quantize(workload), samples)
    quantiser.observe(floats.workload.graph.tensors.keys() - floats.fixed)
    sites = Sensitivity(quantiser, forms := quantiser.forms(PROBE), factors=True)
    ladder = Ladder(forms, sites.measured(list(samples), 1e12))
    for rung in map(ladder.within, np.geomspace(*ladder.errors, 5)):
        got = quantiser.workload(quantiser.forms(rung.precision)).evaluate(inputs)
        assert 0.5 < relative_error(got, onnxruntime_outputs(path, inputs)) / rung.error < 2
