"""The order in which a graph's operations can run."""

import heapq
from collections import defaultdict

from codesign.ir.loom import LoomGraph, Operation


def topological(graph: LoomGraph) -> list[Operation]:
    """Writers before readers, and otherwise by id. Operations in or behind a cycle are absent."""
    writers_left: defaultdict[str, int] = defaultdict(int)
    readers = defaultdict(list)
    for operation in graph.operations.values():
        for selection in operation.writes():
            writers_left[selection.tensor] += 1
    waits = {}
    for operation in graph.operations.values():
        awaited = {read.tensor for read in operation.reads() if writers_left[read.tensor]}
        waits[operation.id] = len(awaited)
        for tensor in awaited:
            readers[tensor].append(operation.id)

    ready = [key for key, count in waits.items() if not count]
    order = []
    while ready:
        order.append(graph.operations[heapq.heappop(ready)])
        for selection in order[-1].writes():
            writers_left[selection.tensor] -= 1
            if not writers_left[selection.tensor]:
                for reader in readers[selection.tensor]:
                    waits[reader] -= 1
                    if not waits[reader]:
                        heapq.heappush(ready, reader)
    return order


def cycles(graph: LoomGraph) -> list[list[str]]:
    """Cycles of node ids that share no node; there is at least one if the graph has any."""
    stuck = set(graph.operations) - {operation.id for operation in topological(graph)}
    before: dict[str, str] = {}
    for key in sorted(stuck):
        for selection in graph.operations[key].writes():
            before.setdefault(selection.tensor, key)
    for key in stuck:
        reads = graph.operations[key].reads()
        before[key] = min(read.tensor for read in reads if read.tensor in before)

    found = []
    seen: set[str] = set()
    for key in sorted(stuck):
        trail = []
        while key not in seen:
            seen.add(key)
            trail.append(key)
            key = before[key]
        if key in trail:
            found.append(trail[trail.index(key) :][::-1])
    return found
