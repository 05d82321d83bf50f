"""Finds passes by entry point. The built-in ones are a plug-in like any other."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from importlib import metadata

from .errors import PassError, UsageError, did_you_mean
from .rewrite import Pass

ENTRY_POINT_GROUP = "surgery.passes"


@cache
def installed_passes() -> tuple[Pass, ...]:
    """Every installed pass. Third parties' come first, so that they are tried before the built-in ones."""
    found: list[Pass] = []
    for entry in sorted(metadata.entry_points(group=ENTRY_POINT_GROUP), key=lambda e: (e.name == "builtin", e.name)):
        try:
            exported = entry.load()
        except Exception as error:
            raise PassError(f"the plug-in '{entry.name}' ({entry.value}) cannot be loaded: {error!r}") from error
        items = list(exported) if isinstance(exported, list | tuple) else [exported]
        if not all(isinstance(item, Pass) for item in items):
            raise PassError(f"the plug-in '{entry.name}' ({entry.value}) must be a pass or a list of passes")
        found += items
    if not found:
        raise PassError("no passes are installed; install surgery with pip rather than running it from its folder")
    return tuple(found)


def check_pass_names(names: Iterable[str], passes: Sequence[Pass]) -> None:
    known = {item.name for item in passes}
    for name in names:
        if name not in known:
            raise UsageError(f"there is no pass '{name}'.{did_you_mean(name, known)} `surgery passes` lists them.")
