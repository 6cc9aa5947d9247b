"""A dot-product unit: a row of multipliers under an adder tree."""

from dataclasses import dataclass
from typing import Any, Self

from codesign.atoms.product.area import multiplier_parts
from codesign.atoms.product.built_in import BuiltInArray
from codesign.atoms.product.tile import STREAMED, TileInputs
from codesign.base.numbers import ceil_log2
from codesign.base.table import Table
from codesign.hardware.fpga.part_counts import PartCounts


@dataclass(frozen=True)
class Dot(BuiltInArray):
    """`width` new weights every cycle, so it is fully used even where no weight is used twice."""

    KIND = "dot"
    WEIGHTS = STREAMED

    width: int

    @classmethod
    def parse(cls, table: Table) -> Self:
        return cls(
            table.power_of_two("width", 2, cls.longest_side(table), 16), **cls.options(table)
        )

    @classmethod
    def default_sweep(cls) -> list[Self]:
        return [cls(2**power) for power in range(1, 7)]

    @property
    def tile(self) -> tuple[int, int]:
        return self.width, 1

    @property
    def latency(self) -> int:
        return 1 + ceil_log2(self.width)

    def resources(self) -> PartCounts:
        share = sum(self.factor_bits) / (2 * self.operand_bits)  # of the bits of a whole product
        adder = PartCounts(dot_adder=1, half_adder=self.bits == 16, word_adder=self.bits == 32)
        adders = adder * ((self.width - 1) * share)
        return multiplier_parts(self.width, self.per_dsp, *self.factor_bits) + adders

    def multiply(self, m: Any, inputs: TileInputs) -> list[Any]:
        from codesign.atoms.product.products import pairwise
        from codesign.rtl.parts import delay

        level = pairwise(m, inputs.x, inputs.w, self.per_dsp)
        while len(level) > 1:
            pairs = zip(level[::2], level[1::2], strict=True)
            level = [delay(m, a + b, name="sum") for a, b in pairs]
        return level
