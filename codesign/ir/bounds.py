"""The bounds of integer tensors, as far as the kernels' own parameters show them.

A product's `x_bits` is a claim about values that come at run time. Hardware relies on it, so it
must follow from the graph: a clamp or an encoding bounds a tensor, and moving it keeps the bounds.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from codesign.ir.dtypes import INTEGERS, Spec, limits, narrow_limits
from codesign.ir.folding import Call
from codesign.ir.kernels.arithmetic import Clamp, Matmul, Relu
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.coding import Encode, EncodeInput, Threshold
from codesign.ir.kernels.fused import staged, stages_of
from codesign.ir.kernels.layout import (
    Broadcast,
    Concat,
    Gather,
    Pad,
    Reshape,
    Slice,
    Split,
    Transpose,
)
from codesign.ir.kernels.quantized import ScaledSum
from codesign.ir.kernels.windows import Conv, Pool

Bounds: TypeAlias = tuple[int, int] | None  # None where the type is all that is known


def declared_x_bits(kernel: Kernel) -> int:
    head = stages_of(kernel)[0]
    return head.x_bits if isinstance(head, Matmul | Conv) else 0


def result_bounds(kernel: Kernel, specs: Sequence[Spec], operands: Sequence[Bounds]) -> Bounds:
    """Return the bounds of a kernel's results, given those of its operands."""
    for stage, own, [result, *_] in staged(kernel, tuple(specs)):
        operands = [_of_stage(stage, own, operands) if result.dtype in INTEGERS else None]
    return operands[0]


def _of_stage(kernel: Kernel, specs: Sequence[Spec], operands: Sequence[Bounds]) -> Bounds:
    if isinstance(kernel, Encode | EncodeInput):
        return (kernel if isinstance(kernel, Encode) else kernel.parts[1]).bounds
    if isinstance(kernel, Threshold):
        return kernel.bounds(specs[1])
    if isinstance(kernel, ScaledSum):
        return kernel.low, kernel.high
    if isinstance(kernel, Clamp | Relu):
        low, high = operands[0] or limits(specs[0].dtype)
        own = kernel.params() if isinstance(kernel, Clamp) else {"low": 0}
        least, most = own.get("low", -(2**31)), own.get("high", 2**31)
        return min(max(low, least), most), min(max(high, least), most)
    if isinstance(kernel, Pad):
        return _hull([operands[0], (int(kernel.fill),) * 2])
    if isinstance(kernel, Concat):
        return _hull(operands)
    moves = isinstance(kernel, Reshape | Transpose | Slice | Split | Gather | Broadcast)
    return operands[0] if moves or (isinstance(kernel, Pool) and kernel.mode == "max") else None


def _hull(parts: Sequence[Bounds]) -> Bounds:
    known = [part for part in parts if part]
    if len(known) < len(parts):
        return None
    return min(low for low, _ in known), max(high for _, high in known)


def unfounded_widths(calls: Iterable[Call]) -> Iterator[tuple[Call, str]]:
    """Yield each of the calls, which are in running order, whose `x_bits` they do not bear out."""
    found: dict[str, Bounds] = {}
    for call in calls:
        operands = [found.get(read.tensor) for read in call.operands]
        if bits := declared_x_bits(call.kernel):
            least, most = narrow_limits(call.specs[0].dtype, bits)
            low, high = operands[0] or limits(call.specs[0].dtype)
            if low < least or high > most:
                cause = f"x_bits = {bits} needs x from {least} to {most}"
                yield call, f"{cause}, but it may be from {low} to {high}; clamp it first"
        own = result_bounds(call.kernel, call.specs, operands)
        for write in call.results:  # several operations may each write a part
            found[write.tensor] = _hull([own, found.get(write.tensor, own)])
