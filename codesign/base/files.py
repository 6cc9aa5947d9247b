"""Reading users' files within limits, and writing ours without losing earlier ones."""

import codecs
import hashlib
import json
import os
import re
import shutil
import stat
import tomllib
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeAlias

from codesign.base.drafts import draft_folder
from codesign.base.errors import InputError
from codesign.base.overwrites import claim_output, is_unchanged_input, note_input

PathLike: TypeAlias = str | os.PathLike[str]

MAX_FILE_BYTES = 2**31
MAX_JSON_BYTES = 2**28
MAX_TOML_BYTES = 2**20
MAX_NESTING = 64

_AS_SQUARE = bytes.maketrans(b"{}", b"[]")
_NO_MARKS = bytes(set(range(256)) - set(b'"[]{}'))
_one_line = json.JSONEncoder(check_circular=False).encode


def as_path(name: object) -> Path:
    """Turn a name that a user gave into a path, with a leading `~` expanded."""
    if not isinstance(name, str | os.PathLike) or "\0" in str(name):
        raise InputError(f"expected a file's or a folder's name, not {type(name).__name__}")
    # Unlike Path.expanduser, this leaves alone a name such as `~draft.csv`, which is no user's.
    path = Path(os.path.expanduser(name))  # noqa: PTH111
    # Path drops the dot of `./~`, which a second call would then take for the home folder.
    return path.absolute() if path.parts[:1] == ("~",) else path


def check_destination(path: Path, *suffixes: str) -> None:
    """Refuse a destination with another suffix, lest a slip write over another sort of file."""
    if path.suffix not in suffixes:
        raise InputError(f"{path}: this file's name must end in {' or '.join(suffixes)}")
    check_writable(path)


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path}: not a file")
        if status.st_size > limit:
            raise InputError(f"{path}: {status.st_size:,} bytes is over the limit of {limit:,}")
        note_input(path)
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from error
    if not content:
        raise InputError(f"{path}: the file is empty")
    return content


def read_text(path: Path, limit: int) -> str:
    """Return a file's text, whichever ordinary encoding and line ending it was saved in."""
    content = read_bytes(path, limit)
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encodings = ["utf-32"]
    elif content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    else:
        encodings = ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            return content.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
        except UnicodeDecodeError:
            continue
    raise InputError(f"{path}: not text in UTF-8, UTF-16 or Windows-1252")


def read_json(path: Path) -> Any:
    def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        table = dict(pairs)
        if len(table) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise ValueError(f"the key {key!r} appears twice in one object")
        return table

    def refuse_constant(word: str) -> None:
        raise ValueError(f"{word} is not a JSON number")

    text = read_text(path, MAX_JSON_BYTES)
    try:
        data = json.loads(text, object_pairs_hook=unique_keys, parse_constant=refuse_constant)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"{path}: {place}: not valid JSON: {error.msg}") from error
    except ValueError as error:
        raise InputError(f"{path}: not valid JSON: {error}") from error
    except RecursionError:
        raise _too_deep(path) from None
    _check_nesting(text, path)
    return data


def _check_nesting(text: str, path: Path) -> None:
    """Refuse JSON that is nested too deeply. Its text is far quicker to search than its values."""
    marks = re.sub(rb"\\.", b"", text.encode()).translate(_AS_SQUARE, _NO_MARKS)
    brackets = re.sub(rb'"[^"]*"', b"", marks.replace(b'""', b""))
    for _ in range(MAX_NESTING):
        brackets = brackets.replace(b"[]", b"")
    if brackets:
        raise _too_deep(path)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        data = tomllib.loads(read_text(path, MAX_TOML_BYTES))
        _check_nesting(json.dumps(data, default=str), path)
    except ValueError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from error
    except RecursionError:
        raise _too_deep(path) from None
    return data


def _too_deep(path: Path) -> InputError:
    return InputError(f"{path}: nested deeper than the limit of {MAX_NESTING} levels")


def json_bytes(data: Any) -> bytes:
    """Return indented JSON, with each of a graph's nodes on one line since those are many."""

    def spell(value: Any, indent: str, key: str = "") -> str:
        inner = f"{indent} "
        if isinstance(value, dict) and value:
            parts = [f"{json.dumps(k)}: {spell(v, inner, k)}" for k, v in value.items()]
            return _bracketed("{}", parts, indent)
        if isinstance(value, list) and value and key in ("nodes", "placements"):
            return _bracketed("[]", list(map(_one_line, value)), indent)
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return _bracketed("[]", [spell(item, inner) for item in value], indent)
        return json.dumps(value)

    return f"{spell(data, '')}\n".encode()


def _bracketed(brackets: str, parts: list[str], indent: str) -> str:
    lines = ",".join(f"\n{indent} {part}" for part in parts)
    return f"{brackets[0]}{lines}\n{indent}{brackets[1]}"


def digest(*parts: bytes | str) -> str:
    """Return a hash of the parts that also depends on where each ends."""
    total = hashlib.sha256()
    for part in parts:
        total.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return total.hexdigest()


def check_writable(path: Path) -> None:
    """Refuse a destination early, before the work that would fill it."""
    _check_place(path)
    claim_output(path)


def _check_place(path: Path) -> None:
    try:
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: cannot write it: something else has that name")
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}") from error
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"{path}: cannot write it: {folder} is not a writable folder")


def write_files(files: Mapping[Path, bytes | Path]) -> list[Path]:
    """Write every file as a draft, then rename them in order. A path as content is copied.

    A full disk or a kill therefore leaves each earlier file whole. Callers list an index after
    the files that it names.
    """
    drafts: dict[Path, Path] = {}  # one in each folder, as a rename cannot cross file systems
    staged: dict[Path, Path] = {}
    path = Path()
    try:
        changed = {}
        for path, content in files.items():
            _check_place(path)
            if not is_unchanged_input(path, content):
                changed[path] = content
        with ExitStack() as held:
            for path, content in changed.items():
                if path.parent not in drafts:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    drafts[path.parent] = held.enter_context(draft_folder(path.parent))
                staged[path] = drafts[path.parent] / path.name
                if isinstance(content, Path):
                    shutil.copyfile(content, staged[path])
                else:
                    staged[path].write_bytes(content)
            for path, spare in staged.items():
                spare.replace(path)
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}") from error
    return list(files)


def check_own_folder(
    folder: Path, files: Mapping[Path, bytes], markers: Sequence[str], writer: str
) -> None:
    """Refuse to replace files, unless one of the `markers` shows that the `writer` made the folder.

    A user's own project has a README and a Makefile too.
    """
    if not any((folder / name).exists() for name in markers):
        for path in (path for path, content in files.items() if _would_lose(path, content)):
            raise InputError(
                f"{path}: it is there already with other contents, and {folder} has no "
                f"{markers[0]} to show that it is from {writer}; use a new folder"
            )


def _would_lose(path: Path, content: bytes) -> bool:
    """Say whether `path` is a file that holds something other than `content`."""
    if not path.is_file():
        return False
    with suppress(OSError):
        return path.stat().st_size != len(content) or path.read_bytes() != content
    return True


def inside(folder: Path, name: str, where: str) -> Path:
    """Return the file that a stored document names, which may not lie outside `folder`."""
    relative = Path(name)
    if relative.is_absolute() or ".." in relative.parts or "\0" in name:
        raise InputError(f"{where}: {name!r} must name a file within {folder}")
    return folder / relative
