"""Lowering a fused kernel to a job.

Each kernel that can be a job's first stage has one function here, registered with `_lower`. It is
given the job of a plain elementwise copy, and changes the views to its own. The later stages must
fit the epilogue. Which atoms can run the job is for them to say.
"""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from functools import lru_cache, singledispatch
from itertools import accumulate
from typing import TypeAlias

from codesign.hardware.job import Epilogue, Job
from codesign.hardware.view import Axis, K, M, N, View, matrix
from codesign.ir.dtypes import BYTES, INTEGERS, Spec, limits
from codesign.ir.fixed_point import inverse_parts
from codesign.ir.kernels.arithmetic import Add, Bias, Clamp, FineBias, Matmul, Relu, Requantize
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.coding import WeightedAdd
from codesign.ir.kernels.fused import share_operands
from codesign.ir.kernels.lanewise import Lanewise
from codesign.ir.kernels.layout import Split, Transpose
from codesign.ir.kernels.quantized import Interpolate, Lookup, Multiply, ScaledAdd, ScaledSum
from codesign.ir.kernels.rows import FixedNormalize, FixedSoftmax, TableSoftmax
from codesign.ir.kernels.windows import Conv, Pool, Windowed
from codesign.rewrites.hardware import MAX_TAPS


class Stage(IntEnum):
    """The stages of an epilogue, in the order in which the gateware applies them."""

    BIAS = 0
    SCALE = 1
    CLAMP = 2
    TABLE = 3
    RESIDUAL = 4
    END = 5


# A job, and the first stage of its epilogue that is still free; or None if there can be no job.
_Lowered: TypeAlias = tuple[Job, Stage] | None
_Specs: TypeAlias = tuple[Spec, ...]


@lru_cache(maxsize=4096)
def describe(kernel: Kernel, specs: _Specs) -> Job | None:
    """Return the job for a kernel on operands of those specs, or None if it has none."""
    results = kernel.infer(*specs)
    if any(spec.dtype not in INTEGERS for spec in (*specs, *results)):
        return None
    stages = list(share_operands(kernel, range(len(specs))))
    if isinstance(stages[-1][0], Split) and len(stages) > 1:
        stages.pop()
    head, own = stages[0]
    job = _copy(head, specs[: len(own)], results)
    if isinstance(head, Bias | Requantize | Clamp | Relu):
        return with_epilogue(job, stages, specs, Stage.BIAS)
    lowered = _lower(head, job, specs[: len(own)])
    return with_epilogue(lowered[0], stages[1:], specs, lowered[1]) if lowered else None


def _copy(head: Kernel, specs: _Specs, results: Sequence[Spec]) -> Job:
    """Return the job that reads the first operand element for element."""
    [first] = head.infer(*specs)
    m, n = first.rows, first.cols
    rows, cols = Axis.of(M, m, n), Axis.of(N, n, 1)
    x = matrix(0, specs[0].dtype, rows, cols, getattr(head, "x_zero_point", 0))
    # Each result sees the columns of those before it as padding.
    befores = accumulate((spec.cols for spec in results), initial=0)
    views = tuple(
        matrix(i, s.dtype, Axis.of(M, m, s.cols), cols._replace(size=s.cols, padding=before))
        for i, (s, before) in enumerate(zip(results, befores, strict=False))
    )
    if len(results) == 1:  # a later stage may have given it another shape
        views = (matrix(0, results[0].dtype, rows, cols),)
    # Plain sums wrap. Any other result stays within its type, which a narrow epilogue must know.
    low, high = limits("int32" if isinstance(head, Add | Bias) else first.dtype)
    return Job(head, m, 1, n, (x,), views, Epilogue(first.dtype, low=low, high=high))


@singledispatch
def _lower(head: Kernel, job: Job, specs: _Specs) -> _Lowered:
    return None


@_lower.register
def _product(head: Matmul, job: Job, specs: _Specs) -> _Lowered:
    batches, k = specs[1].shape[0] if len(specs[1].shape) == 3 else 1, specs[0].cols
    x = matrix(0, job.x.dtype, Axis.of(M, job.m, k), Axis.of(K, k, 1), head.x_zero_point)
    w = weight_view(specs[1].dtype, head.w_zero_point, (job.m, k, job.n), batches)
    return replace(job, k=k, activations=(x,), weights=w), Stage.BIAS


@_lower.register
def _convolution(head: Conv, job: Job, specs: _Specs) -> _Lowered:
    if (x := _window(head, job, specs)) is None:
        return None
    w = weight_view(specs[1].dtype, head.w_zero_point, (job.m, k := specs[1].rows, job.n), 1)
    return replace(job, k=k, activations=(x,), weights=w, groups=head.groups), Stage.BIAS


