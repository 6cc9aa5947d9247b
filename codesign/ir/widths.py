"""The precision of an operation and of a workload, as a front and `explain` name them."""

from collections import Counter
from collections.abc import Sequence

from codesign.ir.dtypes import INTEGERS, Spec, item_bits
from codesign.ir.kernels.arithmetic import Matmul, Requantize
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.fused import stages_of
from codesign.ir.kernels.indexed import Einsum
from codesign.ir.kernels.windows import Conv
from codesign.ir.workload import Workload


def precision_of(kernel: Kernel, specs: Sequence[Spec]) -> str:
    """Return a name such as `int8` or `float32`; or `w4a8` for a product of unlike widths."""
    head = stages_of(kernel)[0]
    if not isinstance(head, Matmul | Conv) or specs[0].dtype not in INTEGERS:
        operands = specs if isinstance(head, Einsum) else specs[:1]
        dtype = max((spec.dtype for spec in operands), key=item_bits, default="")
        return "int8" if dtype == "uint8" else dtype
    x_bits = head.x_bits or item_bits(specs[0].dtype)
    w_bits = head.w_bits or item_bits(specs[1].dtype)
    return f"int{x_bits}" if x_bits == w_bits >= 8 else f"w{w_bits}a{x_bits}"


def precision_summary(workload: Workload) -> str:
    """Return the precision of its products, with a count of each if they differ.

    Where some of those read bytes, the tensors that are kept in 16 bits are counted too.
    """
    calls = [call for call in workload.calls if not workload.is_fixed(call)]
    products = [c for c in calls if isinstance(stages_of(c.kernel)[0], Matmul | Conv | Einsum)]
    if not products:
        names = Counter(precision_of(call.kernel, call.specs) for call in calls)
        return next((name for name, _ in names.most_common(1)), "")
    counts = Counter(precision_of(call.kernel, call.specs) for call in products)
    named = [f"{count} " * (len(counts) > 1) + name for name, count in counts.most_common()]
    stages = (stage for call in calls for stage in stages_of(call.kernel))
    halves = sum(isinstance(stage, Requantize) and stage.dtype == "int16" for stage in stages)
    if halves and any(item_bits(call.specs[0].dtype) == 8 for call in products):
        named[-1] += f" ({halves} int16 tensor{'s' * (halves > 1)})"
    return " + ".join(named)
