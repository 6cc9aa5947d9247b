"""Seeded random graphs that fork and join, with every rearrangement that can be a view."""

import numpy as np

from codesign.ir.dtypes import Spec, limits
from codesign.ir.fixed_point import scale_parts
from codesign.ir.kernels.arithmetic import Add
from codesign.ir.kernels.coding import WeightedAdd
from codesign.ir.kernels.layout import Broadcast, Concat, Gather, Pad, Slice, Split, Transpose
from codesign.ir.kernels.quantized import Lookup, Multiply
from codesign.ir.kernels.rows import FixedSoftmax
from codesign.ir.kernels.windows import Conv, Pool
from codesign.ir.samples import random_array
from tests.support.blocks import Blocks
from tests.support.designs import pick

_LARGEST = 3000  # elements that a layer may give


class Branching(Blocks):
    """Each layer takes images, and gives images of the same type."""

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def constant(self, shape, dtype=None):
        return self.draft.constant(random_array(self.rng, Spec(shape, dtype or self.dtype)))

    def filtered(self, x, taps=(1, 1), filters=None, zero=None, **motion):
        """A convolution with its epilogue, which by default keeps the size of the image."""
        depth = self.shape(x)[-1] // motion.get("groups", 1)
        same = tuple(side for n in taps for side in (n // 2, (n - 1) // 2))
        zeros = {"x_zero_point": self.zero() if zero is None else zero, "w_zero_point": self.zero()}
        w = self.constant((*taps, depth, filters or self.between(1, 10)))
        y = self.apply(Conv(**{"padding": same} | motion, **zeros), x, w)
        y = self.sums(y, depth * taps[0] * taps[1])
        return self.table(y) if self.rng.random() < 0.4 else y

    def table(self, x):
        return self.apply(Lookup(), x, self.constant((256,))) if self.dtype != "int16" else x

    def added(self, x, y):
        if self.dtype == "int16" or self.rng.random() < 0.2:
            return self.apply(Add(), x, y)
        scales = [scale_parts(s) for s in self.rng.uniform(0.1, 0.5, 3) * [1, 1, 2**-18]]
        zeros = {f"{side}zero_point": self.zero() for side in ("x_", "y_", "")}
        low, high = limits(self.dtype)
        scales = self.draft.constant(np.array(scales, np.int32))
        return self.apply(WeightedAdd(low=low, high=high, **zeros), x, y, scales)

    def window(self, x):
        taps, strides = ((self.between(1, most), self.between(1, most)) for most in (3, 2))
        return self.filtered(x, taps, strides=strides)

    def bottleneck(self, x):
        """MobileNetV2's block."""
        wide, stride = self.between(2, 12), pick(self.rng, [1, 1, 2])
        y = self.filtered(x, filters=wide)
        y = self.filtered(y, (3, 3), wide, groups=wide, strides=(stride, stride))
        y = self.filtered(y, filters=self.shape(x)[-1])
        return self.added(y, x) if stride == 1 else y

    def split_and_join(self, x):
        """YOLOv8's block."""
        first, second = self.between(1, 6), self.between(1, 6)
        parts = self.draft.apply(Split((first, second)), [self.filtered(x, filters=first + second)])
        parts.append(self.added(self.filtered(parts[1], (3, 3), second), parts[1]))
        return self.filtered(self.apply(Concat(3), *parts))

    def pyramid(self, x):
        size = pick(self.rng, [2, 3, 5])
        sides = (size // 2, (size - 1) // 2) * 2
        parts = [self.filtered(x)]
        for _ in range(2):
            parts.append(self.apply(Pool(mode="max", size=(size, size), padding=sides), parts[-1]))
        return self.window(self.apply(Concat(3), *parts))

    def padded_window(self, x):
        zero, sides = self.zero(), [[0, self.between(0, 2), self.between(0, 2), 0] for _ in "ab"]
        if self.rng.random() < 0.7:
            return self.filtered(self.apply(Pad(*map(tuple, sides), zero), x), (3, 2), zero=zero)
        x = self.apply(Pad(*map(tuple, sides), limits(self.dtype)[0]), x)
        return self.apply(Pool(mode="max", size=(3, 3), padding=(1, 1, 1, 1)), x)

    def pad(self, x):
        before, after = (tuple(self.rng.choice([0, 0, 1, 3], 4).tolist()) for _ in "ab")
        return self.apply(Pad((0, *before[1:]), (after[0] % 2, *after[1:]), self.zero()), x)

    def slice(self, x):
        positions = []
        for size in self.shape(x):
            start = self.between(0, size // 2)
            part = range(start, self.between(start + 1, size))[:: pick(self.rng, [1, 1, 1, 2, -1])]
            positions.append(pick(self.rng, [part, range(size)]))
        return self.apply(Slice.taking(positions), x)

    def concat(self, x):
        axis, shape = pick(self.rng, [0, 1, 2, 3, 3]), self.shape(x)
        others = (
            lambda: x,
            lambda: self.operand(shape),
            lambda: self.filtered(x, filters=shape[3]),
        )
        parts = [pick(self.rng, [*others, others[2]])() for _ in range(self.between(2, 3))]
        joined = self.apply(Concat(axis), *parts)
        return self.table(joined) if self.rng.random() < 0.3 else joined

    def there_and_back(self, x):
        axes = self.rng.permutation(4)
        x = self.apply(Transpose(tuple(axes.tolist())), x)
        return self.apply(Transpose(tuple(axes.argsort().tolist())), x)

    def depth_to_space(self, x):
        (images, lines, pixels, _), channels = self.shape(x), self.between(1, 4)
        x = self.filtered(x, filters=4 * channels)
        x = self.draft.shaped(x, (images, lines, pixels, 2, 2, channels))
        x = self.apply(Transpose((0, 1, 3, 2, 4, 5)), x)
        return self.table(self.draft.shaped(x, (images, 2 * lines, 2 * pixels, channels)))

    def upsample(self, x):
        images, lines, pixels, channels = self.shape(x)
        if self.rng.random() < 0.5:
            x = self.draft.shaped(x, (images, lines, 1, pixels, 1, channels))
            x = self.apply(Broadcast((images, lines, 2, pixels, 2, channels)), x)
            return self.filtered(self.draft.shaped(x, (images, 2 * lines, 2 * pixels, channels)))
        for axis, size in ((1, lines), (2, pixels)):
            repeated = np.arange(size, dtype=np.int32).repeat(self.between(1, 3))
            x = self.apply(Gather(axis), x, self.draft.constant(repeated))
        return pick(self.rng, [self.filtered, self.window, self.table])(x)

    def gather(self, x):
        axis = self.between(1, 3)
        indices = self.rng.integers(-3, self.shape(x)[axis], self.between(1, 9), np.int32)
        return self.apply(Gather(axis), x, self.draft.constant(indices))

    def broadcast(self, x):
        """Squeeze-excite, a mask for each pixel, and all else of that kind."""
        taken = [range(pick(self.rng, [1, size])) for size in self.shape(x)]
        y = self.apply(Slice.taking(taken), x)
        operands = [x, pick(self.rng, [y, y, self.constant(self.shape(y))])]
        operands = operands[:: pick(self.rng, [1, -1])]
        if self.dtype == "int16" or self.rng.random() < 0.5:
            return self.added(*operands)
        return self.sums(self.apply(Multiply(self.zero(), self.zero()), *operands), 1)

    def excite(self, x):
        """Each channel times a function of its sum."""
        _, lines, pixels, _ = self.shape(x)
        total = self.apply(Pool(mode="sum", size=(lines, pixels), x_zero_point=self.zero()), x)
        return self.added(x, self.table(self.sums(total, 1)))

    def mean(self, x):
        _, lines, pixels, _ = self.shape(x)
        return self.apply(Pool(mode="average", size=(lines, pixels)), x)

    def planes(self, x):
        """An image whose channels come first, as they do in ONNX, and a thin layer on it."""
        shape = 1, self.between(2, 3), self.between(1, 3), 8
        own = self.draft.input(f"planes{len(self.draft.specs)}", Spec(shape, self.dtype))
        return self.filtered(self.apply(Transpose((0, 2, 3, 1)), own), (3, 3), self.between(1, 8))

    def whole_filter(self, x):
        _, lines, pixels, _ = self.shape(x)
        taps = pick(self.rng, [(1, pixels), (lines, 1), (lines, pixels)])
        return self.filtered(x, taps, padding=(0, 0, 0, 0))

    def multiplier(self, x):
        channels = self.shape(x)[-1]
        return self.filtered(x, (2, 3), channels * self.between(2, 3), groups=channels)

    def classify(self, x):
        if self.dtype != "int8":
            return self.window(x)
        powers = np.exp(-np.arange(256) * pick(self.rng, [0, 0.02, 0.3])) * (2**31 - 1)
        flat = self.draft.shaped(x, (self.shape(x)[0], np.prod(self.shape(x)[1:]).item()))
        shares = self.apply(FixedSoftmax(), flat, self.draft.constant(powers.astype(np.int32)))
        return self.draft.shaped(shares, self.shape(x))


def random_branching(rng, dtype=None):
    blocks = Branching(rng, dtype or pick(rng, ["int8", "int8", "uint8"]))
    names = (
        "window bottleneck bottleneck split_and_join pyramid padded_window pad slice concat concat"
    )
    names += " transpose there_and_back depth_to_space upsample gather broadcast whole_filter"
    layers = [
        getattr(blocks, name)
        for name in f"{names} multiplier classify product excite mean planes".split()
    ]
    shape = pick(rng, [1, 1, 1, 2]), *(blocks.between(1, most) for most in (14, 8, 6))
    x = blocks.draft.input("x", Spec(shape, blocks.dtype))
    for number in range(count := blocks.between(2, 5)):
        result = pick(rng, layers)(x)
        is_large = blocks.draft.specs[result].size > _LARGEST
        if is_large or number == count - 1 or rng.random() < 0.15:
            blocks.draft.output(f"y{number}", result)
        x = x if is_large else result
    return blocks.draft.finish_pruned("branching")
