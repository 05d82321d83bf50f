"""Keeps weights shared. The steps of an unrolled loop are repaired one by one, and must not get a copy each."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from .types import Array

_SMALL = 64  # elements
_T = TypeVar("_T")
_derived: dict[int, dict[Hashable, Any]] = {}
_views: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()


def derived(source: Array, key: Hashable, compute: Callable[[], _T]) -> _T:
    """`compute()`, once for each array and key."""
    if id(source) not in _derived:
        _derived[id(source)] = {}
        weakref.finalize(source, _derived.pop, id(source), None)
    known = _derived[id(source)]
    if key not in known:
        known[key] = compute()
    return known[key]


def interned(view: Array) -> Array:
    """The one array object for a view of some memory, by which a writer knows it without reading it."""
    if view.base is None or view.size <= _SMALL:
        return view
    return _views.setdefault((view.__array_interface__["data"][0], view.shape, view.strides, view.dtype), view)
