"""Each float tensor in the forms that are asked of it: as floats, or as integers on a grid."""

from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from codesign.frontends.bytewise import complemented
from codesign.frontends.quantize.floats import ROUND_FLOAT16, Op, only_moves
from codesign.frontends.quantize.grids import Coded, Grid, Grids
from codesign.frontends.quantize.weights import given_weights
from codesign.ir.bounds import Bounds, result_bounds
from codesign.ir.dtypes import BYTES, PORT_DTYPES, limits
from codesign.ir.kernels.arithmetic import Clamp, Requantize
from codesign.ir.kernels.coding import Decode, DecodeOutput, EncodeInput, ScaleParts
from codesign.ir.kernels.functions import Cast
from codesign.ir.kernels.layout import Concat, Pad, Reshape, Transpose
from codesign.ir.kernels.quantized import KNOTS, SEGMENT_BITS, TABLE_ENTRIES, Interpolate, Lookup

_MOST_MOVES = 16  # rearrangements in a row that encoding is moved before


class Table(NamedTuple):
    """A function of one new tensor of integers, as its float values: for each of the 256 bytes, or
    at each knot of int16."""

    source: str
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
        self.encoded: dict[tuple[str, Grid], Coded] = {}
        # By a product's result: its float weights and bias, as their integers have made them.
        self.rounded_weights: dict[str, tuple[str, str | None]] = {}
        self._bounds: dict[str, Bounds] = {}

    def is_coded(self, tensor: str) -> bool:
        """Return whether a tensor is made as integers."""
        return tensor in self.coded or (tensor in self.tables and bool(self.grids.of(tensor)))

    def is_encoded(self, tensor: str) -> bool:
        """Return whether a tensor has integers already, if only for another reader."""
        return self.is_coded(tensor) or (tensor, self.grids.of(tensor)) in self.encoded

    def can_code(self, tensor: str) -> bool:
        if tensor in self.floats.fixed and tensor not in self.coded:
            given = given_weights(self.grids, tensor)
            if given and not self.draft.specs[given.grid.step].shape:
                self.coded[tensor] = given
        return bool(self.grids.precision) or self.is_coded(tensor)

    def real(self, tensor: str, *, leaves: bool = False) -> str:
        """Return an old tensor in its own type. `leaves` says that only an output wants it."""
        if tensor in self.floats.fixed:
            return self.grids.constant(tensor)
        if tensor in self.plain:
            return self.plain[tensor]
        if (table := self.tables.get(tensor)) and self._is_of_bytes(table):
            self.plain[tensor] = self.draft.op(Lookup(), *table)
            return self.plain[tensor]
        integers, grid = self.integers(tensor)
        if leaves and self.grids.precision:
            return self.draft.op(DecodeOutput(grid.zero_point), integers, grid.step)
        self.plain[tensor] = self.draft.op(Decode(grid.zero_point), integers, grid.step)
        return self.plain[tensor]

    def integers(self, tensor: str, grid: Grid | None = None) -> Coded:
        """Return an old tensor as integers, on `grid` or else on its own."""
        own = self.coded.get(tensor)
        grid = grid or (own.grid if own else self._own_grid(tensor))
        assert grid is not None
        if (tensor, grid) not in self.encoded:
            made = self.regridded(own, grid) if own else Coded(self._encode(tensor, grid), grid)
            self.encoded[tensor, grid] = made
        return self.encoded[tensor, grid]

    def as_bytes(self, tensor: str, *, as_factor: bool = False) -> Coded:
        """Return an old tensor as bytes. `as_factor` allows a step for each channel."""
        own = self.coded[tensor].grid if tensor in self.coded else self._own_grid(tensor)
        if own and own.dtype in BYTES:
            return self.integers(tensor)
        if as_factor:  # a table could not give each channel a step of its own
            self.coded.setdefault(tensor, self.integers(tensor))
        return self.integers(tensor, self.grids.calibrated(tensor, "int8", as_factor=as_factor))

    def bounds(self, integers: str) -> Bounds:
        """Return the bounds of a tensor of the new graph."""
        draft = self.draft
        for tensor, made in islice(draft.made.items(), len(self._bounds), None):
            specs = [draft.specs[operand] for operand in made.operands]
            known = list(map(self._bounds.get, made.operands))
            self._bounds[tensor] = result_bounds(made.kernel, specs, known)
        return self._bounds.get(integers)

    def _own_grid(self, tensor: str) -> Grid | None:
        table, grids = self.tables.get(tensor), self.grids
        if table and self._is_of_bytes(table) and grids.precision and not grids.given(tensor):
            return grids.calibrated(tensor, "int8")  # an atom's table of bytes gives bytes
        return grids.of(tensor)

    def _is_of_bytes(self, table: Table) -> bool:
        return self.draft.specs[table.source].dtype in BYTES

    def _looked_up(self, tensor: str, table: Table, grid: Grid) -> str:
        draft, own = self.draft, self._own_grid(tensor)
        if self._is_of_bytes(table) and own and own.dtype in BYTES and grid.dtype not in BYTES:
            return self.regridded(self.integers(tensor), grid).tensor
        if self._is_of_bytes(table):
            return draft.op(Lookup(), table.source, draft.op(grid.encoder, table.values, grid.step))
        fine = grid
        if grid.dtype != "int16" or grid.bounds:
            finer = 2**SEGMENT_BITS if grid.dtype in BYTES else 1
            fine = Grid(self.grids.times(grid.step, 1 / finer), 0, "int16")
        knots = draft.op(fine.encoder, table.values, fine.step)
        return self.regridded(
            Coded(draft.op(Interpolate(), table.source, knots), fine), grid
        ).tensor

    def _encode(self, tensor: str, grid: Grid) -> str:
        draft = self.draft
        if table := self.tables.get(tensor):
            # A table is made only when a reader asks for it, but is named after its own function.
            reader, draft.label = draft.label, self.floats.makers[tensor].label
            result, draft.label = self._looked_up(tensor, table, grid), reader
            return result
        if self._is_rearranged(tensor):
            return self._rearranged(self.floats.makers[tensor], grid)
        real = self.real(tensor)
        if found := self._as_input(real):
            source, axes = found
            if (made := draft.made.get(source)) and made.kernel == ROUND_FLOAT16:
                [source] = made.operands  # encoding rounds it anyway
            kernel = EncodeInput(axes, grid.dtype, grid.zero_point, *grid.bounds or ())
            return draft.shaped(draft.op(kernel, source, grid.step), draft.specs[real].shape)
        return draft.op(grid.encoder, real, grid.step)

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
        if grid.dtype == "int16" and self.grids.precision:
            knots = np.arange(KNOTS, dtype=np.float32) * 2**SEGMENT_BITS - 2**15 - grid.zero_point
            return Table(integers, self.grids.times(self.draft.constant(knots), grid.step))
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
        if x.grid[:3] != grid[:3]:
            ratio = self.grids.combined("divide", x.grid.step, grid.step)
            parts = (draft.op(ScaleParts(part), ratio) for part in ("multiplier", "shift"))
            kernel = Requantize(grid.dtype, "even", grid.zero_point, x.grid.zero_point)
            result = draft.op(kernel, result, *parts)
        bounds = bounds or grid.bounds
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
        grid = Grid(x.grid.step, x.grid.zero_point + moved, dtype)
        one = self.grids.number(1)
        unit = self.regridded(Coded(x.tensor, x.grid._replace(step=one)), grid._replace(step=one))
        return Coded(unit.tensor, grid)
