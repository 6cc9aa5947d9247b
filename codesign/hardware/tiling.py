"""The blocks that a job is cut into, and where a block's data lies on chip."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

ORDERS = ("mnk", "nmk")


class Block(NamedTuple):
    """The part of a job that one instruction does."""

    m: range
    k: range
    n: range


class Tiling(NamedTuple):
    """The loop order, outermost first, and the size of a block along each axis.

    A convolution reads `taps` neighbouring taps as one run of bytes. With `segment`, the engines
    all finish before the step, after it, and after at most so many of its blocks.
    """

    order: str
    m: int
    k: int
    n: int
    taps: int = 1
    segment: int = 0

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.m, self.k, self.n

    def blocks(self, m: int, k: int, n: int) -> Iterator[Block]:
        cuts = {"m": cut(m, self.m), "k": cut(k, self.k), "n": cut(n, self.n)}
        rows_first = self.order[0] == "m"
        for outer, inner, depth in product(*(cuts[axis] for axis in self.order)):
            yield Block(outer, depth, inner) if rows_first else Block(inner, depth, outer)


def cut(extent: int, size: int) -> list[range]:
    return [range(start, min(start + size, extent)) for start in range(0, extent, size)]


class Place(NamedTuple):
    """Where a matrix lies in a scratchpad: the bytes to its first row, and between rows."""

    bank: int
    address: int
    stride: int


class Staging(NamedTuple):
    """Where a block's operands and result lie while its instruction runs."""

    activations: tuple[Place, ...]
    weights: Place
    bias: int
    scale: int
    result: Place
