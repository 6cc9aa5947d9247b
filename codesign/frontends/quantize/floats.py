"""The graph that is being quantised: who reads and makes each tensor, and what is known of it."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array, not_finite
from codesign.base.errors import InputError
from codesign.ir.draft import SMALL
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.arithmetic import Add, Bias, Clamp, Matmul, Relu
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.coding import Encode, EncodeInput, Threshold
from codesign.ir.kernels.functions import Unary
from codesign.ir.kernels.layout import Broadcast, Concat, Gather, Pad, Reshape, Slice, Transpose
from codesign.ir.kernels.quantized import Multiply
from codesign.ir.kernels.rows import Softmax
from codesign.ir.kernels.windows import Conv, Pool
from codesign.ir.workload import Workload

_NEVER_NEGATIVE = ("abs", "exp", "sigmoid", "softplus", "sqrt")
_UNBOUNDED = 3.4e38
ROUND_FLOAT16 = Unary("round_float16")


class Op(NamedTuple):
    kernel: Kernel
    operands: tuple[str, ...]
    result: str
    label: str


def only_moves(kernel: Kernel) -> bool:
    """Whether each element of its result is one of its first operand's, or zero."""
    if isinstance(kernel, Pad | Pool):
        return kernel.value == 0 if isinstance(kernel, Pad) else kernel.mode == "max"
    return isinstance(kernel, Reshape | Transpose | Slice | Gather | Broadcast)


def sets_levels(kernel: Kernel) -> bool:
    """Return whether it is a quantiser that says how many levels it has, as those of QONNX do."""
    is_bounded = isinstance(kernel, Encode | EncodeInput) and kernel.high is not None
    return is_bounded or isinstance(kernel, Threshold)


def _is_open(side: str, bound: float) -> bool:
    return bound < -_UNBOUNDED if side == "low" else bound > _UNBOUNDED


def bounds_of(kernel: Kernel) -> tuple[float, float] | None:
    if isinstance(kernel, Clamp):
        # Integers hold no infinity, so a bound at the end of float32's range does nothing to them.
        given = {
            name: bound for name, bound in kernel.params().items() if not _is_open(name, bound)
        }
        return given.get("low", -math.inf), given.get("high", math.inf)
    return (0, math.inf) if isinstance(kernel, Relu) else None


