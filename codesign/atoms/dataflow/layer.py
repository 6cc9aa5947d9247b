"""A layer: what one stage of a pipeline computes, with its constants and its values' bounds.

Each channel of a result is a reduction of some *terms*, and then goes through some *finishes*. In a
dense layer the terms are all channels of all taps. In any other they are that channel of each tap,
or of each operand.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from codesign.atoms.dataflow.window import Window
from codesign.base.arrays import Array
from codesign.hardware import isa
from codesign.ir.dtypes import signed_bits
from codesign.ir.kernels.quantized import ScaledAdd

CONSTANT = -1  # in place of a stream, for a channel that has one value
ROM_LATENCY = 2


class Bounds(NamedTuple):
    low: int
    high: int

    @property
    def bits(self) -> int:
        """The bits that hold it, with a sign only if it needs one."""
        return signed_bits(*self) if self.low < 0 else max(self.high.bit_length(), 1)

    def including(self, *values: int) -> "Bounds":
        return Bounds(min(self.low, *values), max(self.high, *values))

    @classmethod
    def of(cls, values: Array) -> "Bounds":
        return cls(int(np.min(values)), int(np.max(values)))


class Stream(NamedTuple):
    """A sample's pixels on their way from stage to stage, each with all its channels."""

    pixels: int
    channels: int
    bounds: Bounds

    @property
    def bits(self) -> int:
        return self.channels * self.bounds.bits


@dataclass(frozen=True, eq=False)
class Finish:
    """A function of each result. `constants` are arrays that have a value for each channel."""

    given: Bounds
    gives: Bounds
    constants: tuple[Array, ...]

    @property
    def latency(self) -> int:
        return 1


class Limit(Finish):
    """It clamps to the bounds that it `gives`."""


@dataclass(frozen=True, eq=False)
class Offset(Finish):
    """It adds its constant, as `Bias` does or else as `FineBias` does."""

    is_fine: bool


@dataclass(frozen=True, eq=False)
class Scale(Finish):
    """It requantises by a multiplier and a shift, and clamps to the bounds that it `gives`."""

    rounding: str
    zero_point: int

    @cached_property
    def plain_shift(self) -> int | None:
        """The bits that it drops, if that is all that its scale does in every channel."""
        multiplier, shift = (int(each[0]) for each in self.constants)
        is_uniform = all(np.all(each == each[0]) for each in self.constants)
        dropped = shift - multiplier.bit_length() + 1
        is_plain = is_uniform and multiplier.bit_count() == 1 and self.rounding == "even"
        return dropped if is_plain and 0 < dropped < self.given.bits else None

    @property
    def latency(self) -> int:
        return 1 if self.plain_shift else isa.REQUANTIZE_LATENCY


class MeanOfInside(Scale):
    """It divides by the taps that lie in the image. So its constants are not by channel, but by
    the window's `inside_counts`."""


@dataclass(frozen=True, eq=False)
class Table(Finish):
    """It looks a byte up among the `entries`."""

    entries: Array

    @property
    def latency(self) -> int:
        return ROM_LATENCY


@dataclass(frozen=True, eq=False)
class Levels(Finish):
    """It counts the constants that a value reaches, as `Threshold` does."""

    first: int
    stride: int

    @property
    def latency(self) -> int:
        return 2


Pick: TypeAlias = tuple[int, int]  # a stream and its channel, or `CONSTANT` and a value


@dataclass(eq=False)
class Layer:
    """`picks` are the elements of the pixel that it reads, which have the bounds `x`.

    `weights` have the axes rounds, terms and channels. A sum begins at `start`, which has the bias
    and what the operands' zero points add up to. A sum that is `scaled` rescales its two terms.
    """

    name: str
    picks: list[Pick]
    x: Bounds
    window: Window
    channels: int
    start: Array
    sums: Bounds
    is_dense: bool = False
    is_maximum: bool = False
    weights: Array | None = None
    scaled: ScaledAdd | None = None
    finishes: list[Finish] = field(default_factory=list)
    # These only describe it.
    kernels: list[str] = field(default_factory=list)
    precision: str = ""
    macs: int = 0

    @property
    def sources(self) -> list[int]:
        """The streams that it reads. Stream 0 is the input, and each layer's is one more."""
        return sorted({stream for stream, _ in self.picks} - {CONSTANT})

    @cached_property
    def terms(self) -> int:
        """The terms that one step gives to each channel."""
        return len(self.window.taps) * len(self.picks) // (1 if self.is_dense else self.channels)

    @cached_property
    def weight_bounds(self) -> Bounds:
        assert self.weights is not None
        return Bounds.of(self.weights)

    @property
    def output(self) -> Stream:
        bounds = self.finishes[-1].gives if self.finishes else self.sums
        return Stream(self.window.images * self.window.outputs, self.channels, bounds)
