"""The cache: what has been built or measured, checked whenever it is read, within a size limit.

An entry is a folder named by its kind and its key. It is filled as a draft, sealed with a checksum
of all its files, and then renamed into place, so it appears whole or not at all. An entry that no
longer matches its checksum counts as absent, and is made again.

All entries lie in one subfolder of the cache, and nothing outside that is ever deleted. Commands
lock that subfolder briefly: shared to check an entry, and exclusively to add or remove one.

A folder's modification time is its last use. Over the limit, the least recently used entries go,
but none that was used in the last few minutes, because its user may be about to open its files.
"""

import errno
import fcntl
import hashlib
import json
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from codesign.base.drafts import draft_folder, locked
from codesign.base.errors import InputError, ToolError
from codesign.base.files import as_path, digest
from codesign.base.progress import notice

DEFAULT_GIGABYTES = 5
IN_USE_SECONDS = 600
EVICT_EVERY_SECONDS = 60  # adding up sizes takes a look at every file

# Only `tune` can make these again, and each is tiny, so they are never evicted.
TUNED = "tuned"

_ENTRY_NAME = re.compile(r"(?P<kind>[a-z]+)-[0-9a-f]{32}")
_CHECKSUM, _RECORD, _LAST_EVICTION = "checksum", "record.json", "last-eviction"
_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


def cache_folder() -> Path:
    return as_path(os.environ.get("CODESIGN_CACHE") or user_cache_path("codesign")).absolute()


def entries_folder() -> Path:
    return cache_folder() / "codesign-entries"


def cached(kind: str, key: str, make: Callable[[Path], None]) -> Path:
    """Return the folder of an entry. If it is absent or damaged, `make` first fills a new one."""
    return lookup(kind, key) or _store(_entry(kind, key), make, replace=False)


def lookup(kind: str, key: str) -> Path | None:
    """Return the folder of an entry, or None if it is absent. A damaged one is removed."""
    entry = _entry(kind, key)
    try:
        with locked(entry.parent, fcntl.LOCK_SH):
            if not os.path.lexists(entry):
                return None
            if _is_sound(entry):
                _mark_used(entry)
                return entry
    except OSError:
        return None
    notice(f"the cache's entry {entry} is damaged, so it is not used")
    _remove(entry, unless_sound=True)  # another command may have made it again since
    return None


def read_record(kind: str, key: str) -> Any:
    """Return what `write_record` stored, or None if it is absent or damaged."""
    if entry := lookup(kind, key):
        with suppress(FileNotFoundError):  # another command may have discarded it since
            return json.loads((entry / _RECORD).read_bytes())
    return None


def write_record(kind: str, key: str, value: Any) -> None:
    """Store a JSON value as an entry, in place of any earlier one."""

    def make(folder: Path) -> None:
        (folder / _RECORD).write_text(json.dumps(value), encoding="utf-8")

    _store(_entry(kind, key), make, replace=True)


def discard(kind: str, key: str) -> None:
    """Remove an entry, if it is there and can be removed."""
    _remove(_entry(kind, key), unless_sound=False)


def _remove(entry: Path, *, unless_sound: bool) -> None:
    with suppress(OSError), draft_folder(entry.parent) as trash:
        with locked(entry.parent, fcntl.LOCK_EX):
            if not (unless_sound and _is_sound(entry)):
                entry.rename(trash / entry.name)


def _entry(kind: str, key: str) -> Path:
    return entries_folder() / f"{kind}-{digest(key)[:32]}"


def _checksum(folder: Path) -> bytes:
    """Hash the folder's name, and each file's name, contents and permission to run."""
    parts = [folder.name]
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path != folder / _CHECKSUM:
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").hexdigest()
            parts += [ascii(path.relative_to(folder).parts), content]
            parts.append(str(path.stat().st_mode & 0o100))
    return digest(*parts).encode()


def _is_sound(entry: Path) -> bool:
    try:
        return (entry / _CHECKSUM).read_bytes() == _checksum(entry)
    except OSError:
        return False


def _mark_used(entry: Path) -> None:
    with suppress(OSError):  # a cache that is read-only still serves
        os.utime(entry)


def _store(entry: Path, make: Callable[[Path], None], *, replace: bool) -> Path:
    """Make an entry. Unless `replace`, a sound one that another command made meanwhile stays."""
    limit, is_making = _limit_bytes(), False
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with draft_folder(entry.parent) as draft:
            (new := draft / entry.name).mkdir()
            is_making = True
            make(new)
            is_making = False
            (new / _CHECKSUM).write_bytes(_checksum(new))
            with locked(entry.parent, fcntl.LOCK_EX):
                if replace or not _is_sound(entry):
                    with suppress(FileNotFoundError):
                        entry.rename(draft / "replaced")
                    new.rename(entry)
                _mark_used(entry)
    except OSError as error:
        if is_making and error.errno not in _NO_ROOM:
            raise
        raise ToolError(
            f"cannot write to the cache {cache_folder()}: {error.strerror}; "
            "set CODESIGN_CACHE to a writable folder"
        ) from error
    with suppress(OSError):  # the entry is made, and the next one tries again
        _evict(entry.parent, limit)
    return entry


def _limit_bytes() -> float:
    text = os.environ.get("CODESIGN_CACHE_GB") or DEFAULT_GIGABYTES
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise InputError(f"CODESIGN_CACHE_GB must be a number of gigabytes, 0 or more, not {text!r}")


def _evict(folder: Path, limit: float) -> None:
    """Remove the least recently used entries, until the rest take at most `limit` bytes."""
    stamp = folder / _LAST_EVICTION
    if stamp.exists() and abs(_age(stamp)) < EVICT_EVERY_SECONDS:
        return
    stamp.touch()
    entries: list[tuple[float, int, Path]] = []
    for entry in folder.iterdir():
        if (name := _ENTRY_NAME.fullmatch(entry.name)) and name["kind"] != TUNED:
            with suppress(FileNotFoundError):  # other commands remove entries too
                size = sum(path.lstat().st_size for path in (entry, *entry.rglob("*")))
                entries.append((entry.stat().st_mtime, size, entry))
    excess = sum(size for _, size, _ in entries) - limit
    if excess <= 0:
        return
    # Under the lock entries are only renamed. The slow deletion comes once it is released.
    with draft_folder(folder) as trash, locked(folder, fcntl.LOCK_EX):
        for _, size, entry in sorted(entries):
            if excess <= 0:
                break
            with suppress(FileNotFoundError):
                if _age(entry) < IN_USE_SECONDS:
                    continue
                entry.rename(trash / entry.name)
            excess -= size


def _age(path: Path) -> float:
    return time.time() - path.stat().st_mtime
