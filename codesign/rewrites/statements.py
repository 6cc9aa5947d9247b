"""Operations as facts for the e-graph. One that it has no terms for stays as it is."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from codesign.base.numbers import ceil_div
from codesign.ir.dtypes import INTEGERS, Spec
from codesign.ir.kernels.arithmetic import Add, Bias, Clamp, Matmul, Relu, Requantize
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.coding import WeightedAdd
from codesign.ir.kernels.lanewise import Lanewise
from codesign.ir.kernels.layout import Transpose
from codesign.ir.kernels.quantized import Lookup, Multiply, ScaledAdd, ScaledSum
from codesign.ir.kernels.rows import IntegerRows
from codesign.ir.kernels.windows import Conv, Pool
from codesign.rewrites.rule import Facts

# The order of an epilogue. A product or a window has rank 1, so those of that rank start a chain.
RESIDUAL_RANK = 5
_RANKS: dict[type[Kernel], int] = {
    **dict.fromkeys((Add, Multiply, Lookup), 1),
    **{
        Bias: 2,
        Requantize: 3,
        Clamp: 4,
        Relu: 4,
    },
    **dict.fromkeys((ScaledAdd, WeightedAdd), RESIDUAL_RANK),
}
_LARGEST_DIVISOR = 2**16


class Extra(NamedTuple):
    """A stage's other operand: like the running result ("mn"), a value a column ("n"), or else
    of a shape of its own."""

    shape: str | tuple[int, ...]
    dtype: str


class Stage(NamedTuple):
    kernel: Kernel
    extras: tuple[Extra, ...]


class Window(NamedTuple):
    kernel: Kernel
    specs: tuple[Spec, ...]


class Statements:
    """Facts name stages and windows by their positions in `stages` and `windows`."""

    def __init__(self) -> None:
        self.stages: list[Stage] = []
        self.windows: list[Window] = []
        self._facts: defaultdict[str, list[tuple[int | str, ...]]] = defaultdict(list)
        self._weights: defaultdict[int, set[int]] = defaultdict(set)
        self._lists = 0

    @property
    def facts(self) -> Facts:
        neighbours = [pair for each in self._weights.values() for pair in pairwise(sorted(each))]
        return {**self._facts, "next-weight": neighbours}

    def equate(self, pairs: list[tuple[int, int]]) -> None:
        self._facts["same-value"] += pairs

    def add(
        self,
        number: int,
        kernel: Kernel,
        operands: tuple[int, ...],
        specs: tuple[Spec, ...],
        fixed: tuple[bool, ...],
    ) -> None:
        pointwise = isinstance(kernel, Conv) and _is_pointwise(kernel, specs[1])
        if isinstance(kernel, Matmul) and len(specs[1].shape) == 3:
            depths = {min(2**power, specs[0].cols) for power in range(4, 41)}
            sizes = _spread_divisors(specs[0].shape[1]), depths
            self._add_head(number, ["batched"], Window(kernel, specs), operands, *sizes)
        elif isinstance(kernel, IntegerRows | Lanewise):
            heights = {min(2**power, specs[0].rows) for power in range(41)}
            kind = kernel.NAME if isinstance(kernel, Lanewise) else "rows"
            self._add_head(number, [kind], Window(kernel, specs), operands, heights, {1})
        elif isinstance(kernel, Transpose):
            if specs[0].dtype in INTEGERS and (shape := _as_swap(kernel, specs[0])):
                swap = Window(Transpose((0, 2, 1, 3)), (Spec(shape, specs[0].dtype),))
                blocks = set(_rectangles(shape[0], shape[2], shape[1]))
                self._add_head(number, ["swap"], swap, operands, blocks, {1})
        elif isinstance(kernel, Matmul) or (isinstance(kernel, Conv) and pointwise):
            x, w = specs
            types = x.dtype, int(kernel.x_zero_point), w.dtype, int(kernel.w_zero_point)
            relation = "pointwise-op" if pointwise else "product-op"
            self._facts[relation].append((number, *operands, x.rows, x.cols, w.cols, *types))
            if fixed[1]:
                self._weights[operands[0]].add(operands[1])
        elif isinstance(kernel, Conv | Pool):
            self._add_window(number, kernel, operands, specs)
        elif type(kernel) in _RANKS:
            self._add_stage(number, kernel, operands, specs, fixed)

    def _list(self, operands: tuple[int, ...]) -> int:
        self._lists += 1
        self._facts[f"list-of-{len(operands)}"].append((self._lists, *operands))
        return self._lists

    def _add_stage(
        self,
        number: int,
        kernel: Kernel,
        operands: tuple[int, ...],
        specs: tuple[Spec, ...],
        fixed: tuple[bool, ...],
    ) -> None:
        binary = isinstance(kernel, Add | Multiply | ScaledSum)
        forms = [(kernel, operands, specs, fixed)]
        if isinstance(kernel, ScaledSum | Multiply):  # either operand may be the running result
            swapped = ((each[1], each[0], *each[2:]) for each in (operands, specs, fixed))
            forms.append((kernel.commuted(), *swapped))  # type: ignore[arg-type]
        [result] = kernel.infer(*specs)
        for form, (first, *others), (x, *rest), constant in forms:
            extras = [
                Extra("n" if s.shape == x.shape[-1:] != () else s.shape, s.dtype) for s in rest
            ]
            if isinstance(form, Lookup):
                extras = [Extra(rest[0].shape, rest[0].dtype)]
            if binary:
                is_row = rest[0].size == rest[0].cols == x.cols
                if x.size != result.size or not (is_row or rest[0].size == x.size):
                    continue
                extras[0] = Extra("mn" if rest[0].size == x.size else "n", rest[0].dtype)
                if isinstance(form, Add) and extras[0].shape == "n" and constant[1]:
                    form = Bias()
            if isinstance(form, Bias) and not constant[1]:
                form = Add()
            stage = self._stage_number(Stage(form, tuple(extras)))
            row = number, first, x.rows, x.cols, x.dtype, stage, self._list(tuple(others))
            self._facts["stage-op"].append(row)
            if isinstance(form, Multiply):
                break

    def _stage_number(self, stage: Stage) -> int:
        if stage not in self.stages:
            self._facts["stage-rank"].append((len(self.stages), _RANKS[type(stage.kernel)]))
            by_column = all(extra.shape == "n" for extra in stage.extras)
            if by_column and not isinstance(stage.kernel, Add | Multiply | ScaledSum):
                self._facts["columnwise"].append((len(self.stages),))
            self.stages.append(stage)
        return self.stages.index(stage)

    def _add_window(
        self, number: int, kernel: Conv | Pool, operands: tuple[int, ...], specs: tuple[Spec, ...]
    ) -> None:
        [result], x = kernel.infer(*specs), specs[0]
        kinds, depths, window = ["pool"], {1}, Window(kernel, specs)
        if isinstance(kernel, Conv):
            depthwise = kernel.groups == x.cols == result.cols
            rows, across = kernel.taps(*specs)
            kinds = ["conv", *["depthwise"] * depthwise]
            depths = {specs[1].rows, specs[1].rows // rows}
            if kernel.groups == kernel.dilations[1] == 1 < across:
                self._facts["contiguous-taps"].append((self._window_number(window), across, x.cols))
        self._add_head(number, kinds, window, operands, set(_rectangles(*result.shape[:3])), depths)

    def _window_number(self, window: Window) -> int:
        if window not in self.windows:
            self.windows.append(window)
        return self.windows.index(window)

    def _add_head(
        self,
        number: int,
        kinds: list[str],
        window: Window,
        operands: tuple[int, ...],
        heights: set[int],
        depths: set[int],
    ) -> None:
        """`heights` and `depths` are the sizes that its blocks may have along m and k."""
        index, [result] = self._window_number(window), window.kernel.infer(*window.specs)
        self._facts["window-block"] += [(index, "m", size) for size in heights]
        self._facts["window-block"] += [(index, "k", size) for size in depths]
        shape = result.rows, max(depths), result.cols
        rest = self._list(operands), index, window.specs[0].dtype, *shape
        self._facts["window-op"] += [(kind, number, *rest) for kind in kinds]


def _as_swap(kernel: Transpose, x: Spec) -> tuple[int, ...] | None:
    """The four axes of `x`, if the transposition only exchanges the middle two."""
    axes = [axis for axis in kernel.axes if x.shape[axis] > 1]
    order = sorted(axes)
    moved = [position for position, axis in enumerate(axes) if axis != order[position]]
    first, middle, end = moved[0], order.index(axes[moved[0]]), moved[-1] + 1
    if axes[first:end] != order[middle:end] + order[first:middle]:
        return None
    groups = pairwise((0, first, middle, end, len(order)))
    return tuple(math.prod(x.shape[axis] for axis in order[a:b]) for a, b in groups)


def _is_pointwise(kernel: Conv, w: Spec) -> bool:
    plain = kernel.strides == (1, 1) and kernel.groups == 1 and not any(kernel.padding)
    return plain and w.shape[:2] == (1, 1)


def _rectangles(images: int, height: int, width: int) -> Iterator[int]:
    """The pixels in blocks that are an equal part of a line, or whole lines of one image."""
    yield from _spread_divisors(width)
    halvings = (ceil_div(height, 2**power) for power in range(height.bit_length() + 1))
    yield from (width * lines for lines in (halvings if images == 1 else _spread_divisors(height)))


def _spread_divisors(size: int) -> set[int]:
    """The largest divisor within each halving."""
    divisors = [size, *(d for d in range(min(size, _LARGEST_DIVISOR), 0, -1) if size % d == 0)]
    return {next(d for d in divisors if d <= size >> power) for power in range(size.bit_length())}
