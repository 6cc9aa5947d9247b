"""What our own arrays add to `ProductAtom`: wider operands, and a choice of multipliers."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

from codesign.atoms.product import MAX_SIDE, ProductAtom
from codesign.atoms.product.area import PACKED_FACTORS
from codesign.atoms.product.tile import SKEWED
from codesign.base.errors import InputError
from codesign.base.table import Table
from codesign.hardware.atom import OPTIONAL
from codesign.hardware.fpga.family import Family
from codesign.hardware.fpga.part_counts import PartCounts
from codesign.hardware.sums import SCALED_BITS


@dataclass(frozen=True)
class BuiltInArray(ProductAtom):
    """Its multipliers come from `products.py`, which puts `per_dsp` of them in a DSP block."""

    WEIGHTS = SKEWED
    MOST_BITS = 32
    # Two products can share a DSP block only where they share an activation.
    MOST_PER_DSP: ClassVar[int] = 1

    per_dsp: int = field(default=1, kw_only=True)  # with 0 they are made of LUTs
    sum_bits: int = field(default=32, kw_only=True, metadata=OPTIONAL)

    @classmethod
    def options(cls, table: Table) -> dict[str, int]:
        options = super().options(table)
        least, most = (0, cls.MOST_PER_DSP) if options["bits"] == 8 else (1, 1)
        sum_bits = table.integer("sum_bits", min(SCALED_BITS), 32, 32)
        if sum_bits not in SCALED_BITS:
            raise table.wrong("sum_bits", "18, 25 or 32")
        if sum_bits < 32 and not options["narrow"]:
            raise InputError(f"{table.where}: sum_bits = {sum_bits} needs narrow = 1 and bits = 8")
        per_dsp = table.integer("per_dsp", least, most, 1)
        return {**options, "per_dsp": per_dsp, "sum_bits": sum_bits}

    @property
    def scaled_bits(self) -> int:
        return self.sum_bits

    @classmethod
    def longest_side(cls, table: Table) -> int:
        return MAX_SIDE * 8 // cls.options(table)["bits"]

    def extensions(self) -> list[Self]:
        fitting = (bits for bits in (16, 32) if bits * max(self.tile) <= 8 * MAX_SIDE)
        return [replace(self, bits=bits, narrow=0) for bits in fitting if self.per_dsp == 1]

    def builds(self, family: Family) -> list[Self]:
        if self.bits > 8:
            return [self]
        packs = self.MOST_PER_DSP > 1 and self.grid.cols > 1 and family.dsps(*PACKED_FACTORS) == 1
        return [replace(self, per_dsp=products) for products in range(2 + packs)]

    @abstractmethod
    def resources(self) -> PartCounts: ...

    def multiplier_parts(self) -> PartCounts:
        return self.resources()

    def with_scaled_bits(self, bits: int) -> Self:
        return replace(self, sum_bits=bits) if self.narrow else self
