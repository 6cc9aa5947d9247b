"""Seeded TFLite models of one operator each, with awkward shapes and scales.

No case works out its result's shape. That is left for LiteRT and for the reader to find.
"""

import math

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.support.designs import pick
from tests.support.tflite_models import ModelWriter
from tests.support.tflite_networks import ACTIVATIONS

QUANTISED = ("int8", "uint8", "int16")
CASES = {}


def case(*names):
    def register(function):
        CASES.update(dict.fromkeys(names, function))
        return function

    return register


class Case(ModelWriter):
    """A model of the operator `name` on `dtype`. `arrays` are values for its inputs.

    In a third of the cases all scales are powers of two, so that results often fall on ties.
    """

    def __init__(self, rng, name, dtype, *, small=False):
        super().__init__()
        self.rng, self.name, self.dtype, self.arrays, self.small = rng, name, dtype, [], small
        self.has_ties, self.quantised = rng.random() < 1 / 3, dtype in QUANTISED
        self.outputs = np.atleast_1d(CASES[name](self)).tolist()

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def any_shape(self, least=1, most=4):
        return tuple(self.between(1, 6) for _ in range(self.between(least, most)))

    def axis(self, shape):
        return self.between(-len(shape), len(shape) - 1)

    def grid(self, reach=5, dtype=None):
        """Return a scale and a zero point under which values reach about so far."""
        if (dtype := dtype or self.dtype) not in QUANTISED:
            return None, 0
        scale = reach * self.rng.uniform(0.5, 2) / (2**15 if dtype == "int16" else 2**7)
        zero = 0 if dtype == "int16" else self.between(-60, 60) + 128 * (dtype == "uint8")
        return 2.0 ** round(math.log2(scale)) if self.has_ties else scale, zero

    def values(self, shape, dtype=None, least=None):
        dtype = np.dtype(dtype or self.dtype)
        if dtype.kind == "f":
            values = self.rng.normal(0, 2, shape)
            return np.asarray(values if least is None else abs(values) + 0.01, dtype)
        if dtype.kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.itemsize < 4 else (-30, 30)
        return np.asarray(
            self.rng.integers(low if least is None else least, high + 1, shape), dtype
        )

    def given(self, shape, grid=None, dtype=None, values=None, fixed=False):
        """Add an input, or else a constant."""
        dtype = dtype or self.dtype
        scale, zero = grid or self.grid(dtype=dtype)
        values = np.asarray(self.values(shape, dtype) if values is None else values, dtype)
        if fixed:
            return self.constant(values, dtype, scale, zero=zero)
        self.arrays.append(values)
        return self.input(shape, dtype, scale, zero)

    def numbers(self, values):
        return self.constant(values, "int32")

    def apply(self, inputs, table=None, grid=None, dtype=None, count=1, name=None, **options):
        dtype = dtype or self.dtype
        grid = grid or self.grid(dtype=dtype)
        results = [self.tensor((), dtype, *grid) for _ in range(count)]
        self.operator(name or self.name, inputs, results, table, **options)
        return results[0] if count == 1 else results

    def moved(self, shape, *others, table=None, **options):
        """Apply the operator to a new input and to constant integers, on the same grid."""
        grid = self.grid()
        inputs = [self.given(shape, grid), *map(self.numbers, others)]
        return self.apply(inputs, table, grid, **options)

    def pair(self, grids=(None, None), away=(0, 0), broadcasts=True):
        """Add two operands, whose integers are at least `away` from zero. One may be fixed."""
        shape = self.any_shape()
        other = [pick(self.rng, [1, n, n]) for n in shape][self.between(0, len(shape)) :]
        shapes = pick(self.rng, [[shape, other], [other, shape], [(50, 40), (50, 40)]])
        fixed, operands = pick(self.rng, [None, None, 0, 1]), []
        for n, own in enumerate(shapes if broadcasts else [shape, shape]):
            grid, values = grids[n] or self.grid(), self.values(own)
            if away[n]:
                values = np.where(
                    abs(values.astype(float) - grid[1]) < away[n], grid[1] + away[n], values
                )
            operands.append(self.given(own, grid, None, values, n == fixed))
        return operands

    def weights(self, shape, axis, x_scale, terms):
        """Add the weights and the bias of a product."""
        rng, count = self.rng, shape[axis]
        if not self.quantised:
            arrays = rng.normal(size=shape) / terms**0.5, rng.normal(size=count)
            return [self.constant(array, "float32") for array in arrays]
        dtype, zero = ("uint8", self.between(100, 150)) if self.dtype == "uint8" else ("int8", 0)
        counted = 1 if dtype == "uint8" else pick(rng, [1, count])
        scales = np.float32([self.grid(1.5 / terms**0.5, "int8")[0] for _ in range(counted)])
        values = rng.integers(-127, 128, shape) + 128 * (dtype == "uint8")
        is_wide = self.dtype == "int16" and (rng.random() < 0.8 or self.name == "DEPTHWISE_CONV_2D")
        biases = rng.integers(-900, 900, count) * (200 if self.dtype == "int16" else 1)
        return [
            self.constant(values, dtype, scales, zero=zero, axis=axis),
            self.constant(biases, "int64" if is_wide else "int32", np.float32(x_scale) * scales),
        ]

    def window(self, most_taps=4):
        """Return a window's size, the shape of images that it fits, and its options."""
        taps, strides = ([self.between(1, most) for _ in "hw"] for most in (most_taps, 3))
        shape = self.between(1, 2), *(2 * n + self.between(0, 4) for n in taps), self.between(1, 5)
        options = {"padding": self.between(0, 1), "strideH": strides[0], "strideW": strides[1]}
        return taps, shape, options | {"activation": pick(self.rng, ACTIVATIONS)}


