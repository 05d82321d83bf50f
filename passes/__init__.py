"""The built-in repairs. The core finds `PASSES` by entry point, as it would a third party's."""

from importlib import import_module
from pathlib import Path

from surgery.ext import Pass, passes_in

from .order import MODULES

_PRESENT = sorted(f"{path.parent.name}.{path.stem}" for path in Path(__file__).parent.glob("*/[!_]*.py"))
_ORDERED = dict.fromkeys(name for entry in MODULES for name in (_PRESENT if entry == "*" else [entry]))

PASSES: list[Pass] = passes_in(*(import_module(f".{name}", __name__) for name in _ORDERED))
