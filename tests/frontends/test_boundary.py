"""What the quantiser makes of resizes and concatenations, and how conversions are counted."""

import numpy as np
import pytest

import codesign as cd
from tests.support.designs import constant
from tests.support.onnx_models import Model, normal_inputs, onnxruntime_outputs, relative_error

ATOMS = "[[systolic]]\nrows = 8\ncols = 8\ntable = 1\n[[vector]]\nlanes = 4\nnormalize = 1\n"
ELEMENT_CYCLES, START_CYCLES = 4, 100


@pytest.fixture
def on_accelerator(tmp_path):
    """Explores a model, which must then take one launch and stay close to onnxruntime."""
    (atoms := tmp_path / "atoms.toml").write_text(f"{ATOMS}[scratchpad]\nweights = 32768")

    def explored(model, output, within=0.04):
        path = model.save(tmp_path / "model.onnx", output)
        inputs = normal_inputs(cd.load(path))
        design = cd.explore(path, atoms=atoms, calibrate=inputs).fastest()
        assert design.figures["host_cycles"] == START_CYCLES
        assert relative_error(design.run(inputs), onnxruntime_outputs(path, inputs)) < within
        return design

    return explored


def conv(model, x, channels, filters, taps=1, **attributes):
    w = model.weights(filters, channels, taps, taps, terms=channels * taps**2)
    return model.op("Conv", x, w, **attributes)


@pytest.mark.parametrize(
    ("size", "sizes", "mode", "coordinates"),
    [
        ((5, 7), (10, 14), "linear", "half_pixel"),
        ((40, 3), (83, 9), "linear", "align_corners"),
        ((4, 70), (3, 31), "linear", "asymmetric"),
        ((6, 6), (15, 12), "cubic", "half_pixel"),
        ((5, 7), (15, 10), "nearest", "asymmetric"),
    ],
)
def test_a_resize_runs_on_the_accelerator(on_accelerator, size, sizes, mode, coordinates):
    model = Model(np.random.default_rng(0))
    x = conv(model, model.input("x", (1, 3, *size)), 3, 8)
    how = {"mode": mode, "coordinate_transformation_mode": coordinates}
    x = model.op("Resize", x, "", "", model.constant(np.array([1, 8, *sizes])), **how)
    on_accelerator(model, conv(model, x, 8, 4, 3))


@pytest.mark.parametrize(("taps", "pads"), [(2, 0), (3, 1), (4, 1)])
def test_a_transposed_convolution_takes_its_norm_and_needs_no_pass(on_accelerator, taps, pads):
    model = Model(np.random.default_rng(0))
    w = model.weights(4, 8, taps, taps, terms=8)
    x = model.op(
        "ConvTranspose", model.input("x", (1, 4, 9, 9)), w, strides=[2, 2], pads=[pads] * 4
    )
    statistics = (model.constant(model.rng.uniform(0.5, 1, 8).astype("float32")) for _ in range(4))
    x = model.op("Relu", model.op("BatchNormalization", x, *statistics))
    design = on_accelerator(model, conv(model, x, 8, 4, 3))
    assert "vector0" not in set(design.layers.unit)


def test_the_parts_of_a_concatenation_need_no_pass_of_their_own(on_accelerator):
    model = Model(np.random.default_rng(0))
    parts = [model.op("Tanh", conv(model, model.input("x", (1, 3, 12, 12)), 3, 8))]
    for _ in range(2):
        parts.append(model.op("Relu", conv(model, parts[-1], 8, 8, 3, pads=[1] * 4)))
    design = on_accelerator(model, conv(model, model.op("Concat", *parts, axis=1), 24, 4))
    assert "vector0" not in set(design.layers.unit)


def test_an_input_is_padded_cut_and_joined_as_integers(on_accelerator):
    """YOLOv5 begins so."""
    model = Model(np.random.default_rng(0))
    x = model.op(
        "Pad", model.input("x", (1, 3, 14, 14)), model.constant(np.array([0, 0, 1, 1] * 2))
    )
    bounds = ([start, (16, 16), (2, 3), (2, 2)] for start in np.ndindex(2, 2))
    parts = [model.op("Slice", x, *(model.constant(np.array(b)) for b in own)) for own in bounds]
    design = on_accelerator(model, conv(model, model.op("Concat", *parts, axis=1), 12, 8, 3))
    assert design.layers.kernel.tolist().count("encode_input") == 1


def test_squeeze_excite_runs_on_the_accelerator_for_a_batch(on_accelerator):
    model = Model(np.random.default_rng(0))
    x = conv(model, model.input("x", (2, 3, 12, 12)), 3, 16)
    gates = model.op("Sigmoid", conv(model, model.op("GlobalAveragePool", x), 16, 16))
    on_accelerator(model, conv(model, model.op("Mul", x, gates), 16, 4))


