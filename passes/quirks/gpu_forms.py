"""Other forms of the ops that LiteRT's GPU accelerator has, but refuses or gets wrong as they stand."""

from __future__ import annotations

import math

import numpy as np

from surgery.ext import FusesActivation, Layer, Node, RuleBuilder, Term, Value, rule

from ..decompose.probing import rebuilt, with_operand
from ..decompose.views import gather, move_axis, pad, size_of, take
from ..order import Tier
from .gpu_layout import is_gpu, unpacked

_ACTIVATION = FusesActivation.OPTION
_SLICE = 4  # channels


@rule("plain-cumsum", "tf.Cumsum", priority=Tier.PREPARATION)
def forward_cumsum(node: Node, b: RuleBuilder) -> Value | None:
    """Take a running sum forwards and inclusively, with a reversal or a shift around it."""
    if not b.has("tf.Cumsum") or not (node["reverse"] or node["exclusive"]):
        return None
    x, axis = node.inputs[0], int(np.ravel(node["axis"])[0]) % node.output.static_rank()
    if node["reverse"]:
        x = b.op("tf.ReverseV2", x, [axis])
    x = b.op("tf.Cumsum", x, axis)
    if node["exclusive"]:
        x = take(b, pad(b, x, {axis: (1, 0)}), axis, range(size_of(x, axis)))
    return b.op("tf.ReverseV2", x, [axis]) if node["reverse"] else x


@rule("separate-padding", "tfl.TRANSPOSE_CONV", quantized=True, priority=Tier.PREPARATION)
def crop_after_transposed_convolution(node: Node, b: RuleBuilder) -> Value | None:
    """TRANSPOSE_CONV(SAME)   =>   TRANSPOSE_CONV(VALID) -> SLICE"""
    if not is_gpu(b) or node.attrs.get("padding", "SAME") != "SAME":
        return None
    _, weights, x, *bias = node.inputs
    wanted = node.output.static_shape()
    whole, begin = list(wanted), [0] * len(wanted)
    for axis, stride in ((1, node["stride_h"]), (2, node["stride_w"])):
        whole[axis] = max((size_of(x, axis) - 1) * stride + size_of(weights, axis), wanted[axis])
        begin[axis] = (whole[axis] - wanted[axis]) // 2
    attrs = {**node.attrs, "padding": "VALID"}
    (result,) = b.emit(node.op, whole, weights, x, *bias, types=[node.output.type.with_shape(whole)], **attrs)
    return result if tuple(whole) == wanted else b.op("tf.Slice", result, begin, list(wanted))


@rule("unfuse-bias", "tfl.FULLY_CONNECTED", "tfl.CONV_2D", "tfl.DEPTHWISE_CONV_2D", priority=Tier.SECOND_CHOICE)
def add_bias_after(node: Node, b: RuleBuilder) -> Value | None:
    """For a layer whose weights or bias are computed."""
    bias = node.operand(2)
    if not is_gpu(b) or bias is None or node.trait(Layer) is None:
        return None
    # A convolution must have a bias.
    zeros = b.absent() if node.op == "tfl.FULLY_CONNECTED" else b.const(np.zeros(bias.static_shape()), bias.dtype)
    (linear,) = rebuilt(b, node, with_operand(node, 2, zeros), **{_ACTIVATION: "NONE"})
    return FusesActivation.apply(b, b.op("tf.Add", linear, bias), node[_ACTIVATION])


@rule("to-reshape", "tfl.RESIZE_BILINEAR", "tfl.RESIZE_NEAREST_NEIGHBOR", quantized=True)
def resize_nothing(node: Node, b: RuleBuilder) -> Value | None:
    x = node.inputs[0]
    return x if x.type.is_static and x.type == node.output.type else None


