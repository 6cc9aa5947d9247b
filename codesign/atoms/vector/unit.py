"""The vector unit's parameters, instruction, timing and area."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from codesign.base.errors import InputError
from codesign.base.numbers import ceil_div
from codesign.base.table import Table
from codesign.hardware import area, isa
from codesign.hardware.atom import MAX_LANES, OPTIONAL, UNBOUNDED, Datapath, TiledAtom
from codesign.hardware.fpga.part_counts import PartCounts, Product, Ram
from codesign.hardware.isa import Fields, Layout, Widths
from codesign.hardware.job import Job
from codesign.hardware.memory import ACTIVATIONS, Port
from codesign.hardware.tiling import Block, Staging
from codesign.hardware.window_fields import window_fields, window_layout
from codesign.ir.dtypes import INTEGERS
from codesign.ir.kernels.arithmetic import Add, Bias, Clamp, Relu, Requantize
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.coding import WeightedAdd
from codesign.ir.kernels.layout import Transpose
from codesign.ir.kernels.quantized import TABLE_ENTRIES, Lookup, Multiply, ScaledAdd
from codesign.ir.kernels.rows import FACTOR_BITS, FixedNormalize, FixedSoftmax, TableSoftmax
from codesign.ir.kernels.windows import Pool
from codesign.rewrites.hardware import invoke_rule, staging_rule
from codesign.rewrites.rule import Rule
from codesign.rewrites.software import window_rule

OPERATIONS = ("sum", "max", "multiply", "lookup", "scaled")
PLAIN_OPERATIONS = ("sum", "max", "lookup")  # without multipliers, a sum is divided by its taps
ROW_OPERATIONS = ("softmax", "normalize")
# The operation that runs each kernel that can be a job's first stage. A sum of one term is a copy.
_OPERATION_OF: dict[type[Kernel], str] = {
    **dict.fromkeys((Add, Bias, Clamp, Relu, Requantize, Transpose, Pool), "sum"),
    Multiply: "multiply",
    Lookup: "lookup",
    ScaledAdd: "scaled",
    WeightedAdd: "scaled",
    TableSoftmax: "softmax",
    FixedNormalize: "normalize",
    FixedSoftmax: "classify",
}
# The fields that a unit without multipliers lacks. Its `y` is only ever a look-up table.
_SCALING = {
    *("has_bias", "bias", "per_channel", "scale", "rounding", "zero_point", "counts_padding"),
    *("has_y", "y_stride", "y_zero_point", "x_multiplier", "x_shift", "y_multiplier", "y_shift"),
}

ELEMENT_LATENCY = isa.READ_LATENCY + 3  # from a step of the loops to its elements
TOTAL_LATENCY = ELEMENT_LATENCY + isa.RESCALE_LATENCY + 2  # and to the totals that hold them
TABLE_WORDS = TABLE_ENTRIES // 4  # a look-up first copies its table into every lane, a word a cycle

POWER_WORDS = TABLE_ENTRIES // 2  # a softmax does the same
PRODUCT_LATENCY = isa.READ_LATENCY + 6  # from a step of a row's pass to its products
SOLVE_LATENCY = 2 * FACTOR_BITS + 1

CLASS_LATENCY = isa.READ_LATENCY + 5  # from a step of a classifier's pass to its power
CLASS_PAUSE = CLASS_LATENCY + 1  # before the next pass can use what one has found
RECIPROCAL_LATENCY = 8 * 32
_FEW_CLASSES = 32  # for no more, the table and the reciprocal take about as long as a host does


def total_latency(lanes: Any) -> Any:
    """Return the cycles from a pass's last step to its total."""
    return PRODUCT_LATENCY + 1 + sum(lanes > 2**level for level in range(MAX_LANES.bit_length()))


