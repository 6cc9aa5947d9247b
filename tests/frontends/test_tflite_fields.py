"""Fields of the TFLite schema that have two places, or that change what a model means."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import codesign as cd
from tests.support.designs import assert_same
from tests.support.tflite_models import ModelWriter, litert

LAYERS = {
    "CONV_2D": ((4, 1, 1, 4), 0, "Conv2DOptions"),
    "DEPTHWISE_CONV_2D": ((1, 1, 1, 4), 3, "DepthwiseConv2DOptions"),
    "FULLY_CONNECTED": ((4, 4), 0, "FullyConnectedOptions"),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


def assert_agrees(path):
    workload = cd.load(path)
    [spec] = workload.inputs.values()
    samples = np.random.default_rng(0).integers(-99, 99, (3, *spec.shape)).astype(spec.dtype)
    assert_same(workload.evaluate(samples), litert(path, samples))


def layer(name, scales=4, zero=0, **options):
    """A model of one int8 layer, whose weights are tensor 1, and its output."""
    model, rng, (shape, axis, table) = ModelWriter(), np.random.default_rng(0), LAYERS[name]
    x = model.input(sides := (1, 2, 2, 4) if len(shape) == 4 else (3, 4), "int8", 0.05, 3)
    steps = np.linspace(0.01, 0.02, scales)
    w = model.constant(rng.integers(-99, 99, shape), "int8", steps, zero=zero, axis=axis)
    inputs = [x, w, model.constant(rng.integers(-900, 900, 4), "int32", steps * 0.05)]
    options = {"strideH": 1, "strideW": 1, "depthMultiplier": 1} | options
    return model, model.operator(name, inputs, model.tensor(sides, "int8", 0.1), table, **options)


@pytest.mark.parametrize("emptied", ["builtinCode", "deprecatedBuiltinCode"])
def test_an_operator_code_may_be_in_either_field(path, emptied):
    model = ModelWriter()
    x = model.input((1, 4), "float32")
    y = model.operator("MUL", [x, x], model.tensor((1, 4), "float32"), "MulOptions")
    setattr(model.model.operatorCodes[0], emptied, 0)
    assert_agrees(model.save(path, y))


def test_another_operators_options_are_not_read(path):
    model = ModelWriter()
    x = model.input((1, 9), "float32")
    y = model.operator(
        "ADD", [x, x], model.tensor((1, 9), "float32"), "MulOptions", activation="RELU"
    )
    assert_agrees(model.save(path, y))


@pytest.mark.parametrize("scales", [1, 4])
@pytest.mark.parametrize("name", LAYERS)
def test_a_zero_point_of_weights_gives_litert_values_or_is_refused(path, name, scales):
    model, y = layer(name, scales, zero=7)
    model.save(path, y)
    if (name, scales) == ("FULLY_CONNECTED", 1):
        assert_agrees(path)
    else:
        with pytest.raises(cd.InputError, match="weights 't1' have the zero point 7"):
            cd.load(path)


@pytest.mark.parametrize("name", LAYERS)
def test_a_bias_zero_point_and_type_are_ignored_as_litert_ignores_them(path, name, caplog):
    model, y = layer(name, quantizedBiasType=schema.TensorType.INT64)
    model.graph.tensors[2].quantization.zeroPoint[:] = 5
    assert_agrees(model.save(path, y))
    assert "zero point of its bias 't2' is ignored" in caplog.text


@pytest.mark.parametrize(
    ("record", "fields", "message"),
    [
        ("tensor", {"sparsity": schema.SparsityParametersT()}, "'t1' is stored in a sparse"),
        ("tensor", {"externalBuffer": 1}, "'t1' has its data in an external file"),
        ("bias", {"isVariable": True}, "'t2' is a variable"),
        ("scales", {"quantizedDimension": 1}, "scales along axis 1, but .* axis 0"),
        ("scales", {"scale": [1, np.nan, 1, 1]}, r"scales of 't1' have NaN at \[1\]"),
        ("scales", {"detailsType": 1, "details": schema.CustomQuantizationT()}, "has custom"),
        ("options", {"weightsFormat": 1}, "shuffled weights"),
        ("options", {"quantSpec": [1]}, "quant_spec"),
    ],
)
def test_a_field_that_changes_the_meaning_is_refused(path, record, fields, message):
    model, y = layer("FULLY_CONNECTED")
    [_, w, bias, _], [operator] = model.graph.tensors, model.graph.operators
    records = {"tensor": w, "bias": bias, "scales": w.quantization}
    vars(records.get(record, operator.builtinOptions)).update(fields)
    with pytest.raises(cd.InputError, match=f"model.tflite: operator 0 .*{message}"):
        cd.load(model.save(path, y))


def test_further_subgraphs_get_a_notice(path, caplog):
    model, y = layer("CONV_2D")
    model.model.subgraphs.append(model.graph)
    assert_agrees(model.save(path, y))
    assert "2 subgraphs" in caplog.text


def test_data_after_the_flatbuffer_is_read(path):
    model, y = layer("CONV_2D")
    buffer = model.model.buffers[1]
    data, buffer.data, buffer.offset, buffer.size = buffer.data.tobytes(), None, 4096, 16
    path.write_bytes(model.save(path, y).read_bytes().ljust(4096, b"\0") + data)
    assert_agrees(path)


@pytest.mark.parametrize(
    ("name", "operand", "table", "options", "shape"),
    [
        ("RESHAPE", [-1, 2], None, {}, (3, 2)),
        ("RESHAPE", None, "ReshapeOptions", {"newShape": [3, -1]}, (3, 2)),
        ("RESHAPE", [3, 2], "ReshapeOptions", {"newShape": [6]}, (3, 2)),
        ("SQUEEZE", None, "SqueezeOptions", {"squeezeDims": [-2]}, (2, 3)),
        ("EXPAND_DIMS", -1, None, {}, (2, 1, 3, 1)),
        ("MEAN", [1], "ReducerOptions", {"keepDims": False}, (2, 3)),
    ],
)
def test_a_declared_shape_is_held_to_the_options(
    path, caplog, name, operand, table, options, shape
):
    def saved(declared, *, is_read):
        model = ModelWriter()
        inputs = [model.input((2, 1, 3), "float32")]
        inputs += [] if operand is None else [model.constant(operand, "int32")]
        y = model.operator(name, inputs, model.tensor(declared, "float32"), table, **options)
        z = model.operator("RELU", [y], model.tensor(declared, "float32")) if is_read else y
        return model.save(path, z)

    assert_agrees(saved(shape, is_read=True))
    assert not caplog.text
    cd.load(saved((1, 6), is_read=False))
    assert f"options give the shape {shape}" in caplog.text
    with pytest.raises(cd.InputError, match=r"but the model says \(1, 6\)"):
        cd.load(saved((1, 6), is_read=True))


@pytest.mark.parametrize("value", [-np.inf, np.finfo(np.float32).min])
def test_a_pad_may_be_as_low_as_floats_go(path, value):
    model = ModelWriter()
    inputs = [model.input((3,), "float32"), model.constant([[1, 2]], "int32")]
    y = model.operator(
        "PADV2", [*inputs, model.constant(value, "float32")], model.tensor((6,), "float32")
    )
    assert_agrees(model.save(path, y))


def test_nan_weights_are_named_and_not_quantised(path, caplog):
    model, weights = ModelWriter(), np.ones((5, 7))
    weights[4, 2] = np.nan
    inputs = [model.input((2, 7), "float32"), model.constant(weights, "float32"), -1]
    y = model.operator("FULLY_CONNECTED", inputs, model.tensor((2, 5), "float32"))
    with pytest.raises(cd.InputError, match=r"model\.tflite: .* constant 't1'.* has NaN"):
        cd.explore(model.save(path, y))
    assert "'t1' has NaN at [4, 2]" in caplog.text
