"""The origins of a workload's tensors, as facts of the e-graph's language.

An operation that the e-graph has no terms for stays as it is.
"""

import math
from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from codesign.ir.dtypes import BYTES, INTEGERS, Spec
from codesign.ir.kernels.arithmetic import Add, Bias, Clamp, FineBias, Matmul, Relu, Requantize
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.coding import WeightedAdd
from codesign.ir.kernels.lanewise import Lanewise
from codesign.ir.kernels.layout import Transpose
from codesign.ir.kernels.quantized import Interpolate, Lookup, Multiply, ScaledAdd, ScaledSum
from codesign.ir.kernels.rows import FixedSoftmax, IntegerRows
from codesign.ir.kernels.windows import Conv, Pool
from codesign.rewrites.origins import Origin
from codesign.rewrites.rule import Facts

# The order of an epilogue. A product or a window has rank 1, so those of that rank start a chain.
TABLE_RANK, RESIDUAL_RANK = 5, 6
_RANKS: dict[type[Kernel], int] = {
    **dict.fromkeys((Add, Multiply, Lookup, Interpolate), 1),
    Bias: 2,
    FineBias: 2,
    Requantize: 3,
    Clamp: 4,
    Relu: 4,
    **dict.fromkeys((ScaledAdd, WeightedAdd), RESIDUAL_RANK),
}


class Extra(NamedTuple):
    """A stage's other operand: like the running result ("mn"), a value a column ("n"), or else
    of a shape of its own."""

    shape: str | tuple[int, ...]
    dtype: str


