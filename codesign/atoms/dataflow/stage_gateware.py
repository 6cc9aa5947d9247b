"""The gateware of one stage. `stage.py` says what it does in each cycle.

Its datapath never stalls. A step that gives a result starts only when every reader's queue has a
free place for that. The newest pixel is read where it waits, at the head of its own queue.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from amaranth.hdl import C, Cat, Module, Mux, Signal, signed, unsigned
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from codesign.atoms.dataflow.adders import Adder, Adders
from codesign.atoms.dataflow.finishes import finished
from codesign.atoms.dataflow.layer import CONSTANT, ROM_LATENCY, Bounds, MeanOfInside, Stream
from codesign.atoms.dataflow.stage import CHOICE_BITS, LONGEST_SHIFT, Stage
from codesign.atoms.dataflow.values import Counter, History, cast, elements, rom, shape_of
from codesign.atoms.dataflow.window import Slide
from codesign.atoms.product.products import prepared, products
from codesign.base.arrays import Array
from codesign.hardware.isa import OPERAND_BITS
from codesign.rtl.parts import added, delay, ram, select, wire
from codesign.rtl.ports import Component, Hdl
from codesign.rtl.requantize import OperandRescaler, result_of
from codesign.rtl.summary import Summary


def taking(stream: Stream) -> Hdl:
    """Return the signature of a queue's reader."""
    return wiring.Signature({"valid": In(1), "pixel": In(stream.bits), "pop": Out(1)})


def giving(stream: Stream) -> Hdl:
    """Return the signature of a stream's maker. It `reserves` a place, and later pushes a pixel."""
    pushing = {"push": Out(1), "pixel": Out(stream.bits)}
    return wiring.Signature({"has_room": In(1), "reserves": Out(1), **pushing})


