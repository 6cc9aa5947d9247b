"""The results of finished jobs, in the cache."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from codesign.base.cache import cache_folder
from codesign.base.errors import InputError
from codesign.base.files import digest, json_bytes, read_json, write_files

FORMAT = 1


@cache
def fingerprint() -> str:
    """Of codesign's own files, so that a result is never taken from other code."""
    files = sorted(Path(__file__).parent.parent.rglob("*.*"))
    return digest(
        *(path.read_bytes() for path in files if path.suffix != ".pyc" and path.is_file())
    )


class Entry:
    """A file appears whole or not at all, so commands can share the cache or be killed."""

    def __init__(self, *key: str) -> None:
        self._path = cache_folder() / "jobs" / f"{digest(fingerprint(), *key)[:32]}.json"

    def read(self) -> Any:
        """None unless it is there, and sound."""
        with suppress(InputError):
            if isinstance(stored := read_json(self._path), dict) and stored.get("format") == FORMAT:
                return stored.get("result")
        return None

    def write(self, result: Any) -> None:
        with suppress(InputError):  # without a cache the job would only be done again
            write_files({self._path: json_bytes({"format": FORMAT, "result": result})})

    def forget(self) -> None:
        with suppress(OSError):
            self._path.unlink()