@rule("move-by-gather", "tfl.DEPTHWISE_CONV_2D", quantized=True, priority=Tier.DETOUR)
def repeat_channels(node: Node, b: RuleBuilder) -> list[Value] | None:
    """In place of a depth multiplier."""
    x, weights = node.inputs[:2]
    if not is_gpu(b) or (times := size_of(weights, -1) // size_of(x, -1)) == 1:
        return None
    repeated = gather(b, x, 3, np.arange(size_of(x, -1)).repeat(times))
    return rebuilt(b, node, with_operand(node, 0, repeated), depth_multiplier=1)


@rule("separate-transposes", "tfl.BATCH_MATMUL", quantized=True, priority=Tier.OTHER_OPERANDS)
def constant_on_the_right(node: Node, b: RuleBuilder) -> Value | None:
    """A @ x   =>   transpose(transpose(x) @ transpose(A))"""
    x, y = node.inputs
    if not is_gpu(b) or unpacked(x).const is None or unpacked(y).const is not None:
        return None
    *batch, rows, columns = node.output.static_shape()
    type = node.output.type.with_shape((*batch, columns, rows))
    (swapped,) = b.emit(node.op, y, x, types=[type], adj_x=not node["adj_y"], adj_y=not node["adj_x"])
    return move_axis(b, swapped, -1, -2)


@rule("change-element-type", "tfl.GATHER", priority=Tier.PREPARATION)
def gather_before_widening(node: Node, b: RuleBuilder) -> Value | None:
    """float16 table -> DEQUANTIZE -> GATHER   =>   float16 table -> GATHER -> CAST"""
    table = unpacked(node.inputs[0])
    if not is_gpu(b) or table is node.inputs[0] or table.dtype != "float16":
        return None
    return b.cast(b.op(node.op, table, node.inputs[1], **node.attrs), node.output.dtype)


@rule("exchange-relus", "tfl.LEAKY_RELU", "tfl.PRELU", priority=Tier.PREPARATION)
def slope_for_each_channel(node: Node, b: RuleBuilder) -> list[Value] | None:
    x = node.inputs[0]
    slopes = np.float32(node["alpha"]) if node.op == "tfl.LEAKY_RELU" else node.inputs[1].const
    if not is_gpu(b) or slopes is None or not x.rank or x.shape != node.output.shape or x.dtype != "float32":
        return None
    if slopes.size not in (1, *slopes.shape[-1:]):
        return None
    return b.like(node, "tfl.PRELU", x, np.resize(slopes, size_of(x, -1)))


@rule("exchange-reductions", "tfl.ARG_MAX", quantized=True)
def position_among_four(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Fill the last axis up to a multiple of four by repeating its start. The first of equals wins."""
    x, axis = node.inputs
    if not is_gpu(b) or not size_of(x, -1) % _SLICE or (axis.constant().item() + 1) % x.static_rank():
        return None
    last, size = x.static_rank() - 1, size_of(x, -1)
    if size < _SLICE:
        return rebuilt(b, node, [b.op("tf.Tile", x, [1] * last + [_SLICE // math.gcd(size, _SLICE)]), axis])
    return rebuilt(b, node, [b.op("tf.ConcatV2", x, take(b, x, last, range(-size % _SLICE)), last), axis])


@rule("update-by-joining", "tfl.DYNAMIC_UPDATE_SLICE", priority=Tier.OTHER_OPERANDS)
def clamp_start(node: Node, b: RuleBuilder) -> list[Value] | None:
    """The op should do that itself."""
    starts = node.inputs[2]
    if not is_gpu(b) or starts.const is not None or starts.dtype != "int32":
        return None
    return rebuilt(b, node, with_operand(node, 2, b.op("tf.Maximum", starts, 0)))


@rule("pad-top-k", "tfl.TOPK_V2")
def pad_top_k(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Pad the rows of TOPK_V2 with minus infinity, to the multiple of 4 that the GPU wants."""
    x, count = node.inputs
    if not is_gpu(b) or x.dtype != "float32" or not (missing := -size_of(x, -1) % _SLICE):
        return None
    return rebuilt(b, node, [pad(b, x, {x.static_rank() - 1: (0, missing)}, -np.inf), count])


@rule("compute-constant", "tf.*", priority=Tier.DETOUR)
def compute_constant(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Build an integer or boolean constant from the other operand, where the GPU would misread the constant itself."""
    if not (is_gpu(b) and node.spec and node.spec.elementwise and len(node.inputs) == 2):
        return None
    slot = int(node.inputs[0].const is None)
    number, other = node.inputs[slot].const, Term(b, node.inputs[1 - slot])
    if number is None or other.const is not None or other.dtype not in ("int32", "bool"):
        return None
    zeros = other.cast("int32") * 0
    if other.dtype == "bool":
        computed = (zeros + number).cast("bool")
    elif number.size == 1:
        computed = zeros + (number & ~0xFF) + (number & 0xFF)  # each part is exact as a float
    else:
        computed = zeros + number
    return rebuilt(b, node, with_operand(node, slot, computed.value))


@rule("cast-to-quantize", "tfl.CAST", quantized=True, priority=Tier.DETOUR)
def quantize_flags(node: Node, b: RuleBuilder) -> list[Value] | None:
    quant = node.output.type.quant
    if node.inputs[0].dtype != "bool" or quant is None or (quant.scale, quant.zero_point) != ((1.0,), (0,)):
        return None
    return b.like(node, "tfl.QUANTIZE", b.cast(node.inputs[0], "float32")) if is_gpu(b) else None


@rule("change-element-type", "tf.Cast", priority=Tier.PREPARATION)
def wrap_before_narrowing(node: Node, b: RuleBuilder) -> Value | None:
    x, dtype = Term(b, node.inputs[0]), node.output.dtype
    if not is_gpu(b) or x.dtype not in ("int32", "int8", "uint8") or dtype not in ("int8", "uint8"):
        return None
    least = int(np.iinfo(dtype).min)
    return ((x.cast("int32") - least).op("FloorMod", 256) + least).cast("float32").cast(dtype).value
