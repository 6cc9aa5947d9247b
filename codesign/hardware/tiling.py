"""The blocks that a job is cut into, and where a block's data lies on chip."""

from typing import Any, NamedTuple

import numpy as np

ORDERS = ("mnk", "nmk")


class Block(NamedTuple):
    """The part of a job that one instruction does."""

    m: range
    k: range
    n: range

    @property
    def starts(self) -> tuple[int, int, int]:
        return self.m.start, self.k.start, self.n.start

    @property
    def sizes(self) -> tuple[int, int, int]:
        return len(self.m), len(self.k), len(self.n)


class Tiling(NamedTuple):
    """The loop order, outermost first, and the size of a block along each loop.

    A convolution reads `taps` neighbouring taps as one run of bytes. With `segment`, the engines
    all finish before the step, after it, and after at most so many of its blocks. A step that
    `follows` is in one group with the step before it, and their blocks take turns.
    """

    order: str
    m: int
    k: int
    n: int
    taps: int = 1
    segment: int = 0
    follows: int = 0

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.m, self.k, self.n

    @property
    def loops(self) -> list[int]:
        """The loops by number, outermost first."""
        return list(map("mkn".index, self.order))


def cut(number: Any, size: Any, extent: Any) -> tuple[Any, Any]:
    """Return the start and the size of a loop's block of that number. The last may be short."""
    start = number * size
    return start, np.minimum(size, extent - start)


class Place(NamedTuple):
    """Where a matrix lies in a memory: the bytes to its first row, and between rows.

    The rows of an image are its lines. Its pixels follow each other, unless they are `pixel` bytes
    apart. In a rolling buffer, the bytes from `wrap` on lie a whole `ring` earlier.
    """

    bank: int
    address: int
    stride: int
    pixel: int = 0
    wrap: int = 0
    ring: int = 0


class Staging(NamedTuple):
    """Where a block's operands and result lie while its instruction runs.

    The stride of the weights counts elements.
    """

    activations: tuple[Place, ...]
    weights: Place
    bias: int
    scale: int
    result: Place
    table: int = 0
