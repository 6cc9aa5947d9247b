import numpy as np
import pytest

import codesign as cd
from tests.support.designs import assert_same, pick
from tests.support.tflite_models import ModelWriter, litert

ALL_BYTES = np.arange(-128, 128, dtype=np.int8)


def _random_model(rng, path):
    model = ModelWriter()
    x = model.input(
        (rng.integers(1, 4), rng.integers(1, 30)), "int8", 0.05, rng.integers(-128, 128)
    )
    for _ in range(3):
        rows, depth = model.shape(x)
        cols = rng.integers(1, 30)
        w_scale = rng.uniform(0.002, 0.004, pick(rng, [(), (cols,)])) / depth**0.5
        bias = rng.integers(-5000, 5000, cols) if rng.random() < 0.7 else None
        affine = rng.uniform(0.02, 0.08), rng.integers(-100, 100)
        activation = pick(rng, ["NONE", "RELU", "RELU6", "RELU_N1_TO_1"])
        x = model.fully_connected(
            x, rng.integers(-127, 128, (cols, depth)), w_scale, *affine, bias, activation
        )
        extra = pick(rng, ["RESHAPE", "TRANSPOSE", "ADD", "RELU", "RELU6"])
        if extra in ("RESHAPE", "TRANSPOSE"):
            second = model.constant((cols, rows) if extra == "RESHAPE" else (1, 0), "int32")
            x = model.operator(extra, [x, second], model.tensor((cols, rows), "int8", *affine))
            continue
        output = model.tensor((rows, cols), "int8", rng.uniform(0.03, 0.1), rng.integers(-50, 50))
        if extra == "ADD":
            other = model.constant(rng.integers(-128, 128, cols), "int8", 0.03, zero=7)
            x = model.operator("ADD", [x, other], output, "AddOptions", activation=activation)
        else:
            x = model.operator(extra, [x], output)
    return model.save(path, x)


@pytest.mark.parametrize("seed", range(30))
def test_random_models_agree_with_litert(tmp_path, seed):
    rng = np.random.default_rng(seed)
    workload = cd.load(path := _random_model(rng, tmp_path / "model.tflite"))
    [spec] = workload.inputs.values()
    samples = rng.integers(-128, 128, (20, *spec.shape), np.int8)
    assert_same(workload.evaluate(samples), litert(path, samples))


@pytest.mark.parametrize("divisor", [2, 4, 6, 10, 12, 14, 22, 98, 3, 0.4])
def test_fully_connected_rounds_ties_as_litert_does(tmp_path, divisor):
    model = ModelWriter()
    y = model.fully_connected(model.input((256, 1), "int8", 1.0), [[1], [3], [-7]], 1.0, divisor)
    path, samples = model.save(tmp_path / "ties.tflite", y), ALL_BYTES.reshape(1, 256, 1)
    assert_same(cd.load(path).evaluate(samples), litert(path, samples))


def test_a_float_model_runs_in_software(tmp_path, capsys):
    rng, model = np.random.default_rng(0), ModelWriter()
    constants = [model.constant(rng.normal(size=shape), "float32") for shape in ((5, 7), (5,))]
    inputs, output = [model.input((2, 7), "float32"), *constants], model.tensor((2, 5), "float32")
    model.operator("FULLY_CONNECTED", inputs, output, "FullyConnectedOptions", activation="RELU")
    path, samples = (
        model.save(tmp_path / "float.tflite", output),
        rng.normal(size=(3, 2, 7)).astype("f4"),
    )
    [design] = cd.explore(path)
    assert "no atom of the library" in capsys.readouterr().err
    for backend in ("numpy", "cuda-emulated"):
        np.testing.assert_allclose(design.run(samples, backend), litert(path, samples), atol=1e-5)


def test_the_anomaly_detector_agrees_with_its_recorded_outputs(shared_data):
    path = shared_data / "tflite" / "autoencoder.tflite"
    workload = cd.load(path)
    assert workload.macs == 264_192
    assert_same(
        workload.evaluate(np.load(path.with_suffix(".x.npy"))), np.load(path.with_suffix(".y.npy"))
    )


def test_all_unsupported_operators_are_named_with_their_positions(tmp_path):
    model = ModelWriter()
    x = model.input((4,), "float32")
    for name in ("SIN", "RELU", "COS", "SIN"):
        x = model.operator(name, [x], model.tensor((4,), "float32"))
    with pytest.raises(cd.InputError, match=r"(?s)odd\.tflite: unsupported.*SIN at 0, 3.*COS at 2"):
        cd.load(model.save(tmp_path / "odd.tflite", x))


def test_damage_gives_a_result_or_an_error_that_names_the_file(tmp_path):
    rng = np.random.default_rng(0)
    whole = _random_model(rng, path := tmp_path / "damaged.tflite").read_bytes()
    refusals = 0
    for trial in range(600):
        content = bytearray(whole[: rng.integers(len(whole))] if trial < 100 else whole)
        for _ in range(rng.integers(1, 4) * (trial >= 100)):
            content[rng.integers(len(content))] = rng.integers(256)
        path.write_bytes(content)
        try:
            cd.load(path)
        except cd.InputError as error:
            assert "damaged.tflite" in str(error)
            refusals += 1
    assert refusals > 200
