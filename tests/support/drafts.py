"""Placing operations by hand, which the search does only after it has built a graph."""

from dataclasses import replace


def apply_tagged(draft, kernel, operands, tags, label=""):
    """Add an operation that also has `tags`, and return its results."""
    results = draft.apply(kernel, operands, label)
    operation = next(reversed(draft.nodes.values()))
    draft.nodes[operation.id] = replace(operation, tags={**(tags or {}), **operation.tags})
    return results
