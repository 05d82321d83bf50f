"""Finds what extends surgery. The built-in passes are a plug-in like any other."""

from __future__ import annotations

import os
import pkgutil
import runpy
from collections.abc import Iterable
from functools import cache
from types import ModuleType
from typing import TypeVar

from .entry_points import declared
from .errors import PassError

_ENTRY_POINT_GROUPS = ("surgery.plugins", "surgery.passes")
_BUILT_IN = "builtin"

# The module that describes the ops of each prefix. It is imported on first use, to keep start-up short.
OP_MODULES = {
    **dict.fromkeys(("", "state"), "surgery.ops.control"),
    **dict.fromkeys(("tf", "nn"), "surgery.dialects.tensorflow.definitions"),
    **dict.fromkeys(("tfl", "custom"), "surgery.dialects.tflite.definitions"),
    "onnx": "surgery.dialects.onnx.definitions",
}


class Extension:
    """What a plug-in offers: a pass, a runtime, a reader or a target. Ops and checks register as they are defined."""


_Kind = TypeVar("_Kind", bound=Extension)
_by_hand: list[Extension] = []


def install(*plugins: Extension | ModuleType | str | os.PathLike[str]) -> None:
    """Make every later job use these: passes, runtimes, readers and targets, or all those of a module or a .py file."""
    for plugin in plugins:
        if not isinstance(plugin, str | os.PathLike):
            _by_hand.extend(_offered(plugin, repr(plugin)))
            continue
        try:
            _by_hand.extend(_among(runpy.run_path(os.fspath(plugin)).values()))
        except Exception as error:
            raise PassError(f"the plug-in '{os.fspath(plugin)}' cannot be loaded: {error!r}") from error


def installed(kind: type[_Kind]) -> list[_Kind]:
    """Everything of one kind that plug-ins offer. Third parties' come first, so that they are tried first."""
    return [item for item in dict.fromkeys([*_by_hand, *_by_entry_point()]) if isinstance(item, kind)]


def is_built_in(item: Extension) -> bool:
    return _by_entry_point().get(item) == _BUILT_IN


@cache
def _by_entry_point() -> dict[Extension, str]:
    """Each with the name of its entry point."""
    found: dict[Extension, str] = {}
    for name, value in sorted(declared(_ENTRY_POINT_GROUPS), key=lambda entry: (entry[0] == _BUILT_IN, entry)):
        label = f"'{name}' ({value})"
        try:
            plugin = pkgutil.resolve_name(value.partition("[")[0].replace(" ", ""))
        except Exception as error:
            raise PassError(f"the plug-in {label} cannot be loaded: {error!r}") from error
        found |= dict.fromkeys(_offered(plugin, label), name)
    return found


def _offered(plugin: object, label: str) -> list[Extension]:
    if isinstance(plugin, ModuleType):
        return _among(vars(plugin).values())
    items = list(plugin) if isinstance(plugin, list | tuple) else [plugin]
    if len(_among(items)) < len(items):
        raise PassError(f"the plug-in {label} must be a module, a pass or a list of passes")
    return _among(items)


def _among(things: Iterable[object]) -> list[Extension]:
    return [thing for thing in things if isinstance(thing, Extension)]
