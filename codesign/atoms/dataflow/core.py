"""A pipeline's stages, joined by queues between two AXI4-Stream ports."""

from amaranth.hdl import C, Cat, Module, Mux, Shape, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from codesign.atoms.dataflow.pipeline import Pipeline, StreamPort, queue_rows
from codesign.atoms.dataflow.stage_gateware import StageGateware, giving, taking
from codesign.atoms.dataflow.values import Counter, cast, elements, shape_of
from codesign.base.progress import progress
from codesign.ir.dtypes import item_bits, limits
from codesign.rtl.parts import Queue, select, wire
from codesign.rtl.ports import Component, Hdl
from codesign.rtl.summary import Summary
from codesign.rtl.verilog import to_verilog

CORE = "pipeline"  # the name of its Verilog module


def core_verilog(pipeline: Pipeline) -> str:
    timing = pipeline.timing
    lines = [f"A pipeline of {len(pipeline.stages)} stages. Made by codesign."]
    for name, port in (("s_axis", pipeline.input), ("m_axis", pipeline.output)):
        values = "from {} to {}".format(*port.stream.bounds)
        beat = f"{port.elements} x {port.dtype}, {values}"
        lines.append(f"{name}: {port.sample_beats} beats a sample, each {beat}, lowest first.")
    lines.append(
        f"Cycles: {timing.latency} from first beat to last, {timing.interval} between samples."
    )
    with progress("generating Verilog"):
        return "".join(f"// {line}\n" for line in lines) + to_verilog(Core(pipeline), CORE)


def _axi_stream(port: StreamPort, *, has_last: bool) -> Hdl:
    last = {"tlast": Out(1)} if has_last else {}
    return wiring.Signature(
        {"tdata": Out(8 * port.bytes), "tvalid": Out(1), "tready": In(1), **last}
    )


def _element(port: StreamPort) -> Hdl:
    return Shape(item_bits(port.dtype), signed=limits(port.dtype)[0] < 0)


class Core(Component):
    """Samples come in at `s_axis` and go out at `m_axis`, whose `tlast` marks the end of each.

    Elements are in the order of their tensors, and the first of a beat is in its lowest bits.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        source = _axi_stream(pipeline.input, has_last=False)
        sink = _axi_stream(pipeline.output, has_last=True)
        super().__init__({"s_axis": In(source), "m_axis": Out(sink)})

    def summary(self) -> Summary:
        timing = self._pipeline.timing
        return Summary(
            "A layer pipeline: a stage for each layer, joined by queues between two "
            "AXI4-Stream ports.",
            f"{timing.latency} cycles from the first beat in to the last beat out, and "
            f"{timing.interval} between samples.",
            {"stages": len(self._pipeline.stages)},
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m, pipeline, streams = Module(), self._pipeline, self._pipeline.streams
        stages = [StageGateware(stage, streams) for stage in pipeline.stages]
        for number, stage in enumerate(stages):
            m.submodules[f"stage{number}"] = stage
        makers, last = [self._admitted(m), *(stage.result for stage in stages)], self._sent(m)
        room: list[list[Hdl]] = [[] for _ in makers]
        for (stream, number), depth in pipeline.timing.depths.items():
            maker = makers[stream]
            reader = stages[number].source(stream) if number < len(stages) else last
            name = f"queue{stream}_to_{f'stage{number}' if number < len(stages) else 'output'}"
            m.submodules[name] = queue = Queue(streams[stream].bits, queue_rows(depth))
            m.d.comb += [queue.push.eq(maker.push), queue.tail.eq(maker.pixel)]
            m.d.comb += [reader.valid.eq(queue.valid), reader.pixel.eq(queue.head)]
            m.d.comb += queue.pop.eq(reader.pop)
            room[stream].append(has_room(m, depth, maker.reserves, reader.pop, name))
        m.d.comb += [
            own.has_room.eq(Cat(each).all()) for own, each in zip(makers, room, strict=True)
        ]
        return m

    def _admitted(self, m: Hdl) -> Hdl:
        """Return the input's stream, whose pixels are gathered from beats."""
        port, bus = self._pipeline.input, self.s_axis
        made, moves = giving(port.stream).create(path=("input",)), bus.tvalid & bus.tready
        beat, own = Counter(m, port.beats, moves, "beat_in"), shape_of(port.stream.bounds)
        pixel = wire(m, Cat(cast(x, own) for x in elements(bus.tdata, _element(port))), "taken")
        if port.beats > 1:
            earlier = Signal(port.stream.bits - len(pixel), name="gathered", reset_less=True)
            with m.If(moves):
                m.d.sync += earlier.eq(Cat(earlier[len(pixel) :], pixel))
            pixel = Cat(earlier, pixel)
        is_time = self._pace(m, moves & beat.is_first) if self._pipeline.is_paced else C(1)
        m.d.comb += [
            bus.tready.eq(made.has_room & (is_time | ~beat.is_first)),
            made.reserves.eq(moves & beat.is_last),
            made.push.eq(made.reserves),
            made.pixel.eq(pixel),
        ]
        return made

    def _pace(self, m: Hdl, begins: Hdl) -> Hdl:
        """Return whether another pixel may begin. A sample's are spread over the interval."""
        pixels, interval = self._pipeline.input.stream.pixels, self._pipeline.timing.interval
        # It is how far the input is ahead of its pace, less 1, so that its sign is the answer.
        ahead = Signal(range(-pixels - 1, interval), init=-1, name="ahead")
        with m.If(begins | ~ahead[-1]):
            m.d.sync += ahead.eq(ahead + Mux(begins, interval - pixels, -pixels))
        return ahead[-1]

    def _sent(self, m: Hdl) -> Hdl:
        """Return the reader of the last stream, whose pixels are cut into beats."""
        port, bus = self._pipeline.output, self.m_axis
        taken, moves = taking(port.stream).create(path=("output",)), bus.tvalid & bus.tready
        beat, own = Counter(m, port.beats, moves, "beat_out"), shape_of(port.stream.bounds)
        pixel = Counter(m, port.stream.pixels, taken.pop, "pixel_out")
        chosen = wire(m, select(taken.pixel, beat.value, port.elements * own.width), "sent")
        m.d.comb += [
            bus.tvalid.eq(taken.valid),
            bus.tdata.eq(Cat(cast(x, _element(port)) for x in elements(chosen, own))),
            bus.tlast.eq(beat.is_last & pixel.is_last),
            taken.pop.eq(moves & beat.is_last),
        ]
        return taken


def has_room(m: Hdl, depth: int, reserves: Hdl, frees: Hdl, name: str) -> Hdl:
    """Return whether a queue has a place that nothing has reserved."""
    free = Signal(range(depth + 1), init=depth, name=f"{name}_free")
    any_free = Signal(init=1, name=f"{name}_has_room")
    with m.If(reserves ^ frees):
        m.d.sync += [free.eq(Mux(frees, free + 1, free - 1)), any_free.eq(frees | (free != 1))]
    return any_free
