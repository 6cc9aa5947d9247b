"""Reading a kernel as a job, where it has the form that the datapaths share."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from codesign.base.numbers import ceil_div, ceil_log2
from codesign.hardware.isa import MAX_TAPS
from codesign.hardware.job import Epilogue, Job, Operand, Slide, Swap, Window
from codesign.ir.dtypes import BYTES, INTEGERS, Spec, limits
from codesign.ir.kernels.arithmetic import Add, Bias, Clamp, Matmul, Relu, Requantize
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.coding import WeightedAdd
from codesign.ir.kernels.fused import share_operands
from codesign.ir.kernels.lanewise import Lanewise
from codesign.ir.kernels.layout import Split, Transpose
from codesign.ir.kernels.quantized import Lookup, Multiply, ScaledAdd, ScaledSum
from codesign.ir.kernels.rows import FixedNormalize, TableSoftmax
from codesign.ir.kernels.windows import Conv, Pool, Windowed

# An epilogue's stages come in this order. A job's head may have used up the first few.
_BIAS, _SCALE, _CLAMP, _RESIDUAL, _CLOSED = range(5)


@lru_cache(maxsize=4096)
def describe(kernel: Kernel, specs: tuple[Spec, ...]) -> Job | None:
    results = kernel.infer(*specs)
    if any(spec.dtype not in INTEGERS for spec in (*specs, *results)):
        return None
    stages = list(share_operands(kernel, range(len(specs))))
    if isinstance(stages[-1][0], Split) and len(stages) > 1:
        stages.pop()
    head, own = stages[0]
    [first] = head.infer(*specs[: len(own)])
    cols = tuple(result.cols for result in results)
    x = Operand(0, specs[0].dtype, getattr(head, "x_zero_point", 0), "mn")
    # Plain sums wrap. Any other result stays within its type, which a narrow epilogue must know.
    low, high = limits("int32" if isinstance(head, Add | Bias) else first.dtype)
    epilogue = Epilogue(first.dtype, low=low, high=high)
    job = Job("sum", first.rows, 1, first.cols, (x,), None, epilogue, cols)
    if isinstance(head, Bias | Requantize | Clamp | Relu):
        return _with_epilogue(job, stages, specs, _BIAS)
    if isinstance(head, Lanewise):
        operands = tuple(Operand(position, specs[position].dtype, 0, "mn") for position in own)
        return replace(job, operation=head.NAME, activations=operands) if head is kernel else None
    if isinstance(head, Windowed):
        window = _window(head, specs[: len(own)], first)
        if max(window.down.taps, window.across.taps) > MAX_TAPS:
            return None
        # Lanes compare no more than 16 bits, and a mean's sum would wrap.
        if x.dtype == "int32" and isinstance(head, Pool) and (head.mode != "sum" or x.zero_point):
            return None
        job = replace(job, window=window, activations=(x._replace(view="image"),))
    started = _with_head(job, head, specs)
    return _with_epilogue(started[0], stages[1:], specs, started[1]) if started else None


def _window(kernel: Windowed, specs: tuple[Spec, ...], result: Spec) -> Window:
    x = specs[0]
    motion = kernel.taps(*specs), kernel.strides, kernel.dilations, kernel.padding[::2]
    down, across = map(Slide, x.shape[1:3], result.shape[1:3], *motion)
    return Window(down, across, x.cols, kernel.groups if isinstance(kernel, Conv) else x.cols)


def _with_head(job: Job, head: Kernel, specs: tuple[Spec, ...]) -> tuple[Job, int] | None:
    """The job of a kernel that the datapath does, and the first stage that may follow it."""
    [x] = job.activations
    if isinstance(head, Matmul | Conv):
        w = Operand(1, specs[1].dtype, head.w_zero_point, "kn")
        x = x if job.window else x._replace(view="mk")
        batches = specs[1].shape[0] if len(specs[1].shape) == 3 else 1
        product = replace(job, operation="product", k=specs[1].rows // batches, batches=batches)
        return replace(product, activations=(x,), weights=w), _BIAS
    if isinstance(head, Transpose) and head.axes == (0, 2, 1, 3):
        swapped = (x._replace(view="swapped"),)
        return replace(job, swap=Swap(*specs[0].shape[1:3]), activations=swapped), _CLOSED
    if isinstance(head, TableSoftmax):
        powers = Operand(1, specs[1].dtype, 0, "table")
        return replace(job, operation="softmax", activations=(x, powers)), _BIAS
    if isinstance(head, FixedNormalize):
        return replace(job, operation="normalize", immediate=1), _BIAS
    if isinstance(head, Pool) and job.window and head.dilations == (1, 1):
        if head.mode == "average":
            epilogue = replace(job.epilogue, own_scales=_mean_scales(job.window))
            return replace(job, epilogue=epilogue), _CLAMP
        return replace(job, operation=head.mode), _BIAS if head.mode == "sum" else _CLAMP
    if isinstance(head, Lookup) and specs[1].dtype in BYTES:
        table = Operand(1, specs[1].dtype, 0, "table")
        raw = replace(job.epilogue, low=0, high=limits("uint8")[1])
        return replace(job, operation="lookup", activations=(x, table), epilogue=raw), _CLOSED
    if not isinstance(head, Add | Multiply | ScaledSum) or specs[0].size != job.m * job.n:
        return None
    if (view := _view(job, specs[1])) is None:
        return None
    job = replace(job, activations=(x, Operand(1, x.dtype, getattr(head, "y_zero_point", 0), view)))
    if isinstance(head, ScaledSum):
        output = "double", head.zero_point, head.low, head.high
        epilogue = Epilogue(x.dtype, None, None, False, *output)
        if isinstance(head, ScaledAdd):
            epilogue = replace(epilogue, own_scales=(head.scale,))
        else:
            job = replace(job, immediate=2)
        return replace(job, operation="scaled", scaled=head, epilogue=epilogue), _CLOSED
    if isinstance(head, Multiply):
        return (replace(job, operation="multiply"), _BIAS) if x.dtype in BYTES else None
    # A narrow sum wraps only when it is stored, so no stage may follow it.
    return job, _BIAS if x.dtype == "int32" else _CLOSED


def _view(job: Job, y: Spec) -> str | None:
    """A second operand has the result's shape, or is one row for all."""
    return "mn" if y.size == job.m * job.n else "n" if y.size == y.cols == job.n else None


