"""A kernel as the accelerator sees it, and the blocks that it is cut into."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from codesign.ir.dtypes import Spec, item_bytes, limits
from codesign.ir.kernels.arithmetic import Add, Bias, Clamp, Matmul, Relu, Requantize
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.fused import share_operands
from codesign.ir.kernels.layout import Split

HARDWARE_TYPES = ("int8", "uint8", "int32")
ORDERS = ("mnk", "nmk")


@dataclass(frozen=True)
class Operand:
    position: int  # among the kernel's operands
    dtype: str
    zero_point: int = 0


@dataclass(frozen=True)
class Epilogue:
    """Bias, scale, zero point and clamp, on int32 values. The result keeps the low bytes."""

    dtype: str
    bias: int | None = None  # an operand's position
    scale: int | None = None  # the multiplier's position; the shift follows it
    per_channel: bool = False
    rounding: str = "away"
    zero_point: int = 0
    low: int = limits("int32")[0]
    high: int = limits("int32")[1]


@dataclass(frozen=True)
class Job:
    """An `m` by `k` by `n` product, or with no `weights` the sum of `m` by `n` operands."""

    m: int
    k: int
    n: int
    activations: tuple[Operand, ...]
    weights: Operand | None
    epilogue: Epilogue
    result_cols: tuple[int, ...]  # a merged product has several results, side by side

    @property
    def family(self) -> str:
        return "product" if self.weights else "elements"

    @property
    def macs(self) -> int:
        return self.m * self.k * self.n if self.weights else 0

    @property
    def result_bytes(self) -> int:
        """The size of one element of the result."""
        return item_bytes(self.epilogue.dtype)


@lru_cache(maxsize=4096)
def describe(kernel: Kernel, specs: tuple[Spec, ...]) -> Job | None:
    """The kernel as a job, or None if it does not have the form that the datapaths share."""
    results = kernel.infer(*specs)
    if any(spec.dtype not in HARDWARE_TYPES for spec in (*specs, *results)):
        return None
    stages = list(share_operands(kernel, range(len(specs))))
    if isinstance(stages[-1][0], Split) and len(stages) > 1:
        stages.pop()
    x, head = specs[0], stages[0][0]
    activations, weights, k, running = [Operand(0, x.dtype)], None, 1, x.dtype
    if isinstance(head, Matmul):
        activations = [Operand(0, x.dtype, head.x_zero_point)]
        weights, k, running = Operand(1, specs[1].dtype, head.w_zero_point), x.cols, "int32"
    elif isinstance(head, Add) and x == specs[1]:
        activations.append(Operand(1, x.dtype))
    elif isinstance(head, Requantize):
        activations = [Operand(0, x.dtype, head.x_zero_point)]
    # A narrow sum wraps only when it is stored, so no stage may follow it.
    if isinstance(head, Add | Bias) and running != "int32" and len(stages) > 1:
        return None
    in_datapath = weights is not None or len(activations) == 2
    epilogue = _epilogue(stages[in_datapath:], specs, running)
    if epilogue is None:
        return None
    cols = tuple(result.cols for result in results)
    return Job(results[0].rows, k, sum(cols), tuple(activations), weights, epilogue, cols)


def _epilogue(
    stages: Sequence[tuple[Kernel, list[int]]], specs: tuple[Spec, ...], dtype: str
) -> Epilogue | None:
    epilogue, reached = Epilogue(dtype), 0
    for stage, positions in stages:
        if isinstance(stage, Bias) and reached < 1:
            epilogue, reached = replace(epilogue, bias=positions[-1]), 1
        elif isinstance(stage, Requantize) and reached < 2:
            scale, reached = positions[-2], 2
            per_channel = bool(specs[scale].shape)
            form = stage.rounding, stage.zero_point, *limits(stage.dtype)
            epilogue = Epilogue(stage.dtype, epilogue.bias, scale, per_channel, *form)
        elif isinstance(stage, Clamp | Relu) and reached < 3:
            clamp, reached = stage if isinstance(stage, Clamp) else Clamp(low=0), 3
            bounds = {name: int(bound) for name, bound in clamp.params().items()}
            low, high = bounds.get("low", epilogue.low), bounds.get("high", epilogue.high)
            epilogue = replace(epilogue, low=low, high=high)
        else:
            return None
    return epilogue


class Block(NamedTuple):
    """The part of a job that one instruction does."""

    m: range
    k: range
    n: range


class Tiling(NamedTuple):
    """The loop order, outermost first, and the size of a block along each axis."""

    order: str
    m: int
    k: int
    n: int

    def blocks(self, m: int, k: int, n: int) -> Iterator[Block]:
        cuts = {"m": _cut(m, self.m), "k": _cut(k, self.k), "n": _cut(n, self.n)}
        rows_first = self.order[0] == "m"
        for outer, inner, depth in product(*(cuts[axis] for axis in self.order)):
            yield Block(outer, depth, inner) if rows_first else Block(inner, depth, outer)


def _cut(extent: int, size: int) -> list[range]:
    return [range(start, min(start + size, extent)) for start in range(0, extent, size)]


class Place(NamedTuple):
    """Where a matrix lies in a scratchpad: the bytes to its first row, and between rows."""

    bank: int
    address: int
    stride: int


class Staging(NamedTuple):
    """Where a block's operands and result lie while its instruction runs."""

    activations: tuple[Place, ...]
    weights: Place | None
    bias: int
    scale: int
    result: Place
