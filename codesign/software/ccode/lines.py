"""Laying out lines of C."""

from collections.abc import Iterable, Iterator


def block(header: str, lines: Iterable[str]) -> Iterator[str]:
    """Yield the lines indented, in braces after the header."""
    yield f"{header} {{".strip()
    yield from (f"  {line}" for line in lines)
    yield "}"
