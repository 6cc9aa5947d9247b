"""QONNX models and ONNX's int4, against the qonnx executor and onnxruntime."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import codesign as cd
from codesign.frontends.quantize.fitting import Stairs, fitted
from codesign.ir.fixed_point import rescale
from codesign.ir.kernels.arithmetic import FineBias
from codesign.ir.widths import precision_summary
from tests.support.onnx_models import Model, normal_inputs, onnxruntime_outputs
from tests.support.qonnx_models import ROUNDINGS, Quantised, qonnx_outputs, random_qonnx


def assert_as_qonnx(path, samples):
    np.testing.assert_allclose(
        cd.load(path).evaluate(samples), qonnx_outputs(path, samples), atol=1e-5, rtol=1e-5
    )


def products(workload):
    return [call for call in workload.calls if call.kernel.macs(*call.specs)]


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 80))]
)
def test_random_networks_are_integers_with_the_executors_results(seed, tmp_path):
    path = random_qonnx(np.random.default_rng(seed), tmp_path / "network.onnx")
    workload = cd.load(path)
    assert_as_qonnx(path, normal_inputs(workload, 3)["x"])
    assert all(spec.dtype != "float32" for call in products(workload) for spec in call.specs)


QUARTERS = (np.arange(-40, 40, dtype=np.float32) / 8).reshape(1, 1, 80)  # of a step of 0.5


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize(
    ("bits", "zero", "signed", "narrow"),
    [(4, 0, 1, 1), (3, 2, 0, 0), (1, 0, 1, 0), (20, 0.5, 1, 0)],
)
def test_quant_rounds_and_clamps_as_the_executor(tmp_path, rounding, bits, zero, signed, narrow):
    m = Quantised()
    y = m.quant(m.input("x", [1, 80]), 0.5, bits, zero, signed, narrow, rounding)
    assert_as_qonnx(m.save(tmp_path / "quant.onnx", y), QUARTERS)


@pytest.mark.parametrize("rounding", ["FLOOR", "ROUND", "CEIL"])
@pytest.mark.parametrize("version", [1, 2])
def test_a_truncated_mean(tmp_path, version, rounding):
    m = Quantised(version=version)
    x = m.quant(m.input("x", [1, 3, 4, 4]), 0.25, 4, signed=0)
    sums = m.op("Mul", m.op("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2]), 4.0)
    results = [4.0] if version == 1 else [1.0, 4.0]
    y = m.own("Trunc", sums, 0.25, 0.0, 6.0, *results, rounding_mode=rounding)
    samples = np.random.default_rng(0).uniform(0, 4, (6, 1, 3, 4, 4)).astype(np.float32)
    assert_as_qonnx(m.save(tmp_path / "trunc.onnx", y), samples)


def perceptron(m, w_bits, x_bits):
    x = m.quant(m.input("x", [1, 80]), 1.0, x_bits, narrow=1)
    return m.op("MatMul", x, m.quant(m.weights(80, 4), 2 / 2**w_bits, w_bits, narrow=1))


@pytest.mark.parametrize("domain", ["finn.custom_op.general", "onnx.brevitas"])
def test_each_exporters_domain_is_read(tmp_path, domain):
    models = {"usual": Quantised(), "other": Quantised(domain=domain)}
    usual, other = (
        m.save(tmp_path / f"{name}.onnx", perceptron(m, 3, 3)) for name, m in models.items()
    )
    np.testing.assert_allclose(cd.load(other).evaluate(QUARTERS), qonnx_outputs(usual, QUARTERS))


@pytest.mark.parametrize(("w_bits", "x_bits"), [(1, 1), (2, 2), (3, 5), (6, 8)])
def test_products_have_the_widths_of_the_model(tmp_path, w_bits, x_bits):
    path = (m := Quantised()).save(tmp_path / "model.onnx", perceptron(m, w_bits, x_bits))
    assert precision_summary(cd.load(path)) == f"w{w_bits}a{x_bits}"


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"bits": 2.5}, "bit width must be one whole number"),
        ({"scale": 0}, "a scale is not positive"),
        ({"rounding": "NEAREST"}, "rounding_mode"),
    ],
)
def test_a_wrong_quantiser_is_named(tmp_path, changed, message):
    m = Quantised()
    y = m.quant(m.input("x", [1, 8]), **{"scale": 1, "bits": 4} | changed)
    with pytest.raises(cd.InputError, match=rf"(?s)wrong\.onnx.*quant0.*{message}"):
        cd.load(m.save(tmp_path / "wrong.onnx", y))


@pytest.mark.parametrize("kind", [TensorProto.INT4, TensorProto.UINT4])
def test_int4_weights_are_narrow_integers(tmp_path, kind):
    m, least = Model(opset=21), -8 if kind == TensorProto.INT4 else 0
    values = m.rng.integers(least, least + 16, 80 * 5).tolist()
    m.constants.append(helper.make_tensor("w", kind, [80, 5], values))
    m.constants.append(helper.make_tensor("zero", kind, [], [least + 8]))
    x = m.op("QuantizeLinear", m.input("x", [1, 80]), 0.125, np.int8(0))
    x, w = (
        m.op("DequantizeLinear", x, 0.125, np.int8(0)),
        m.op("DequantizeLinear", "w", 0.5, "zero"),
    )
    workload = cd.load(path := m.save(tmp_path / "int4.onnx", m.op("MatMul", x, w)))
    assert precision_summary(workload) == "w4a8"
    np.testing.assert_allclose(
        workload.evaluate(QUARTERS), onnxruntime_outputs(path, {"x": QUARTERS})
    )


@pytest.mark.parametrize("seed", range(10))
def test_a_fitted_requantiser_has_the_thresholds_at_every_sum(seed):
    rng, sums, levels = np.random.default_rng(seed), np.arange(-300, 301)[:, None], np.arange(1, 8)
    thresholds = np.ceil(rng.uniform(-200, 50, 6) + rng.uniform(0.5, 60, 6) * levels[:, None])
    thresholds, ends = thresholds.clip(-300, 301).astype(int), np.full((2, 6), [[-300], [300]])
    found = fitted(Stairs(levels, thresholds, *ends), exactly=True)
    biased = FineBias().evaluate(sums, found.bias)[0] if found.is_fine else sums + found.bias
    got = rescale(biased, found.multiplier, found.shift, "even").clip(0, 7)
    np.testing.assert_array_equal(got, (sums[:, None] >= thresholds).sum(axis=1))


def test_uneven_thresholds_have_no_requantiser():
    stairs = Stairs(np.arange(1, 4), np.array([[0], [5], [40]]), np.array([-99]), np.array([99]))
    assert fitted(stairs, exactly=False) is None


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_the_fastest_design_has_the_executors_results_in_rtl(seed, tmp_path):
    path = random_qonnx(np.random.default_rng(seed), tmp_path / "network.onnx")
    # Left free, the search may keep a small last layer on the host, where the RTL goes untested.
    design = cd.explore(path, max={"macs": 16, "host_macs": 0}).fastest()
    samples = normal_inputs(cd.load(path), 2)["x"]
    result = design.verify(samples)
    assert result.passed and design.figures["host_macs"] == 0
    np.testing.assert_allclose(result.outputs, qonnx_outputs(path, samples), atol=1e-5, rtol=1e-5)
