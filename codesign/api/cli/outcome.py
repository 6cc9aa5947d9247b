"""What a command has to say."""

from typing import Any, NamedTuple


class Outcome(NamedTuple):
    data: dict[str, Any]  # for --json
    text: str
    passed: bool = True


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
