"""The grid of multipliers."""

from amaranth.hdl import Cat, Module, Signal, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from codesign.atoms.product.products import prepared
from codesign.atoms.product.tile import TileInputs
from codesign.atoms.systolic.columns import Column, DspColumn, LutColumn, PairedColumns
from codesign.atoms.systolic.shape import (
    COLUMNS_PER_HOP,
    array_latency,
    array_sum_bits,
    column_kinds,
    hops,
)
from codesign.hardware.isa import OPERAND_BITS
from codesign.rtl.parts import delay
from codesign.rtl.ports import Component, Hdl
from codesign.rtl.summary import Part, Summary

_BY_PER_DSP = LutColumn, DspColumn, PairedColumns


def stationary_weight(m: Hdl, w: Hdl, load: Hdl, swap: Hdl) -> Hdl:
    """Return the weight in use. `load` takes the next from `w`, and `swap` puts it to use."""
    spare = Signal(w.shape(), reset_less=True)
    weight = Signal(w.shape(), reset_less=True)
    with m.If(load):
        m.d.sync += spare.eq(w)
    with m.If(swap):
        m.d.sync += weight.eq(spare)
    return weight


class Array(Component):
    """Activations flow along the rows and sums down the columns, on a diagonal wavefront.

    Each cycle it takes a vector `x`, and gives `x @ weights` after `array_latency` cycles. A tile
    of weights begins with `first`, which comes with the tile's first `x` and its row 0 on `w`;
    its other rows follow one a cycle. Each reaches its elements just ahead of the wavefront, so
    tiles follow with no gap. A tile may stop short of the last row if `x` is zero from there on.
    """

    def __init__(
        self,
        rows: int,
        cols: int,
        per_dsp: int = 1,
        bits: tuple[int, int] = (OPERAND_BITS, OPERAND_BITS),
        lut_cols: int = 0,
    ) -> None:
        """`bits` are those of an activation and of a weight."""
        self._rows, self._cols, self._kinds = rows, cols, column_kinds(cols, per_dsp, lut_cols)
        self._bits = array_sum_bits(rows, *bits)
        super().__init__(
            {
                "first": In(1),
                "x": In(data.ArrayLayout(signed(bits[0]), rows)),
                "w": In(data.ArrayLayout(signed(bits[1]), cols)),
                "sums": Out(data.ArrayLayout(signed(self._bits), cols)),
            }
        )

    def summary(self) -> Summary:
        return Summary(
            "A weight-stationary systolic array. Activations flow along the rows, and sums "
            "down the columns.",
            f"{array_latency(self._rows, self._cols)} cycles from a vector to its sums; it "
            "takes one in every cycle.",
            {"rows": self._rows, "cols": self._cols},
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        last_hop = hops(self._cols)
        wavefront = [self.first]
        for _ in range(self._rows + last_hop):
            wavefront.append(delay(m, wavefront[-1], name="wavefront"))
        columns: list[tuple[Column, int, list[Hdl]]] = []  # each with its hop and its weights
        for cols, per_dsp in self._kinds:
            hop = cols[0] // COLUMNS_PER_HOP
            entering = prepared(m, [self.w[col] for col in cols], per_dsp)
            weights = [delay(m, w, hop, "w") for w in entering]
            columns.append((_BY_PER_DSP[per_dsp](self._bits), hop, weights))
        for row in range(self._rows):
            # A module for each row keeps Verilog generation near linear in the array's size.
            line = Module()
            m.submodules[f"row{row}"] = Part("one row of the multipliers", line)
            x = [delay(line, self.x[row], row + 2, "x")]
            for _ in range(last_hop):
                x.append(delay(line, x[-1], name="x"))
            for column, hop, weights in columns:
                load, swap = wavefront[row + hop : row + hop + 2]
                held = [stationary_weight(line, w, load, swap) for w in weights]
                column.add_row(line, x[hop], held)
        sums = [(each, hop) for column, hop, _ in columns for each in column.sums(m)]
        for port, (total, hop) in zip(self.sums, sums, strict=True):
            m.d.comb += port.eq(delay(m, total, last_hop - hop, "aligned"))
        return m


def add_array(m: Hdl, inputs: TileInputs, per_dsp: int, lut_cols: int) -> list[Hdl]:
    """Add an array for those inputs to the module, and return its sums."""
    rows, cols, bits = len(inputs.x), len(inputs.w), (len(inputs.x[0]), len(inputs.w[0]))
    m.submodules.grid = array = Array(rows, cols, per_dsp, bits, lut_cols)
    m.d.comb += [array.first.eq(inputs.first), array.x.eq(Cat(inputs.x)), array.w.eq(Cat(inputs.w))]
    return list(array.sums)