class StageGateware(Component):
    """It has a port `sourceN` for each stream N that it reads, and one for its `result`."""

    def __init__(self, stage: Stage, streams: Sequence[Stream]) -> None:
        self._stage, self._layer, self._streams = stage, stage.layer, streams
        ports = {f"source{each}": Out(taking(streams[each])) for each in stage.layer.sources}
        super().__init__(ports | {"result": Out(giving(stage.layer.output))})

    def source(self, stream: int) -> Hdl:
        return getattr(self, f"source{stream}")

    def summary(self) -> Summary:
        stage, layer = self._stage, self._layer
        kernels, name = (
            "+".join(layer.kernels) or "a copy",
            re.sub(r"[^\w.:-]", "_", layer.name)[:60],
        )
        sizes = {"terms": layer.terms, "channels": layer.channels}
        folds = {"terms_a_cycle": stage.fold.terms, "channels_a_cycle": stage.fold.lanes}
        return Summary(
            f"The stage that computes {kernels}.",
            f"{stage.latency} cycles from the end of a step to its result. It works for "
            f"{stage.busy} cycles on each sample.",
            {"layer": name, "precision": layer.precision or "none", **sizes, **folds},
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        self._m = m = Module()
        stage, layer = self._stage, self._layer
        self._control()
        values = self._reduced(self._terms(self._operands(self._window())))
        cycle = stage.partial_latency
        if stage.is_unrolled:
            values = [cast(value, shape_of(layer.sums)) for value in values]
        else:
            values, cycle = self._accumulated(values), cycle + 1
        for number, finish in enumerate(layer.finishes):
            name = f"{type(finish).__name__.lower()}{number}"
            address = self._inside_counts() if isinstance(finish, MeanOfInside) else self._groups
            own = [
                self._constants(rows, address, cycle, f"{name}_{n}")
                for n, rows in enumerate(stage.constant_rows(finish))
            ]
            values = [
                finished(finish, m, f"{name}_lane{lane}", value, [each[lane] for each in own])
                for lane, value in enumerate(values)
            ]
            cycle += finish.latency
        self._collect(Cat(values), cycle)
        return m

    def _control(self) -> None:
        """Make the counters of the steps, and those of the cycles within a step."""
        m, stage, window = self._m, self._stage, self._layer.window
        self._steps, works = Signal(name="steps"), Signal(name="works")
        position = Counter(m, window.steps, self._steps, "position")
        takes = position.value < window.pixels if window.steps > window.pixels else C(1)
        gives = position.is_last if window.rounds > 1 else self._is_due()
        self._chunk = Counter(m, stage.chunks, works, "chunk")
        self._group = Counter(m, stage.groups, works & self._chunk.is_last, "group")
        self._works = History(m, works, "works", reset=True)

        ports = list(map(self.source, self._layer.sources))
        has_pixel = Cat(port.valid for port in ports).all() | ~takes
        may_go = wire(m, has_pixel & (self.result.has_room | ~gives), "may_go")
        computes = C(1) if window.rounds > 1 else gives
        m.d.comb += [
            works.eq(may_go & computes),
            self._steps.eq(may_go & (self._chunk.is_last & self._group.is_last | ~computes)),
            self.result.reserves.eq(self._steps & gives),
            *(port.pop.eq(self._steps & takes) for port in ports),
        ]
        self._is_fresh = self._chunk.is_first & (position.is_first if window.rounds > 1 else 1)
        self._ends_group = works & self._chunk.is_last & gives
        self._groups = History(m, self._group.value, "group")

    def _is_due(self) -> Hdl:
        """Return whether the current step gives a result, and count the results' places."""
        m, window, gives = self._m, self._layer.window, self.result.reserves
        self._x = Counter(m, window.across.outputs, gives, "x")
        self._y = Counter(m, window.down.outputs, gives & self._x.is_last, "y")
        due = window.due_steps
        gaps = np.diff(due, append=window.steps + due[0]) - 1
        if not gaps.any():
            return C(1)
        gap = Signal(range(gaps.max() + 1), init=int(due[0]), name="gap")
        is_due = Signal(init=int(due[0] == 0), name="is_due")
        within, after_line, after_image = (int(gaps[n]) for n in (0, window.across.outputs - 1, -1))
        later = Mux(self._x.is_last, Mux(self._y.is_last, after_image, after_line), within)
        with m.If(self._steps):
            m.d.sync += gap.eq(Mux(is_due, later, gap - 1))
            m.d.sync += is_due.eq(Mux(is_due, later == 0, gap == 1))
        return is_due

    def _window(self) -> list[Hdl]:
        """Return the elements of each tap in turn. With padding, each has a top bit for inside."""
        m, layer, window, shape = self._m, self._layer, self._layer.window, shape_of(self._layer.x)
        heads = {
            each: elements(self.source(each).pixel, shape_of(self._streams[each].bounds))
            for each in layer.sources
        }
        picked = (
            C(at, shape) if own == CONSTANT else cast(heads[own][at], shape)
            for own, at in layer.picks
        )
        pixels = {0: wire(m, Cat(picked), "newest")}
        for nearer, further in pairwise(window.delays):
            pixels[further] = self._shifted(pixels[nearer], further - nearer, f"line{further}")
        found = []
        for row, column in window.taps:
            own = elements(pixels[window.delay(row, column)], shape)
            if window.is_padded:
                inside = _inside(window.down, row, self._y) & _inside(
                    window.across, column, self._x
                )
                inside = wire(m, inside, "inside")
                own = [Cat(element, inside) for element in own]
            found += own
        return found

    def _shifted(self, pixel: Hdl, steps: int, name: str) -> Hdl:
        """Return the pixel as it was so many steps ago."""
        m = self._m
        if steps > LONGEST_SHIFT:
            m.submodules[name] = line = ram(len(pixel), steps - 1)
            write, read = line.write_port(), line.read_port()
            written = Signal(range(steps - 1), init=steps - 2, name="written")
            m.d.comb += [write.en.eq(self._steps), write.addr.eq(written), write.data.eq(pixel)]
            oldest = Counter(m, steps - 1, self._steps, "oldest").value
            m.d.comb += [read.en.eq(self._steps), read.addr.eq(oldest)]
            with m.If(self._steps):
                m.d.sync += written.eq(oldest)
            pixel, steps = read.data, 1
        for _ in range(steps):
            later = Signal(len(pixel), name="tap", reset_less=True)
            with m.If(self._steps):
                m.d.sync += later.eq(pixel)
            pixel = later
        return pixel

    def _operands(self, window: list[Hdl]) -> list[Hdl]:
        """Return each cycle's operands, by term and then, unless the layer is dense, by lane."""
        m, stage, layer = self._m, self._stage, self._layer
        shape, (terms, lanes, _) = shape_of(layer.x), stage.fold
        # A term that is only there to fill the last chunk must change no result.
        spare = C(layer.x.low if layer.is_maximum else 0, shape)
        spare = Cat(spare, C(1)) if layer.window.is_padded else spare
        numbers: Array = np.arange(len(window)).reshape(layer.terms, -1)
        lanes = 1 if layer.is_dense else lanes
        more = (0, -layer.terms % terms), (0, -numbers.shape[1] % lanes)
        numbers = np.pad(numbers, more, constant_values=-1).reshape(stage.chunks, terms, -1, lanes)
        rows, every = numbers.transpose(2, 0, 1, 3).reshape(stage.choices, -1), [*window, spare]
        words = [wire(m, Cat(every[number] for number in row), "choice") for row in rows.tolist()]

        is_chunk = stage.choices == stage.chunks
        own = self._chunk if is_chunk else Counter(m, stage.choices, self._works[0], "cycle")
        index, width, many = History(m, own.value, "index"), len(words[0]), 2**CHOICE_BITS
        for level in range(stage.choice_latency):
            bits = index[level][level * CHOICE_BITS :][:CHOICE_BITS]
            sets = (Cat(words[first : first + many]) for first in range(0, len(words), many))
            words = [delay(m, select(each, bits, width), name="chosen") for each in sets]
        [word], waited = words, stage.choice_latency
        if layer.window.is_padded:
            fill, marked = C(layer.window.fill, shape), elements(word, signed(shape.width + 1))
            word = Cat(Mux(each[-1], each[:-1], fill.as_unsigned()) for each in marked)
            word, waited = delay(m, word, name="padded"), waited + 1
        return elements(delay(m, word, stage.operand_latency - waited, "operands"), shape)

    def _terms(self, operands: list[Hdl]) -> list[list[Hdl]]:
        """Return the inputs of each tree."""
        stage, layer, lanes = self._stage, self._layer, self._stage.fold.lanes
        if stage.multiplies:
            operands = self._products(operands)
        elif layer.is_dense:
            return [operands]
        elif own := layer.scaled:
            sides = [(own.x_zero_point, own.x_scale)] * lanes + [
                (own.y_zero_point, own.y_scale)
            ] * lanes
            operands = [
                result_of(
                    self._m,
                    f"rescaler{number}",
                    OperandRescaler(),
                    value=delay(self._m, cast(x - zero, signed(OPERAND_BITS)), name="centred"),
                    multiplier=C(scale[0]),
                    shift=C(scale[1]),
                )
                for number, (x, (zero, scale)) in enumerate(zip(operands, sides, strict=True))
            ]
        return [operands[lane::lanes] for lane in range(lanes)]

    def _products(self, operands: list[Hdl]) -> list[Hdl]:
        m, stage, per_dsp = self._m, self._stage, self._stage.fold.per_dsp
        (x_bits, w_bits), rows = stage.factor_bits, stage.weight_rows()
        sharing = rows.shape[1] // len(operands)  # the weights that one operand meets

        def shares(weights: Sequence[Hdl]) -> list[Sequence[Hdl]]:
            return [weights[first : first + sharing] for first in range(0, len(weights), sharing)]

        address = History(m, Counter(m, len(rows), self._works[0], "row").value, "row")
        weights = rom(
            m,
            rows,
            signed(w_bits),
            lambda later: address[stage.operand_latency - ROM_LATENCY + later],
            "weights",
            lambda given: (w for own in shares(given) for w in prepared(m, own, per_dsp)),
        )
        factors = (wire(m, cast(x, signed(x_bits)), "x") for x in operands)
        pairs = zip(factors, shares(weights), strict=True)
        return [product for x, own in pairs for product in products(m, x, own, per_dsp)]

    def _reduced(self, inputs: list[list[Hdl]]) -> list[Hdl]:
        m, stage = self._m, self._stage
        if self._layer.is_maximum:
            return [_greatest(m, own) for own in inputs]
        pairs = zip(stage.trees, inputs, strict=True)
        return [total for tree, own in pairs for total in sums_of(m, tree, own, stage.tree_latency)]

    def _accumulated(self, partials: list[Hdl]) -> list[Hdl]:
        """Return each lane's total, a cycle after its last partial one.

        Where a sum takes several steps, those of the other groups wait in a ring.
        """
        m, stage, layer, cycle = self._m, self._stage, self._layer, self._stage.partial_latency
        shape, held = shape_of(layer.sums), stage.groups if layer.window.rounds > 1 else 1
        is_fresh = delay(m, self._is_fresh, cycle, "is_fresh")
        turns = delay(m, self._chunk.is_last, cycle, "turns") if held > 1 else C(1)
        totals = []
        starts = self._constants(stage.by_group(layer.start), self._groups, cycle, "start")
        for partial, start in zip(partials, starts, strict=True):
            ring = [Signal(shape, name="total", reset_less=True) for _ in range(held)]
            if layer.is_maximum:
                total = Mux(is_fresh | (partial > ring[0]), partial, ring[0])
            else:
                total = added(m, partial, Mux(is_fresh, start, ring[0]), C(0), shape.width)
            with m.If(self._works[cycle] & turns):
                m.d.sync += (a.eq(b) for a, b in zip(ring, [*ring[1:], total], strict=True))
            with m.Elif(self._works[cycle]):
                m.d.sync += ring[0].eq(total)
            totals.append(ring[-1])
        return totals

    def _constants(self, rows: Array, address: History, cycle: int, name: str) -> Sequence[Hdl]:
        """Return each lane's value in the row whose address was current so many cycles ago."""
        if np.all(rows == rows[0]):
            values: Sequence[Hdl] = list(map(C, rows[0].tolist()))
        else:
            first, shape = cycle - ROM_LATENCY, shape_of(Bounds.of(rows))
            values = rom(self._m, rows, shape, lambda later: address[first + later], name)
        return [*values] * (self._stage.fold.lanes // len(values))

    def _inside_counts(self) -> History:
        """Return the current result's address among the window's `inside_counts`."""
        window, counts = self._layer.window, []
        for slide, output in ((window.across, self._x), (window.down, self._y)):
            count = sum((_inside(slide, tap, output) for tap in range(slide.taps)), C(0))
            counts.append(cast(count, unsigned(slide.taps.bit_length())))
        return History(self._m, wire(self._m, Cat(counts), "taps_inside"), "taps_inside")

    def _collect(self, word: Hdl, cycle: int) -> None:
        """Gather the groups' results into a pixel, and push that as its last group comes."""
        m, port = self._m, self.result
        word = wire(m, word, "finished")
        if (groups := self._stage.groups) > 1:
            earlier = Signal((groups - 1) * len(word), name="collected", reset_less=True)
            with m.If(delay(m, self._ends_group, cycle, "collects")):
                m.d.sync += earlier.eq(Cat(earlier[len(word) :], word))
            word = Cat(earlier, word)
        m.d.comb += port.pixel.eq(word)
        m.d.comb += port.push.eq(delay(m, port.reserves, cycle, "pushes", reset=True))


def _inside(slide: Slide, tap: int, output: Counter) -> Hdl:
    """Return whether a tap lies in the image, along one axis."""
    own = slide.inside(tap)
    from_first = output.value >= own.start if own.start else C(1)
    return from_first & (output.value < own.stop if own.stop < slide.outputs else C(1))


def _greatest(m: Hdl, values: list[Hdl]) -> Hdl:
    while len(values) > 1:
        larger = [Mux(a > b, a, b) for a, b in zip(values[::2], values[1::2], strict=False)]
        values = [delay(m, each, name="greater") for each in (*larger, *values[2 * len(larger) :])]
    return values[0]


def sums_of(m: Hdl, tree: Adders, inputs: Sequence[Hdl], latency: int) -> list[Hdl]:
    """Return the outputs of some adders, so many cycles after their inputs."""
    values = [History(m, cast(x, signed(tree.bits(n))), "term") for n, x in enumerate(inputs)]
    for number, made in enumerate(tree.made, len(inputs)):
        bits, cycle = tree.bits(number), tree.cycle(number)
        if isinstance(made, Adder):
            first, second = (values[t.value][cycle - tree.cycle(t.value)] for t in made)
            values.append(History(m, _added(m, made, first, second, bits), "sum"))
        else:
            values.append(History(m, C(made, signed(bits)), "constant"))
    return [values[n][latency - tree.cycle(n)].shift_left(shift) for n, shift, _ in tree.outputs]


def _added(m: Hdl, adder: Adder, first: Hdl, second: Hdl, bits: int) -> Hdl:
    below, subtracts = min(adder.second.shift, bits - 1), adder.second.is_negative
    first = cast(first.shift_left(adder.first.shift), signed(bits))
    second = second.shift_left(adder.second.shift - below)
    above = added(m, first[below:], ~second if subtracts else second, C(subtracts), bits - below)
    return wire(m, Cat(first[:below], above).as_signed(), "sum") if below else above
