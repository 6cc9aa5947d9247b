"""ONNX's recurrent operators, local functions, bfloat16, and operators from plugins."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import codesign as cd
from tests.support.designs import pick
from tests.support.onnx_models import Model, normal_inputs, onnxruntime_outputs, relative_error

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def recurrent(rng, name, steps=None):
    """Return a model of one layer with some of the options, its outputs, and values for it."""
    model, gates, way = Model(rng), GATES[name], pick(rng, ["forward", "reverse", "bidirectional"])
    count, (times, batch, width, cells) = (
        1 + (way == "bidirectional"),
        rng.integers(1, 6, 4).tolist(),
    )
    x, steps = model.input("x", (steps or times, batch, width)), steps or times

    def maybe(make, *arguments):
        return make(*arguments) if rng.random() < 0.6 else ""

    operands = [x, *(model.weights(count, gates * cells, n, terms=2) for n in (width, cells))]
    operands += [maybe(model.weights, count, 2 * gates * cells)]
    operands += [maybe(model.constant, rng.integers(1, steps + 1, batch, np.int32))]
    operands += [
        maybe(model.input, part, (count, batch, cells)) for part in "hc"[: 1 + (name == "LSTM")]
    ]
    operands += [maybe(model.weights, count, 3 * cells)] if name == "LSTM" else []
    options = {"GRU": {"linear_before_reset": 1}, "LSTM": {"input_forget": 1}}.get(name, {})
    names = ["HardSigmoid", "Relu", "Tanh"][: {"RNN": 1, "GRU": 2, "LSTM": 3}[name]] * count
    numbers = {"activation_alpha": [0.3] * count, "activation_beta": [0.4] * count}
    extras = [options, {"clip": 0.8}, {"activations": names, **numbers}]
    chosen = {key: value for each in extras if rng.random() < 0.4 for key, value in each.items()}
    outputs = model.op(
        name, *operands, results=2 + (name == "LSTM"), hidden_size=cells, direction=way, **chosen
    )
    return model, outputs


@pytest.mark.parametrize("name", GATES)
def test_a_recurrent_layer_agrees_with_onnxruntime(path, name):
    for seed in range(30):
        model, outputs = recurrent(np.random.default_rng(seed), name)
        workload = cd.load(model.save(path, *outputs))
        inputs = normal_inputs(workload, 2)
        got, wanted = workload.evaluate(inputs), onnxruntime_outputs(path, inputs)
        for output in outputs:
            np.testing.assert_allclose(got[output], wanted[output], 1e-4, 1e-5, strict=True)


@pytest.mark.parametrize("name", GATES)
def test_a_recurrent_layer_is_quantised_and_runs_on_the_accelerator(path, name):
    model, gates = Model(), GATES[name]
    weights = (model.weights(1, gates * 32, size, terms=size) for size in (24, 32))
    y = model.op(
        name,
        model.input("x", (6, 4, 24)),
        *weights,
        model.weights(1, gates * 64, terms=9),
        hidden_size=32,
    )
    inputs = normal_inputs(cd.load(model.save(path, y)))
    design = cd.explore(path, calibrate=inputs, max={"macs": 16}).fastest()
    assert design.figures["host_cycles"] == 100
    assert relative_error(design.run(inputs, "numpy"), onnxruntime_outputs(path, inputs)) < 0.05


@pytest.mark.parametrize(
    "name",
    [
        "Sigmoid",
        "Tanh",
        "Relu",
        "Softplus",
        "Softsign",
        "LeakyRelu",
        "Elu",
        "ThresholdedRelu",
        "HardSigmoid",
        "Affine",
        "ScaledTanh",
    ],
)
def test_each_activation_agrees_with_onnxruntime(path, name):
    model = Model()
    weights = (model.weights(1, 4, size, terms=size) for size in (3, 4))
    numbers = {"activation_alpha": [0.3], "activation_beta": [0.7]}
    x = model.input("x", (5, 2, 3))
    y = model.op("RNN", x, *weights, hidden_size=4, activations=[name], **numbers)
    workload = cd.load(model.save(path, y))
    inputs = normal_inputs(workload)
    wanted = onnxruntime_outputs(path, inputs)
    np.testing.assert_allclose(workload.evaluate(inputs), wanted, 1e-4, 1e-5)


def test_the_steps_of_a_sequence_do_not_multiply_the_searchs_choices(path):
    model = Model()
    weights = (model.weights(1, 16, size, terms=size) for size in (3, 4))
    model.save(path, model.op("LSTM", model.input("x", (3, 1, 3)), *weights, hidden_size=4))
    assert cd.explore(path, max={"macs": 4}).summary["front_proved"]


def test_unrolling_has_a_limit(path):
    model, outputs = recurrent(np.random.default_rng(0), "GRU", steps=10**6)
    with pytest.raises(cd.InputError, match=r"node 0 \(GRU.* limit of 2,048 unrolled steps"):
        cd.load(model.save(path, *outputs))


def with_functions(path, bodies, defaults=None, opset=None, **attributes):
    """Save a model that calls `f0`. Each body is a list of nodes from `a` to `b`.

    `defaults` has the default slopes of some functions, by their numbers.
    """
    model = Model()
    y = model.op("f0", model.input("x", (3, 4)), domain="local", **attributes)
    proto = model.proto(y)
    proto.opset_import.append(helper.make_opsetid("local", 1))
    for number, nodes in enumerate(bodies):
        function = helper.make_function(
            "local", f"f{number}", ["a"], ["b"], nodes, proto.opset_import
        )
        if number in (defaults or {}):
            function.attribute_proto.append(helper.make_attribute("slope", defaults[number]))
        else:
            function.attribute.append("slope")
        function.opset_import[0].version = opset or function.opset_import[0].version
        proto.functions.append(function)
    onnx.save(proto, path)
    return path


def call(number, x="a", y="b", **attributes):
    return helper.make_node(f"f{number}", [x], [y], domain="local", **attributes)


def passing_on(name):
    return helper.make_attribute_ref(name, onnx.AttributeProto.FLOAT, ref_attr_name="slope")


def test_local_functions_are_expanded_with_their_attributes(path):
    leaky, first = helper.make_node("LeakyRelu", ["a"], ["b"]), call(1, "a", "t")
    leaky.attribute.append(passing_on("alpha"))
    first.attribute.append(passing_on("slope"))
    workload = cd.load(
        with_functions(path, [[first, call(1, "t", slope=0.5)], [leaky]], slope=0.25)
    )
    inputs = normal_inputs(workload)
    np.testing.assert_allclose(workload.evaluate(inputs), onnxruntime_outputs(path, inputs))


@pytest.mark.parametrize(
    ("defaults", "given", "slope"),
    [
        ({}, {}, 0.01),
        ({1: 0.5}, {}, 0.5),
        ({0: 0.25, 1: 0.5}, {}, 0.25),
        ({0: 0.25, 1: 0.5}, {"slope": 0.75}, 0.75),
    ],
)
def test_an_attribute_that_is_left_out_takes_the_outermost_default(path, defaults, given, slope):
    leaky, inner = helper.make_node("LeakyRelu", ["a"], ["b"]), call(1)
    leaky.attribute.append(passing_on("alpha"))
    inner.attribute.append(passing_on("slope"))
    workload = cd.load(with_functions(path, [[inner], [leaky]], defaults, **given))
    np.testing.assert_allclose(workload.evaluate(np.full((3, 4), -1, np.float32)), -slope)


def test_a_function_may_have_another_opset_unless_its_operators_changed(path):
    relu, softmax = ([[helper.make_node(name, ["a"], ["b"])]] for name in ("Relu", "Softmax"))
    x = np.arange(-6, 6, dtype=np.float32).reshape(3, 4)
    workload = cd.load(with_functions(path, relu, opset=14))
    assert np.array_equal(workload.evaluate(x), np.maximum(x, 0))
    with pytest.raises(cd.InputError, match=r"'f0' is of opset 11 .* 'Softmax' changed"):
        cd.load(with_functions(path, softmax, opset=11))


@pytest.mark.parametrize(
    ("bodies", "message"),
    [
        ([[call(1)], [call(0)]], "calls itself"),
        ([[call(n + 1, y="t"), call(n + 1, "t")] for n in range(30)], "limit of 200,000 nodes"),
        ([[call(n + 1)] for n in range(40)], "limit of 32 deep"),
    ],
)
def test_functions_without_bound_are_refused(path, bodies, message):
    with pytest.raises(cd.InputError, match=rf"model\.onnx: .*{message}"):
        cd.load(with_functions(path, bodies))


@pytest.mark.parametrize("raw", [False, True])
def test_bfloat16_is_read_as_floats(path, caplog, raw):
    model, weights = Model(), np.array([[1.5, -2], [0.25, 2.0**100]], np.float32)
    stored = (weights.view(np.uint32) >> 16).astype("<u2").tobytes() if raw else weights.ravel()
    model.constants.append(helper.make_tensor("w", TensorProto.BFLOAT16, (2, 2), stored, raw=raw))
    x = model.op("Cast", model.input("x", (1, 2)), to=TensorProto.BFLOAT16)
    workload = cd.load(model.save(path, model.op("Cast", model.op("MatMul", x, "w"), to=1)))
    assert workload.evaluate(np.float32([[2, 4]])).tolist() == [[4, 2.0**102]]
    assert "bfloat16 is read as float32" in caplog.text


def test_a_custom_operator_is_refused_with_a_plugin_that_supplies_it(path, plugins):
    model = Model()
    inputs, attributes = [model.input("x", (2, 3))] * 2, {"a": 0.5, "b": 1, "c": "d", "e": [1, 2]}
    model.save(path, model.op("Shrink", *inputs, domain="my.ops", results=2, **attributes)[1])
    with pytest.raises(cd.InputError, match=r"(?s)my\.ops\.Shrink' at 0.*--plugin FILE") as refusal:
        cd.load(path)
    cd.plugin.declare("\n".join(str(refusal.value).splitlines()[-6:-1]))
    x = np.float32([[-1, 2, 3], [4, -5, 6]])
    assert np.array_equal(cd.load(path).evaluate(x), np.maximum(x, 0))


def test_a_plugin_gets_a_nodes_attributes_and_gives_all_its_outputs(path, plugins):
    @cd.plugin.kernel("""
