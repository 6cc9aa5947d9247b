"""Keeping what has been built."""

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from platformdirs import user_cache_path

from codesign.base.errors import ToolError


def cache_folder() -> Path:
    return Path(os.environ.get("CODESIGN_CACHE") or user_cache_path("codesign")).absolute()


def cached(kind: str, key: str, make: Callable[[Path], None]) -> Path:
    """The cache's folder for `key`, filled by `make` on first use.

    The folder appears whole or not at all, so commands can share the cache or be killed.
    """
    final = cache_folder() / kind / key[:32]
    if final.is_dir():
        return final
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix="draft-", dir=final.parent))
    except OSError as error:
        raise ToolError(
            f"cannot write to the cache {final.parent}: {error.strerror}; "
            "set CODESIGN_CACHE to a writable folder"
        ) from error
    try:
        make(draft)
        try:
            draft.rename(final)
        except OSError:
            if not final.is_dir():  # otherwise another command got there first
                raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return final
