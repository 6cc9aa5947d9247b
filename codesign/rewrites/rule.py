"""A rewrite rule as one record."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

# Rows by relation name. They hold numbers and our own words, never a user's text.
Facts: TypeAlias = Mapping[str, Iterable[tuple[int | str, ...]]]


@dataclass(frozen=True, kw_only=True)
class Rule:
    """Where `pattern` matches and `guard` holds, the class bound to `it` also equals `result`.

    All are egglog text. `records` adds facts for other rules. A rule carries no cost.
    """

    name: str
    pattern: str
    guard: str = ""
    result: str = ""
    records: str = ""

    def egglog(self) -> str:
        union = f"(union it {self.result})" if self.result else ""
        return f'(rule ({self.pattern} {self.guard}) ({union} {self.records}) :name "{self.name}")'
