"""Keeps the garbage collector out of the way."""

from __future__ import annotations

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.Lock()


@contextmanager
def collector_paused() -> Iterator[None]:
    """A graph is many small objects and no garbage, so collecting while it is built only costs time."""
    with _lock:  # or one thread could turn it off again just after another's `enable`, and for good
        was_enabled = gc.isenabled()
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            with _lock:
                gc.enable()
