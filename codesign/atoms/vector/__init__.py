"""A vector unit: sums, products, pooling and table look-up, through an epilogue."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from codesign.base.numbers import ceil_div
from codesign.base.table import Table
from codesign.fpga.bill import Bill, Product, Ram
from codesign.ir.kernels.quantized import TABLE_ENTRIES
from codesign.machine import area, isa
from codesign.machine.atom import MAX_LANES, UNBOUNDED, Atom, Datapath, epilogue_reads
from codesign.machine.isa import Fields, Layout, Widths
from codesign.machine.job import HARDWARE_TYPES, Job
from codesign.machine.tiling import Block, Staging
from codesign.machine.window_fields import window_fields, window_layout
from codesign.rewrites.hardware import invoke_rule, staging_rule
from codesign.rewrites.rule import Rule

OPERATIONS = ("sum", "max", "multiply", "lookup", "scaled")

ELEMENT_LATENCY = isa.READ_LATENCY + 3  # from a step of the loops to its elements
TOTAL_LATENCY = ELEMENT_LATENCY + isa.RESCALE_LATENCY + 2  # and to the totals that hold them
TABLE_WORDS = TABLE_ENTRIES // 4  # a look-up first copies its table into every lane, a word a cycle


@dataclass(frozen=True)
class Vector(Atom):
    """`lanes` elements a cycle, of one tap of a window or of one of two operands."""

    KIND = "vector"
    FAMILY = "elements"
    TYPES = HARDWARE_TYPES

    lanes: int

    @classmethod
    def parse(cls, table: Table) -> Self:
        return cls(table.power_of_two("lanes", 1, MAX_LANES, 4), **cls.options(table))

    @classmethod
    def default_sweep(cls) -> list[Self]:
        return [cls(lanes) for lanes in (1, 2, 4, 8, 16)]

    @classmethod
    def rules(cls) -> list[Rule]:
        return [invoke_rule(cls.KIND), staging_rule(cls.KIND, family=cls.FAMILY)]

    def accepts(self, job: Job) -> bool:
        return job.operation in OPERATIONS and super().accepts(job)

    @property
    def datapath(self) -> Datapath:
        return Datapath(UNBOUNDED, 1, self.lanes)

    @property
    def reads(self) -> Mapping[str, int]:
        elements = np.where(
            self.narrow, np.maximum(self.lanes, 4), 4 * self.lanes
        )  # or a table word
        return {"activations": elements.tolist(), **epilogue_reads(self.lanes)}

    def layout(self, widths: Widths) -> Layout:
        return {
            **isa.epilogue_layout(widths, self.narrow),
            **window_layout(widths),
            **isa.second_operand_layout(widths),
            "operation": len(OPERATIONS).bit_length(),
            **({} if self.narrow else {"x_wide": 1}),  # both operands have x's type
            "has_y": 1,  # it is read in place of the last tap
            "counts_padding": 1,  # the taps that fall in it pick the scale
        }

    def legal(self, widths: Widths) -> dict[str, range]:
        return super().legal(widths) | {"operation": range(len(OPERATIONS))}

    def instruction(self, job: Job, block: Block, staging: Staging, taps: int) -> Fields:
        one_channel = range(block.n.start, block.n.start + 1)
        fields = {
            **isa.epilogue_fields(job, len(block.m), len(block.n), staging),
            **window_fields(job, block, staging.activations[0], one_channel),
            "operation": OPERATIONS.index(job.operation),
            **({"x_wide": 1} if job.activations[0].dtype == "int32" else {}),
            "counts_padding": len(job.epilogue.own_scales) > 1,
        }
        if len(job.activations) == 2:
            fields |= isa.second_operand_fields(job, staging.activations[1], job.scaled)
        return fields | {"has_y": 1, "taps_across": 2} if _reads_y(job) else fields

    def cycles(self, job: Job, m: Any, k: Any, n: Any, taps: Any, finish: Any) -> Any:
        reads = job.window.down.taps * job.window.across.taps if job.window else 1 + _reads_y(job)
        latency = TOTAL_LATENCY - isa.READ_LATENCY + isa.EPILOGUE_LATENCY
        return (
            m * ceil_div(n, self.lanes) * reads
            + latency
            + TABLE_WORDS * (job.operation == "lookup")
        )

    def bill(self, widths: Widths) -> Bill:
        lane = Bill(narrow_vector_lane=self.narrow, wide_vector_lane=1 - self.narrow)
        lane += Bill.of(Product(isa.OPERAND_BITS, isa.OPERAND_BITS)) + area.RESCALER_PRODUCTS
        lane += Bill.of(Ram(32, TABLE_WORDS))
        return area.engine_bill(self, widths) + lane * self.lanes + Bill(vector=1)

    def gateware(self, widths: Widths) -> Any:
        from codesign.atoms.vector.engine import VectorEngine

        return VectorEngine(self, widths)


def _reads_y(job: Job) -> bool:
    return len(job.activations) == 2 and job.operation != "lookup"
