"""A job: one fused kernel as the accelerator sees it."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

from codesign.base.arrays import Array
from codesign.base.numbers import ceil_div
from codesign.hardware.view import Axis, K, M, N, View, matrix
from codesign.ir.dtypes import limits, narrow_limits, signed_bits
from codesign.ir.fixed_point import IDENTITY
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.coding import WeightedAdd
from codesign.ir.kernels.quantized import ScaledSum
from codesign.ir.kernels.rows import FixedNormalize


@dataclass(frozen=True)
class Epilogue:
    """Bias, scale, zero point and clamp, applied to int32 values. The result keeps the low bytes.

    Without a `scale` operand, the number of taps that fell in the padding picks one of
    `own_scales`. A look-up `table` may follow, and `residual` then adds the job's last activation
    operand.
    """

    dtype: str
    bias: int | None = None  # an operand's position
    scale: int | None = None  # the multiplier's position; the shift follows it
    per_channel: bool = False
    rounding: str = "away"
    zero_point: int = 0
    low: int = limits("int32")[0]
    high: int = limits("int32")[1]
    own_scales: tuple[tuple[int, ...], ...] = (IDENTITY,)
    residual: ScaledSum | None = None
    table: int | None = None  # an operand's position
    fine_bias: bool = False  # the bias has bits below the point, as `FineBias` says


@dataclass(frozen=True)
class Job:
    """`m` by `n` results, each a sum of `k` terms that the kernel `head` gives, then an epilogue.

    Operands are views. The `activations` pass through the shared scratchpad, and the `weights`
    through a memory of the atom's own. A merged product has several `results`, side by side.
    """

    head: Kernel
    m: int
    k: int
    n: int
    activations: tuple[View, ...]
    results: tuple[View, ...]
    epilogue: Epilogue
    weights: View | None = None
    groups: int = 1  # each group of a window's channels feeds only its own share of the columns
    whole_rows: bool = False  # each result depends on its whole row, so blocks cannot split N
    immediate: int | None = None  # the position of a constant that goes into the instructions
    epsilon: tuple[int, int] = (0, 0)  # a norm's, with its shift, once `given` has supplied it

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.head, self.extents, self.epilogue, self.activations))

    def __getstate__(self) -> dict[str, Any]:
        """Leave the hash behind, since another process hashes text differently."""
        return {name: value for name, value in vars(self).items() if name != "_hash"}

    def given(self, values: Array) -> "Job":
        """Return the job with the values of its `immediate` operand filled in."""
        if isinstance(self.head, WeightedAdd):
            head = self.head.given(values)
            epilogue = replace(self.epilogue, own_scales=(head.scale,))
            return replace(self, head=head, epilogue=epilogue)
        if isinstance(residual := self.epilogue.residual, WeightedAdd):
            return replace(self, epilogue=replace(self.epilogue, residual=residual.given(values)))
        return replace(self, epsilon=FixedNormalize.parts(values))

    @property
    def extents(self) -> tuple[int, int, int]:
        return self.m, self.k, self.n

    @property
    def x(self) -> View:
        """The first operand, whose pixels an atom's loops walk."""
        return self.activations[0]

    @property
    def operands(self) -> tuple[View, ...]:
        return (*self.activations, self.weights) if self.weights else self.activations

    @cached_property
    def output(self) -> View:
        """All results together, as the atom writes them."""
        rows, cols = Axis.of(M, self.m, self.n), Axis.of(N, self.n, 1)
        return matrix(0, self.epilogue.dtype, rows, cols)

    @property
    def batches(self) -> int:
        """The number of equal runs of rows that each have weights of their own."""
        return self.weights.rows // self.k if self.weights else 1

    @property
    def macs(self) -> int:
        return self.m * self.k * self.n if self.weights else 0

    @property
    def result_values(self) -> int:
        return self.m * self.n

    @property
    def multiplies_bytes(self) -> bool:
        return not self.weights or self.weights.bits <= 8

    @cached_property
    def weight_bits(self) -> int:
        """The fewest bits in which each of its weights can be stored."""
        return getattr(self.head, "w_bits", 0) or (self.weights.bits if self.weights else 0)

    @cached_property
    def factor_bits(self) -> tuple[int, int]:
        """The signed bits of a product's activations and weights, less their zero points.

        Multipliers in LUTs negate an activation, so its bits also hold its opposite.
        """
        assert self.weights is not None
        (x_low, x_high), (w_low, w_high) = (
            (end - view.zero_point for end in narrow_limits(view.dtype, getattr(self.head, name)))
            for view, name in ((self.x, "x_bits"), (self.weights, "w_bits"))
        )
        largest = max(-x_low, x_high)
        return signed_bits(-largest, largest), signed_bits(w_low, w_high)

    @cached_property
    def widths(self) -> frozenset[int]:
        """The widths in bits of the elements that pass through the datapath. Tables do not."""
        return frozenset(view.bits for view in (*self.operands, self.output) if view.loops)

    @cached_property
    def is_narrow(self) -> bool:
        """Whether its activations are bytes, and its results are clamped to bytes."""
        epilogue = self.epilogue
        clamped = limits("int8")[0] <= epilogue.low <= epilogue.high <= limits("uint8")[1]
        return clamped and all(v.bits == 8 for v in (*self.activations, self.output) if v.loops)

    @cached_property
    def form(self) -> "JobForm":
        """A key that is equal for jobs that differ only in values, and so take equally long."""
        return JobForm.of(self)

    def count_boxes(self, view: View, sizes: tuple[Any, Any, Any]) -> Any:
        """Return how many different boxes of a view the blocks of those sizes read."""
        return prod(ceil_div(self.extents[loop], sizes[loop]) for loop in view.loops)

    def count_blocks(self, sizes: tuple[Any, Any, Any]) -> Any:
        return prod(ceil_div(self.extents[loop], sizes[loop]) for loop in (M, K, N))


class JobForm(str):
    """A job in words, without its zero points, clamps and scales. `job` is any job of this form."""

    job: Job

    @classmethod
    def of(cls, job: Job) -> "JobForm":
        epilogue = job.epilogue
        views = tuple((v.bits, v.axes, v.pitch, v.offset) for v in (*job.operands, *job.results))
        stages = [
            s is None for s in (epilogue.bias, epilogue.scale, epilogue.table, epilogue.residual)
        ]
        scales = epilogue.per_channel, len(epilogue.own_scales)
        form = cls((job.head.NAME, job.extents, job.groups, views, stages, scales, job.weight_bits))
        form.job = job
        return form
