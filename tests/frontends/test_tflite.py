import json

import numpy as np
import pytest

import codesign as cd
from tests.support.designs import assert_same
from tests.support.tflite_models import ModelWriter, litert
from tests.support.tflite_networks import LAYERS, Network, random_network

ALL_BYTES = np.arange(-128, 128, dtype=np.int8)


def assert_agrees(path, rng, count=8):
    workload = cd.load(path)
    [spec] = workload.inputs.values()
    samples = rng.integers(-128, 128, (count, *spec.shape), np.int8)
    assert_same(workload.evaluate(samples), litert(path, samples))


@pytest.mark.parametrize("layer", LAYERS)
def test_each_layer_agrees_with_litert(tmp_path, layer):
    rng = np.random.default_rng(0)
    for _ in range(40):
        network = Network(rng)
        assert_agrees(
            network.save(tmp_path / "layer.tflite", getattr(network, layer)(network.x)), rng
        )


@pytest.mark.parametrize("scale", [2, 4, 8])
def test_convolution_rounds_ties_twice_as_litert_does(tmp_path, scale):
    model, shape = ModelWriter(), (1, 16, 16, 1)
    x, y = model.input(shape, "int8", 1.0), model.tensor(shape, "int8", scale)
    inputs = [x, model.constant([[[[1]]]], "int8", 1.0), model.constant([0], "int32", 1.0)]
    model.operator("CONV_2D", inputs, y, "Conv2DOptions", strideH=1, strideW=1)
    path, samples = model.save(tmp_path / "ties.tflite", y), ALL_BYTES.reshape(1, *shape)
    assert_same(cd.load(path).evaluate(samples), litert(path, samples))


def test_a_scale_that_fixed_point_cannot_match_gets_a_notice(tmp_path, capsys):
    """In float64, 49 x (1/98) is below a half, while 245 x (1/98) is exactly two and a half."""
    model = ModelWriter()
    cd.load(
        model.save(
            tmp_path / "odd.tflite",
            model.fully_connected(model.input((1, 1), "int8", 1.0), [[7]], 1.0, 98),
        )
    )
    assert "operator 0 (FULLY_CONNECTED): at this scale" in capsys.readouterr().err


@pytest.mark.parametrize("divisor", [2, 4, 6, 10, 12, 14, 22, 3, 0.4])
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
    design = cd.explore(path).smallest()
    assert "quantised to int8" in capsys.readouterr().err
    for backend in ("numpy", "cuda-emulated"):
        np.testing.assert_allclose(design.run(samples, backend), litert(path, samples), atol=1e-5)


@pytest.mark.parametrize("name", ["autoencoder", "resnet8", "dscnn", "mobilenet"])
def test_real_models_agree_with_their_recorded_outputs(shared_data, name):
    path = shared_data / "tflite" / f"{name}.tflite"
    workload = cd.load(path)
    assert (
        workload.macs
        == json.loads((shared_data / "expected.json").read_text())["macs"][f"tflite/{name}.tflite"]
    )
    assert_same(
        workload.evaluate(np.load(path.with_suffix(".x.npy"))), np.load(path.with_suffix(".y.npy"))
    )


def test_all_unsupported_operators_are_named_with_their_positions(tmp_path):
    model = ModelWriter()
    x = model.input((4,), "float32")
    for name in ("SIN", "RELU", "COS", "SIN", "FLOOR"):
        x = model.operator(name, [x], model.tensor((4,), "float32"))
    with pytest.raises(
        cd.InputError,
        match=r"(?s)odd\.tflite: unsupported.*SIN at 0, 3.*COS at 2.*FLOOR at 4",
    ):
        cd.load(model.save(tmp_path / "odd.tflite", x))


def test_damage_gives_a_result_or_an_error_that_names_the_file(tmp_path):
    rng = np.random.default_rng(0)
    whole = random_network(rng, path := tmp_path / "damaged.tflite", 12).read_bytes()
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
