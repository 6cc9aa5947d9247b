"""The stages that check tensors, operations and their shards."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any

from codesign.ir import loom
from codesign.ir.cover import find_gap, find_overlap
from codesign.ir.geometry import Projection, Range
from codesign.ir.issues import Context, Issue, node_path
from codesign.ir.loom import Application, LoomGraph, Operation, Selecting, Selection, Tensor
from codesign.ir.order import cycles

MOST_CYCLES = 100

_INDEX = f".annotations['{loom.INDEX}']"


def placed(node: Selecting) -> Iterator[tuple[tuple[str, str, int], Selection]]:
    """Yield each selection of a node, after its side, its name and its position."""
    for side, selections in node.sides().items():
        for name, group in selections.items():
            for position, selection in enumerate(group):
                yield (side, name, position), selection


def at(node: Selecting, place: tuple[str, str, int]) -> Context:
    return Context.of(node, ".body.{}.{}[{}]".format(*place))


@lru_cache(maxsize=2**12)
def _fault(box: Range) -> str | None:
    if len(box.start) != len(box.end):
        return "A range's start and end differ in rank"
    return f"The range {box} ends before it starts" if min(box.shape, default=0) < 0 else None


def ranges(graph: LoomGraph) -> Iterator[Issue]:
    for node in graph.nodes.values():
        if isinstance(node, Tensor) and (fault := _fault(node.range)):
            yield Issue(fault, [Context.of(node, ".body")])
        if isinstance(node, Selecting) and any(
            _fault(s.range) for s in node.reads() + node.writes()
        ):
            for place, selection in placed(node):
                if fault := _fault(selection.range):
                    yield Issue(fault, [at(node, place)])
        if loom.INDEX in node.tags and (fault := _fault(Range.from_json(node.tags[loom.INDEX]))):
            yield Issue(fault, [Context.of(node, _INDEX)])


def dtypes(graph: LoomGraph, known: Collection[str]) -> Iterator[Issue]:
    abstract = ((n, n.body().get("dtype")) for n in graph.of_type(loom.ABSTRACT_TENSOR))
    for tensor, dtype in (*((t, t.dtype) for t in graph.tensors.values()), *abstract):
        if dtype is not None and dtype not in known:
            summary = f"Tensor dtype {dtype!r} is not one of {', '.join(known)}"
            yield Issue(summary, [Context.of(tensor, ".body.dtype")])


def reference_issues(graph: LoomGraph, target: str, place: Context, *types: str) -> Iterator[Issue]:
    node = graph.nodes.get(target)
    if node is None:
        params = {"nodeId": target, "nodeType": types[0]}
        yield Issue(f"There is no node {target}", [place], "NodeReferenceError", params)
    elif node.type not in types:
        params = {"nodeId": target, "expectedType": types[0], "actualType": node.type}
        summary = f"Node {target} is no {loom.last_word(types[0])}"
        yield Issue(summary, [place], "NodeReferenceError", params)


def selections(graph: LoomGraph) -> Iterator[Issue]:
    for operation in graph.operations.values():
        for place, selection in placed(operation):
            if (tensor := graph.tensors.get(selection.tensor)) is None:
                where = at(operation, place)
                yield from reference_issues(graph, selection.tensor, where, Tensor.TYPE)
            elif not tensor.range.contains(selection.range):
                summary = f"The selection {selection.range} is not within {tensor.range}"
                yield Issue(summary, [at(operation, place), Context.of(tensor)])


def no_cycles(graph: LoomGraph) -> Iterator[Issue]:
    for cycle in islice(cycles(graph), MOST_CYCLES):
        nodes = (graph.nodes[member].json for member in cycle)
        members = [{k: node[k] for k in ("id", "type", "label") if k in node} for node in nodes]
        place = Context("Cycle", node_path(cycle[0]), members)
        yield Issue("An operation depends on its own result", [place], "ReferenceCycle")


def layout(sides: Any) -> dict[str, dict[str, int]]:
    """Return how many entries each name has, on each side of a node or a signature."""
    return {side: {name: len(group) for name, group in sides[side].items()} for side in sides}


def read_signature(tag: Any) -> dict[str, dict[str, list[Projection]]]:
    return {
        side: {name: list(map(Projection.from_json, group)) for name, group in named.items()}
        for side, named in tag.items()
    }


def projection_issues(node: Selecting, signature: Mapping[str, Any]) -> Iterator[Issue]:
    """Check a node's selections against a signature that has the same layout."""
    if loom.INDEX not in node.tags:
        yield Issue("A signature applies here, but there is no IPFIndex", [Context.of(node)])
        return
    index = Range.from_json(node.tags[loom.INDEX])
    for place, selection in placed(node):
        projection = signature[place[0]][place[1]][place[2]]
        if not projection.accepts(index):
            yield Issue(f"The projection's sizes do not fit the index {index}", [at(node, place)])
        elif (projected := projection(index)) != selection.range:
            summary = f"The selection is {selection.range}, but the index projects to {projected}"
            yield Issue(summary, [at(node, place)])


def signatures(graph: LoomGraph) -> Iterator[Issue]:
    for operation in graph.operations.values():
        signature, own = operation.tags.get(loom.SIGNATURE), layout(operation.sides())
        if signature and own != layout(signature):
            summary = f"Selections {own} do not match {layout(signature)} in the signature"
            yield Issue(summary, [Context.of(operation)])
        elif signature:
            yield from projection_issues(operation, read_signature(signature))
        if loom.REDUCTION in operation.tags:
            yield from _reduction_issues(operation, operation.tags[loom.REDUCTION])


def _reduction_issues(operation: Selecting, tag: Any) -> Iterator[Issue]:
    place = [Context.of(operation, f".annotations['{loom.REDUCTION}']")]
    own = dict(placed(operation))
    for name in set(tag.get("once", ())) - operation.inputs.keys():
        yield Issue(f"The operation has no input {name!r}", place)
    for walked in tag["axes"]:
        sizes = set()
        for each in walked:
            selection = own.get(("inputs", each["input"], each["position"]))
            if selection is None or each["axis"] >= selection.range.rank:
                yield Issue("{input}[{position}] has no axis {axis}".format(**each), place)
            else:
                sizes.add(selection.range.shape[int(each["axis"])])
        if len(sizes) > 1:
            yield Issue(f"An axis that is summed over has the sizes {sorted(sizes)}", place)


def single_writers(graph: LoomGraph) -> Iterator[Issue]:
    written = defaultdict(list)
    for operation in graph.operations.values():
        for selection in operation.writes():
            written[selection.tensor].append((operation, selection.range))
    for tensor, writes in written.items():
        if len(writes) > 1 and (found := find_overlap([box for _, box in writes])):
            summary = f"{found.shared} of {graph.tensors[tensor].name} is written twice"
            yield Issue(summary, [Context.of(writes[position][0]) for position in found[:2]])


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
            yield from reference_issues(graph, shard.operation, where, Operation.TYPE)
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
