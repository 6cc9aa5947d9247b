"""Seeded random integer graphs of a transformer's parts, and of 16-bit layers."""

import numpy as np

from codesign.ir.draft import Draft
from codesign.ir.dtypes import Spec
from codesign.ir.fixed_point import scale_parts
from codesign.ir.kernels.arithmetic import Add, Bias, Clamp, Matmul, Requantize
from codesign.ir.kernels.coding import WeightedAdd
from codesign.ir.kernels.layout import Transpose
from codesign.ir.kernels.quantized import Interpolate, Multiply
from codesign.ir.kernels.rows import FixedNormalize, TableSoftmax
from codesign.ir.kernels.windows import Conv, Pool
from codesign.ir.samples import random_array
from tests.support.designs import pick, zero_point

_KNOTS = Spec((513,), "int16")


class Blocks:
    """Each layer takes a tensor of four axes, and gives one of the same type."""

    def __init__(self, rng, dtype):
        self.rng, self.dtype, self.draft = rng, dtype, Draft()
        self.spread = 20_000 if dtype == "int16" else 80

    def shape(self, x):
        return self.draft.specs[x].shape

    def apply(self, kernel, *operands):
        return self.draft.apply(kernel, operands)[0]

    def zero(self):
        return zero_point(self.rng, self.dtype)

    def operand(self, shape, dtype=None):
        spec = Spec(shape, dtype or self.dtype)
        if self.rng.random() < 0.5:
            return self.draft.input(f"in{len(self.draft.nodes)}", spec)
        return self.draft.constant(random_array(self.rng, spec))

    def requantized(self, x, spread):
        shape = pick(self.rng, [(), self.shape(x)[-1:]])
        scales = self.rng.uniform(0.5, 1, shape) * self.spread / spread
        parts = np.array([scale_parts(scale) for scale in np.ravel(scales)], np.int32)
        tensors = (self.draft.constant(part.reshape(shape)) for part in parts.T)
        return self.apply(Requantize(self.dtype, "even", self.zero()), x, *tensors)

    def sums(self, x, terms):
        bias = self.rng.integers(-3000, 3000, self.shape(x)[-1:], np.int32)
        x = self.apply(Bias(), x, self.draft.constant(bias))
        return self.requantized(x, min(self.spread**2 * terms**0.5, 2**30))

    def product(self, x):
        *batch, rows, depth = self.shape(x)
        cols, count = int(self.rng.integers(1, 20)), int(np.prod(batch))
        w = self.operand(pick(self.rng, [(count, depth, cols), (depth, cols)]))
        x = self.draft.shaped(x, (count, rows, depth))
        x = self.sums(self.apply(Matmul(self.zero(), self.zero()), x, w), depth)
        return self.draft.shaped(x, (*batch, rows, cols))

    def conv(self, x):
        channels = self.shape(x)[-1]
        groups = pick(self.rng, [1, channels])
        w = self.operand((3, 2, channels // groups, channels))
        zeros = {"x_zero_point": self.zero(), "w_zero_point": self.zero()}
        strides = pick(self.rng, [(1, 1), (2, 1), (1, 2)])
        kernel = Conv(groups=groups, padding=(1, 1, 0, 1), strides=strides, **zeros)
        return self.sums(self.apply(kernel, x, w), 6 * channels // groups)

    def pool(self, x):
        mode = pick(self.rng, ["max", "average", "sum"])
        zero = self.zero() * (mode == "sum")
        x = self.apply(Pool(mode=mode, size=(2, 3), padding=(1, 0, 1, 1), x_zero_point=zero), x)
        return self.requantized(x, 4 * self.spread) if mode == "sum" else x

    def wrap(self, x):
        y = self.operand(pick(self.rng, [self.shape(x), self.shape(x)[-1:]]))
        return self.apply(Clamp(low=5), self.apply(Add(), x, y))

    def transpose(self, x):
        return self.apply(Transpose(tuple(self.rng.permutation(4).tolist())), x)

    def softmax(self, x):
        entries = 513 if self.dtype == "int16" else 256
        powers = np.exp(-np.arange(entries) * pick(self.rng, [0, 0.02, 0.3])) * 32767
        powers = pick(self.rng, [powers, powers, powers / 9000])
        shares = self.apply(TableSoftmax(), x, self.draft.constant(powers.astype(np.int16)))
        return shares if self.rng.random() < 0.1 else self.requantized(shares, 2**29)

    def normalize(self, x):
        added = pick(self.rng, [0, 1000, 2**31 - 1])
        epsilon = np.array(pick(self.rng, [added, (added, self.rng.integers(16))]), np.int32)
        normal = self.apply(FixedNormalize(), x, self.draft.constant(epsilon))
        return normal if self.rng.random() < 0.1 else self.requantized(normal, 2**22)

    def function(self, x):
        x = self.apply(Interpolate(), x, self.draft.constant(random_array(self.rng, _KNOTS)))
        return self.requantized(x, self.spread) if self.rng.random() < 0.5 else x

    def affine(self, x):
        operands = [x, self.operand(pick(self.rng, [self.shape(x), self.shape(x)[-1:]]))]
        kernel = Multiply(self.zero(), self.zero() * (self.dtype != "int16"))
        return self.sums(self.apply(kernel, *operands[:: pick(self.rng, [1, -1])]), 1)

    def residual(self, x):
        x = self.product(x) if self.rng.random() < 0.5 else x
        operands = [x, self.operand(pick(self.rng, [self.shape(x), self.shape(x)[-1:]]))]
        scales = [scale_parts(s) for s in self.rng.uniform(0.1, 0.5, 3) * [1, 1, 2**-18]]
        zeros = {f"{side}zero_point": self.zero() for side in ("x_", "y_", "")}
        kernel = WeightedAdd(low=0 if self.dtype == "uint8" else -100, high=120, **zeros)
        scales = self.draft.constant(np.array(scales, np.int32))
        return self.apply(kernel, *operands[:: pick(self.rng, [1, -1])], scales)


def random_blocks(rng, dtype=None):
    blocks = Blocks(rng, dtype or pick(rng, ["int8", "uint8"]))
    layers = [blocks.product, blocks.transpose, blocks.wrap]
    if dtype == "int16":
        layers += [blocks.conv, blocks.conv, blocks.pool, blocks.function]
    else:
        layers += [blocks.residual]
    layers += [blocks.softmax, blocks.normalize, blocks.affine]
    shape = tuple(int(rng.integers(1, most)) for most in (3, 5, 9, 24))
    x = blocks.draft.input("x", Spec(shape, blocks.dtype))
    for number in range(4):
        result = pick(rng, layers)(x)
        if blocks.draft.specs[result].dtype == blocks.dtype:
            x = result
        if x != result or number == 3 or rng.random() < 0.3:
            blocks.draft.output(f"y{number}", result)
    return blocks.draft.finish("blocks")
