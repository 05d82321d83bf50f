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


@contextmanager
def counting(total: int, noun: str) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with the number that the loop has reached."""
    tell = _listener.get()
    try:
        yield lambda number: tell(f"{noun} {number:,} of {total:,}")
    finally:
        tell("")


def counted(items: Iterable[Item], total: int, noun: str) -> Iterator[Item]:
    with counting(total, noun) as reached:
        for number, item in enumerate(items, 1):
            reached(number)
            yield item