@case("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "ELU", "HARD_SWISH", "EXP", "ABS", "NEG")
@case("SQUARE", "LOGICAL_NOT")
@case("LOGISTIC", "TANH", "GELU", "LEAKY_RELU", "LOG", "SQRT", "RSQRT")
def function(c):
    """Every value of a quantised type is tried."""
    grid, result, shape = c.grid(pick(c.rng, [1, 8, 16])), c.grid(), (256,)
    is_positive = c.name in ("SQRT", "RSQRT") or (c.name == "LOG" and not c.quantised)
    values = c.values(shape, least=grid[1] if is_positive else None)
    if c.quantised and not c.small:
        values = np.arange(
            grid[1] if is_positive else np.iinfo(c.dtype).min, np.iinfo(c.dtype).max + 1
        )
    if c.name in ("LOGISTIC", "TANH") and c.quantised:
        byte = (1 / 256, -128) if c.name == "LOGISTIC" else (1 / 128, 0)
        result = {"int8": byte, "uint8": (byte[0], byte[1] + 128), "int16": (2**-15, 0)}[c.dtype]
    table, options = {
        "GELU": ("GeluOptions", {"approximate": c.rng.random() < 0.5}),
        "LEAKY_RELU": ("LeakyReluOptions", {"alpha": c.rng.uniform(-0.2, 0.5)}),
    }.get(c.name, (None, {}))
    return c.apply([c.given(values.shape, grid, values=values)], table, result, **options)


@case("QUANTIZE")
def quantize(c):
    others = {"int16": ["int8", "int16"], "int32": ["int8", "int16"]}.get(c.dtype, QUANTISED)
    grid = (c.grid(10, "int8")[0], 0) if c.dtype == "int32" else None
    return c.apply([c.given((300,), grid)], dtype=pick(c.rng, others))


@case("DEQUANTIZE")
def dequantize(c):
    fixed = c.dtype == "float16" or c.rng.random() < 0.3
    real = c.apply([c.given((30,), fixed=fixed)], dtype="float32")
    return c.apply([real, c.given((30,), dtype="float32")], dtype="float32", name="ADD")


@case("CAST")
def cast(c):
    x = c.given((40,), (None, 0), values=c.values((40,), least=0) if c.dtype == "float32" else None)
    return c.apply(
        [x], grid=(None, 0), dtype=pick(c.rng, [*QUANTISED, "int32", "int64", "bool", "float32"])
    )


@case("SOFTMAX")
def softmax(c):
    result = {"int8": (1 / 256, -128), "uint8": (1 / 256, 0), "int16": (2**-15, 0)}.get(c.dtype)
    x = c.given(
        (c.between(1, 9), pick(c.rng, [1, 2, 10, 300])), c.grid(10 ** c.rng.uniform(-1, 1.5))
    )
    return c.apply([x], "SoftmaxOptions", result, beta=pick(c.rng, [1.0, 0.3]))


@case("ADD", "SUB", "MUL")
def arithmetic(c):
    grids = [c.grid(), c.grid(), c.grid(8)]
    options = {"activation": pick(c.rng, ACTIVATIONS), "potScaleInt16": c.rng.random() < 0.5}
    if shifts := c.dtype == "int16" and c.has_ties:  # LiteRT then only shifts, and only one
        grids = [grids[2], (grids[2][0] / 2 ** c.between(0, 3), 0)][
            :: pick(c.rng, [1, -1])
        ] + grids[2:]
    return c.apply(
        c.pair(grids, broadcasts=not shifts), f"{c.name.title()}Options", grids[2], **options
    )


@case("DIV", "FLOOR_DIV", "FLOOR_MOD")
def division(c):
    """LiteRT's quotient of a byte near zero is undefined."""
    table, operands = "DivOptions" * (c.name == "DIV"), c.pair(away=(32 * c.quantised, 1))
    return c.apply(operands, table, activation=pick(c.rng, ACTIVATIONS))


@case("POW")
def power(c):
    return c.apply([c.given((4, 5), values=c.values((4, 5), least=0)), c.given((5,))])


@case("SQUARED_DIFFERENCE", "LOGICAL_AND", "LOGICAL_OR")
def plain_pair(c):
    return c.apply(c.pair(), grid=c.grid(40))


@case("MAXIMUM", "MINIMUM")
def extreme(c):
    grid = c.grid()
    return c.apply(c.pair((grid, grid)), grid=grid)


@case("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
def comparison(c):
    return c.apply(c.pair(), dtype="bool")


@case("PRELU")
def parametric_relu(c):
    shape = c.any_shape(2)
    dtype = "int8" if c.dtype == "int16" else c.dtype
    slopes = c.given(
        pick(c.rng, [shape[-1:], shape[1:], (1,)]), c.grid(1, dtype), dtype, fixed=True
    )
    return c.apply([c.given(shape), slopes])


@case("SELECT", "SELECT_V2")
def select(c):
    shape, grid = (c.between(2, 4), *c.any_shape(0, 3)), c.grid()
    part = shape[:1] if c.name == "SELECT" else shape[1:]
    condition = c.given(pick(c.rng, [shape, part]), dtype="bool")
    return c.apply([condition, c.given(shape, grid), c.given(shape, grid)], grid=grid)


@case("FULLY_CONNECTED")
def fully_connected(c):
    shape, grid = (*c.any_shape(1, 2), c.between(1, 40)), c.grid()
    w, bias = c.weights((c.between(1, 20), shape[-1]), 0, grid[0], shape[-1])
    options = {"activation": pick(c.rng, ACTIVATIONS), "keepNumDims": c.rng.random() < 0.5}
    inputs = [c.given(shape, grid), w, pick(c.rng, [bias, bias, -1])]
    return c.apply(inputs, "FullyConnectedOptions", **options)


@case("BATCH_MATMUL")
def batch_matmul(c):
    (m, k, n), batch = c.any_shape(3, 3), c.any_shape(0, 2)
    flips = {"adjX": c.rng.random() < 0.5, "adjY": c.rng.random() < 0.5}
    other = [pick(c.rng, [1, size, size]) for size in batch][c.between(0, len(batch)) :]
    x = c.given((*batch, *(m, k)[:: -1 if flips["adjX"] else 1]))
    shape = (*other, *(k, n)[:: -1 if flips["adjY"] else 1])
    values = c.values(shape) // 4 if c.dtype == "int16" else None  # its sums must fit 32 bits
    y = c.given(shape, values=values, fixed=c.rng.random() < 0.3)
    return c.apply([x, y], "BatchMatMulOptions", c.grid(30), **flips)


@case("CONV_2D", "DEPTHWISE_CONV_2D")
def convolution(c):
    (taps, shape, options), grid = c.window(), c.grid()
    options |= {"dilationHFactor": c.between(1, 2), "dilationWFactor": c.between(1, 2)}
    if c.name == "CONV_2D":
        w = c.weights((c.between(1, 9), *taps, shape[3]), 0, grid[0], math.prod(taps) * shape[3])
        return c.apply([c.given(shape, grid), *w], "Conv2DOptions", **options)
    options["depthMultiplier"] = c.between(1, 2)
    w = c.weights((1, *taps, shape[3] * options["depthMultiplier"]), 3, grid[0], math.prod(taps))
    return c.apply([c.given(shape, grid), *w], "DepthwiseConv2DOptions", **options)


@case("TRANSPOSE_CONV")
def transposed_convolution(c):
    (taps, (batch, *sides, channels), options), grid, filters = (
        c.window(),
        c.grid(),
        c.between(1, 5),
    )
    strides = options["strideH"], options["strideW"]
    pixels = [
        (side - size * options["padding"] + options["padding"] - 1) // stride + 1
        for side, size, stride in zip(sides, taps, strides, strict=True)
    ]
    w, bias = c.weights((filters, *taps, channels), 0, grid[0], 2 * channels)
    inputs = [c.numbers([batch, *sides, filters]), w, c.given((batch, *pixels, channels), grid)]
    if c.dtype == "int16" and c.graph.tensors[bias].type == schema.TensorType.INT32:
        options["quantizedBiasType"] = schema.TensorType.INT32
    return c.apply(inputs + [bias] * (c.rng.random() < 0.7), "TransposeConvOptions", **options)


@case("MAX_POOL_2D", "AVERAGE_POOL_2D")
def pool(c):
    taps, shape, options = c.window()
    if c.rng.random() < 0.15 and not c.small:
        taps, shape, options["padding"] = (14, 18), (1, 14, 18, 40), 1
    return c.moved(
        shape, table="Pool2DOptions", filterHeight=taps[0], filterWidth=taps[1], **options
    )


@case("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")
def reduction(c):
    shape, grid = c.any_shape(1, 2) if c.name == "REDUCE_PROD" else c.any_shape(), c.grid()
    axes = [c.axis(shape) for _ in range(1 if c.name == "REDUCE_PROD" else c.between(1, 3))]
    result = pick(c.rng, [grid, c.grid(9)]) if c.name in ("MEAN", "SUM") else grid
    inputs = [c.given(shape, grid), c.numbers(axes)]
    return c.apply(inputs, "ReducerOptions", result, keepDims=c.rng.random() < 0.5)


@case("ARG_MAX", "ARG_MIN")
def position(c):
    shape, dtype = c.any_shape(), pick(c.rng, ["int32", "int64"])
    x = c.given(shape, values=c.rng.integers(0, 3, shape))
    table, code = f"Arg{c.name[4:].title()}Options", getattr(schema.TensorType, dtype.upper())
    return c.apply([x, c.numbers(c.axis(shape))], table, dtype=dtype, outputType=code)


@case("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(c):
    shape, mode = c.any_shape(4, 4), pick(c.rng, [None, "alignCorners", "halfPixelCenters"])
    factor, spare = pick(c.rng, [1, 2, 2, 4, 8, 16]), int(mode == "alignCorners")
    sizes = [(side - spare) * factor + spare for side in shape[1:3]]
    sizes = pick(c.rng, [sizes, [c.between(1, 23), c.between(1, 23)]])
    table = c.name.title().replace("_", "") + "Options"
    return c.moved(shape, sizes, table=table, **({mode: True} if mode else {}))


@case("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "TILE", "REVERSE_V2", "BROADCAST_TO")
def rearrangement(c):
    shape = c.any_shape()
    if c.name == "SQUEEZE":
        return c.moved((1, *shape), table="SqueezeOptions", squeezeDims=pick(c.rng, [[], [0]]))
    operand = {
        "RESHAPE": [shape[-1], -1],
        "EXPAND_DIMS": c.axis((1, *shape)),
        "TRANSPOSE": c.rng.permutation(len(shape)),
        "TILE": c.rng.integers(1, 4, len(shape)),
        "REVERSE_V2": [c.axis(shape)],
        "BROADCAST_TO": [2, *(3 if size == 1 else size for size in shape)],
    }[c.name]
    return c.moved(shape, operand)


@case("CONCATENATION", "PACK")
def join(c):
    shape, grid, count = c.any_shape(), c.grid(), c.between(1, 3)
    rescales = (c.name, c.dtype) == ("CONCATENATION", "uint8")
    pieces = [c.given(shape, None if rescales and n else grid) for n in range(count)]
    return c.apply(pieces, f"{c.name.title()}Options", grid, axis=c.axis(shape), valuesCount=count)


@case("UNPACK", "SPLIT", "SPLIT_V")
def cut(c):
    shape, grid, count = list(c.any_shape()), c.grid(), c.between(2, 3)
    shape[axis := c.axis(shape)] = count * (1 if c.name == "UNPACK" else c.between(2, 3))
    x = c.given(shape, grid)
    inputs, table = {
        "UNPACK": ([x], "UnpackOptions"),
        "SPLIT": ([c.numbers(axis), x], "SplitOptions"),
        "SPLIT_V": ([x, c.numbers([1, -1, 2][:count]), c.numbers(axis)], "SplitVOptions"),
    }[c.name]
    return c.apply(inputs, table, grid, count=count, axis=axis, num=count, numSplits=count)


@case("PAD", "PADV2", "MIRROR_PAD")
def pad(c):
    shape, grid, mode = c.any_shape(), c.grid(), c.between(0, 1)
    widths = [[c.between(0, size - 1 + mode) for _ in "ab"] for size in shape]
    inputs = [c.given(shape, grid), c.numbers(widths)]
    inputs += [c.given((), grid, fixed=True)] * (c.name == "PADV2")
    return c.apply(inputs, "MirrorPadOptions" * (c.name == "MIRROR_PAD"), grid, mode=mode)


@case("SLICE")
def plain_slice(c):
    shape = c.any_shape()
    begins = [c.between(0, size - 1) for size in shape]
    sizes = [pick(c.rng, [-1, c.between(1, n - at)]) for n, at in zip(shape, begins, strict=True)]
    return c.moved(shape, begins, sizes)


@case("STRIDED_SLICE")
def strided_slice(c):
    shape, entries = c.any_shape(1, 3), []
    masks = dict.fromkeys(
        ("beginMask", "endMask", "shrinkAxisMask", "newAxisMask", "ellipsisMask"), 0
    )
    sizes = shape[: c.between(1, len(shape))]
    if (kind := pick(c.rng, [None, None, "newAxisMask", "ellipsisMask"])) is not None:
        masks[kind], entries = 1, [(0, 0, 1)]
        # LiteRT takes an ellipsis for at least one axis.
        shape, sizes = (
            ((2, *shape), shape[-len(sizes) :]) if kind == "ellipsisMask" else (shape, sizes)
        )
    for size in sizes:
        first, last = sorted(c.between(0, size - 1) for _ in "ab")
        kind, step = pick(c.rng, [None, "beginMask", "endMask", "shrinkAxisMask"]), c.between(1, 2)
        if kind:
            masks[kind] |= 1 << len(entries)
        forwards = first - size * c.between(0, 1), last + 1, 1 if kind == "shrinkAxisMask" else step
        is_backwards = kind != "shrinkAxisMask" and c.rng.random() < 0.3
        entries.append((last, first - 1 - size, -step) if is_backwards else forwards)
    return c.moved(shape, *zip(*entries, strict=True), table="StridedSliceOptions", **masks)


@case("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def depth(c):
    side = c.between(1, 3)
    factors = (1, 1, 1, side**2) if c.name == "DEPTH_TO_SPACE" else (1, side, side, 1)
    table = c.name.title().replace("_", "") + "Options"
    return c.moved(np.multiply(c.any_shape(4, 4), factors), table=table, blockSize=side)


@case("SPACE_TO_BATCH_ND")
def to_batch(c):
    shape = c.any_shape(3, 4)
    block = [c.between(1, 3) for _ in shape[2:]]
    pads = [[1, -(size + 1) % side] for size, side in zip(shape[1:], block, strict=False)]
    return c.moved(shape, block, pads)


@case("BATCH_TO_SPACE_ND")
def from_batch(c):
    shape = c.any_shape(3, 4)
    block = [c.between(3, 4) for _ in shape[2:]]
    crops = c.rng.integers(0, 2, (len(block), 2))
    return c.moved((shape[0] * math.prod(block), *shape[1:]), block, crops)


@case("GATHER")
def gather(c):
    shape, grid = c.any_shape(), c.grid()
    shared = c.between(0, (axis := c.axis(shape)) % len(shape))
    picks = c.rng.integers(0, shape[axis], shape[:shared] + c.any_shape(0, 2))
    dtype, fixed = pick(c.rng, ["int32", "int64"]), c.rng.random() < 0.5
    inputs = [c.given(shape, grid), c.given(picks.shape, None, dtype, picks, fixed)]
    return c.apply(inputs, "GatherOptions", grid, axis=axis, batchDims=shared)


@case("GATHER_ND")
def gather_points(c):
    shape, grid = c.any_shape(), c.grid()
    depth = c.between(1, len(shape))
    points = c.rng.integers(0, shape[:depth], (*c.any_shape(0, 2), depth))
    picks = c.given(points.shape, None, "int32", points, c.rng.random() < 0.5)
    return c.apply([c.given(shape, grid), picks], grid=grid)


@case("SHAPE")
def shape_of(c):
    x = c.given(c.any_shape())
    return c.apply([x], "ShapeOptions", dtype="int32", outType=schema.TensorType.INT32)


@case("FILL")
def fill(c):
    return c.apply([c.numbers(c.any_shape()), c.given(())])


@case("RANGE")
def count_up(c):
    step = pick(c.rng, [1, 3, -2])
    steps = c.apply([c.constant(n, c.dtype) for n in (4, 4 + 7 * np.sign(step), step)])
    return c.apply([steps, c.given(())], name="ADD")


@case("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(c):
    (steps, batch, width), cells = c.any_shape(3, 3), c.between(1, 18)
    is_time_major, has_input_gate = c.rng.random() < 0.5, c.rng.random() < 0.7
    has_peepholes, projects = (not c.quantised and c.rng.random() < 0.4 for _ in "ab")
    outputs, hidden = c.between(1, 5) if projects else cells, c.grid(1)
    x = c.given((*(steps, batch)[:: 1 if is_time_major else -1], width), c.grid(2))

    def weights(*shape, present=True):
        values = c.values(shape) if c.quantised else c.rng.normal(size=shape) / 2
        return c.given(shape, (c.grid(1)[0], 0), values=values, fixed=True) if present else -1

    def bias(present):
        values = c.rng.integers(-3000, 3000, cells)
        return (
            c.constant(values, "int32", 1e-4)
            if c.quantised and present
            else weights(cells, present=present)
        )

    def state(size, dtype, *grid):
        c.graph.tensors[index := c.tensor((batch, size), dtype, *grid)].isVariable = True
        return index

    gates = [has_input_gate, True, True, True]
    inputs = [x, *(weights(cells, n, present=gate) for n in (width, outputs) for gate in gates)]
    inputs += [weights(cells, present=has_peepholes and gate) for gate in gates[:3]]
    inputs += [*map(bias, gates), weights(outputs, cells, present=projects)]
    inputs += [weights(outputs, present=projects), state(outputs, c.dtype, *hidden)]
    memory = ("int16", 2.0 ** -c.between(9, 15)) if c.quantised else ("float32",)
    inputs += [state(cells, *memory), *[-1] * 4]
    options = {"cellClip": pick(c.rng, [0, 0.7, 10]), "projClip": pick(c.rng, [0, 0.5])}
    options["activation"] = "TANH" if c.quantised else pick(c.rng, ["TANH", "RELU"])
    table = "UnidirectionalSequenceLSTMOptions"
    result = c.apply(inputs, table, hidden, timeMajor=is_time_major, **options)
    if c.quantised:
        inner = [c.tensor((0,), "float32") for _ in gates] + [c.tensor((0,), "int8", *hidden)]
        c.graph.operators[-1].intermediates = inner
    return result
