"""Loom graphs under construction. Each operation gets its results and its signature."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.ir import loom
from codesign.ir.dtypes import MAX_ELEMENTS, MAX_RANK, Spec
from codesign.ir.geometry import Range
from codesign.ir.kernels.base import Kernel, require
from codesign.ir.kernels.coding import Decode
from codesign.ir.kernels.layout import Reshape, Transpose
from codesign.ir.loom import LoomGraph, Node, Operation, Selection, Tensor
from codesign.ir.schemas import MAX_NODES
from codesign.ir.signing import signature_tags
from codesign.ir.sparse.tags import default_data, format_tags
from codesign.ir.sparse.tensor import SparseSpec
from codesign.ir.workload import Workload

SMALL = 2**20  # elements, or multiply-accumulates
_ALLOWANCE = 2**26  # elements in all, beyond a few times those of the constants that it is given


class Made(NamedTuple):
    kernel: Kernel
    operands: tuple[str, ...]


class Draft:
    """Tensors are known by their ids. Operations will run in the order that they are added."""

    def __init__(self, parent: Workload | None = None) -> None:
        self.parent = parent
        self.label = ""  # of the operations that `op` adds
        self.made: dict[str, Made] = {}
        self.nodes: dict[str, Node] = {}
        self.specs: dict[str, Spec] = {}
        self.data: dict[str, Array] = {}
        self.ports: dict[str, set[str]] = {"input": set(), "output": set()}

    def input(self, name: str, spec: Spec, default: Any = None) -> str:
        key, tags = f"input{len(self.ports['input'])}", {}
        if default is not None:
            self.data |= default_data(key, default)
            tags = {loom.DEFAULT: {"file": "", "key": key}}
        return self._tag_port(self._tensor(spec, name, tags), "input", name)

    def input_of(self, workload: Workload, name: str) -> str:
        """Add an input like that workload's. Any default of it stays in that workload's data."""
        tensor = workload.graph.tensors[workload.input_ids[name]]
        tags = {uri: tag for uri, tag in tensor.tags.items() if uri == loom.DEFAULT}
        return self._tag_port(self._tensor(workload.spec(tensor.id), name, tags), "input", name)

    def constant(self, array: Array, label: str = "", key: str | None = None) -> str:
        key = key or f"c{len(self.data)}"
        self.data[key] = array
        tags = {loom.CONSTANT: {"file": "", "key": key}}
        return self._tensor(Spec(array.shape, array.dtype.name), label, tags)

    def inherit(self, key: str, label: str = "") -> str:
        """Add the constant that the parent supplies under `key`, and return its id."""
        spec = self.parent.supplied_spec(key) if self.parent else None
        assert spec is not None
        return self._tensor(spec, label, {loom.CONSTANT: {"file": "", "key": key}})

    def output(self, name: str, tensor: str) -> None:
        if tensor not in self.made or self.is_port(tensor):
            [tensor] = self.apply(Reshape(self.specs[tensor].shape), [tensor])
        self._tag_port(tensor, "output", name)

    def apply(self, kernel: Kernel, operands: Sequence[str], label: str = "") -> list[str]:
        specs = [self.specs[operand] for operand in operands]
        results = [self._tensor(spec, label) for spec in kernel.infer(*specs)]
        self.made |= dict.fromkeys(results, Made(kernel, tuple(operands)))
        reads, writes = list(map(self._whole, operands)), list(map(self._whole, results))
        operation = Operation(
            id=self._next_id(),
            label=label,
            tags=signature_tags(kernel, specs, reads, writes),
            kernel=kernel.NAME,
            params=kernel.params(),
            inputs=kernel.named_inputs(reads),
            outputs=kernel.named_outputs(writes),
        )
        self.nodes[operation.id] = operation
        return results

    def op(self, kernel: Kernel, *operands: str) -> str:
        """Add an operation with the current `label`, and return its one result."""
        return self.apply(kernel, operands, self.label)[0]

    def is_port(self, tensor: str) -> bool:
        return loom.PORT in self.nodes[tensor].tags

    def shaped(self, tensor: str, shape: tuple[int, ...]) -> str:
        """Return the tensor in that shape. It is reshaped only if it has another."""
        if self.specs[tensor].shape == shape:
            return tensor
        return self.apply(Reshape(shape), [tensor], self.nodes[tensor].label)[0]

    def finish(self, name: str) -> Workload:
        graph = LoomGraph(loom.numbered_id(0), dict(self.nodes))
        return Workload(name, graph, dict(self.data), self.parent)

    def finish_pruned(self, name: str, kept: Iterable[str] = ()) -> Workload:
        """Return the workload, without what neither an output nor a `kept` tensor needs."""
        needed = {*kept, *(key for key, node in self.nodes.items() if loom.PORT in node.tags)}
        for node in reversed(self.nodes.values()):
            if isinstance(node, Operation) and any(s.tensor in needed for s in node.writes()):
                needed |= {node.id, *(s.tensor for s in node.reads() + node.writes())}
        nodes = {key: node for key, node in self.nodes.items() if key in needed}
        keys = {
            n.tags[uri]["key"] for n in nodes.values() for uri in loom.DATA_TAGS & n.tags.keys()
        }
        data = {k: array for k, array in self.data.items() if {k, k.rpartition(".")[0]} & keys}
        return Workload(name, LoomGraph(loom.numbered_id(0), nodes), data, self.parent)

    def _next_id(self) -> str:
        return loom.numbered_id(len(self.nodes) + 1)

    def _whole(self, tensor: str) -> Selection:
        return Selection(tensor, Range.of(self.specs[tensor].shape))

    def _tensor(self, spec: Spec, label: str, tags: Mapping[str, Any] | None = None) -> str:
        check_limits(spec)
        key = self._next_id()
        require(len(self.nodes) < MAX_NODES, f"the graph is over the limit of {MAX_NODES:,} nodes")
        box, tags = Range.of(spec.shape), {**(tags or {}), **format_tags(spec)}
        self.nodes[key] = Tensor(id=key, label=label, tags=tags, dtype=spec.dtype, range=box)
        self.specs[key] = spec
        return key

    def _tag_port(self, tensor: str, direction: str, name: str) -> str:
        port = {"direction": direction, "name": name, "position": len(self.ports[direction])}
        self.ports[direction].add(name)
        node = self.nodes[tensor]
        self.nodes[tensor] = replace(node, tags={**node.tags, loom.PORT: port})
        return tensor


def check_limits(spec: Spec) -> None:
    require(len(spec.shape) <= MAX_RANK, f"{len(spec.shape)} axes is over the limit of {MAX_RANK}")
    if spec.size > MAX_ELEMENTS and not isinstance(spec, SparseSpec):
        raise InputError(f"{spec} is over the limit of 2**40 elements")


class FoldingDraft(Draft):
    """A draft that works out small operations on stored constants at once.

    What is larger stays an operation, whose result is made when it is needed. So does a `Decode`,
    since the integers behind it are wanted.
    """

    def __init__(self, parent: Workload | None = None) -> None:
        super().__init__(parent)
        self.known: dict[str, Array] = {}
        self.fixed: set[str] = set()
        self._allowance = _ALLOWANCE

    def constant(self, array: Array, label: str = "", key: str | None = None) -> str:
        self._allowance += 4 * array.size
        return self._store(array, label, key)

    def _store(self, array: Array, label: str, key: str | None = None) -> str:
        tensor = super().constant(array, label, key)
        self.known[tensor] = array
        self.fixed.add(tensor)
        return tensor

    def inherit(self, key: str, label: str = "") -> str:
        self.fixed.add(tensor := super().inherit(key, label))
        return tensor

    def number(self, value: float, dtype: str = "float32") -> str:
        return self.constant(np.array(value, dtype))

    def apply(self, kernel: Kernel, operands: Sequence[str], label: str = "") -> list[str]:
        if self._folds(kernel, operands):
            with np.errstate(all="ignore"):
                results = kernel.evaluate(*(self.known[operand] for operand in operands))
            return [self._store(np.asarray(result), label) for result in results]
        made = super().apply(kernel, operands, label)
        if self.fixed.issuperset(operands):
            self.fixed.update(made)
        return made

    def _folds(self, kernel: Kernel, operands: Sequence[str]) -> bool:
        if not operands or any(operand not in self.known for operand in operands):
            return False
        specs = [self.specs[operand] for operand in operands]
        result = kernel.infer(*specs)[0]
        check_limits(result)
        work = max(result.size, kernel.macs(*specs), kernel.elements(*specs))
        cheap = work <= SMALL or isinstance(kernel, Reshape | Transpose)
        if not cheap or work > self._allowance or isinstance(kernel, Decode):
            return False
        self._allowance -= work
        return True

    def output(self, name: str, tensor: str) -> None:
        if tensor in self.fixed or tensor not in self.made or self.is_port(tensor):
            [tensor] = super().apply(Reshape(self.specs[tensor].shape), [tensor])
        super().output(name, tensor)
