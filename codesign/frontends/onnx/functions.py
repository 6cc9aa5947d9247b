"""A model's local functions, expanded where they are called."""

from collections.abc import Callable
from graphlib import CycleError, TopologicalSorter
from typing import Any

from codesign.base.errors import InputError
from codesign.base.table import brief
from codesign.ir.kernels.base import require

MAX_EXPANDED = 200_000  # nodes
MAX_DEPTH = 32  # of calls within calls


def inlined(model: Any, is_read_whole: Callable[[Any], bool]) -> Any:
    """Return the model with its functions' bodies in place of their calls.

    A call for which `is_read_whole` holds stays, since we have a translation of our own for it.
    """
    from onnx import inliner

    called = {(node.domain, node.op_type): node for node in _all_nodes(model)}
    kept = [key for key, node in called.items() if is_read_whole(node)]
    bodies = {_key(f, f.name): f.node for f in model.functions if (f.domain, f.name) not in kept}
    if not bodies:
        return model
    _check_size(model.graph.node, bodies)
    try:
        return inliner.inline_selected_functions(model, kept, exclude=True)
    except Exception as error:  # its C++ raises several kinds for a damaged file
        raise InputError(f"its local functions cannot be expanded: {error}") from error


def _all_nodes(model: Any) -> list[Any]:
    return [*model.graph.node, *(node for function in model.functions for node in function.node)]


def _key(record: Any, name: str) -> tuple[str, str, str]:
    return "" if record.domain == "ai.onnx" else record.domain, name, record.overload


def _check_size(top: Any, bodies: dict[tuple[str, str, str], Any]) -> None:
    """Refuse recursion, and calls that would multiply without bound, before any is expanded."""
    for node in (node for body in bodies.values() for node in body):
        nests = any(each.HasField("g") or each.graphs for each in node.attribute)
        require(not nests, f"a local function holds control flow, in {brief(node.op_type)}")
    calls = {key: [_key(node, node.op_type) for node in body] for key, body in bodies.items()}
    sizes, depths = dict[Any, int](), dict[Any, int]()
    try:
        order = [key for key in TopologicalSorter(calls).static_order() if key in calls]
    except CycleError as error:
        raise InputError(f"the function {brief(error.args[1][0][1])} calls itself") from None
    for key in order:
        sizes[key] = 1 + sum(sizes.get(inner, 1) for inner in calls[key])
        depths[key] = 1 + max((depths.get(inner, 0) for inner in calls[key]), default=0)
        require(depths[key] <= MAX_DEPTH, f"its functions nest over the limit of {MAX_DEPTH} deep")
    total = sum(sizes.get(_key(node, node.op_type), 0) for node in top)
    require(
        total <= MAX_EXPANDED, f"its functions expand to over the limit of {MAX_EXPANDED:,} nodes"
    )
