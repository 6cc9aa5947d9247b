"""Python's cycle collector."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uncollected() -> Iterator[None]:
    """A search makes millions of objects and few cycles; looking for them would double its time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled and not gc.get_freeze_count():
            # This ages all that was made, which the next collection would otherwise walk at once.
            gc.freeze()
            gc.unfreeze()
        if enabled:
            gc.enable()
