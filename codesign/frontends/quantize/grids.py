"""The integers that stand for each float tensor: those that the model gives, or calibrated ones.

No choice here rests on calibration or on synthetic weights. Those only fill constants, so a graph
can be explored before either has run.
"""

import math
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from codesign.frontends.quantize.floats import Floats, Op, bounds_of, only_moves
from codesign.frontends.quantize.precision import Precision
from codesign.frontends.quantize.sharing import Sharing
from codesign.ir.draft import FoldingDraft
from codesign.ir.dtypes import BYTES, limits
from codesign.ir.kernels.coding import Decode, Encode
from codesign.ir.kernels.functions import Binary, Unary
from codesign.ir.kernels.layout import Reshape
from codesign.ir.kernels.quantized import Multiply
from codesign.ir.kernels.rows import Reduce, Softmax
from codesign.ir.parent import VALUE, key_of
from codesign.ir.statistics import CLIP, EQUALISED, PARTS, PEAK, TOP

CODED_TYPES = (*BYTES, "int16")
TINY = 1e-18  # the least step, so that a product of two is still a float
_HEADROOM = 2  # 16 bits can spare one for samples that go beyond those of the calibration


class Grid(NamedTuple):
    """An integer `q` stands for `(q - zero_point) * step`. `step` is a fixed tensor.

    It is a scalar, unless only products or an output read the integers: those can take a step for
    each channel or part. A model may give `bounds` that are narrower than the type.
    """

    step: str
    zero_point: int
    dtype: str
    bounds: tuple[int, int] | None = None

    @property
    def encoder(self) -> Encode:
        return Encode(self.dtype, self.zero_point, *self.bounds or ())


class Coded(NamedTuple):
    """A tensor of integers in the new graph, and its grid. Weights may have a step a column."""

    tensor: str
    grid: Grid


