"""The errors that users see."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class CodesignError(Exception):
    """The base of every error that codesign raises on purpose."""


class InputError(CodesignError):
    """A file, an argument or an array is not what it must be."""


class ToolError(CodesignError):
    """A needed tool or device is missing, or did not work."""


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """Words for a name that is none of `known`, with the nearest one that is."""
    choices = sorted(known)
    nearest = get_close_matches(str(name), choices, n=1)
    hint = f" (did you mean {nearest[0]!r}?)" if nearest else ""
    expected = f"expected one of: {', '.join(choices)}" if choices else "none is expected"
    return f"unknown {what} {name!r}{hint}; {expected}"


def check_choice(what: str, name: object, known: Collection[str]) -> None:
    if not isinstance(name, str) or name not in known:
        raise InputError(unknown(what, name, known))


@contextmanager
def located(where: str) -> Iterator[None]:
    """Put a place before the words of an error, which stays what it is."""
    try:
        yield
    except CodesignError as error:
        error.args = (f"{where}: {error}",)
        raise
