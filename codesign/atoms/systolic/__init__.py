"""A weight-stationary systolic array with a fused epilogue."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Self

from codesign.atoms.product import ProductAtom, parse_lanes, usual_lanes
from codesign.atoms.product.area import multiplier_parts
from codesign.atoms.product.timing import Grid
from codesign.base.numbers import ceil_log2, next_power_of_two
from codesign.base.table import Table
from codesign.hardware.fpga.part_counts import PartCounts, registers
from codesign.hardware.isa import OPERAND_BITS, Widths

COLUMNS_PER_HOP = 4  # columns that share one register of each activation


def hops(cols: Any) -> Any:
    return (cols - 1) // COLUMNS_PER_HOP


def array_latency(rows: Any, cols: Any) -> Any:
    return rows + hops(cols) + 3


def array_sum_bits(rows: int, operand_bits: int) -> int:
    return min(2 * operand_bits + ceil_log2(rows), 32)


def _usual_depth(rows: int) -> int:
    # Twice the rows, so that no batch of a long product is too short to hide its weights' load.
    return max(32, next_power_of_two(2 * rows))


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
class Systolic(ProductAtom):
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
        depth = table.power_of_two("depth", 4, 4096, _usual_depth(rows))
        return cls(
            rows, cols, lanes, depth, table.integer("residual", 0, 1, 0), **cls.options(table)
        )

    @classmethod
    def default_sweep(cls) -> list[Self]:
        sides = [2**power for power in range(7)]
        return [
            cls(rows, cols, lanes, _usual_depth(rows), residual)
            for rows in sides
            for cols in sides
            for lanes in sorted({1, usual_lanes(cols), min(cols, 16)})
            for residual in range(1 + (lanes == usual_lanes(cols) and min(rows, cols) >= 4))
        ]

    @cached_property
    def grid(self) -> Grid:
        latency = array_latency(self.rows, self.cols)
        return Grid(self.rows, self.cols, self.lanes, self.depth, latency, self.residual)

    def usual(self) -> dict[str, int]:
        return {"lanes": usual_lanes(self.cols), "depth": _usual_depth(self.rows)}

    def _array_parts(self) -> PartCounts:
        return _array_parts(self.rows, self.cols, self.per_dsp, self.operand_bits)

    def gateware(self, widths: Widths) -> Any:
        from codesign.atoms.systolic.array import SystolicEngine

        return SystolicEngine(self, widths)
