"""Cutting operations into shards, from their signatures alone."""

import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, product
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from codesign.base.errors import InputError, located, unknown
from codesign.base.numbers import ceil_div, python_number
from codesign.base.table import brief
from codesign.ir import loom
from codesign.ir.checks.operations import read_signature, shards_by_operation
from codesign.ir.dialects import checked, fitting_dialect
from codesign.ir.geometry import Projection, Range
from codesign.ir.kernels.base import require
from codesign.ir.loom import Application, LoomGraph, Node, Operation, Selection, Selections, Tensor
from codesign.ir.schemas import MAX_NODES

# About how many shards; or by axis, how many pieces or the positions to cut at.
Parts: TypeAlias = int | Mapping[int, int | Sequence[int]]
_Pieces: TypeAlias = list[tuple[int, int]]

COMBINE = "op:add"


def sharded(graph: LoomGraph, parts: Parts, name: str | None, where: str) -> LoomGraph:
    """Operations that are not chosen keep their shards, or get one. The result is validated."""
    operations = graph.operations.values()
    chosen = {op.id for op in operations if name in (None, op.id, op.label, op.kernel)}
    if not chosen and name is not None:
        names = {op.label or op.kernel for op in operations}
        raise InputError(f"{where}: {unknown('operation', name, sorted(names)[:50])}")
    if isinstance(parts, Mapping):
        most = max((len(_extents(graph.operations[key])) for key in chosen), default=0)
        for axis in parts:
            if type(python_number(axis)) is not int or not 0 <= axis < most:
                raise InputError(f"{where}: no such operation has an index axis {brief(axis)}")
    cutter, existing = _Cutter(graph), shards_by_operation(graph)
    cuts, total = [], len(graph.nodes) - sum(len(existing[key]) for key in chosen)
    for operation in (op for op in operations if op.id in chosen or not existing[op.id]):
        with located(f"{where}: {operation.label or operation.kernel}"):
            cuts.append(
                (operation, pieces := _pieces(operation, parts if operation.id in chosen else 1))
            )
            rank = _index(operation).rank
            shards, terms = (math.prod(map(len, each)) for each in (pieces[:rank], pieces[rank:]))
            total += shards + (terms > 1) * terms * (shards + 2)
            require(total <= MAX_NODES, f"the graph would be over the limit of {MAX_NODES:,} nodes")
    for operation, pieces in cuts:
        with located(f"{where}: {operation.label or operation.kernel}"):
            cutter.cut(operation, pieces)
    result = graph.changed(cutter.nodes, {shard.id for key in chosen for shard in existing[key]})
    return checked(result, fitting_dialect({node.type for node in result.nodes.values()}), where)


def _index(operation: Operation) -> Range:
    signed = loom.SIGNATURE in operation.tags
    return Range.from_json(operation.tags[loom.INDEX]) if signed else Range.of(())


def _summed(operation: Operation) -> list[Any]:
    signed = loom.SIGNATURE in operation.tags
    return list(operation.tags.get(loom.REDUCTION, {}).get("axes", ())) if signed else []


def _extents(operation: Operation) -> _Pieces:
    """Of its index, and then of what it sums over."""
    index, firsts = _index(operation), (walked[0] for walked in _summed(operation))
    sizes = (
        operation.inputs[each["input"]][int(each["position"])].range.shape[int(each["axis"])]
        for each in firsts
    )
    return [*zip(index.start, index.end, strict=True), *((0, size) for size in sizes)]


def _pieces(operation: Operation, parts: Parts) -> list[_Pieces]:
    extents = _extents(operation)
    if not isinstance(parts, Mapping):
        left, parts = _count(parts), {}
        for axis, size in enumerate(_index(operation).shape):
            if size and _moves_outputs(operation, axis):
                parts[axis] = min(left, size)
                left = ceil_div(left, min(left, size))
    return [_cut(axis, *ends, parts.get(axis, 1)) for axis, ends in enumerate(extents)]


def _moves_outputs(operation: Operation, axis: int) -> bool:
    outputs = read_signature(operation.tags[loom.SIGNATURE])["outputs"].values()
    return all(any(row[axis] for row in each.matrix) for group in outputs for each in group)


def _count(given: Any) -> int:
    counted = isinstance(given, Integral) and 1 <= int(given) <= MAX_NODES
    require(counted, f"a number of shards must be from 1 to {MAX_NODES:,}, not {brief(given)}")
    return operator.index(given)


