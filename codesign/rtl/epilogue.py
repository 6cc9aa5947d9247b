"""The end of every datapath: bias, requantise, and write to the activations."""

from amaranth.hdl import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from codesign.machine import isa
from codesign.machine.atom import table_reads
from codesign.machine.isa import Widths
from codesign.rtl.parts import delay, first_lanes, smaller, wire
from codesign.rtl.ports import Component, Hdl, scratchpad_ports, struct
from codesign.rtl.requantize import Requantizer


class Epilogue(Component):
    """Takes `lanes` values a `step`, and writes them `EPILOGUE_LATENCY` cycles later.

    The `m` by `n` result comes strip by strip of `strip` columns (or whole, for None), row by row
    within a strip. `values` is read `READ_LATENCY` cycles after its step, as the tables are.
    `column` and `ends_row` say where the next step falls. `done` comes with the last write.
    """

    def __init__(self, widths: Widths, lanes: int, strip: int | None) -> None:
        self._lanes, self._strip = lanes, strip
        self._layout = isa.epilogue_layout(widths)
        super().__init__(
            {
                "instruction": In(struct(self._layout)),
                "start": In(1),
                "step": In(1),
                "values": In(data.ArrayLayout(signed(32), lanes)),
                "column": Out(range(strip) if strip else self._layout["n"]),
                "ends_row": Out(1),
                "done": Out(1),
                **scratchpad_ports(widths, table_reads(lanes), 4 * lanes),
            }
        )

    def serve(self, m: Hdl, engine: Hdl) -> None:
        """Follow the instruction of `engine`, and drive its table and result ports."""
        m.d.comb += self.start.eq(engine.start)
        m.d.comb += [self.instruction[name].eq(engine.instruction[name]) for name in self._layout]
        for name in ("biases", "scales", "results"):
            wiring.connect(m, getattr(self, name), wiring.flipped(getattr(engine, name)))

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        job, lanes, latency = self.instruction, self._lanes, isa.EPILOGUE_LATENCY
        channel, row_address, last = self._walk(m)
        m.d.comb += [
            self.biases.en.eq(self.step),
            self.biases.addr.eq(job.bias + _times(channel, isa.BIAS_BYTES)),
            self.scales.en.eq(self.step),
            self.scales.addr.eq(
                job.scale + Mux(job.per_channel, _times(channel, isa.SCALE_BYTES), 0)
            ),
        ]

        results = [self._lane(m, lane) for lane in range(lanes)]
        address = row_address + Mux(job.wide, _times(channel, 4), channel)
        filled = smaller(job.n - channel, lanes)[: lanes.bit_length()]
        used = first_lanes(delay(m, filled, latency, "filled"), lanes)
        port = self.results
        m.d.comb += [
            port.en.eq(delay(m, self.step, latency, "writing", reset=True)),
            port.bank.eq(job.out_bank),
            port.addr.eq(delay(m, address[: len(port.addr)], latency, "address")),
            port.data.eq(Cat(results)),
            port.mask.eq(Mux(job.wide, Cat(lane.replicate(4) for lane in used), used)),
            self.done.eq(port.en & delay(m, last, latency, "last")),
        ]
        with m.If(~job.wide):
            m.d.comb += port.data[: 8 * lanes].eq(Cat(result[:8] for result in results))
        return m

    def _walk(self, m: Hdl) -> tuple[Hdl, Hdl, Hdl]:
        """The next step's first channel and its row's address, and whether it is the last."""
        job, lanes = self.instruction, self._lanes
        channel = Signal(len(job.n), reset_less=True)
        row_address = Signal(len(job.out), reset_less=True)
        rows_left = Signal(len(job.m), reset_less=True)
        ends_result = wire(m, channel + lanes >= job.n, "ends_result")
        ends_strip = self.column == self._strip - lanes if self._strip else 0
        m.d.comb += self.ends_row.eq(ends_result | ends_strip)

        top_row = [row_address.eq(job.out), rows_left.eq(job.m), self.column.eq(0)]
        with m.If(self.start):
            m.d.sync += [channel.eq(0), *top_row]
        with m.Elif(self.step):
            m.d.sync += channel.eq(channel + lanes)
            with m.If(~self.ends_row):
                m.d.sync += self.column.eq(self.column + lanes)
            with m.Elif(rows_left == 1):
                m.d.sync += top_row
            with m.Else():
                m.d.sync += [
                    channel.eq(channel - self.column),
                    self.column.eq(0),
                    row_address.eq(row_address + job.out_stride),
                    rows_left.eq(rows_left - 1),
                ]
        return channel, row_address, ends_result & (rows_left == 1)

    def _lane(self, m: Hdl, lane: int) -> Hdl:
        job = self.instruction
        m.submodules[f"lane{lane}"] = unit = Requantizer()
        bias = Mux(job.has_bias, self.biases.data.word_select(lane, 8 * isa.BIAS_BYTES), 0)
        scale = self.scales.data.word_select(lane, 8 * isa.SCALE_BYTES)
        m.d.comb += [
            unit.value.eq(delay(m, (self.values[lane] + bias)[:32], name="biased")),
            unit.multiplier.eq(delay(m, scale[: len(unit.multiplier)], name="multiplier")),
            unit.shift.eq(delay(m, scale[32:][: len(unit.shift)], name="shift")),
            *(getattr(unit, n).eq(job[n]) for n in ("rounding", "zero_point", "low", "high")),
        ]
        return unit.result


def _times(value: Hdl, power_of_two: int) -> Hdl:
    return value.shift_left(power_of_two.bit_length() - 1)
