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
from codesign.ir.kernels.arithmetic import Add, Bias, Clamp, FineBias, Relu, Requantize
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.coding import WeightedAdd
from codesign.ir.kernels.layout import Transpose
from codesign.ir.kernels.quantized import (
    KNOTS,
    TABLE_ENTRIES,
    Interpolate,
    Lookup,
    Multiply,
    ScaledAdd,
)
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
    **dict.fromkeys((Add, Bias, FineBias, Clamp, Relu, Requantize, Transpose, Pool), "sum"),
    Multiply: "multiply",
    Lookup: "lookup",
    Interpolate: "interpolate",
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
SEGMENTS = KNOTS - 1  # and for int16, either copies a pair of neighbouring knots a cycle
SEGMENT_ENTRY_BITS = 16 + 17  # a knot, and the rise to the next
INTERPOLATE_LATENCY = 3
SOLVE_LATENCY = 2 * FACTOR_BITS + 1

CLASS_LATENCY = isa.READ_LATENCY + 5  # from a step of a classifier's pass to its power
CLASS_PAUSE = CLASS_LATENCY + 1  # before the next pass can use what one has found
RECIPROCAL_LATENCY = 8 * 32
_FEW_CLASSES = 32  # for no more, the table and the reciprocal take about as long as a host does


