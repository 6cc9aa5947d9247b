"""The end of every datapath: bias, requantise, look up, and write to the activations."""

from amaranth.hdl import C, Cat, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from codesign.base.numbers import ceil_log2
from codesign.hardware import isa
from codesign.hardware.atom import TiledAtom
from codesign.hardware.isa import Widths
from codesign.hardware.memory import BIAS_BYTES, SCALE_BYTES, SHIFT_BITS
from codesign.ir.fixed_point import MULTIPLIER_BITS, ROUNDINGS
from codesign.rtl.divide import Divider
from codesign.rtl.parts import Countdown, delay, first_lanes, widen, wire
from codesign.rtl.ports import Component, Hdl, scratchpad_ports, struct
from codesign.rtl.requantize import OperandRescaler, Requantizer, result_of, with_fine_bits
from codesign.rtl.summary import Summary


class Epilogue(Component):
    """Takes `lanes` values a `step`, and writes them `EPILOGUE_LATENCY` cycles later. A `table`
    adds `LOOKUP_LATENCY` to that, and a residual sum that is in use `RESIDUAL_LATENCY`.

    The `m` by `n` result comes strip by strip of `strip` columns, row by row within a strip.
    `values` is read `READ_LATENCY` cycles after its step, as the tables are. `scale_row` picks
    among scales that are not per channel. `column` and `ends_row` say where the next step falls.
    `done` comes with the last write. If the atom has no scales, each value is divided by `count`,
    which comes with it.
    """

    def __init__(
        self,
        atom: TiledAtom,
        widths: Widths,
        strip: int,
        *,
        residual: bool = False,
        table: bool = False,
    ) -> None:
        lanes = atom.lanes_out
        self._lanes, self._strip, self._residual = lanes, strip, residual
        self._narrow, self._halves = atom.narrow, atom.writes_halves
        self._has_scales, self._scaled_bits = atom.has_scales, atom.scaled_bits
        self._table, self._latency = table, isa.EPILOGUE_LATENCY + table * isa.LOOKUP_LATENCY
        self._layout = {
            **atom.epilogue_layout(widths),
            **(isa.residual_layout(widths) if residual else {}),
            **(isa.lookup_layout() if table else {}),
        }
        self._ports = scratchpad_ports(widths, atom.epilogue_ports(residual, table))
        super().__init__(
            {
                "instruction": In(struct(self._layout)),
                "start": In(1),
                "step": In(1),
                **(
                    {"scale_row": In(widths.scales)}
                    if atom.has_scales
                    else {"count": In(isa.COUNT_BITS)}
                ),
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

    def summary(self) -> Summary:
        more = f", and {isa.RESIDUAL_LATENCY} more with a residual sum" if self._residual else ""
        return Summary(
            "The epilogue, which turns finished sums into the layer's results and writes "
            "those to the scratchpad.",
            f"{self._latency} cycles from a step to its write{more}.",
            {"lanes": self._lanes, "strip": self._strip, "table": int(self._table)},
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        job, lanes, latency = self.instruction, self._lanes, self._latency
        channel, rows, filled, last = self._walk(m)
        wide = 0 if self._narrow else job.wide
        results = self._scaled(m, channel) if self._has_scales else self._divided(m)
        if self._table:
            results = self._look_up(m, results)
        short = Mux(job.half, _times(channel, 2), channel) if self._halves else channel
        address = (rows["out"] + Mux(wide, _times(channel, 4), short))[: len(job.out)]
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
            port.data.eq(Cat(result[:8] for result in results)),
            port.mask.eq(used),
            self.done.eq(port.en & marks[-1]),
        ]
        if not self._narrow:
            with m.If(wide):
                m.d.comb += port.data.eq(Cat(results))
                m.d.comb += port.mask.eq(Cat(lane.replicate(4) for lane in used))
        if self._halves:
            with m.If(job.half):
                m.d.comb += port.data.eq(Cat(result[:16] for result in results))
                m.d.comb += port.mask.eq(Cat(lane.replicate(2) for lane in used))
        return m

    def _walk(self, m: Hdl) -> tuple[Hdl, dict[str, Hdl], Hdl, Hdl]:
        """Return the next step's first channel, its row's addresses, the lanes that it fills, and
        whether it is the last."""
        job, lanes, strip = self.instruction, self._lanes, self._strip
        channel = Signal(len(job.n), reset_less=True)
        matrices = ("out", "y") if self._residual else ("out",)
        rows = {name: Signal(len(job.out), name=name, reset_less=True) for name in matrices}
        height, width = Countdown(m, job.m, "rows"), Countdown(m, job.n, "cols", lanes)
        column = self.column if strip > lanes else 0

        def begin_row(ends_result: Hdl) -> list[Hdl]:
            return [self.column.eq(0), self.ends_row.eq(ends_result | (strip == lanes))]

        top_row = [*height.restart(), *(rows[name].eq(job[name]) for name in rows)]
        with m.If(self.start):
            m.d.sync += [channel.eq(0), *width.restart(), *top_row, *begin_row(width.first_is_last)]
        with m.Elif(self.step):
            m.d.sync += [channel.eq(channel + lanes), *width.advance()]
            with m.If(~self.ends_row):
                m.d.sync += self.column.eq(column + lanes)
                m.d.sync += self.ends_row.eq(width.next_is_last | (column == strip - 2 * lanes))
            with m.Elif(height.last):
                m.d.sync += [*top_row, *begin_row(width.next_is_last)]
            with m.Else():
                one_step = width.last & (column == 0)
                m.d.sync += [channel.eq(channel - column), width.left.eq(width.left + column)]
                m.d.sync += [width.last.eq(one_step), *begin_row(one_step), *height.advance()]
                m.d.sync += [row.eq(row + job[f"{name}_stride"]) for name, row in rows.items()]
        filled = Mux(width.last, width.left, lanes)[: lanes.bit_length()]
        return channel, rows, filled, width.last & height.last

    def _divided(self, m: Hdl) -> list[Hdl]:
        shared = {"count": self.count, "low": self.instruction.low, "high": self.instruction.high}
        return [
            result_of(m, f"lane{lane}", Divider(), total=total, **shared)
            for lane, total in enumerate(self.values)
        ]

    def _scaled(self, m: Hdl, channel: Hdl) -> list[Hdl]:
        job = self.instruction
        scale = Mux(job.per_channel, channel, _times(self.scale_row, self._lanes))
        m.d.comb += [
            self.biases.en.eq(self.step),
            self.biases.addr.eq(job.bias + _times(channel, BIAS_BYTES)),
            self.scales.en.eq(self.step),
            self.scales.addr.eq(job.scale + _times(scale, SCALE_BYTES)),
        ]
        return [self._lane(m, lane) for lane in range(self._lanes)]

    def _lane(self, m: Hdl, lane: int) -> Hdl:
        job = self.instruction
        bias = Mux(job.has_bias, self.biases.data.word_select(lane, 8 * BIAS_BYTES), 0)
        scale, total = self.scales.data.word_select(lane, 8 * SCALE_BYTES), self.values[lane]
        if "fine_bias" in self._layout:
            total = Mux(job.fine_bias, with_fine_bits(total), total)
        return result_of(
            m,
            f"lane{lane}",
            Requantizer(isa.result_bits(self._narrow), self._scaled_bits),
            value=delay(m, (total + bias)[:32], name="biased"),
            multiplier=delay(m, scale[:MULTIPLIER_BITS], name="multiplier"),
            shift=delay(m, scale[32:][:SHIFT_BITS], name="shift"),
            **{name: job[name] for name in ("rounding", "zero_point", "low", "high")},
        )

    def _look_up(self, m: Hdl, results: list[Hdl]) -> list[Hdl]:
        """Return each result's entry in the table, or the result itself if there is no table."""
        job, port = self.instruction, self.lookups
        m.d.comb += port.en.eq(1)
        # Only a residual sum sees more of an entry than its byte, and its operands have one type.
        is_unsigned = job.y_unsigned if self._residual else C(1)
        chosen = []
        for lane, result in enumerate(results):
            m.d.comb += port.addr[lane].eq(Cat(result[:8], job.table))
            passed = delay(m, result, isa.LOOKUP_LATENCY, "passed")
            entry = Cat(widen(port.data[lane], is_unsigned), passed[isa.OPERAND_BITS :])
            chosen.append(wire(m, Mux(job.has_table, entry, passed.as_unsigned()), "looked_up"))
        return chosen

    def _add_residuals(self, m: Hdl, results: list[Hdl], address: Hdl) -> list[Hdl]:
        job, port = self.instruction, self.residuals
        wait = self._latency - isa.READ_LATENCY
        m.d.comb += [
            port.en.eq(delay(m, self.step & job.has_residual, wait, "fetching", reset=True)),
            port.bank.eq(job.y_bank),
            port.addr.eq(delay(m, address[: len(port.addr)], wait, "y_at")),
        ]
        # Copies that can lie near the DSP blocks, whose own delay leaves little for wires.
        steady = {name: delay(m, job[name]) for name in self._layout if name.endswith("multiplier")}
        sums = []
        for lane, result in enumerate(results):
            y = widen(port.data.word_select(lane, 8), job.y_unsigned)
            sides = {"x": result[:9] - job.own_zero_point, "y": y - job.y_zero_point}
            x, y = (
                result_of(
                    m,
                    f"{side}{lane}",
                    OperandRescaler(),
                    value=delay(m, value[:9]),
                    multiplier=steady[f"{side}_multiplier"],
                    shift=job[f"{side}_shift"],
                )
                for side, value in sides.items()
            )
            form = {name: job[f"sum_{name}"] for name in ("shift", "zero_point", "low", "high")}
            form["multiplier"] = steady["sum_multiplier"]
            form |= {"value": delay(m, x + y, name="total"), "rounding": ROUNDINGS.index("double")}
            sums.append(result_of(m, f"sum{lane}", Requantizer(isa.OPERAND_BITS), **form))
        return sums


def _times(value: Hdl, power_of_two: int) -> Hdl:
    return value.shift_left(power_of_two.bit_length() - 1)
