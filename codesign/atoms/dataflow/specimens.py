"""Seeded random networks that have every kind of stage between them, for calibration and tests."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from codesign.atoms.dataflow.layer import Layer
from codesign.atoms.dataflow.stage import Fold, Stage
from codesign.base.arrays import Array
from codesign.ir.draft import Draft
from codesign.ir.dtypes import Spec
from codesign.ir.fixed_point import ROUNDINGS, scale_arrays, scale_parts
from codesign.ir.kernels.arithmetic import Add, Bias, Clamp, FineBias, Matmul, Relu, Requantize
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.coding import Threshold
from codesign.ir.kernels.layout import Concat, Pad, Reshape, Slice
from codesign.ir.kernels.quantized import Lookup, Multiply, ScaledAdd
from codesign.ir.kernels.windows import Conv, Pool
from codesign.ir.workload import Workload

T = TypeVar("T")


def _pick(rng: np.random.Generator, choices: Sequence[T]) -> T:
    return choices[int(rng.integers(len(choices)))]


def random_network(
    rng: np.random.Generator, most_channels: int = 6, most_blocks: int = 4
) -> Workload:
    """Return a network of integers that begins with a product, and all of which can be stages."""
    maker = _Maker(rng, most_channels)
    x = maker.convolution(maker.x)
    blocks = (
        maker.convolution,
        maker.pool,
        maker.residual,
        maker.joined,
        maker.cut,
        maker.function,
    )
    for _ in range(rng.integers(most_blocks)):
        x = _pick(rng, blocks)(x)
    maker.draft.output("y", maker.dense(x) if rng.random() < 0.6 else x)
    return maker.draft.finish("specimen")


def narrow_perceptron(rng: np.random.Generator) -> Workload:
    """Return two dense layers whose weights and activations have few bits, as FINN's models do."""
    draft, sizes = Draft(), rng.integers(6, 25, 3).tolist()
    x, sample = (
        draft.input("x", Spec((1, sizes[0]), "int8")),
        rng.integers(-128, 128, (64, sizes[0])),
    )
    reach, top = _pick(rng, [1, 3, 7, 31]), _pick(rng, [3, 7, 15, 63])
    for shape in pairwise(sizes):
        weights = rng.integers(-reach, reach, shape, np.int8, endpoint=True)
        step = 2 ** max(round(np.log2((sums := sample @ weights).std() / top * 2)), 1)
        scale = map(draft.constant, scale_arrays(np.array(1 / step)))
        x = draft.op(
            Requantize("int8", "even"), draft.op(Matmul(), x, draft.constant(weights)), *scale
        )
        x, sample = draft.op(Clamp(0, top), x), np.clip(sums // step, 0, top)
    draft.output("y", x)
    return draft.finish("specimen")


def random_folds(
    rng: np.random.Generator, layers: Sequence[Layer], most_macs: int
) -> tuple[Fold, ...]:
    """Return a fold for each layer. A small layer is often unrolled."""
    folds = []
    for layer in layers:
        terms = layer.terms if layer.scaled else int(rng.integers(min(layer.terms, most_macs))) + 1
        lanes = int(rng.integers(min(layer.channels, max(most_macs // terms, 1)))) + 1
        if layer.terms * layer.channels <= 5 * most_macs and rng.random() < 0.3:
            terms, lanes = layer.terms, layer.channels
        folds.append(Fold(terms, lanes, _pick(rng, Stage(layer, Fold(terms, lanes)).builds)))
    return tuple(folds)


class _Maker:
    """Each block takes images and gives images. One sample's values choose the scales."""

    def __init__(self, rng: np.random.Generator, most_channels: int) -> None:
        self._rng, self._most, self.draft = rng, most_channels, Draft()
        shape = _pick(rng, [1, 1, 2]), *self._counts(8, 9, most_channels)
        self.x = self.draft.input("x", Spec(shape, "int8"))
        self._sample: dict[str, Array] = {self.x: rng.integers(-128, 128, shape, np.int8)}

    def _counts(self, *most: int) -> tuple[int, ...]:
        return tuple(int(self._rng.integers(each)) + 1 for each in most)

    def _op(self, kernel: Kernel, *operands: str | Array) -> str:
        values = (self._sample[each] if isinstance(each, str) else each for each in operands)
        tensors = (
            each if isinstance(each, str) else self.draft.constant(each) for each in operands
        )
        [self._sample[result := self.draft.op(kernel, *tensors)]] = kernel.evaluate(*values)
        return result

    def _weights(self, *shape: int) -> Array:
        reach = _pick(self._rng, [1, 3, 15, 127, 127])
        return self._rng.integers(-reach, reach, shape, np.int8, endpoint=True)

    def _zero_points(self) -> dict[str, Any]:
        return {
            "x_zero_point": _pick(self._rng, [0, 3, 100]),
            "w_zero_point": _pick(self._rng, [0, 0, -1]),
        }

    def _finished(self, sums: str) -> str:
        """Return sums as bytes again, by one of the ways that models have."""
        rng, channels = self._rng, self._sample[sums].shape[-1]
        centre = self._sample[sums].reshape(-1, channels).mean(axis=0)
        if rng.random() < 0.15:
            bias = rng.integers(-(2**14), 2**14, channels) - 2**12 * centre.clip(-1e5, 1e5)
            sums = self._op(FineBias(), sums, bias.astype(np.int32))
        elif rng.random() < 0.8:
            sums = self._op(
                Bias(), sums, (rng.integers(-99, 99, channels) - centre).astype(np.int32)
            )
        if rng.random() < 0.12:
            rows = np.sort(rng.choice(self._sample[sums].ravel(), (_pick(rng, [1, channels]), 3)))
            return self._op(Threshold("int8", -3, 2), sums, rows)
        reach = _pick(rng, [4, 60, 60])
        scale, rounding = reach / max(self._sample[sums].std(), reach), _pick(rng, ROUNDINGS)
        scales = scale * rng.uniform(0.5, 1, _pick(rng, [(), (channels,)]))
        if rng.random() < 0.25:
            scales, rounding = np.array(2 ** np.floor(np.log2(scale))), "even"
        x = self._op(Requantize("int8", rounding, _pick(rng, [0, -9])), sums, *scale_arrays(scales))
        return (
            self._op(Clamp(_pick(rng, [0, -reach]), 2 * reach - 1), x) if rng.random() < 0.6 else x
        )

    def _window(self, x: str, *, keeps_size: bool) -> tuple[tuple[int, ...], dict[str, Any]]:
        """Return the taps and the motion of a window that fits the image."""
        rng, sizes = self._rng, self._sample[x].shape[1:3]
        taps, dilations = self._counts(3, 3), [_pick(rng, [1, 1, 1, 2]) for _ in sizes]
        dilations = [min(each, size) for each, size in zip(dilations, sizes, strict=True)]
        padding: list[int] = []
        for size, count, dilation in zip(sizes, taps, dilations, strict=True):
            most = (count - 1) * dilation
            total = most if keeps_size else int(rng.integers(max(most + 1 - size, 0), most + 1))
            padding += (before := int(rng.integers(total + 1)), total - before)
        strides = (1, 1) if keeps_size else tuple(_pick(rng, [1, 1, 2, 3]) for _ in sizes)
        return taps, {"strides": strides, "dilations": tuple(dilations), "padding": tuple(padding)}

    def convolution(self, x: str, filters: int = 0) -> str:
        """With `filters`, it has so many and keeps the image's size."""
        rng, channels = self._rng, self._sample[x].shape[-1]
        taps, motion = self._window(x, keeps_size=bool(filters))
        groups = 1 if filters else _pick(rng, [1, 1, channels, 2 - channels % 2])
        filters = filters or (
            channels if groups > 2 else groups * self._counts(self._most // groups)[0]
        )
        if rng.random() < 0.2:
            top, bottom, left, right = motion.pop("padding")
            x = self._op(Pad((0, top, left, 0), (0, bottom, right, 0), _pick(rng, [0, 7])), x)
        kernel = Conv(groups=groups, **motion, **self._zero_points())
        return self._finished(
            self._op(kernel, x, self._weights(*taps, channels // groups, filters))
        )

    def pool(self, x: str) -> str:
        mode = _pick(self._rng, ["max", "sum", "average"])
        size, motion = self._window(x, keeps_size=False)
        if self._rng.random() < 0.3 or (mode == "average" and any(motion["padding"])):
            size, motion = self._sample[x].shape[1:3], {}
        x = self._op(Pool(mode=mode, size=size, x_zero_point=5 * (mode == "sum"), **motion), x)
        return self._finished(x) if mode == "sum" else x

    def residual(self, x: str) -> str:
        y = x
        for _ in range(*self._counts(2)):
            y = self.convolution(y, self._sample[x].shape[-1])
        if self._rng.random() < 0.3:
            return self._op(Add(), x, y)
        x_scale, y_scale, scale = map(scale_parts, (0.5, self._rng.uniform(0.1, 0.5), 1.7 / 2**20))
        form = {"x_zero_point": 2, "y_zero_point": -7, "zero_point": 3, "low": -100, "high": 127}
        return self._op(ScaledAdd(x_scale=x_scale, y_scale=y_scale, scale=scale, **form), x, y)

    def joined(self, x: str) -> str:
        other = self.convolution(x, *self._counts(self._most))
        return self._op(Pad((0, 0, 0, 1), (0, 0, 0, 0), 3), self._op(Concat(3), other, x))

    def cut(self, x: str) -> str:
        shape = self._sample[x].shape
        start = (
            0,
            *(each - 1 for each in self._counts(*(size // 2 + size % 2 for size in shape[1:]))),
        )
        return self._op(Slice(start, shape, (1, *self._counts(2, 2, 2))), x)

    def function(self, x: str) -> str:
        kind = _pick(self._rng, ["table", "relu", "product"])
        if kind == "table":
            return self._op(Lookup(), x, self._rng.integers(-128, 128, 256, np.int8))
        if kind == "relu":
            return self._op(Relu(), x)
        return self._finished(self._op(Multiply(2, 1), x, self._weights(self._sample[x].shape[-1])))

    def dense(self, x: str) -> str:
        images, *rest = self._sample[x].shape
        x = self._op(Reshape((images, terms := int(np.prod(rest)))), x)
        weights = self._weights(terms, *self._counts(self._most))
        sums = self._op(Matmul(**self._zero_points()), x, weights)
        return self._finished(sums) if self._rng.random() < 0.7 else sums
