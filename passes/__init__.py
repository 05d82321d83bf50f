"""The built-in repairs. The core finds `PASSES` by entry point, as it would a third party's."""

from importlib import import_module

from surgery.ext import Pass, passes_in

from .order import MODULES

PASSES: list[Pass] = passes_in(*(import_module(f".{name}", __name__) for name in MODULES))
