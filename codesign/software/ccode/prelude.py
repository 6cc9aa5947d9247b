"""The helpers that generated C calls."""

from pathlib import Path


def integer_helpers() -> str:
    return Path(__file__).with_name("integers.h").read_text(encoding="utf-8")


def prelude() -> str:
    """Return all the helpers. The functions of math.h must be declared before them."""
    return (
        f"{integer_helpers()}\n{Path(__file__).with_name('floats.h').read_text(encoding='utf-8')}"
    )
