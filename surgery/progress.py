"""Lets a long loop, however deep in a job, say how far it is."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")

_listener: ContextVar[Callable[[str], None]] = ContextVar("listener", default=lambda text: None)


@contextmanager
def listening(listener: Callable[[str], None]) -> Iterator[None]:
    """Within this, `listener` gets texts such as "sample 3 of 80", and an empty one when a loop ends."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def counted(items: Iterable[Item], total: int, noun: str) -> Iterator[Item]:
    tell = _listener.get()
    try:
        for number, item in enumerate(items, 1):
            tell(f"{noun} {number:,} of {total:,}")
            yield item
    finally:
        tell("")
