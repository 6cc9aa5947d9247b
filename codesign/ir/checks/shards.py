"""The stages for shards."""

from collections import defaultdict
from collections.abc import Iterator

from codesign.ir import loom
from codesign.ir.checks.operations import (
    at,
    bad_reference,
    layout,
    placed,
    projection_issues,
    read_signature,
)
from codesign.ir.cover import find_gap, find_overlap
from codesign.ir.geometry import Range
from codesign.ir.issues import Context, Issue
from codesign.ir.loom import Application, LoomGraph, Operation


def shards_by_operation(graph: LoomGraph) -> defaultdict[str, list[Application]]:
    found = defaultdict(list)
    for shard in graph.applications.values():
        found[shard.operation].append(shard)
    return found


def _parts(shards: list[Application], place: tuple[str, str, int]) -> list[Range]:
    side, name, position = place
    return [getattr(shard, side)[name][position].range for shard in shards]


def _disagreements(operation: Operation, shards: list[Application]) -> Iterator[Issue]:
    wholes, wanted = dict(placed(operation)), layout(operation.sides())
    for shard in shards:
        if shard.sides() == operation.sides():
            continue
        if layout(shard.sides()) != wanted:
            summary = "A shard's names, or its numbers of selections, are not its operation's"
            yield Issue(summary, [Context.of(shard), Context.of(operation)])
            continue
        for place, part in placed(shard):
            if part.tensor != wholes[place].tensor or not wholes[place].range.contains(part.range):
                summary = "A shard's selection is not within its operation's"
                yield Issue(summary, [at(shard, place), at(operation, place)])


def shards_agree(graph: LoomGraph) -> Iterator[Issue]:
    for shard in graph.applications.values():
        if shard.operation not in graph.operations:
            where = Context.of(shard, ".body.operationId")
            yield from filter(None, [bad_reference(graph, shard.operation, where, Operation.TYPE)])
    grouped = shards_by_operation(graph)
    for operation in graph.operations.values():
        if not (shards := grouped[operation.id]):
            yield Issue("An operation has no shards", [Context.of(operation)])
        elif issues := list(_disagreements(operation, shards)):
            yield from issues
        elif shards[0].sides() != operation.sides():
            for place, whole in placed(operation):
                if (spanned := Range.bounding(_parts(shards, place))) != whole.range:
                    summary = f"The shards span {spanned}, not {whole.range}"
                    yield Issue(summary, [at(operation, place)])


def shard_signatures(graph: LoomGraph) -> Iterator[Issue]:
    for key, shards in shards_by_operation(graph).items():
        operation = graph.operations[key]
        if tag := operation.tags.get(loom.SIGNATURE):
            whole = operation.tags[loom.INDEX], operation.sides()  # these are checked already
            parts = [s for s in shards if (s.tags.get(loom.INDEX), s.sides()) != whole]
            signature = read_signature(tag) if parts else {}
            for shard in parts:
                yield from projection_issues(shard, signature)


def coverage(graph: LoomGraph) -> Iterator[Issue]:
    for key, shards in shards_by_operation(graph).items():
        for place, whole in placed(operation := graph.operations[key]):
            if place[0] != "outputs" or len(shards) == 1:
                continue
            if found := find_overlap(parts := _parts(shards, place)):
                summary = f"The shards {parts[found.first]} and {parts[found.second]} overlap"
                contexts = [at(operation, place), *(at(shards[i], place) for i in found[:2])]
                yield Issue(summary, contexts, params={"overlap": str(found.shared)})
            elif (point := find_gap(whole.range, parts)) is not None:
                summary = f"The shards leave a gap in {whole.range}"
                yield Issue(summary, [at(operation, place)], params={"missing": str(list(point))})
