"""The gateware for TFLite's softmax, which ends a classifier.

A classifier has few rows, so this takes one element a cycle and has no multiplier of its own. The
reciprocal of a row's total is found by shifting and adding, and the epilogue's requantiser does the
last product: its double rounding is just what the kernel asks for.
"""

from amaranth.hdl import C, Cat, Module, Mux, Signal, signed
from amaranth.lib.wiring import In, Out

from codesign.atoms.vector.unit import CLASS_LATENCY, CLASS_PAUSE, RECIPROCAL_LATENCY, VectorUnit
from codesign.hardware.isa import READ_LATENCY, Widths
from codesign.hardware.memory import SHIFT_BITS
from codesign.ir.fixed_point import MAX_SHIFT, MULTIPLIER_BITS
from codesign.ir.kernels.quantized import TABLE_ENTRIES
from codesign.ir.kernels.rows import FIRST_GUESS, SUM_BITS
from codesign.rtl.parts import Countdown, delay, ram, wire
from codesign.rtl.ports import Component, Hdl, struct
from codesign.rtl.summary import Summary

_FILL, _TOP, _AFTER_TOP, _SUM, _AFTER_SUM, _SOLVE, _SHARE = _PHASES = range(7)
_ONE = 2**29  # in the reciprocal's fixed point


