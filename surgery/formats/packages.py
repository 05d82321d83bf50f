"""The package that reads and writes each format."""

from __future__ import annotations

import importlib
from types import ModuleType

_PACKAGES = {"tflite": "tflite", "pb": "tensorflow", "onnx": "onnx"}
FORMATS = tuple(_PACKAGES)


def package(format: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.{_PACKAGES[format]}")
