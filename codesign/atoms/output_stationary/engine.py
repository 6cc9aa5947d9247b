"""The output-stationary array's gateware."""

from amaranth.hdl import Cat, Module, Mux, Signal

from codesign.atoms.product.engine import ProductEngine, Totals
from codesign.atoms.product.products import prepared, products
from codesign.atoms.product.tile import TileInputs
from codesign.atoms.product.timing import OPERAND_LATENCY
from codesign.rtl.parts import delay, select
from codesign.rtl.ports import Hdl
from codesign.rtl.summary import Part


def add_array(m: Hdl, inputs: TileInputs, per_dsp: int) -> list[Hdl]:
    """Add the array, and return each of its rows of sums. `inputs.load` clears them.

    Weights flow down the columns, a row a cycle. As a tile's first weights reach row `i`, it takes
    pixel `i`'s bytes and shifts them out one a cycle; so no transposed read is needed.
    """
    take, fresh = inputs.first, delay(m, inputs.load, 2, "fresh", reset=True)
    rows, x, w, bits = [], inputs.x, prepared(m, inputs.w, per_dsp), len(inputs.x[0])
    for row in range(len(x)):
        line = Module()
        m.submodules[f"row{row}"] = Part("one row of the multipliers", line)
        waiting = Signal(len(x) * bits, reset_less=True)
        line.d.sync += waiting.eq(Mux(take, Cat(x), waiting[bits:]))
        w = [delay(line, weight, name="w") for weight in w]
        sums = [Signal(32, name="sum", reset_less=True) for _ in w]
        made = products(line, waiting[:bits].as_signed(), w, per_dsp)
        for product, total in zip(made, sums, strict=True):
            line.d.sync += total.eq(Mux(fresh, 0, total) + product)
        rows.append(Cat(sums))
        take, fresh = delay(m, take, name="take"), delay(m, fresh, name="fresh")
    return rows


class OutputStationaryEngine(ProductEngine):
    """The array keeps its own sums, so they are collected in place of being accumulated."""

    def _totals(self, m: Hdl, loops: Hdl, inputs: TileInputs) -> Totals:
        begins = loops.starts_tile & loops.first_tile & ~self.instruction.accumulate
        clear = delay(m, begins, OPERAND_LATENCY, "clear", reset=True)
        rows = self._array(m, inputs._replace(load=clear), self._grid.rows)
        return self._collect(m, loops, Cat(rows))

    def _collect(self, m: Hdl, loops: Hdl, rows: Hdl) -> Totals:
        """Return the rows as they finish: one a cycle, after the batch's last weights."""
        wait = OPERAND_LATENCY + self._grid.latency
        ended = delay(m, loops.ends_run, wait, "ended", reset=True)
        ready = Signal()
        row = Signal(range(self._grid.rows), reset_less=True)
        batch = Signal.like(loops.batch)
        last_batch = Signal()
        about = delay(m, Cat(loops.batch, loops.last_batch), wait, "about")
        last_row = row + 1 == batch
        with m.If(ended):
            m.d.sync += [ready.eq(1), row.eq(0), Cat(batch, last_batch).eq(about)]
        with m.Else():
            m.d.sync += [ready.eq(ready & ~last_row), row.eq(row + 1)]
        values = select(rows, row, 32 * self._grid.cols)
        return Totals(values, ready & self.instruction.finish, ready & last_row & last_batch)
