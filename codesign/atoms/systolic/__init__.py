"""A weight-stationary systolic array with a fused epilogue."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Self

from codesign.atoms.product import MAX_DEPTH, MAX_SIDE, parse_lanes, usual_depth, usual_lanes
from codesign.atoms.product.area import PACKED_FACTORS, digit_bits, digits_of, multiplier_parts
from codesign.atoms.product.built_in import BuiltInArray
from codesign.atoms.product.shapes import worthwhile_arrays
from codesign.atoms.product.tile import TileInputs
from codesign.atoms.systolic.shape import (
    COLUMNS_PER_HOP,
    array_latency,
    array_sum_bits,
    carry_bits,
    column_kinds,
    hops,
)
from codesign.base.errors import InputError
from codesign.base.numbers import ceil_log2, round_up
from codesign.base.table import Table
from codesign.hardware.atom import OPTIONAL
from codesign.hardware.fpga.family import Family
from codesign.hardware.fpga.part_counts import PartCounts, Product, registers
from codesign.hardware.isa import OPERAND_BITS
from codesign.hardware.job import Job

_LUT_RAM_ROWS, _DEEP = 16, 512  # the rows of the shallowest LUT RAM, and of a block RAM
_LONG_STRIP = 2**15  # bytes of weights
_MACS_A_RESIDUAL_LANE = 16  # in a smaller array, a vector unit is the cheaper way to add


@cache
def _column_parts(rows: int, per_dsp: int, x_bits: int, w_bits: int) -> PartCounts:
    """Return the parts of one column, or of a pair if `per_dsp` is 2. `columns.py` builds them."""
    sum_bits = array_sum_bits(rows, x_bits, w_bits)
    if per_dsp == 0:
        digits = digits_of(w_bits)
        widths = sum(digits * (x_bits + 1 + ceil_log2(row + 1)) for row in range(rows))
        joins = (digits - 1) / (digits_of(OPERAND_BITS) - 1)
        weights = registers(digit_bits(w_bits)) * (2 * rows)
        return PartCounts(digit_sum_bit=widths, digit_foot_bit=sum_bits * joins) + weights
    # The spare weight is in the fabric, wherever the other one is.
    weights = (PartCounts(systolic_weight=w_bits / OPERAND_BITS) + registers(w_bits)) * rows
    if per_dsp == 2:
        counted = sum(carry_bits(row + 1) for row in range(rows))
        logic = PartCounts(paired_row=rows, paired_carry_bit=counted, paired_foot_bit=sum_bits)
        return PartCounts.of(Product(*PACKED_FACTORS), rows) + logic + weights * 2
    # A DSP block that holds one product may hold its sum too.
    sums = "systolic_dsp_sum_bit" if x_bits < 32 else "systolic_word_sum_bit"
    products = multiplier_parts(rows, 1, x_bits, w_bits)
    return products + PartCounts.of(sums, (rows - 1) * sum_bits) + weights


@cache
def _array_parts(rows: int, cols: int, per_dsp: int, lut_cols: int, *bits: int) -> PartCounts:
    counts = Counter(kind for _, kind in column_kinds(cols, per_dsp, lut_cols))
    columns = (_column_parts(rows, kind, *bits) * count for kind, count in counts.items())
    return sum(columns, _delay_parts(rows, cols, *bits))


@cache
def _delay_parts(rows: int, cols: int, x_bits: int, w_bits: int) -> PartCounts:
    """Return the registers that skew the operands, and that line up the sums again."""
    sum_bits = array_sum_bits(rows, x_bits, w_bits)
    part_counts = registers(x_bits * rows * hops(cols)) + _skew_parts(rows, x_bits)
    for hop, count in Counter(col // COLUMNS_PER_HOP for col in range(cols)).items():
        part_counts += registers(w_bits * count, hop)
        part_counts += registers(sum_bits * count, hops(cols) - hop)
    return part_counts


@cache
def _skew_parts(rows: int, bits: int) -> PartCounts:
    return sum((registers(bits, row + 2) for row in range(rows)), PartCounts())


def _depths(rows: int, cols: int, pixels: int, longest: int) -> list[int]:
    """Return the depths of accumulators to try, given the most pixels and the longest reduction.

    A batch hides the loading of its weights once it has `rows` pixels. Deep accumulators let a
    reduction that is too long for the memories use each weight more often.
    """
    depths = {usual_depth(rows), max(round_up(rows, _LUT_RAM_ROWS), usual_depth(1))}
    depths |= {_DEEP} if longest * cols > _LONG_STRIP and rows * cols >= _DEEP // 2 else set()
    return sorted({min(depth, max(pixels, 4)) for depth in depths})


@dataclass(frozen=True)
class Systolic(BuiltInArray):
    """`rows` by `cols` multipliers, `depth` rows of accumulators, and `lanes` requantisers, which
    can also add a residual if `residual` is 1. Whatever `per_dsp` is, the multipliers of the last
    `lut_cols` columns are made of LUTs."""

    KIND = "systolic"
    MOST_PER_DSP = 2

    rows: int
    cols: int
    lanes: int
    depth: int
    residual: int = 0
    lut_cols: int = field(default=0, kw_only=True, metadata=OPTIONAL)

    @classmethod
    def parse(cls, table: Table) -> Self:
        rows, cols = (
            table.integer(side, 1, cls.longest_side(table), 16) for side in ("rows", "cols")
        )
        lanes = parse_lanes(table, cols, usual_lanes(cols))
        depth = table.integer("depth", 4, MAX_DEPTH, usual_depth(rows))
        residual, options = table.integer("residual", 0, 1, 0), cls.options(table)
        lut_cols = table.integer("lut_cols", 0, MAX_SIDE, 0)
        if lut_cols and options["bits"] > 8:
            raise InputError(f"{table.where}: lut_cols needs bits = 8")
        if lut_cols >= cols:
            raise InputError(f"{table.where}: lut_cols must be below cols; per_dsp = 0 takes all")
        lut_cols *= bool(options["per_dsp"])  # or all columns are of LUTs anyway
        return cls(rows, cols, lanes, depth, residual, lut_cols=lut_cols, **options)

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

    @classmethod
    def shaped_for(cls, jobs: Mapping[Job, float]) -> list[Self]:
        dense = {job: times for job, times in jobs.items() if job.weights and job.groups == 1}
        products = dense or {job: times for job, times in jobs.items() if job.weights}
        if not products:
            return [cls(1, 1, 1, usual_depth(1))]
        pixels = max(job.m // job.batches for job in products)
        longest = max(job.k for job in products if job.m // job.batches > min(pixels - 1, _DEEP))
        return [
            cls(rows, cols, lanes, depth, residual)
            for rows, cols, lanes in worthwhile_arrays(products)
            for depth in _depths(rows, cols, pixels, longest)
            for residual in range(1 + (rows * cols >= _MACS_A_RESIDUAL_LANE * lanes))
        ]

    def builds(self, family: Family) -> list[Self]:
        """Return it all in LUTs, all in DSP blocks, and with each share of its columns in both."""
        plain = super(Systolic, replace(self, lut_cols=0)).builds(family)
        densest = plain[-1]
        counts = range(densest.per_dsp, self.cols, densest.per_dsp) if len(plain) > 1 else ()
        return plain + [replace(densest, lut_cols=self.cols - in_dsps) for in_dsps in counts]

    @property
    def tile(self) -> tuple[int, int]:
        return self.rows, self.cols

    @property
    def latency(self) -> int:
        return array_latency(self.rows, self.cols)

    def usual(self) -> dict[str, int]:
        return {"lanes": usual_lanes(self.cols), "depth": usual_depth(self.rows)}

    def resources(self) -> PartCounts:
        return _array_parts(self.rows, self.cols, self.per_dsp, self.lut_cols, *self.factor_bits)

    def multiply(self, m: Any, inputs: TileInputs) -> list[Any]:
        from codesign.atoms.systolic.array import add_array

        return add_array(m, inputs, self.per_dsp, self.lut_cols)
