"""A vector unit: sums, products, pooling and table look-up, through an epilogue."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from codesign.base.numbers import ceil_div
from codesign.base.table import Table
from codesign.fpga.resources import Resources, ram_resources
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
TOTAL_LATENCY = ELEMENT_LATENCY + isa.REQUANTIZE_LATENCY + 2  # and to the totals that hold them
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
        return cls(table.power_of_two("lanes", 1, MAX_LANES, 4))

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
        return {"activations": 4 * self.lanes, **epilogue_reads(self.lanes)}

    def layout(self, widths: Widths) -> Layout:
        return {
            **isa.epilogue_layout(widths),
            **window_layout(widths),
            **isa.second_operand_layout(widths),
            "operation": len(OPERATIONS).bit_length(),
            "x_wide": 1,  # both operands have x's type
            "has_y": 1,  # it is read in place of the last tap
            "counts_padding": 1,  # the taps that fall in it pick the scale
        }

    def instruction(self, job: Job, block: Block, staging: Staging, taps: int) -> Fields:
        one_channel = range(block.n.start, block.n.start + 1)
        fields = {
            **isa.epilogue_fields(job, len(block.m), len(block.n), staging),
            **window_fields(job, block, staging.activations[0], one_channel),
            "operation": OPERATIONS.index(job.operation),
            "x_wide": job.activations[0].dtype == "int32",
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

    def resources(self, widths: Widths) -> Resources:
        lane = (
            Resources(luts=420, ffs=40, dsps=1)
            + area.OPERAND_RESCALER
            + ram_resources(32, TABLE_WORDS)
        )
        return (
            area.loop_resources(widths)
            + lane * self.lanes
            + area.epilogue_resources(self.lanes, widths)
        )

    def gateware(self, widths: Widths) -> Any:
        from codesign.atoms.vector.engine import VectorEngine

        return VectorEngine(self, widths)


def _reads_y(job: Job) -> bool:
    return len(job.activations) == 2 and job.operation != "lookup"