@_lower.register
def _pool(head: Pool, job: Job, specs: _Specs) -> _Lowered:
    x = _window(head, job, specs)
    # Lanes compare no more than 16 bits, and a mean's sum would wrap.
    too_wide = job.x.bits == 32 and (head.mode != "sum" or job.x.zero_point)
    if x is None or too_wide or head.dilations != (1, 1):
        return None
    job = replace(job, activations=(x,), groups=job.n)
    if head.mode == "average":
        job = replace(job, epilogue=replace(job.epilogue, own_scales=_mean_scales(x)))
    return job, Stage.BIAS if head.mode == "sum" else Stage.CLAMP


@_lower.register
def _transposition(head: Transpose, job: Job, specs: _Specs) -> _Lowered:
    if head.axes != (0, 2, 1, 3):
        return None
    return replace(job, activations=(swapped_view(job.x.dtype, *specs[0].shape),)), Stage.END


@_lower.register
def _softmax(head: TableSoftmax, job: Job, specs: _Specs) -> _Lowered:
    return replace(job, activations=(job.x, _table(specs[1])), whole_rows=True), Stage.BIAS


@_lower.register
def _classifier(head: FixedSoftmax, job: Job, specs: _Specs) -> _Lowered:
    epilogue = replace(job.epilogue, rounding="double", zero_point=job.epilogue.low)
    views = job.x, _table(specs[1])
    return replace(job, activations=views, epilogue=epilogue, whole_rows=True), Stage.END


@_lower.register
def _norm(head: FixedNormalize, job: Job, specs: _Specs) -> _Lowered:
    return replace(job, whole_rows=True, immediate=1), Stage.BIAS


@_lower.register
def _lookup(head: Lookup, job: Job, specs: _Specs) -> _Lowered:
    if specs[1].dtype not in BYTES:
        return None
    raw = replace(job.epilogue, low=0, high=limits("uint8")[1])
    return replace(job, activations=(job.x, _table(specs[1])), epilogue=raw), Stage.END


@_lower.register
def _interpolation(head: Interpolate, job: Job, specs: _Specs) -> _Lowered:
    return replace(job, activations=(job.x, _table(specs[1]))), Stage.SCALE


@_lower.register
def _lanewise(head: Lanewise, job: Job, specs: _Specs) -> _Lowered:
    views = tuple(replace(job.x, position=i, dtype=spec.dtype) for i, spec in enumerate(specs))
    return replace(job, activations=views), Stage.END


@_lower.register
def _sum(head: Add, job: Job, specs: _Specs) -> _Lowered:
    # A narrow sum wraps only when it is stored, so no stage may follow it.
    return _binary(head, job, specs, Stage.BIAS if job.x.bits == 32 else Stage.END)


@_lower.register
def _multiplication(head: Multiply, job: Job, specs: _Specs) -> _Lowered:
    # An instruction has room for a second zero point only if that is a byte's.
    fits = job.x.bits == 8 or (job.x.bits == 16 and abs(head.y_zero_point) < 256)
    return _binary(head, job, specs, Stage.BIAS) if fits else None


@_lower.register
def _scaled_sum(head: ScaledSum, job: Job, specs: _Specs) -> _Lowered:
    output = {"zero_point": head.zero_point, "low": head.low, "high": head.high}
    epilogue = replace(Epilogue(job.x.dtype, rounding="double"), **output)  # type: ignore[arg-type]
    if isinstance(head, ScaledAdd):
        job = replace(job, epilogue=replace(epilogue, own_scales=(head.scale,)))
    else:
        job = replace(job, epilogue=epilogue, immediate=2)
    return _binary(head, job, specs, Stage.END)


def _binary(head: Kernel, job: Job, specs: _Specs, free: Stage) -> _Lowered:
    y = _second_operand(job, 1, specs[1], getattr(head, "y_zero_point", 0))
    if y is None or specs[0].size != job.m * job.n:
        return None
    return replace(job, activations=(job.x, y)), free


def _second_operand(job: Job, position: int, y: Spec, zero_point: int) -> View | None:
    """Return the view of an operand that has the result's shape, or is one row for all."""
    if y.size != job.m * job.n and not y.size == y.cols == job.n:
        return None
    rows = Axis.of(M, job.m, job.n if y.size == job.m * job.n else 0)
    return matrix(position, y.dtype, rows, Axis.of(N, job.n, 1), zero_point)


def _table(spec: Spec) -> View:
    return View(1, spec.dtype, (Axis(spec.size, 1),), spec.size)


