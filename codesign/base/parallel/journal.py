"""The results of finished jobs, in the cache."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from codesign.base.cache import discard, read_record, write_record
from codesign.base.errors import ToolError
from codesign.base.files import digest

_KIND = "jobs"


@cache
def fingerprint() -> str:
    """Of codesign's own files, so that a result is never taken from other code."""
    files = sorted(Path(__file__).parents[2].rglob("*.*"))
    return digest(
        *(path.read_bytes() for path in files if path.suffix != ".pyc" and path.is_file())
    )


class Entry:
    """The place of one job's result. `key` says all that the result depends on."""

    def __init__(self, *key: str) -> None:
        self._key = digest(fingerprint(), *key)

    def read(self) -> Any:
        """Return the result, or None if it is absent or damaged."""
        return read_record(_KIND, self._key)

    def write(self, result: Any) -> None:
        with suppress(ToolError):  # without a cache the job would only be done again
            write_record(_KIND, self._key, result)

    def forget(self) -> None:
        discard(_KIND, self._key)
