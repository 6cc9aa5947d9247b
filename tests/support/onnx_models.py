"""Small ONNX models, built node by node, and onnxruntime's answers for them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from tests.support.designs import pick


class Model:
    def __init__(self, rng=None, opset=20):
        self.rng, self.opset = rng or np.random.default_rng(0), opset
        self.nodes, self.inputs, self.constants = [], [], []

    def input(self, name, shape, dtype="float32"):
        number = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, number, shape))
        return name

    def constant(self, values):
        values = np.asarray(values)
        values = values.astype(np.float32) if values.dtype == float else values
        self.constants.append(numpy_helper.from_array(values, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, *shape, terms=1, centre=0):
        return self.constant(self.rng.normal(centre, terms**-0.5, shape))

    def op(self, operator, *operands, results=1, **attributes):
        """An operand that is not a name becomes a constant."""
        operands = [x if isinstance(x, str) else self.constant(x) for x in operands]
        names = [f"t{len(self.nodes)}_{number}" for number in range(results)]
        label = f"{operator.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, operands, names, label, **attributes))
        return names[0] if results == 1 else names

    def proto(self, *outputs):
        ports = [helper.make_tensor_value_info(name, 1, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, ports, self.constants)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)

    def save(self, path, *outputs, **options):
        onnx.save(self.proto(*outputs), path, **options)
        return path

    def shape(self, x):
        graph = onnx.shape_inference.infer_shapes(self.proto()).graph
        [port] = (port for port in (*graph.input, *graph.value_info) if port.name == x)
        return [dim.dim_value for dim in port.type.tensor_type.shape.dim]

    def dense(self, x, rows, cols):
        product = self.op("MatMul", x, self.weights(rows, cols, terms=rows))
        return self.op("Add", product, self.weights(cols, terms=50))


def _with_unsigned_weights(path):
    """The same function, with no product of uint8 by int8.

    On processors that lack VNNI, onnxruntime saturates pairs of those. Its own remedy,
    `session.x64quantprecision`, is a rewrite, and so is off with the others.
    """
    model = onnx.load(path)
    constants = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type not in ("QLinearConv", "QLinearMatMul", "QGemm"):
            continue
        zero, weights, weights_zero = (constants.get(node.input[place]) for place in (2, 3, 5))
        if weights is None or (zero.dtype, weights.dtype) != (np.uint8, np.int8):
            continue
        for place, signed in ((3, weights), (5, weights_zero)):
            node.input[place] = name = f"{node.output[0]}.unsigned{place}"
            unsigned = np.asarray(signed.astype(np.int16) + 128, np.uint8)
            model.graph.initializer.append(numpy_helper.from_array(unsigned, name))
    return model.SerializeToString()


def onnxruntime_outputs(path, inputs):
    """Of each sample, stacked; with its rewriting off, which changes what a QDQ model computes."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(_with_unsigned_weights(path), options)
    samples = (dict(zip(inputs, each, strict=True)) for each in zip(*inputs.values(), strict=True))
    results = zip(*(session.run(None, sample) for sample in samples), strict=True)
    stacked = {p.name: np.stack(r) for p, r in zip(session.get_outputs(), results, strict=True)}
    return stacked if len(stacked) > 1 else stacked.popitem()[1]


def normal_inputs(workload, count=3, seed=0):
    rng = np.random.default_rng(seed)
    return {
        name: rng.normal(size=(count, *spec.shape)).astype(spec.dtype)
        for name, spec in workload.inputs.items()
    }


def relative_error(got, wanted):
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


