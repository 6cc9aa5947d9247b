"""Small pieces that every block uses."""

from collections.abc import Iterable
from functools import reduce
from operator import or_

from amaranth.hdl import C, Cat, EnableInserter, Module, Mux, Signal, Value
from amaranth.lib import memory
from amaranth.lib.wiring import In, Out

from codesign.hardware.fpga.part_counts import is_block_ram
from codesign.rtl.ports import Component, Hdl
from codesign.rtl.summary import Part, Summary


def delay(m: Hdl, value: Hdl, cycles: int = 1, name: str = "held", *, reset: bool = False) -> Hdl:
    """Return `value`, so many cycles later.

    Only control needs a reset. Data without one packs into shift-register LUTs and DSP blocks.
    """
    for _ in range(cycles):
        later = Signal(value.shape(), name=name, reset_less=not reset)
        m.d.sync += later.eq(value)
        value = later
    return value


def wire(m: Hdl, value: Hdl, name: str) -> Hdl:
    """Return a signal for `value`, so that it is built once however often it is used."""
    named = Signal(value.shape(), name=name)
    m.d.comb += named.eq(value)
    return named


def one_of(choices: Iterable[tuple[Hdl, Hdl]]) -> Hdl:
    """Return the value whose condition holds, where at most one does."""
    choices = list(choices)
    if len(choices) == 1:
        return choices[0][1]
    return reduce(or_, (Mux(chosen, Value.cast(value), 0) for chosen, value in choices))


def added(m: Hdl, first: Hdl, second: Hdl, carry: Hdl, bits: int) -> Hdl:
    """Return the sum of two values and a carry, in so many bits, from one carry chain.

    It is written as a difference, since synthesis may swap the sides of a sum: the chain must be
    fed by `first`, or the logic of `second` takes LUTs of its own. The carry goes in through a bit
    below, which also keeps neighbouring adders from being merged into a tree of full adders.
    """
    first, second = ((each | C(0, bits))[:bits] for each in (first, second))
    difference = Cat(C(0, 1), first) - ~Cat(carry, second)
    return wire(m, difference[1 : bits + 1].as_signed(), "added")


def smaller(a: Hdl, b: Hdl) -> Hdl:
    return Mux(a < b, a, b)


def at_most(value: Hdl, limit: int) -> Hdl:
    """Return `value <= limit`, unsigned, with no carry chain through the bits above the limit's."""
    low = limit.bit_length()
    return ~value[low:].any() & (1 if limit == 2**low - 1 else value[:low] <= limit)


def first_lanes(count: Hdl, lanes: int) -> Hdl:
    """Return a mask of the lanes below `count`, by a shift: comparisons would take carry chains."""
    return ~(C(2**lanes - 1, lanes) << count)[:lanes]


def widen(value: Hdl, is_unsigned: Hdl) -> Hdl:
    """Return a byte as the signed number that it stands for."""
    return Cat(value, value[-1] & ~is_unsigned).as_signed()


def rotate(m: Hdl, value: Hdl, steps: Hdl, unit: int) -> Hdl:
    """Return `value` rotated right by `steps * unit` bits, or left if `unit` is negative.

    The order of the stages leaves synthesis least to keep when only the low bits are used after a
    right turn, or are set before a left one.
    """
    for power, chosen in sorted(enumerate(steps), key=lambda stage: -unit * stage[0]):
        value = wire(m, Mux(chosen, value.rotate_right(unit << power), value), "rotated")
    return value


def select(value: Hdl, index: Hdl, width: int) -> Hdl:
    """Return the word at `index`, by a tree of multiplexers. An index past the end gives any."""
    words = [value[start : start + width] for start in range(0, len(value), width)]
    for bit in index:
        pairs = (words[start : start + 2] for start in range(0, len(words), 2))
        words = [Mux(bit, *pair[::-1]) if len(pair) == 2 else pair[0] for pair in pairs]
    return words[0]


def widened_to(value: Hdl, bits: int) -> Hdl:
    return Cat(value, C(0, bits - len(value)))


def ram(width: int, depth: int) -> Hdl:
    """Return a synchronous memory. We choose its kind, so that the area model knows it.

    Reading a word while it is written gives any value, unless the port is transparent.
    """
    style = "block" if is_block_ram(depth) else "distributed"
    attributes = {"ram_style": style, "no_rw_check": 1}
    return memory.Memory(shape=width, depth=depth, init=[], attrs=attributes)


class Countdown:
    """What is `left` of `total`, taken `step` at a time. `last` is a register, so that loops can
    be chained on it. `total` must be steady from the cycle before a restart."""

    def __init__(self, m: Hdl, total: Hdl, name: str, step: int = 1) -> None:
        self._total, self._step = total, step
        self.left = Signal(len(total), name=f"{name}_left", reset_less=True)
        self.last = Signal(name=f"{name}_last", reset_less=True)
        self.first_is_last = delay(m, at_most(total, step), name=f"{name}_single")
        self.next_is_last = wire(m, at_most(self.left, 2 * step), f"{name}_next_last")

    def restart(self) -> list[Hdl]:
        return [self.left.eq(self._total), self.last.eq(self.first_is_last)]

    def advance(self) -> list[Hdl]:
        return [self.left.eq(self.left - self._step), self.last.eq(self.next_is_last)]

    def last_after(self, restarts: Hdl, advances: Hdl) -> Hdl:
        return Mux(restarts, self.first_is_last, Mux(advances, self.next_is_last, self.last))


class Queue(Component):
    """First in, first out. A push into an empty queue is `valid` two cycles later.

    `depth` is a power of two. Pushing when `full`, or popping when not `valid`, is undefined.
    """

    def __init__(self, shape: Hdl, depth: int) -> None:
        self._depth = depth
        inputs = {"push": In(1), "tail": In(shape), "pop": In(1)}
        flags = {"valid": Out(1), "full": Out(1), "empty": Out(1)}
        super().__init__(inputs | flags | {"head": Out(shape)})

    def summary(self) -> Summary:
        return Summary(
            "A first-in, first-out queue.",
            "a push into an empty queue is valid 2 cycles later.",
            {"bits": len(Value.cast(self.tail)), "depth": self._depth},
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        m.submodules.store = store = ram(len(Value.cast(self.tail)), self._depth)
        write, read = store.write_port(), store.read_port()
        written = write.addr
        fetched = read.addr
        stored = Signal()
        next_written, next_fetched = ((at + 1)[: len(at)] for at in (written, fetched))
        m.d.comb += [
            write.en.eq(self.push),
            write.data.eq(self.tail),
            read.en.eq(stored & (~self.valid | self.pop)),
            self.head.eq(read.data),
            self.empty.eq(~stored & ~self.valid),
        ]
        m.d.sync += [
            stored.eq(self.push | stored & ~(read.en & (next_fetched == written))),
            self.full.eq(~read.en & (self.full | self.push & (next_written == fetched))),
            self.valid.eq(read.en | self.valid & ~self.pop),
        ]
        with m.If(self.push):
            m.d.sync += written.eq(next_written)
        with m.If(read.en):
            m.d.sync += fetched.eq(next_fetched)
        return m


def paced(m: Hdl, enable: Hdl) -> Hdl:
    """Add and return a submodule whose registers change only while `enable` is high."""
    inner = Module()
    what = "the registers, which hold their values during a stall"
    m.submodules.paced = Part(what, EnableInserter(enable)(inner))
    return inner
