"""The vector unit's passes over whole rows, for `TableSoftmax` and `FixedNormalize`."""

from amaranth.hdl import C, Cat, Module, Mux, Signal, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from codesign.atoms.vector.unit import POWER_WORDS, PRODUCT_LATENCY, VectorUnit, total_latency
from codesign.hardware.isa import READ_LATENCY, Widths
from codesign.ir.kernels.rows import FACTOR_BITS, MAX_ROW, MEAN_BITS, MOST_POWER, NORMAL_BITS, WHOLE
from codesign.rtl.parts import Countdown, delay, first_lanes, ram, wire
from codesign.rtl.ports import Component, Hdl, struct

_STEP_LATENCY = PRODUCT_LATENCY + 1 - READ_LATENCY  # from a read to its step of the epilogue
_COUNT_BITS = MAX_ROW.bit_length()
_CENTRE_BITS = 8 + MEAN_BITS
_POWER_BITS = MOST_POWER.bit_length()
_TOTAL_BITS = 2 * (_CENTRE_BITS - 1) + _COUNT_BITS
_LIMIT_BITS = _COUNT_BITS + 2 * NORMAL_BITS


class Solver(Component):
    """The greatest `result` that, squared if `root`, times `divisor` is at most `limit`.

    It finds a bit in two cycles. `done` follows `start` by `SOLVE_LATENCY`; the inputs are read
    with `start`, and the result stays until the next.
    """

    def __init__(self) -> None:
        inputs = {
            "start": In(1),
            "root": In(1),
            "divisor": In(_TOTAL_BITS),
            "limit": In(_LIMIT_BITS),
        }
        super().__init__(inputs | {"result": Out(FACTOR_BITS), "done": Out(1)})

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        top = FACTOR_BITS - 1
        # A bit b on top of r adds b * b * divisor, and for a root also 2 * b * r * divisor.
        own = Signal(_TOTAL_BITS + 2 * top, reset_less=True)
        cross, rest = (
            Signal(_LIMIT_BITS, name=name, reset_less=True) for name in ("cross", "rest")
        )
        root, left = Signal(reset_less=True), Signal(range(2 * FACTOR_BITS + 1))
        trial = delay(m, cross + own[:_LIMIT_BITS], name="trial")
        after = wire(m, rest - trial, "after")
        fits = wire(m, ~after[-1] & ~delay(m, own[_LIMIT_BITS:].any(), name="huge"), "fits")
        m.d.sync += [left.eq(left - left.any()), self.done.eq(left == 1)]
        with m.If(self.start):
            first = Mux(self.root, self.divisor.shift_left(2 * top), self.divisor.shift_left(top))
            m.d.sync += [own.eq(first), cross.eq(0), rest.eq(self.limit), root.eq(self.root)]
            m.d.sync += left.eq(2 * FACTOR_BITS)
        with m.Elif(left[0]):
            m.d.sync += [
                self.result.eq(Cat(fits, self.result)),
                rest.eq(Mux(fits, after, rest)),
                cross.eq(Mux(fits & root, cross[1:] + own[:_LIMIT_BITS], cross[1:])),
                own.eq(Mux(root, own[2:], own[1:])),
            ]
        return m


