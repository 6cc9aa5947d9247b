"""Gateware that all parts of a pipeline use: counters, ROMs, and signals as they were earlier."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from amaranth.hdl import C, Cat, Mux, Shape, Signal
from amaranth.lib.memory import Memory

from codesign.atoms.dataflow.layer import Bounds
from codesign.base.arrays import Array
from codesign.hardware.fpga.part_counts import is_block_ram
from codesign.rtl.parts import delay, wire
from codesign.rtl.ports import Hdl


def shape_of(bounds: Bounds) -> Hdl:
    return Shape(bounds.bits, signed=bounds.low < 0)


def cast(value: Hdl, shape: Hdl) -> Hdl:
    """Return a value in another shape, extended or cut. That takes only wires."""
    extension = (value[-1] if value.shape().signed else C(0)).replicate(
        max(shape.width - len(value), 0)
    )
    bits = Cat(value, extension) if len(value) < shape.width else value[: shape.width]
    return bits.as_signed() if shape.signed else bits


def elements(word: Hdl, shape: Hdl) -> list[Hdl]:
    """Return the values that lie side by side in a word, lowest first."""
    parts = (word[first : first + shape.width] for first in range(0, len(word), shape.width))
    return [part.as_signed() if shape.signed else part for part in parts]


def register(m: Hdl, value: Hdl, bounds: Bounds, name: str) -> Hdl:
    """Return a value a cycle later, in just the bits that its bounds need."""
    return delay(m, cast(value, shape_of(bounds)), name=name)


class Counter:
    """Counts round from 0 to `count` - 1. With a count of 1 it takes no logic."""

    def __init__(self, m: Hdl, count: int, advances: Hdl, name: str) -> None:
        self.value, self.is_first, self.is_last = C(0), C(1), C(1)
        if count > 1:
            self.value, self.is_last = Signal(range(count), name=name), Signal(name=f"{name}_last")
            self.is_first = self.value == 0
            with m.If(advances):
                m.d.sync += self.value.eq(Mux(self.is_last, 0, self.value + 1))
                m.d.sync += self.is_last.eq(self.value == count - 2)


class History:
    """`history[n]` is a value as it was `n` cycles ago. All its readers share the registers."""

    def __init__(self, m: Hdl, value: Hdl, name: str, *, reset: bool = False) -> None:
        self._m, self._values, self._name, self._reset = m, [value], name, reset

    def __getitem__(self, cycles: int) -> Hdl:
        if isinstance(self._values[0], C):
            return self._values[0]
        while len(self._values) <= cycles:
            self._values.append(
                delay(self._m, self._values[-1], name=self._name, reset=self._reset)
            )
        return self._values[cycles]


def rom(
    m: Hdl,
    rows: Array,
    shape: Hdl,
    address: Callable[[int], Hdl],
    name: str,
    prepare: Callable[[list[Hdl]], Iterable[Hdl]] = list,
) -> Sequence[Hdl]:
    """Return the values of one of the `rows`, `ROM_LATENCY` cycles after its address.

    `address(n)` is that address `n` cycles later. `prepare` adds logic before the last register.
    """
    bits = (rows[..., None] >> np.arange(shape.width) & 1).reshape(len(rows), -1).astype(np.uint8)
    words = [int.from_bytes(row, "little") for row in np.packbits(bits, axis=1, bitorder="little")]
    is_block = is_block_ram(len(rows))
    style = {"rom_style": "block" if is_block else "logic"}
    m.submodules[name] = memory = Memory(
        shape=bits.shape[1], depth=len(rows), init=words, attrs=style
    )
    port = memory.read_port(domain="sync" if is_block else "comb")
    m.d.comb += port.addr.eq(address(0 if is_block else 1))
    values = prepare(elements(wire(m, port.data, f"{name}_row"), shape))
    return [delay(m, value, name=name) for value in values]
