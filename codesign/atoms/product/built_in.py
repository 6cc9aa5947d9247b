"""What our own arrays add to `ProductAtom`: other widths, and a choice of multipliers."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

from codesign.atoms.product import MAX_SIDE, ProductAtom
from codesign.atoms.product.area import PACKED_FACTORS
from codesign.atoms.product.tile import SKEWED, Operands
from codesign.base.errors import InputError
from codesign.base.table import Table
from codesign.hardware import isa
from codesign.hardware.atom import OPTIONAL
from codesign.hardware.fpga.family import Family
from codesign.hardware.fpga.part_counts import PartCounts
from codesign.hardware.isa import OPERAND_BITS
from codesign.hardware.job import Job
from codesign.hardware.sums import SCALED_BITS


@dataclass(frozen=True)
class BuiltInArray(ProductAtom):
    """Its multipliers come from `products.py`, which puts `per_dsp` of them in a DSP block.

    With `weight_bits` it takes only weights of at most so many bits, and with `bits` 16 it then
    reads bytes too. With `packed_bits` it reads weights that are packed, in any width from that
    up. `activation_bits` narrows multipliers that are all in LUTs. With `halves`, an array of bytes
    can write int16, and with `fine_bias` it takes that stage.
    """

    WEIGHTS = SKEWED
    MOST_BITS = 32
    # Two products can share a DSP block only where they share an activation.
    MOST_PER_DSP: ClassVar[int] = 1

    per_dsp: int = field(default=1, kw_only=True)  # with 0 they are made of LUTs
    sum_bits: int = field(default=32, kw_only=True, metadata=OPTIONAL)
    weight_bits: int = field(default=0, kw_only=True, metadata=OPTIONAL)
    packed_bits: int = field(default=0, kw_only=True, metadata=OPTIONAL)
    activation_bits: int = field(default=0, kw_only=True, metadata=OPTIONAL)
    halves: int = field(default=0, kw_only=True, metadata=OPTIONAL)
    fine_bias: int = field(default=0, kw_only=True, metadata=OPTIONAL)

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
        return {**options, "per_dsp": per_dsp, "sum_bits": sum_bits, **_widths(table, options)}

    @property
    def operand_widths(self) -> Operands:
        usual = super().operand_widths
        most_w = self.weight_bits or self.bits
        w_factor = most_w if most_w < 8 else isa.operand_bits(most_w)
        least_x = 8 if self.weight_bits else self.bits
        # Weights that are not packed take a byte each, however few bits they use.
        stored = (self.packed_bits, most_w) if self.packed_bits else (max(most_w, 8),) * 2
        # Synthesis would take too small a product out of its DSP block.
        x_factor = usual.x_factor if self.per_dsp else self.activation_bits or usual.x_factor
        return Operands(x_factor, w_factor, least_x, self.bits, *stored)

    @property
    def factor_bits(self) -> tuple[int, int]:
        """The bits of an activation and of a weight, as its multipliers take them."""
        return self.operand_widths[:2]

    @property
    def writes_halves(self) -> bool:
        return bool(self.halves) or self.bits == 16

    @property
    def takes_fine_bias(self) -> bool:
        return bool(self.fine_bias)

    def accepts(self, job: Job) -> bool:
        # Every build must take the same jobs, whether or not it narrows its activations.
        is_narrow = job.weights and job.factor_bits[0] <= (self.activation_bits or math.inf)
        return bool(is_narrow) and super().accepts(job)

    def equipped_for(self, jobs: Sequence[Job]) -> Self:
        halves = int(self.bits == 8 and not self.narrow)
        taken = list(filter(replace(self, table=1, halves=halves, fine_bias=1).accepts, jobs))
        return replace(
            self,
            table=int(any(job.epilogue.table is not None for job in taken)),
            halves=int(halves and any(job.output.bits == 16 for job in taken)),
            fine_bias=int(any(job.epilogue.fine_bias for job in taken)),
        )

    def sized_for(self, products: Sequence[Job]) -> Self:
        if self.bits == 32 or not any(job.x.bits == self.bits for job in products):
            return self
        taken = [job for job in products if job.x.bits <= self.bits]
        least, most = (pick(job.weight_bits for job in taken) for pick in (min, max))
        if most > 8:
            return self
        x_factor, w_factor = map(max, zip(*(job.factor_bits for job in taken), strict=True))
        weight_bits = min(max(w_factor, most, 2), 8)
        return replace(
            self,
            weight_bits=weight_bits if weight_bits < 8 or self.bits == 16 else 0,
            packed_bits=least if least < 8 else 0,
            activation_bits=max(x_factor, 2) if x_factor < OPERAND_BITS else 0,
        )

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


def _widths(table: Table, options: dict[str, int]) -> dict[str, int]:
    """Return the parameters that give an array other widths than its `bits`."""
    bits = options["bits"]
    own = {name: table.integer(name, 0, 8, 0) for name in ("weight_bits", "activation_bits")}
    for name in (name for name in own if own[name] == 1):
        raise table.wrong(name, "from 2 to 8; a sign takes two bits in a multiplier")
    own["packed_bits"] = table.integer("packed_bits", 0, 7, 0)
    own |= {name: table.integer(name, 0, 1, 0) for name in ("halves", "fine_bias")}
    most_w = own["weight_bits"] or bits
    for name, holds, needs in (
        ("weight_bits", bits < 32, "bits = 8 or 16"),
        ("packed_bits", own["packed_bits"] <= most_w <= 8, "weight_bits from that up to 8"),
        ("activation_bits", bits == 8, "bits = 8"),
        ("halves", bits == 8 and not options["narrow"], "bits = 8 and narrow = 0"),
    ):
        if own[name] and not holds:
            raise InputError(f"{table.where}: {name} = {own[name]} needs {needs}")
    return own
