"""Operations as facts for the e-graph. One that it has no terms for stays as it is."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from codesign.base.numbers import ceil_div
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.arithmetic import Add, Bias, Clamp, Matmul, Relu, Requantize
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.quantized import Lookup, Multiply, ScaledAdd
from codesign.ir.kernels.windows import Conv, Pool
from codesign.rewrites.rule import Facts

# The order of an epilogue. A product or a window has rank 1, so those of that rank start a chain.
RESIDUAL_RANK = 5
_RANKS: dict[type[Kernel], int] = {
    **dict.fromkeys((Add, Multiply, Lookup), 1),
    **{Bias: 2, Requantize: 3, Clamp: 4, Relu: 4, ScaledAdd: RESIDUAL_RANK},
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

    def add(
        self,
        number: int,
        kernel: Kernel,
        operands: tuple[int, ...],
        specs: tuple[Spec, ...],
        fixed: tuple[bool, ...],
    ) -> None:
        pointwise = isinstance(kernel, Conv) and _is_pointwise(kernel, specs[1])
        if isinstance(kernel, Matmul) or (isinstance(kernel, Conv) and pointwise):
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
        x, binary = specs[0], isinstance(kernel, Add | Multiply | ScaledAdd)
        if binary and not x.size == specs[1].size == kernel.infer(*specs)[0].size:
            if not isinstance(kernel, Add) or specs[1] != Spec(x.shape[-1:], x.dtype):
                return
            kernel, binary = Bias(), False
        if isinstance(kernel, Bias) and not fixed[1]:
            return

        def extra(spec: Spec) -> Extra:
            own_shape = isinstance(kernel, Lookup) or not spec.shape
            return Extra("mn" if binary else spec.shape if own_shape else "n", spec.dtype)

        forms = [(kernel, operands)]
        if isinstance(kernel, ScaledAdd):  # either operand may be the one that it fuses onto
            forms.append((kernel.commuted(), operands[::-1]))
        for form, (first, *others) in forms:
            stage = self._stage_number(Stage(form, tuple(map(extra, specs[1:]))))
            row = number, first, x.rows, x.cols, x.dtype, stage, self._list(tuple(others))
            self._facts["stage-op"].append(row)

    def _stage_number(self, stage: Stage) -> int:
        if stage not in self.stages:
            self._facts["stage-rank"].append((len(self.stages), _RANKS[type(stage.kernel)]))
            if all(extra.shape == "n" for extra in stage.extras):
                self._facts["columnwise"].append((len(self.stages),))
            self.stages.append(stage)
        return self.stages.index(stage)

    def _add_window(
        self, number: int, kernel: Conv | Pool, operands: tuple[int, ...], specs: tuple[Spec, ...]
    ) -> None:
        if (window := Window(kernel, specs)) not in self.windows:
            self.windows.append(window)
        index, [result], x = self.windows.index(window), kernel.infer(*specs), specs[0]
        kinds, k = ["pool"], 1
        if isinstance(kernel, Conv):
            depthwise = kernel.groups == x.cols == result.cols
            kinds, k = ["conv", *["depthwise"] * depthwise], specs[1].rows
            rows, across = kernel.taps(*specs)
            self._facts["window-block"].append((index, "k", k // rows))
            if kernel.groups == kernel.dilations[1] == 1 < across:
                self._facts["contiguous-taps"].append((index, across, x.cols))
        self._facts["window-block"].append((index, "k", k))
        self._facts["window-block"] += [
            (index, "m", size) for size in _rectangles(*result.shape[:3])
        ]
        shape = result.rows, k, result.cols
        rest = self._list(operands), index, x.dtype, *shape
        self._facts["window-op"] += [(kind, number, *rest) for kind in kinds]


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
