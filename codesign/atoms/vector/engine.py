"""The vector unit's gateware."""

import operator
from typing import NamedTuple

from amaranth.hdl import C, Cat, Module, Mux, Signal, signed

from codesign.atoms.vector.classes import ClassPasses
from codesign.atoms.vector.knots import Interpolator, segment_entry
from codesign.atoms.vector.rows import RowPasses
from codesign.atoms.vector.unit import (
    ELEMENT_LATENCY,
    INTERPOLATE_LATENCY,
    ROW_OPERATIONS,
    SEGMENTS,
    TABLE_WORDS,
    TOTAL_LATENCY,
    VectorUnit,
)
from codesign.hardware.isa import READ_LATENCY, RESCALE_LATENCY, Widths, operand_bits
from codesign.rtl.epilogue import Epilogue
from codesign.rtl.loops import Loops, line_offset
from codesign.rtl.parts import delay, ram, widen, wire
from codesign.rtl.ports import Engine, Hdl, scratchpad_ports
from codesign.rtl.requantize import OperandRescaler, result_of
from codesign.rtl.summary import Summary

_STEP_LATENCY = TOTAL_LATENCY - READ_LATENCY  # from the last tap to its step of the epilogue


class _Shared(NamedTuple):
    """What all lanes need, each timed for the stage that uses it."""

    does: dict[str, Hdl]
    zero_point: Hdl
    real: Hdl
    fresh: Hdl
    table_write: Hdl
    table_address: Hdl
    multiplier: Hdl = None
    shift: Hdl = None


