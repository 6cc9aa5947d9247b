"""A part of a graph as one operation, which is how a mapping holds a layer pipeline."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import located
from codesign.base.files import digest
from codesign.base.table import Table
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.base import Kernel, require
from codesign.ir.kernels.fused import inner_kernel

T = TypeVar("T")


class Node(NamedTuple):
    """`operands` count the network's own operands first, and then each node's result."""

    name: str
    kernel: Kernel
    operands: tuple[int, ...]


@dataclass(frozen=True)
class Network(Kernel):
    """Kernels that have one result each, in running order. The last one's is the network's."""

    NAME = "cd:network"
    OPERANDS = ("operands",)
    VARIADIC = True

    nodes: tuple[Node, ...]

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> Self:
        nodes = []
        for data in Table(params, f"{cls.NAME} params", ["nodes"]).items("nodes"):
            node = Table(data, f"{cls.NAME} node", ["name", "kernel", "params", "operands"])
            if not all(type(each) is int for each in node.items("operands")):
                raise node.wrong("operands", "a list of whole numbers")
            nodes.append(Node(node.text("name"), inner_kernel(node), tuple(node.items("operands"))))
        return cls(tuple(nodes))

    def params(self) -> dict[str, Any]:
        return {
            "nodes": [
                {"name": name, "kernel": own.NAME, "params": own.params(), "operands": list(reads)}
                for name, own, reads in self.nodes
            ]
        }

    def values(self, operands: Sequence[T], apply: Callable[[Node, list[T]], T]) -> list[T]:
        """Return the operands, and after them what `apply` makes of each node and its operands."""
        values = list(operands)
        for node in self.nodes:
            values.append(apply(node, [values[each] for each in node.operands]))
        return values

    def infer(self, *operands: Spec) -> list[Spec]:
        return [specs_in(self, operands)[-1]]

    def evaluate(self, *operands: Array) -> list[Array]:
        return self.values(operands, lambda node, own: node.kernel.evaluate(*own)[0])[-1:]

    def macs(self, *operands: Spec) -> int:
        specs = specs_in(self, operands)
        return sum(n.kernel.macs(*map(specs.__getitem__, n.operands)) for n in self.nodes)


@lru_cache(maxsize=2**6)
def specs_in(network: Network, operands: tuple[Spec, ...]) -> list[Spec]:
    """Return the specs of a network's operands, and of each node's result."""
    require(bool(network.nodes), "there must be a node")
    specs = list(operands)
    for name, kernel, reads in network.nodes:
        with located(name):
            is_ordered = all(0 <= each < len(specs) for each in reads)
            require(is_ordered, "it must read operands, or the results of earlier nodes")
            results = kernel.positional(len(reads)).infer(*map(specs.__getitem__, reads))
            require(len(results) == 1, "it must have one result")
        specs += results
    return specs


def contents_of(kernel: Kernel, specs: Sequence[Spec], constants: Iterable[Array]) -> str:
    """Return a digest of an operation with its constants, as hardware can have it built in."""
    values = (np.ascontiguousarray(each).tobytes() for each in constants)
    return digest(repr((kernel, tuple(specs))), *values)
