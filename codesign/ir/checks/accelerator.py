"""The stages for a graph that is placed on a machine. They know nothing of its atoms."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from codesign.base.errors import unknown
from codesign.ir import loom
from codesign.ir.checks.operations import reference_issues
from codesign.ir.cover import find_overlap
from codesign.ir.geometry import Range
from codesign.ir.issues import Context, Issue
from codesign.ir.loom import LoomGraph, Node, Operation
from codesign.ir.order import step_of, topological


def machine(graph: LoomGraph) -> Iterator[Issue]:
    if len(machines := graph.of_type(loom.MACHINE)) != 1:
        summary = f"There must be one Machine, not {len(machines)}"
        yield Issue(summary, list(map(Context.of, machines)))
    for kind in (loom.UNIT, loom.MEMORY):
        for name, count in Counter(node.body()["name"] for node in graph.of_type(kind)).items():
            if count > 1:
                alike = (node for node in graph.of_type(kind) if node.body()["name"] == name)
                yield Issue(f"{count} nodes have the name {name!r}", list(map(Context.of, alike)))
    units = [node.body()["name"] for node in graph.of_type(loom.UNIT)]
    for operation in graph.operations.values():
        placement = operation.tags.get(loom.PLACEMENT)
        if (placement is None) != (loom.ORDER not in operation.tags):
            yield Issue("Placement and Order go together", [Context.of(operation)])
        elif placement and placement["unit"] not in units:
            place = Context.of(operation, f".annotations['{loom.PLACEMENT}'].unit")
            yield Issue(unknown("unit", placement["unit"], units), [place])
    for buffer in graph.of_type(loom.BUFFER):
        for key, kind in (("memoryId", loom.MEMORY), ("operationId", Operation.TYPE)):
            place = Context.of(buffer, f".body.{key}")
            yield from reference_issues(graph, buffer.body()[key].lower(), place, kind)


def order(graph: LoomGraph) -> Iterator[Issue]:
    """Steps count from 0, and each comes after those whose results it reads."""
    ordered = sorted((op for op in graph.operations.values() if step_of(op) >= 0), key=step_of)
    for number, operation in enumerate(ordered):
        if step_of(operation) != number:
            summary = f"Expected step {number} next, not step {step_of(operation)}"
            yield Issue(summary, [Context.of(operation, f".annotations['{loom.ORDER}']")])
            return
    awaited: dict[str, Operation] = {}  # for each tensor, the last step that it needs
    for operation in topological(graph):
        before = [awaited[read.tensor] for read in operation.reads() if read.tensor in awaited]
        last = max([operation, *before], key=step_of)
        if 0 <= step_of(operation) < step_of(last):
            summary = f"Step {step_of(operation)} reads what step {step_of(last)} writes"
            yield Issue(summary, [Context.of(operation), Context.of(last)])
        for write in operation.writes():
            awaited[write.tensor] = max(last, awaited.get(write.tensor, last), key=step_of)


def _extent(buffer: Node) -> Range:
    """Its bytes, by the steps in which it is live."""
    body, live = buffer.body(), buffer.body()["live"]
    start, end = [body["address"], live["start"]], [body["address"] + body["bytes"], live["end"]]
    return Range.from_json({"start": start, "end": end})


def buffers_fit(graph: LoomGraph) -> Iterator[Issue]:
    for buffer in graph.of_type(loom.BUFFER):
        body, extent = buffer.body(), _extent(buffer)
        memory, owner = (graph.nodes[body[key].lower()] for key in ("memoryId", "operationId"))
        room, places = memory.body(), [Context.of(buffer), Context.of(memory)]
        if body["bank"] >= room["banks"]:
            yield Issue(f"{room['name']} has no bank {body['bank']}", places)
        elif extent.end[0] > room["bankBytes"]:
            summary = f"A buffer ends at byte {extent.end[0]:,}, but a bank of {room['name']}"
            yield Issue(f"{summary} holds {room['bankBytes']:,}", places)
        if not extent.start[1] <= step_of(owner) < extent.end[1]:
            summary = "A buffer is not live in the step of its operation"
            yield Issue(summary, [Context.of(buffer, ".body.live"), Context.of(owner)])


def buffers_apart(graph: LoomGraph) -> Iterator[Issue]:
    banks = defaultdict(list)
    for buffer in graph.of_type(loom.BUFFER):
        banks[buffer.body()["memoryId"].lower(), buffer.body()["bank"]].append(buffer)
    for buffers in banks.values():
        if found := find_overlap(list(map(_extent, buffers))):
            (low, step), high = found.shared.start, found.shared.end[0]
            summary = f"Two buffers share the bytes {low:,} to {high - 1:,} in step {step}"
            yield Issue(summary, [Context.of(buffers[position]) for position in found[:2]])
