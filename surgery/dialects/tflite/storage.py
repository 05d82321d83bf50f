"""Defines the builtins that change how values are stored, and the stand-ins for sparse and variable tensors."""

from __future__ import annotations

import numpy as np

from ...errors import Decline
from ...ir import FLOATS, Array, Builder, Node, Type, Value, infer_graph, numpy_dtype
from ...ops.declare import composite, primitive
from .operands import SPARSE, stored


def _declared(node: Node) -> Type:
    if not node.outputs:
        raise Decline(f"the result type of {node.op} must be given")
    return node.output.type


def _real(node: Node, x: Array) -> Array:
    source = node.inputs[0]
    return source.type.quant.dequantize(x) if source.type.quant and source.dtype not in FLOATS else x


@primitive("tfl.DEQUANTIZE", "x", lambda node: Type("float32", node.inputs[0].shape))
def _dequantize(node: Node, x: Array) -> Array:
    return _real(node, x)


@primitive("tfl.QUANTIZE", "x", lambda node: _declared(node).with_shape(node.inputs[0].shape))
def _quantize(node: Node, x: Array) -> Array:
    result = node.output.type
    if result.quant is None:
        raise ValueError("its result has no quantization parameters")
    return result.quant.quantize(_real(node, x), result.dtype)


@composite(SPARSE, "", infer=_declared, kernel=lambda node: stored(node.output), pure=False)
def _sparse_constant(node: Node, b: Builder) -> Value:
    return b.const(stored(node.output), node.output.type)


@composite("tfl.DENSIFY", "x", infer=lambda node: node.inputs[0].type)
def _densify(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    return b.const(stored(x), x.type) if x.node.op == SPARSE else x


@primitive("tfl.VARIABLE_TENSOR", "", _declared, pure=False)
def _variable_tensor(node: Node) -> Array:
    """What the tensor holds after a reset: the runtime writes the zero point for int8 alone."""
    type = node.output.type
    zero = type.quant.zero_point[0] if type.quant and type.dtype == "int8" else 0
    return np.full([size or 1 for size in type.shape or ()], zero, numpy_dtype(type.dtype))


def _infer_composite(node: Node) -> list[Type]:
    return infer_graph(node.graphs[0], [value.type for value in node.inputs])


@composite("tfl.STABLEHLO_COMPOSITE", "*operands", infer=_infer_composite, respelling=True)
def _composite(node: Node, b: Builder) -> list[Value]:
    return b.inline(node.graphs[0], node.inputs)
