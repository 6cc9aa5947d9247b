"""Each float tensor in the forms that are asked of it: as floats, or as integers on a grid."""

from typing import NamedTuple

import numpy as np

from codesign.frontends.quantize.floats import ROUND_FLOAT16
from codesign.frontends.quantize.grids import Grid, Grids
from codesign.frontends.quantize.weights import Coded, given_weights
from codesign.ir.dtypes import BYTES, PORT_DTYPES, limits
from codesign.ir.kernels.arithmetic import Clamp, Requantize
from codesign.ir.kernels.coding import Decode, DecodeOutput, Encode, EncodeInput, ScaleParts
from codesign.ir.kernels.functions import Cast
from codesign.ir.kernels.layout import Reshape, Transpose
from codesign.ir.kernels.quantized import TABLE_ENTRIES, Lookup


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
        """Whether it is made as integers."""
        return tensor in self.coded or (tensor in self.tables and bool(self.grids.of(tensor)))

    def is_encoded(self, tensor: str) -> bool:
        """Whether it has integers already, for another reader if not from the start."""
        return self.is_coded(tensor) or (tensor, self.grids.of(tensor)) in self._encoded

    def can_code(self, tensor: str) -> bool:
        if tensor in self.floats.fixed and tensor not in self.coded:
            given = given_weights(self.grids, tensor)
            if given and not self.draft.specs[given.grid.step].shape:
                self.coded[tensor] = given
        return bool(self.grids.dtype) or self.is_coded(tensor)

    def real(self, tensor: str, *, leaves: bool = False) -> str:
        """As it was. `leaves` says that it is wanted only as an output."""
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
        """On that grid, or else on its own."""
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
        real = self.real(tensor)
        if self.grids.dtype and (found := self._as_input(real)):
            source, axes = found
            if (made := draft.made.get(source)) and made.kernel == ROUND_FLOAT16:
                [source] = made.operands  # encoding rounds it anyway
            kernel = EncodeInput(axes, grid.dtype, grid.zero_point)
            return draft.shaped(draft.op(kernel, source, grid.step), draft.specs[real].shape)
        return draft.op(encode, real, grid.step)

    def _as_input(self, real: str) -> tuple[str, tuple[int, ...]] | None:
        """A tensor and a transposition of it, if that is all that lies between it and an input."""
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
        return (
            None
            if source in draft.fixed
            else found or (real, tuple(range(len(draft.specs[real].shape))))
        )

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
        """`x` may be int32 sums, with a step for each column."""
        draft, result = self.draft, x.tensor
        if x.grid != grid:
            ratio = self.grids.combined("divide", x.grid.step, grid.step)
            parts = (draft.op(ScaleParts(part), ratio) for part in ("multiplier", "shift"))
            kernel = Requantize(grid.dtype, "even", grid.zero_point, x.grid.zero_point)
            result = draft.op(kernel, result, *parts)
        if bounds and bounds != limits(grid.dtype):
            result = draft.op(Clamp(*bounds), result)
        return Coded(result, grid)

    def retyped(self, x: Coded, dtype: str) -> Coded:
        """The same values in a wider type, or in the other type of byte."""
        if dtype == x.grid.dtype:
            return x
        moved = limits(dtype)[0] - limits(x.grid.dtype)[0] if dtype in BYTES else 0
        grid, one = (
            x.grid._replace(dtype=dtype, zero_point=x.grid.zero_point + moved),
            self.grids.number(1),
        )
        unit = self.regridded(Coded(x.tensor, x.grid._replace(step=one)), grid._replace(step=one))
        return Coded(unit.tensor, grid)
