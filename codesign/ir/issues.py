"""What validation reports, as data and as text."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from textwrap import indent
from typing import Any

from codesign.base.errors import InputError
from codesign.ir.loom import Node, last_word

SHOWN_IN_ERRORS = 10


@dataclass(frozen=True)
class Context:
    """A place in the graph that an issue is about."""

    name: str
    jsonpath: str = ""
    data: Any = None
    message: str = ""

    @classmethod
    def of(cls, node: Node, rest: str = "") -> "Context":
        """A node, or the place within it that the path `rest` leads to."""
        return cls(last_word(node.type), node_path(node.id, rest))

    def to_json(self) -> dict[str, Any]:
        texts = {key: text for key in ("message", "jsonpath") if (text := getattr(self, key))}
        return {"name": self.name, **texts, **({} if self.data is None else {"data": self.data})}

    def __str__(self) -> str:
        heading = f"  - {self.name}:: {self.jsonpath}".rstrip()
        heading += f"\n\n{indent(self.message, '    ')}" if self.message else ""
        if self.data is None:
            return heading
        text = json.dumps(self.data, indent=2, sort_keys=True, separators=(",", " : "))
        text = re.sub(r"\[\n[-\d,\s]*\]", lambda array: " ".join(array[0].split()), text)
        return f"{heading}\n\n{indent(text, '    |> ')}"


@dataclass(frozen=True)
class Issue:
    summary: str
    contexts: Sequence[Context] = ()
    type: str = "NodeValidationError"
    params: Mapping[str, str] = field(default_factory=dict)
    message: str = ""

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = {"type": self.type}
        if self.params:
            data["params"] = dict(sorted(self.params.items()))
        data["summary"] = self.summary
        if self.message:
            data["message"] = self.message
        if self.contexts:
            data["contexts"] = [context.to_json() for context in self.contexts]
        return data

    def __str__(self) -> str:
        params = "".join(f"\n   └> {key}: {value}" for key, value in sorted(self.params.items()))
        heading = f"* Error [{self.type}]: {self.summary}{params}"
        message = [indent(self.message, "  ")] if self.message else []
        return "\n\n".join([heading, *message, *map(str, self.contexts)])

    def reworded(self, change: Callable[[str], str]) -> "Issue":
        """With `change` made to each of its texts."""

        def within(data: Any) -> Any:
            if isinstance(data, dict):
                return {key: within(value) for key, value in data.items()}
            if isinstance(data, list):
                return list(map(within, data))
            return change(data) if isinstance(data, str) else data

        data = within(self.to_json())
        return Issue(**data | {"contexts": [Context(**each) for each in data.get("contexts", ())]})


def node_path(node_id: str, rest: str = "") -> str:
    return f"$.nodes['{node_id}']{rest}"


def report(issues: Sequence[Issue], most: int | None = None) -> str:
    if not issues:
        return "No Validation Issues"
    heading = f"Validation failed with {len(issues)} issues:"
    return "\n\n".join([heading, *map(str, issues[:most])]) + "\n"


class InvalidGraph(InputError):
    """A loom document that was read, but did not validate."""

    def __init__(self, where: str, issues: Sequence[Issue]) -> None:
        super().__init__(f"{where}: {report(issues, SHOWN_IN_ERRORS).rstrip()}")
        self.where, self.issues = where, list(issues)
