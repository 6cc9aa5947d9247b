"""NaN and infinity in a model that is quantised: faults are named, and masks and pads work."""

import numpy as np
import pytest

import codesign as cd
from codesign.api.run import run_plan
from codesign.search.on_cpu import software_plan
from tests.support.onnx_models import Model, onnxruntime_outputs, relative_error
from tests.support.quantized import variant

VALUES = {"NaN": np.nan, "infinity": np.inf, "-infinity": -np.inf}


def normal(*shape):
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


def loaded(tmp_path, build, shape=(4, 8)):
    model = Model()
    return cd.load(model.save(tmp_path / "model.onnx", build(model, model.input("x", shape))))


def dense(m, x):
    return m.dense(x, 8, 8)


@pytest.mark.parametrize("name", VALUES)
def test_weights_that_are_not_finite_are_refused(tmp_path, name, caplog):
    (weights := normal(8, 5))[6, 2] = VALUES[name]
    workload = loaded(tmp_path, lambda m, x: m.op("MatMul", x, weights))
    assert f"model.onnx: the tensor 'c0' has {name} at [6, 2]" in caplog.text
    with pytest.raises(cd.InputError, match=rf"matmul0 cannot be .*'c0'.* {name} at \[6, 2\]"):
        variant(workload, "int8")
    assert variant(workload, "none").workload is workload


def test_a_nan_bias_is_refused(tmp_path):
    (bias := normal(5))[3] = np.nan
    workload = loaded(tmp_path, lambda m, x: m.op("Gemm", x, normal(8, 5), bias))
    with pytest.raises(cd.InputError, match=r"NaN at \[3\]"):
        variant(workload, "int8")


def test_a_nan_scale_is_named(tmp_path):
    with pytest.raises(cd.InputError, match="the scale 'c0' has NaN"):
        loaded(tmp_path, lambda m, x: m.op("QuantizeLinear", x, np.nan))


@pytest.mark.parametrize("name", VALUES)
def test_calibration_samples_that_are_not_finite_are_refused(tmp_path, name):
    (samples := normal(70, 4, 8))[68, 1, 5] = VALUES[name]
    np.save(path := tmp_path / "samples.npy", samples)
    message = rf"samples\.npy: sample 68 of the input 'x' has {name} at \[1, 5\]"
    with pytest.raises(cd.InputError, match=message):
        variant(loaded(tmp_path, dense), "int8", path)


def test_an_activation_that_is_not_finite_is_named_and_left_out_of_the_error(tmp_path, caplog):
    workload = loaded(tmp_path, lambda m, x: dense(m, m.op("Relu", m.op("Sqrt", x))))
    (samples := abs(normal(5, 4, 8)))[2, 1, 5] = -1
    error = variant(workload, "int8", samples).error
    assert "leaves out sample 2, in which" in caplog.text and "sqrt0" in caplog.text
    assert "gives NaN at [1, 5]" in caplog.text
    assert error["samples"] == 4 and error["relative_rms"] < 0.02
    assert variant(workload, "int8", -samples).error is None


def test_nan_given_to_a_quantised_model_gets_a_notice(tmp_path, caplog):
    workload = loaded(tmp_path, dense)
    (x := normal(4, 8))[3, 1] = np.nan
    run_plan(software_plan(workload), x, "numpy")
    assert "NaN" not in caplog.text
    run_plan(software_plan(variant(workload, "int8").workload), {"x": x}, "numpy")
    assert "the input 'x' has NaN at [3, 1]" in caplog.text


def attention(mask):
    def build(m, x):
        scores = m.op("MatMul", m.op("Mul", dense(m, x), 0.3), m.op("Transpose", x))
        return m.op("MatMul", m.op("Softmax", m.op("Add", scores, mask(m))), x)

    return build


def masked_logits(m, x):
    return m.op("Softmax", m.op("Gemm", x, normal(8, 4) / 3, [0, -np.inf, 0, 0]))


def padded_pool(m, x):
    image = m.op("Pad", m.op("Reshape", dense(m, x), [1, 1, 4, 8]), [0, 0, 1, 1] * 2, -np.inf)
    return dense(m, m.op("MaxPool", image, kernel_shape=[3, 3]))


def through_half(m, x):
    for _ in range(2):
        x = dense(m, m.op("Cast", m.op("Cast", x, to=10), to=1))
    return x


HARMLESS = {
    "causal mask": attention(lambda m: np.triu(np.full((4, 4), -np.inf), 1)),
    "row mask": attention(lambda m: np.array([0, 0, -np.inf, 0])),
    "masked logits": masked_logits,
    "padded pool": padded_pool,
    "open clip": lambda m, x: dense(m, m.op("Clip", dense(m, x), 0.0, np.inf)),
    "widest clip": lambda m, x: dense(m, m.op("Clip", dense(m, x), 0.0, np.finfo("f4").max)),
    "through float16": through_half,
}


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("case", HARMLESS)
def test_masks_pads_and_bounds_are_quantised_well(tmp_path, case, dtype, caplog):
    samples = normal(8, 4, 8)
    result, error, _ = variant(loaded(tmp_path, HARMLESS[case]), dtype, samples)
    wanted = onnxruntime_outputs(tmp_path / "model.onnx", {"x": samples})
    true_error = relative_error(result.evaluate(samples), wanted)
    assert true_error < 0.04 and error["relative_rms"] == pytest.approx(true_error, abs=1e-4)
    assert "infinity" not in caplog.text and "NaN" not in caplog.text


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_a_mask_may_be_among_the_calibration_samples(tmp_path, dtype):
    workload = loaded(tmp_path, attention(lambda m: m.input("mask", [4, 4])))
    mask = np.triu(np.full((8, 4, 4), -np.inf, np.float32), 1)
    result, *_ = variant(workload, dtype, samples := {"x": normal(8, 4, 8), "mask": mask})
    wanted = onnxruntime_outputs(tmp_path / "model.onnx", samples)
    assert relative_error(result.evaluate(samples), wanted) < 0.04


def test_casts_through_float16_add_no_operation_to_a_quantised_model(tmp_path):
    def kernels(build):
        result, *_ = variant(loaded(tmp_path, build), "int8")
        return [call.kernel.NAME for call in result.calls if not result.is_fixed(call)]

    assert kernels(through_half) == kernels(lambda m, x: dense(m, dense(m, x)))
