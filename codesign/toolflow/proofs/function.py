"""Gateware that is a function of some values, as formulas."""

from collections.abc import Callable

import z3
from amaranth.hdl import Module
from amaranth.lib.wiring import In, Out

from codesign.rtl.ports import Component, Hdl
from codesign.toolflow.proofs.circuit import Circuit, Cycle
from codesign.toolflow.proofs.obligation import Formula


class Function(Component):
    """A component around a function that adds logic to a module and returns one value."""

    def __init__(self, function: Callable[..., Hdl], bits: int, **inputs: Hdl) -> None:
        self._function, self._names = function, list(inputs)
        super().__init__({name: In(shape) for name, shape in inputs.items()} | {"y": Out(bits)})

    @property
    def inputs(self) -> list[Hdl]:
        return [getattr(self, name) for name in self._names]

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        m.d.comb += self.y.eq(self._function(m, *self.inputs))
        return m

    def after(self, cycles: int, *, steady: bool = False) -> tuple[list[Formula], Formula]:
        """Return its inputs in any one cycle, and its result so many cycles later."""
        now: Cycle = Circuit(self, self.inputs if steady else ()).anywhere()
        return [z3.simplify(now[each]) for each in self.inputs], now.next(cycles)[self.y]
