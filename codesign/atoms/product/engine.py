"""What surrounds the multipliers: loops, operand ports, accumulators and the epilogue."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from amaranth.hdl import C, Cat, Module, Mux, Signal, Value

from codesign.atoms.gateware import add_own
from codesign.atoms.product.packing import PackedReads
from codesign.atoms.product.tile import PRELOADED, STREAMED, Grid, TileInputs
from codesign.atoms.product.timing import OPERAND_LATENCY
from codesign.atoms.product.unpack import UNPACK_LATENCY, unpacked
from codesign.base.numbers import ceil_log2, next_power_of_two
from codesign.hardware.atom import TiledAtom
from codesign.hardware.isa import READ_LATENCY, Widths
from codesign.rtl.epilogue import Epilogue
from codesign.rtl.loops import Loops, line_offset
from codesign.rtl.parts import Queue, at_most, delay, first_lanes, ram, select, widen, wire
from codesign.rtl.ports import Engine, Hdl, scratchpad_ports
from codesign.rtl.summary import Summary


class Totals(NamedTuple):
    """A row of sums; whether it is a finished one; and whether it is the instruction's last."""

    values: Hdl
    complete: Hdl
    final: Hdl


class ProductEngine(Engine):
    """A pipeline that never stalls: the loops pace it, so `timing.cycles` can be exact."""

    def __init__(
        self,
        atom: TiledAtom,
        grid: Grid,
        widths: Widths,
        multiply: Callable[[Hdl, TileInputs], Sequence[Hdl]],
    ) -> None:
        self._atom, self._grid, self._multiply = atom, grid, multiply
        self._widths, self._layout = widths, atom.layout(widths)
        super().__init__(self._layout, scratchpad_ports(widths, atom.ports))

    def summary(self) -> Summary:
        return Summary(
            f"The multiplying unit {self._atom.KIND}, with its loops, accumulators and "
            "epilogue. It never stalls.",
            f"{OPERAND_LATENCY} cycles from a step of the loops to the multipliers, and "
            f"{self._grid.latency} more to their sums.",
            self._atom.values(),
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        grid, job = self._grid, self.instruction
        m.submodules.loops = loops = Loops(
            self._layout,
            grid.rows,
            grid.cols,
            grid.depth,
            loads=grid.weights != STREAMED,
            whole_tiles=grid.weights == PRELOADED,
            interval=grid.interval,
        )
        m.submodules.epilogue = epilogue = Epilogue(
            self._atom,
            self._widths,
            grid.cols,
            residual=bool(grid.residual),
            table=bool(grid.table),
        )
        m.d.comb += [
            loops.instruction.eq(job),
            loops.start.eq(self.start),
            loops.hold.eq(self._draining(m, loops)),
        ]
        epilogue.serve(m, self)
        totals = self._totals(m, loops, self._tile_inputs(m, loops))
        self._drain(m, epilogue, totals)
        m.d.comb += self.done.eq(epilogue.done | delay(m, totals.final & ~job.finish, reset=True))
        return m

    def _tile_inputs(self, m: Hdl, loops: Hdl) -> TileInputs:
        """Return the array's inputs, which follow their step of the loops by `OPERAND_LATENCY`."""
        grid, x, w = self._grid, self._activations(m, loops), self._weights(m, loops)
        valid = delay(m, loops.pixel, OPERAND_LATENCY, "valid", reset=True)
        opening = delay(m, loops.starts_tile, OPERAND_LATENCY - 1, "opening", reset=True)
        first = delay(m, opening, name="first", reset=True)
        load = Signal()
        row = Signal(range(max(grid.rows, 2)), reset_less=True)
        m.d.sync += row.eq(Mux(opening, 0, row + 1))
        m.d.sync += load.eq(opening | load & (row != grid.rows - 1))
        if grid.weights == STREAMED:
            return TileInputs(x, valid, first, w, valid, C(0, len(row)))
        if grid.weights == PRELOADED:
            x = [delay(m, each, grid.rows, "x") for each in x]
            valid = delay(m, valid, grid.rows, "valid", reset=True)
            first = delay(m, first, grid.rows, "first", reset=True)
        return TileInputs(x, valid, first, w, load, row)

    def _array(self, m: Hdl, inputs: TileInputs, count: int) -> list[Hdl]:
        return add_own(
            m,
            "array",
            "the multipliers",
            self._atom,
            lambda own: self._multiply(own, inputs),
            count,
        )

    def _totals(self, m: Hdl, loops: Hdl, inputs: TileInputs) -> Totals:
        return self._accumulate(m, loops, self._array(m, inputs, self._grid.cols))

    def _activations(self, m: Hdl, loops: Hdl) -> list[Hdl]:
        job, port, widths = self.instruction, self.activations, self._grid.operands
        count = len(port.data) // widths.most_x
        strip = Signal(len(job.strip_across), reset_less=True)
        with m.If(self.start | loops.ends_strip):
            m.d.sync += strip.eq(Mux(self.start, 0, strip + job.strip_across))
        across = delay(m, loops.across + strip, name="across")
        down = delay(m, loops.down, name="down")
        line = line_offset(m, job, loops.down, down)
        offset = _in_bytes(across + line, widths.most_x)
        if widths.least_x < widths.most_x:
            offset = Mux(job.x_half, offset, across + line)
        address = job.x + across + line if widths.most_x == 8 else job.x + offset
        m.d.comb += [
            port.en.eq(delay(m, loops.pixel, 2, "reading", reset=True)),
            port.bank.eq(job.x_bank),
            port.addr.eq(delay(m, address[: len(port.addr)], name="x_at")),
        ]

        def lanes_before(position: Hdl, name: str) -> Hdl:
            position = delay(m, position, name=name)
            lanes = Mux(position[-1], 0, Mux(at_most(position[:-1], count), position, count))
            lanes = lanes[: count.bit_length()]
            return first_lanes(delay(m, lanes, name=name), count)

        inside = delay(m, ~down[-1] & (down < job.bottom_edge), 2, "inside")
        wanted = loops.cols_left if self._grid.channelwise else loops.bytes_left
        in_run = lanes_before(Cat(delay(m, wanted), 0), "run_end")
        in_line = lanes_before(job.right_edge - across, "line_end") & ~lanes_before(
            -across, "margin"
        )
        in_line = self._every_other_pixel(in_line, 1)
        real = delay(m, Mux(inside, in_run & in_line, 0), READ_LATENCY - 1, "real")

        def elements(bits: int) -> list[Hdl]:
            data = self._every_other_pixel(port.data[: count * bits], bits)
            return [widen(data.word_select(lane, bits), job.x_unsigned) for lane in range(count)]

        given = elements(widths.most_x)
        if widths.least_x < widths.most_x:
            pairs = zip(given, elements(widths.least_x), strict=True)
            given = [Mux(job.x_half, half, byte) for half, byte in pairs]
        values = _less_zero_point(given, job.x_zero_point, widths.x_factor)
        return [delay(m, Mux(real[i], value, 0), name="x") for i, value in enumerate(values)]

    def _every_other_pixel(self, lanes: Hdl, bits: int) -> Hdl:
        """Return the lanes, with the even pixels moved together if the instruction is `strided`."""
        if not (pixel := self._grid.strided * bits):
            return lanes
        even = Cat(lanes[at : at + pixel] for at in range(0, len(lanes) - pixel + 1, 2 * pixel))
        return Cat(Mux(self.instruction.strided, even, lanes[: len(even)]), lanes[len(even) :])

    def _weights(self, m: Hdl, loops: Hdl) -> list[Hdl]:
        job, port, widths = self.instruction, self.weights, self._grid.operands
        if reads := self._grid.packed_reads:
            given = self._packed_weights(m, loops, reads)
        else:
            bits = widths.most_w
            steps = (_in_bytes(each, bits) for each in self._weight_steps(loops))
            address = self._weight_address(m, loops, job.w, *steps)
            m.d.comb += [port.en.eq(1), port.addr.eq(delay(m, address, UNPACK_LATENCY, "w_at"))]
            lanes = range(self._grid.weights_read)
            given = [widen(port.data.word_select(lane, bits), job.w_unsigned) for lane in lanes]
        values = _less_zero_point(given, job.w_zero_point, widths.w_factor)
        return [delay(m, value, name="w") for value in values]

    def _packed_weights(self, m: Hdl, loops: Hdl, reads: PackedReads) -> list[Hdl]:
        """Return the weights of each read. They are fetched early, and so take no longer."""
        job, port = self.instruction, self.weights
        steps = job.w_stride.shift_left(3), job.w_step
        if reads.any_start:
            steps = Mux(loops.ends_tap, job.w_rest, job.w_step), steps[0]
        bit = self._weight_address(m, loops, job.w.shift_left(3), *steps)
        m.d.comb += [port.en.eq(1), port.addr.eq(bit[3:])]
        weights = unpacked(m, reads, port.data, delay(m, bit[:3], READ_LATENCY), job.w_width)
        # Only whole bytes can be unsigned.
        return [widen(w, job.w_unsigned) if reads.widths[-1] == 8 else w for w in weights]

    def _weight_address(self, m: Hdl, loops: Hdl, start: Hdl, step: Hdl, strip_step: Hdl) -> Hdl:
        """Return the address of the next weights, which go round once for each batch."""
        strip, address = (
            Signal(len(start), name=name, reset_less=True) for name in ("strip", "w_at")
        )
        with m.If(self.start | loops.ends_batch):
            first = Mux(self.start, start, Mux(loops.ends_strip, strip + strip_step, strip))
            m.d.sync += [strip.eq(first), address.eq(first)]
        with m.Elif(loops.loading):
            m.d.sync += address.eq(address + step)
        return address

    def _weight_steps(self, loops: Hdl) -> tuple[Hdl, Hdl]:
        """Return the elements from one read of the weights to the next, and from strip to strip."""
        rows, cols = self._grid[:2]
        if self._grid.weights != STREAMED:
            return self.instruction.w_stride, cols
        # Each result's weights are one row, which the tiles take piece by piece.
        taken = Mux(loops.ends_tap, loops.bytes_left[: rows.bit_length()], rows)
        return taken, self.instruction.w_stride

    def _accumulate(self, m: Hdl, loops: Hdl, sums: list[Hdl]) -> Totals:
        """Add up each pixel's tiles. `sums` follows its operands by the grid's latency."""
        grid, job = self._grid, self.instruction
        latency = OPERAND_LATENCY + grid.latency
        summing = delay(m, loops.pixel, latency, "summing", reset=True)
        begins = loops.pixel & loops.first_tile & ~job.accumulate
        held, totals = (Signal(32 * grid.cols, name=n, reset_less=True) for n in ("held", "totals"))
        for col, part in enumerate(sums):
            m.d.comb += totals.word_select(col, 32).eq(held.word_select(col, 32) + part)
        # What a sum is added to is chosen a cycle ahead, so that the adder follows a register.
        if grid.depth == 1:
            with m.If(summing):
                m.d.sync += held.eq(totals)
        else:
            m.submodules.accumulators = store = ram(len(totals), grid.depth)
            write = store.write_port()
            read = store.read_port(transparent_for=[write])
            starts = delay(m, loops.starts_tile, latency - 2, "starts")
            last_read = delay(m, read.addr, name="last_read")
            m.d.sync += write.addr.eq(last_read)
            moves_on = delay(m, loops.pixel, latency - 2, "moves_on") if grid.interval > 1 else 1
            m.d.comb += read.addr.eq(Mux(starts, 0, last_read + moves_on))
            m.d.comb += [write.data.eq(totals), write.en.eq(summing)]
            one_step_tile = delay(m, starts & delay(m, starts), name="one_step_tile")
            m.d.sync += held.eq(Mux(one_step_tile, totals, read.data))
        with m.If(delay(m, begins, latency - 1, "fresh")):
            m.d.sync += held.eq(0)
        ends = delay(m, Cat(loops.last_tile & job.finish, loops.final_pixel), latency, "ends")
        return Totals(totals, summing & ends[0], summing & ends[1])

    def _drain(self, m: Hdl, epilogue: Hdl, totals: Totals) -> None:
        """Pass finished rows to the epilogue. With fewer lanes than columns, they are queued."""
        grid = self._grid
        complete = delay(m, totals.complete, name="complete", reset=True)
        row = Signal(len(totals.values), reset_less=True)
        with m.If(totals.complete):
            m.d.sync += row.eq(totals.values)
        if grid.queues:
            m.submodules.finished = queue = Queue(len(row), next_power_of_two(max(grid.depth, 4)))
            m.d.comb += [queue.push.eq(complete), queue.tail.eq(row), epilogue.step.eq(queue.valid)]
            m.d.comb += queue.pop.eq(queue.valid & epilogue.ends_row)
            row = queue.head
        else:
            goes_on = delay(m, epilogue.step & ~epilogue.ends_row, name="goes_on", reset=True)
            m.d.comb += epilogue.step.eq(complete | goes_on)
        values = select(row, epilogue.column[ceil_log2(grid.lanes) :], 32 * grid.lanes)
        m.d.comb += epilogue.values.eq(delay(m, values, READ_LATENCY, "values"))

    def _draining(self, m: Hdl, loops: Hdl) -> Hdl:
        """Return whether the epilogue will still have the last batch when this one's sums come."""
        cols, lanes = self._grid.cols, self._grid.lanes
        if lanes == cols:
            return 0
        last_col = Mux(loops.last_strip, loops.cols_left - 1, cols - 1)[: ceil_log2(cols)]
        extra = wire(m, last_col[ceil_log2(lanes) :], "extra_steps")
        owed = Signal(len(loops.batch) + len(extra))
        owing = Signal()
        with m.If(loops.pixel & loops.last_tile & self.instruction.finish):
            m.d.sync += [owed.eq(owed + extra), owing.eq(owing | extra.any())]
        with m.Elif(owing):
            m.d.sync += [owed.eq(owed - 1), owing.eq(owed != 1)]
        return owing


def _in_bytes(elements: Hdl, bits: int) -> Hdl:
    return elements if bits == 8 else Value.cast(elements).shift_left(ceil_log2(bits // 8))


def _less_zero_point(values: Sequence[Hdl], zero_point: Hdl, bits: int) -> list[Hdl]:
    return [(value - zero_point)[:bits].as_signed() for value in values]
