"""The vector unit's passes over whole rows, for `TableSoftmax` and `FixedNormalize`."""

from amaranth.hdl import C, Cat, Module, Mux, Signal, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from codesign.atoms.vector.knots import Interpolator, segment_entry
from codesign.atoms.vector.unit import (
    INTERPOLATE_LATENCY,
    POWER_WORDS,
    SEGMENTS,
    SOLVE_LATENCY,
    VectorUnit,
)
from codesign.hardware.isa import READ_LATENCY, Widths
from codesign.ir.kernels.quantized import SEGMENT_BITS
from codesign.ir.kernels.rows import (
    FACTOR_BITS,
    MAX_ROW,
    MEAN_BITS,
    MOST_POWER,
    MOST_SQUARE_SHIFT,
    NORMAL_BITS,
    WHOLE,
)
from codesign.rtl.parts import Countdown, delay, first_lanes, ram, wire
from codesign.rtl.ports import Component, Hdl, struct
from codesign.rtl.summary import Summary

_COUNT_BITS = MAX_ROW.bit_length()
_POWER_BITS = MOST_POWER.bit_length()


def _centre_bits(bits: int) -> int:
    return bits + MEAN_BITS[bits]


def _total_bits(bits: int) -> int:
    return 2 * (_centre_bits(bits) - 1) + _COUNT_BITS


