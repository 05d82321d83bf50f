"""The real values behind operands that are quantized, half precision or sparse."""

from __future__ import annotations

import numpy as np

from ...errors import Decline
from ...ir import FLOATS, Array, Builder, Node, Quant, Type, Value
from ...ir.sharing import derived
from ...ops.traits import Layer

SPARSE = "tfl.SPARSE_CONSTANT"
_OPAQUE = "tfl.OPAQUE_TENSOR"


def stored(value: Value) -> Array | None:
    """The contents of a constant, dense or sparse."""
    if value.node.op == "tfl.DENSIFY":
        return stored(value.node.inputs[0])
    return np.asarray(value.node["dense"]()) if value.node.op == SPARSE else value.const


def is_unpacked(value: Value) -> bool:
    """Whether a value is a constant that the runtime dequantizes or widens."""
    return value.node.op == "tfl.DEQUANTIZE" and stored(value.node.inputs[0]) is not None


def dequantized(array: Array, quant: Quant | None) -> Array:
    return derived(array, quant, lambda: quant.dequantize(array) if quant else array.astype(np.float32))


def real(b: Builder, value: Value) -> Value:
    """The float32 that a quantized value stands for; any other value as it is, but dense."""
    if b.keeps_packed and value.node.op == "tfl.DEQUANTIZE" and value.node.inputs[0].const is not None:
        return value
    source = value.node.inputs[0] if is_unpacked(value) else value
    array = stored(source)
    if array is None:
        return b.op("tfl.DEQUANTIZE", value) if value.is_quantized else value
    if source is not value or value.is_quantized:
        b.reserve(array.shape)
        return b.const(dequantized(array, source.type.quant))
    return value if value.const is not None else b.const(array, value.type)


def hybrid_weights(b: Builder, value: Value) -> Value:
    """Weights as hybrid kernels read them: signed and symmetric, even if an old converter labelled them uint8."""
    quant, array = value.type.quant, stored(value)
    if quant is None or array is None or value.dtype in FLOATS:
        return value
    symmetric = quant._replace(zero_point=(0,) * len(quant.scale))
    if value.dtype != "uint8":
        return b.const(array, value.type._replace(quant=symmetric))
    return b.const(derived(array, "signed", lambda: np.frombuffer(array.tobytes(), np.int8).reshape(array.shape)),
                   Type("int8", None, symmetric))  # fmt: skip


def bias_quant(x: Value, weights: Value) -> Quant:
    """Integer kernels add the bias to their sums, whatever parameters its tensor has."""
    if x.type.quant is None or weights.type.quant is None:
        raise Decline("its input and its weights are not both quantized")
    scales = np.float32(x.type.quant.scale[0]) * np.array(weights.type.quant.scale, np.float32)
    return Quant(tuple(scales.tolist()), (0,) * len(scales))


def real_operands(b: Builder, node: Node, dequantize: bool = True) -> list[Value]:
    """A builtin's operands, for computing it in float. The user is told if that changes the rounding.

    Without `dequantize` they stay quantized, with the scales and zero points that its kernel really uses.
    """
    data, name = node.data_inputs(), node.op.partition(".")[2]
    if any(value.node.op == _OPAQUE for value in data):
        raise Decline("its weights are quantized in blocks, or stored outside the file")
    operands = list(node.inputs)
    if node.is_hybrid:
        b.note("inexact", f"{name} now computes in float from its dequantized weights, so rounding differs")
        operands = [hybrid_weights(b, value) for value in operands]
    elif node.is_quantized:
        b.note("inexact", f"quantized {name} now computes in float, so a result may be off by a quantization step")
        layer = node.trait(Layer)
        if layer and layer.bias and (bias := node.operand(layer.bias)) and bias.const is not None:
            quant = None if bias.dtype in FLOATS else bias_quant(operands[layer.data], operands[layer.weights])
            operands[layer.bias] = b.const(bias.const, Type(bias.dtype, None, quant))
    return [real(b, value) if old in data and dequantize else value for old, value in zip(node.inputs, operands)]


def quantized_as(b: Builder, value: Value, wanted: Type) -> Value:
    """A float or quantized value in the element type and with the parameters of `wanted`, if that is quantized."""
    if wanted.quant is None or wanted.dtype in FLOATS or value.type.is_stored_like(wanted):
        return value
    return b.emit("tfl.QUANTIZE", value, types=[wanted.with_shape(value.shape)])[0]