class RowPasses(Component):
    """Reads each row three times: for its centre, for its total, and for its results.

    `reading` and `address` are to be registered on their way to the port. Before a row's results,
    `restart` pulses with their address in `out`. `finished` rises with the last row's last read.
    """

    def __init__(self, atom: VectorUnit, widths: Widths) -> None:
        self._lanes = lanes = atom.lanes
        super().__init__(
            {
                "instruction": In(struct(atom.layout(widths))),
                "start": In(1),
                "softmax": In(1),
                "data": In(8 * atom.port("activations").width),
                **{name: Out(1) for name in ("reading", "filling", "restart", "step", "finished")},
                **{name: Out(widths.activations) for name in ("address", "out")},
                "values": Out(data.ArrayLayout(signed(32), lanes)),
            }
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        job, lanes, softmax = self.instruction, self._lanes, self.softmax
        m.submodules.solver = solver = Solver()
        phase, active, begin = Signal(3, init=1), Signal(), Signal()  # one bit for each pass
        word, filled = Signal(range(POWER_WORDS)), Signal()
        m.d.comb += filled.eq(word == POWER_WORDS - 1)
        m.d.sync += self.filling.eq(self.start & softmax | self.filling & ~filled)
        m.d.sync += word.eq(word + self.filling)

        cols, rows = Countdown(m, job.n, "cols", lanes), Countdown(m, job.m, "rows")
        row, at = (Signal(len(job.x), name=name, reset_less=True) for name in ("row", "at"))
        ends_pass = wire(m, active & cols.last, "ends_pass")
        ends_row = wire(m, ends_pass & phase[2], "ends_row")
        summed = delay(m, ends_pass & ~phase[2], total_latency(lanes), "summed", reset=True)
        solves = ~(softmax & phase[0])
        next_pass = wire(m, summed & ~solves | solver.done, "next_pass")
        m.d.comb += [
            begin.eq(self.start & ~softmax | filled | next_pass | ends_row & ~rows.last),
            self.reading.eq(self.filling | active),
            self.address.eq(Mux(self.filling, job.y + word.shift_left(2), row + at)),
            self.restart.eq(solver.done & phase[1]),
            self.step.eq(delay(m, active & phase[2], _STEP_LATENCY, reset=True)),
        ]
        m.d.sync += active.eq(begin | active & ~cols.last)
        with m.If(begin):
            m.d.sync += [*cols.restart(), at.eq(0)]
        with m.Else():
            m.d.sync += [*cols.advance(), at.eq(at + lanes)]
        with m.If(next_pass | ends_row):
            m.d.sync += phase.eq(phase.rotate_left(1))
        with m.If(self.start):
            m.d.sync += [*rows.restart(), row.eq(job.x), self.out.eq(job.out), self.finished.eq(0)]
        with m.Elif(ends_row):
            m.d.sync += [*rows.advance(), row.eq(row + job.down), self.finished.eq(rows.last)]
        with m.If(delay(m, ends_row, _STEP_LATENCY, "written", reset=True)):
            m.d.sync += self.out.eq(self.out + job.out_stride)

        centre = Signal(_CENTRE_BITS, reset_less=True)
        used = Mux(active, Mux(cols.last, cols.left, lanes), 0)[: lanes.bit_length()]
        table = (
            delay(m, self.filling, READ_LATENCY + 1, reset=True),
            delay(m, word, READ_LATENCY + 1),
        )
        terms, products = self._lanes_of(m, phase, used, centre, solver.result, table)
        m.d.comb += [
            value.eq(delay(m, p, name="value"))
            for value, p in zip(self.values, products, strict=True)
        ]

        total, top = self._gather(m, terms, products, delay(m, begin, name="opens"), phase)
        with m.If(next_pass & phase[0]):
            m.d.sync += centre.eq(Mux(softmax, top, solver.result))
        count = job.n[:_COUNT_BITS]
        whole = Mux(softmax, WHOLE, count.shift_left(2 * NORMAL_BITS))
        m.d.comb += [
            solver.start.eq(summed & solves),
            solver.root.eq(~softmax & phase[1]),
            solver.divisor.eq(Mux(phase[0], count, total)),
            solver.limit.eq(Mux(phase[0], total[: 8 + _COUNT_BITS].shift_left(MEAN_BITS), whole)),
        ]
        return m

    def _lanes_of(
        self, m: Hdl, phase: Hdl, used: Hdl, centre: Hdl, factor: Hdl, table: tuple[Hdl, Hdl]
    ) -> tuple[list[Hdl], list[Hdl]]:
        """Return each lane's term, and a cycle later that times 1, itself or the pass's factor."""
        job, softmax = self.instruction, self.softmax
        early = delay(m, phase, READ_LATENCY + 2, "phase")
        late = delay(m, early, 2, "phase")
        real = delay(m, first_lanes(delay(m, used, READ_LATENCY + 3), self._lanes), name="real")
        terms, products = [], []
        for lane in range(self._lanes):
            byte = self.data.word_select(lane, 8)
            byte = delay(m, Cat(byte[:7], byte[7] ^ ~job.x_unsigned), name="byte")  # from 0 up
            apart = Mux(softmax, centre[:8] - byte, byte.shift_left(MEAN_BITS) - centre)
            apart = delay(m, Mux(early[0], byte, apart), name="apart")

            m.submodules[f"powers{lane}"] = powers = ram(2 * _POWER_BITS, POWER_WORDS)
            write, read = powers.write_port(), powers.read_port()
            m.d.comb += [write.en.eq(table[0]), write.addr.eq(table[1]), read.addr.eq(apart[1:])]
            m.d.comb += write.data.eq(Cat(self.data[:_POWER_BITS], self.data[16:]))
            apart = delay(m, apart, name="apart")
            power = Mux(apart[0], read.data[_POWER_BITS:], read.data[:_POWER_BITS])

            term = delay(m, Mux(real[lane], Mux(softmax & ~late[0], power, apart), 0), name="term")
            other = delay(m, Mux(late[2], factor, Mux(late[1] & ~softmax, apart, 1)), name="other")
            terms.append(term)
            products.append(delay(m, term * other, name="product"))
        return terms, products

    def _gather(
        self, m: Hdl, terms: list[Hdl], products: list[Hdl], opens: Hdl, phase: Hdl
    ) -> tuple[Hdl, Hdl]:
        """Return a pass's sum of products and its greatest term. Lanes past a row's end hold 0."""
        sums = [product[: 2 * _CENTRE_BITS] for product in products]
        tops = [delay(m, term[:8], name="top") for term in terms]
        while len(sums) > 1:
            sums = [delay(m, a + b, name="sum") for a, b in zip(sums[::2], sums[1::2], strict=True)]
            pairs = zip(tops[::2], tops[1::2], strict=True)
            tops = [delay(m, Mux(a > b, a, b), name="top") for a, b in pairs]
        total, top = Signal(_TOTAL_BITS, reset_less=True), Signal(8, reset_less=True)
        # The sums start a cycle before their first terms; the last pass's may still arrive then.
        with m.If(delay(m, opens, total_latency(self._lanes) - 2, "clears")):
            epsilon = self.instruction.x_multiplier
            m.d.sync += [total.eq(Mux(phase[1] & ~self.softmax, epsilon, C(0))), top.eq(0)]
        with m.Else():
            m.d.sync += [total.eq(total + sums[0]), top.eq(Mux(tops[0] > top, tops[0], top))]
        return total, top
