"""Registers TFLite's builtins, each defined in hub ops."""

from . import counterparts, custom, functions, layers, mediapipe, recurrent, storage, suppression, tables  # noqa: F401
