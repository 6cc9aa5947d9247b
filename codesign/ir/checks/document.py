"""The stages that check raw JSON: the envelope, the types, and the schemas."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache, reduce
from itertools import islice
from operator import getitem
from typing import Any, NoReturn

from codesign.base.errors import InputError, unknown
from codesign.base.table import Table
from codesign.ir.issues import Context, Issue, node_path
from codesign.ir.schemas import BODIES, MAX_NODES, TAGS

_NODE_KEYS = ("id", "type", "label", "body", "tags")
_MOST_VIOLATIONS = 20  # of one body or tag
_MOST_HINTS = 100  # finding the nearest name is slow


def check_envelope(document: Any, where: str) -> None:
    """Refuse what is not a loom document at all."""
    if isinstance(document, dict) and "mappings" in document:
        raise InputError(f"{where}: this is a design, not a workload")
    graph = Table(document, f"{where}: loom graph", ["id", "nodes"])
    nodes = graph.items("nodes")
    if len(nodes) > MAX_NODES:
        raise InputError(f"{where}: {len(nodes):,} nodes is over the limit of {MAX_NODES:,}")
    graph.text("id", "")
    for position, data in enumerate(nodes):
        node = Table(data, f"{where}: nodes[{position}]", _NODE_KEYS)
        node.text("id")
        node.text("type")
        node.text("label", "")
        node.value("body")
        if not isinstance(node.value("tags", {}), dict):
            raise node.wrong("tags", "an object")


def type_issues(
    document: Any, dialect: str, nodes: Mapping[str, Any], tags: Mapping[str, Any]
) -> Iterator[Issue]:
    summaries: dict[tuple[str, str], str] = {}

    def stray(node: Any, what: str, uri: str, known: Mapping[str, Any]) -> Issue:
        if (what, uri) not in summaries:
            explained = uri not in BODIES | TAGS and len(summaries) < _MOST_HINTS
            elsewhere = f"The {what} {uri!r} is not in the dialect {dialect}"
            summaries[what, uri] = unknown(what, uri, known) if explained else elsewhere
        return Issue(summaries[what, uri], [Context("Node", node_path(node["id"]))])

    for key, count in Counter(node["id"].lower() for node in document["nodes"]).items():
        if count > 1:
            yield Issue(f"{count} nodes share the id {key}", [Context("Id", node_path(key))])
    for node in document["nodes"]:
        if node["type"] not in nodes:
            yield stray(node, "node type", node["type"], nodes)
        for tag in node.get("tags", ()):
            if tag not in tags:
                yield stray(node, "tag type", tag, tags)


def schema_issues(
    document: Any, nodes: Mapping[str, Any], tags: Mapping[str, Any]
) -> Iterator[Issue]:
    of_body = cache(lambda uri: compiled(nodes[uri]))
    of_tag = cache(lambda uri: compiled(tags[uri]))
    for node in document["nodes"]:
        try:
            if not (validator := of_body(node["type"])).is_valid(node["body"]):
                yield from _violations(validator, nodes[node["type"]], node, None)
            for tag, value in node.get("tags", {}).items():
                if not (validator := of_tag(tag)).is_valid(value):
                    yield from _violations(validator, tags[tag], node, tag)
        except ValueError as error:  # such as half of a surrogate pair
            yield Issue(ascii(str(error)), [Context("Node", node_path(node["id"]))], "JSD_ERROR")


def compiled(schema: Any) -> Any:
    import jsonschema_rs

    def refuse(uri: str) -> NoReturn:
        raise ValueError("a schema may refer only to its own parts")

    try:
        return jsonschema_rs.validator_for(schema, retriever=refuse)
    except (ValueError, TypeError, jsonschema_rs.ReferencingError) as error:
        raise InputError(f"not a JSON schema: {str(error).splitlines()[0]}") from error


def _violations(validator: Any, schema: Any, node: Any, tag: str | None) -> Iterator[Issue]:
    value, within = (
        (node["tags"][tag], f".annotations['{tag}']") if tag else (node["body"], ".body")
    )
    errors = list(islice(validator.iter_errors(value), _MOST_VIOLATIONS))
    # A key that is missing is most likely there under another name.
    strays = [e.instance_path for e in errors if e.schema_path[-1:] == ["additionalProperties"]]
    for error in errors:
        *owner, keyword = error.schema_path or [""]
        if keyword == "required" and error.instance_path in strays:
            continue
        inner = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in error.instance_path)
        rules, summary = _within(schema, owner), f"${inner}: {error.message[-200:]}"
        if keyword == "additionalProperties" and isinstance(error.instance, dict):
            known = rules.get("properties", {})
            hints = (unknown("key", key, known) for key in error.instance if key not in known)
            summary = next(hints, summary)
        params = {
            "path": f"${inner}",
            "schemaPath": "/".join(map(str, [tag or node["type"], *error.schema_path])),
            "keyword": str(keyword),
            "keywordArgs": json.dumps(rules.get(keyword)),
            "nodeType": node["type"],
            **({"annotationType": tag} if tag else {}),
        }
        place = Context("Data", node_path(node["id"], within + inner))
        yield Issue(summary, [place], "JSD_ERROR", params)


def _within(schema: Any, path: list[Any]) -> Mapping[str, Any]:
    try:
        found = reduce(getitem, path, schema)
    except (LookupError, TypeError):
        return {}
    return found if isinstance(found, dict) else {}
