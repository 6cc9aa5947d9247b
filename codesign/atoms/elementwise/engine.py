"""What surrounds a plugin's lanes: the loops, the reads and the writes."""

from amaranth.hdl import Cat, Module, Mux, Shape, Signal

from codesign.atoms.elementwise.lanes import OPERAND_LATENCY, Lanes
from codesign.atoms.gateware import add_own
from codesign.base.numbers import ceil_log2
from codesign.hardware.isa import Widths
from codesign.ir.dtypes import item_bytes
from codesign.rtl.parts import Countdown, delay, first_lanes, one_of, wire
from codesign.rtl.ports import Engine, Hdl, scratchpad_ports
from codesign.rtl.summary import Summary


def shape_of(dtype: str) -> Hdl:
    return Shape(8 * item_bytes(dtype), signed=dtype != "uint8")


def add_lane(m: Hdl, name: str, atom: Lanes, start: Hdl, operands: list[Hdl]) -> Hdl:
    """Add a lane in a module of its own, and return its result, wrapped to the output type."""
    [own] = add_own(m, name, "one lane", atom, lambda own: [atom.lane(own, start, *operands)], 1)
    result = Signal(shape_of(atom.OUTPUT), name="result")
    m.d.comb += result.eq(own)
    return result


class LanesEngine(Engine):
    """Row by row, `lanes` columns at a time. A step's first cycles each read one operand."""

    def __init__(self, atom: Lanes, widths: Widths) -> None:
        self._atom = atom
        super().__init__(atom.layout(widths), scratchpad_ports(widths, atom.ports))

    def summary(self) -> Summary:
        latency, period = self._atom.timing
        return Summary(
            f"The elementwise unit {self._atom.KIND}, with its loops.",
            f"{OPERAND_LATENCY + latency} cycles from a step's last read to its results. A "
            f"step takes {period}.",
            self._atom.values(),
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        atom, job, port = self._atom, self.instruction, self.activations
        reading, addresses, filled, last = self._walk(m)
        banks = (job[f"{name}_bank"] for name in atom.matrices)
        m.d.sync += [
            port.en.eq(Cat(reading).any()),
            port.bank.eq(one_of(zip(reading, banks, strict=False))),
            port.addr.eq(one_of(zip(reading, addresses, strict=False))),
        ]

        arrives = [delay(m, each, OPERAND_LATENCY - 1, "arrives", reset=True) for each in reading]
        start = delay(m, arrives[-1], name="begins", reset=True)
        results = [
            add_lane(m, f"lane{lane}", atom, start, self._operands(m, lane, arrives))
            for lane in range(atom.lanes)
        ]

        wait, written = OPERAND_LATENCY + atom.latency + 1, self.results
        used = first_lanes(delay(m, filled, wait, "filled"), atom.lanes)
        m.d.comb += [
            written.en.eq(delay(m, start, atom.latency + 1, "writing", reset=True)),
            written.bank.eq(job.out_bank),
            written.addr.eq(delay(m, addresses[-1], wait, "out_at")),
            written.data.eq(delay(m, Cat(results), name="results")),
            written.mask.eq(Cat(lane.replicate(item_bytes(atom.OUTPUT)) for lane in used)),
            self.done.eq(written.en & delay(m, last, wait, "last")),
        ]
        return m

    def _walk(self, m: Hdl) -> tuple[list[Hdl], list[Hdl], Hdl, Hdl]:
        """Add the loops, and return what they say of this step.

        That is which operand it reads, its address in each matrix, the lanes that it fills, and
        whether it is the last.
        """
        atom, job, period = self._atom, self.instruction, self._atom.timing[1]
        running = Signal()
        phase = Signal(range(period + 1), reset_less=True)
        reading = [wire(m, running & (phase == i), "reading") for i in range(len(atom.INPUTS))]
        height, width = Countdown(m, job.m, "rows"), Countdown(m, job.n, "cols", atom.lanes)
        column = Signal(len(job.out), reset_less=True)
        rows = {name: Signal(len(job.out), name=name, reset_less=True) for name in atom.matrices}
        last = wire(m, height.last & width.last, "last_step")

        m.d.sync += phase.eq(Mux(self.start | (phase == period - 1), 0, phase + 1))
        with m.If(self.start):
            m.d.sync += [running.eq(1), column.eq(0), *height.restart(), *width.restart()]
            m.d.sync += [row.eq(job[name]) for name, row in rows.items()]
        with m.Elif(reading[-1] & width.last):
            m.d.sync += [
                running.eq(~height.last),
                column.eq(0),
                *height.advance(),
                *width.restart(),
            ]
            m.d.sync += [row.eq(row + job[f"{name}_stride"]) for name, row in rows.items()]
        with m.Elif(reading[-1]):
            m.d.sync += [column.eq(column + atom.lanes), *width.advance()]

        addresses = [
            (row + column.shift_left(ceil_log2(item_bytes(dtype))))[: len(row)]
            for row, dtype in zip(rows.values(), (*atom.TYPES, atom.OUTPUT), strict=True)
        ]
        filled = Mux(width.last, width.left, atom.lanes)[: atom.lanes.bit_length()]
        return reading, addresses, filled, last

    def _operands(self, m: Hdl, lane: int, arrives: list[Hdl]) -> list[Hdl]:
        """Return a lane's operands, which arrive one by one and reach it together."""
        operands = []
        for dtype, arrived in zip(self._atom.TYPES, arrives, strict=True):
            operand = Signal(shape_of(dtype), reset_less=True)
            value = self.activations.data.word_select(lane, len(operand))
            if arrived is not arrives[-1]:
                waiting = Signal.like(operand)
                with m.If(arrived):
                    m.d.sync += waiting.eq(value)
                value = waiting
            with m.If(arrives[-1]):
                m.d.sync += operand.eq(value)
            operands.append(operand)
        return operands
