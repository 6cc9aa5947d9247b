"""Instruction queues, and the tokens that order the engines among themselves."""

from collections.abc import Mapping

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib.wiring import In, Out

from codesign.hardware.accelerator import Hardware
from codesign.hardware.isa import LOAD, TOKEN_BITS, header_layout, opcode
from codesign.rtl.parts import Queue, at_most, delay, wire
from codesign.rtl.ports import Component, Hdl, struct
from codesign.rtl.summary import Summary


class Sequencer(Component):
    """Feeds one engine its instructions, in order.

    After `done` it shifts the next one in from its queue, a word a cycle. It pulses `start` two
    cycles after that is whole and every token that it waits for has been `granted`. The program
    never overfills the queue or a token counter. `illegal` rises no later than the `start` of an
    instruction that means nothing. The loader's also takes one with no header, on `boot`.
    """

    def __init__(self, hardware: Hardware, engine: int) -> None:
        self._hardware, self._engine = hardware, engine
        instruction = struct(hardware.layouts[engine])
        super().__init__(
            {
                "push": In(1),
                "word": In(8 * hardware.bus.bytes),
                "granted": In(hardware.engines),
                "header": Out(struct(header_layout(hardware.engines))),
                "instruction": Out(instruction),
                "start": Out(1),
                "running": Out(1),
                "done": In(1),
                "illegal": Out(1),
                **({"boot": In(1), "boot_instruction": In(instruction)} if engine == LOAD else {}),
            }
        )

    def summary(self) -> Summary:
        return Summary(
            "A sequencer, which queues one engine's instructions and starts each once it "
            "has its tokens.",
            "start follows a whole instruction and its last token by 2 cycles.",
            {"engine": self._engine},
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        hardware, bits = self._hardware, len(self.word)
        words = hardware.words[self._engine]
        m.submodules.queue = queue = Queue(bits, hardware.queue_words(self._engine))
        held = Signal(words * bits, reset_less=True)
        count = Signal(range(max(words, 2)))
        whole = Signal()
        m.d.comb += [
            queue.push.eq(self.push),
            queue.tail.eq(self.word),
            queue.pop.eq(queue.valid & ~whole),
            Cat(self.header, self.instruction).eq(held),
        ]

        others = (other for other in range(hardware.engines) if other != self._engine)
        blocked = Cat(self.header.wait[other] & ~self._has_token(m, other) for other in others)
        launch = wire(m, whole & ~self.running & ~blocked.any(), "launch")
        meant = _within(self.instruction, hardware.legal(self._engine))
        m.d.sync += [
            self.start.eq(launch),
            self.running.eq(launch | self.running & ~self.done),
            self.illegal.eq(whole & ~(meant & (self.header.opcode == opcode(self._engine)))),
        ]

        with m.If(queue.pop):
            m.d.sync += [held.eq(Cat(held[bits:], queue.head)), count.eq(count + 1)]
            m.d.sync += whole.eq(count == words - 1)
        with m.If(self.done):
            m.d.sync += [count.eq(0), whole.eq(0)]
        if self._engine == LOAD:
            with m.If(self.boot):
                booted = self.boot_instruction.as_value() << len(self.header.as_value())
                m.d.sync += [held.eq(booted | opcode(LOAD)), whole.eq(1)]
        return m

    def _has_token(self, m: Hdl, other: int) -> Hdl:
        """Return whether it has a token from that engine.

        The counter runs a cycle late, which keeps its adder off the path between engines.
        """
        given = delay(m, self.granted[other], name="given", reset=True)
        taken = self.start & self.header.wait[other]
        tokens = Signal(TOKEN_BITS, name=f"tokens_from_{other}")
        with m.If(given ^ taken):
            m.d.sync += tokens.eq(tokens + Mux(given, 1, -1))
        return given | tokens.any()


def _within(instruction: Hdl, legal: Mapping[str, range]) -> Hdl:
    tests = []
    for name, values in legal.items():
        field = instruction[name]
        tests += [~at_most(field, values[0] - 1)] if values[0] else []
        tests += [at_most(field, values[-1])] if values.stop < 2 ** len(field) else []
    return Cat(tests).all()
