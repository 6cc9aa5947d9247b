"""The stages that check raw JSON: the envelope, the types, and the schemas."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from codesign.base.errors import InputError, unknown
from codesign.base.table import Table
from codesign.ir.issues import Context, Issue, node_path
from codesign.ir.schemas import BODIES, MAX_NODES, TAGS

_NODE_KEYS = ("id", "type", "label", "body", "tags")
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
    from fastjsonschema import JsonSchemaValueException

    of_body = lru_cache(None)(lambda uri: compiled(nodes[uri]))
    of_tag = lru_cache(None)(lambda uri: compiled(tags[uri]))
    for node in document["nodes"]:
        try:
            of_body(node["type"])(node["body"])
        except JsonSchemaValueException as error:
            yield _violation(error, node, ".body", {"schemaPath": node["type"]})
        for tag, value in node.get("tags", {}).items():
            try:
                of_tag(tag)(value)
            except JsonSchemaValueException as error:
                about = {"schemaPath": tag, "annotationType": tag}
                yield _violation(error, node, f".annotations['{tag}']", about)


def compiled(schema: Any) -> Callable[[Any], Any]:
    try:
        return _compiled(json.dumps(schema))
    except (ValueError, TypeError, AttributeError, LookupError, re.error) as error:
        raise InputError(f"not a JSON schema: {error}") from error


@lru_cache(maxsize=2**8)
def _compiled(schema: str) -> Callable[[Any], Any]:
    import fastjsonschema

    def refuse(uri: str) -> None:
        raise ValueError(f"it may refer only to its own parts, not to {uri}")

    handlers = dict.fromkeys(("http", "https", "ftp", "file", "data"), refuse)
    validator: Callable[[Any], Any] = fastjsonschema.compile(
        json.loads(schema), handlers, use_default=False
    )
    return validator


def _violation(error: Any, node: Any, within: str, about: dict[str, str]) -> Issue:
    inner = str(error.name).removeprefix("data")
    params = {
        "path": f"${inner}",
        "keyword": str(error.rule),
        "keywordArgs": str(error.rule_definition),
        "nodeType": node["type"],
    }
    summary = _misspelt(error) or f"${error.message.removeprefix('data')}"
    place = Context("Data", node_path(node["id"], within + inner))
    return Issue(summary, [place], "JSD_ERROR", params | about)


def _misspelt(error: Any) -> str | None:
    """A key that is missing is most likely there under another name."""
    if error.rule not in ("required", "additionalProperties"):
        return None
    known = error.definition.get("properties", {})
    closed = error.definition.get("additionalProperties") is False
    return next((unknown("key", k, known) for k in error.value if closed and k not in known), None)
