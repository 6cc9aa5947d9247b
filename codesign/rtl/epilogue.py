"""The end of every datapath: bias, requantise, and write to the activations."""

from amaranth.hdl import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from codesign.base.numbers import ceil_log2
from codesign.ir.fixed_point import MULTIPLIER_BITS, ROUNDINGS
from codesign.machine import isa
from codesign.machine.atom import epilogue_reads
from codesign.machine.isa import Widths
from codesign.rtl.parts import delay, first_lanes, smaller, widen, wire
from codesign.rtl.ports import Component, Hdl, scratchpad_ports, struct
from codesign.rtl.requantize import rescaled, rescaled_operand


class Epilogue(Component):
    """Takes `lanes` values a `step`, and writes them `EPILOGUE_LATENCY` cycles later; with a
    residual sum, `RESIDUAL_LATENCY` more.

    The `m` by `n` result comes strip by strip of `strip` columns, row by row within a strip.
    `values` is read `READ_LATENCY` cycles after its step, as the tables are. `scale_row` picks
    among scales that are not per channel. `column` and `ends_row` say where the next step falls.
    `done` comes with the last write.
    """

    def __init__(self, widths: Widths, lanes: int, strip: int, residual: bool = False) -> None:
        self._lanes, self._strip, self._residual = lanes, strip, residual
        self._layout = {
            **isa.epilogue_layout(widths),
            **(isa.residual_layout(widths) if residual else {}),
        }
        self._ports = scratchpad_ports(widths, epilogue_reads(lanes, residual), 4 * lanes)
        super().__init__(
            {
                "instruction": In(struct(self._layout)),
                "start": In(1),
                "step": In(1),
                "scale_row": In(widths.scales),
                "values": In(data.ArrayLayout(signed(32), lanes)),
                "column": Out(ceil_log2(strip) + 1),
                "ends_row": Out(1),
                "done": Out(1),
                **self._ports,
            }
        )

    def serve(self, m: Hdl, engine: Hdl) -> None:
        """Follow the instruction of `engine`, and drive its table and result ports."""
        m.d.comb += self.start.eq(engine.start)
        m.d.comb += [self.instruction[name].eq(engine.instruction[name]) for name in self._layout]
        for name in self._ports:
            wiring.connect(m, getattr(self, name), wiring.flipped(getattr(engine, name)))

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        job, lanes, latency = self.instruction, self._lanes, isa.EPILOGUE_LATENCY
        channel, rows, last = self._walk(m)
        scale = Mux(job.per_channel, channel, _times(self.scale_row, lanes))
        m.d.comb += [
            self.biases.en.eq(self.step),
            self.biases.addr.eq(job.bias + _times(channel, isa.BIAS_BYTES)),
            self.scales.en.eq(self.step),
            self.scales.addr.eq(job.scale + _times(scale, isa.SCALE_BYTES)),
        ]

        results = [self._lane(m, lane) for lane in range(lanes)]
        address = (rows["out"] + Mux(job.wide, _times(channel, 4), channel))[: len(job.out)]
        filled = smaller(job.n - channel, lanes)[: lanes.bit_length()]
        marks = delay(m, Cat(address, filled, last), latency, "marks")
        writing = delay(m, self.step, latency, "writing", reset=True)
        if self._residual:
            adds, more = job.has_residual, isa.RESIDUAL_LATENCY
            sums = self._add_residuals(m, results, rows["y"] + channel)
            results = [
                Cat(Mux(adds, s[:8], r[:8]), r[8:]) for s, r in zip(sums, results, strict=True)
            ]
            marks = wire(m, Mux(adds, delay(m, marks, more, "marks"), marks), "due")
            writing = writing & ~adds | delay(m, writing & adds, more, "writing", reset=True)

        port, used = self.results, first_lanes(marks[len(address) : -1], lanes)
        m.d.comb += [
            port.en.eq(writing),
            port.bank.eq(job.out_bank),
            port.addr.eq(marks),
            port.data.eq(Cat(results)),
            port.mask.eq(Mux(job.wide, Cat(lane.replicate(4) for lane in used), used)),
            self.done.eq(port.en & marks[-1]),
        ]
        with m.If(~job.wide):
            m.d.comb += port.data[: 8 * lanes].eq(Cat(result[:8] for result in results))
        return m

    def _walk(self, m: Hdl) -> tuple[Hdl, dict[str, Hdl], Hdl]:
        """The next step's first channel, its row's addresses, and whether it is the last."""
        job, lanes = self.instruction, self._lanes
        channel = Signal(len(job.n), reset_less=True)
        matrices = ("out", "y") if self._residual else ("out",)
        rows = {name: Signal(len(job.out), name=name, reset_less=True) for name in matrices}
        rows_left = Signal(len(job.m), reset_less=True)
        ends_result = wire(m, channel + lanes >= job.n, "ends_result")
        m.d.comb += self.ends_row.eq(ends_result | (self.column == self._strip - lanes))

        top_row = [rows_left.eq(job.m), self.column.eq(0), *(rows[n].eq(job[n]) for n in rows)]
        with m.If(self.start):
            m.d.sync += [channel.eq(0), *top_row]
        with m.Elif(self.step):
            m.d.sync += channel.eq(channel + lanes)
            with m.If(~self.ends_row):
                m.d.sync += self.column.eq(self.column + lanes)
            with m.Elif(rows_left == 1):
                m.d.sync += top_row
            with m.Else():
                m.d.sync += [channel.eq(channel - self.column), self.column.eq(0)]
                m.d.sync += rows_left.eq(rows_left - 1)
                m.d.sync += [row.eq(row + job[f"{name}_stride"]) for name, row in rows.items()]
        return channel, rows, ends_result & (rows_left == 1)

    def _lane(self, m: Hdl, lane: int) -> Hdl:
        job = self.instruction
        bias = Mux(job.has_bias, self.biases.data.word_select(lane, 8 * isa.BIAS_BYTES), 0)
        scale = self.scales.data.word_select(lane, 8 * isa.SCALE_BYTES)
        return rescaled(
            m,
            f"lane{lane}",
            value=delay(m, (self.values[lane] + bias)[:32], name="biased"),
            multiplier=delay(m, scale[:MULTIPLIER_BITS], name="multiplier"),
            shift=delay(m, scale[32:38], name="shift"),
            **{name: job[name] for name in ("rounding", "zero_point", "low", "high")},
        )

    def _add_residuals(self, m: Hdl, results: list[Hdl], address: Hdl) -> list[Hdl]:
        job, port = self.instruction, self.residuals
        wait = isa.EPILOGUE_LATENCY - isa.READ_LATENCY
        m.d.comb += [
            port.en.eq(delay(m, self.step & job.has_residual, wait, "fetching", reset=True)),
            port.bank.eq(job.y_bank),
            port.addr.eq(delay(m, address[: len(port.addr)], wait, "y_at")),
        ]
        sums = []
        for lane, result in enumerate(results):
            y = widen(port.data.word_select(lane, 8), job.y_unsigned)
            sides = {"x": result[:9] - job.own_zero_point, "y": y - job.y_zero_point}
            x, y = (
                rescaled_operand(
                    m,
                    f"{side}{lane}",
                    delay(m, value[:9]),
                    job[f"{side}_multiplier"],
                    job[f"{side}_shift"],
                )
                for side, value in sides.items()
            )
            form = {
                n: job[f"sum_{n}"] for n in ("multiplier", "shift", "zero_point", "low", "high")
            }
            total = delay(m, (x + y)[:32], name="total")
            sums.append(
                rescaled(m, f"sum{lane}", value=total, rounding=ROUNDINGS.index("double"), **form)
            )
        return sums


def _times(value: Hdl, power_of_two: int) -> Hdl:
    return value.shift_left(power_of_two.bit_length() - 1)