@dataclass(frozen=True)
class VectorUnit(TiledAtom):
    """`lanes` elements a cycle, of one tap of a window or of one of two operands.

    With `normalize`, it also takes the softmax and the layer norm of rows. With `classify`, it
    takes TFLite's softmax, whose rounding is another. With `multiply` 0 it has no multiplier, and
    only pools, looks up and copies.
    """

    KIND = "vector"
    FAMILY = "elements"
    TYPES = INTEGERS

    lanes: int
    normalize: int = field(default=0, kw_only=True, metadata=OPTIONAL)
    classify: int = field(default=0, kw_only=True, metadata=OPTIONAL)
    multiply: int = field(default=1, kw_only=True, metadata=OPTIONAL)

    @classmethod
    def parse(cls, table: Table) -> Self:
        lanes = table.power_of_two("lanes", 1, MAX_LANES, 4)
        extras = {name: table.integer(name, 0, 1, 0) for name in ("normalize", "classify")}
        atom = cls(
            lanes, **extras, multiply=table.integer("multiply", 0, 1, 1), **cls.options(table)
        )
        if not atom.multiply and (any(extras.values()) or not atom.narrow):
            cause = "multiply = 0 needs narrow = 1, and neither normalize nor classify"
            raise InputError(f"{table.where}: {cause}")
        return atom

    @classmethod
    def default_sweep(cls) -> list[Self]:
        return [cls(lanes) for lanes in (1, 2, 4, 8, 16)]

    @classmethod
    def rules(cls) -> list[Rule]:
        return [
            window_rule("transpose-as-elements", cls.FAMILY, "swap"),
            window_rule("rows-as-elements", cls.FAMILY, "rows"),
            invoke_rule(cls.KIND),
            staging_rule(cls.KIND, family=cls.FAMILY),
        ]

    @property
    def operations(self) -> tuple[str, ...]:
        if not self.multiply:
            return PLAIN_OPERATIONS
        return OPERATIONS + ROW_OPERATIONS * self.normalize + ("classify",) * self.classify

    def extensions(self) -> list[Self]:
        by_rows = replace(self, normalize=1), replace(self, classify=1)
        return [*by_rows, replace(self, bits=16, narrow=0), replace(self, multiply=0, narrow=1)]

    def is_wasted_on(self, jobs: Sequence[Job]) -> bool:
        unused = self.normalize and not any(_operation(job) in ROW_OPERATIONS for job in jobs)
        classes = (job.n for job in jobs if _operation(job) == "classify")
        unused = unused or (self.classify and max(classes, default=0) <= _FEW_CLASSES)
        return bool(unused) or super().is_wasted_on(jobs)

    def accepts(self, job: Job) -> bool:
        is_able = _operation(job) in self.operations and (self.multiply or _is_plain(job))
        return bool(is_able) and super().accepts(job)

    @property
    def has_scales(self) -> bool:
        return bool(np.any(self.multiply))

    @property
    def datapath(self) -> Datapath:
        return Datapath(UNBOUNDED, 1, self.lanes)

    @property
    def lanes_out(self) -> Any:
        return self.lanes

    @cached_property
    def ports(self) -> tuple[Port, ...]:
        # Even a narrow unit reads a whole word at a time while it copies a table.
        width = np.where(self.narrow, np.maximum(self.lanes, 4), 4 * self.lanes).tolist()
        return Port("activations", ACTIVATIONS, width), *self.epilogue_ports()

    def layout(self, widths: Widths) -> Layout:
        layout = {
            **isa.epilogue_layout(widths, self.narrow, self.bits, scales=self.has_scales),
            **window_layout(widths, self.bits),
            **isa.second_operand_layout(widths),
            "operation": len(self.operations).bit_length(),
            **({} if self.narrow else {"x_wide": 1}),  # both operands have x's type
            **({"x_half": 1} if self.bits == 16 else {}),
            "has_y": 1,  # it is read in place of the last tap
            "counts_padding": 1,  # the taps that fall in it pick the scale
        }
        return {name: layout[name] for name in layout if self.multiply or name not in _SCALING}

    def legal(self, widths: Widths) -> dict[str, range]:
        legal = super().legal(widths) | {"operation": range(len(self.operations))}
        return {name: legal[name] for name in legal if self.multiply or name not in _SCALING}

    def instruction(self, job: Job, block: Block, staging: Staging, taps: int) -> Fields:
        one_channel = range(block.n.start, block.n.start + 1)
        fields = {
            **isa.epilogue_fields(job, len(block.m), len(block.n), staging),
            **window_fields(job, block, staging.activations[0], one_channel),
            "operation": self.operations.index(_operation(job)),
            **{32: {"x_wide": 1}, 16: {"x_half": 1}, 8: {}}[job.x.bits],
            "x_multiplier": job.epsilon,
            "counts_padding": len(job.epilogue.own_scales) > 1,
        }
        if len(job.activations) == 2:
            fields |= isa.second_operand_fields(job, staging.activations[1], job.head)
        if not self.multiply:
            return {name: fields[name] for name in fields if name not in _SCALING}
        return fields | {"has_y": 1, "taps_across": 2} if _reads_y(job) else fields

    def cycles(self, job: Job, m: Any, k: Any, n: Any, taps: Any, finish: Any) -> Any:
        if _operation(job) == "classify":
            latency = CLASS_LATENCY - isa.READ_LATENCY + isa.EPILOGUE_LATENCY
            passes = 3 * n * np.ones_like(self.lanes)  # it uses one lane, however many there are
            return TABLE_ENTRIES + m * (passes + 2 * CLASS_PAUSE + RECIPROCAL_LATENCY) + latency
        if job.whole_rows:
            softmax = _operation(job) == "softmax"
            pauses = 2 * total_latency(self.lanes) + SOLVE_LATENCY * (1 if softmax else 2)
            latency = PRODUCT_LATENCY + 1 - isa.READ_LATENCY + isa.EPILOGUE_LATENCY
            return m * (3 * ceil_div(n, self.lanes) + pauses) + latency + POWER_WORDS * softmax
        latency = TOTAL_LATENCY - isa.READ_LATENCY + isa.EPILOGUE_LATENCY
        return self.port_reads(job, m, k, n, taps)["activations"] + latency

    def port_reads(self, job: Job, m: Any, k: Any, n: Any, taps: Any) -> Mapping[str, Any]:
        if _operation(job) == "classify":
            return {"activations": TABLE_ENTRIES + 3 * m * n}
        down, across = job.x.pixel_axes
        reads = down.taps * across.taps + _reads_y(job)
        table = {"lookup": TABLE_WORDS, "softmax": POWER_WORDS}.get(_operation(job), 0)
        return {
            "activations": m * ceil_div(n, self.lanes) * (3 if job.whole_rows else reads) + table
        }

    def part_counts(self, widths: Widths) -> PartCounts:
        if not self.multiply:
            lane = PartCounts(plain_vector_lane=1) + PartCounts.of(Ram(32, TABLE_WORDS))
            return area.engine_parts(self, widths) + lane * self.lanes + PartCounts(plain_vector=1)
        lane = PartCounts(narrow_vector_lane=self.narrow, wide_vector_lane=1 - self.narrow)
        lane += PartCounts.of(Product(isa.OPERAND_BITS, isa.OPERAND_BITS)) + area.RESCALER_PRODUCTS
        lane += PartCounts.of(Ram(32, TABLE_WORDS))
        lane += PartCounts(half_vector_lane=self.bits == 16)
        shared = PartCounts(vector=1)
        if self.normalize:
            lane += PartCounts(row_lane=1) + PartCounts.of(Product(18, 16))
            lane += PartCounts.of(Ram(30, POWER_WORDS))
            shared += PartCounts(row_passes=1)
        if self.classify:
            shared += PartCounts(class_passes=1) + PartCounts.of(Ram(31, TABLE_ENTRIES))
        return area.engine_parts(self, widths) + lane * self.lanes + shared


def _operation(job: Job) -> str:
    """Return the operation that runs the job, or an empty name if there is none."""
    is_max = isinstance(job.head, Pool) and job.head.mode == "max"
    return "max" if is_max else _OPERATION_OF.get(type(job.head), "")


def _is_plain(job: Job) -> bool:
    """Return whether the job is a copy, a look-up, a maximum or a mean that needs no scale."""
    down, across = job.x.pixel_axes
    is_countable = _operation(job) == "max" or down.taps * across.taps < 2**isa.COUNT_BITS
    is_scaled = job.epilogue.bias is not None or job.epilogue.scale is not None
    return is_countable and not is_scaled and not _reads_y(job)


def _reads_y(job: Job) -> bool:
    """Return whether a second operand is read element by element, which a table is not."""
    return len(job.activations) == 2 and bool(job.activations[1].loops)
