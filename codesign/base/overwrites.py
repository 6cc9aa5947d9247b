"""Keeping a command from writing over a file that it reads.

Within `protecting_inputs`, every reader notes its file, and every writer asks first. Files are
told apart by device and inode, so links and other spellings of a name make no difference. A
destination is claimed before the work begins, so the clash is found at the claim or at the read,
whichever comes second. Outside that block nothing is noted: a Python session may load a file, and
later save to it.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from codesign.base.errors import InputError

_Identity: TypeAlias = tuple[int, int]


@dataclass
class _Files:
    inputs: dict[_Identity, Path] = field(default_factory=dict)
    outputs: dict[_Identity, Path] = field(default_factory=dict)
    named_by_content: set[Path] = field(default_factory=set)


_current: ContextVar[_Files] = ContextVar("files")


@contextmanager
def protecting_inputs() -> Iterator[None]:
    """Treat the block as one command. A block within another is part of the outer one."""
    token = _current.set(_files())
    try:
        yield
    finally:
        _current.reset(token)


def note_input(path: Path) -> None:
    """Record that the command reads a file. Raises if it is also to be written."""
    if identity := _identity(path):
        files = _files()
        if identity in files.outputs:
            raise _clash(path, files.outputs[identity])
        files.inputs[identity] = path


def inputs_so_far() -> set[Path]:
    """Return the files that the command has read so far."""
    return set(_files().inputs.values())


def note_named_by_content(paths: set[Path]) -> None:
    """Let these inputs be written again under their own names, which follow from what they mean."""
    _files().named_by_content.update(paths)


def claim_output(path: Path) -> None:
    """Record that the command will write a file. Raises if it is also read."""
    if identity := _identity(path):
        files = _files()
        if identity in files.inputs:
            raise _clash(files.inputs[identity], path)
        files.outputs[identity] = path


def is_unchanged_input(path: Path, content: bytes | Path) -> bool:
    """Say whether `path` is an input that already holds `content`, and so needs no writing.

    Raises if it is an input that holds something else.
    """
    files, identity = _files(), _identity(path)
    if not identity or not (source := files.inputs.get(identity)):
        return False
    if source in files.named_by_content and source.name == path.name:
        return False
    if source.read_bytes() != content:
        raise _clash(source, path)
    return True


def _files() -> _Files:
    return _current.get(_Files())


def _identity(path: Path) -> _Identity | None:
    try:
        # `new/../net.csv` is `net.csv` as soon as the writer has made the folder `new`.
        status = Path(os.path.realpath(path)).stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _clash(source: Path, destination: Path) -> InputError:
    alias = f" (as {destination})" * (source != destination)
    return InputError(
        f"{source}: it is an input, and would be written over{alias}; choose another output"
    )
