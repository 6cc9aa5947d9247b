"""Validation in stages. A stage reports all its issues, and none runs after one that failed."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from codesign.ir import loom
from codesign.ir.dtypes import DTYPES, PORT_DTYPES
from codesign.ir.geometry import Projection, Range, first_overlap
from codesign.ir.issues import Context, InvalidGraph, Issue, node_path
from codesign.ir.loom import Application, LoomGraph, Node, Operation, Selecting, Selection, Tensor
from codesign.ir.order import cycles
from codesign.ir.schemas import check_envelope, schema_issues, type_issues


def parse_graph(document: Any, where: str) -> LoomGraph:
    """The graph in a JSON document; raises `InvalidGraph` with the issues if it is not valid."""
    check_envelope(document, where)
    for raw_stage in (type_issues, schema_issues):
        if issues := list(raw_stage(document)):
            raise InvalidGraph(where, issues)
    graph = LoomGraph.from_json(document)
    stages = [_ranges, _dtypes, _selections, _cycles, _signatures, _single_writers]
    if graph.applications:
        stages += [_shards, _shard_signatures, _coverage]
    for stage in stages:
        if issues := list(stage(graph)):
            raise InvalidGraph(where, issues)
    return graph


def _at(node: Node, rest: str = "") -> Context:
    return Context(type(node).__name__, node_path(node.id, rest))


def _placed(node: Selecting) -> Iterator[tuple[str, Selection]]:
    for side, selections in node.sides().items():
        for name, group in selections.items():
            for position, selection in enumerate(group):
                yield f".body.{side}.{name}[{position}]", selection


def _ranges(graph: LoomGraph) -> Iterator[Issue]:
    for node in graph.nodes.values():
        ranges = {}
        if isinstance(node, Tensor):
            ranges[".body"] = node.range
        if isinstance(node, Selecting):
            ranges |= {path: selection.range for path, selection in _placed(node)}
        if loom.INDEX in node.tags:
            ranges[f".annotations['{loom.INDEX}']"] = Range.from_json(node.tags[loom.INDEX])
        for path, box in ranges.items():
            if len(box.start) != len(box.end):
                yield Issue("A range's start and end differ in rank", [_at(node, path)])
            elif any(size < 0 for size in box.shape):
                yield Issue(f"The range {box} ends before it starts", [_at(node, path)])


def _dtypes(graph: LoomGraph) -> Iterator[Issue]:
    for tensor in graph.tensors.values():
        if tensor.dtype not in (known := (*DTYPES, *PORT_DTYPES)):
            summary = f"Tensor dtype {tensor.dtype!r} is not one of {', '.join(known)}"
            yield Issue(summary, [_at(tensor, ".body.dtype")])


def _bad_reference(graph: LoomGraph, target: str, kind: type[Node], at: Context) -> Issue | None:
    node = graph.nodes.get(target)
    if node is None:
        params = {"nodeId": target, "nodeType": kind.TYPE}
        return Issue(f"There is no node {target}", [at], "NodeReferenceError", params)
    if not isinstance(node, kind):
        params = {"nodeId": target, "expectedType": kind.TYPE, "actualType": node.TYPE}
        return Issue(f"Node {target} is no {kind.__name__}", [at], "NodeReferenceError", params)
    return None


def _selections(graph: LoomGraph) -> Iterator[Issue]:
    for operation in graph.operations.values():
        for path, selection in _placed(operation):
            place = _at(operation, path)
            if issue := _bad_reference(graph, selection.tensor, Tensor, place):
                yield issue
            elif not (tensor := graph.tensors[selection.tensor]).range.contains(selection.range):
                summary = f"The selection {selection.range} is not within {tensor.range}"
                yield Issue(summary, [place, _at(tensor)])


def _cycles(graph: LoomGraph) -> Iterator[Issue]:
    for cycle in cycles(graph):
        nodes = (graph.nodes[member].json for member in cycle)
        members = [{k: node[k] for k in ("id", "type", "label") if k in node} for node in nodes]
        place = Context("Cycle", node_path(cycle[0]), members)
        yield Issue("An operation depends on its own result", [place], "ReferenceCycle")


def _layout(sides: Any) -> dict[str, dict[str, int]]:
    """How many entries each name has, on each side of a node or a signature."""
    return {side: {name: len(group) for name, group in sides[side].items()} for side in sides}


def _projection_issues(node: Selecting, signature: Any) -> Iterator[Issue]:
    if loom.INDEX not in node.tags:
        yield Issue("A signature applies here, but there is no IPFIndex", [_at(node)])
        return
    if _layout(node.sides()) != _layout(signature):
        summary = f"Selections {_layout(node.sides())} do not match {_layout(signature)}"
        yield Issue(f"{summary} in the signature", [_at(node)])
        return
    index = Range.from_json(node.tags[loom.INDEX])
    projections = (
        Projection.from_json(data)
        for side, selections in node.sides().items()
        for name in selections
        for data in signature[side][name]
    )
    for (path, selection), projection in zip(_placed(node), projections, strict=True):
        if not projection.accepts(index):
            yield Issue(f"The projection's sizes do not fit the index {index}", [_at(node, path)])
        elif (projected := projection(index)) != selection.range:
            summary = f"The selection is {selection.range}, but the index projects to {projected}"
            yield Issue(summary, [_at(node, path)])


def _signatures(graph: LoomGraph) -> Iterator[Issue]:
    for operation in graph.operations.values():
        if loom.SIGNATURE in operation.tags:
            yield from _projection_issues(operation, operation.tags[loom.SIGNATURE])


def _single_writers(graph: LoomGraph) -> Iterator[Issue]:
    written = defaultdict(list)
    for operation in graph.operations.values():
        for selection in operation.writes():
            written[selection.tensor].append((operation, selection.range))
    for tensor, writes in written.items():
        if pair := first_overlap([box for _, box in writes]):
            summary = f"An element of {graph.tensors[tensor].name} is written twice"
            yield Issue(summary, [_at(writes[position][0]) for position in pair])


def _by_position(graph: LoomGraph) -> Iterator[tuple[Operation, str, Range, list[Range]]]:
    """Each selection of each operation, with the matching ranges of its shards."""
    shards = defaultdict(list)
    for application in graph.applications.values():
        shards[application.operation].append(dict(_placed(application)))
    for operation in graph.operations.values():
        for path, selection in _placed(operation):
            parts = [shard[path].range for shard in shards[operation.id]]
            yield operation, path, selection.range, parts


def _shard_issues(graph: LoomGraph, shard: Application) -> Iterator[Issue]:
    place = _at(shard, ".body.operationId")
    if issue := _bad_reference(graph, shard.operation, Operation, place):
        yield issue
        return
    operation = graph.operations[shard.operation]
    if _layout(shard.sides()) != _layout(operation.sides()):
        yield Issue("A shard's names differ from its operation's", [_at(shard), _at(operation)])
        return
    wholes = dict(_placed(operation))
    for path, part in _placed(shard):
        if part.tensor != wholes[path].tensor or not wholes[path].range.contains(part.range):
            summary = "A shard's selection is not within its operation's"
            yield Issue(summary, [_at(shard, path), _at(operation, path)])


def _shards(graph: LoomGraph) -> Iterator[Issue]:
    issues = [i for shard in graph.applications.values() for i in _shard_issues(graph, shard)]
    sharded = {shard.operation for shard in graph.applications.values()}
    for operation in graph.operations.values():
        if operation.id not in sharded:
            issues.append(Issue("An operation has no shards", [_at(operation)]))
    yield from issues
    if not issues:
        for operation, path, whole, parts in _by_position(graph):
            if (spanned := Range.bounding(parts)) != whole:
                yield Issue(f"The shards span {spanned}, not {whole}", [_at(operation, path)])


def _shard_signatures(graph: LoomGraph) -> Iterator[Issue]:
    for shard in graph.applications.values():
        if signature := graph.operations[shard.operation].tags.get(loom.SIGNATURE):
            yield from _projection_issues(shard, signature)


def _coverage(graph: LoomGraph) -> Iterator[Issue]:
    for operation, path, whole, parts in _by_position(graph):
        if not path.startswith(".body.outputs"):
            continue
        if pair := first_overlap(parts):
            summary = f"The shards {parts[pair[0]]} and {parts[pair[1]]} overlap"
            yield Issue(summary, [_at(operation, path)])
        elif sum(part.size for part in parts) != whole.size:
            yield Issue(f"The shards leave a gap in {whole}", [_at(operation, path)])
