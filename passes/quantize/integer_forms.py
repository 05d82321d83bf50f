"""Quantized ops done by other integer kernels, for targets that cannot take them through float."""

from __future__ import annotations

import math

import numpy as np

from surgery.ext import Decline, Node, Quant, RuleBuilder, Type, Value, bias_quant, normalize_axes, rule

from ..order import Tier
from .conversions import is_eight_bit


def _keeps_type(node: Node) -> bool:
    return is_eight_bit(node.inputs[0]) and is_eight_bit(node.output) and node.inputs[0].dtype == node.output.dtype


@rule(
    "rescale-by-adding",
    "tfl.QUANTIZE",
    "tfl.RELU",
    "tfl.RELU6",
    "tfl.RELU_N1_TO_1",
    quantized=True,
    priority=Tier.DETOUR,
)
def rescale_by_adding(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Rescale or clamp quantized values by adding zero to them."""
    (x,) = node.inputs
    if not _keeps_type(node) or x.type.quant is None:
        return None
    b.note("inexact", f"quantized {node.op[4:]} is now done by ADD, which may round differently")
    function = "NONE" if node.op == "tfl.QUANTIZE" else node.op.removeprefix("tfl.")
    zero = b.const(np.reshape(x.type.quant.zero_point, [1] * min(x.static_rank(), 1)), x.type)
    return b.emit("tfl.ADD", x, zero, types=[node.output.type], fused_activation_function=function)


@rule("reduce-by-convolving", "tfl.MEAN", "tfl.SUM", quantized=True, priority=Tier.AFTER_DEFINITION)
def reduce_by_convolving(node: Node, b: RuleBuilder) -> Value | None:
    """Sum or average quantized values with a depthwise convolution, which also rescales them."""
    x = node.inputs[0]
    if not _keeps_type(node):
        return None
    shape = x.static_shape()
    axes = normalize_axes(node.inputs[1].constant().reshape(-1).tolist(), len(shape))
    if not axes or axes[-1] - axes[0] >= len(axes):
        raise Decline("a convolution can only reduce axes that are neighbours")
    outer, count, inner = map(math.prod, (shape[: axes[0]], shape[axes[0] : axes[-1] + 1], shape[axes[-1] + 1 :]))
    # The largest weight keeps the product of the scales below the result's, which early kernels need.
    weight = np.iinfo(x.dtype).max
    scale = float(np.float32(1 / weight / (count if node.op == "tfl.MEAN" else 1)))
    ones = b.const(b.full((1, count, 1, inner), weight, x.dtype), Type(x.dtype, None, Quant((scale,), (0,))))
    if count * weight * 255 >= 2**31:
        raise Decline(f"the sum of {count:,} values would overflow a convolution's accumulator")
    bias = b.const(np.zeros(inner), Type("int32", None, bias_quant(x, ones)))
    type = node.output.type.with_shape([outer, 1, 1, inner])
    column = b.reshape(x, [outer, count, 1, inner])
    (sums,) = b.emit("tfl.DEPTHWISE_CONV_2D", column, ones, bias, types=[type], padding="VALID", depth_multiplier=1)
    b.note("inexact", f"quantized {node.op[4:]} is now done by a convolution, which may round differently")
    return b.reshape(sums, node.output.static_shape())
