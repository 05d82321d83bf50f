"""The quantized types that a source's own ops imply."""

from __future__ import annotations

import numpy as np

from surgery.ext import Builder, Decline, Node, Quant, Type, Value, expand, numpy_dtype

from ..quantize.conversions import EIGHT_BIT
from .conversions import DEQUANTIZE, QUANTIZE

FAKE = ("tf.FakeQuantWithMinMaxArgs", "tf.FakeQuantWithMinMaxVars")
_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear", "QuantizeV2", "Dequantize")
_REARRANGING = ("tf.ExpandDims", "tf.Identity", "tf.Reshape", "tf.Squeeze", "tf.Transpose")


def type_of(node: Node) -> Type | None:
    """The integers that a Quantize gives or a Dequantize reads, if they have 8 bits and one fixed scale."""
    integers, (scale, zero) = node.output if node.op == QUANTIZE else node.inputs[0], node.inputs[1:]
    dtype = integers.dtype.removeprefix("q")
    if dtype not in EIGHT_BIT or scale.const is None or zero.const is None or scale.rank or zero.rank:
        return None
    bounds = np.iinfo(numpy_dtype(dtype))
    if not (0 < scale.const < np.inf and bounds.min <= zero.const <= bounds.max):
        return None
    return Type(dtype, integers.shape, Quant((float(scale.const),), (int(zero.const),)))


def faked_type(node: Node) -> Type | None:
    """The same for a FakeQuant op, which moves its range so that zero is one of the steps."""
    low, high = node.get("min"), node.get("max")
    if node["num_bits"] != 8 or node["narrow_range"] or low is None or high is None or not low < high:
        return None
    step = (np.float32(high) - np.float32(low)) / np.float32(255)
    zero = np.floor(np.clip(-np.float32(low) / step, 0, 255) + np.float32(0.5))
    return Type("uint8", node.output.shape, Quant((float(step),), (int(zero),))) if np.isfinite(step) else None


def port_type(port: Value, is_input: bool) -> Type | None:
    """The type to which a model, as it was read, rounds a float input, or from which it dequantizes an output."""
    for node in [user for user, slot in port.uses if slot == 0] if is_input else [port.node]:
        if node.hub_op in _REARRANGING:
            found = port_type(node.output if is_input else node.inputs[0], is_input)
        else:
            found = faked_type(node) if node.op in FAKE else _defined_type(node, QUANTIZE if is_input else DEQUANTIZE)
        if found:
            return found
    return None


def _defined_type(node: Node, op: str) -> Type | None:
    try:
        conversion = expand(node, Builder())[0].node if node.op.rpartition(".")[2] in _CONVERSIONS else node
    except Decline:
        return None
    return type_of(conversion) if conversion.op == op else None
