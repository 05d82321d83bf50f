"""The tests that a target file names under `checks`, for what its vocabulary cannot say. One module a topic."""

import pkgutil
from importlib import import_module

from .registry import CHECKS, FINAL_CHECKS, Check, check

__all__ = ["CHECKS", "FINAL_CHECKS", "Check", "check"]

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
