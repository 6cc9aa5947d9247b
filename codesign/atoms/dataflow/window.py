"""How a window moves over an image that arrives a pixel at a time, line by line.

The image passes through one long shift register, in which each tap lies a fixed number of pixels
behind the newest. Each *step* shifts it once. A result is due at the step that brings its last tap,
and a tap that then lies outside the image is replaced by the padding. Where the last results have
taps below the image, some more steps *flush* the register, with no pixel to take.
"""

from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array


class Slide(NamedTuple):
    """A window's motion along one axis. A negative `before` skips pixels, as a slice does."""

    size: int
    outputs: int
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0

    def position(self, output: Array | int, tap: int) -> Array | int:
        return output * self.stride + tap * self.dilation - self.before

    def inside(self, tap: int) -> range:
        """Return the outputs for which that tap lies in the image."""
        at = np.asarray(self.position(np.arange(self.outputs), tap))
        found = np.flatnonzero((at >= 0) & (at < self.size))
        return range(found[0], found[-1] + 1) if len(found) else range(0)

    @property
    def is_padded(self) -> bool:
        return self.before > 0 or int(self.position(self.outputs - 1, self.taps - 1)) >= self.size

    @property
    def is_whole(self) -> bool:
        return self.outputs == 1 and self.taps == self.size and not self.is_padded


class Window(NamedTuple):
    """It moves `down` and `across` each of a sample's `images`. Padding has the value `fill`."""

    images: int
    down: Slide = Slide(1, 1)
    across: Slide = Slide(1, 1)
    fill: int = 0

    @property
    def pixels(self) -> int:
        return self.down.size * self.across.size

    @property
    def outputs(self) -> int:
        return self.down.outputs * self.across.outputs

    @property
    def is_padded(self) -> bool:
        return self.down.is_padded or self.across.is_padded

    @property
    def rounds(self) -> int:
        """The steps over which a result is summed.

        A window that covers its whole image holds no pixels, but adds each to its sums.
        """
        return self.pixels if self.down.is_whole and self.across.is_whole else 1

    @property
    def taps(self) -> list[tuple[int, int]]:
        """The row and the column of each tap that one step reads."""
        return [(0, 0)] if self.rounds > 1 else list(np.ndindex(self.down.taps, self.across.taps))

    @property
    def inside_counts(self) -> Array:
        """How many taps lie in the image, by an address that has that count for the columns in its
        low bits, and for the rows in the others."""
        counts = (np.arange(2 ** slide.taps.bit_length()) for slide in (self.down, self.across))
        return np.outer(*counts).ravel()

    def delay(self, row: int, column: int) -> int:
        """Return how many pixels a tap lies behind the newest."""
        down, across = self.down, self.across
        lines = (down.taps - 1 - row) * down.dilation
        behind = lines * across.size + (across.taps - 1 - column) * across.dilation
        return behind if self.rounds == 1 else 0

    @property
    def delays(self) -> list[int]:
        return sorted({self.delay(*tap) for tap in self.taps})

    def due(self, y: Array | int, x: Array | int) -> Array | int:
        """Return the step of an image at which an output is due."""
        down, across = self.down, self.across
        return down.position(y, down.taps - 1) * across.size + across.position(x, across.taps - 1)

    @property
    def due_steps(self) -> Array:
        return np.ravel(self.due(*np.indices((self.down.outputs, self.across.outputs))))

    @property
    def steps(self) -> int:
        """The steps of one image."""
        last = self.due(self.down.outputs - 1, self.across.outputs - 1)
        return max(self.pixels, int(last) + 1)

    @property
    def is_orderly(self) -> bool:
        """Whether each output has a step of its own, which too much padding prevents."""
        return bool(np.all(np.diff(self.due_steps, prepend=-1) > 0))