@dataclass(frozen=True)
class VectorUnit(TiledAtom):
    """`lanes` elements a cycle, of one tap of a window or of one of two operands.

    With `normalize`, it also takes the softmax and the layer norm of rows. With `classify`, it
    takes TFLite's softmax, whose rounding is another. With `multiply` 0 it has no multiplier, and
    only pools, looks up and copies. With `interpolate` it takes functions of int16, the softmax's
    exponential among them, and with `fine_bias` it takes that stage.
    """

    KIND = "vector"
    FAMILY = "elements"
    TYPES = INTEGERS

    lanes: int
    normalize: int = field(default=0, kw_only=True, metadata=OPTIONAL)
    classify: int = field(default=0, kw_only=True, metadata=OPTIONAL)
    multiply: int = field(default=1, kw_only=True, metadata=OPTIONAL)
    interpolate: int = field(default=0, kw_only=True, metadata=OPTIONAL)
    fine_bias: int = field(default=0, kw_only=True, metadata=OPTIONAL)

    @classmethod
    def parse(cls, table: Table) -> Self:
        lanes = table.power_of_two("lanes", 1, MAX_LANES, 4)
        names = "normalize", "classify", "interpolate", "fine_bias"
        extras = {name: table.integer(name, 0, 1, 0) for name in names}
        atom = cls(
            lanes, **extras, multiply=table.integer("multiply", 0, 1, 1), **cls.options(table)
        )
        if not atom.multiply and (any(extras.values()) or not atom.narrow):
            cause = "multiply = 0 needs narrow = 1, and none of " + ", ".join(names)
            raise InputError(f"{table.where}: {cause}")
        if atom.interpolate and atom.bits != 16:
            raise InputError(f"{table.where}: interpolate = 1 needs bits = 16")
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
        others = ("classify",) * self.classify + ("interpolate",) * self.interpolate
        return OPERATIONS + ROW_OPERATIONS * self.normalize + others

    @property
    def product_latency(self) -> Any:
        """The cycles from a step of a row's pass to its products."""
        return isa.READ_LATENCY + 6 + (INTERPOLATE_LATENCY - 1) * self.interpolate

    @property
    def total_latency(self) -> Any:
        """The cycles from a pass's last step to its total."""
        levels = sum(self.lanes > 2**level for level in range(MAX_LANES.bit_length()))
        return self.product_latency + 1 + levels

    @property
    def takes_fine_bias(self) -> bool:
        return bool(self.fine_bias)

    def equipped_for(self, jobs: Sequence[Job]) -> Self:
        able = replace(self, interpolate=int(self.bits == 16), fine_bias=self.multiply)
        taken = list(filter(able.accepts, jobs))
        fine_bias = any(job.epilogue.fine_bias for job in taken)
        return replace(self, interpolate=int(any(map(_has_knots, taken))), fine_bias=int(fine_bias))

    def extensions(self) -> list[Self]:
        by_rows = replace(self, normalize=1), replace(self, classify=1)
        halves = (replace(self, bits=16, narrow=0, normalize=rows) for rows in range(2))
        return [*by_rows, *halves, replace(self, multiply=0, narrow=1)]

    def is_wasted_on(self, jobs: Sequence[Job]) -> bool:
        unused = self.normalize and not any(_operation(job) in ROW_OPERATIONS for job in jobs)
        classes = (job.n for job in jobs if _operation(job) == "classify")
        unused = unused or (self.classify and max(classes, default=0) <= _FEW_CLASSES)
        return bool(unused) or super().is_wasted_on(jobs)

    def accepts(self, job: Job) -> bool:
        is_able = _operation(job) in self.operations and (self.multiply or _is_plain(job))
        has_table = self.interpolate or not _has_knots(job)
        return bool(is_able and has_table) and super().accepts(job)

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
            **self.epilogue_layout(widths),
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
            **dict(zip(("x_multiplier", "x_shift"), job.epsilon, strict=True)),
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
            pauses = 2 * self.total_latency + SOLVE_LATENCY * (1 if softmax else 2)
            latency = self.product_latency + 1 - isa.READ_LATENCY + isa.EPILOGUE_LATENCY
            return m * (3 * ceil_div(n, self.lanes) + pauses) + latency + _table_words(job)
        latency = TOTAL_LATENCY - isa.READ_LATENCY + isa.EPILOGUE_LATENCY
        return self.port_reads(job, m, k, n, taps)["activations"] + latency

    def port_reads(self, job: Job, m: Any, k: Any, n: Any, taps: Any) -> Mapping[str, Any]:
        if _operation(job) == "classify":
            return {"activations": TABLE_ENTRIES + 3 * m * n}
        down, across = job.x.pixel_axes
        reads = down.taps * across.taps + _reads_y(job)
        steps = m * ceil_div(n, self.lanes) * (3 if job.whole_rows else reads)
        return {"activations": steps + _table_words(job)}

    def part_counts(self, widths: Widths) -> PartCounts:
        if not self.multiply:
            lane = PartCounts(plain_vector_lane=1) + PartCounts.of(Ram(32, TABLE_WORDS))
            return area.engine_parts(self, widths) + lane * self.lanes + PartCounts(plain_vector=1)
        lane = PartCounts(narrow_vector_lane=self.narrow, wide_vector_lane=1 - self.narrow)
        lane += PartCounts.of(Product(isa.OPERAND_BITS, isa.OPERAND_BITS)) + area.RESCALER_PRODUCTS
        lane += PartCounts.of(Ram(32, TABLE_WORDS))
        lane += PartCounts(half_vector_lane=self.bits == 16)
        shared = PartCounts(vector=1)
        interpolator = PartCounts(interpolator=1) + PartCounts.of(Product(17, 8))
        interpolator += PartCounts.of(Ram(SEGMENT_ENTRY_BITS, SEGMENTS))
        lane += interpolator * self.interpolate
        if self.normalize:
            lane += PartCounts(row_lane=1, half_row_lane=self.bits == 16)
            lane += PartCounts.of(Product(18, 16))
            lane += interpolator if self.interpolate else PartCounts.of(Ram(30, POWER_WORDS))
            shared += PartCounts(row_passes=1, half_row_passes=self.bits == 16)
        if self.classify:
            shared += PartCounts(class_passes=1) + PartCounts.of(Ram(31, TABLE_ENTRIES))
        return area.engine_parts(self, widths) + lane * self.lanes + shared


def _operation(job: Job) -> str:
    """Return the operation that runs the job, or an empty name if there is none."""
    is_max = isinstance(job.head, Pool) and job.head.mode == "max"
    return "max" if is_max else _OPERATION_OF.get(type(job.head), "")


def _has_knots(job: Job) -> bool:
    return job.x.bits == 16 and _operation(job) in ("interpolate", "softmax")


def _table_words(job: Job) -> int:
    """Return the cycles for which a job copies its table into the lanes."""
    of_bytes = {"lookup": TABLE_WORDS, "softmax": POWER_WORDS}
    return SEGMENTS if _has_knots(job) else of_bytes.get(_operation(job), 0)


def _is_plain(job: Job) -> bool:
    """Return whether the job is a copy, a look-up, a maximum or a mean that needs no scale."""
    down, across = job.x.pixel_axes
    is_countable = _operation(job) == "max" or down.taps * across.taps < 2**isa.COUNT_BITS
    is_scaled = job.epilogue.bias is not None or job.epilogue.scale is not None
    return is_countable and not is_scaled and not _reads_y(job)


def _reads_y(job: Job) -> bool:
    """Return whether a second operand is read element by element, which a table is not."""
    return len(job.activations) == 2 and bool(job.activations[1].loops)
