"""Graphs whose shapes are symbolic or left out: their checks, and their lowering to operations."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import count, islice
from typing import Any

from codesign.base.errors import InputError, unknown
from codesign.ir import loom
from codesign.ir.checks.operations import reference_issues
from codesign.ir.dtypes import Spec
from codesign.ir.geometry import Range
from codesign.ir.issues import Context, Issue
from codesign.ir.kernels.base import require
from codesign.ir.kernels.registry import find_kernel, known_kernels
from codesign.ir.loom import LoomGraph, Node, Operation, Selection, Selections, Tensor
from codesign.ir.order import flows, running_order
from codesign.ir.signing import signature_tags
from codesign.ir.templates.expressions import Symbol, parse, symbols, thawed, value_of

_FIRST_PROBE = 101
_SYMBOL = re.compile(r"\$\.?([A-Za-z_]\w*)", re.ASCII)
_ABSTRACT = (loom.ABSTRACT_TENSOR, loom.ABSTRACT_OPERATION)


class MissingSize(InputError):
    """A symbol has been given no size, which is no fault of the graph's."""


def references(graph: LoomGraph) -> Iterator[Issue]:
    writers = defaultdict(list)
    for key, flow in flows(graph).items():
        if key in graph.operations:
            continue
        place = Context.of(graph.nodes[key], ".body")
        for tensor in (*flow.reads, *flow.writes):
            yield from reference_issues(graph, tensor, place, loom.ABSTRACT_TENSOR, Tensor.TYPE)
        for tensor in flow.writes:
            writers[tensor].append(place)
    for tensor, places in writers.items():
        if len(places) > 1 and tensor in graph.nodes:
            yield Issue(f"{graph.nodes[tensor].name} is written twice", places)


def shapes_agree(graph: LoomGraph) -> Iterator[Issue]:
    """It tries a prime of its own for each symbol, in rising and in falling order of their names.
    Sizes that agree at those seldom do so by chance."""
    bodies = (node.body() for uri in _ABSTRACT for node in graph.of_type(uri))
    names = sorted({name for body in bodies for name in _symbols_in(body)})
    primes = (n for n in count(_FIRST_PROBE) if all(n % d for d in range(2, math.isqrt(n) + 1)))
    sizes = list(islice(primes, len(names)))
    for order in (names, names[::-1]):
        lowered = Lowered(graph, dict(zip(order, sizes, strict=True)).__getitem__)
        tried = ", ".join(f"{name}={size}" for name, size in sorted(lowered.sizes.items())[:20])
        yield from (
            replace(issue, message=tried and f"Tried with {tried}") for issue in lowered.issues
        )
        if lowered.issues:
            return


def _symbols_in(body: Any) -> set[str]:
    text = json.dumps([body.get("shape", []), body.get("params", {})])
    plain = (size for size in body.get("shape", ()) if isinstance(size, str))
    return {*_SYMBOL.findall(text), *(size for size in plain if "$" not in size)}


class Lowered:
    """`graph` has operations with signatures, unless there are `issues`.

    `size_of` is asked once for each symbol. One that an operation's result settles is held to
    `given` instead, if that has it.
    """

    def __init__(
        self,
        abstract: LoomGraph,
        size_of: Callable[[str], int],
        given: Callable[[str], int | None] = lambda _: None,
    ) -> None:
        self._abstract, self._size_of, self._given = abstract, size_of, given
        self.sizes: dict[str, int] = {}
        self._tensors = dict(abstract.tensors)
        self.issues: list[Issue] = []
        flow, operations = flows(abstract), []
        written = {tensor for each in flow.values() for tensor in each.writes}
        for node in abstract.of_type(loom.ABSTRACT_TENSOR):
            if node.id not in written:
                self._attempt(node, self._declared)
        for key in running_order(abstract, flow):
            if key not in abstract.operations and self._tensors.keys() >= set(flow[key].reads):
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
        plain = "$" in text or re.fullmatch(r"[^\W\d][\w.]*", text)
        require(bool(plain), f"{text!r} is no name; in an expression, a symbol has a $ before it")
        expression = parse(text) if "$" in text else Symbol(text)
        for name in sorted(symbols(expression) - self.sizes.keys()):
            self.sizes[name] = self._size_of(name)
        return thawed(value_of(expression, self.sizes))

    def _size(self, given: Any) -> int:
        size = self._value(given) if isinstance(given, str) else int(given)
        require(type(size) is int and size >= 0, f"{given!r} is {size}, which is no size")
        return int(size)

    def _param(self, given: Any) -> Any:
        if isinstance(given, list):
            return list(map(self._param, given))
        return self._value(given) if isinstance(given, str) and _SYMBOL.search(given) else given

    def _tensor(self, node: Node, spec: Spec) -> Tensor:
        same: dict[str, Any] = {"id": node.id, "label": node.label, "tags": node.tags}
        self._tensors[node.id] = Tensor(dtype=spec.dtype, range=Range.of(spec.shape), **same)
        return self._tensors[node.id]

    def _declared(self, node: Node) -> Tensor:
        if isinstance(node, Tensor):
            return node
        body = node.body()
        require(len(body) == 2, "an input needs a dtype and a shape")
        return self._tensor(node, Spec(tuple(map(self._size, body["shape"])), body["dtype"]))

    def _result(self, node: Node, spec: Spec) -> None:
        if isinstance(node, Tensor):
            declared = Spec(node.range.shape, node.dtype)
        else:
            shape = node.body().get("shape", spec.shape)
            for given, size in zip(shape, spec.shape, strict=False):
                if isinstance(given, str) and (name := given.removeprefix("$")).isidentifier():
                    self.sizes.setdefault(name, self._given(name) or size)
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
                if not isinstance(result, Tensor) and len(result.body()) < 2:
                    problem = unknown("kernel", body["kernel"], known_kernels()).partition(";")[0]
                    raise InputError(f"{problem}, so {result.name} needs a dtype and a shape")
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
