"""Checks of weights and quantization."""

from __future__ import annotations

from ...formats.tflite.origins import OPAQUE_TENSOR
from ...formats.tflite.versions import is_grouped, kernel_operand
from ...ir import Node, Value
from ...ops.traits import Layer
from .registry import check


def _matrices(node: Node) -> list[Value]:
    """A layer's weights. Biases have rank 1, and states are not constants."""
    if layer := node.trait(Layer):
        return [node.inputs[layer.weights]]
    return [value for value in node.inputs[1:] if value.const is not None and value.const.ndim > 1]


def _is_float(node: Node) -> bool:
    data = kernel_operand(node)
    return data is not None and data.dtype == "float32"


@check("has no hybrid kernel (float data with 8-bit weights)")
def no_hybrid(node: Node) -> bool:
    return _is_float(node) and any(weights.dtype != "float32" for weights in _matrices(node))


@check("computes wrong numbers from a mix of float and quantized weights")
def uniform_weights(node: Node) -> bool:
    return len({weights.dtype for weights in _matrices(node)}) > 1


@check("does not handle per-channel quantization")
def per_tensor(node: Node) -> bool:
    return any(value.type.is_per_channel for value in (*node.inputs, *node.outputs))


@check("uses one scale for all channels of integer data")
def hybrid_if_per_channel(node: Node) -> object:
    return not _is_float(node) and per_tensor(node)


@check("needs its hybrid weights to be quantized per channel")
def per_channel_if_hybrid(node: Node) -> object:
    weights = node.inputs[1]
    return no_hybrid(node) and not weights.type.is_per_channel and weights.shape is not None and weights.shape[-1] != 1


@check("needs the hybrid weights of its groups to be quantized per channel")
def per_channel_if_grouped_hybrid(node: Node) -> object:
    return is_grouped(node) and no_hybrid(node) and not per_tensor(node)


@check("needs int8 weights with a zero point of 0")
def symmetric_weights(node: Node) -> bool:
    weights = node.inputs[1].type
    return weights.dtype == "int8" and weights.has_zero_point


@check("takes no float16 or float64")
def no_other_floats(node: Node) -> bool:
    return any(value.dtype in ("float16", "float64") for value in node.inputs)


@check("takes no complex numbers")
def no_complex(node: Node) -> bool:
    return any(value.dtype.startswith("complex") for value in node.inputs)


@check("takes float16 only as a constant")
def constant_if_float16(node: Node) -> bool:
    x = node.inputs[0]
    return x.dtype == "float16" and x.const is None and x.node.op != "tfl.DENSIFY"


@check("takes no int64 constant")
def no_int64_constants(node: Node) -> bool:
    return any(value.dtype == "int64" and value.const is not None for value in node.data_inputs())


@check("is resolved only for the filter of a CONV_2D")
def only_for_filters(node: Node) -> bool:
    uses = node.output.uses
    readers = [
        use for user, slot in uses for use in (user.output.uses if user.op == "tfl.DEQUANTIZE" else [(user, slot)])
    ]
    return not readers or any((user.op, slot) != ("tfl.CONV_2D", 1) for user, slot in readers)


@check("pads with the stored value 0, not with the zero point")
def no_zero_point(node: Node) -> bool:
    return node.output.type.has_zero_point


@check("ignores quantization")
def unquantized(node: Node) -> bool:
    return node.is_quantized


@check("cannot read block-quantized or external weights")
def plain_weights(node: Node) -> bool:
    for value in node.inputs:
        if value.node.op == OPAQUE_TENSOR:
            return node.op.startswith("tfl.") and node.op != "tfl.RESHAPE"
    return False


@check("takes weights that are quantized in blocks only as int4")
def int4_if_in_blocks(node: Node) -> bool:
    return "real" in node.inputs[1].node.attrs and node.inputs[1].dtype == "int8"


@check("needs one scale and zero point for its inputs and its result")
def one_scale(node: Node) -> bool:
    result = node.output.type
    return result.quant is not None and any(
        v.dtype == result.dtype and v.type.quant != result.quant for v in node.inputs
    )


@check("needs one scale and zero point for its signed inputs and its result")
def one_signed_scale(node: Node) -> object:
    return node.output.dtype != "uint8" and one_scale(node)


@check("needs one scale for all its inputs")
def one_input_scale(node: Node) -> bool:
    return len({value.type.quant for value in node.inputs}) > 1


@check("compares the stored values of int16 operands, whatever their scales")
def one_scale_if_int16(node: Node) -> object:
    return node.inputs[0].dtype == "int16" and one_input_scale(node)


@check("needs operands of one type")
def one_type(node: Node) -> bool:
    return len({value.dtype for value in node.inputs}) > 1


@check("needs the input's scale times the filter's to be less than the result's")
def shrinking_scale(node: Node) -> bool:
    scales = [value.type.quant.scale[0] for value in (*node.inputs[:2], node.output) if value.type.quant]
    return len(scales) == 3 and scales[0] * scales[1] >= scales[2]


@check("needs a zero point of 0 for int8")
def symmetric_int8(node: Node) -> bool:
    x = node.inputs[0].type
    return x.dtype == "int8" and x.has_zero_point


@check("converts uint8 to and from int8 only")
def uint8_with_int8_only(node: Node) -> bool:
    dtypes = {node.inputs[0].dtype, node.output.dtype}
    return "uint8" in dtypes and "int8" not in dtypes


@check("has no kernel for this pair of types")
def direct_requantization(node: Node) -> bool:
    source, result = node.inputs[0].dtype, node.output.dtype
    return (result == "int32" and source != "int16") or (result == "uint8" and source in ("int16", "int32"))


@check("cannot widen 8 bits to 16")
def no_8_to_16_bits(node: Node) -> bool:
    return node.inputs[0].dtype in ("int8", "uint8") and node.output.dtype == "int16"
