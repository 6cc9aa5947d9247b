"""The three kinds of column: with a DSP block for each product, with one for two, and of LUTs.

Each is given its rows from the top down, one a cycle. Its `sums` follow the last row's operands by
two cycles, so all kinds can stand side by side.
"""

from collections.abc import Sequence
from typing import Protocol

from amaranth.hdl import C, Cat

from codesign.atoms.product.products import UPPER, packed, products, upper_is_odd
from codesign.atoms.product.recoding import Partial, all_joined, partial_products
from codesign.atoms.systolic.shape import carry_bits
from codesign.base.numbers import ceil_log2
from codesign.rtl.parts import added, delay, wire
from codesign.rtl.ports import Hdl


class Column(Protocol):
    def add_row(self, m: Hdl, x: Hdl, weights: Sequence[Hdl]) -> None:
        """Add the next row's multiplier, for `prepared` weights."""

    def sums(self, m: Hdl) -> list[Hdl]:
        """Return the sum for each of its weights, once it has all its rows."""


class DspColumn:
    """Each DSP block multiplies, and a cycle later adds the sum from above."""

    def __init__(self, bits: int) -> None:
        self._bits, self._sum = bits, None

    def add_row(self, m: Hdl, x: Hdl, weights: Sequence[Hdl]) -> None:
        [total] = products(m, x, weights, per_dsp=1)
        if self._sum is not None:
            total = (self._sum + total)[: self._bits].as_signed()
        self._sum = delay(m, total, name="sum")

    def sums(self, m: Hdl) -> list[Hdl]:
        return [self._sum]


class PairedColumns:
    """Two columns whose sums stay packed in one word, so that the DSP blocks add them too.

    The lower sum spills into the upper, and the fabric counts by how much. One product moves that
    count by at most one, in the direction of its sign. Whether it has moved shows in the word's bit
    `UPPER`, since the upper sum's parity is known.
    """

    def __init__(self, bits: int) -> None:
        self._bits, self._rows = bits, 0
        self._word, self._odd, self._spilt = C(0), C(0), C(0, 1).as_signed()

    def add_row(self, m: Hdl, x: Hdl, weights: Sequence[Hdl]) -> None:
        word = x * packed(*weights)
        if self._rows:
            word = (self._word + word)[: UPPER + self._bits].as_signed()
            self._spilt = delay(m, self._spilt, name="spilt")
        self._rows += 1
        self._word = delay(m, word, name="sums")
        self._odd = delay(m, self._odd ^ upper_is_odd(x, *weights), name="odd")
        falls = delay(m, x[-1] ^ weights[0][-1], name="falls")

        # An up/down counter of a few bits is smaller as logic than on a carry chain.
        flips, count = self._word[UPPER] ^ self._odd ^ self._spilt[0], []
        for bit in (self._spilt | C(0, carry_bits(self._rows)))[: carry_bits(self._rows)]:
            count.append(bit ^ flips)
            flips &= bit ^ falls
        self._spilt = wire(m, Cat(count).as_signed(), "spilling")

    def sums(self, m: Hdl) -> list[Hdl]:
        lower = Cat(self._word[:UPPER], self._spilt).as_signed()
        upper = (self._word.shift_right(UPPER) - self._spilt)[: self._bits].as_signed()
        return [delay(m, each, name="sum") for each in (lower, upper)]


class LutColumn:
    """Each digit of the weights has a running sum of its own, and those are joined at the foot.

    An element is then up to five short adders side by side, and none waits for another.
    """

    def __init__(self, bits: int) -> None:
        self._bits, self._rows, self._sums = bits, 0, list[Hdl]()

    def add_row(self, m: Hdl, x: Hdl, weights: Sequence[Hdl]) -> None:
        self._rows += 1
        shares = partial_products(m, x, *weights)
        partials = zip(self._sums or [C(0)] * len(shares), shares, strict=True)
        self._sums = [
            delay(m, added(m, above, *own, len(own.bits) + ceil_log2(self._rows)), name="sum")
            for above, own in partials
        ]

    def sums(self, m: Hdl) -> list[Hdl]:
        whole = all_joined(m, [Partial(each, C(0)) for each in self._sums])
        return [delay(m, whole[: self._bits].as_signed(), name="sum")]
