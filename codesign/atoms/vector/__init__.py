"""A vector unit: the sum of one or two tensors, through an epilogue."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from codesign.base.numbers import ceil_div
from codesign.base.table import Table
from codesign.fpga.resources import Resources
from codesign.machine.area import epilogue_resources
from codesign.machine.atom import MAX_LANES, UNBOUNDED, Atom, Datapath, table_reads
from codesign.machine.isa import (
    EPILOGUE_LATENCY,
    Fields,
    Layout,
    Widths,
    epilogue_fields,
    epilogue_layout,
)
from codesign.machine.job import HARDWARE_TYPES, Block, Job, Staging
from codesign.rewrites.hardware import invoke_rule, staging_rule
from codesign.rewrites.rule import Rule

SUM_LATENCY = 2  # from an operand's bytes to the sum that includes it


@dataclass(frozen=True)
class Vector(Atom):
    """`lanes` elements of one operand a cycle, so a sum of two takes two cycles."""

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
        reads = f'(operand-type "{cls.KIND}" type)'
        staging = staging_rule(cls.KIND, family=cls.FAMILY, head="(Read type)", pattern=reads)
        return [invoke_rule(cls.KIND), staging]

    @property
    def datapath(self) -> Datapath:
        return Datapath(UNBOUNDED, 1, self.lanes)

    @property
    def reads(self) -> Mapping[str, int]:
        return {"activations": 4 * self.lanes, **table_reads(self.lanes)}

    @property
    def writes(self) -> int:
        return 4 * self.lanes

    def layout(self, widths: Widths) -> Layout:
        place = {"bank": 1, "address": widths.activations, "stride": widths.activations + 1}
        return {
            **epilogue_layout(widths),
            "has_y": 1,
            "x_wide": 1,  # both operands have x's type
            "x_unsigned": 1,
            "x_zero_point": -9,
            **{f"{operand}_{name}": bits for operand in "xy" for name, bits in place.items()},
        }

    def instruction(self, job: Job, block: Block, staging: Staging) -> Fields:
        x = job.activations[0]
        fields = epilogue_fields(job, len(block.m), len(block.n), staging)
        for operand, place in zip("xy", staging.activations, strict=False):
            fields |= {f"{operand}_{name}": value for name, value in place._asdict().items()}
        return fields | {
            "has_y": len(job.activations) == 2,
            "x_wide": x.dtype == "int32",
            "x_unsigned": x.dtype == "uint8",
            "x_zero_point": x.zero_point,
        }

    def cycles(self, job: Job, m: Any, k: Any, n: Any, finish: Any) -> Any:
        reads = m * ceil_div(n, self.lanes) * len(job.activations)
        return reads + SUM_LATENCY + EPILOGUE_LATENCY

    def resources(self, widths: Widths) -> Resources:
        loops = Resources(luts=12 * widths.activations, ffs=6 * widths.activations)
        lane = Resources(luts=75, ffs=64)
        return loops + lane * self.lanes + epilogue_resources(self.lanes, widths)

    def gateware(self, widths: Widths) -> Any:
        from codesign.atoms.vector.engine import VectorEngine

        return VectorEngine(self, widths)
