"""A dot-product unit: a row of multipliers under an adder tree."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from codesign.atoms.multiplying import Multiplying
from codesign.atoms.multiplying.area import products_bill
from codesign.atoms.multiplying.timing import Grid
from codesign.base.arrays import Array
from codesign.base.table import Table
from codesign.fpga.bill import Bill
from codesign.machine.isa import Widths
from codesign.machine.job import Job
from codesign.machine.tiling import Block


@dataclass(frozen=True)
class Dot(Multiplying):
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

    def _array_bill(self) -> Bill:
        adder = Bill(dot_adder=1, half_adder=self.bits == 16, word_adder=self.bits == 32)
        adders = adder * (self.width - 1)
        return products_bill(self.width, self.per_dsp, self.operand_bits) + adders

    def gateware(self, widths: Widths) -> Any:
        from codesign.atoms.dot.engine import DotEngine

        return DotEngine(self, widths)
