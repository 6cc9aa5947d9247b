"""The array with its loops, operand ports, accumulators and epilogue."""

from amaranth.hdl import Cat, Module, Mux, Signal, signed
from amaranth.lib import data

from codesign.atoms.systolic import Systolic
from codesign.atoms.systolic.array import OPERAND, Array
from codesign.atoms.systolic.loops import Loops
from codesign.atoms.systolic.timing import OPERAND_LATENCY, array_latency
from codesign.base.numbers import ceil_log2
from codesign.machine.isa import QUEUE_LATENCY, READ_LATENCY, Widths
from codesign.rtl.epilogue import Epilogue
from codesign.rtl.parts import Queue, delay, first_lanes, ram, select, smaller, widen
from codesign.rtl.ports import Engine, Hdl, scratchpad_ports


class SystolicEngine(Engine):
    """A pipeline that never stalls: the loops pace it, so `timing.cycles` can be exact."""

    def __init__(self, atom: Systolic, widths: Widths) -> None:
        self._atom, self._widths = atom, widths
        super().__init__(atom.layout(widths), scratchpad_ports(widths, atom.reads, atom.writes))

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        atom = self._atom
        layout = atom.layout(self._widths)
        m.submodules.loops = loops = Loops(layout, atom.rows, atom.cols, atom.lanes)
        m.submodules.array = array = Array(atom.rows, atom.cols)
        m.submodules.epilogue = epilogue = Epilogue(self._widths, atom.lanes, atom.cols)
        m.d.comb += [loops.instruction.eq(self.instruction), loops.start.eq(self.start)]
        epilogue.serve(m, self)

        m.d.comb += array.first.eq(delay(m, loops.starts_tile, OPERAND_LATENCY, "first"))
        self._feed_activations(m, loops, array)
        self._feed_weights(m, loops, array)
        totals, complete, final = self._accumulate(m, loops, array)
        self._drain(m, epilogue, totals, complete)
        m.d.comb += self.done.eq(epilogue.done | final & ~self.instruction.finish)
        return m

    def _feed_activations(self, m: Hdl, loops: Hdl, array: Hdl) -> None:
        job, rows, port = self.instruction, self._atom.rows, self.activations
        across, down = delay(m, loops.across, name="across"), delay(m, loops.down, name="down")
        m.d.comb += [
            port.en.eq(delay(m, loops.pixel, 2, "reading", reset=True)),
            port.bank.eq(job.x_bank),
            port.addr.eq(delay(m, (job.x + across + down)[: len(port.addr)], name="x_at")),
        ]

        def lanes_before(position: Hdl, name: str) -> Hdl:
            position = delay(m, position, name=name)
            count = Mux(position < 0, 0, smaller(position, rows))[: rows.bit_length()]
            return first_lanes(delay(m, count, name=name), rows)

        inside = delay(m, (down >= 0) & (down < job.bottom_edge), 2, "inside")
        in_run = lanes_before(delay(m, loops.bytes_left), "run_end")
        in_line = lanes_before(job.right_edge - across, "line_end") & ~lanes_before(
            -across, "margin"
        )
        real = delay(m, Mux(inside, in_run & in_line, 0), READ_LATENCY - 1, "real")
        for row in range(rows):
            value = widen(port.data.word_select(row, 8), job.x_unsigned) - job.x_zero_point
            m.d.comb += array.x[row].eq(
                delay(m, Mux(real[row], value, 0)[: OPERAND.width], name="x")
            )

    def _feed_weights(self, m: Hdl, loops: Hdl, array: Hdl) -> None:
        job, port = self.instruction, self.weights
        m.d.comb += [
            port.en.eq(delay(m, loops.active, 2, "loading", reset=True)),
            port.addr.eq(delay(m, loops.weights, 2, "w_at")),
        ]
        for col in range(self._atom.cols):
            value = widen(port.data.word_select(col, 8), job.w_unsigned) - job.w_zero_point
            m.d.comb += array.w[col].eq(delay(m, value[: OPERAND.width], name="w"))

    def _accumulate(self, m: Hdl, loops: Hdl, array: Hdl) -> tuple[Hdl, Hdl, Hdl]:
        """A row of running totals; whether they are complete; whether they are the last."""
        atom, job = self._atom, self.instruction
        latency = OPERAND_LATENCY + array_latency(atom.rows, atom.cols)
        m.submodules.accumulators = store = ram(32 * atom.cols, atom.depth)
        write = store.write_port()
        read = store.read_port(transparent_for=[write])  # a tile may last a single cycle

        starts = delay(m, loops.starts_tile, latency - 1, "starts")
        fresh = delay(m, loops.first_tile & ~job.accumulate, latency, "fresh")
        totals = Signal(data.ArrayLayout(signed(32), atom.cols))
        for col in range(atom.cols):
            earlier = Mux(fresh, 0, read.data.word_select(col, 32))
            m.d.comb += totals[col].eq(earlier + array.sums[col])
        row = Signal(range(atom.depth), reset_less=True)
        m.d.sync += row.eq(read.addr)
        m.d.comb += [
            read.addr.eq(Mux(starts, 0, row + 1)),
            write.addr.eq(row),
            write.data.eq(totals),
            write.en.eq(delay(m, loops.pixel, latency, "summing", reset=True)),
        ]
        ends = delay(m, Cat(loops.last_tile & job.finish, loops.final_pixel), latency, "ends")
        complete, final = delay(m, Mux(write.en, ends, 0), name="ended", reset=True)
        return delay(m, totals.as_value(), name="totals"), complete, final

    def _drain(self, m: Hdl, epilogue: Hdl, totals: Hdl, complete: Hdl) -> None:
        """With fewer lanes than columns, finished rows queue while the array goes on."""
        atom = self._atom
        if atom.lanes == atom.cols:
            m.d.comb += epilogue.step.eq(delay(m, complete, QUEUE_LATENCY, "step", reset=True))
            values = delay(m, totals, QUEUE_LATENCY, "finished")
        else:
            m.submodules.finished = finished = Queue(len(totals), atom.depth)
            m.d.comb += [
                finished.push.eq(complete),
                finished.tail.eq(totals),
                finished.pop.eq(finished.valid & epilogue.ends_row),
                epilogue.step.eq(finished.valid),
            ]
            values = select(
                finished.head, epilogue.column[ceil_log2(atom.lanes) :], 32 * atom.lanes
            )
        m.d.comb += epilogue.values.eq(delay(m, values, READ_LATENCY, "values"))
