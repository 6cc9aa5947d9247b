"""Running plugins: a user's own file, and the entry points of installed packages."""

import sys
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType

from codesign.base.errors import CodesignError, InputError, located
from codesign.base.files import digest, read_bytes

GROUP = "codesign.plugins"
_MAX_BYTES = 2**22

# Modules that no other process can import by name.
FROM_FILES: list[ModuleType] = []


def run_file(path: Path) -> None:
    source = read_bytes(path, _MAX_BYTES)
    module = ModuleType(f"codesign_plugin_{digest(ascii(path.absolute()))[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    FROM_FILES.append(module)
    _guarded(str(path), lambda: exec(compile(source, path, "exec"), vars(module)))


def pickled(thing: object) -> bytes:
    """For a process of ours, which cannot import a plugin's file: so its code goes too."""
    import cloudpickle

    for module in FROM_FILES:
        if sys.modules.get(module.__name__) is module:
            cloudpickle.register_pickle_by_value(module)
    return bytes(cloudpickle.dumps(thing))


_started = False


def load_installed() -> None:
    """Once; a plugin may call what calls this."""
    global _started
    if _started:
        return
    from importlib.metadata import entry_points

    _started = True
    try:
        for entry in sorted(entry_points(group=GROUP), key=lambda entry: entry.name):
            _guarded(f"the installed plugin {entry.name}", partial(_enter, entry.load))
    except BaseException:
        _started = False
        raise


def _enter(load: Callable[[], object]) -> None:
    """An entry point is a module, which registers as it is imported, or a function to call."""
    if callable(loaded := load()):
        loaded()


def _guarded(where: str, run: Callable[[], None]) -> None:
    try:
        run()
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f": line {frame.lineno}" for frame in frames if frame.filename == where]
        with located("".join([where, *lines[-1:]])):
            if isinstance(error, CodesignError):
                raise
            raise InputError(f"{type(error).__name__}: {error}") from error
