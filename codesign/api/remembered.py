"""The best choices that the tuner has found on each machine, kept in the cache."""

from pathlib import Path

from codesign.api.backends import Backend, Choice
from codesign.base.cache import cache_folder
from codesign.base.errors import InputError
from codesign.base.files import json_bytes, read_json, write_files
from codesign.software.statements import Statement

FORMAT = 1


class Remembered:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.folder = cache_folder() / "tuned" / f"{backend.name}-{backend.identity}"

    def _file(self, statement: Statement) -> Path:
        return self.folder / f"{statement.key}.json"

    def choice(self, statement: Statement) -> Choice:
        """The usual one, unless there is a whole file of this format."""
        usual, path = self._backend.usual(statement), self._file(statement)
        try:
            stored = read_json(path) if path.exists() else None
        except InputError:
            return usual
        if not isinstance(stored, dict) or stored.pop("format", None) != FORMAT:
            return usual
        sane = stored.keys() == usual.keys() and all(
            type(n) is int and -4 < n <= 1024 for n in stored.values()
        )
        positive = sane and all(n > 0 for name, n in stored.items() if name not in ("grain", "mma"))
        return stored if positive and abs(stored.get("grain", 0)) < 4 else usual

    def keep(self, statement: Statement, choice: Choice) -> None:
        write_files({self._file(statement): json_bytes({"format": FORMAT, **choice})})
