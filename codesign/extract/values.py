"""The e-graph's value classes as a graph of choices, in an order that depends only on content."""

from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from codesign.base.files import digest
from codesign.extract.terms import KernelClass, Kernels
from codesign.ir.kernels.base import Kernel
from codesign.rewrites.saturate import ClassId, EGraph, ENode
from codesign.rewrites.source import Origin


class Option(NamedTuple):
    """One way to compute a value.

    Each operand is a tuple of values: several where a merge puts constants side by side, with
    the `widths` that they and the results have. With no `call`, it is the `part`, by first column,
    of a merged product, or else a tensor that the workload is given.
    """

    call: KernelClass | None
    operands: tuple[tuple["Value", ...], ...] = ()
    widths: tuple[int, ...] = ()
    part: int | None = None

    @property
    def children(self) -> list["Value"]:
        return [value for operand in self.operands for value in operand]

    @property
    def key(self) -> str:
        call = self.call.key if self.call else ""
        return digest(call, repr((self.widths, self.part)), *(child.key for child in self.children))


@dataclass(eq=False)
class Value:
    key: str
    origin: Origin | None  # None for a value that only a rewrite has
    fixed: bool
    options: list[Option] = field(default_factory=list)

    @property
    def given(self) -> bool:
        return self.origin is not None and self.origin.kernel is None


class ValueGraph:
    """`order` has every value that an output may need, each after all that it may need."""

    def __init__(self, egraph: EGraph) -> None:
        self.source = source = egraph.source
        self.kernels = Kernels(egraph)
        self._egraph = egraph
        self._opaque = cache(KernelClass)
        self._values: dict[ClassId, Value] = {}
        classes = {
            number: eclass
            for eclass in egraph.classes
            if eclass.sort == "Value"
            for (number,) in egraph.nodes(eclass, "Tensor")
        }
        self._numbered: list[Value] = []
        for number, origin in enumerate(source.origins):
            value = Value(f"{number:09}", origin, origin.fixed)
            if number in classes:  # tensors that are computed alike have become one class
                value = self._values.setdefault(classes[number], value)
            self._numbered.append(value)
        for value in dict.fromkeys(self._numbered):
            value.options = self._original_options(value)
        for eclass, value in list(self._values.items()):
            value.options = value.options or self._options(eclass)
        self.outputs = {
            name: self._numbered[source.numbers[tensor]]
            for name, tensor in source.workload.output_ids.items()
        }
        self.order = _postorder(list(self.outputs.values()))

    def _original_options(self, value: Value) -> list[Option]:
        origin = value.origin
        assert origin is not None
        if origin.rewritable:
            return []
        kernel: Kernel | None = origin.kernel
        operands = tuple((self._numbered[number],) for number in origin.operands)
        return [Option(self._opaque(kernel, origin.specs) if kernel else None, operands)]

    def _value(self, eclass: ClassId) -> Value:
        if eclass not in self._values:
            options = self._options(eclass)
            fixed = all(child.fixed for child in options[0].children)
            self._values[eclass] = Value(options[0].key, None, fixed, options)
        return self._values[eclass]

    def _options(self, eclass: ClassId) -> list[Option]:
        options = [self._option(n) for n in self._egraph.classes[eclass] if n.op != "Tensor"]
        return sorted(options, key=lambda option: option.key)

    def _option(self, node: ENode) -> Option:
        if node.op == "Part":
            return Option(None, ((self._value(node.args[2]),),), part=node.args[0])
        kernel, operands = node.args
        return Option(self.kernels.read(kernel), *self._operands(operands))

    def _operands(self, eclass: ClassId) -> tuple[tuple[tuple[Value, ...], ...], tuple[int, ...]]:
        [(op, args)] = self._egraph.classes[eclass]
        if op == "Join":
            return self._operands(args[0])[0] + self._operands(args[1])[0], ()
        if op == "Beside":
            (left, widths), (right, _) = self._operands(args[0]), self._operands(args[2])
            beside = (a + b for a, b in zip(left[1:], right[1:], strict=True))
            return (left[0], *beside), (*(widths or (args[1],)), args[3])
        return tuple((self._value(value),) for value in args), ()


def _postorder(roots: list[Value]) -> list[Value]:
    """Depth first, so that one branch is finished before the next and few values are live."""
    order: dict[Value, None] = {}
    entered: set[Value] = set()
    stack = roots[::-1]
    while stack:
        value = stack[-1]
        if value in entered:
            order.setdefault(stack.pop())
            continue
        entered.add(value)
        children = {child for option in value.options for child in option.children} - entered
        # The workload's own tensors go first, in its order; what rewrites made of them follows.
        stack += sorted(children, key=lambda c: (c.origin is None, c.key), reverse=True)
    return list(order)
