"""The grid of multipliers."""

from amaranth.hdl import Cat, Module, Signal, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from codesign.atoms.multiplying.engine import OPERAND, MultiplyingEngine, Totals
from codesign.atoms.multiplying.timing import OPERAND_LATENCY
from codesign.atoms.systolic import COLUMNS_PER_HOP, hops
from codesign.base.numbers import ceil_log2
from codesign.rtl.parts import delay
from codesign.rtl.ports import Component, Hdl


def processing_element(m: Hdl, x: Hdl, w: Hdl, load: Hdl, swap: Hdl, above: Hdl, bits: int) -> Hdl:
    """`above + x * weight`, two cycles after `x`. The weight is double-buffered: `load` takes the
    next one from `w` while the one in use goes on multiplying, until `swap`."""
    spare = Signal(OPERAND, reset_less=True)
    weight = Signal(OPERAND, reset_less=True)
    with m.If(load):
        m.d.sync += spare.eq(w)
    with m.If(swap):
        m.d.sync += weight.eq(spare)
    product = delay(m, x * weight, name="product")
    total = product if above is None else (above + product)[:bits].as_signed()
    return delay(m, total, name="sum")


class Array(Component):
    """Activations flow along the rows and sums down the columns, on a diagonal wavefront.

    Each cycle it takes a vector `x`, and gives `x @ weights` after `array_latency` cycles. A tile
    of weights begins with `first`, which comes with the tile's first `x` and its row 0 on `w`;
    its other rows follow one a cycle. Each reaches its elements just ahead of the wavefront, so
    tiles follow with no gap. A tile may stop short of the last row if `x` is zero from there on.
    """

    def __init__(self, rows: int, cols: int) -> None:
        self._rows, self._cols = rows, cols
        self._bits = 2 * OPERAND.width + ceil_log2(rows)
        super().__init__(
            {
                "first": In(1),
                "x": In(data.ArrayLayout(OPERAND, rows)),
                "w": In(data.ArrayLayout(OPERAND, cols)),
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
        weights = [delay(m, self.w[col], hop, "w") for col, hop in enumerate(hop_of)]
        sums = [None] * self._cols
        for row in range(self._rows):
            # A module for each row keeps Verilog generation near linear in the array's size.
            m.submodules[f"row{row}"] = line = Module()
            x = [delay(line, self.x[row], row + 2, "x")]
            for _ in range(last_hop):
                x.append(delay(line, x[-1], name="x"))
            for col, hop in enumerate(hop_of):
                load, swap = wavefront[row + hop], wavefront[row + hop + 1]
                operands = x[hop], weights[col], load, swap, sums[col]
                sums[col] = processing_element(line, *operands, self._bits)
        for col, hop in enumerate(hop_of):
            m.d.comb += self.sums[col].eq(delay(m, sums[col], last_hop - hop, "aligned"))
        return m


class SystolicEngine(MultiplyingEngine):
    def _multiply(self, m: Hdl, loops: Hdl, x: list[Hdl], w: list[Hdl]) -> Totals:
        m.submodules.array = array = Array(len(x), len(w))
        m.d.comb += [
            array.first.eq(delay(m, loops.starts_tile, OPERAND_LATENCY, "first")),
            array.x.eq(Cat(x)),
            array.w.eq(Cat(w)),
        ]
        return self._accumulate(m, loops, list(array.sums))
