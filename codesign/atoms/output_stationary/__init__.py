"""An output-stationary array: each multiplier keeps one result until it is whole."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from codesign.atoms.product import ProductAtom, parse_lanes, usual_lanes
from codesign.atoms.product.area import multiplier_parts
from codesign.atoms.product.timing import Grid
from codesign.base.table import Table
from codesign.hardware.fpga.part_counts import PartCounts
from codesign.hardware.isa import OPERAND_BITS, Widths

LATENCY = 2  # from a pixel's last weights to its sums


@dataclass(frozen=True)
class OutputStationary(ProductAtom):
    """`rows` pixels by `cols` filters at a time, so it needs no accumulator memory."""

    KIND = "output_stationary"
    MOST_PER_DSP = 2

    rows: int
    cols: int
    lanes: int
    residual: int = 0

    @classmethod
    def parse(cls, table: Table) -> Self:
        most = cls.longest_side(table)
        rows, cols = table.integer("rows", 2, most, 16), table.integer("cols", 1, most, 16)
        lanes = parse_lanes(table, cols, usual_lanes(cols))
        return cls(rows, cols, lanes, table.integer("residual", 0, 1, 0), **cls.options(table))

    @classmethod
    def default_sweep(cls) -> list[Self]:
        shapes = [(2, 2), (2, 8), (4, 4), (4, 16), (8, 8), (8, 32), (16, 16), (32, 32)]
        return [cls(rows, cols, usual_lanes(cols)) for rows, cols in shapes]

    @cached_property
    def grid(self) -> Grid:
        shape = self.rows, self.cols, self.lanes
        return Grid(*shape, self.rows, LATENCY, self.residual, sums_in_place=True)

    def usual(self) -> dict[str, int]:
        return {"lanes": usual_lanes(self.cols)}

    def _array_parts(self) -> PartCounts:
        sums = "stationary_dsp_sum" if self.per_dsp == 1 else "stationary_lut_sum"
        row = multiplier_parts(self.cols, self.per_dsp, self.operand_bits) + PartCounts.of(
            sums, self.cols
        )
        row += (
            PartCounts(half_stationary=self.bits == 16, word_stationary=self.bits == 32) * self.cols
        )
        return (
            row + PartCounts(stationary_shifter=self.rows * self.operand_bits / OPERAND_BITS)
        ) * self.rows

    def gateware(self, widths: Widths) -> Any:
        from codesign.atoms.output_stationary.engine import OutputStationaryEngine

        return OutputStationaryEngine(self, widths)
