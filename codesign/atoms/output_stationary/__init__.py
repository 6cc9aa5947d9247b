"""An output-stationary array: each multiplier keeps one result until it is whole."""

from dataclasses import dataclass
from typing import Any, Self

from codesign.atoms.product import parse_lanes, usual_lanes
from codesign.atoms.product.area import multiplier_parts
from codesign.atoms.product.built_in import BuiltInArray
from codesign.atoms.product.tile import TileInputs
from codesign.base.table import Table
from codesign.hardware.fpga.part_counts import PartCounts
from codesign.hardware.isa import OPERAND_BITS, Widths


@dataclass(frozen=True)
class OutputStationary(BuiltInArray):
    """`rows` pixels by `cols` filters at a time, so it needs no accumulator memory."""

    KIND = "output_stationary"
    MOST_PER_DSP = 2
    KEEPS_SUMS = True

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

    @property
    def tile(self) -> tuple[int, int]:
        return self.rows, self.cols

    @property
    def latency(self) -> int:
        """The cycles from a pixel's last weights to its sums."""
        return 2

    def usual(self) -> dict[str, int]:
        return {"lanes": usual_lanes(self.cols)}

    def resources(self) -> PartCounts:
        sums = "stationary_dsp_sum" if self.per_dsp == 1 else "stationary_lut_sum"
        row = multiplier_parts(self.cols, self.per_dsp, *self.factor_bits) + PartCounts.of(
            sums, self.cols
        )
        row += (
            PartCounts(half_stationary=self.bits == 16, word_stationary=self.bits == 32) * self.cols
        )
        return (
            row + PartCounts(stationary_shifter=self.rows * self.factor_bits[0] / OPERAND_BITS)
        ) * self.rows

    def multiply(self, m: Any, inputs: TileInputs) -> list[Any]:
        from codesign.atoms.output_stationary.engine import add_array

        return add_array(m, inputs, self.per_dsp)

    def gateware(self, widths: Widths) -> Any:
        from codesign.atoms.output_stationary.engine import OutputStationaryEngine

        return OutputStationaryEngine(self, self.grid, widths, self.multiply)
