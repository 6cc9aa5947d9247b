"""What validation reports, as data and as text."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from textwrap import indent
from typing import Any

from codesign.base.errors import InputError

SHOWN_IN_ERRORS = 10


@dataclass(frozen=True)
class Context:
    """A place in the graph that an issue is about."""

    name: str
    jsonpath: str
    data: Any = None

    def to_json(self) -> dict[str, Any]:
        data = {} if self.data is None else {"data": self.data}
        return {"name": self.name, "jsonpath": self.jsonpath, **data}

    def __str__(self) -> str:
        heading = f"  - {self.name}:: {self.jsonpath}"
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

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = {"type": self.type}
        if self.params:
            data["params"] = dict(sorted(self.params.items()))
        data["summary"] = self.summary
        if self.contexts:
            data["contexts"] = [context.to_json() for context in self.contexts]
        return data

    def __str__(self) -> str:
        params = "".join(f"\n   └> {key}: {value}" for key, value in sorted(self.params.items()))
        heading = f"* Error [{self.type}]: {self.summary}{params}"
        return "\n\n".join([heading, *map(str, self.contexts)])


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
        self.issues = list(issues)
