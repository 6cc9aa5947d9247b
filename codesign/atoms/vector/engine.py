"""The vector unit's gateware."""

from amaranth.hdl import Module, Mux, Signal

from codesign.atoms.vector import SUM_LATENCY, Vector
from codesign.machine.isa import READ_LATENCY, Widths
from codesign.rtl.epilogue import Epilogue
from codesign.rtl.parts import delay, widen, wire
from codesign.rtl.ports import Engine, Hdl, scratchpad_ports


class VectorEngine(Engine):
    """Reads x and then y through one port, so that they may lie in the same bank."""

    def __init__(self, atom: Vector, widths: Widths) -> None:
        self._lanes, self._widths = atom.lanes, widths
        super().__init__(atom.layout(widths), scratchpad_ports(widths, atom.reads, atom.writes))

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        job, port = self.instruction, self.activations
        m.submodules.epilogue = epilogue = Epilogue(self._widths, self._lanes, strip=None)
        epilogue.serve(m, self)
        reads_y, completes = self._walk(m)
        m.d.comb += [
            epilogue.step.eq(delay(m, completes, SUM_LATENCY, "step", reset=True)),
            self.done.eq(epilogue.done),
        ]

        adds = delay(m, reads_y, READ_LATENCY + 1, "adds")
        for lane in range(self._lanes):
            narrow = widen(port.data.word_select(lane, 8), job.x_unsigned) - job.x_zero_point
            wide = port.data.word_select(lane, 32).as_signed()
            element = delay(m, Mux(job.x_wide, wide, narrow), name="element")
            total = Signal(32, reset_less=True)
            m.d.sync += total.eq(element + Mux(adds, total, 0))
            m.d.comb += epilogue.values[lane].eq(total)
        return m

    def _walk(self, m: Hdl) -> tuple[Hdl, Hdl]:
        """Drives the read port. Says if it reads y, and if that read completes a sum."""
        job, port = self.instruction, self.activations
        reads_y = Signal()
        rows_left = Signal(len(job.m), reset_less=True)
        column = Signal(len(job.n), reset_less=True)
        x_row, y_row = (Signal(len(port.addr), name=name, reset_less=True) for name in "xy")
        offset = Mux(job.x_wide, column.shift_left(2), column)
        m.d.comb += [
            port.bank.eq(Mux(reads_y, job.y_bank, job.x_bank)),
            port.addr.eq(Mux(reads_y, y_row, x_row) + offset),
        ]
        completes = wire(m, port.en & (reads_y == job.has_y), "completes")
        m.d.sync += reads_y.eq(port.en & ~completes)
        with m.If(self.start):
            m.d.sync += [port.en.eq(1), rows_left.eq(job.m), column.eq(0)]
            m.d.sync += [x_row.eq(job.x_address), y_row.eq(job.y_address)]
        with m.Elif(completes & (column + self._lanes < job.n)):
            m.d.sync += column.eq(column + self._lanes)
        with m.Elif(completes):
            m.d.sync += [port.en.eq(rows_left != 1), rows_left.eq(rows_left - 1), column.eq(0)]
            m.d.sync += [x_row.eq(x_row + job.x_stride), y_row.eq(y_row + job.y_stride)]
        return reads_y, completes