class Floats:
    """`workload` is simplified, so each operation has one result and reads whole tensors."""

    def __init__(self, workload: Workload) -> None:
        self.workload, self.fixed = workload, workload.fixed
        self.ops = [
            Op(
                call.kernel,
                tuple(r.tensor for r in call.operands),
                call.results[0].tensor,
                call.operation.label,
            )
            for call in workload.calls
        ]
        self.makers = {op.result: op for op in self.ops}
        self.outputs = set(workload.output_ids.values())
        self.readers: defaultdict[str, list[Op]] = defaultdict(list)
        self.never_negative: set[str] = set()
        for op in self.ops:
            for operand in set(op.operands):
                self.readers[operand].append(op)
            if self._is_never_negative(op):
                self.never_negative.add(op.result)
        # Whether the model names its own levels, as one does that was trained for a few bits.
        self.has_levels = any(sets_levels(op.kernel) for op in self.ops)
        # The tensors that a product reads, however many operations later.
        self.before_products: set[str] = set()
        for op in reversed(self.ops):
            if isinstance(op.kernel, Matmul | Conv) or op.result in self.before_products:
                self.before_products.update(op.operands)

    def spec(self, tensor: str) -> Spec:
        return self.workload.spec(tensor)

    def follower(self, tensor: str) -> Op | None:
        """The one operation that reads it, where nothing else needs it."""
        readers = self.readers[tensor]
        return readers[0] if len(readers) == 1 and tensor not in self.outputs else None

    def only_leaves(self, tensor: str) -> bool:
        """Return whether a tensor is just reshaped, transposed or joined, into an output."""
        while (op := self.follower(tensor)) and isinstance(op.kernel, Reshape | Transpose | Concat):
            tensor = op.result
        return tensor in self.outputs and not self.readers[tensor]

    def is_only_second_factor(self, tensor: str) -> bool:
        """Return whether a tensor is just moved, to take the place of a product's weights."""
        while (op := self.follower(tensor)) and only_moves(op.kernel) and op.operands[0] == tensor:
            tensor = op.result
        return op is not None and isinstance(op.kernel, Matmul | Conv) and op.operands[0] != tensor

    def products_of(self, tensor: str) -> list[Op]:
        """Return the matrix products and convolutions whose first factor a tensor is."""
        products = (op for op in self.readers[tensor] if isinstance(op.kernel, Matmul | Conv))
        return [op for op in products if op.operands[1] != tensor]

    def known(self, tensor: str) -> Array | None:
        """The value of a small fixed tensor that takes no synthetic weights to find."""
        ready = tensor in self.fixed and tensor not in self.workload.folded.deferred
        return self.workload.folded[tensor] if ready and self.spec(tensor).size <= SMALL else None

    def not_finite(self, tensor: str, *, allow_infinity: bool = False) -> str | None:
        """Describe a fixed tensor's first NaN or infinity; None if it has none, or is not fixed.

        A large tensor is worked out only if a constant that it is made of is not finite.
        """
        if tensor not in self.fixed or self.spec(tensor).dtype != "float32":
            return None
        if self.known(tensor) is None and not self._has_faulty_source(tensor):
            return None
        return not_finite(self.workload.folded[tensor], allow_infinity=allow_infinity)

    def _has_faulty_source(self, tensor: str) -> bool:
        waiting, seen = [tensor], {tensor}
        while waiting:
            if op := self.makers.get(source := waiting.pop()):
                waiting += set(op.operands) - seen
                seen.update(op.operands)
            elif source in self.workload.constants and not_finite(self.workload.constants[source]):
                return True
        return False

    def check_constants(self, op: Op, *, allow_infinity: bool = False) -> None:
        """Refuse an operation that is to take integers if its constants cannot become any."""
        for tensor in op.operands:
            if found := self.not_finite(tensor, allow_infinity=allow_infinity):
                label = self.workload.graph.tensors[tensor].label
                named = f" {label!r}" if label and label != op.label else ""
                raise InputError(
                    f"{self.workload.name}: {op.label or op.kernel.NAME} cannot be quantised: "
                    f"its constant{named}, laid out as {self.spec(tensor)}, has {found}"
                )

    def factor(self, op: Op) -> str | None:
        """Its constant, if it multiplies by one positive number; that only changes a step."""
        if not isinstance(op.kernel, Multiply) or self.spec(op.operands[1]).shape:
            return None
        known = self.known(op.operands[1])
        return op.operands[1] if known is not None and 0 < known < np.inf else None

    def prepares_input(self, op: Op) -> bool:
        """Return whether it scales or offsets an input by constants, on the way to a product."""
        if not isinstance(op.kernel, Add | Bias | Multiply) or op.operands[1] not in self.fixed:
            return False
        if self.has_levels:  # its own quantiser is to be the only rounding
            return False
        source = op.operands[0]
        while (maker := self.makers.get(source)) and only_moves(maker.kernel):
            source = maker.operands[0]
        return maker is None and op.result in self.before_products

    def _has_no_negative(self, tensor: str) -> bool:
        known = self.known(tensor)
        return tensor in self.never_negative if known is None else bool(np.all(known >= 0))

    def _is_never_negative(self, op: Op) -> bool:
        kernel = op.kernel
        if bounds := bounds_of(kernel):
            return bounds[0] >= 0
        if isinstance(kernel, Add | Multiply | Concat) and not self.factor(op):
            return all(map(self._has_no_negative, op.operands))
        if only_moves(kernel) or isinstance(kernel, Pool | Multiply) or kernel == ROUND_FLOAT16:
            return op.operands[0] in self.never_negative
        return isinstance(kernel, Softmax) or (
            isinstance(kernel, Unary) and kernel.function in _NEVER_NEGATIVE
        )
