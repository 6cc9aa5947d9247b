"""The integers that stand for each float tensor: those that the model gives, or calibrated ones.

No choice here rests on calibration or on synthetic weights. Those only fill constants, so a graph
can be explored before either has run.
"""

import math
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np

from codesign.frontends.quantize.floats import Floats, Op, bounds_of, only_moves
from codesign.ir.draft import FoldingDraft
from codesign.ir.dtypes import BYTES, limits
from codesign.ir.kernels.coding import Decode, Encode
from codesign.ir.kernels.functions import Binary
from codesign.ir.kernels.layout import Concat, Reshape
from codesign.ir.kernels.quantized import Multiply
from codesign.ir.kernels.rows import Reduce, Softmax
from codesign.ir.parent import PEAK, TOP, VALUE, key_of

CODED_TYPES = (*BYTES, "int16")
TINY = 1e-18  # the least step, so that a product of two is still a float


class Grid(NamedTuple):
    """An integer `q` stands for `(q - zero_point) * step`. `step` is a fixed tensor."""

    step: str
    zero_point: int
    dtype: str


def _parts(op: Op) -> tuple[str, ...]:
    """Return the operands whose elements are all that an operation's result consists of."""
    if isinstance(op.kernel, Concat):
        return op.operands
    return op.operands[:1] if only_moves(op.kernel) else ()


class Grids:
    """With a `dtype`, tensors that have no grid are calibrated to it, and constants come from the
    float model as a parent. Ids are the float model's unless they are steps."""

    def __init__(self, floats: Floats, dtype: str | None) -> None:
        self.floats, self.dtype = floats, dtype
        self.draft = FoldingDraft(floats.workload if dtype else None)
        self._constants: dict[object, str] = {}
        self._grids: dict[str, Grid | None] = {}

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
            elif self.dtype:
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
        return Grid(self.constant(step), op.kernel.zero_point, dtype)

    def of(self, tensor: str) -> Grid | None:
        if tensor not in self._grids:
            self._grids[tensor] = self._given(tensor) or self._calibrated(tensor)
        return self._grids[tensor]

    def _given(self, tensor: str) -> Grid | None:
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

    def _calibrated(self, tensor: str) -> Grid | None:
        floats = self.floats
        if not self.dtype:
            return None
        if tensor in floats.fixed:
            return self._spanning(self.peaks(self.constant(tensor), 1), negative=True)
        alike = self._joined.get(tensor, [tensor])
        if tensor != alike[0]:
            return self._grids.get(alike[0]) or self._calibrated(alike[0])
        take = TOP if alike == [tensor] and self.feeds_softmax(tensor) else PEAK
        peaks = [self.observed(each, take) for each in alike]
        reach = reduce(partial(self.combined, "maximum"), peaks)
        if cap := self.cap(tensor):
            reach = self.combined("minimum", reach, cap)
        grid = self._spanning(reach, negative=not floats.never_negative.issuperset(alike))
        return self._grids.setdefault(tensor, grid) if len(alike) > 1 else grid

    @cached_property
    def _joined(self) -> dict[str, list[str]]:
        """For each tensor that is joined to others, all the tensors that share its grid.

        A concatenation is free only if its parts are made on its own grid. So they share one, with
        whatever they are cut or moved from. That costs little for activations of one kind, but a
        part that is bounded otherwise than the whole, or that the model encodes, keeps its own.
        What no product reads may join unlike things, such as a detector's boxes and scores. There,
        a part that has other readers keeps its own too.
        """
        import networkx

        floats, shared = self.floats, networkx.Graph()
        joined = {op.result for op in floats.ops if isinstance(op.kernel, Concat)} - floats.fixed
        for op in (op for op in reversed(floats.ops) if op.result in joined):
            for part in _parts(op):
                is_made = part in floats.makers and part not in floats.fixed
                is_harmless = op.result in floats.before_products or floats.follower(part)
                alike = is_harmless and self.cap(part) == self.cap(op.result)
                if is_made and alike and not any(map(self._given, (part, op.result))):
                    shared.add_edge(part, op.result)
                    joined.add(part)
        order = {op.result: number for number, op in enumerate(floats.ops)}
        groups = (
            sorted(each, key=order.__getitem__) for each in networkx.connected_components(shared)
        )
        return {tensor: group for group in groups for tensor in group}

    @cached_property
    def _caps(self) -> dict[str, tuple[float, float]]:
        """The bounds that each tensor has from a clamp, even if it was moved or joined since."""
        caps: dict[str, tuple[float, float]] = {}
        for op in self.floats.ops:
            own = {caps.get(part) for part in _parts(op)} or {bounds_of(op.kernel)}
            if len(own) == 1 and (bounds := own.pop()):
                caps[op.result] = bounds
        return caps

    def cap(self, tensor: str) -> float:
        """Return the bound of a clamp that a calibrated grid does by saturating, or else 0."""
        low, high = self._caps.get(tensor, (0, 0))
        return high if 0 < high < math.inf and low in (0, -high) else 0

    def feeds_softmax(self, tensor: str) -> bool:
        """Return whether a softmax over the tensor's rows is its only reader."""
        op, cols = self.floats.follower(tensor), self.floats.spec(tensor).cols
        if op and isinstance(op.kernel, Reshape) and op.kernel.shape[-1:] == (cols,):
            op = self.floats.follower(op.result)
        return op is not None and op.kernel == Softmax()

    def _spanning(self, reach: str, negative: bool) -> Grid:
        """Symmetric; but bytes that are never negative use all their values."""
        assert self.dtype is not None
        low, high = limits(self.dtype)
        zero_point = 0 if negative or self.dtype == "int16" else low
        step = self.combined("maximum", self.times(reach, 1 / (high - zero_point)), TINY)
        return Grid(step, zero_point, self.dtype)

    def reach(self, grid: Grid) -> str:
        low, high = limits(grid.dtype)
        return self.times(grid.step, max(high - grid.zero_point, grid.zero_point - low))

    def clamped(self, op: Op, grid: Grid) -> tuple[int, int] | None:
        """A clamp's bounds on its result's grid, if they are known before calibration."""
        if (bounds := bounds_of(op.kernel)) is None:
            return None
        low, high = limits(grid.dtype)
        if (step := self.draft.known.get(grid.step)) is not None:
            ends = np.clip(
                np.rint(np.array(bounds, np.float32) / step) + grid.zero_point, low, high
            )
            return int(ends[0]), int(ends[1])
        capped = self.cap(op.result) and not self._given(op.result)
        if capped or bounds == (0, math.inf):
            return (grid.zero_point if bounds[0] == 0 else low), high
        return None
