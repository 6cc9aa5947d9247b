"""A loom graph under construction. Each operation gets its results and its signature."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from codesign.base.arrays import Array
from codesign.ir import loom
from codesign.ir.dtypes import Spec
from codesign.ir.geometry import Projection, Range
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.layout import Reshape
from codesign.ir.loom import LoomGraph, Node, Operation, Selection, Tensor
from codesign.ir.workload import Workload


class Draft:
    """Tensors are known by their ids. Operations will run in the order that they are added."""

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.specs: dict[str, Spec] = {}
        self.data: dict[str, Array] = {}
        self.ports: dict[str, list[str]] = {"input": [], "output": []}
        self._results: set[str] = set()

    def input(self, name: str, spec: Spec) -> str:
        return self._tag_port(self._tensor(spec, name), "input", name)

    def constant(self, array: Array, label: str = "", key: str | None = None) -> str:
        key = key or f"c{len(self.data)}"
        self.data[key] = array
        tags = {loom.CONSTANT: {"file": "", "key": key}}
        return self._tensor(Spec(array.shape, array.dtype.name), label, tags)

    def output(self, name: str, tensor: str) -> None:
        if tensor not in self._results or loom.PORT in self.nodes[tensor].tags:
            [tensor] = self.apply(Reshape(self.specs[tensor].shape), [tensor])
        self._tag_port(tensor, "output", name)

    def apply(
        self,
        kernel: Kernel,
        operands: Sequence[str],
        label: str = "",
        tags: Mapping[str, Any] | None = None,
    ) -> list[str]:
        specs = [self.specs[operand] for operand in operands]
        results = [self._tensor(spec, label) for spec in kernel.infer(*specs)]
        self._results.update(results)
        reads = [self._whole(operand) for operand in operands]
        tags = dict(tags or {})
        if projections := kernel.projections(*specs):
            tags |= _signature_tags(kernel, projections, self.specs[results[0]].shape)
        operation = Operation(
            id=self._next_id(),
            label=label,
            tags=tags,
            kernel=kernel.NAME,
            params=kernel.params(),
            inputs={name: tuple(group) for name, group in _named(kernel, reads).items()},
            outputs={"result": tuple(map(self._whole, results))},
        )
        self.nodes[operation.id] = operation
        return results

    def shaped(self, tensor: str, shape: tuple[int, ...]) -> str:
        """The tensor in that shape, reshaped only if it has another."""
        if self.specs[tensor].shape == shape:
            return tensor
        return self.apply(Reshape(shape), [tensor], self.nodes[tensor].label)[0]

    def finish(self, name: str) -> Workload:
        return Workload(name, LoomGraph(loom.numbered_id(0), dict(self.nodes)), dict(self.data))

    def _next_id(self) -> str:
        return loom.numbered_id(len(self.nodes) + 1)

    def _whole(self, tensor: str) -> Selection:
        return Selection(tensor, Range.of(self.specs[tensor].shape))

    def _tensor(self, spec: Spec, label: str, tags: Mapping[str, Any] | None = None) -> str:
        key = self._next_id()
        box = Range.of(spec.shape)
        self.nodes[key] = Tensor(id=key, label=label, tags=tags or {}, dtype=spec.dtype, range=box)
        self.specs[key] = spec
        return key

    def _tag_port(self, tensor: str, direction: str, name: str) -> str:
        port = {"direction": direction, "name": name, "position": len(self.ports[direction])}
        self.ports[direction].append(name)
        node = self.nodes[tensor]
        self.nodes[tensor] = replace(node, tags={**node.tags, loom.PORT: port})
        return tensor


def _named(kernel: Kernel, values: list[Any]) -> dict[str, list[Any]]:
    if kernel.VARIADIC:
        return {kernel.OPERANDS[0]: values}
    return {name: [value] for name, value in zip(kernel.OPERANDS, values, strict=True)}


def _signature_tags(
    kernel: Kernel, projections: list[Projection], shape: tuple[int, ...]
) -> dict[str, Any]:
    identity = Projection.following(range(len(shape)), shape, len(shape))
    signature = {
        "inputs": _named(kernel, [projection.to_json() for projection in projections]),
        "outputs": {"result": [identity.to_json()]},
    }
    return {loom.SIGNATURE: signature, loom.INDEX: Range.of(shape).to_json()}
