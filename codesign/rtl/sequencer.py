"""Instruction queues, and the tokens that order the engines among themselves."""

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib.wiring import In, Out

from codesign.machine.hardware import Hardware
from codesign.machine.isa import TOKEN_BITS, header_layout
from codesign.rtl.parts import Queue, wire
from codesign.rtl.ports import Component, Hdl, struct


class Sequencer(Component):
    """Feeds one engine its instructions, in order.

    After `done` it shifts the next one in from its queue, a word a cycle. It pulses `start` two
    cycles after that is whole and every token that it waits for has been `granted`. The program
    never overfills the queue or a token counter. `boot` sets an instruction with no header.
    """

    def __init__(self, hardware: Hardware, engine: int) -> None:
        self._hardware, self._engine = hardware, engine
        instruction = struct(hardware.layouts[engine])
        super().__init__(
            {
                "push": In(1),
                "word": In(8 * hardware.bus.bytes),
                "boot": In(1),
                "boot_instruction": In(instruction),
                "granted": In(hardware.engines),
                "header": Out(struct(header_layout(hardware.engines))),
                "instruction": Out(instruction),
                "start": Out(1),
                "done": In(1),
            }
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        hardware, bits = self._hardware, len(self.word)
        words = hardware.words[self._engine]
        m.submodules.queue = queue = Queue(bits, hardware.queue_words(self._engine))
        held = Signal(words * bits, reset_less=True)
        count, running = Signal(range(words + 1)), Signal()
        m.d.comb += [
            queue.push.eq(self.push),
            queue.tail.eq(self.word),
            queue.pop.eq(queue.valid & (count != words)),
            Cat(self.header, self.instruction).eq(held),
        ]

        others = [other for other in range(hardware.engines) if other != self._engine]
        tokens = {other: Signal(TOKEN_BITS, name=f"tokens_from_{other}") for other in others}
        blocked = Cat(self.header.wait[other] & (tokens[other] == 0) for other in others).any()
        launch = wire(m, (count == words) & ~running & ~blocked, "launch")
        m.d.sync += [self.start.eq(launch), running.eq(launch | running & ~self.done)]
        for other, counter in tokens.items():
            m.d.sync += counter.eq(
                counter + self.granted[other] - (launch & self.header.wait[other])
            )

        with m.If(self.boot):
            booted = self.boot_instruction.as_value() << len(self.header.as_value())
            m.d.sync += [held.eq(booted), count.eq(words)]
        with m.Elif(queue.pop):
            m.d.sync += [held.eq(Cat(held[bits:], queue.head)), count.eq(count + 1)]
        with m.Elif(self.done):
            m.d.sync += count.eq(0)
        return m