class Reciprocal(Component):
    """Turns a row's `total` into the scale of its shares, in `RECIPROCAL_LATENCY` cycles.

    It has eight rounds of 32 cycles, from the cycle after `start`. The first shifts the total up to
    between 1/2 and 1. Each of the others is one of the high products of Newton's method, a bit of
    its first factor a cycle.
    """

    def __init__(self) -> None:
        inputs = {"start": In(1), "total": In(MULTIPLIER_BITS)}
        super().__init__(inputs | {"multiplier": Out(MULTIPLIER_BITS), "shift": Out(SHIFT_BITS)})

    def summary(self) -> Summary:
        return Summary(
            "A bit-serial reciprocal, by Newton's method, for the total of a softmax.",
            f"{RECIPROCAL_LATENCY} cycles.",
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        running = Signal()
        cycle = Signal(range(RECIPROCAL_LATENCY), reset_less=True)
        bit, round_ = cycle[:5], cycle[5:]
        divisor, inverse, factor = (
            Signal(MULTIPLIER_BITS, name=name, reset_less=True)
            for name in ("divisor", "inverse", "factor")
        )
        other, high = (Signal(signed(33), name=name, reset_less=True) for name in ("other", "high"))
        shift = Signal(range(2 * MULTIPLIER_BITS + 4), reset_less=True)
        guess, slope = FIRST_GUESS
        better = wire(m, Mux(round_ == 1, guess + high, inverse + high.shift_left(2)), "better")

        m.d.sync += [cycle.eq(cycle + 1), running.eq(running & ~cycle.all())]
        with m.If(self.start):
            m.d.sync += [running.eq(1), cycle.eq(0), shift.eq(2 * MULTIPLIER_BITS + 3)]
            m.d.sync += divisor.eq(Mux(self.total.any(), self.total, 1))
        with m.Elif(running & bit.all()):
            m.d.sync += [high.eq(0), factor.eq(divisor)]
            with m.If(round_ == 0):
                m.d.sync += other.eq(slope)
            with m.Elif(round_[0]):
                m.d.sync += [inverse.eq(better), other.eq(better[:MULTIPLIER_BITS])]
            with m.Else():
                m.d.sync += [factor.eq(inverse), other.eq(_ONE - high)]
        with m.Elif(running):
            with m.If(~divisor[-1]):
                m.d.sync += [divisor.eq(divisor.shift_left(1)), shift.eq(shift - 1)]
            rounding = bit == MULTIPLIER_BITS - 1
            m.d.sync += [high.eq((high + Mux(factor[0], other, 0) + rounding)[1:].as_signed())]
            m.d.sync += factor.eq(factor[1:])

        # Past the requantiser's longest shift, every share rounds to nothing.
        doubled = Mux(inverse[-1], 2**MULTIPLIER_BITS - 1, inverse.shift_left(1))
        m.d.sync += self.multiplier.eq(Mux(shift > MAX_SHIFT, 0, doubled))
        m.d.sync += self.shift.eq(Mux(shift > MAX_SHIFT, MAX_SHIFT, shift))
        return m


class ClassPasses(Component):
    """Copies the table of powers, and then reads each row for its top, its total and its shares.

    `reading` and `address` are to be registered on their way to the port. Before a row's shares,
    `restart` pulses with their address in `out`. Each `step` of the epilogue is then one `power`,
    to be multiplied by `scale`. `finished` rises with the last row's last read.
    """

    def __init__(self, atom: VectorUnit, widths: Widths) -> None:
        super().__init__(
            {
                "instruction": In(struct(atom.layout(widths))),
                "start": In(1),
                "data": In(32),
                **{name: Out(1) for name in ("reading", "filling", "restart", "step", "finished")},
                **{name: Out(widths.activations) for name in ("address", "out")},
                "power": Out(MULTIPLIER_BITS),
                "scale": Out(32 + SHIFT_BITS),  # laid out as an entry of the scales
            }
        )

    def summary(self) -> Summary:
        return Summary(
            "It makes the three passes of TFLite's softmax over each row: maximum, total "
            "and shares.",
            f"{CLASS_LATENCY} cycles from a read to its power; a pass takes a cycle for each "
            "element.",
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        phase, ends, count = self._phases(m)
        m.submodules.powers = powers = ram(MULTIPLIER_BITS, TABLE_ENTRIES)
        write, read = powers.write_port(), powers.read_port()
        m.d.comb += [
            write.en.eq(delay(m, phase[_FILL], READ_LATENCY + 1, "copying", reset=True)),
            write.addr.eq(delay(m, count[:8], READ_LATENCY + 1, "entry")),
            write.data.eq(self.data),
        ]

        byte = delay(m, Cat(self.data[:7], ~self.data[7]), name="byte")  # counted from 0 up
        top = Signal(8, reset_less=True)
        total = Signal(MULTIPLIER_BITS, reset_less=True)
        m.d.comb += read.addr.eq(delay(m, (top - byte)[:8], name="distance"))
        m.d.sync += self.power.eq(read.data)
        with m.If(delay(m, phase[_TOP], READ_LATENCY + 2, "topping") & (byte > top)):
            m.d.sync += top.eq(byte)
        with m.If(delay(m, phase[_SUM], CLASS_LATENCY, "summing")):
            m.d.sync += total.eq(total + self.power[SUM_BITS:] + self.power[SUM_BITS - 1])
        # The last row's shares are still on their way when the next row's first pass begins.
        opens_row = ends & (phase[_FILL] | phase[_SHARE])
        with m.If(delay(m, opens_row, READ_LATENCY + 2, "clears")):
            m.d.sync += [top.eq(0), total.eq(0)]

        m.submodules.reciprocal = reciprocal = Reciprocal()
        m.d.comb += [
            reciprocal.start.eq(ends & phase[_AFTER_SUM]),
            reciprocal.total.eq(total),
            self.scale.eq(Cat(reciprocal.multiplier, C(0, 1), reciprocal.shift)),
            self.restart.eq(ends & phase[_SOLVE]),
            self.step.eq(delay(m, phase[_SHARE], CLASS_LATENCY - READ_LATENCY, reset=True)),
        ]
        return m

    def _phases(self, m: Hdl) -> tuple[Hdl, Hdl, Hdl]:
        """Add the loops. Return a bit for each phase, whether one ends now, and its count."""
        job = self.instruction
        phase = Signal(len(_PHASES))
        count = Signal(max(len(job.n), 9), reset_less=True)
        rows = Countdown(m, job.m, "rows")
        row = Signal(len(job.x), reset_less=True)
        is_pass = wire(m, phase[_TOP] | phase[_SUM] | phase[_SHARE], "is_pass")
        last_col = delay(m, (job.n - 1)[: len(job.n)], name="last_col")
        pauses = phase[_AFTER_TOP] | phase[_AFTER_SUM]
        waits = Mux(pauses, CLASS_PAUSE, Mux(phase[_FILL], TABLE_ENTRIES, RECIPROCAL_LATENCY)) - 1
        ends = wire(m, phase.any() & (count == Mux(is_pass, last_col, waits)), "ends")
        m.d.comb += [
            self.filling.eq(phase[_FILL]),
            self.reading.eq(phase[_FILL] | is_pass),
            self.address.eq(Mux(phase[_FILL], job.y + count.shift_left(2), row + count)),
        ]
        m.d.sync += count.eq(Mux(self.start | ends, 0, count + 1))
        with m.If(self.start):
            m.d.sync += [phase.eq(1 << _FILL), *rows.restart(), self.finished.eq(0)]
            m.d.sync += [row.eq(job.x), self.out.eq(job.out)]
        with m.Elif(ends & phase[_SHARE]):
            m.d.sync += [phase.eq(Mux(rows.last, 0, 1 << _TOP)), self.finished.eq(rows.last)]
            m.d.sync += [*rows.advance(), row.eq(row + job.down)]
            m.d.sync += self.out.eq(self.out + job.out_stride)
        with m.Elif(ends):
            m.d.sync += phase.eq(phase.shift_left(1))
        return phase, ends, count
