"""Atoms that multiply activations by weights: the built-in arrays, and a plugin's.

A subclass describes only its array. This class supplies the rest: the instruction, the loops that
walk a convolution or a matrix product tile by tile, the accumulators, the epilogue, the rewrites,
the exact timing and the checker.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from codesign.atoms.declared import Declared, estimated_parts
from codesign.atoms.product import timing
from codesign.atoms.product.area import surroundings
from codesign.atoms.product.packing import PackedReads, packed_rows
from codesign.atoms.product.tile import (
    PRELOADED,
    SKEWED,
    STREAMED,
    WEIGHT_ORDERS,
    Grid,
    Operands,
    TileInputs,
)
from codesign.base.arrays import Array
from codesign.base.errors import InputError, check_choice
from codesign.base.numbers import ceil_div, ceil_log2, next_power_of_two
from codesign.base.table import Table
from codesign.hardware import isa
from codesign.hardware.area import engine_parts
from codesign.hardware.atom import MAX_LANES, OPTIONAL, Datapath
from codesign.hardware.fpga.part_counts import PartCounts
from codesign.hardware.isa import Fields, Layout, Widths
from codesign.hardware.job import Job
from codesign.hardware.memory import ACTIVATIONS, WEIGHTS, Port
from codesign.hardware.tiling import Block, Staging
from codesign.hardware.window_fields import batch_fields, batch_layout, window_fields, window_layout
from codesign.ir.dtypes import INTEGERS
from codesign.ir.kernels.base import require
from codesign.rewrites.hardware import invoke_rule, staging_rule
from codesign.rewrites.rule import Rule

MAX_SIDE = 128
MAX_DEPTH = 4096


def usual_lanes(cols: int, share: int = 4) -> int:
    """Return the requantisers that give one to about every `share` columns."""
    return max(n for n in (1, 2, 4, 8, 16) if cols % n == 0 and n <= max(1, cols // share))


def usual_depth(rows: int) -> int:
    """Return twice the rows, so that no batch of a long product is too short to hide its load."""
    return max(32, next_power_of_two(2 * rows))


def parse_lanes(table: Table, cols: int, usual: int) -> int:
    lanes = table.power_of_two("lanes", 1, MAX_LANES, usual)
    if cols % lanes:
        raise InputError(f"{table.where}: cannot share {cols} cols evenly among {lanes} lanes")
    return lanes


@dataclass(frozen=True)
class ProductAtom(Declared):
    """An array that multiplies a vector of activations by a `tile` of weights.

    A subclass sets `KIND`, and may set `WEIGHTS`, `VERILOG` and `SWEEP`. Its parameters are
    annotated whole numbers. Those called `lanes`, `depth` and `residual` shape what surrounds the
    array: its requantisers, its rows of accumulators, and whether its epilogue can add a residual.
    Every array also has the parameter `table`, which gives its epilogue a look-up table.
    """

    WEIGHTS: ClassVar[str] = PRELOADED

    FAMILY = "product"
    TYPES = INTEGERS
    MOST_BITS = 8
    CHANNELWISE: ClassVar[bool] = False  # each column multiplies an activation of its own
    KEEPS_SUMS: ClassVar[bool] = False  # it is its own accumulators, with a row for each pixel

    table: int = field(default=0, kw_only=True, metadata=OPTIONAL)

    @property
    @abstractmethod
    def tile(self) -> tuple[int, int]:
        """The rows and the columns of the weights that it multiplies by at once."""

    @property
    @abstractmethod
    def latency(self) -> int:
        """The cycles from a vector to its sums."""

    @abstractmethod
    def multiply(self, m: Any, inputs: TileInputs) -> Sequence[Any]:
        """Add the array to the Amaranth module `m`, and return the signed sum of each column."""

    # What follows is ours.

    @classmethod
    def options(cls, table: Table) -> dict[str, int]:
        return super().options(table) | {"table": table.integer("table", 0, 1, 0)}

    def equipped_for(self, jobs: Sequence[Job]) -> Self:
        with_table = replace(self, table=1)
        is_used = any(job.epilogue.table is not None and with_table.accepts(job) for job in jobs)
        return with_table if is_used else self

    @property
    def operand_widths(self) -> Operands:
        return Operands(*[isa.operand_bits(self.bits)] * 2, *[self.bits] * 4)

    def check_figures(self) -> None:
        check_choice("order of weights", self.WEIGHTS, WEIGHT_ORDERS)
        tile = self.tile
        require(isinstance(tile, Sequence) and len(tile) == 2, "its tile must be (rows, cols)")
        sides = Table(dict(zip(("rows", "cols"), tile, strict=True)), "its tile", ("rows", "cols"))
        rows = sides.integer("rows", 1, MAX_SIDE)
        cols = sides.integer("cols", 1, 1 if self.WEIGHTS == STREAMED else MAX_SIDE)
        super().check_figures()
        earliest = rows - 1 if self.WEIGHTS == SKEWED else 0
        require(self.latency >= earliest, f"its last weights come {earliest} cycles after a vector")
        own = Table(self.values(), "its parameters", self.parameters())
        parse_lanes(own, cols, 1)
        own.integer("residual", 0, 1, 0)
        own.integer("depth", 4, MAX_DEPTH, 4)

    @cached_property
    def grid(self) -> Grid:
        (rows, cols), own = self.tile, self.values()
        if self.WEIGHTS == STREAMED or self.CHANNELWISE:
            depth = 1  # no weight serves a second pixel, so nothing is gained by batching them
        else:
            depth = rows if self.KEEPS_SUMS else own.get("depth", usual_depth(rows))
        grid = Grid(
            rows=rows,
            cols=cols,
            lanes=own.get("lanes", usual_lanes(cols)),
            depth=depth,
            latency=self.latency + rows * (self.WEIGHTS == PRELOADED),
            interval=self.interval,
            residual=own.get("residual", 0),
            table=self.table,
            strided=own.get("strided", 0) if self.CHANNELWISE else 0,
            weight_port=0,
            operands=self.operand_widths,
            weights=self.WEIGHTS,
            channelwise=self.CHANNELWISE,
            keeps_sums=self.KEEPS_SUMS,
        )
        reads, whole = grid.packed_reads, grid.weights_read * grid.operands.most_w // 8
        return grid._replace(weight_port=reads.port_bytes if reads else whole)

    @classmethod
    def stacked(cls, atoms: Sequence[Self]) -> Self:
        """Stack the grids too, so that a subclass's own code need not work on arrays."""
        stack, numbers = super().stacked(atoms), Grid._fields.index("operands")
        columns = np.array([atom.grid[:numbers] for atom in atoms]).T[..., None, None]
        widths = np.array([atom.grid.operands for atom in atoms]).T[..., None, None]
        # Atoms mostly agree on these, and one number for all keeps the search's arrays small.
        operands = Operands(*(each if np.ptp(each) else each.flat[0] for each in widths))
        grid: Any = (*columns, operands, *atoms[0].grid[numbers + 1 :])
        vars(stack)["grid"] = Grid(*grid)
        return stack

    @classmethod
    def rules(cls) -> list[Rule]:
        return [invoke_rule(cls.KIND), staging_rule(cls.KIND, family=cls.FAMILY)]

    def accepts(self, job: Job) -> bool:
        if job.weights is None or (job.epilogue.residual and not self.grid.residual):
            return False
        if job.epilogue.table is not None and not self.table:
            return False
        own, (x_factor, w_factor) = self.grid.operands, job.factor_bits
        # Constant bytes can be widened to int16 as they are stored.
        stores = job.weights.bits in (max(own.most_w, 8), 8 if own.most_w == 16 else None)
        fits = self.bits == 32 or (x_factor <= own.x_factor and w_factor <= own.w_factor)
        reads = job.x.bits in (own.least_x, own.most_x) and job.weight_bits <= own.most_w
        return stores and fits and reads and super().accepts(job)

    def is_wasted_on(self, jobs: Sequence[Job]) -> bool:
        unused = self.grid.residual and not any(job.epilogue.residual for job in jobs)
        return bool(unused) or super().is_wasted_on(jobs)

    @property
    def operand_bits(self) -> int:
        return isa.operand_bits(self.bits)

    @property
    def datapath(self) -> Datapath:
        return Datapath(self.grid.depth, self.grid.rows, self.grid.cols)

    @property
    def macs(self) -> int:
        """The products a cycle, rounded up so that no array counts as having none."""
        return int(ceil_div(self.grid.rows * self.grid.cols, self.grid.interval))

    @property
    def lanes_out(self) -> Any:
        return self.grid.lanes

    @cached_property
    def ports(self) -> tuple[Port, ...]:
        grid = self.grid
        return (
            Port("activations", ACTIVATIONS, grid.activations_read * self.bits // 8),
            Port("weights", WEIGHTS, grid.weight_port),
            *self.epilogue_ports(bool(np.any(grid.residual)), bool(np.any(grid.table))),
        )

    def part_counts(self, widths: Widths) -> PartCounts:
        around = engine_parts(self, widths) + surroundings(self.grid, widths)
        return estimated_parts(self, "array") + around

    def gateware(self, widths: Widths) -> Any:
        from codesign.atoms.product.engine import ProductEngine

        return ProductEngine(self, self.grid, widths, self.multiply)

    def trial(self, samples: int, rng: np.random.Generator) -> Any:
        from codesign.atoms.product.trial import array_trial

        return array_trial(self.grid, self.multiply, samples, rng)

    def checker(self, unit: str, memories: Any) -> Any:
        from codesign.atoms.product.check import ProductChecker

        return ProductChecker(unit, self, self.grid, memories)

    def layout(self, widths: Widths) -> Layout:
        own, reads = self.grid.operands, self.grid.packed_reads
        return {
            **self.epilogue_layout(widths),
            **(isa.residual_layout(widths) if self.grid.residual else {}),
            **(isa.lookup_layout() if self.table else {}),
            **({"strided": 1} if self.grid.strided else {}),
            **window_layout(widths, self.bits),
            **batch_layout(widths, self.grid.depth),
            "strip_across": widths.activations + 1,  # from one strip's windows to the next's
            "accumulate": 1,  # onto the sums that the last instruction left
            "finish": 1,  # or else leave the sums: then m and n must fit the accumulators
            "w": widths.weights,
            "w_stride": widths.weights,
            "w_unsigned": 1,
            "w_zero_point": -isa.operand_bits(max(own.most_w, 8)),
            **({"x_half": 1} if own.least_x < own.most_x else {}),
            **(_packed_layout(reads) if reads else {}),
        }

    def instruction(self, job: Job, block: Block, staging: Staging, taps: int) -> Fields:
        assert job.weights is not None
        m, finish = len(block.m), block.k.stop == job.k
        channels, strip_across = self._channels(job, block)
        fields = {
            **isa.epilogue_fields(job, m, len(block.n), staging),
            **(isa.residual_fields(job, staging) if finish else {}),
            **isa.lookup_fields(job, staging),
            **window_fields(job, block, staging.activations[0], channels, taps, job.x.bits // 8),
            "strip_across": strip_across,
            "accumulate": block.k.start > 0,
            "finish": finish,
            **batch_fields(m, self._batch(m), self.grid.depth),
            "w": staging.weights.address,
            "w_stride": staging.weights.stride,
            "w_unsigned": job.weights.dtype == "uint8",
            "w_zero_point": job.weights.zero_point,
            **({"x_half": 1} if job.x.bits > self.grid.operands.least_x else {}),
        }
        if not (reads := self.grid.packed_reads):
            return fields
        bits = int(self._stored_bits(job))
        return fields | {
            "w_stride": ceil_div(staging.weights.stride * bits, 8),
            "w_width": reads.widths.index(bits),
            "w_step": reads.weights * bits,
            "w_rest": ((fields["run"] - 1) % reads.weights + 1) * bits * reads.any_start,
        }

    # A grouped convolution runs as a dense one on just the channels that a strip of columns needs.

    def _channels(self, job: Job, block: Block) -> tuple[range, int]:
        """Return the channels that the first strip reads, and how far each next strip moves on."""
        if not job.x.is_image:
            return block.k, 0
        filters, depth = job.n // job.groups, _channels_a_group(job)
        first = block.n.start // filters * depth
        count = int(self._groups_in(job, len(block.n))) * depth
        strips_differ = count < ceil_div(len(block.n), filters) * depth
        return range(first, first + count), count * strips_differ

    def _groups_in(self, job: Job, n: Any) -> Any:
        """Return the groups that a strip reads: its own if it holds whole ones, or the block's."""
        if job.groups == 1:
            return 1
        filters, cols = job.n // job.groups, self.grid.cols
        return ceil_div(np.where(cols % filters == 0, np.minimum(n, cols), n), filters)

    def _batch(self, m: Any) -> Any:
        """Return the size of the most nearly equal batches in which `m` pixels are accumulated."""
        return ceil_div(m, ceil_div(m, self.grid.depth))

    def cycles(self, job: Job, m: Any, k: Any, n: Any, taps: Any, finish: Any) -> Any:
        total = timing.cycles(self.grid, self._trips(job, m, k, n, taps), finish)
        return total + finish * isa.RESIDUAL_LATENCY if job.epilogue.residual else total

    def port_reads(self, job: Job, m: Any, k: Any, n: Any, taps: Any) -> Mapping[str, Any]:
        return timing.port_reads(self.grid, self._trips(job, m, k, n, taps))

    def _trips(self, job: Job, m: Any, k: Any, n: Any, taps: Any) -> timing.Trips:
        run = _channels_a_group(job) * taps if job.x.is_image else k
        return timing.Trips(m, self._batch(m), k // run, run * self._groups_in(job, n), n)

    def holds(self, m: Any, n: Any) -> Any:
        return (m <= self.grid.depth) & (n <= self.grid.cols)

    def weight_shape(self, job: Job, m: Any, k: Any, n: Any) -> tuple[Any, Any]:
        terms = k * self._groups_in(job, n)
        return (n, terms) if self.WEIGHTS == STREAMED else (terms, n)

    def pack(self, job: Job, block: Block, weights: Array) -> Array:
        if job.weights and job.groups > 1:
            # Each filter meets the other groups' channels with weights that count as zero.
            filters, seen = job.n // job.groups, self._groups_in(job, len(block.n))
            own = np.arange(seen)[:, None, None] == np.arange(len(block.n)) // filters % seen
            by_tap = weights.reshape(-1, 1, _channels_a_group(job), len(block.n))
            weights = np.where(own, by_tap, job.weights.zero_point).reshape(-1, len(block.n))
        return weights.T if self.WEIGHTS == STREAMED else weights

    def _stored_bits(self, job: Job) -> Any:
        """Return the width of a job's weights in memory. One bit has no value that counts as 0."""
        has_zeros = job.groups > 1 and not self.CHANNELWISE
        return np.maximum(max(job.weight_bits, 2 * has_zeros), self.grid.operands.least_w)

    def stored_weight_bytes(self, job: Job, m: Any, k: Any, n: Any) -> Any:
        rows, cols = self.weight_shape(job, m, k, n)
        return rows * ((cols * self._stored_bits(job) + 7) // 8)

    def stored_weights(self, job: Job, block: Block, weights: Array) -> bytes:
        if (bits := int(self._stored_bits(job))) < 8:
            return packed_rows(self.pack(job, block, weights), bits)
        widened = weights if bits == 8 * weights.itemsize else weights.astype(np.int16)
        return super().stored_weights(job, block, widened)

    def takes_any_weights(self, job: Job) -> bool:
        is_as_given = job.weights is not None and self._stored_bits(job) == job.weights.bits
        return bool(is_as_given) and job.groups == 1 and self.WEIGHTS != STREAMED


def _packed_layout(reads: PackedReads) -> Layout:
    """Return the fields for packed weights. With those, `w_stride` counts bytes."""
    step = (reads.weights * reads.widths[-1]).bit_length()
    return {
        "w_width": ceil_log2(len(reads.widths)),  # its position among those that the array reads
        "w_step": step,  # the bits of one read
        "w_rest": step * reads.any_start,  # and of a run's last
    }


def _channels_a_group(job: Job) -> int:
    return job.x.axes[-1].size // job.groups
