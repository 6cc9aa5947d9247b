"""Each float tensor in the forms that are asked of it: as floats, or as integers on a grid.

Constant factors keep the integers that a quantised model has, or get a step for each column.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from codesign.frontends.bytewise import complemented
from codesign.frontends.quantize.floats import ROUND_FLOAT16, Op, only_moves
from codesign.frontends.quantize.grids import CODED_TYPES, TINY, Grid, Grids
from codesign.ir.dtypes import BYTES, PORT_DTYPES, limits
from codesign.ir.kernels.arithmetic import Clamp, Requantize
from codesign.ir.kernels.coding import Decode, DecodeOutput, Encode, EncodeInput, ScaleParts
from codesign.ir.kernels.functions import Cast
from codesign.ir.kernels.layout import Concat, Gather, Pad, Reshape, Transpose
from codesign.ir.kernels.quantized import TABLE_ENTRIES, Lookup
from codesign.ir.kernels.windows import Pool

_MOST_MOVES = 16  # rearrangements in a row that encoding is moved before
_MOST_TRACED = 2**27  # elements whose steps are followed through a rearrangement


class Coded(NamedTuple):
    """A tensor of integers in the new graph, and its grid. Weights may have a step a column."""

    tensor: str
    grid: Grid


def given_weights(grids: Grids, tensor: str) -> Coded | None:
    """Return the integers behind a fixed tensor that is decoded and then rearranged, or None."""
    floats, draft, moves = grids.floats, grids.draft, list[Op]()
    while (
        (op := floats.makers.get(tensor))
        and only_moves(op.kernel)
        and not isinstance(op.kernel, Pool)
    ):
        moves.insert(0, op)
        tensor = op.operands[0]
    if op is None or not isinstance(op.kernel, Decode):
        return None
    spec = floats.spec(op.operands[0])
    if spec.dtype not in CODED_TYPES or spec.shape != floats.spec(tensor).shape:
        return None
    integers, step = map(grids.constant, op.operands)
    if draft.specs[step].shape:
        if (picks := _steps_by_column(grids, op, moves)) is None:
            return None
        step = draft.op(Gather(0), draft.shaped(step, (draft.specs[step].size,)), picks)
    for move in moves:
        kernel = move.kernel
        kernel = replace(kernel, value=op.kernel.zero_point) if isinstance(kernel, Pad) else kernel
        integers = draft.op(kernel, integers, *map(grids.constant, move.operands[1:]))
    return Coded(integers, Grid(step, op.kernel.zero_point, spec.dtype))


def _steps_by_column(grids: Grids, decode: Op, moves: list[Op]) -> str | None:
    """Return a constant that says which step each column has, or None if one has several."""
    floats = grids.floats
    others = [[floats.known(operand) for operand in move.operands[1:]] for move in moves]
    largest = max(floats.spec(op.result).size for op in (decode, *moves))
    if largest > _MOST_TRACED or any(known is None for each in others for known in each):
        return None
    steps = floats.spec(decode.operands[1])
    numbers = np.arange(1, steps.size + 1, dtype=np.int32).reshape(steps.shape)  # 0 is padding
    numbers = np.broadcast_to(numbers, floats.spec(decode.result).shape)
    for move, known in zip(moves, others, strict=True):
        [numbers] = move.kernel.evaluate(numbers, *(each for each in known if each is not None))
    last = numbers.max(axis=tuple(range(numbers.ndim - 1)))
    if not np.all((numbers == last) | (numbers == 0)):
        return None
    return grids.draft.constant(np.asarray(last - 1))


def calibrated_weights(grids: Grids, tensor: str, dtype: str, least_step: str | None) -> Coded:
    """Encode a fixed float tensor with a step for each column, none below `least_step`."""
    constant = grids.constant(tensor)
    step = grids.times(grids.peaks(constant, grids.floats.spec(tensor).cols), 1 / limits(dtype)[1])
    step = grids.combined("maximum", step, TINY)
    step = grids.combined("maximum", step, least_step) if least_step else step
    return Coded(grids.draft.op(Encode(dtype), constant, step), Grid(step, 0, dtype))


class Table(NamedTuple):
    """A function of one new tensor of bytes, as its float value for each of the 256."""

    bytes: str
    values: str


class Forms:
    """A tensor of the old graph is in `plain` as it was, in `coded`, or in `tables`."""

    def __init__(self, grids: Grids) -> None:
        self.grids, self.floats, self.draft = grids, grids.floats, grids.draft
        old = self.floats.workload
        self.plain = {
            key: self.draft.input(name, old.spec(key)) for name, key in old.input_ids.items()
        }
        self.coded: dict[str, Coded] = {}
        self.tables: dict[str, Table] = {}
        self._encoded: dict[tuple[str, Grid], Coded] = {}

    def is_coded(self, tensor: str) -> bool:
        """Return whether a tensor is made as integers."""
        return tensor in self.coded or (tensor in self.tables and bool(self.grids.of(tensor)))

    def is_encoded(self, tensor: str) -> bool:
        """Return whether a tensor has integers already, if only for another reader."""
        return self.is_coded(tensor) or (tensor, self.grids.of(tensor)) in self._encoded

    def can_code(self, tensor: str) -> bool:
        if tensor in self.floats.fixed and tensor not in self.coded:
            given = given_weights(self.grids, tensor)
            if given and not self.draft.specs[given.grid.step].shape:
                self.coded[tensor] = given
        return bool(self.grids.dtype) or self.is_coded(tensor)

    def real(self, tensor: str, *, leaves: bool = False) -> str:
        """Return an old tensor in its own type. `leaves` says that only an output wants it."""
        if tensor in self.floats.fixed:
            return self.grids.constant(tensor)
        if tensor in self.plain:
            return self.plain[tensor]
        if table := self.tables.get(tensor):
            self.plain[tensor] = self.draft.op(Lookup(), *table)
            return self.plain[tensor]
        integers, grid = self.coded[tensor]
        if leaves and self.grids.dtype:
            return self.draft.op(DecodeOutput(grid.zero_point), integers, grid.step)
        self.plain[tensor] = self.draft.op(Decode(grid.zero_point), integers, grid.step)
        return self.plain[tensor]

    def integers(self, tensor: str, grid: Grid | None = None) -> Coded:
        """Return an old tensor as integers, on `grid` or else on its own."""
        own = self.coded.get(tensor)
        grid = grid or (own.grid if own else self.grids.of(tensor))
        assert grid is not None
        if (tensor, grid) not in self._encoded:
            made = self.regridded(own, grid) if own else Coded(self._encode(tensor, grid), grid)
            self._encoded[tensor, grid] = made
        return self._encoded[tensor, grid]

    def _encode(self, tensor: str, grid: Grid) -> str:
        draft, encode = self.draft, Encode(grid.dtype, grid.zero_point)
        if table := self.tables.get(tensor):
            return draft.op(Lookup(), table.bytes, draft.op(encode, table.values, grid.step))
        if self._is_rearranged(tensor):
            return self._rearranged(self.floats.makers[tensor], grid)
        real = self.real(tensor)
        if found := self._as_input(real):
            source, axes = found
            if (made := draft.made.get(source)) and made.kernel == ROUND_FLOAT16:
                [source] = made.operands  # encoding rounds it anyway
            kernel = EncodeInput(axes, grid.dtype, grid.zero_point)
            return draft.shaped(draft.op(kernel, source, grid.step), draft.specs[real].shape)
        return draft.op(encode, real, grid.step)

    def _is_rearranged(self, tensor: str) -> bool:
        """Return whether floats were padded, cut or joined, which integers do for nothing."""
        floats, is_rearranged = self.floats, False
        for _ in range(_MOST_MOVES):
            op = None if tensor in floats.fixed else floats.makers.get(tensor)
            if op is None or not (only_moves(op.kernel) or isinstance(op.kernel, Concat)):
                return is_rearranged
            if any(map(floats.not_finite, op.operands)):
                return False
            is_rearranged |= not isinstance(op.kernel, Reshape | Transpose)
            tensor = op.operands[0]
        return False

    def _rearranged(self, op: Op, grid: Grid) -> str:
        """Return a rearrangement of floats as that of their integers."""
        kernel, count = op.kernel, len(op.operands) if isinstance(op.kernel, Concat) else 1
        kernel = replace(kernel, value=grid.zero_point) if isinstance(kernel, Pad) else kernel
        parts = [self.integers(part, grid).tensor for part in op.operands[:count]]
        return self.draft.apply(kernel, [*parts, *map(self.real, op.operands[count:])], op.label)[0]

    def _as_input(self, real: str) -> tuple[str, tuple[int, ...]] | None:
        """Return a tensor and its transposition, if only that lies between `real` and an input."""
        draft, found = self.draft, None
        source = real
        while made := draft.made.get(source):
            from_port = (
                isinstance(made.kernel, Cast) and draft.specs[made.operands[0]].dtype in PORT_DTYPES
            )
            if isinstance(made.kernel, Transpose) and not found:
                found = made.operands[0], made.kernel.axes
            elif not (
                from_port or isinstance(made.kernel, Reshape) or made.kernel == ROUND_FLOAT16
            ):
                return None
            source = made.operands[0]
        if source in draft.fixed:
            return None
        return found or (real, tuple(range(len(draft.specs[real].shape))))

    def table_of(self, tensor: str) -> Table | None:
        if tensor in self.tables or tensor not in self.coded:
            return self.tables.get(tensor)
        integers, grid = self.coded[tensor]
        if grid.dtype not in BYTES:
            return None
        every = self.draft.constant(np.arange(TABLE_ENTRIES).astype(grid.dtype))
        if (step := self.draft.known.get(grid.step)) is not None:
            [values] = Decode(grid.zero_point).evaluate(self.draft.known[every], step)
            return Table(integers, self.draft.constant(values))
        return Table(integers, self.draft.op(Decode(grid.zero_point), every, grid.step))

    def regridded(self, x: Coded, grid: Grid, bounds: tuple[int, int] | None = None) -> Coded:
        """Requantise `x` to `grid`, and clamp it. It may be int32 sums with a step a column."""
        draft, result = self.draft, x.tensor
        if x.grid != grid:
            ratio = self.grids.combined("divide", x.grid.step, grid.step)
            parts = (draft.op(ScaleParts(part), ratio) for part in ("multiplier", "shift"))
            kernel = Requantize(grid.dtype, "even", grid.zero_point, x.grid.zero_point)
            result = draft.op(kernel, result, *parts)
        if bounds and bounds != limits(grid.dtype):
            result = draft.op(Clamp(*bounds), result)
        return Coded(result, grid)

    def negated(self, x: Coded) -> Coded:
        """Return the exact opposite of bytes, by a table, which can join an epilogue."""
        result, zero_point = complemented(self.draft, x.tensor, x.grid.zero_point)
        return Coded(result, x.grid._replace(zero_point=zero_point))

    def retyped(self, x: Coded, dtype: str) -> Coded:
        """Return the same values in a wider type, or in the other type of byte."""
        if dtype == x.grid.dtype:
            return x
        moved = limits(dtype)[0] - limits(x.grid.dtype)[0] if dtype in BYTES else 0
        grid = x.grid._replace(dtype=dtype, zero_point=x.grid.zero_point + moved)
        one = self.grids.number(1)
        unit = self.regridded(Coded(x.tensor, x.grid._replace(step=one)), grid._replace(step=one))
        return Coded(unit.tensor, grid)
