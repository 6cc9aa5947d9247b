"""The structure of loom documents: JSON schemas, and the stages that check raw JSON."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from codesign.base.errors import InputError, unknown
from codesign.base.table import Table
from codesign.ir import loom
from codesign.ir.issues import Context, Issue, node_path

MAX_NODES = 1_000_000
MAX_RANK = 16

_UUID = r"^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"
_TEXT = {"type": "string"}
_ID = {"type": "string", "pattern": _UUID}


def _record(required: dict[str, Any], **optional: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": required | optional,
        "required": list(required),
        "additionalProperties": False,
    }


def _by_name(values: dict[str, Any]) -> dict[str, Any]:
    names = {"pattern": "^[a-zA-Z_][a-zA-Z0-9_]*$"}
    return {"type": "object", "propertyNames": names, "additionalProperties": values}


def _per_axis(items: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": items, "maxItems": MAX_RANK}


def _count(least: int) -> dict[str, Any]:
    return {"type": "integer", "minimum": least, "maximum": 2**63 - 1}


_POINT = _per_axis(_count(-(2**63)))
_RANGE = _record({"start": _POINT, "end": _POINT})
_SELECTIONS = _by_name(
    {"type": "array", "minItems": 1, "items": _record({"tensorId": _ID, "range": _RANGE})}
)
_AFFINE_MAP = _record({"projection": _per_axis(_POINT), "offset": _POINT})
_PROJECTIONS = _by_name(
    {"type": "array", "items": _record({"affineMap": _AFFINE_MAP, "shape": _POINT})}
)

BODIES = {
    loom.Tensor.TYPE: _record({"dtype": _TEXT, "range": _RANGE}),
    loom.Operation.TYPE: _record(
        {"kernel": _TEXT}, params=_by_name({}), inputs=_SELECTIONS, outputs=_SELECTIONS
    ),
    loom.Application.TYPE: _record({"operationId": _ID}, inputs=_SELECTIONS, outputs=_SELECTIONS),
    loom.Note.TYPE: _record({"message": _TEXT}),
}

TAGS = {
    loom.SIGNATURE: _record({"inputs": _PROJECTIONS, "outputs": _PROJECTIONS}),
    loom.INDEX: _RANGE,
    loom.SEQUENCE_POINT: _record({}),
    loom.CONSTANT: _record({"file": _TEXT, "key": _TEXT}),
    loom.PORT: _record(
        {"direction": {"enum": ["input", "output"]}, "name": _TEXT, "position": _count(0)}
    ),
    loom.PLACEMENT: _record({"unit": _TEXT}, rewrites={"type": "array", "items": _TEXT}),
    loom.TILING: _record({"order": _TEXT, "sizes": _by_name(_count(1))}),
}


def check_envelope(document: Any, where: str) -> None:
    """Refuse what is not a loom document at all."""
    if isinstance(document, dict) and "mappings" in document:
        raise InputError(f"{where}: this is a design, not a workload")
    graph = Table(document, f"{where}: loom graph", ["id", "nodes"])
    nodes = graph.items("nodes")
    if len(nodes) > MAX_NODES:
        raise InputError(f"{where}: {len(nodes):,} nodes is over the limit of {MAX_NODES:,}")
    if "id" in document:
        _check_id(graph)
    for position, data in enumerate(nodes):
        node = Table(data, f"{where}: nodes[{position}]", ["id", "type", "label", "body", "tags"])
        _check_id(node)
        node.text("type")
        node.text("label", "")
        node.value("body")
        if not isinstance(node.value("tags", {}), dict):
            raise node.wrong("tags", "an object")


def _check_id(table: Table) -> None:
    if not re.fullmatch(_UUID, table.text("id")):
        raise table.wrong("id", "a UUID")


def type_issues(document: Any) -> Iterator[Issue]:
    for node_id, count in Counter(node["id"].lower() for node in document["nodes"]).items():
        if count > 1:
            yield Issue(
                f"{count} nodes share the id {node_id}", [Context("Id", node_path(node_id))]
            )
    for node in document["nodes"]:
        place = [Context("Node", node_path(node["id"]))]
        if node["type"] not in BODIES:
            yield Issue(unknown("node type", node["type"], BODIES), place)
        for tag in node.get("tags", {}):
            if tag not in TAGS:
                yield Issue(unknown("tag type", tag, TAGS), place)


def schema_issues(document: Any) -> Iterator[Issue]:
    for node in document["nodes"]:
        about = {"nodeType": node["type"]}
        yield from _violations(node["type"], node["body"], node_path(node["id"], ".body"), about)
        for tag, value in node.get("tags", {}).items():
            path = node_path(node["id"], f".annotations['{tag}']")
            yield from _violations(tag, value, path, about | {"annotationType": tag})


@cache
def _validator(uri: str) -> Callable[[Any], Any]:
    import fastjsonschema

    validator: Callable[[Any], Any] = fastjsonschema.compile((BODIES | TAGS)[uri])
    return validator


def _violations(uri: str, value: Any, path: str, about: dict[str, str]) -> Iterator[Issue]:
    from fastjsonschema import JsonSchemaValueException

    try:
        _validator(uri)(value)
    except JsonSchemaValueException as error:
        inner = str(error.name).removeprefix("data")
        params = {
            "path": f"${inner}",
            "schemaPath": uri,
            "keyword": str(error.rule),
            "keywordArgs": str(error.rule_definition),
        }
        summary = _misspelt(error) or f"${error.message.removeprefix('data')}"
        yield Issue(summary, [Context("Data", path + inner)], "JSD_ERROR", params | about)


def _misspelt(error: Any) -> str | None:
    """A key that is missing is most likely there under another name."""
    if error.rule not in ("required", "additionalProperties"):
        return None
    known = error.definition.get("properties", {})
    return next((unknown("key", key, known) for key in error.value if key not in known), None)
