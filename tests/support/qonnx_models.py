"""Seeded random QONNX networks, and the answers of qonnx's own executor for them."""

import numpy as np
import onnx
from onnx import helper
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx
from qonnx.transformation.infer_shapes import InferShapes

from tests.support.designs import pick
from tests.support.onnx_models import Model

DOMAIN = "qonnx.custom_op.general"
ROUNDINGS = ["ROUND", "CEIL", "FLOOR", "UP", "DOWN", "HALF_UP", "HALF_DOWN"]


class Quantised(Model):
    def __init__(self, rng=None, domain=DOMAIN, version=1):
        super().__init__(rng, opset=13)
        self.domain, self.version = domain, version

    def own(self, operator, *operands, **attributes):
        return self.op(operator, *operands, domain=self.domain, **attributes)

    def proto(self, *outputs):
        model = super().proto(*outputs)
        model.opset_import.append(helper.make_opsetid(self.domain, self.version))
        return model

    def quant(self, x, scale, bits, zero=0, signed=1, narrow=0, rounding="ROUND"):
        numbers = (np.asarray(each, np.float32) for each in (scale, zero, bits))
        return self.own("Quant", x, *numbers, signed=signed, narrow=narrow, rounding_mode=rounding)

    def coded_weights(self, shape, axis):
        """With a scale for each position of an axis, or one for all."""
        rng, bits = self.rng, pick(self.rng, [1, 2, 2, 3, 4, 6, 8])
        by_channel = [size if own == axis else 1 for own, size in enumerate(shape)]
        size = (np.prod(shape) / shape[axis]) ** -0.5
        scale = size * rng.uniform(0.7, 1.4, pick(rng, [(), by_channel]))
        if bits == 1:
            return self.own("BipolarQuant", rng.normal(size=shape), np.asarray(scale))
        values = rng.normal(0, size, shape)
        return self.quant(values, 4 * scale / 2**bits, bits, narrow=int(rng.integers(2)))

    def normalised(self, x, channels):
        """Some channels fall as their sums rise."""
        rng = self.rng
        gains = rng.uniform(0.5, 1.5, channels) * rng.choice([1, 1, -1], channels)
        shifts, means = rng.normal(0, 0.3, (2, channels))
        return self.op("BatchNormalization", x, gains, shifts, means, rng.uniform(0.5, 2, channels))

    def activation(self, x, channels):
        rng, bits = self.rng, pick(self.rng, [2, 3, 4, 6, 8])
        scale, kind = rng.uniform(3, 5) / 2**bits, pick(rng, ["relu", "signed", "sign", "table"])
        if kind == "sign":
            return self.own("BipolarQuant", x, 1.0)
        if kind == "table":
            even = np.linspace(-1, 1, 3) + rng.normal(0, 0.2, (channels, 1))
            levels = even + pick(rng, [0, 0.3]) * rng.normal(size=even.shape)
            offset = pick(rng, [0.0, -1.0])
            own = {"out_dtype": "FLOAT32", "out_scale": 0.5, "out_bias": offset}
            return self.own("MultiThreshold", x, np.sort(levels), **own, data_layout=self.layout)
        rounding = pick(rng, ["ROUND", pick(rng, ROUNDINGS)])
        if kind == "relu":
            return self.quant(self.op("Relu", x), scale / 2, bits, signed=0, rounding=rounding)
        return self.quant(x, scale, bits, pick(rng, [0, 0, 1]), 1, int(rng.integers(2)), rounding)


def random_qonnx(rng, path):
    """Convolutions, perhaps with a residual and a pool, and then dense layers."""
    m, channels, side = Quantised(rng), int(rng.integers(1, 5)), 6
    x, m.layout = m.quant(m.input("x", [1, channels, side, side]), 0.03, 8), "NCHW"
    for _ in range(rng.integers(0, 3)):
        groups = pick(rng, [1, 1, channels])
        filters = channels if groups > 1 else pick(rng, [channels, int(rng.integers(2, 7))])
        w = m.coded_weights((filters, channels // groups, 3, 3), axis=0)
        y = m.op("Conv", x, w, group=groups, pads=[1] * 4, kernel_shape=[3, 3])
        y = m.activation(m.normalised(y, filters), filters)
        if filters == channels and rng.random() < 0.5:
            y = m.activation(m.op("Add", x, y), filters)
        if side == 6 and rng.random() < 0.4:
            y, side = m.op("MaxPool", y, kernel_shape=[2, 2], strides=[2, 2]), 3
        x, channels = y, filters
    x, width, m.layout = m.op("Flatten", x), channels * side * side, "NC"
    for _ in range(rng.integers(1, 3)):
        cols = int(rng.integers(4, 20))
        y = m.op("MatMul", x, m.coded_weights((width, cols), axis=1))
        y = (
            m.normalised(y, cols)
            if rng.random() < 0.7
            else m.op("Add", y, m.weights(cols, terms=9))
        )
        x, width = m.activation(y, cols), cols
    return m.save(path, m.op("MatMul", x, m.coded_weights((width, 5), axis=1)))


def qonnx_outputs(path, samples):
    """Of each sample of the only input, stacked."""
    model = ModelWrapper(onnx.load(path)).transform(InferShapes())
    [port] = model.graph.output
    return np.stack([execute_onnx(model, {"x": x})[port.name] for x in samples])