def weight_view(dtype: str, zero_point: int, extents: tuple[int, int, int], batches: int) -> View:
    """Return the view of `batches` matrices of weights, which share the job's rows equally."""
    m, k, n = extents
    batch = Axis.of(M, batches, k * n, inner=m // batches, single=True)
    axes = Axis.of(K, k, n), Axis.of(N, n, 1)
    return View(1, dtype, (batch, *axes) if batches > 1 else axes, n, zero_point)


def swapped_view(dtype: str, outer: int, rows: int, groups: int, n: int) -> View:
    """Return the view that reads an `[outer, rows, groups, n]` tensor group by group."""
    axes = (
        Axis.of(M, outer, rows * groups * n, inner=groups * rows, single=True),
        Axis.of(M, groups, n, inner=rows),
        Axis.of(M, rows, groups * n),
        Axis.of(N, n, 1),
    )
    return View(0, dtype, axes, groups * n)


def image_view(x: View, images: int, down: Axis, across: Axis, channels: int) -> View:
    """Return `x` as channels-last images, given how a window slides down and across them."""
    pitch, pixels = across.size * channels, down.outputs * across.outputs
    axes = (
        Axis.of(M, images, down.size * pitch, inner=pixels, single=True),
        down._replace(stride=pitch, inner=across.outputs),
        across._replace(stride=channels),
        Axis(channels, 1),
    )
    return replace(x, axes=axes, pitch=pitch)


def _window(head: Windowed, job: Job, specs: _Specs) -> View | None:
    """Return the view of a window's image, or None if an instruction cannot count its taps."""
    images, *sizes, channels = specs[0].shape
    [result] = head.infer(*specs)
    taps = head.taps(*specs)
    slides = zip(
        result.shape[1:3], head.strides, taps, head.dilations, head.padding[::2], strict=True
    )
    down, across = (
        Axis(size, 0, M, outputs, step=step, taps=count, dilation=dilation, padding=padding)
        for size, (outputs, step, count, dilation, padding) in zip(sizes, slides, strict=True)
    )
    return image_view(job.x, images, down, across, channels) if max(taps) <= MAX_TAPS else None


def _mean_scales(x: View) -> tuple[tuple[int, int], ...]:
    """Return one over each number of taps that can lie in the image, from the most down."""
    most, least = 1, 1
    for axis in x.pixel_axes:
        ends = 0, (axis.outputs - 1) * axis.inner
        most *= axis.taps
        least *= min(int(axis.reach([pixel], [1]).count) for pixel in ends)
    return tuple(map(inverse_parts, range(most, least - 1, -1)))


def with_epilogue(
    job: Job, stages: Sequence[tuple[Kernel, list[int]]], specs: _Specs, free: Stage
) -> Job | None:
    """Return the job with those stages in its epilogue, or None if they do not fit from `free` on.

    Each stage comes with the positions of its own operands among `specs`.
    """
    epilogue, activations = job.epilogue, job.activations
    for stage, positions in stages:
        if isinstance(stage, Bias) and free <= Stage.BIAS:
            epilogue = replace(epilogue, bias=positions[-1], fine_bias=isinstance(stage, FineBias))
            free = Stage.SCALE if epilogue.dtype == "int32" else Stage.END
        elif isinstance(stage, Requantize) and free <= Stage.SCALE:
            if stage.x_zero_point and stage != job.head:  # only an operand loses a zero point
                return None
            scale, free = positions[-2], Stage.CLAMP
            form = bool(specs[scale].shape), stage.rounding, stage.zero_point, *limits(stage.dtype)
            epilogue = Epilogue(
                stage.dtype, epilogue.bias, scale, *form, fine_bias=epilogue.fine_bias
            )
        elif isinstance(stage, Clamp | Relu) and free <= Stage.CLAMP:
            bounds = stage.params() if isinstance(stage, Clamp) else {"low": 0}
            epilogue, free = replace(epilogue, **bounds), Stage.TABLE
        elif isinstance(stage, Lookup) and job.weights and free <= Stage.TABLE:
            if (dtype := specs[positions[0]].dtype) not in BYTES:
                return None
            epilogue, free = replace(epilogue, table=positions[0], dtype=dtype), Stage.RESIDUAL
        elif isinstance(stage, ScaledSum) and job.weights and free <= Stage.RESIDUAL:
            y = _second_operand(job, positions[0], specs[positions[0]], stage.y_zero_point)
            if y is None:
                return None
            job = replace(job, immediate=positions[1]) if isinstance(stage, WeightedAdd) else job
            activations += (y,)
            epilogue, free = replace(epilogue, residual=stage), Stage.END
        else:
            return None
    return replace(job, epilogue=epilogue, activations=activations)