def _cut(axis: int, low: int, high: int, given: Any) -> _Pieces:
    given = given.tolist() if isinstance(given, np.ndarray) else given
    if isinstance(given, Sequence):
        inside = all(hasattr(at, "__index__") and low < at < high for at in given)
        require(inside, f"axis {axis} runs from {low} to {high}, so it cannot be cut at {given}")
        return list(pairwise([low, *sorted(set(map(operator.index, given))), high]))
    count = max(min(_count(given), high - low), 1)
    return list(pairwise(low + (high - low) * piece // count for piece in range(count + 1)))


class _Cutter:
    def __init__(self, graph: LoomGraph) -> None:
        self._graph, self._ids = graph, graph.fresh_ids()
        self.nodes: list[Node] = []

    def cut(self, operation: Operation, pieces: list[_Pieces]) -> None:
        rank = _index(operation).rank
        terms = list(product(*pieces[rank:]))
        for each in self._split(operation, terms) if len(terms) > 1 else [operation]:
            self.nodes += [each, *self._shards(each, pieces[:rank])]

    def _shards(self, operation: Operation, pieces: list[_Pieces]) -> Iterator[Application]:
        if loom.SIGNATURE not in operation.tags:
            sides: dict[str, Any] = operation.sides()
            yield Application(id=next(self._ids), operation=operation.id, **sides)
            return
        signature = read_signature(operation.tags[loom.SIGNATURE])
        for box in product(*pieces):
            index = Range(tuple(low for low, _ in box), tuple(high for _, high in box))
            sides = {
                k: _projected(own, signature[k], index) for k, own in operation.sides().items()
            }
            tags = {loom.INDEX: index.to_json()}
            yield Application(id=next(self._ids), operation=operation.id, tags=tags, **sides)

    def _split(self, operation: Operation, terms: list[Any]) -> Iterator[Operation]:
        """An operation for each piece of its sums, and one that combines their results."""
        require(len(operation.writes()) == 1, "only the sums of a single result can be split")
        [(name, [result])] = operation.outputs.items()
        dtype, partials = self._graph.tensors[result.tensor].dtype, []
        for number, term in enumerate(terms):
            label = f"{operation.label or operation.kernel}/part{number}"
            self.nodes.append(
                Tensor(id=next(self._ids), label=label, dtype=dtype, range=result.range)
            )
            partials.append(Selection(self.nodes[-1].id, result.range))
            narrowed = _narrowed(operation, term, first=not number)
            yield replace(
                narrowed, id=next(self._ids), label=label, outputs={name: (partials[-1],)}
            )
        [[projection]] = operation.tags[loom.SIGNATURE]["outputs"].values()
        signature = {
            "inputs": {"tensors": [projection] * len(partials)},
            "outputs": {"result": [projection]},
        }
        yield Operation(
            id=operation.id,
            label=operation.label,
            kernel=operation.tags[loom.REDUCTION].get("combine", COMBINE),
            inputs={"tensors": tuple(partials)},
            outputs={"result": (result,)},
            tags={loom.SIGNATURE: signature, loom.INDEX: operation.tags[loom.INDEX]},
        )


def _projected(
    selections: Selections, projections: Mapping[str, Sequence[Projection]], index: Range
) -> Selections:
    return {
        name: tuple(
            Selection(whole.tensor, projection(index))
            for whole, projection in zip(selections[name], group, strict=True)
        )
        for name, group in projections.items()
    }


def _narrowed(operation: Operation, term: Sequence[tuple[int, int]], first: bool) -> Operation:
    """The operation on one piece of each axis that it sums over."""
    reduction, old = dict(operation.tags[loom.REDUCTION]), operation.tags[loom.SIGNATURE]
    dropped = () if first else reduction.pop("once", ())
    projections = {k: v for k, v in read_signature(old)["inputs"].items() if k not in dropped}
    for walked, (low, high) in zip(reduction["axes"], term, strict=True):
        for each in walked:
            position, axis = int(each["position"]), int(each["axis"])
            if not (group := projections.get(each["input"])) or any(group[position].matrix[axis]):
                raise InputError(f"axis {axis} of {each['input']} is not read whole by each piece")
            group[position] = group[position].narrowed(axis, low, high)
    index = _index(operation)
    inputs = _projected(operation.inputs, projections, index)
    signature = old | {"inputs": {k: [p.to_json() for p in v] for k, v in projections.items()}}
    tags = {**operation.tags, loom.SIGNATURE: signature, loom.REDUCTION: reduction}
    return replace(operation, inputs=inputs, tags=tags)
