"""Kernels that slide a window over images laid out as [batch, height, width, channels]."""

from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from codesign.base.arrays import Array
from codesign.base.errors import check_choice
from codesign.ir.dtypes import INTEGERS, Spec, limits
from codesign.ir.geometry import Projection, Range
from codesign.ir.kernels.arithmetic import Matmul
from codesign.ir.kernels.base import Kernel, Sums, check_integers, check_value, require

POOL_MODES = ("max", "average", "sum")


@dataclass(frozen=True, kw_only=True)
class Windowed(Kernel):
    """Pairs are (down, across). `padding` is (top, bottom, left, right), and adds nothing."""

    strides: tuple[int, ...] = (1, 1)
    dilations: tuple[int, ...] = (1, 1)
    padding: tuple[int, ...] = (0, 0, 0, 0)

    @abstractmethod
    def taps(self, *operands: Spec) -> tuple[int, ...]:
        """The window's size, before dilation."""

    def _spans(self, taps: tuple[int, ...]) -> list[int]:
        return [(count - 1) * step + 1 for count, step in zip(taps, self.dilations, strict=True)]

    def _pixels(self, *operands: Spec) -> tuple[int, ...]:
        """The result's batch, height and width."""
        x = operands[0]
        require(len(x.shape) == 4, f"{x} must have the axes [batch, height, width, channels]")
        check_integers("strides", self.strides, 1, 2)
        check_integers("dilations", self.dilations, 1, 2)
        check_integers("padding", self.padding, 0, 4)
        spans = self._spans(self.taps(*operands))
        padded = [x.shape[1] + sum(self.padding[:2]), x.shape[2] + sum(self.padding[2:])]
        room = [size - span for size, span in zip(padded, spans, strict=True)]
        require(min(room) >= 0, f"a window of {spans} does not fit the padded image of {padded}")
        return x.shape[0], room[0] // self.strides[0] + 1, room[1] // self.strides[1] + 1

    def windows(self, x: Array, taps: tuple[int, ...], fill: float) -> Array:
        """A view with the axes [batch, height, width, taps down, taps across, channels]."""
        top, bottom, left, right = self.padding
        padded = np.pad(x, [(0, 0), (top, bottom), (left, right), (0, 0)], constant_values=fill)
        every = sliding_window_view(padded, tuple(self._spans(taps)), axis=(1, 2))
        (down, across), (tap_down, tap_across) = self.strides, self.dilations
        return np.moveaxis(every[:, ::down, ::across, :, ::tap_down, ::tap_across], 3, 5)

    def _image_projection(self, *operands: Spec, channelwise: bool) -> Projection | None:
        """A projection may not leave its tensor, nor miss part of the selection."""
        x, (down, across) = operands[0], self.strides
        matrix = (1, 0, 0, 0), (0, down, 0, 0), (0, 0, across, 0), (0, 0, 0, int(channelwise))
        shape = 1, *self._spans(self.taps(*operands)), 1 if channelwise else x.cols
        projection = Projection(matrix, (0, 0, 0, 0), shape)
        covered = projection(Range.of(self.infer(*operands)[0].shape)) == Range.of(x.shape)
        return projection if covered and not any(self.padding) else None


