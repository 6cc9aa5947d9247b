"""A component's own netlist, cycle by cycle, as terms for the solver."""

import operator
from collections.abc import Callable, Iterable
from functools import reduce
from itertools import count, groupby
from typing import Any

import z3
from amaranth.hdl import Fragment, Value, _nir
from amaranth.hdl._ir import PortDirection, build_netlist
from amaranth.lib.wiring import Out

from codesign.rtl.ports import Hdl
from codesign.toolflow.proofs.bits import resized
from codesign.toolflow.proofs.obligation import Formula, Refuted

Times = Callable[[Formula, Formula], Formula]

_OPERATORS: dict[str, Any] = {
    "+": operator.add,
    "-": lambda a, b=None: -a if b is None else a - b,
    "~": operator.invert,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "b": lambda a: a != 0,
    "r|": lambda a: a != 0,
    "r&": lambda a: a == -1,
    "==": operator.eq,
    "!=": operator.ne,
    "m": lambda test, a, b: z3.If(test == 1, a, b),
    **{"u<": z3.ULT, "u>": z3.UGT, "u<=": z3.ULE, "u>=": z3.UGE},
    **{"s<": operator.lt, "s>": operator.gt, "s<=": operator.le, "s>=": operator.ge},
}
_SHIFTS = {"<<": operator.lshift, "u>>": z3.LShR, "s>>": operator.rshift}
_runs = count()


class Circuit:
    """`steady` inputs keep one value. `times` stands in for each multiplier."""

    def __init__(
        self, component: Hdl, steady: Iterable[Hdl] = (), times: Times = operator.mul
    ) -> None:
        ports, held = {}, {id(Value.cast(each)) for each in steady}
        for path, member, value in component.signature.flatten(component):
            flow = PortDirection.Output if member.flow == Out else PortDirection.Input
            ports["_".join(path)] = Value.cast(value), flow
        self.netlist, self.times = build_netlist(Fragment.get(component, None), ports), times
        self.steady = {name for name, (signal, _) in ports.items() if id(signal) in held}

    def named(self, name: str) -> list[Hdl]:
        """Its own signals of that name, in the order that they were made."""
        if not (found := [signal for signal in self.netlist.signals if signal.name == name]):
            raise Refuted(f"the gateware has no signal {name}")
        return sorted(found, key=lambda signal: signal.duid)

    def addresses(self) -> list[Hdl]:
        """Of its one memory: where it is written, and where it is read."""
        kinds, signals = (_nir.SyncWritePort, _nir.SyncReadPort), self.netlist.signals.items()
        ports = (cell for kind in kinds for cell in self.netlist.cells if isinstance(cell, kind))
        return [next(signal for signal, nets in signals if nets == port.addr) for port in ports]

    def anywhere(self) -> "Cycle":
        return Cycle(self, None, False)

    def after_reset(self) -> "Cycle":
        """Registers that have no reset still hold anything."""
        return Cycle(self, None, True).next()


