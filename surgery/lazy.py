"""Lets a package import a module only when one of its names is used, since most jobs need few of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib import import_module


def lazy_names(package: str, names_by_module: Mapping[str, tuple[str, ...]]) -> Callable[[str], object]:
    """The `__getattr__` of a package. The modules are named relative to it."""

    def find(name: str) -> object:
        for module, names in names_by_module.items():
            if name in names:
                return getattr(import_module(module, package), name)
        raise AttributeError(f"module '{package}' has no attribute '{name}'")

    return find