def test_a_softmax_of_many_classes_runs_on_the_accelerator(on_accelerator):
    model = Model(np.random.default_rng(0))
    on_accelerator(model, model.op("Softmax", model.dense(model.input("x", (1, 16)), 16, 200)))


def test_a_change_of_layout_at_the_boundary_counts_as_conversion(on_accelerator):
    model = Model(np.random.default_rng(0))
    design = on_accelerator(model, conv(model, model.input("x", (1, 3, 10, 10)), 3, 5))
    # The input is transposed as it is encoded. The output is transposed, and then decoded.
    assert design.figures["convert_cycles"] == (300 + 2 * 500) * ELEMENT_CYCLES
    assert design.layers.cycles.sum() == design.figures["latency_cycles"]


def test_a_model_that_comes_quantised_has_its_conversions_counted_alike(libraries):
    rng, graph = np.random.default_rng(0), cd.Graph()
    coded = {"scale": 0.1, "zero_point": 0}
    x = graph.apply("cd:quantize", graph.input("x", (20, 30), "float32"), dtype="int8", **coded)
    x = graph.requantize(x @ constant(graph, rng, (30, 40)), 0.001)
    inner = graph.apply(
        "cd:quantize", graph.apply("cd:dequantize", x, **coded), dtype="int8", **coded
    )
    graph.output("y", graph.apply("cd:dequantize", inner, **coded))
    for design in cd.explore(graph, atoms=libraries.one):
        assert design.figures["convert_cycles"] == (20 * 30 + 20 * 40) * ELEMENT_CYCLES
        assert design.figures["host_cycles"] >= 2 * 20 * 40 * ELEMENT_CYCLES


def test_a_detectors_scores_do_not_coarsen_what_its_boxes_are_made_of(tmp_path):
    """YOLOv5 ends so: one sigmoid gives both, and the boxes are in pixels."""
    model = Model(np.random.default_rng(0))
    shares = model.op("Sigmoid", model.dense(model.input("x", (50, 16)), 16, 6))
    sizes, scores = model.op("Split", shares, np.array([2, 4]), axis=1, results=2)
    boxes = model.op("Mul", model.op("Mul", sizes, sizes), model.rng.uniform(300, 600, (50, 2)))
    path = model.save(tmp_path / "model.onnx", model.op("Concat", boxes, scores, axis=1))
    inputs = normal_inputs(cd.load(path))
    got = cd.explore(path, calibrate=inputs, max={"macs": 4}).fastest().run(inputs)
    assert relative_error(got[..., :2], onnxruntime_outputs(path, inputs)[..., :2]) < 0.03


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("by_channel", [False, True])
def test_an_input_is_normalised_on_the_accelerator(on_accelerator, dtype, by_channel):
    model = Model(np.random.default_rng(0))
    x = model.op("Div", model.op("Cast", model.input("x", (1, 3, 12, 12), dtype), to=1), 255.0)
    if by_channel:
        mean, deviation = (model.rng.uniform(0.002, 0.005, (3, 1, 1)) for _ in range(2))
        x = model.op("Div", model.op("Sub", x, mean), deviation)
    on_accelerator(model, conv(model, x, 3, 8, 3))


def test_a_difference_and_a_parametric_relu_run_on_the_accelerator(on_accelerator):
    model = Model(np.random.default_rng(0))
    x = model.input("x", (1, 3, 12, 12))
    x = model.op("Sub", conv(model, x, 3, 8), conv(model, x, 3, 8))
    on_accelerator(model, conv(model, model.op("PRelu", x, model.weights(8, 1, 1)), 8, 4))


def test_a_quantised_model_is_cut_and_normalised_as_integers(on_accelerator):
    """onnxruntime's quantiser leaves an input's slices and a lone batch norm in floats."""
    model = Model(np.random.default_rng(0))

    def rounded(x, step):
        coding = model.constant(step), model.constant(np.int8(0))
        return model.op("DequantizeLinear", model.op("QuantizeLinear", x, *coding), *coding)

    def layer(x, channels, filters):
        w = model.rng.integers(-127, 128, (filters, channels, 1, 1), np.int8)
        return rounded(model.op("Conv", x, model.op("DequantizeLinear", w, 0.003)), 0.03)

    x = model.input("x", (1, 3, 16, 16))
    bounds = ([start, (16, 16), (2, 3), (2, 2)] for start in np.ndindex(2, 2))
    parts = [rounded(model.op("Slice", x, *map(np.array, own)), 0.03) for own in bounds]
    x = layer(rounded(model.op("Concat", *parts, axis=1), 0.03), 12, 8)
    statistics = (model.rng.uniform(0.5, 1, 8) for _ in range(4))
    x = rounded(model.op("Relu", model.op("BatchNormalization", x, *statistics)), 0.03)
    design = on_accelerator(model, layer(x, 8, 4), within=0.01)
    assert design.figures["convert_cycles"] == (3 * 16 * 16 + 2 * 4 * 8 * 8) * ELEMENT_CYCLES
