"""Notices and progress, on the `codesign` logger and so on standard error."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

QUIET_SECONDS = 2.0
REPEAT_SECONDS = 15.0


def write_line(stream: TextIO | None, text: str) -> None:
    """Write a line, with escapes for what the stream cannot encode. A closed stream is skipped."""
    if stream is None or getattr(stream, "closed", False):
        return
    encoding = getattr(stream, "encoding", None) or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def tell(text: str) -> None:
    """Write a line to standard error. If that fails there is nowhere to say so; work goes on."""
    with suppress(OSError):
        write_line(sys.stderr, text)


class _StandardError(logging.Handler):
    """Looks the stream up on each use, because notebooks and tests replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())


_log = logging.getLogger("codesign")
_log.addHandler(_StandardError())
_log.setLevel(logging.INFO)
_log.propagate = False


def notice(message: str) -> None:
    _log.warning("notice: %s", message)


@contextmanager
def once_each() -> Iterator[None]:
    """Meanwhile a message is not repeated."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        count = len(said)
        said.add(record.getMessage())
        return len(said) > count

    _log.addFilter(is_new)
    try:
        yield
    finally:
        _log.removeFilter(is_new)


@contextmanager
def progress(doing: str | Callable[[], str]) -> Iterator[None]:
    """Say what is going on, but only once it has taken long enough for a user to wonder."""
    finished = threading.Event()
    began = time.monotonic()

    def report() -> None:
        pause = QUIET_SECONDS
        while not finished.wait(pause):
            now = doing if isinstance(doing, str) else doing()
            _log.info("%s ... %.0f s", now, time.monotonic() - began)
            pause = REPEAT_SECONDS

    reporter = threading.Thread(target=report, daemon=True)
    reporter.start()
    try:
        yield
    finally:
        finished.set()
        reporter.join()
