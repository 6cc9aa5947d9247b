"""Writing bundles into folders that may hold an earlier build, part of one, or a user's files."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from codesign.base.errors import InputError
from codesign.base.files import write_files
from codesign.toolflow.bundle.manifest import MANIFEST

# It is the first file to appear and the last to go, so it marks a build that was killed part-way.
UNFINISHED = ".codesign-unfinished"
_EXPLANATION = b"A build into this folder has not finished. Run it again.\n"


def write_bundles(bundles: Mapping[Path, Mapping[Path, bytes]]) -> list[Path]:
    """Write the files of each folder's bundle, and return their paths.

    A user's project has a README and a Makefile too, so files are replaced only in a folder that
    a build has written to before.
    """
    for folder, own in bundles.items():
        if not any((folder / name).exists() for name in (MANIFEST, UNFINISHED)):
            for path in (path for path, content in own.items() if _would_lose(path, content)):
                raise InputError(
                    f"{path}: it is there already with other contents, and {folder} has no "
                    f"{MANIFEST} to show that it is from a build; use a new folder"
                )
    markers = {folder / UNFINISHED: _EXPLANATION for folder in bundles}
    files = {path: content for own in bundles.values() for path, content in own.items()}
    write_files(markers | files)
    for marker in markers:
        marker.unlink(missing_ok=True)
    return list(files)


def _would_lose(path: Path, content: bytes) -> bool:
    """Say whether `path` is a file that holds something other than `content`."""
    if not path.is_file():
        return False
    with suppress(OSError):
        return path.stat().st_size != len(content) or path.read_bytes() != content
    return True
