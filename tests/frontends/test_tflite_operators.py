"""Each TFLite operator in each of its types, against LiteRT and TFLite Micro."""

import math
import re
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import codesign as cd
from codesign.frontends.tflite import OPERATORS
from codesign.ir.samples import random_array
from tests.support.designs import assert_same, pick
from tests.support.tflite_checks import (
    assert_results,
    check_against_litert,
    drawn,
    explored,
    inputs_of,
    uses_host,
)
from tests.support.tflite_models import ModelWriter, litert_tensors, micro_outputs
from tests.support.tflite_operators import Case

EVERY = [(name, dtype) for name, translation in OPERATORS.items() for dtype in translation.types]
LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
REAL_FILES = ["conv_int16", "mnist_lstm", "mobilenet_uint8", "mobilenetv2_sub", "rnnoise"]
LARGE_FILES = ["deeplab_uint8", "face_full_range", "presence_new_opcodes"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_agrees_with_litert(path, name):
    for dtype in OPERATORS[name].types:
        check_against_litert(name, dtype, range(40 if name == "RESIZE_BILINEAR" else 8), path)


@pytest.mark.parametrize(
    ("name", "dtype", "rounding"),
    [
        *product(["CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"], ["int8", "uint8"], ["litert"]),
        *product(["FULLY_CONNECTED"], ["int8", "uint8"], ["litert"]),
        *product(["FULLY_CONNECTED", "CONV_2D", "BATCH_MATMUL"], ["int8"], ["micro"]),
        ("BATCH_MATMUL", "int8", "litert"),
    ],
)
def test_a_products_scale_has_every_bit(path, name, dtype, rounding):
    """Sums near 2**27 count up through the point at which the result goes from 100 to 101."""
    rng, terms, sweep = np.random.default_rng(0), 9000, np.arange(128)
    for _ in range(6):
        model, (x_scale, w_scale) = ModelWriter(), np.float32(rng.uniform(0.01, 0.02, 2))
        x, w = np.full((128, terms), 127, dtype), np.full((1, terms), 127)
        x[:, 0], w[0, 0], middle = sweep, 1, (terms - 1) * 127**2 + 64
        scale, bias = middle * float(x_scale) * float(w_scale) / 100.5, [0]
        options = {"strideH": 1, "strideW": 1, "adjY": True}
        if name == "DEPTHWISE_CONV_2D":
            x, w, bias, options["depthMultiplier"] = x[:, :1], w[:, :1], [middle - 64], 1
        if "CONV" in name:
            x, w = x[None, None], w[None, None]
        inputs = [model.input(x.shape, dtype, x_scale), model.constant(w, dtype, w_scale)]
        inputs += [model.constant(bias, "int32", x_scale * w_scale)] * (name != "BATCH_MATMUL")
        y = model.tensor((*x.shape[:-1], 1), dtype, scale)
        if name == "TRANSPOSE_CONV":
            inputs = [model.constant(model.shape(y), "int32"), *inputs[1::-1]]
        [table] = (
            kind
            for kind in vars(schema.BuiltinOptions)
            if kind.upper() == f"{name.replace('_', '')}OPTIONS"
        )
        model.save(path, model.operator(name, inputs, y, table, **options))
        if rounding == "micro":
            pytest.importorskip("tflite_micro")
        wanted = (
            micro_outputs(path, [x])[0] if rounding == "micro" else litert_tensors(path, [x])(y)
        )
        assert set(wanted.ravel()) == {100, 101}
        assert_same(cd.load(path, rounding=rounding).evaluate(x), wanted)


@pytest.mark.parametrize("rounding", ["litert", "micro"])
def test_a_long_lstm_does_not_drift(path, monkeypatch, rounding):
    """The last bit of one of its scales shows only over many cells."""
    monkeypatch.setattr(Case, "any_shape", lambda *_: (40, 300, 16))
    for seed in range(6):
        own, wanted = drawn(LSTM, "int8", seed, path)
        if rounding == "micro":
            pytest.importorskip("tflite_micro")
            if own.graph.operators[0].inputs[1] < 0:
                continue  # it needs an input gate
            wanted = micro_outputs(path, own.arrays)
        assert_results(cd.load(path, rounding=rounding).evaluate(inputs_of(own)), wanted)


def test_the_manuals_table_has_every_operator_with_its_types():
    page = (Path(__file__).parents[2] / "docs/tflite.md").read_text()
    rows = [line.split("|")[1:3] for line in page.split("| On atoms |")[1].splitlines()[2:-2]]
    listed = {
        (n, t)
        for names, types in rows
        for n in re.findall(r"\w+", names)
        for t in re.findall(r"\w+", types)
    }
    assert listed == set(EVERY)


@pytest.mark.parametrize(
    "name",
    ["FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "LOGISTIC", "TANH", "SOFTMAX", "ADD", LSTM],
)
def test_the_rounding_micro_agrees_with_tflite_micro(path, name):
    pytest.importorskip("tflite_micro")
    differs = False
    for dtype in {"int8", "int16"}.intersection(OPERATORS[name].types):
        for seed in range(25):
            own, usual = drawn(name, dtype, seed, path)
            if name == LSTM and own.graph.operators[0].inputs[1] < 0:
                continue  # it needs an input gate
            wanted = micro_outputs(path, own.arrays)
            assert_results(cd.load(path, rounding="micro").evaluate(inputs_of(own)), wanted)
            differs |= not np.array_equal(wanted, usual)
    assert differs or name in ("CONV_2D", "DEPTHWISE_CONV_2D", "SOFTMAX")


def test_the_anomaly_detector_gives_tflite_micros_outputs(shared_data, ask, tmp_path):
    pytest.importorskip("tflite_micro")
    model, outputs = shared_data / "tflite/autoencoder.tflite", tmp_path / "y.npy"
    inputs = model.with_suffix(".x.npy")
    wanted = np.stack([micro_outputs(model, [x])[0] for x in np.load(inputs)])
    ask("run", model, "--rounding", "micro", "--inputs", inputs, "--outputs", outputs)
    assert_same(np.load(outputs), wanted)
    design = cd.explore(model, rounding="micro", max={"macs": 4}).fastest()
    assert_same(design.run(np.load(inputs), "numpy"), wanted)
    assert 0.1 < np.mean(wanted != np.load(model.with_suffix(".y.npy"))) < 0.4


def test_a_rounding_is_refused_where_it_would_change_nothing():
    with pytest.raises(cd.InputError, match=r"only for reading a \.tflite"):
        cd.explore("example:vecmat32", rounding="micro")
    with pytest.raises(cd.InputError, match="unknown rounding 'mikro'"):
        cd.load("model.tflite", rounding="mikro")


@pytest.mark.parametrize(
    "name",
    ["SUB", "MINIMUM", "PRELU", "TRANSPOSE_CONV", "BATCH_MATMUL", "REDUCE_MIN", "MIRROR_PAD"],
)
def test_an_operator_of_bytes_leaves_nothing_to_the_host(tmp_path, name):
    design, inputs, wanted = explored(name, "int8", 4, tmp_path)
    assert design.figures["accel_cycles"] and not uses_host(design)
    assert_results(design.run(inputs, "numpy"), wanted)


@pytest.mark.parametrize("factor", [2, 16])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_bilinear_upsample_runs_on_the_accelerator(path, factor, dtype):
    model, rng = ModelWriter(), np.random.default_rng(0)
    inputs = [
        model.input((1, 5, 4, 8), dtype, 0.1),
        model.constant([5 * factor, 4 * factor], "int32"),
    ]
    y = model.tensor((), dtype, 0.1)
    model.operator("RESIZE_BILINEAR", inputs, y, "ResizeBilinearOptions", halfPixelCenters=True)
    design = cd.explore(model.save(path, y), max={"macs": 16}).fastest()
    x = random_array(rng, cd.load(path).inputs["t0"])
    assert "host" not in set(design.layers.unit)
    assert_same(design.run(x, "numpy"), litert_tensors(path, [x])(y))


@pytest.mark.slow
@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_gives_litert_values_in_c_and_in_rtl(tmp_path, verilator, name):
    for dtype in OPERATORS[name].types:
        design, inputs, wanted = explored(name, dtype, 1, tmp_path)
        assert_results(design.run(inputs, "cpu"), wanted)
        if design.figures["accel_cycles"]:
            result = design.verify(inputs)
            assert result.passed
            assert_results(result.outputs, wanted)


@pytest.mark.parametrize(
    "name", [*REAL_FILES, *(pytest.param(name, marks=pytest.mark.slow) for name in LARGE_FILES)]
)
def test_every_tensor_of_a_real_file_agrees_with_litert(shared_data, path, name):
    """Each operator's results are made outputs, since a last softmax would hide an error."""
    source, model = shared_data / "readers" / f"{name}.tflite", ModelWriter()
    model.model = schema.ModelT.InitFromPackedBuf(source.read_bytes(), 0)
    model.graph = model.model.subgraphs[0]
    made = [int(index) for operator in model.graph.operators for index in operator.outputs]
    workload, rng = cd.load(model.save(path, *made)), np.random.default_rng(0)
    inputs = {name: random_array(rng, spec) for name, spec in workload.inputs.items()}
    tensor = litert_tensors(source, list(inputs.values()))
    got = workload.named_outputs(workload.trace(inputs))
    for ours, index in zip(got.values(), made, strict=True):
        tolerance = 1e-3 * abs(ours).max() if ours.dtype.kind == "f" else 0
        np.testing.assert_allclose(ours, tensor(index), 0, tolerance, strict=True)


def test_int8_weights_beside_floats_are_read_as_floats(path, caplog):
    model, rng = ModelWriter(), np.random.default_rng(0)
    weights, scales = rng.integers(-127, 128, (5, 7)), rng.uniform(0.01, 0.02, 5)
    inputs = [model.input((2, 7), "float32"), model.constant(weights, "int8", scales), -1]
    y = model.operator("FULLY_CONNECTED", inputs, model.tensor((2, 5), "float32"))
    x = rng.normal(size=(2, 7)).astype("float32")
    got = cd.load(model.save(path, y)).evaluate(x)
    np.testing.assert_allclose(got, x @ weights.T * scales, 1e-5, 1e-5)
    np.testing.assert_allclose(got, litert_tensors(path, [x])(y), 0, 0.05)
    assert "read as floats" in caplog.text


@pytest.mark.parametrize("name", ["CONV_2D", "DEPTHWISE_CONV_2D"])
@pytest.mark.parametrize("padding", [0, 1])
def test_blocks_round_a_convolution_are_its_dilation(path, name, padding):
    """With padding of its own it is no dilation, and the blocks stay."""
    own = Case(np.random.default_rng(0), "RELU", "int8")
    own.graph.operators, own.graph.inputs, own.arrays = [], [], []
    grid, block, result = own.grid(), own.numbers([2, 3]), own.grid()
    inputs = [own.given((2, 9, 10, 4), grid), block, own.numbers([[2, 3], [3, 5]])]
    x = own.apply(inputs, grid=grid, name="SPACE_TO_BATCH_ND")
    shape, axis = ((5, 3, 3, 4), 0) if name == "CONV_2D" else ((1, 3, 3, 4), 3)
    table = "Conv2DOptions" if name == "CONV_2D" else "DepthwiseConv2DOptions"
    options = {"padding": padding, "strideH": 1, "strideW": 1, "depthMultiplier": 1}
    x = own.apply([x, *own.weights(shape, axis, grid[0], 20)], table, result, name=name, **options)
    y = own.apply([x, block, own.numbers([[0, 1], [0, 2]])], grid=result, name="BATCH_TO_SPACE_ND")
    workload = cd.load(own.save(path, y))
    assert_same(workload.evaluate(*own.arrays), litert_tensors(path, own.arrays)(y))
    assert any(call.kernel.NAME == "cd:transpose" for call in workload.calls) == (not padding)


def test_free_sizes_get_a_notice_and_can_be_set(path, caplog):
    """The flattening takes its shape from the tensor, as Keras writes it."""
    model = ModelWriter()
    x = model.input((1, 1, 1, 3), "float32")
    model.graph.tensors[x].shapeSignature = [-1, -1, -1, 3]
    options = {"strideH": 2, "strideW": 2, "filterHeight": 2, "filterWidth": 2}
    pooled = model.operator(
        "MAX_POOL_2D", [x], model.tensor((1, 1, 1, 3), "float32"), "Pool2DOptions", **options
    )
    sizes = model.operator(
        "SHAPE", [pooled], model.tensor((4,), "int32"), "ShapeOptions", outType=2
    )
    bounds = [model.constant([n], "int32") for n in (0, 1, 1)]
    batch = model.operator(
        "STRIDED_SLICE",
        [sizes, *bounds],
        model.tensor((), "int32"),
        "StridedSliceOptions",
        shrinkAxisMask=1,
    )
    shape = model.operator(
        "PACK",
        [batch, model.constant(-1, "int32")],
        model.tensor((2,), "int32"),
        "PackOptions",
        valuesCount=2,
    )
    y = model.operator("RESHAPE", [pooled, shape], model.tensor((1, 3), "float32"))
    assert cd.load(model.save(path, y), dims={"t0:0": 2}).outputs[f"t{y}"].shape == (2, 3)
    assert "taken as --dim t0:1=1 --dim t0:2=1" in caplog.text
    images = np.random.default_rng(0).normal(size=(2, 5, 8, 3)).astype("float32")
    workload = cd.load(path, dims={"t0:0": 2, "t0:1": 5, "t0:2": 8})
    assert_same(workload.evaluate(images), litert_tensors(path, [images])(y))
    with pytest.raises(cd.InputError, match="unknown dim 't0:3'"):
        cd.load(path, dims={"t0:3": 4})


def test_unrolling_has_a_limit(path):
    own = Case(np.random.default_rng(0), LSTM, "float32")
    own.graph.tensors[own.graph.inputs[0]].shape[:2] = 3000, 3000
    with pytest.raises(cd.InputError, match=r"operator 0 .* limit of 2,048 unrolled steps"):
        cd.load(own.save(path, *own.outputs))


def damaged(rng, own):
    """Change one option, size, type, constant or operand to something that a file could hold."""
    numbers = [0, -1, 1, 2, 3, 7, 100, -100]
    tensor, operator = pick(rng, own.graph.tensors), pick(rng, own.graph.operators)
    kind = pick(rng, ["option", "size", "rank", "type", "data", "scale", "operand", "count"])
    if kind == "option" and operator.builtinOptions:
        fields = vars(operator.builtinOptions)
        own_fields = [name for name, value in fields.items() if isinstance(value, int)]
        name, number = pick(rng, own_fields or [""]), pick(rng, numbers)
        fields[name] = bool(number % 2) if isinstance(fields.get(name), bool) else number
    elif kind == "size" and tensor.shape:
        tensor.shape[rng.integers(len(tensor.shape))] = pick(rng, [*numbers, 2**31 - 1])
    elif kind == "rank":
        tensor.shape = pick(rng, [[], [1, *tensor.shape], tensor.shape[1:]])
    elif kind == "type":
        tensor.type = int(rng.integers(19))
    elif kind == "data" and tensor.buffer and tensor.type == schema.TensorType.INT32:
        values = own.model.buffers[tensor.buffer].data.view(np.int32).copy()
        values[rng.integers(len(values))] = pick(rng, [*numbers, 2**31 - 1, -(2**31)])
        own.model.buffers[tensor.buffer].data = values.view(np.uint8)
    elif kind == "scale" and tensor.quantization:
        tensor.quantization.scale[0] = pick(rng, [0, 1e-38, 1e-9, 1e9, 3e38])
    elif kind == "operand":
        operator.inputs[rng.integers(len(operator.inputs))] = int(
            rng.integers(-1, len(own.graph.tensors))
        )
    elif kind == "count":
        operator.inputs = operator.inputs[:-1] or [0]


@pytest.mark.parametrize("trials", [1500, pytest.param(30_000, marks=pytest.mark.slow)])
def test_a_damaged_operator_gives_a_result_or_an_error_that_names_the_file(path, trials):
    refusals = 0
    for trial in range(trials):
        rng = np.random.default_rng(trial)
        own = Case(rng, *EVERY[trial % len(EVERY)], small=True)
        for _ in range(own.between(1, 3)):
            damaged(rng, own)
        try:
            workload = cd.load(own.save(path, *own.outputs))
        except cd.InputError as error:
            assert "model.tflite" in str(error)
            refusals += 1
            continue
        if all(math.prod(t.range.shape) < 2**20 for t in workload.graph.tensors.values()):
            workload.evaluate()
    assert trials / 5 < refusals < trials