@dataclass(frozen=True, kw_only=True)
class Conv(Windowed):
    """Each window times `w[taps down, taps across, channels / groups, filters]`, as `Matmul` does.

    A group of filters sees its own group of channels; depthwise has a group for each channel.
    """

    NAME = "cd:conv"
    OPERANDS = ("x", "w")

    groups: int = 1
    x_zero_point: int = 0
    w_zero_point: int = 0
    x_bits: int = 0
    w_bits: int = 0

    @property
    def product(self) -> Matmul:
        return Matmul(self.x_zero_point, self.w_zero_point, self.x_bits, self.w_bits)

    @property
    def with_zero_weights(self) -> "Conv":
        """The same for weights that have been padded. One bit has no value that counts as 0."""
        return replace(self, w_bits=2) if self.w_bits == 1 else self

    @property
    def CONSTANTS(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.product.CONSTANTS

    def check_constant(self, position: int, values: Array) -> None:
        self.product.check_constant(position, values)

    def taps(self, *operands: Spec) -> tuple[int, ...]:
        return operands[1].shape[:2]

    def infer(self, *operands: Spec) -> list[Spec]:
        x, w = operands
        require(len(w.shape) == 4, f"{w} must have the axes [height, width, channels, filters]")
        pixels = self._pixels(x, w)
        check_integers("groups", (self.groups,), 1)
        fits = w.shape[2] * self.groups == x.cols and w.cols % self.groups == 0
        require(fits, f"cannot convolve {x} with {w} in {self.groups} groups")
        [result] = self.product.infer(Spec((1,), x.dtype), Spec((1, 1), w.dtype))
        return [Spec((*pixels, w.cols), result.dtype)]

    def evaluate(self, *operands: Array) -> list[Array]:
        x, w = operands
        windows = self.windows(x, w.shape[:2], self.x_zero_point)
        if 1 < self.groups == w.shape[3] == x.shape[3] and x.dtype.kind == "f":
            return [np.einsum("bhwyxc,yxc->bhwc", windows, w[:, :, 0])]
        pairs = zip(np.split(windows, self.groups, -1), np.split(w, self.groups, -1), strict=True)
        results = []
        for seen, own in pairs:
            patches, filters = seen.reshape(*seen.shape[:3], -1), own.reshape(-1, own.shape[3])
            results += self.product.evaluate(patches, filters)
        return [np.concatenate(results, axis=-1)]

    def projections(self, *operands: Spec) -> list[Projection] | None:
        image = self._image_projection(*operands, channelwise=False)
        filters = Projection.following([None, None, None, 3], operands[1].shape, 4)
        return [image, filters] if image else None

    def sums(self, *operands: Spec) -> Sums:
        return Sums([{0: 3, 1: 2}] if self.groups == 1 else [])

    @property
    def is_local(self) -> bool:
        return self.groups == 1

    def macs(self, *operands: Spec) -> int:
        return self.infer(*operands)[0].rows * operands[1].size

    def elements(self, *operands: Spec) -> int:
        return 0


@dataclass(frozen=True, kw_only=True)
class Pool(Windowed):
    """The greatest, the mean, or the sum of each window of each channel.

    A mean is over the elements that are not padding; one of integers rounds ties away from zero.
    A sum of integers is of `x - x_zero_point`, in int32.
    """

    NAME = "cd:pool"

    mode: str
    size: tuple[int, ...]
    x_zero_point: int = 0

    def taps(self, *operands: Spec) -> tuple[int, ...]:
        return self.size

    def infer(self, *operands: Spec) -> list[Spec]:
        [x] = operands
        check_choice("mode", self.mode, POOL_MODES)
        check_integers("size", self.size, 1, 2)
        pixels = self._pixels(x)
        check_value("x_zero_point", self.x_zero_point, x.dtype)
        widens = self.mode == "sum" and x.dtype in INTEGERS
        require(widens or not self.x_zero_point, "only a sum of integers has a zero point")
        for axis, span in enumerate(self._spans(self.size)):
            shallow = max(self.padding[2 * axis :][:2]) < span
            dense = self.dilations[axis] <= x.shape[axis + 1]
            require(shallow and dense, "a window may not be all padding")
        return [Spec((*pixels, x.cols), "int32" if widens else x.dtype)]

    def evaluate(self, *operands: Array) -> list[Array]:
        [x] = operands
        integer = x.dtype.name in INTEGERS
        if self.mode == "max":
            least = limits(x.dtype.name)[0] if integer else -np.inf
            return [self.windows(x, self.size, least).max(axis=(3, 4))]
        values = x.astype(np.int64) - self.x_zero_point if integer else x
        total = self.windows(values, self.size, 0).sum(axis=(3, 4))
        if self.mode == "sum":
            return [total.astype(np.int32 if integer else x.dtype)]
        count = self.windows(np.ones_like(values), self.size, 0).sum(axis=(3, 4))
        mean = (
            np.sign(total) * ((2 * abs(total) + count) // (2 * count)) if integer else total / count
        )
        return [mean.astype(x.dtype)]

    def projections(self, *operands: Spec) -> list[Projection] | None:
        image = self._image_projection(*operands, channelwise=True)
        return [image] if image else None

    def elements(self, *operands: Spec) -> int:
        return self.infer(*operands)[0].size * self.size[0] * self.size[1]
