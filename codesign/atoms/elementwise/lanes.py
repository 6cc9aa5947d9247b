"""The instruction, timing and area of an atom that is so many copies of one lane."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from codesign.atoms.declared import Declared, estimated_parts
from codesign.base.numbers import ceil_div
from codesign.base.table import Table
from codesign.hardware.atom import MAX_LANES, UNBOUNDED, Datapath
from codesign.hardware.fpga.part_counts import Guessed, PartCounts, registers
from codesign.hardware.isa import READ_LATENCY, Fields, Layout, Widths
from codesign.hardware.job import Job
from codesign.hardware.memory import ACTIVATIONS, Port
from codesign.hardware.tiling import Block, Staging
from codesign.ir.dtypes import item_bytes
from codesign.rewrites.hardware import invoke_rule, staging_rule
from codesign.rewrites.patterns import PatternRule
from codesign.rewrites.rule import Rule
from codesign.rewrites.software import window_rule

OPERAND_LATENCY = READ_LATENCY + 2  # from the step that reads the last operand to the lanes' start

# LUTs and flip-flops around the lanes, for each bit of an address.
_LOOPS = Guessed.at("stream_address_bit", 6, 4)
_MATRIX = Guessed.at("stream_matrix_bit", 3.5, 1)


@dataclass(frozen=True)
class Lanes(Declared):
    """Row by row, it reads `lanes` elements of each operand in turn, and writes their results."""

    INPUTS: ClassVar[Mapping[str, str]]  # the dtype of each operand, by name
    OUTPUT: ClassVar[str]
    REWRITE: ClassVar[str]  # the term that it takes the place of
    RULE: ClassVar[PatternRule]
    SWEEP: ClassVar[Mapping[str, Sequence[int]]] = {"lanes": (1, 4, 16)}

    lanes: int

    @staticmethod
    @abstractmethod
    def model(*operands: Any) -> Any:
        """Return its result, in NumPy."""

    @abstractmethod
    def lane(self, m: Any, start: Any, *operands: Any) -> Any:
        """Add one lane to the Amaranth module `m`, and return its result.

        The operands change only in cycles in which `start` is high.
        """

    @classmethod
    def parameters(cls) -> list[str]:
        return cls.own_parameters()

    @classmethod
    def options(cls, table: Table) -> dict[str, int]:
        return {"lanes": table.power_of_two("lanes", 1, MAX_LANES, 4)}

    @classmethod
    def patterns(cls) -> list[PatternRule]:
        return [cls.RULE]

    @classmethod
    def rules(cls) -> list[Rule]:
        return [
            window_rule(f"{cls.KIND}-as-elements", cls.FAMILY, cls.FAMILY),
            invoke_rule(cls.KIND),
            staging_rule(cls.KIND, family=cls.FAMILY),
        ]

    @classmethod
    def stacked(cls, atoms: Sequence[Self]) -> Self:
        """Stack the timings too, so that its author's code need not work on arrays."""
        stack = super().stacked(atoms)
        vars(stack)["timing"] = np.array([atom.timing for atom in atoms]).T[..., None, None]
        return stack

    @cached_property
    def timing(self) -> tuple[int, int]:
        """Its latency, and the cycles for each start: the operands come through one port."""
        return self.latency, max(self.interval, len(self.INPUTS))

    def accepts(self, job: Job) -> bool:
        return job.head.NAME == self.FAMILY

    def narrowed(self, narrow: int) -> Self:
        return self

    @property
    def datapath(self) -> Datapath:
        return Datapath(UNBOUNDED, 1, self.lanes)

    @property
    def has_scales(self) -> bool:
        return False

    @property
    def lanes_out(self) -> Any:
        return self.lanes

    @cached_property
    def ports(self) -> tuple[Port, ...]:
        return (
            Port("activations", ACTIVATIONS, self.lanes * max(map(item_bytes, self.TYPES))),
            Port("results", ACTIVATIONS, self.lanes * item_bytes(self.OUTPUT), writes=True),
        )

    @property
    def matrices(self) -> list[str]:
        """The operands and then the result, as its instruction names them."""
        return [*(f"in{position}" for position in range(len(self.INPUTS))), "out"]

    def layout(self, widths: Widths) -> Layout:
        place = {"_bank": widths.bank, "": widths.activations, "_stride": widths.activations + 1}
        places = {name + part: bits for name in self.matrices for part, bits in place.items()}
        return dict.fromkeys("mn", widths.activations + 1) | places

    def legal(self, widths: Widths) -> dict[str, range]:
        return {name: super(Lanes, self).legal(widths)[name] for name in "mn"}

    def instruction(self, job: Job, block: Block, staging: Staging, taps: int) -> Fields:
        given = {"m": len(block.m), "n": len(block.n)}
        for name, at in zip(self.matrices, (*staging.activations, staging.result), strict=True):
            given |= {f"{name}_bank": at.bank, name: at.address, f"{name}_stride": at.stride}
        return given

    def cycles(self, job: Job, m: Any, k: Any, n: Any, taps: Any, finish: Any) -> Any:
        latency, period = self.timing
        last_read = (m * ceil_div(n, self.lanes) - 1) * period + len(self.INPUTS)
        return last_read + OPERAND_LATENCY + latency + 1

    def port_reads(self, job: Job, m: Any, k: Any, n: Any, taps: Any) -> Mapping[str, Any]:
        return {"activations": m * ceil_div(n, self.lanes) * len(self.INPUTS)}

    def part_counts(self, widths: Widths) -> PartCounts:
        address, lane = widths.activations, estimated_parts(self, "lane", ignored=["lanes"])
        held = [8 * item_bytes(dtype) for dtype in self.TYPES]
        lane += registers(sum(held) + sum(held[:-1]) + 8 * item_bytes(self.OUTPUT))
        marks = registers(address + self.lanes.bit_length() + 1, OPERAND_LATENCY + self.latency + 1)
        loops = PartCounts.of(_LOOPS, address) + PartCounts.of(
            _MATRIX, address * len(self.matrices)
        )
        return lane * self.lanes + marks + loops
