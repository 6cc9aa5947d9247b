"""Weights of fewer than eight bits, as an array's memory holds them.

Each row of weights starts on a byte. Within a row they follow each other with no gap, lowest bit
first, in two's complement; but a weight of one bit is a sign, where 1 stands for -1.
"""

import math
from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.base.numbers import ceil_div


def packed_rows(weights: Array, bits: int) -> bytes:
    """Return a matrix of int8 with each element in so many bits."""
    codes = (weights < 0 if bits == 1 else weights).astype(np.uint8)
    each = np.unpackbits(codes[..., None], axis=-1, count=bits, bitorder="little")
    return np.packbits(each.reshape(len(weights), -1), axis=-1, bitorder="little").tobytes()


class PackedReads(NamedTuple):
    """The reads of an array that takes so many `weights` at a time, in any of some `widths`.

    With `any_start` a read may begin at any weight of a row, and otherwise where the last ended.
    """

    weights: int
    widths: range
    any_start: bool

    def grain(self, bits: int) -> int:
        """Return the bits of which the start of a read is a multiple, for weights of a width."""
        return math.gcd(8, bits if self.any_start else bits * self.weights)

    @property
    def shift_stages(self) -> int:
        """The stages of multiplexers that bring the start of a read down to bit 0."""
        return 3 - (min(map(self.grain, self.widths)).bit_length() - 1)

    @property
    def port_bytes(self) -> int:
        ends = (8 - self.grain(bits) + self.weights * bits for bits in self.widths)
        return int(ceil_div(max(ends), 8))
