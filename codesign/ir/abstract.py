"""Graphs whose shapes are symbolic or left out: their checks, and their lowering to operations."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from codesign.base.errors import InputError
from codesign.ir import loom
from codesign.ir.checks.operations import bad_reference
from codesign.ir.dtypes import Spec
from codesign.ir.geometry import Range
from codesign.ir.issues import Context, Issue
from codesign.ir.kernels.base import require
from codesign.ir.kernels.registry import find_kernel
from codesign.ir.loom import LoomGraph, Node, Operation, Selection, Selections, Tensor
from codesign.ir.order import flows, running_order
from codesign.ir.signing import signature_tags
from codesign.ir.templates.syntax import Symbol, parse, symbols
from codesign.ir.templates.values import thawed, value_of

_FIRST_PROBE = 10_007


class MissingSize(InputError):
    """A symbol has been given no size, which is no fault of the graph's."""


def references(graph: LoomGraph) -> Iterator[Issue]:
    writers = defaultdict(list)
    for key, flow in flows(graph).items():
        place = Context.of(graph.nodes[key], ".body")
        for tensor in (*flow.reads, *flow.writes):
            issue = bad_reference(graph, tensor, place, loom.ABSTRACT_TENSOR, Tensor.TYPE)
            yield from filter(None, [issue])
        for tensor in flow.writes:
            writers[tensor].append(place)
    for tensor, places in writers.items():
        if len(places) > 1 and tensor in graph.nodes:
            yield Issue(f"{graph.nodes[tensor].name} is written twice", places)


def shapes_agree(graph: LoomGraph) -> Iterator[Issue]:
    """With a large prime of its own for each symbol, sizes agree only if they must."""
    primes = (
        n for n in range(_FIRST_PROBE, 2**31) if all(n % d for d in range(2, int(n**0.5) + 1))
    )
    probes: dict[str, str] = {}

    def probe(symbol: str) -> int:
        probes[str(prime := next(primes))] = symbol
        return prime

    for issue in Lowered(graph, probe).issues:
        named = re.sub(r"\d+", lambda size: probes.get(size[0], size[0]), issue.summary)
        yield Issue(named, issue.contexts)


class Lowered:
    """`graph` has operations with signatures, unless there are `issues`.

    `size_of` is asked once for each symbol, but for one that an operation's result settles.
    """

    def __init__(self, abstract: LoomGraph, size_of: Callable[[str], int]) -> None:
        self._abstract, self._size_of = abstract, size_of
        self._sizes: dict[str, int] = {}
        self._tensors = dict(abstract.tensors)
        self.issues: list[Issue] = []
        flow, operations = flows(abstract), []
        written = {tensor for each in flow.values() for tensor in each.writes}
        for node in abstract.of_type(loom.ABSTRACT_TENSOR):
            if node.id not in written:
                self._attempt(node, self._declared)
        for key in running_order(abstract, flow):
            if self._tensors.keys() >= set(flow[key].reads):
                operations.append(self._attempt(abstract.nodes[key], self._operation))
        self.graph = abstract.changed([*self._tensors.values(), *filter(None, operations)])

    def _attempt(self, node: Node, lower: Callable[[Node], Node]) -> Node | None:
        try:
            return lower(node)
        except MissingSize:
            raise
        except InputError as error:
            self.issues.append(Issue(f"{node.name}: {error}", [Context.of(node)]))
            return None

    def _value(self, text: str) -> Any:
        expression = parse(text) if "$" in text else Symbol(text)
        for name in sorted(symbols(expression) - self._sizes.keys()):
            self._sizes[name] = self._size_of(name)
        return thawed(value_of(expression, self._sizes))

    def _size(self, given: Any) -> int:
        size = self._value(given) if isinstance(given, str) else int(given)
        require(type(size) is int and size >= 0, f"{given!r} is {size}, which is no size")
        return int(size)

    def _param(self, given: Any) -> Any:
        if isinstance(given, list):
            return list(map(self._param, given))
        return self._value(given) if isinstance(given, str) and "$" in given else given

    def _tensor(self, node: Node, spec: Spec) -> Tensor:
        same: dict[str, Any] = {"id": node.id, "label": node.label, "tags": node.tags}
        self._tensors[node.id] = Tensor(dtype=spec.dtype, range=Range.of(spec.shape), **same)
        return self._tensors[node.id]

    def _declared(self, node: Node) -> Tensor:
        if isinstance(node, Tensor):
            return node
        body = node.body()
        require(len(body) == 2, f"{node.name} needs a dtype and a shape: no known kernel makes it")
        return self._tensor(node, Spec(tuple(map(self._size, body["shape"])), body["dtype"]))

    def _result(self, node: Node, spec: Spec) -> None:
        if isinstance(node, Tensor):
            declared = Spec(node.range.shape, node.dtype)
        else:
            shape = node.body().get("shape", spec.shape)
            for given, size in zip(shape, spec.shape, strict=False):
                if isinstance(given, str) and (name := given.removeprefix("$")).isidentifier():
                    self._sizes.setdefault(name, size)
            declared = Spec(tuple(map(self._size, shape)), node.body().get("dtype", spec.dtype))
            self._tensor(node, spec)
        require(declared == spec, f"the result is {spec}, not {declared}")

    def _whole(self, named: Mapping[str, Any]) -> Selections:
        return {
            name: tuple(Selection(key, self._tensors[key].range) for key in keys)
            for name, keys in named.items()
        }

    def _operation(self, node: Node) -> Operation:
        body, tags = node.body(), dict(node.tags)
        params = {name: self._param(value) for name, value in body.get("params", {}).items()}
        inputs, outputs = (
            {name: [key.lower() for key in keys] for name, keys in body.get(side, {}).items()}
            for side in ("inputs", "outputs")
        )
        results = [self._abstract.nodes[key] for keys in outputs.values() for key in keys]
        if (kernel := find_kernel(body["kernel"], params)) is None:
            for result in results:
                self._declared(result)
        else:
            kernel, reads, writes = kernel.arranged(inputs, outputs)
            specs = [Spec(t.range.shape, t.dtype) for t in map(self._tensors.__getitem__, reads)]
            inferred = kernel.infer(*specs)
            require(len(inferred) == len(writes), f"it has {len(inferred)} results")
            for key, spec in zip(writes, inferred, strict=True):
                self._result(self._abstract.nodes[key], spec)
            whole = self._whole({"reads": reads, "writes": writes})
            tags |= signature_tags(kernel, specs, whole["reads"], whole["writes"])
            inputs = {name: list(keys) for name, keys in kernel.named_inputs(reads).items()}
            outputs = {name: list(keys) for name, keys in kernel.named_outputs(writes).items()}
        return Operation(
            id=node.id,
            label=node.label,
            tags=tags,
            kernel=body["kernel"],
            params=params,
            inputs=self._whole(inputs),
            outputs=self._whole(outputs),
        )
