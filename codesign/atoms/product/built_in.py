"""What our own arrays add to `ProductAtom`: wider operands, and a choice of multipliers."""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

from codesign.atoms.product import MAX_SIDE, ProductAtom
from codesign.atoms.product.area import PACKED_FACTORS
from codesign.atoms.product.tile import SKEWED
from codesign.base.table import Table
from codesign.hardware.fpga.family import Family


@dataclass(frozen=True)
class BuiltInArray(ProductAtom):
    """Its multipliers come from `products.py`, which puts `per_dsp` of them in a DSP block."""

    WEIGHTS = SKEWED
    MOST_BITS = 32
    # Two products can share a DSP block only where they share an activation.
    MOST_PER_DSP: ClassVar[int] = 1

    per_dsp: int = field(default=1, kw_only=True)  # with 0 they are made of LUTs

    @classmethod
    def options(cls, table: Table) -> dict[str, int]:
        options = super().options(table)
        least, most = (0, cls.MOST_PER_DSP) if options["bits"] == 8 else (1, 1)
        return {**options, "per_dsp": table.integer("per_dsp", least, most, 1)}

    @classmethod
    def longest_side(cls, table: Table) -> int:
        return MAX_SIDE * 8 // cls.options(table)["bits"]

    def extensions(self) -> list[Self]:
        fitting = (bits for bits in (16, 32) if bits * max(self.tile) <= 8 * MAX_SIDE)
        return [replace(self, bits=bits, narrow=0) for bits in fitting if self.per_dsp == 1]

    def sparing_dsps(self, family: Family) -> list[Self]:
        packs = self.MOST_PER_DSP > 1 and self.grid.cols > 1 and family.dsps(*PACKED_FACTORS) == 1
        return [replace(self, per_dsp=products) for products in ((0, 2) if packs else (0,))]