def _mean_scales(window: Window) -> tuple[tuple[int, int], ...]:
    """One over each number of taps that can lie in the image, from the most down.

    Each is rounded up, so that a tie goes away from zero as it does in exact division.
    """
    most, least = 1, 1
    for slide in (window.down, window.across):
        most *= slide.taps
        least *= min(len(slide.reach(output, 1).inputs) for output in (0, slide.outputs - 1))
    shifts = {count: 30 + ceil_log2(count) for count in range(most, least - 1, -1)}
    return tuple((ceil_div(2**shift, count), shift) for count, shift in shifts.items())


def _with_epilogue(
    job: Job, stages: Sequence[tuple[Kernel, list[int]]], specs: tuple[Spec, ...], open_from: int
) -> Job | None:
    epilogue, activations = job.epilogue, job.activations
    for stage, positions in stages:
        if isinstance(stage, Bias) and open_from <= _BIAS:
            epilogue = replace(epilogue, bias=positions[-1])
            open_from = _SCALE if epilogue.dtype == "int32" else _CLOSED
        elif isinstance(stage, Requantize) and open_from <= _SCALE:
            scale, open_from = positions[-2], _CLAMP
            form = bool(specs[scale].shape), stage.rounding, stage.zero_point, *limits(stage.dtype)
            epilogue = Epilogue(stage.dtype, epilogue.bias, scale, *form)
        elif isinstance(stage, Clamp | Relu) and open_from <= _CLAMP:
            bounds = stage.params() if isinstance(stage, Clamp) else {"low": 0}
            epilogue, open_from = replace(epilogue, **bounds), _RESIDUAL
        elif isinstance(stage, ScaledSum) and job.weights and open_from <= _RESIDUAL:
            other = specs[positions[0]]
            if (view := _view(job, other)) is None:
                return None
            activations += (Operand(positions[0], other.dtype, stage.y_zero_point, view),)
            job = replace(job, immediate=positions[1]) if isinstance(stage, WeightedAdd) else job
            epilogue, open_from = replace(epilogue, residual=stage), _CLOSED
        else:
            return None
    return replace(job, epilogue=epilogue, activations=activations)