class Cycle:
    def __init__(self, circuit: Circuit, before: "Cycle | None", resets: bool) -> None:
        self._circuit, self._before, self._resets = circuit, before, resets
        self._time: int = before._time + 1 if before else 0
        self._run: int = before._run if before else next(_runs)
        self._cells, self._known = circuit.netlist.cells, dict[int, Formula]()

    def next(self, cycles: int = 1) -> "Cycle":
        return Cycle(self._circuit, self, False).next(cycles - 1) if cycles else self

    def __getitem__(self, signal: Hdl) -> Formula:
        """A signal, a part of one, or the only one of a name."""
        if isinstance(signal, str):
            [signal] = self._circuit.named(signal)
        return self._value(self._nets(Value.cast(signal)))

    def holds(self, signal: Hdl) -> Formula:
        return self[signal] != 0

    def memory(self) -> Formula:
        """Its only one."""
        [cell] = (i for i, cell in enumerate(self._cells) if isinstance(cell, _nir.Memory))
        return self._cell(cell)

    def _nets(self, value: Hdl) -> Any:
        if hasattr(value, "operands"):  # only a change of sign
            return self._nets(value.operands[0])
        if hasattr(value, "stop"):
            return self._nets(value.value)[value.start : value.stop]
        return list(self._circuit.netlist.signals[value])

    def _value(self, nets: Any) -> Formula:
        parts = []
        for _, run in groupby(enumerate(nets), lambda pair: (pair[1].is_const, pair[1] - pair[0])):
            first, *rest = (net for _, net in run)
            if first.is_const:
                parts += [z3.BitVecVal(int(net), 1) for net in (first, *rest)]
            else:
                whole, top = self._cell(first.cell), first.bit + len(rest)
                entire = (first.bit, top + 1) == (0, whole.size())
                parts.append(whole if entire else z3.Extract(top, first.bit, whole))
        if len(parts) > 1:
            return z3.Concat(*parts[::-1])
        return parts[0] if parts else z3.BitVecVal(0, 1)

    def _cell(self, number: int) -> Formula:
        if number not in self._known:
            term = self._state(number) if _is_state(self._cells[number]) else self._logic(number)
            self._known[number] = z3.If(term, z3.BitVecVal(1, 1), 0) if z3.is_bool(term) else term
        return self._known[number]

    def _state(self, number: int) -> Formula:
        cell, before, name = self._cells[number], self._before, f"state{self._run}.{number}"
        if isinstance(cell, _nir.FlipFlop):
            return before._value(cell.data) if before else z3.BitVec(name, len(cell.data))
        ram = number if isinstance(cell, _nir.Memory) else cell.memory
        writes = [c for c in self._cells if isinstance(c, _nir.SyncWritePort) and c.memory == ram]
        if before is None:
            word = z3.BitVecSort(cell.width)
            address = z3.BitVecSort(len(writes[0].addr))
            return z3.Array(name, address, word) if number == ram else z3.Const(name, word)
        words, value = before._cell(ram), before._value
        if number == ram:
            for port in writes:
                at, mask = value(port.addr), value(port.en)
                words = z3.Store(words, at, value(port.data) & mask | words[at] & ~mask)
            return words
        at = value(cell.addr)
        clash = z3.Or(*(z3.And(value(port.en) != 0, value(port.addr) == at) for port in writes))
        read = z3.If(clash, z3.FreshConst(z3.BitVecSort(cell.width)), words[at])
        return z3.If(value([cell.en]) == 1, read, before._cell(number))

    def _logic(self, number: int) -> Formula:
        cell, value = self._cells[number], self._value
        if isinstance(cell, _nir.Top):
            ports = sorted(cell.ports_i.items(), key=lambda port: -port[1][0])
            inputs = (self._input(name, bits) for name, (_, bits) in ports if bits)
            return z3.Concat(*inputs, z3.BitVecVal(0, 2))
        if isinstance(cell, _nir.Operator):
            if cell.operator == "r&" and not cell.inputs[0]:  # no bits are elsewhere one bit of 0
                return z3.BoolVal(True)
            return self._operation(cell.operator, *map(value, cell.inputs))
        if isinstance(cell, _nir.Matches):
            whole = value(cell.value)
            masks = (int("0" + p.replace("0", "1").replace("-", "0"), 2) for p in cell.patterns)
            wanted = (int("0" + p.replace("-", "0"), 2) for p in cell.patterns)
            return z3.Or(*(whole & mask == bits for mask, bits in zip(masks, wanted, strict=True)))
        if isinstance(cell, _nir.PriorityMatch):
            tests = value(cell.inputs)
            return z3.If(value([cell.en]) == 1, tests & -tests, 0)
        if isinstance(cell, _nir.AssignmentList):
            return reduce(self._assigned, cell.assignments, value(cell.default))
        raise Refuted(f"the prover knows no meaning for a {type(cell).__name__}")

    def _input(self, name: str, bits: int) -> Formula:
        if name == "rst":
            return z3.BitVecVal(int(self._resets), 1)
        return z3.BitVec(name if name in self._circuit.steady else f"{name}@{self._time}", bits)

    def _operation(self, symbol: str, *terms: Formula) -> Formula:
        if symbol not in _SHIFTS:
            return (self._circuit.times if symbol == "*" else _OPERATORS[symbol])(*terms)
        (a, b), bits = terms, max(term.size() for term in terms)
        wide = resized(a, bits, signed=symbol == "s>>"), resized(b, bits, signed=False)
        return resized(_SHIFTS[symbol](*wide), a.size())

    def _assigned(self, whole: Formula, change: Any) -> Formula:
        bits, first, end = whole.size(), change.start, change.start + len(change.value)
        parts = [z3.Extract(bits - 1, end, whole)] if end < bits else []
        parts += [self._value(change.value)] + ([z3.Extract(first - 1, 0, whole)] if first else [])
        new = resized(z3.Concat(*parts), bits) if len(parts) > 1 else resized(parts[0], bits)
        return z3.If(self._value([change.cond]) == 1, new, whole)


def _is_state(cell: Any) -> bool:
    return isinstance(cell, _nir.FlipFlop | _nir.Memory | _nir.SyncReadPort)
