"""Registers TFLite's builtins, each defined in hub ops."""

from . import counterparts, functions, layers, recurrent, storage  # noqa: F401