class Network(Model):
    """Each layer takes a tensor of images, channels first, and gives one."""

    def conv(self, x):
        rng, channels = self.rng, self.shape(x)[1]
        groups, taps = pick(rng, [1, 1, channels]), rng.integers(1, 4, 2).tolist()
        filters, terms = groups * int(rng.integers(1, 3 if groups > 1 else 7)), channels // groups
        form = pick(
            rng,
            [
                {"auto_pad": pick(rng, ["SAME_UPPER", "SAME_LOWER"])},
                {"pads": [2, 1, 2, 3], "dilations": rng.integers(1, 3, 2).tolist()},
            ],
        )
        w = self.weights(filters, terms, *taps, terms=terms * np.prod(taps))
        strides = rng.integers(1, 3, 2).tolist()
        bias = self.weights(filters, terms=20)
        return self.op("Conv", x, w, bias, group=groups, strides=strides, **form)

    def activation(self, x):
        name = pick(self.rng, ["Relu", "Clip", "Sigmoid", "LeakyRelu", "Tanh", "HardSwish"])
        return self.op(name, x, *[0.0, 6.0] * (name == "Clip"))

    def pool(self, x):
        name = pick(self.rng, ["MaxPool", "AveragePool"])
        form = {"strides": [2, 1], "pads": [1, 1, 1, 1], "ceil_mode": pick(self.rng, [0, 1])}
        return self.op(name, x, kernel_shape=[3, 3], **form)

    def odd_pool(self, x):
        """A mean of nine has no ties, which each runtime rounds in its own way."""
        name, form = pick(self.rng, [("MaxPool", {}), ("AveragePool", {"count_include_pad": 1})])
        return self.op(name, x, kernel_shape=[3, 3], pads=[1, 1, 1, 1], **form)

    def residual(self, x):
        channels = self.shape(x)[1]
        y = self.op("Conv", x, self.weights(channels, channels, 1, 1, terms=channels))
        return self.op(pick(self.rng, ["Add", "Add", "Mul"]), x, y)

    def joined(self, x):
        return self.op("Concat", x, self.activation(x), axis=1)

    def batch_norm(self, x):
        x = self.conv(x)
        channels = self.shape(x)[1]
        gain, variance = (self.constant(self.rng.uniform(0.5, 2, channels)) for _ in range(2))
        bias, mean = (self.weights(channels, terms=9) for _ in range(2))
        return self.op("BatchNormalization", x, gain, bias, mean, variance)

    def enlarged(self, x):
        if self.rng.random() < 0.5:
            mode = pick(self.rng, ["nearest", "linear"])
            return self.op("Resize", x, "", [1.0, 1.0, 2.0, 1.5], mode=mode)
        channels = self.shape(x)[1]
        w = self.weights(channels, 3, 3, 2, terms=channels)
        return self.op("ConvTranspose", x, w, strides=[2, 1], pads=[1, 0, 0, 0])

    def cut(self, x):
        padded = self.op("Pad", x, [0, 0, 1, 0, 0, 0, 2, 1])
        return self.op("Slice", padded, [-1, 1], [-1000, 1000], [2, 3], [-2, 1])

    def head(self, x):
        channels = self.shape(x)[1]
        x = self.op("Flatten", self.op("GlobalAveragePool", x))
        return self.op("Gemm", x, self.weights(10, channels), self.weights(10), transB=1)


USUAL = ("conv", "conv", "activation", "odd_pool", "residual", "joined")
ANY = (*USUAL, "pool", "batch_norm", "enlarged", "cut")


def random_network(rng, path, layers=ANY):
    network = Network(rng)
    x = network.conv(network.input("x", [pick(rng, [1, 2]), *rng.integers(3, 12, 3).tolist()]))
    for _ in range(4):
        x = getattr(network, pick(rng, layers))(x)
    return network.save(path, network.head(x) if rng.random() < 0.5 else x)


def encoder(path, spelt_out=False, sequence=6, hidden=16):
    """A transformer's layer; `spelt_out` as exporters wrote it before opset 17."""
    model = Model()
    op, x = model.op, model.input("x", [1, sequence, hidden])

    def heads(axes):
        split = op("Reshape", model.dense(x, hidden, hidden), [0, 0, 2, -1])
        return op("Transpose", split, perm=axes)

    def normalized(x):
        gain, bias = model.weights(hidden, terms=50, centre=1), model.weights(hidden, terms=50)
        if not spelt_out:
            return op("LayerNormalization", x, gain, bias)
        centred = op("Sub", x, op("ReduceMean", x, [-1]))
        variance = op("ReduceMean", op("Pow", centred, 2.0), [-1])
        normal = op("Div", centred, op("Sqrt", op("Add", variance, 1e-5)))
        return op("Add", op("Mul", normal, gain), bias)

    def gelu(x):
        if not spelt_out:
            return op("Gelu", x)
        return op("Mul", op("Mul", x, op("Add", op("Erf", op("Div", x, 2**0.5)), 1.0)), 0.5)

    scores = op("MatMul", heads([0, 2, 1, 3]), heads([0, 2, 3, 1]))
    shares = op("Softmax", op("Div", scores, (hidden / 2) ** 0.5))
    context = op("Transpose", op("MatMul", shares, heads([0, 2, 1, 3])), perm=[0, 2, 1, 3])
    attended = model.dense(op("Reshape", context, op("Shape", x)), hidden, hidden)
    x = normalized(op("Add", attended, x))
    wide = gelu(model.dense(x, hidden, 2 * hidden))
    return model.save(path, normalized(op("Add", model.dense(wide, 2 * hidden, hidden), x)))