class Grids:
    """With a `precision`, tensors that have no grid are calibrated to it, and constants come from
    the float model as a parent. Ids are the float model's unless they are steps."""

    def __init__(self, floats: Floats, precision: Precision | None) -> None:
        self.floats, self.precision = floats, precision
        self.draft = FoldingDraft(floats.workload if precision else None)
        self._calibrated: dict[tuple[str, str, str], Grid] = {}
        self._constants: dict[object, str] = {}
        self._grids: dict[str, Grid | None] = {}
        self.sharing = Sharing(floats, lambda tensor: bool(self.given(tensor)))

    def constant(self, tensor: str) -> str:
        """A fixed tensor in the new graph. Equal numbers are one, so that grids can be compared."""
        floats, waiting = self.floats, [tensor]
        while waiting:
            old = waiting.pop()
            if old in self._constants:
                continue
            known, op = floats.known(old), floats.makers.get(old)
            label = floats.workload.graph.tensors[old].label
            if known is not None and not known.shape:
                self._constants[old] = self.number(known.item(), known.dtype.name)
            elif self.precision:
                self._constants[old] = self.draft.inherit(key_of(VALUE, old), label)
            elif op is None:
                self._constants[old] = self.draft.constant(floats.workload.constants[old], label)
            elif missing := [operand for operand in op.operands if operand not in self._constants]:
                waiting += [old, *missing]
            else:
                operands = [self._constants[operand] for operand in op.operands]
                [self._constants[old]] = self.draft.apply(op.kernel, operands, label)
        return self._constants[tensor]

    def number(self, value: float, dtype: str = "float32") -> str:
        if (key := (repr(value), dtype)) not in self._constants:
            self._constants[key] = self.draft.number(value, dtype)
        return self._constants[key]

    def times(self, step: str, factor: str | float) -> str:
        return self.draft.op(Multiply(), step, self._operand(factor))

    def combined(self, function: str, x: str, y: str | float) -> str:
        return self.draft.op(Binary(function), x, self._operand(y))

    def _operand(self, value: str | float) -> str:
        return value if isinstance(value, str) else self.number(value)

    def observed(self, tensor: str, take: str = PEAK) -> str:
        return self.draft.inherit(key_of(take, tensor), self.draft.label)

    def peaks(self, constant: str, cols: int) -> str:
        """Of each column of a new constant; with one column, a scalar."""
        draft = self.draft
        matrix = draft.shaped(constant, (1, draft.specs[constant].size // cols, cols))
        return draft.shaped(draft.op(Reduce("peak"), matrix), (cols,) * (cols > 1))

    def given_by(self, op: Op) -> Grid | None:
        """The grid of a conversion that has one step for the whole tensor."""
        if not isinstance(op.kernel, Encode | Decode):
            return None
        (x, step), floats = op.operands, self.floats
        dtype = op.kernel.dtype if isinstance(op.kernel, Encode) else floats.spec(x).dtype
        if floats.spec(step).shape or step not in floats.fixed or dtype not in CODED_TYPES:
            return None
        has_own = isinstance(op.kernel, Encode) and op.kernel.bounds != limits(dtype)
        bounds = op.kernel.bounds if isinstance(op.kernel, Encode) and has_own else None
        return Grid(self.constant(step), op.kernel.zero_point, dtype, bounds)

    def of(self, tensor: str) -> Grid | None:
        if tensor not in self._grids:
            given = self.given(tensor)
            self._grids[tensor] = self.calibrated(tensor) if self.precision and not given else given
        return self._grids[tensor]

    def given(self, tensor: str) -> Grid | None:
        """That to which the model encodes it, perhaps after moving or scaling it."""
        floats, factors = self.floats, list[str]()
        while (op := floats.follower(tensor)) and op.operands[0] == tensor:
            if not (only_moves(op.kernel) or floats.factor(op)):
                break
            factors += filter(None, [floats.factor(op)])
            tensor = op.result
        found = {self.given_by(op) for op in floats.readers[tensor]}
        if len(found) != 1 or tensor in floats.outputs or (grid := found.pop()) is None:
            return None
        for factor in factors:
            grid = grid._replace(step=self.combined("divide", grid.step, self.constant(factor)))
        return grid

    def type_of(self, tensor: str) -> str:
        """Return the type to which a tensor is calibrated. A constant has that of its result."""
        assert self.precision is not None
        if self.floats.has_levels:  # what such a model leaves in floats is meant to be fine
            return "int16"
        if self.precision.weight_bits <= 8 and self.floats.is_only_second_factor(tensor):
            return "int8"
        if tensor in self.floats.fixed and (readers := self.floats.readers[tensor]):
            tensor = readers[0].result
        return self.precision.own_types.get(self.sharing.leader(tensor), self.precision.activations)

    def calibrated(self, tensor: str, dtype: str = "", *, as_factor: bool = False) -> Grid:
        """Return a tensor's calibrated grid, in a type other than its own if one is given.

        A grid `as_factor` is for only the products among its readers.
        """
        floats, sharing, dtype = self.floats, self.sharing, dtype or self.type_of(tensor)
        if tensor in floats.fixed:
            return self._spanning(self.peaks(self.constant(tensor), 1), dtype, negative=True)
        alike = sharing.with_step_of(tensor)
        take = self._take(tensor, dtype, as_factor)
        if (key := (alike[0], dtype, take)) not in self._calibrated:
            ranges = (self.observed(each, take) for each in alike)
            reach = reduce(partial(self.combined, "maximum"), ranges)
            reach = self.times(reach, _HEADROOM) if (dtype, take) == ("int16", PEAK) else reach
            if cap := sharing.cap(tensor):
                reach = self.combined("minimum", reach, cap)
            negative = not floats.never_negative.issuperset(sharing.with_type_of(tensor))
            grid = self._spanning(reach, dtype, negative=negative)
            self._calibrated[key] = self._binary(grid) if floats.has_levels and not cap else grid
        return self._calibrated[key]

    def _take(self, tensor: str, dtype: str, as_factor: bool) -> str:
        """Return the statistic that is a tensor's range."""
        floats, sharing = self.floats, self.sharing
        alike = sharing.with_step_of(tensor)
        if len(alike) == 1 and self.feeds_softmax(tensor):
            return TOP
        if dtype == "int16":
            return PEAK
        if len(alike) == 1 and sharing.may_equalise(tensor, as_factor=as_factor):
            return EQUALISED
        # What no product reads is near an output, whose largest values are the ones that count.
        if floats.before_products.issuperset(alike):
            return CLIP
        return PARTS if len(alike) == 1 and sharing.may_part(tensor) else PEAK

    def _binary(self, grid: Grid) -> Grid:
        """Return the grid with its step raised to a power of two, as in a fixed-point format."""
        octaves = self.times(self.draft.op(Unary("log"), grid.step), 1 / math.log(2))
        exponent = self.draft.op(Unary("ceil"), octaves)
        return grid._replace(step=self.combined("power", self.number(2), exponent))

    def feeds_softmax(self, tensor: str) -> bool:
        """Return whether a softmax over the tensor's rows is its only reader."""
        op, cols = self.floats.follower(tensor), self.floats.spec(tensor).cols
        if op and isinstance(op.kernel, Reshape) and op.kernel.shape[-1:] == (cols,):
            op = self.floats.follower(op.result)
        return op is not None and op.kernel == Softmax()

    def _spanning(self, reach: str, dtype: str, *, negative: bool) -> Grid:
        """Symmetric; but bytes that are never negative use all their values."""
        low, high = limits(dtype)
        zero_point = 0 if negative or dtype == "int16" else low
        step = self.combined("maximum", self.times(reach, 1 / (high - zero_point)), TINY)
        return Grid(step, zero_point, dtype)

    def reach(self, grid: Grid) -> str:
        low, high = limits(grid.dtype)
        return self.times(grid.step, max(high - grid.zero_point, grid.zero_point - low))

    def clamped(self, op: Op, grid: Grid) -> tuple[int, int] | None:
        """A clamp's bounds on its result's grid, if they are known before calibration."""
        if (bounds := bounds_of(op.kernel)) is None:
            return None
        low, high = grid.bounds or limits(grid.dtype)
        if (step := self.draft.known.get(grid.step)) is not None:
            ends = np.clip(
                np.rint(np.array(bounds, np.float32) / step) + grid.zero_point, low, high
            )
            return int(ends[0]), int(ends[1])
        capped = self.sharing.cap(op.result) and not self.given(op.result)
        if capped or bounds == (0, math.inf):
            return (grid.zero_point if bounds[0] == 0 else low), high
        return None
