"""A graph's inputs and outputs, by name."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from codesign.ir import loom
from codesign.ir.kernels.registry import EXPORT, IMPORT
from codesign.ir.loom import LoomGraph, Operation, Selection, Tensor


class _Port(NamedTuple):
    tensor: Tensor
    selection: Selection
    label: str = ""  # of the operation that imports or exports it


def is_port(operation: Operation) -> bool:
    return not {IMPORT: operation.inputs, EXPORT: operation.outputs}.get(operation.kernel, True)


def find_ports(graph: LoomGraph) -> tuple[dict[str, Selection], dict[str, Selection]]:
    """Inputs are imported, or have no writer. Outputs are exported or have a Port tag; without any
    of those, they are the results that nothing reads."""
    tensors, operations = graph.tensors.values(), graph.operations.values()
    read = {s.tensor for op in operations for s in op.reads()}
    written = {s.tensor for op in operations for s in op.writes()}
    computed = {s.tensor for op in operations if not is_port(op) for s in op.writes()}

    def marked(kernel: str) -> list[_Port]:
        chosen = (op for op in operations if op.kernel == kernel and is_port(op))
        return [
            _Port(graph.tensors[each.tensor], each, op.label)
            for op in chosen
            for each in op.reads() + op.writes()
        ]

    def whole(chosen: Iterable[Tensor]) -> list[_Port]:
        return [_Port(tensor, Selection(tensor.id, tensor.range)) for tensor in chosen]

    inputs = whole(t for t in tensors if t.id not in written) + marked(IMPORT)
    tagged = (t for t in tensors if _tag(t).get("direction") == "output")
    outputs = whole(tagged) + marked(EXPORT)
    outputs = outputs or whole(t for t in tensors if t.id in computed and t.id not in read)
    return _by_name(p for p in inputs if loom.CONSTANT not in p.tensor.tags), _by_name(outputs)


def _by_name(ports: Iterable[_Port]) -> dict[str, Selection]:
    named: dict[str, Selection] = {}
    seen = set()
    for tensor, selection, label in sorted(ports, key=lambda p: _tag(p.tensor).get("position", 0)):
        own = _tag(tensor).get("name", tensor.label)
        own = "" if label and selection.range != tensor.range else own
        if selection not in seen:
            names = own, label, tensor.id, f"{tensor.id} {selection.range}"
            named[next(name for name in names if name and name not in named)] = selection
        seen.add(selection)
    return named


def _tag(tensor: Tensor) -> Any:
    return tensor.tags.get(loom.PORT, {})
