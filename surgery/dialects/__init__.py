"""Each framework's ops: defined in hub ops on the way in, and built from hub ops on the way out."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from types import ModuleType

from ..ir import Builder, Node, Value, as_values

# The module whose `lower(node, builder)` builds a hub op from the ops of each prefix. ONNX's takes an opset too.
_LOWERINGS = {"tfl": ".tflite.lowering", "onnx": ".onnx.lowering"}


@cache
def _lowering(dialect: str) -> ModuleType:
    return import_module(_LOWERINGS[dialect], __name__)


def lower(node: Node, b: Builder, dialect: str, opset: int | None = None) -> list[Value] | None:
    """Build a hub node from a dialect's ops. None if it has none for this node."""
    if dialect not in _LOWERINGS:
        return None
    results = _lowering(dialect).lower(node, b, *([opset] if opset else []))
    return None if results is None else as_values(results)
