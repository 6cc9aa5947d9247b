"""A model's local functions, expanded where they are called."""

from collections.abc import Callable
from graphlib import CycleError, TopologicalSorter
from typing import Any

from codesign.base.errors import InputError
from codesign.base.table import brief
from codesign.ir.kernels.base import require

MAX_EXPANDED = 200_000  # nodes
MAX_DEPTH = 32  # of calls within calls
_STANDARD = "", "ai.onnx"  # the two names of the standard operators' domain


def inlined(model: Any, is_read_whole: Callable[[Any], bool]) -> Any:
    """Return the model with its functions' bodies in place of their calls.

    A call for which `is_read_whole` holds stays, since we have a translation of our own for it.
    """
    called = {(node.domain, node.op_type): node for node in _all_nodes(model)}
    kept = [key for key, node in called.items() if is_read_whole(node)]
    bodies = {_key(f, f.name): f.node for f in model.functions if (f.domain, f.name) not in kept}
    depths = _depths(model.graph.node, bodies)
    # The outermost come first, since only then is it known which attributes a call leaves out.
    for depth in sorted(set(depths.values()), reverse=True):
        level = [f for f in model.functions if depths.get(_key(f, f.name)) == depth]
        model = _expanded(model, level)
    return model


def _expanded(model: Any, functions: list[Any]) -> Any:
    from onnx import inliner

    # The onnx package's inliner ignores the defaults of attributes, so each call is given them.
    defaults = {_key(function, function.name): function.attribute_proto for function in functions}
    for node in model.graph.node:
        given = {attribute.name for attribute in node.attribute}
        own = defaults.get(_key(node, node.op_type), ())
        node.attribute.extend(attribute for attribute in own if attribute.name not in given)
    for function in functions:
        _share_opset(function, model)
    try:
        return inliner.inline_selected_functions(model, [(f.domain, f.name) for f in functions])
    except Exception as error:  # its C++ raises several kinds for a damaged file
        raise InputError(f"its local functions cannot be expanded: {error}") from error


def _share_opset(function: Any, model: Any) -> None:
    """Give a function the model's opset, under which its operators must mean the same."""
    own, shared = (
        next((each for each in owner.opset_import if each.domain in _STANDARD), None)
        for owner in (function, model)
    )
    if not own or not shared or own.version == shared.version:
        return
    for name in {node.op_type for node in function.node if node.domain in _STANDARD}:
        require(
            _last_change(name, own.version) == _last_change(name, shared.version),
            f"the function {brief(function.name)} is of opset {own.version} and the model of "
            f"{shared.version}, between which {brief(name)} changed",
        )
    own.version = shared.version


def _last_change(operator: str, opset: int) -> int | None:
    """Return the opset that defined an operator as it is in `opset`, if it is there at all."""
    from onnx import defs

    try:
        return defs.get_schema(operator, opset).since_version
    except (defs.SchemaError, TypeError):  # the latter for an opset beyond 32 bits
        return None


def _all_nodes(model: Any) -> list[Any]:
    return [*model.graph.node, *(node for function in model.functions for node in function.node)]


def _key(record: Any, name: str) -> tuple[str, str, str]:
    return "" if record.domain in _STANDARD else record.domain, name, record.overload


def _depths(top: Any, bodies: dict[tuple[str, str, str], Any]) -> dict[Any, int]:
    """Return how deep each function's calls nest.

    It refuses recursion, and calls that would multiply without bound, before any is expanded.
    """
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
    return depths
