"""The order in which a graph's operations can run."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from codesign.ir import loom
from codesign.ir.loom import LoomGraph, Node, Operation


class Flow(NamedTuple):
    """The ids of the tensors that an operation reads and writes."""

    reads: list[str]
    writes: list[str]


def step_of(node: Node) -> int:
    """-1 for one that has no Order tag."""
    return int(node.tags[loom.ORDER]["step"]) if loom.ORDER in node.tags else -1


def flows(graph: LoomGraph) -> dict[str, Flow]:
    """Of abstract operations too."""
    found = {
        key: Flow([s.tensor for s in op.reads()], [s.tensor for s in op.writes()])
        for key, op in graph.operations.items()
    }
    for node in graph.of_type(loom.ABSTRACT_OPERATION):
        sides = (node.body().get(side, {}).values() for side in ("inputs", "outputs"))
        found[node.id] = Flow(*([key.lower() for ids in side for key in ids] for side in sides))
    return found


def running_order(graph: LoomGraph, flow: Mapping[str, Flow]) -> list[str]:
    """Writers before readers, then by step and id. Those in or behind a cycle are absent."""
    writers_left = Counter(tensor for each in flow.values() for tensor in each.writes)
    readers, waits = defaultdict(list), {}
    for key, each in flow.items():
        awaited = writers_left.keys() & each.reads
        waits[key] = len(awaited)
        for tensor in awaited:
            readers[tensor].append(key)

    ready = sorted((step_of(graph.nodes[key]), key) for key, count in waits.items() if not count)
    order = []
    while ready:
        order.append(heapq.heappop(ready)[1])
        for tensor in flow[order[-1]].writes:
            writers_left[tensor] -= 1
            if not writers_left[tensor]:
                for reader in readers[tensor]:
                    waits[reader] -= 1
                    if not waits[reader]:
                        heapq.heappush(ready, (step_of(graph.nodes[reader]), reader))
    return order


def topological(graph: LoomGraph) -> list[Operation]:
    return [graph.operations[key] for key in running_order(graph, flows(graph))]


def cycles(graph: LoomGraph) -> Iterator[list[str]]:
    """Each simple cycle, as node ids from an operation's on."""
    flow = flows(graph)
    if not (stuck := sorted(flow.keys() - running_order(graph, flow))):
        return
    import networkx

    # Numbers, since the order of a set of strings changes from run to run.
    ids = [*stuck, *sorted({tensor for key in stuck for side in flow[key] for tensor in side})]
    number = {key: position for position, key in enumerate(ids)}
    edges = [(number[t], number[key]) for key in stuck for t in flow[key].reads]
    edges += [(number[key], number[t]) for key in stuck for t in flow[key].writes]
    for cycle in networkx.simple_cycles(networkx.DiGraph(edges)):
        first = cycle.index(min(cycle))
        yield [ids[member] for member in cycle[first:] + cycle[:first]]
