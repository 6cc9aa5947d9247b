"""Seeded random int8 layers and networks, of awkward shapes, as TFLite models."""

import numpy as np

from tests.support.designs import pick
from tests.support.tflite_models import ModelWriter

ACTIVATIONS = ["NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1"]


class Network(ModelWriter):
    """Each layer takes a tensor of the axes [batch, height, width, channels] and gives one."""

    def __init__(self, rng, shape=None):
        super().__init__()
        self.rng = rng
        sides = rng.integers(1, 12, 2)
        shape = shape or (pick(rng, [1, 1, 2]), *sides, pick(rng, [1, 2, 3, 4, 6, 8, 11]))
        self.x = self.input(shape, "int8", 0.04, rng.integers(-20, 20))

    def _fresh(self, shape, scale=None):
        scale = scale or self.rng.uniform(0.03, 0.06)
        return self.tensor(shape, "int8", scale, self.rng.integers(-40, 40))

    def _like(self, x, shape):
        return self.tensor(shape, "int8", *self.affine(x))

    def _window(self, x, dilate, same_size=False):
        rng, sides = self.rng, np.array(self.shape(x)[1:3])
        taps, strides = (
            rng.integers(1, 5, 2),
            np.maximum(rng.integers(0, 4, 2) * (not same_size), 1),
        )
        dilations = np.maximum(rng.integers(-1, 3, 2) * dilate, 1)
        spans = (taps - 1) * dilations + 1
        valid = not same_size and all(spans <= sides) and rng.random() < 0.4
        pixels = (sides - spans) // strides + 1 if valid else -(-sides // strides)
        options = {"padding": int(valid), "strideH": strides[0], "strideW": strides[1]}
        options |= {"activation": pick(rng, ACTIVATIONS)}
        dilation = {"dilationHFactor": dilations[0], "dilationWFactor": dilations[1]}
        return taps, (self.shape(x)[0], *pixels), options | dilation

    def _filters(self, x, shape, axis):
        rng, count = self.rng, shape[axis]
        scales = (
            rng.uniform(0.006, 0.012, pick(rng, [1, count, count]))
            / (np.prod(shape) / count) ** 0.5
        )
        w = self.constant(rng.integers(-127, 128, shape), "int8", scales, axis=axis)
        bias_scales = np.float32(self.affine(x)[0]) * scales.astype(np.float32)
        return [x, w, self.constant(rng.integers(-900, 900, count), "int32", bias_scales)]

    def conv(self, x, filters=None, same_size=False):
        rng, channels = self.rng, self.shape(x)[3]
        taps, pixels, options = self._window(x, True, same_size)
        taps = taps if options["padding"] or rng.random() < 0.8 else (1, 1)
        divisors = [d for d in range(1, channels + 1) if channels % d == 0 and not filters]
        groups = pick(rng, [1, 1, *divisors])
        filters = filters or groups * rng.integers(1, max(2, 14 // groups))
        inputs = self._filters(x, (filters, *taps, channels // groups), 0)
        return self.operator(
            "CONV_2D", inputs, self._fresh((*pixels, filters)), "Conv2DOptions", **options
        )

    def depthwise(self, x):
        taps, pixels, options = self._window(x, True)
        multiplier = pick(self.rng, [1, 1, 1, 2, 3])
        filters = self.shape(x)[3] * multiplier
        inputs, output = self._filters(x, (1, *taps, filters), 3), self._fresh((*pixels, filters))
        options["depthMultiplier"] = multiplier
        return self.operator(
            "DEPTHWISE_CONV_2D", inputs, output, "DepthwiseConv2DOptions", **options
        )

    def pool(self, x):
        taps, pixels, options = self._window(x, False)
        name, output = (
            pick(self.rng, ["MAX_POOL_2D", "AVERAGE_POOL_2D"]),
            self._like(x, (*pixels, self.shape(x)[3])),
        )
        return self.operator(
            name, [x], output, "Pool2DOptions", filterHeight=taps[0], filterWidth=taps[1], **options
        )

    def mean(self, x):
        axes = pick(self.rng, [[1, 2], [1, 2], [2], [-1], [3, 1]])
        shape = np.array(self.shape(x))
        shape[axes] = 1
        output = pick(self.rng, [self._like(x, shape), self._fresh(shape, 0.02)])
        return self.operator(
            "MEAN", [x, self.constant(axes, "int32")], output, "ReducerOptions", keepDims=True
        )

    def _binary(self, name, x, y):
        operands, table = pick(self.rng, [[x, y], [y, x]]), f"{name.title()}Options"
        output = self._fresh(self.shape(x), 0.07)
        return self.operator(name, operands, output, table, activation=pick(self.rng, ACTIVATIONS))

    def residual(self, x):
        return self._binary("ADD", x, self.conv(x, self.shape(x)[3], same_size=True))

    def gate(self, x):
        return self._binary("MUL", x, self.table(x))

    def broadcast(self, x):
        values = self.rng.integers(-128, 128, self.shape(x)[3])
        return self._binary(
            pick(self.rng, ["ADD", "MUL"]), x, self.constant(values, "int8", 0.02, zero=7)
        )

    def table(self, x, name=None):
        name = name or pick(
            self.rng, ["LOGISTIC", "TANH", "HARD_SWISH", "LEAKY_RELU", "ELU", "GELU"]
        )
        fixed = {"LOGISTIC": (1 / 256, -128), "TANH": (1 / 128, 0)}.get(name)
        output = self.tensor(self.shape(x), "int8", *fixed) if fixed else self._fresh(self.shape(x))
        if name == "LEAKY_RELU":
            return self.operator(
                name, [x], output, "LeakyReluOptions", alpha=self.rng.uniform(-0.2, 0.5)
            )
        if name == "GELU":
            return self.operator(
                name, [x], output, "GeluOptions", approximate=self.rng.random() < 0.5
            )
        return self.operator(name, [x], output)

    def rescale(self, x):
        return self.operator(
            pick(self.rng, ["QUANTIZE", "RELU", "RELU6"]), [x], self._fresh(self.shape(x))
        )

    def through_float(self, x):
        real = self.operator("DEQUANTIZE", [x], self.tensor(self.shape(x), "float32"))
        return self.operator(
            "QUANTIZE",
            [real],
            self._fresh(self.shape(x), pick(self.rng, [None, 2 * self.affine(x)[0]])),
        )

    def concatenate(self, x):
        axis, shape = pick(self.rng, [1, 2, -1]), list(self.shape(x))
        other = self.operator("RELU", [x], self._like(x, shape))
        shape[axis] *= 2
        return self.operator(
            "CONCATENATION", [x, other], self._like(x, shape), "ConcatenationOptions", axis=axis
        )

    def pad(self, x):
        widths = self.rng.integers(0, 3, (4, 2)) * [[0], [1], [1], [1]]
        output = self._like(x, self.shape(x) + widths.sum(axis=1))
        return self.operator("PAD", [x, self.constant(widths, "int32")], output)

    def slice(self, x):
        shape = np.array(self.shape(x))
        begin = self.rng.integers(0, (shape + 1) // 2)
        if self.rng.random() < 0.5:
            sizes = [
                self.constant(values, "int32") for values in (begin, [-1, *(shape - begin)[1:]])
            ]
            return self.operator("SLICE", [x, *sizes], self._like(x, shape - begin))
        steps = [1, 2, -1, 1]
        kept = np.empty(shape)[:, begin[1] :: 2, begin[2] :: -1, begin[3] :].shape
        inputs = [x, *(self.constant(values, "int32") for values in (begin, shape, steps))]
        masks = {"beginMask": 0b0001, "endMask": 0b0100}
        return self.operator(
            "STRIDED_SLICE", inputs, self._like(x, kept), "StridedSliceOptions", **masks
        )

    def transpose(self, x):
        order = pick(self.rng, [[0, 2, 1, 3], [0, 3, 1, 2]])
        output = self._like(x, np.array(self.shape(x))[order])
        return self.operator("TRANSPOSE", [x, self.constant(order, "int32")], output)

    def dense(self, x):
        rng, (*pixels, depth) = self.rng, self.shape(x)
        cols = rng.integers(1, 20)
        w_scale = rng.uniform(0.006, 0.012, pick(rng, [(), (cols,)])) / depth**0.5
        bias = rng.integers(-900, 900, cols) if rng.random() < 0.7 else None
        weights, affine = rng.integers(-127, 128, (cols, depth)), (0.05, rng.integers(-50, 50))
        y = self.fully_connected(x, weights, w_scale, *affine, bias, pick(rng, ACTIVATIONS))
        shape = self.constant((*pixels, cols), "int32")
        return self.operator("RESHAPE", [y, shape], self._like(y, (*pixels, cols)))


HEAVY = ["conv", "depthwise", "pool", "residual"]
LAYERS = [*HEAVY, "mean", "gate", "broadcast", "table", "rescale", "through_float"]
LAYERS += ["concatenate", "pad", "slice", "transpose", "dense"]


def random_network(rng, path, depth=4):
    """It ends without a softmax, which would hide errors."""
    network = Network(rng)
    x = network.x
    for _ in range(depth):
        x = getattr(network, pick(rng, HEAVY if rng.random() < 0.55 else LAYERS))(x)
    return network.save(path, x)
