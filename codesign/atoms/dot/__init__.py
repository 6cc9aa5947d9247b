"""A dot-product unit: a row of multipliers under an adder tree."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from codesign.atoms.product import ProductAtom
from codesign.atoms.product.area import multiplier_parts
from codesign.atoms.product.timing import Grid
from codesign.base.arrays import Array
from codesign.base.table import Table
from codesign.hardware.fpga.part_counts import PartCounts
from codesign.hardware.isa import Widths
from codesign.hardware.job import Job
from codesign.hardware.tiling import Block


@dataclass(frozen=True)
class Dot(ProductAtom):
    """`width` new weights every cycle, so it is fully used even where no weight is used twice."""

    KIND = "dot"

    width: int

    @classmethod
    def parse(cls, table: Table) -> Self:
        return cls(
            table.power_of_two("width", 2, cls.longest_side(table), 16), **cls.options(table)
        )

    @classmethod
    def default_sweep(cls) -> list[Self]:
        return [cls(2**power) for power in range(1, 7)]

    @cached_property
    def grid(self) -> Grid:
        levels = np.log2(self.width).astype(int)
        return Grid(self.width, cols=1, lanes=1, depth=1, latency=1 + levels, loads=False)

    @property
    def reads(self) -> Mapping[str, int]:
        return {**super().reads, "weights": self.width * self.bits // 8}

    def weight_shape(self, job: Job, m: Any, k: Any, n: Any) -> tuple[Any, Any]:
        return super().weight_shape(job, m, k, n)[::-1]

    def pack(self, job: Job, block: Block, weights: Array) -> Array:
        return super().pack(job, block, weights).T

    def takes_any_weights(self, job: Job) -> bool:
        return False

    def _array_parts(self) -> PartCounts:
        adder = PartCounts(dot_adder=1, half_adder=self.bits == 16, word_adder=self.bits == 32)
        adders = adder * (self.width - 1)
        return multiplier_parts(self.width, self.per_dsp, self.operand_bits) + adders

    def gateware(self, widths: Widths) -> Any:
        from codesign.atoms.dot.engine import DotEngine

        return DotEngine(self, widths)
