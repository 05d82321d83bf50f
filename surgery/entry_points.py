"""Reads the entry points of installed packages. Importing `importlib.metadata` for it takes a tenth of a short job."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress


def declared(groups: Collection[str]) -> set[tuple[str, str]]:
    """The name and the value of each entry point in some groups."""
    # Packages in an archive, an egg or a frozen program lie where only the library can look.
    is_plain = not any(os.path.isfile(entry) or str(entry).endswith(".egg") for entry in sys.path)
    if is_plain and (found := set(_in_folders(groups))):
        return found
    from importlib import metadata

    return {(entry.name, entry.value) for group in groups for entry in metadata.entry_points(group=group)}


def _in_folders(groups: Collection[str]) -> Iterator[tuple[str, str]]:
    for text in _files():
        group = ""
        for line in map(str.strip, text.splitlines() if any(name in text for name in groups) else ()):
            name, is_entry, value = line.partition("=")
            if line.startswith("["):
                group = line.strip("[]")
            elif is_entry and group in groups and not line.startswith("#"):
                yield name.strip(), value.strip()


def _files() -> Iterator[str]:
    """Each package's entry_points.txt. Of a package that is installed twice, the copy that Python imports counts."""
    records: dict[str, str] = {}
    for folder in sys.path:
        with suppress(OSError):
            for name in os.listdir(folder or "."):
                if name.endswith((".dist-info", ".egg-info")):
                    package = name.rpartition(".")[0].partition("-")[0].lower().replace(".", "_")
                    records.setdefault(package, os.path.join(folder, name, "entry_points.txt"))
    for path in records.values():
        with suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
            yield file.read()
