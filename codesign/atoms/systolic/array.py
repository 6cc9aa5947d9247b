"""The grid of multipliers."""

from amaranth.hdl import Cat, Module, Signal, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from codesign.atoms.product.products import prepared, products
from codesign.atoms.product.tile import TileInputs
from codesign.atoms.systolic.shape import COLUMNS_PER_HOP, array_sum_bits, hops
from codesign.hardware.isa import OPERAND_BITS
from codesign.rtl.parts import delay
from codesign.rtl.ports import Component, Hdl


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

    def __init__(self, rows: int, cols: int, per_dsp: int = 1, bits: int = OPERAND_BITS) -> None:
        self._rows, self._cols, self._per_dsp = rows, cols, per_dsp
        self._bits = array_sum_bits(rows, bits)
        super().__init__(
            {
                "first": In(1),
                "x": In(data.ArrayLayout(signed(bits), rows)),
                "w": In(data.ArrayLayout(signed(bits), cols)),
                "sums": Out(data.ArrayLayout(signed(self._bits), cols)),
            }
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        last_hop = hops(self._cols)
        wavefront = [self.first]
        for _ in range(self._rows + last_hop):
            wavefront.append(delay(m, wavefront[-1], name="wavefront"))
        hop_of = [col // COLUMNS_PER_HOP for col in range(self._cols)]
        entering = zip(prepared(m, list(self.w), self._per_dsp), hop_of, strict=True)
        weights = [delay(m, w, hop, "w") for w, hop in entering]
        sums = [None] * self._cols
        for row in range(self._rows):
            # A module for each row keeps Verilog generation near linear in the array's size.
            m.submodules[f"row{row}"] = line = Module()
            x = delay(line, self.x[row], row + 1, "x")
            for hop in range(last_hop + 1):
                x, load, swap = delay(line, x, name="x"), *wavefront[row + hop : row + hop + 2]
                cols = range(self._cols)[hop * COLUMNS_PER_HOP :][:COLUMNS_PER_HOP]
                held = [stationary_weight(line, weights[col], load, swap) for col in cols]
                for col, product in zip(cols, products(line, x, held, self._per_dsp), strict=True):
                    total = (sums[col] + product)[: self._bits].as_signed() if row else product
                    sums[col] = delay(line, total, name="sum")
        for col, hop in enumerate(hop_of):
            m.d.comb += self.sums[col].eq(delay(m, sums[col], last_hop - hop, "aligned"))
        return m


def add_array(m: Hdl, inputs: TileInputs, per_dsp: int) -> list[Hdl]:
    """Add an array for those inputs to the module, and return its sums."""
    m.submodules.grid = array = Array(len(inputs.x), len(inputs.w), per_dsp, len(inputs.x[0]))
    m.d.comb += [array.first.eq(inputs.first), array.x.eq(Cat(inputs.x)), array.w.eq(Cat(inputs.w))]
    return list(array.sums)
