"""A pipeline's core as an engine, which streams one sample from one bank into another."""

from amaranth.hdl import Module, ResetInserter, Signal

from codesign.atoms.dataflow.core import Core, has_room
from codesign.atoms.dataflow.pipeline import FEED_DEPTH, Pipeline
from codesign.hardware import isa
from codesign.hardware.isa import Layout
from codesign.rtl.parts import Queue, delay
from codesign.rtl.ports import Engine, Hdl
from codesign.rtl.summary import Part, Summary


class DataflowEngine(Engine):
    """Both tensors lie at the start of their banks.

    Between samples it is held in reset, so each takes as long as the core's first does.
    """

    def __init__(self, pipeline: Pipeline, layout: Layout, ports: dict[str, Hdl]) -> None:
        self._pipeline = pipeline
        super().__init__(layout, ports)

    def summary(self) -> Summary:
        return Summary(
            "It streams one sample from the scratchpad through a layer pipeline, and writes "
            "the result back.",
            f"the pipeline's {self._pipeline.timing.latency} cycles, and those of the "
            "scratchpad's ports.",
            {"stages": len(self._pipeline.stages)},
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        is_idle = Signal(init=1)
        m.d.sync += is_idle.eq(~self.start & (is_idle | self.done))
        working = ResetInserter(is_idle)(self._working(is_idle))
        m.submodules.working = Part("the logic, which is held in reset between samples", working)
        return m

    def _working(self, is_idle: Hdl) -> Hdl:
        m, source, sink = Module(), self._pipeline.input, self._pipeline.output
        m.submodules.core = core = Core(self._pipeline)
        m.submodules.feed = feed = Queue(8 * source.bytes, FEED_DEPTH)
        read = self.activations
        write = self.results
        is_read = Signal()
        m.d.comb += [
            read.en.eq(~is_idle & ~is_read & has_room(m, FEED_DEPTH, read.en, feed.pop, "feed")),
            read.bank.eq(self.instruction.x_bank),
            feed.push.eq(delay(m, read.en, isa.READ_LATENCY, "arrives", reset=True)),
            feed.tail.eq(read.data),
            feed.pop.eq(feed.valid & core.s_axis.tready),
            core.s_axis.tvalid.eq(feed.valid),
            core.s_axis.tdata.eq(feed.head),
            core.m_axis.tready.eq(1),
            write.bank.eq(self.instruction.out_bank),
            write.mask.eq(-1),
            write.data.eq(delay(m, core.m_axis.tdata, name="result")),
        ]
        with m.If(read.en):
            m.d.sync += read.addr.eq(read.addr + source.bytes)
            m.d.sync += is_read.eq(read.addr == (source.sample_beats - 1) * source.bytes)
        with m.If(write.en):
            m.d.sync += write.addr.eq(write.addr + sink.bytes)
        m.d.sync += write.en.eq(core.m_axis.tvalid)
        m.d.sync += self.done.eq(core.m_axis.tvalid & core.m_axis.tlast)
        return m
