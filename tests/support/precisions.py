"""Seeded random graphs whose layers differ in their widths, and the hardware for them."""

from dataclasses import replace

import numpy as np

from codesign.atoms.vector import Vector
from codesign.ir.dtypes import Spec, limits, narrow_limits
from codesign.ir.fixed_point import scale_parts
from codesign.ir.kernels.arithmetic import Bias, Clamp, FineBias, Matmul, Requantize
from codesign.ir.kernels.coding import Threshold
from codesign.ir.kernels.windows import Conv
from codesign.ir.loom import CONSTANT
from tests.support.blocks import Blocks
from tests.support.designs import pick


def for_precisions(rng, hardware):
    """With arrays for narrow weights. Return it, and the most bits that layers should have."""
    *arrays, vector = hardware.atoms
    weight_bits, x_bits = pick(rng, [2, 3, 4, 5, 6, 7, 8, 8, 8]), pick(rng, [8, 8, 2, 3, 5, 16, 16])

    def changed(atom):
        least = min(pick(rng, [0, 1, 1, 2, 3, weight_bits]), weight_bits, 7)
        atom = replace(atom, weight_bits=weight_bits, packed_bits=least, fine_bias=1)
        if x_bits == 16:
            return replace(atom, bits=16, narrow=0, per_dsp=1)
        if x_bits < 8:
            return replace(atom, activation_bits=x_bits + 1, per_dsp=pick(rng, [0, 0, 1]))
        return replace(atom, halves=1 - atom.narrow)

    vector = Vector(vector.lanes, bits=16, fine_bias=1)
    return replace(hardware, atoms=(*map(changed, arrays), vector)), (x_bits, weight_bits)


class _Layers(Blocks):
    def __init__(self, rng, x_bits, w_bits):
        super().__init__(rng, "int8")
        self.most_x, self.most_w = x_bits, w_bits
        self.sample = {}  # each tensor's values for one input, by which scales are chosen

    def apply(self, kernel, *operands):
        keys = (self.draft.nodes[each].tags.get(CONSTANT, {}).get("key") for each in operands)
        given = map(self.sample.get, operands, map(self.draft.data.get, keys))
        [self.sample[result := super().apply(kernel, *operands)]] = kernel.evaluate(*given)
        return result

    def dtype_of(self, x):
        return self.draft.specs[x].dtype

    def narrowed(self, x):
        """Return `x`, clamped if the hardware wants that, and what a product is to know of it."""
        if self.most_x >= 8:
            return x, {"x_zero_point": int(self.rng.integers(4))}
        bits = int(self.rng.integers(1, self.most_x + 1))
        return self.apply(Clamp(*narrow_limits(self.dtype_of(x), bits)), x), {"x_bits": bits}

    def weights(self, *shape):
        bits = int(self.rng.integers(1, self.most_w + 1)) % 8
        low, high = narrow_limits("int8", bits)
        values = self.rng.integers(low, high, shape, endpoint=True)
        values = np.where(values, values, 1) if bits == 1 else values
        has_room = self.most_w == 8 or bits + 1 < self.most_w
        zero_point = int(pick(self.rng, [0, low, high])) * has_room
        own = {"w_bits": bits, "w_zero_point": zero_point}
        return self.draft.constant(values.astype(np.int8)), own

    def layer(self, x):
        x, known = self.narrowed(x)
        channels, filters = self.shape(x)[-1], int(self.rng.integers(1, 20))
        kind = pick(self.rng, ["product", "product", "conv", "depthwise", "groups"])
        if kind == "product":
            w, own = self.weights(channels, filters)
            return self.apply(Matmul(**known, **own), x, w)
        groups = {"conv": 1, "depthwise": channels, "groups": 2 - channels % 2}[kind]
        filters = channels if kind == "depthwise" else groups * filters
        w, own = self.weights(pick(self.rng, [1, 3]), 2, channels // groups, filters)
        strides = pick(self.rng, [(1, 1), (2, 1), (2, 2)])
        kernel = Conv(groups=groups, padding=(1, 1, 0, 1), strides=strides, **known, **own)
        return self.apply(kernel, x, w)

    def finished(self, sums):
        """Return the sums with a bias, scaled so that those of the sample fill a narrow type."""
        cols, stage = self.shape(sums)[-1], pick(self.rng, [Bias(), FineBias()])
        most = 2**14 if isinstance(stage, FineBias) else 4
        bias = self.draft.constant(self.rng.integers(-most, most, cols, np.int32))
        if self.rng.random() < 0.1:
            self.draft.output(f"sums{len(self.draft.nodes)}", sums)
        biased = self.apply(stage, sums, bias)
        dtype = pick(self.rng, ["int8", "uint8", *["int16"] * (self.most_x >= 8)])
        values = self.sample[biased]
        if self.rng.random() < 0.1:
            levels = np.sort(self.rng.choice(values.ravel(), (pick(self.rng, [1, cols]), 5)))
            return self.apply(Threshold(dtype, 1, 2), biased, self.draft.constant(levels))
        reach = limits(dtype)[1] if self.most_x >= 8 else 2**self.most_x
        parts = scale_parts(reach / max(2 * values.std(), 1))
        scale = (self.draft.constant(np.array(part, np.int32)) for part in parts)
        return self.apply(Requantize(dtype, "even"), biased, *scale)


def random_precisions(rng, widths):
    layers, shape = _Layers(rng, *widths), tuple(int(rng.integers(1, n)) for n in (3, 6, 9, 24))
    x = layers.draft.input("x", Spec(shape, "int8"))
    layers.sample[x] = rng.integers(-128, 128, shape, np.int8)
    for _ in range(rng.integers(1, 5)):
        x = layers.finished(layers.layer(x))
    layers.draft.output("y", x)
    return layers.draft.finish("precisions")