class VectorEngine(Engine):
    """Reads x and then y through one port, so that they may lie in the same bank."""

    def __init__(self, atom: VectorUnit, widths: Widths) -> None:
        self._atom, self._widths, self._layout = atom, widths, atom.layout(widths)
        super().__init__(self._layout, scratchpad_ports(widths, atom.ports))

    def summary(self) -> Summary:
        return Summary(
            "The vector unit, for sums, products, pools, tables and rows.",
            f"{TOTAL_LATENCY} cycles from a step of the loops to its totals, which then pass "
            "through the epilogue.",
            self._atom.values(),
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        job, lanes, multiplies = self.instruction, self._atom.lanes, self._atom.multiply
        operations = enumerate(self._atom.operations)
        does = {name: delay(m, job.operation == i, name=name) for i, name in operations}
        m.submodules.loops = loops = Loops(self._layout, 1, lanes, depth=1, loads=False)
        m.submodules.epilogue = epilogue = Epilogue(self._atom, self._widths, lanes)
        epilogue.serve(m, self)

        filling, word, table_at = self._copy_table(m, does, loops)
        m.d.comb += loops.instruction.eq(job)
        reads_y = wire(m, job.has_y & loops.last_tile, "reads_y") if multiplies else C(0)
        across, down = delay(m, loops.across, name="across"), delay(m, loops.down, name="down")
        offset = across + line_offset(m, job, loops.down, down)
        self._read(m, loops, offset, reads_y, filling, table_at)
        real = delay(
            m, ~across[-1] & (across < job.right_edge) & ~down[-1] & (down < job.bottom_edge)
        )
        first = delay(m, loops.first_tile, 2, "first")
        m.d.comb += [
            epilogue.step.eq(delay(m, loops.ends_batch, _STEP_LATENCY, "step", reset=True)),
            self.done.eq(epilogue.done),
        ]
        shared = _Shared(
            does=does,
            zero_point=job.x_zero_point,
            real=delay(m, real, TOTAL_LATENCY - 4, "real"),
            fresh=delay(m, first | does.get("multiply", 0), TOTAL_LATENCY - 3, "fresh"),
            table_write=delay(m, filling, READ_LATENCY + 1, "table_write", reset=True),
            table_address=delay(m, word, READ_LATENCY + 1, "table_address"),
        )
        if multiplies:
            missed = Signal(len(epilogue.scale_row), reset_less=True)
            m.d.sync += missed.eq(Mux(first, 0, missed) + (~real & job.counts_padding))
            m.d.comb += epilogue.scale_row.eq(delay(m, missed, _STEP_LATENCY - 3, "missed"))
            shared = self._with_sides(m, shared, reads_y)
        else:
            # The taps are counted beside the lanes' totals. A maximum is not to be divided.
            count = Signal(len(epilogue.count), reset_less=True)
            m.d.sync += count.eq(
                Mux(does["max"], 1, Mux(shared.fresh, 0, count) + delay(m, shared.real))
            )
            m.d.comb += epilogue.count.eq(count)
        m.d.comb += epilogue.values.eq(Cat(self._lane(m, lane, shared) for lane in range(lanes)))
        if self._atom.normalize:
            self._serve_rows(m, does["softmax"], does["normalize"], loops, epilogue)
        if self._atom.classify:
            self._serve_classes(m, does["classify"], loops, epilogue)
        return m

    def _copy_table(self, m: Hdl, does: dict[str, Hdl], loops: Hdl) -> tuple[Hdl, Hdl, Hdl]:
        """Start the loops, once any table is in the lanes. Return whether one is being copied, the
        number of its word, and that word's offset."""
        filling = Signal()
        has_table = does["lookup"] | does.get("interpolate", 0)
        word = Signal(range(SEGMENTS if self._atom.interpolate else TABLE_WORDS))
        filled, offset = word == TABLE_WORDS - 1, word.shift_left(2)
        if self._atom.interpolate:
            filled = Mux(does["lookup"], filled, word == SEGMENTS - 1)
            offset = Mux(does["lookup"], offset, word.shift_left(1))
            m.d.sync += word.eq(Mux(filled, 0, word + filling))
        else:
            m.d.sync += word.eq(word + filling)
        m.d.sync += filling.eq(self.start & has_table | filling & ~filled)
        m.d.comb += loops.start.eq(self.start & ~has_table | filled)
        return filling, word, offset

    def _with_sides(self, m: Hdl, shared: _Shared, reads_y: Hdl) -> _Shared:
        """Return it with the zero point and the scale of whichever operand is arriving."""
        job, y_arrives = self.instruction, delay(m, reads_y, ELEMENT_LATENCY - 1, "y_arrives")
        return shared._replace(
            zero_point=wire(m, Mux(y_arrives, job.y_zero_point, job.x_zero_point), "zero_point"),
            multiplier=delay(m, Mux(y_arrives, job.y_multiplier, job.x_multiplier)),
            shift=delay(m, Mux(y_arrives, job.y_shift, job.x_shift)),
        )

    def _serve_rows(self, m: Hdl, softmax: Hdl, norm: Hdl, loops: Hdl, epilogue: Hdl) -> None:
        """Give the port and the epilogue to the row passes. To those, a row is an instruction."""
        job, port = self.instruction, self.activations
        m.submodules.rows = rows = RowPasses(self._atom, self._widths)
        m.d.comb += [rows.instruction.eq(job), rows.softmax.eq(softmax), rows.data.eq(port.data)]
        numbers = map(self._atom.operations.index, ROW_OPERATIONS)
        with m.If(job.operation.matches(*numbers)):  # it must be steady before `softmax` is
            m.d.comb += epilogue.instruction.m.eq(1)
        with m.If(softmax | norm):
            self._hand_over(m, rows, loops, epilogue)
            m.d.comb += epilogue.values.eq(rows.values)

    def _serve_classes(self, m: Hdl, classify: Hdl, loops: Hdl, epilogue: Hdl) -> None:
        """Do the same for a classifier's passes. To the epilogue, a row of theirs is a column."""
        job, given = self.instruction, epilogue.instruction
        m.submodules.classes = classes = ClassPasses(self._atom, self._widths)
        m.d.comb += [classes.instruction.eq(job), classes.data.eq(self.activations.data)]
        with m.If(job.operation == self._atom.operations.index("classify")):
            m.d.comb += [given.m.eq(job.n), given.n.eq(1), given.out_stride.eq(1)]
        with m.If(classify):
            self._hand_over(m, classes, loops, epilogue)
            m.d.comb += epilogue.values[0].eq(classes.power)
            m.d.comb += epilogue.scales.data[: len(classes.scale)].eq(classes.scale)

    def _hand_over(self, m: Hdl, passes: Hdl, loops: Hdl, epilogue: Hdl) -> None:
        """Let passes over rows take the place of the loops."""
        job, port = self.instruction, self.activations
        m.d.comb += [
            loops.start.eq(0),
            passes.start.eq(self.start),
            epilogue.start.eq(passes.restart),
            epilogue.instruction.out.eq(passes.out),
            epilogue.step.eq(passes.step),
            epilogue.scale_row.eq(0),
            self.done.eq(epilogue.done & passes.finished),
        ]
        m.d.sync += [
            port.en.eq(passes.reading),
            port.bank.eq(Mux(passes.filling, job.y_bank, job.x_bank)),
            port.addr.eq(passes.address),
        ]

    @property
    def _wide(self) -> Hdl:
        return 0 if self._atom.narrow else self.instruction.x_wide

    def _read(
        self, m: Hdl, loops: Hdl, offset: Hdl, reads_y: Hdl, filling: Hdl, table_at: Hdl
    ) -> None:
        job, port = self.instruction, self.activations
        y_row = Signal(len(job.y), reset_less=True)
        with m.If(self.start | loops.ends_strip):
            m.d.sync += y_row.eq(job.y)
        with m.Elif(loops.ends_batch):
            m.d.sync += y_row.eq(y_row + (job.y_stride if self._atom.multiply else 0))
        column = loops.column
        if self._atom.bits == 16:
            column = Mux(job.x_half, column.shift_left(1), column)
        column = Mux(self._wide, loops.column.shift_left(2), column)
        start = delay(m, (Mux(reads_y, y_row, job.x) + column)[: len(port.addr)], name="x_at")
        reads_y = delay(m, reads_y, name="reads_y")
        address = start + Mux(reads_y, 0, offset)
        m.d.sync += [
            port.en.eq(filling | delay(m, loops.active, reset=True)),
            port.bank.eq(Mux(filling | reads_y, job.y_bank, job.x_bank)),
            port.addr.eq(Mux(filling, job.y + table_at, address)),
        ]

    def _lane(self, m: Hdl, lane: int, shared: _Shared) -> Hdl:
        job, data = self.instruction, self.activations.data
        does, element = shared.does, widen(data.word_select(lane, 8), job.x_unsigned)
        if self._atom.bits == 16:
            element = Mux(job.x_half, data.word_select(lane, 16).as_signed(), element)
        element = element - shared.zero_point
        if not self._atom.narrow:
            element = Mux(self._wide, data.word_select(lane, 32).as_signed(), element)
        element = delay(m, element, name="element")

        m.submodules[f"table{lane}"] = table = ram(32, TABLE_WORDS)
        write, read = table.write_port(), table.read_port()
        m.d.comb += [write.en.eq(shared.table_write), write.addr.eq(shared.table_address)]
        m.d.comb += [write.data.eq(data), read.addr.eq(element[2:])]
        earlier = delay(m, element, name="earlier")
        small, value = element[:9].as_signed(), earlier
        if self._atom.multiply:
            factors = (
                each[: operand_bits(self._atom.bits)].as_signed() for each in (element, earlier)
            )
            product = delay(m, operator.mul(*factors)[:32].as_signed(), name="product")
            value = Mux(does["multiply"], product, value)
        value = Mux(does["lookup"], read.data.word_select(earlier[:2], 8), value)
        value = delay(m, value, RESCALE_LATENCY - 1, "plain")
        if self._atom.multiply:
            scale = {"multiplier": shared.multiplier, "shift": shared.shift}
            scaled = result_of(m, f"rescale{lane}", OperandRescaler(), value=small, **scale)
            value = Mux(does["scaled"], scaled, value)
        if self._atom.interpolate:
            value = Mux(does["interpolate"], self._interpolated(m, lane, shared, element), value)

        compared = self._atom.bits + 2  # they hold any element, and something less than all
        nothing = Mux(does["max"], 1 << (compared - 1), 0)
        term = delay(m, Mux(shared.real, value, nothing), name="term")
        total = Signal(signed(32), reset_less=True)
        with m.If(does["max"]):
            candidate = term[:compared].as_signed()
            with m.If(shared.fresh | (candidate > total[:compared].as_signed())):
                m.d.sync += total.eq(candidate)
        with m.Else():
            m.d.sync += total.eq(Mux(shared.fresh, 0, total) + term)
        return total

    def _interpolated(self, m: Hdl, lane: int, shared: _Shared, element: Hdl) -> Hdl:
        """Return the table's value for a lane's element, `RESCALE_LATENCY` cycles later."""
        m.submodules[f"segments{lane}"] = line = Interpolator()
        m.d.comb += [
            line.write.eq(shared.table_write),
            line.segment.eq(shared.table_address),
            line.entry.eq(segment_entry(self.activations.data)),
            line.position.eq(Cat(element[:15], ~element[15])),
        ]
        return delay(m, line.result, RESCALE_LATENCY - INTERPOLATE_LATENCY, "interpolated")
