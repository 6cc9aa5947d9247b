"""A weight-stationary systolic array with a fused epilogue."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Self

from codesign.atoms.product import MAX_DEPTH, parse_lanes, usual_depth, usual_lanes
from codesign.atoms.product.area import multiplier_parts
from codesign.atoms.product.built_in import BuiltInArray
from codesign.atoms.product.tile import TileInputs
from codesign.atoms.systolic.shape import COLUMNS_PER_HOP, array_latency, array_sum_bits, hops
from codesign.base.table import Table
from codesign.hardware.fpga.part_counts import PartCounts, registers
from codesign.hardware.isa import OPERAND_BITS


@cache
def _array_parts(rows: int, cols: int, per_dsp: int, bits: int) -> PartCounts:
    sum_bits = array_sum_bits(rows, bits)
    # A DSP block that holds one product may hold its sum too.
    sums = "systolic_dsp_sum_bit" if per_dsp == 1 and bits < 32 else "systolic_lut_sum_bit"
    part_counts = multiplier_parts(cols, per_dsp, bits) * rows + PartCounts.of(
        sums, (rows - 1) * cols * sum_bits
    )
    # The spare weight is in the fabric, wherever the other one is.
    part_counts += (PartCounts(systolic_weight=bits / OPERAND_BITS) + registers(bits)) * (
        rows * cols
    )
    part_counts += registers(bits * rows * hops(cols)) + PartCounts(
        word_systolic=rows * cols * (bits == 32)
    )
    for row in range(rows):
        part_counts += registers(bits, row + 2)
    for hop in (col // COLUMNS_PER_HOP for col in range(cols)):
        part_counts += registers(bits, hop) + registers(sum_bits, hops(cols) - hop)
    return part_counts


@dataclass(frozen=True)
class Systolic(BuiltInArray):
    """`rows` by `cols` multipliers, `depth` rows of accumulators, and `lanes` requantisers, which
    can also add a residual if `residual` is 1."""

    KIND = "systolic"
    MOST_PER_DSP = 2

    rows: int
    cols: int
    lanes: int
    depth: int
    residual: int = 0

    @classmethod
    def parse(cls, table: Table) -> Self:
        rows, cols = (
            table.integer(side, 1, cls.longest_side(table), 16) for side in ("rows", "cols")
        )
        lanes = parse_lanes(table, cols, usual_lanes(cols))
        depth = table.power_of_two("depth", 4, MAX_DEPTH, usual_depth(rows))
        return cls(
            rows, cols, lanes, depth, table.integer("residual", 0, 1, 0), **cls.options(table)
        )

    @classmethod
    def default_sweep(cls) -> list[Self]:
        sides = [2**power for power in range(7)]
        return [
            cls(rows, cols, lanes, usual_depth(rows), residual)
            for rows in sides
            for cols in sides
            for lanes in sorted({1, usual_lanes(cols), min(cols, 16)})
            for residual in range(1 + (lanes == usual_lanes(cols) and min(rows, cols) >= 4))
        ]

    @property
    def tile(self) -> tuple[int, int]:
        return self.rows, self.cols

    @property
    def latency(self) -> int:
        return array_latency(self.rows, self.cols)

    def usual(self) -> dict[str, int]:
        return {"lanes": usual_lanes(self.cols), "depth": usual_depth(self.rows)}

    def resources(self) -> PartCounts:
        return _array_parts(self.rows, self.cols, self.per_dsp, self.operand_bits)

    def multiply(self, m: Any, inputs: TileInputs) -> list[Any]:
        from codesign.atoms.systolic.array import add_array

        return add_array(m, inputs, self.per_dsp)