class Solver(Component):
    """The greatest `result` that, squared if `root`, times `divisor` is at most `limit`.

    It finds a bit in two cycles. `done` follows `start` by `SOLVE_LATENCY`; the inputs are read
    with `start`, and the result stays until the next. It is for rows of elements of so many `bits`.
    """

    def __init__(self, bits: int = 8) -> None:
        inputs = {
            "start": In(1),
            "root": In(1),
            "divisor": In(_total_bits(bits)),
            "limit": In(_COUNT_BITS + 2 * NORMAL_BITS[bits]),
        }
        super().__init__(inputs | {"result": Out(FACTOR_BITS), "done": Out(1)})

    def summary(self) -> Summary:
        return Summary(
            "A bit-serial reciprocal or reciprocal square root, for the scale of a row.",
            f"{SOLVE_LATENCY} cycles from start to done.",
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        top, bits = FACTOR_BITS - 1, len(self.limit)
        # A bit b on top of r adds b * b * divisor, and for a root also 2 * b * r * divisor.
        own = Signal(len(self.divisor) + 2 * top, reset_less=True)
        cross, rest = (Signal(bits, name=name, reset_less=True) for name in ("cross", "rest"))
        root = Signal(reset_less=True)
        left = Signal(range(2 * FACTOR_BITS + 1))
        trial = delay(m, cross + own[:bits], name="trial")
        after = wire(m, rest - trial, "after")
        fits = wire(m, ~after[-1] & ~delay(m, own[bits:].any(), name="huge"), "fits")
        m.d.sync += [left.eq(left - left.any()), self.done.eq(left == 1)]
        with m.If(self.start):
            first = Mux(self.root, self.divisor.shift_left(2 * top), self.divisor.shift_left(top))
            m.d.sync += [own.eq(first), cross.eq(0), rest.eq(self.limit), root.eq(self.root)]
            m.d.sync += left.eq(2 * FACTOR_BITS)
        with m.Elif(left[0]):
            m.d.sync += [
                self.result.eq(Cat(fits, self.result)),
                rest.eq(Mux(fits, after, rest)),
                cross.eq(Mux(fits & root, cross[1:] + own[:bits], cross[1:])),
                own.eq(Mux(root, own[2:], own[1:])),
            ]
        return m


class RowPasses(Component):
    """Reads each row three times: for its centre, for its total, and for its results.

    `reading` and `address` are to be registered on their way to the port. Before a row's results,
    `restart` pulses with their address in `out`. `finished` rises with the last row's last read.
    """

    def __init__(self, atom: VectorUnit, widths: Widths) -> None:
        self._atom, self._lanes = atom, atom.lanes
        super().__init__(
            {
                "instruction": In(struct(atom.layout(widths))),
                "start": In(1),
                "softmax": In(1),
                "data": In(8 * atom.port("activations").width),
                **{name: Out(1) for name in ("reading", "filling", "restart", "step", "finished")},
                **{name: Out(widths.activations) for name in ("address", "out")},
                "values": Out(data.ArrayLayout(signed(32), atom.lanes)),
            }
        )

    def summary(self) -> Summary:
        return Summary(
            "It makes the three passes of a softmax or a layer norm over each row: centre, "
            "total and results.",
            f"each pass reads the row once, and the solver takes {SOLVE_LATENCY} cycles "
            "before the last.",
            {"lanes": self._lanes},
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        job, lanes, softmax = self.instruction, self._lanes, self.softmax
        atom = self._atom
        step_latency = atom.product_latency + 1 - READ_LATENCY  # from a read to the epilogue's step
        m.submodules.solver = solver = Solver(atom.bits)
        phase, active, begin = Signal(3, init=1), Signal(), Signal()  # one bit for each pass
        word = Signal(range(SEGMENTS if atom.interpolate else POWER_WORDS))
        filled = Signal()
        last_word, table_at = POWER_WORDS - 1, word.shift_left(2)
        if atom.interpolate:
            last_word = self._by_width(last_word, SEGMENTS - 1)
            table_at = self._by_width(table_at, word.shift_left(1))
        m.d.comb += filled.eq(word == last_word)
        m.d.sync += self.filling.eq(self.start & softmax | self.filling & ~filled)
        m.d.sync += word.eq(Mux(filled, 0, word + self.filling))

        cols, rows = Countdown(m, job.n, "cols", lanes), Countdown(m, job.m, "rows")
        row, at = (Signal(len(job.x), name=name, reset_less=True) for name in ("row", "at"))
        ends_pass = wire(m, active & cols.last, "ends_pass")
        ends_row = wire(m, ends_pass & phase[2], "ends_row")
        summed = delay(m, ends_pass & ~phase[2], atom.total_latency, "summed", reset=True)
        solves = ~(softmax & phase[0])
        next_pass = wire(m, summed & ~solves | solver.done, "next_pass")
        m.d.comb += [
            begin.eq(self.start & ~softmax | filled | next_pass | ends_row & ~rows.last),
            self.reading.eq(self.filling | active),
            self.address.eq(Mux(self.filling, job.y + table_at, row + at)),
            self.restart.eq(solver.done & phase[1]),
            self.step.eq(delay(m, active & phase[2], step_latency, reset=True)),
        ]
        m.d.sync += active.eq(begin | active & ~cols.last)
        with m.If(begin):
            m.d.sync += [*cols.restart(), at.eq(0)]
        with m.Else():
            m.d.sync += [*cols.advance(), at.eq(at + self._by_width(lanes, 2 * lanes))]
        with m.If(next_pass | ends_row):
            m.d.sync += phase.eq(phase.rotate_left(1))
        with m.If(self.start):
            m.d.sync += [*rows.restart(), row.eq(job.x), self.out.eq(job.out), self.finished.eq(0)]
        with m.Elif(ends_row):
            m.d.sync += [*rows.advance(), row.eq(row + job.down), self.finished.eq(rows.last)]
        with m.If(delay(m, ends_row, step_latency, "written", reset=True)):
            m.d.sync += self.out.eq(self.out + job.out_stride)

        centre = Signal(_centre_bits(atom.bits), reset_less=True)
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
        unit = self._by_width(*(count.shift_left(2 * NORMAL_BITS[bits]) for bits in (8, 16)))
        sums = (total[: bits + _COUNT_BITS].shift_left(MEAN_BITS[bits]) for bits in (8, 16))
        whole = Mux(softmax, WHOLE, unit)
        m.d.comb += [
            solver.start.eq(summed & solves),
            solver.root.eq(~softmax & phase[1]),
            solver.divisor.eq(Mux(phase[0], count, total)),
            solver.limit.eq(Mux(phase[0], self._by_width(*sums), whole)),
        ]
        return m

    def _by_width(self, of_bytes: Hdl, of_halves: Hdl) -> Hdl:
        """Return the value that is for the instruction's type of element."""
        if self._atom.bits == 8:
            return of_bytes
        return Mux(self.instruction.x_half, of_halves, of_bytes)

    def _element(self, lane: int) -> Hdl:
        """Return a lane's element of the word that was read, counted from 0 up."""
        byte = self.data.word_select(lane, 8)
        byte = Cat(byte[:7], byte[7] ^ ~self.instruction.x_unsigned)
        if self._atom.bits == 8:  # its word has no room for a half in every lane
            return byte
        half = self.data.word_select(lane, 16)
        return self._by_width(byte, Cat(half[:15], ~half[15]))

    def _lanes_of(
        self, m: Hdl, phase: Hdl, used: Hdl, centre: Hdl, factor: Hdl, table: tuple[Hdl, Hdl]
    ) -> tuple[list[Hdl], list[Hdl]]:
        """Return each lane's term, and a cycle later that times 1, itself or the pass's factor."""
        job, softmax, bits = self.instruction, self.softmax, self._atom.bits
        wait = INTERPOLATE_LATENCY if self._atom.interpolate else 1  # for the power of an element
        early = delay(m, phase, READ_LATENCY + 2, "phase")
        late = delay(m, early, 1 + wait, "phase")
        filled = first_lanes(delay(m, used, READ_LATENCY + 2 + wait), self._lanes)
        real, shift = delay(m, filled, name="real"), job.x_shift[: MOST_SQUARE_SHIFT.bit_length()]
        terms, products = [], []
        for lane in range(self._lanes):
            element = delay(m, self._element(lane), name="element")
            fine = self._by_width(element[:8].shift_left(MEAN_BITS[8]), element)
            apart = Mux(softmax, centre[:bits] - element, fine - centre)
            apart = delay(m, Mux(early[0], element, apart), name="apart")
            power = self._power(m, lane, apart, table)
            shifted = delay(m, delay(m, apart, wait - 1, "apart") >> shift, name="shifted")
            apart = delay(m, apart, wait, "apart")

            term = delay(m, Mux(real[lane], Mux(softmax & ~late[0], power, apart), 0), name="term")
            other = Mux(late[2], factor, Mux(late[1] & ~softmax, shifted, 1))
            terms.append(term)
            products.append(delay(m, term * delay(m, other, name="other"), name="product"))
        return terms, products

    def _power(self, m: Hdl, lane: int, below: Hdl, table: tuple[Hdl, Hdl]) -> Hdl:
        """Return a softmax's weight for lying so far below the top. For bytes, a word of the table
        has two of those."""
        pair = Cat(self.data[:_POWER_BITS], self.data[16:])
        if not self._atom.interpolate:
            m.submodules[f"powers{lane}"] = powers = ram(2 * _POWER_BITS, POWER_WORDS)
            write, read = powers.write_port(), powers.read_port()
            m.d.comb += [write.en.eq(table[0]), write.addr.eq(table[1]), write.data.eq(pair)]
            m.d.comb += read.addr.eq(below[1:])
            is_odd = delay(m, below[0], name="is_odd")
            return Mux(is_odd, read.data[_POWER_BITS:], read.data[:_POWER_BITS])
        m.submodules[f"powers{lane}"] = line = Interpolator()
        m.d.comb += [
            line.write.eq(table[0]),
            line.segment.eq(table[1]),
            line.entry.eq(self._by_width(pair, segment_entry(self.data))),
            line.position.eq(self._by_width(below[1:8].shift_left(SEGMENT_BITS), below)),
        ]
        is_odd = delay(m, below[0], INTERPOLATE_LATENCY - 1, "is_odd")
        of_byte = delay(m, line.held.word_select(is_odd, _POWER_BITS), name="power")
        return self._by_width(of_byte, line.result[:_POWER_BITS])

    def _gather(
        self, m: Hdl, terms: list[Hdl], products: list[Hdl], opens: Hdl, phase: Hdl
    ) -> tuple[Hdl, Hdl]:
        """Return a pass's sum of products and its greatest term. Lanes past a row's end hold 0."""
        bits = self._atom.bits
        sums = [product[: 2 * _centre_bits(bits)] for product in products]
        tops = [delay(m, term[:bits], name="top") for term in terms]
        while len(sums) > 1:
            sums = [delay(m, a + b, name="sum") for a, b in zip(sums[::2], sums[1::2], strict=True)]
            pairs = zip(tops[::2], tops[1::2], strict=True)
            tops = [delay(m, Mux(a > b, a, b), name="top") for a, b in pairs]
        total = Signal(_total_bits(bits), reset_less=True)
        top = Signal(bits, reset_less=True)
        # The sums start a cycle before their first terms; the last pass's may still arrive then.
        with m.If(delay(m, opens, self._atom.total_latency - 2, "clears")):
            epsilon = self.instruction.x_multiplier
            m.d.sync += [total.eq(Mux(phase[1] & ~self.softmax, epsilon, C(0))), top.eq(0)]
        with m.Else():
            m.d.sync += [total.eq(total + sums[0]), top.eq(Mux(tops[0] > top, tops[0], top))]
        return total, top