class Stage(NamedTuple):
    kernel: Kernel
    extras: tuple[Extra, ...]
    is_table: bool = False  # a look-up of constant bytes, which an epilogue can do as well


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
        self._stage_numbers: dict[Stage, int] = {}
        self._window_numbers: dict[Window, int] = {}

    @property
    def facts(self) -> Facts:
        neighbours = [pair for each in self._weights.values() for pair in pairwise(sorted(each))]
        return {**self._facts, "next-weight": neighbours}

    def equate(self, pairs: list[tuple[int, int]]) -> None:
        self._facts["same-value"] += pairs

    def add(self, number: int, origin: Origin, fixed: tuple[bool, ...], *, tiled: bool) -> None:
        """State how the tensor `number` is made. `fixed` says which operands are constants.

        A window that is not to be `tiled` gets no place on an atom.
        """
        kernel, operands, specs = origin.kernel, origin.operands, origin.specs
        pointwise = isinstance(kernel, Conv) and is_pointwise(kernel, specs[1])
        if isinstance(kernel, Matmul) and len(specs[1].shape) == 3:
            self._add_head(number, ["batched"], Window(kernel, specs), operands, specs[0].cols)
        elif isinstance(kernel, IntegerRows | FixedSoftmax | Lanewise):
            kind = kernel.NAME if isinstance(kernel, Lanewise) else "rows"
            self._add_head(number, [kind], Window(kernel, specs), operands)
        elif isinstance(kernel, Transpose):
            if specs[0].dtype in INTEGERS and (shape := as_swap(kernel, specs[0])):
                swap = Window(Transpose((0, 2, 1, 3)), (Spec(shape, specs[0].dtype),))
                self._add_head(number, ["swap"], swap, operands)
        elif isinstance(kernel, Matmul) or (isinstance(kernel, Conv) and pointwise):
            x, w = specs
            types = x.dtype, int(kernel.x_zero_point), w.dtype, int(kernel.w_zero_point)
            relation = "pointwise-op" if pointwise else "product-op"
            box, bits = (x.rows, x.cols, w.cols), (kernel.x_bits, kernel.w_bits)
            self._facts[relation].append((number, *operands, *box, *types, *bits))
            if fixed[1] and not origin.rule:  # merging would only undo what a rule has cut apart
                self._weights[operands[0]].add(operands[1])
        elif isinstance(kernel, Conv | Pool):
            self._add_window(number, Window(kernel, specs), operands, tiled)
        elif type(kernel) in _RANKS:
            self._add_stage(number, origin, fixed)

    def _list(self, operands: tuple[int, ...]) -> int:
        self._lists += 1
        self._facts[f"list-of-{len(operands)}"].append((self._lists, *operands))
        return self._lists

    def _add_stage(self, number: int, origin: Origin, fixed: tuple[bool, ...]) -> None:
        kernel, operands, specs = origin.kernel, origin.operands, origin.specs
        assert kernel is not None
        binary = isinstance(kernel, Add | Multiply | ScaledSum)
        forms = [(kernel, operands, specs, fixed)]
        if isinstance(kernel, ScaledSum | Multiply):  # either operand may be the running result
            swapped = ((each[1], each[0], *each[2:]) for each in (operands, specs, fixed))
            forms.append((kernel.commuted(), *swapped))  # type: ignore[arg-type]
        for form, (first, *others), (x, *rest), constant in forms:
            extras = [
                Extra("n" if s.shape == x.shape[-1:] != () else s.shape, s.dtype) for s in rest
            ]
            if isinstance(form, Lookup):
                extras = [Extra(rest[0].shape, rest[0].dtype)]
            if binary:
                is_row = rest[0].size == rest[0].cols == x.cols
                if x.size != origin.spec.size or not (is_row or rest[0].size == x.size):
                    continue
                extras[0] = Extra("mn" if rest[0].size == x.size else "n", rest[0].dtype)
                if isinstance(form, Add) and extras[0].shape == "n" and constant[1]:
                    form = Bias()
            if isinstance(form, Bias) and not constant[1]:
                form = Add()
            is_table = isinstance(form, Lookup) and constant[1] and rest[0].dtype in BYTES
            stage = self._stage_number(Stage(form, tuple(extras), is_table))
            row = number, first, x.rows, x.cols, x.dtype, stage, self._list(tuple(others))
            self._facts["stage-op"].append(row)
            if isinstance(form, Multiply):
                break

    def _stage_number(self, stage: Stage) -> int:
        if stage not in self._stage_numbers:
            self._stage_numbers[stage] = len(self.stages)
            rank = TABLE_RANK if stage.is_table else _RANKS[type(stage.kernel)]
            self._facts["stage-rank"].append((len(self.stages), rank))
            if stage.is_table:
                self._facts["starts-chain"].append((len(self.stages),))
            by_column = all(extra.shape == "n" for extra in stage.extras)
            if by_column and not isinstance(stage.kernel, Add | Multiply | ScaledSum):
                self._facts["columnwise"].append((len(self.stages),))
            self.stages.append(stage)
        return self._stage_numbers[stage]

    def _add_window(
        self, number: int, window: Window, operands: tuple[int, ...], tiled: bool
    ) -> None:
        kernel, specs = window
        [result], x = kernel.infer(*specs), specs[0]
        kinds, depth = ["pool"], 1
        if isinstance(kernel, Conv):
            depthwise = kernel.groups == x.cols == result.cols
            kinds, depth = ["conv", *["depthwise"] * depthwise], specs[1].rows
            if kernel.groups == kernel.dilations[1] == 1 < (across := kernel.taps(*specs)[1]):
                self._facts["contiguous-taps"].append((self._window_number(window), across))
        self._add_head(number, kinds, window, operands, depth, tiled=tiled)

    def _window_number(self, window: Window) -> int:
        if (number := self._window_numbers.setdefault(window, len(self.windows))) == len(
            self.windows
        ):
            self.windows.append(window)
        return number

    def _add_head(
        self,
        number: int,
        kinds: list[str],
        window: Window,
        operands: tuple[int, ...],
        depth: int = 1,
        *,
        tiled: bool = True,
    ) -> None:
        """State a window, each of whose results is a sum of `depth` terms."""
        index, [result] = self._window_number(window), window.kernel.infer(*window.specs)
        self._facts["tiled-window"] += [(index,)] * tiled
        rest = self._list(operands), index, window.specs[0].dtype, result.rows, depth, result.cols
        self._facts["window-op"] += [(kind, number, *rest) for kind in kinds]


def is_stage(kernel: Kernel | None) -> bool:
    """Return whether the e-graph knows a kernel as an elementwise stage."""
    return type(kernel) in _RANKS


def as_swap(kernel: Transpose, x: Spec) -> tuple[int, ...] | None:
    """Return `x` as four axes if the transposition only exchanges the middle two, or None."""
    axes = [axis for axis in kernel.axes if x.shape[axis] > 1]
    order = sorted(axes)
    moved = [position for position, axis in enumerate(axes) if axis != order[position]]
    first, middle, end = moved[0], order.index(axes[moved[0]]), moved[-1] + 1
    if axes[first:end] != order[middle:end] + order[first:middle]:
        return None
    groups = pairwise((0, first, middle, end, len(order)))
    return tuple(math.prod(x.shape[axis] for axis in order[a:b]) for a, b in groups)


def is_pointwise(kernel: Conv, w: Spec) -> bool:
    """Return whether a convolution is just a product of each pixel with one matrix."""
    plain = kernel.strides == (1, 1) and kernel.groups == 1 and not any(kernel.padding)
    return plain and w.shape[:2] == (1, 1)
