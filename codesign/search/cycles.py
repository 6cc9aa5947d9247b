"""Leaving out the options by which a value would be computed from itself."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from codesign.search.values import Value


def drop_cycles(values: Sequence["Value"]) -> None:
    """Within a knot of values that need each other, they are ranked as they become computable,
    and each keeps the options that use only earlier ones."""
    import networkx

    number = {value: position for position, value in enumerate(values)}
    edges = [(number[v], number[c]) for v in values for each in v.options for c in each.children]
    for members in networkx.strongly_connected_components(networkx.DiGraph(edges)):
        waiting = dict.fromkeys(values[position] for position in sorted(members))
        while waiting:
            for value in waiting:
                if usable := [
                    each for each in value.options if waiting.keys().isdisjoint(each.children)
                ]:
                    break
            assert usable, "the workload's own operations have no cycle"
            value.options = usable
            del waiting[value]