my.ops.Fork:
  index: "[$shape...]"
  constraints: {dtype: {enum: [float32]}}
  params: {gain: {type: number}}
  inputs: {x: {shape: "[$shape...]"}}
  outputs: {up: , down: }
""")
    def fork(x, gain):
        return x + np.float32(gain), x - np.float32(gain)

    model = Model()
    up, down = model.op("Fork", model.input("x", (2, 3)), domain="my.ops", gain=0.5, results=2)
    model.save(path, model.op("Mul", up, model.dense(down, 3, 3)))
    x = np.float32([[-1, 2, 3], [4, -5, 6]])
    w, bias = map(onnx.numpy_helper.to_array, model.constants)
    for subject in (cd.load(path), cd.explore(path, max={"macs": 4}).smallest()):
        got = subject.evaluate(x) if isinstance(subject, cd.Workload) else subject.run(x, "numpy")
        np.testing.assert_allclose(got, (x + 0.5) * ((x - 0.5) @ w + bias), 1e-5)


def test_a_damaged_recurrent_layer_gives_a_result_or_an_error_that_names_the_file(path):
    refusals = 0
    for trial in range(300):
        rng = np.random.default_rng(trial)
        model, outputs = recurrent(rng, pick(rng, list(GATES)))
        content = bytearray(model.proto(*outputs).SerializeToString())
        if trial % 4 == 0:
            content = bytearray(
                with_functions(
                    path, [[call(1)], [helper.make_node("Relu", ["a"], ["b"])]]
                ).read_bytes()
            )
        for _ in range(rng.integers(1, 3)):
            content[rng.integers(min(len(content), 300))] = rng.integers(128)
        path.write_bytes(content)
        try:
            cd.load(path)
        except cd.InputError as error:
            assert "model.onnx" in str(error)
            refusals += 1
    assert 100 < refusals < 300
