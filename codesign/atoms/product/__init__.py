"""What the atoms that multiply by weights share: loops, instruction, timing, and rewrites."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from codesign.atoms.product import timing
from codesign.atoms.product.area import PACKED_FACTORS, surroundings
from codesign.atoms.product.timing import Grid
from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.base.numbers import ceil_div
from codesign.base.table import Table
from codesign.hardware import isa
from codesign.hardware.area import engine_parts
from codesign.hardware.atom import MAX_LANES, Atom, Datapath, epilogue_reads
from codesign.hardware.fpga.family import Family
from codesign.hardware.fpga.part_counts import PartCounts
from codesign.hardware.isa import Fields, Layout, Widths
from codesign.hardware.job import Job
from codesign.hardware.tiling import Block, Staging
from codesign.hardware.window_fields import batch_fields, batch_layout, window_fields, window_layout
from codesign.ir.dtypes import INTEGERS, item_bytes
from codesign.rewrites.hardware import invoke_rule, staging_rule
from codesign.rewrites.rule import Facts, Rule

MAX_SIDE = 128


def _any(flags: Any) -> bool:
    return bool(flags.any() if isinstance(flags, np.ndarray) else flags)


def usual_lanes(cols: int, share: int = 4) -> int:
    """A requantiser for about every `share` columns."""
    return max(n for n in (1, 2, 4, 8, 16) if cols % n == 0 and n <= max(1, cols // share))


def parse_lanes(table: Table, cols: int, usual: int) -> int:
    lanes = table.power_of_two("lanes", 1, MAX_LANES, usual)
    if cols % lanes:
        raise InputError(f"{table.where}: cannot share {cols} cols evenly among {lanes} lanes")
    return lanes


@dataclass(frozen=True)
class ProductAtom(Atom):
    """It takes a grouped convolution as a dense one on just the channels that a strip needs."""

    FAMILY = "product"
    TYPES = INTEGERS
    MOST_BITS = 32
    # Two products can share a DSP block only where they share an activation.
    MOST_PER_DSP: ClassVar[int] = 1

    per_dsp: int = field(default=1, kw_only=True)  # products; with 0 they are made of LUTs

    @classmethod
    def options(cls, table: Table) -> dict[str, int]:
        options = super().options(table)
        least, most = (0, cls.MOST_PER_DSP) if options["bits"] == 8 else (1, 1)
        return {**options, "per_dsp": table.integer("per_dsp", least, most, 1)}

    @classmethod
    def longest_side(cls, table: Table) -> int:
        return MAX_SIDE * 8 // cls.options(table)["bits"]

    @property
    def operand_bits(self) -> int:
        return isa.operand_bits(self.bits)

    def extensions(self) -> list[Self]:
        fitting = (bits for bits in (16, 32) if bits * max(self.datapath[1:]) <= 8 * MAX_SIDE)
        return [replace(self, bits=bits, narrow=0) for bits in fitting if self.per_dsp == 1]

    def sparing_dsps(self, family: Family) -> list[Self]:
        packs = self.MOST_PER_DSP > 1 and self.grid.cols > 1 and family.dsps(*PACKED_FACTORS) == 1
        return [replace(self, per_dsp=products) for products in ((0, 2) if packs else (0,))]

    @cached_property
    @abstractmethod
    def grid(self) -> Grid: ...

    @classmethod
    def rules(cls) -> list[Rule]:
        # The sums of a split reduction wait in the accumulators.
        staging = staging_rule(
            cls.KIND,
            family=cls.FAMILY,
            pattern=f'(accumulators "{cls.KIND}" depth cols)',
            guard="""(<= (* tk tn) most-weights)
                (guard (or (bool-= tk k) (and (bool-<= tm depth) (bool-<= tn cols))))""",
        )
        return [invoke_rule(cls.KIND), staging]

    def facts(self) -> Facts:
        return {**super().facts(), "accumulators": [(self.KIND, self.grid.depth, self.grid.cols)]}

    def accepts(self, job: Job) -> bool:
        fusable = job.epilogue.residual is None or self.grid.residual
        sized = item_bytes(job.activations[0].dtype) == job.weight_bytes == self.bits // 8
        return job.operation == "product" and bool(fusable) and sized and super().accepts(job)

    def is_wasted_on(self, jobs: Sequence[Job]) -> bool:
        unused = self.grid.residual and not any(job.epilogue.residual for job in jobs)
        return bool(unused) or super().is_wasted_on(jobs)

    @property
    def datapath(self) -> Datapath:
        return Datapath(self.grid.depth, self.grid.rows, self.grid.cols)

    @property
    def macs(self) -> int:
        return int(self.grid.rows * self.grid.cols)

    @property
    def reads(self) -> Mapping[str, int]:
        rows, cols, lanes = self.grid[:3]
        operands = {"activations": rows * self.bits // 8, "weights": cols * self.bits // 8}
        return operands | epilogue_reads(lanes, _any(self.grid.residual))

    @abstractmethod
    def _array_parts(self) -> PartCounts: ...

    def part_counts(self, widths: Widths) -> PartCounts:
        x, w = (8 * self.reads[port] // self.bits for port in ("activations", "weights"))
        shared = engine_parts(self, widths) + surroundings(self.grid, widths, x, w)
        shared += PartCounts(half_activation=x, half_weight=w) * (self.bits == 16)
        shared += PartCounts(word_activation=x, word_weight=w) * (self.bits == 32)
        return self._array_parts() + shared

    def layout(self, widths: Widths) -> Layout:
        return {
            **isa.epilogue_layout(widths, self.narrow, self.bits),
            **(isa.residual_layout(widths) if self.grid.residual else {}),
            **window_layout(widths, self.bits),
            **batch_layout(widths, self.grid.depth),
            "strip_across": widths.activations + 1,  # from one strip's windows to the next's
            "accumulate": 1,  # onto the sums that the last instruction left
            "finish": 1,  # or else leave the sums: then m and n must fit the accumulators
            "w": widths.weights,
            "w_stride": widths.weights,
            "w_unsigned": 1,
            "w_zero_point": -self.operand_bits,
        }

    def instruction(self, job: Job, block: Block, staging: Staging, taps: int) -> Fields:
        assert job.weights is not None
        m, finish = len(block.m), block.k.stop == job.k
        channels, strip_across = self._channels(job, block)
        return {
            **isa.epilogue_fields(job, m, len(block.n), staging),
            **(isa.residual_fields(job, staging) if finish else {}),
            **window_fields(job, block, staging.activations[0], channels, taps, self.bits // 8),
            "strip_across": strip_across,
            "accumulate": block.k.start > 0,
            "finish": finish,
            **batch_fields(m, self._batch(m), self.grid.depth),
            "w": staging.weights.address,
            "w_stride": staging.weights.stride,
            "w_unsigned": job.weights.dtype == "uint8",
            "w_zero_point": job.weights.zero_point,
        }

    def _channels(self, job: Job, block: Block) -> tuple[range, int]:
        """The channels that the first strip reads, and how far each next strip moves on."""
        if job.window is None:
            return range(len(block.k)), 0
        filters, depth = job.n // job.groups, job.window.channels // job.groups
        first, count = (
            block.n.start // filters * depth,
            int(self._groups_in(job, len(block.n))) * depth,
        )
        return range(first, first + count), count * (
            count < ceil_div(len(block.n), filters) * depth
        )

    def _groups_in(self, job: Job, n: Any) -> Any:
        """The groups that a strip reads: its own if it holds whole ones, or else the block's."""
        if job.groups == 1:
            return 1
        filters, cols = job.n // job.groups, self.grid.cols
        return ceil_div(np.where(cols % filters == 0, np.minimum(n, cols), n), filters)

    def _batch(self, m: Any) -> Any:
        """Pixels go through the accumulators in batches as equal as can be."""
        return ceil_div(m, ceil_div(m, self.grid.depth))

    def cycles(self, job: Job, m: Any, k: Any, n: Any, taps: Any, finish: Any) -> Any:
        total = timing.cycles(self.grid, finish=finish, **self._loops(job, m, k, n, taps))
        return total + finish * isa.RESIDUAL_LATENCY if job.epilogue.residual else total

    def port_reads(self, job: Job, m: Any, k: Any, n: Any, taps: Any) -> Mapping[str, Any]:
        return timing.port_reads(self.grid, **self._loops(job, m, k, n, taps))

    def _loops(self, job: Job, m: Any, k: Any, n: Any, taps: Any) -> dict[str, Any]:
        run = job.window.channels // job.groups * taps if job.window else k
        gathered = run * self._groups_in(job, n)
        return {"m": m, "batch": self._batch(m), "taps": k // run, "run": gathered, "n": n}

    def holds(self, m: Any, n: Any) -> Any:
        return (m <= self.grid.depth) & (n <= self.grid.cols)

    def weight_shape(self, job: Job, m: Any, k: Any, n: Any) -> tuple[Any, Any]:
        return k * self._groups_in(job, n), n

    def pack(self, job: Job, block: Block, weights: Array) -> Array:
        """Each filter meets the other groups' channels with weights that count as zero."""
        if job.window is None or job.weights is None or job.groups == 1:
            return weights
        filters, depth = job.n // job.groups, job.window.channels // job.groups
        seen = self._groups_in(job, len(block.n))
        own = np.arange(seen)[:, None, None] == np.arange(len(block.n)) // filters % seen
        by_tap = weights.reshape(-1, 1, depth, len(block.n))
        return np.where(own, by_tap, job.weights.zero_point).reshape(-1, len(block.n))

    def takes_any_weights(self, job: Job) -> bool:
        return job.groups == 1
