"""Hub ops as ONNX's ops, at any opset from 11 on.

A lowering builds the one ONNX node that does the work. What it needs around that node, such as a transpose or a cast,
it builds from hub ops, which are lowered in turn.
"""

from __future__ import annotations

import numpy as np

from ....errors import Decline
from ....ir import Builder, Node, Value, as_values
from . import control, elementwise, indexing, layers, shapes  # noqa: F401
from .table import LOWERINGS, OnnxBuilder, lowered_to

__all__ = ["lower", "lowered_to"]

_COMPLEX = ("complex64", "complex128")


def lower(node: Node, b: Builder, opset: int) -> list[Value] | None:
    """None if the table has nothing for this form of the op."""
    lowering = LOWERINGS.get(node.op)
    if lowering is None:
        return None
    if any(value.dtype in _COMPLEX for value in (*node.inputs, *node.outputs)):
        raise Decline("ONNX's ops take no complex numbers")
    if node.outputs and all(value.type.size == 0 for value in node.outputs):
        return [b.const(np.zeros(value.static_shape()), value.type) for value in node.outputs]
    results = lowering(node, OnnxBuilder(b, opset))
    return None if results is None else as_values(results)
