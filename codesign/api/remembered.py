"""The best choices that the tuner has found on each machine, kept in the cache."""

from typing import Any

from codesign.api.backends import Backend, Choice
from codesign.base.cache import TUNED, cache_folder, read_record, write_record
from codesign.base.errors import InputError
from codesign.base.files import read_json
from codesign.software.statements import Statement


class Remembered:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def _key(self, statement: Statement) -> str:
        return f"{self._backend.name}-{self._backend.identity}/{statement.key}"

    def choice(self, statement: Statement) -> Choice:
        """Return the tuned choice for a statement, or the usual one if none is stored and sound."""
        usual, key = self._backend.usual(statement), self._key(statement)
        stored: Choice = read_record(TUNED, key) or _from_first_release(key)
        sane = stored.keys() == usual.keys() and all(
            type(n) is int and -4 < n <= 1024 for n in stored.values()
        )
        positive = sane and all(n > 0 for name, n in stored.items() if name not in ("grain", "mma"))
        return stored if positive and abs(stored.get("grain", 0)) < 4 else usual

    def keep(self, statement: Statement, choice: Choice) -> None:
        write_record(TUNED, self._key(statement), choice)


def _from_first_release(key: str) -> dict[str, Any]:
    """Read a choice that was stored as a plain file, so that an upgrade loses no tuning."""
    try:
        stored = read_json(cache_folder() / TUNED / f"{key}.json")
    except InputError:
        return {}
    return stored if isinstance(stored, dict) and stored.pop("format", None) == 1 else {}
