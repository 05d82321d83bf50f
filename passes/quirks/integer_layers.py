"""Integer layers in forms that the kernels of microcontrollers get wrong. Each repair gives the very same integers."""

from __future__ import annotations

import numpy as np

from surgery.ext import Layer, Node, RuleBuilder, Type, Value, bias_quant, rule

from ..decompose.forms import LAYERS, plainest
from ..decompose.probing import accepts, rebuilt, with_operand
from ..order import Tier

_LARGEST_WEIGHT = 127
_BIAS_TYPE = "quantized_bias_type"


@rule("center-weights", *LAYERS, quantized=True, priority=Tier.OTHER_OPERANDS)
def center_weights(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Give int8 weights a zero point of 0, and repeat each input whose weight then overflows.

    Layer(x, w)   =>   Gather(x, every channel, and some again) -> Layer(w - zero point, and what did not fit)
    """
    layer = node.trait(Layer)
    if layer is None or not node.output.is_quantized or accepts(b.target, plainest(node)):
        return None
    x, weights = node.inputs[layer.data], node.inputs[layer.weights]
    quant = weights.type.quant
    if weights.dtype != "int8" or weights.const is None or quant is None or not weights.type.has_zero_point:
        return None
    along_axis = [-1 if axis == quant.axis else 1 for axis in range(weights.const.ndim)]
    rest = weights.const.astype(np.int16) - np.reshape(quant.zero_point, along_axis)
    depth = rest.shape[-1]
    channels, parts, sources = np.arange(depth), [], []
    while channels.size:
        parts.append(rest.clip(-_LARGEST_WEIGHT, _LARGEST_WEIGHT))
        sources += channels.tolist()
        rest = rest - parts[-1]
        overflows = rest.reshape(-1, channels.size).any(axis=0)
        rest, channels = rest[..., overflows], channels[overflows]
    if len(sources) > depth:
        if node.op == "tfl.FULLY_CONNECTED" and x.static_shape()[-1] != depth:
            x = b.as_rows(x, depth)
        if x.static_shape()[-1] != depth or layer.channel_axes != (0,):
            return None  # in groups, a filter cannot read a channel that is added
        x = b.op("tf.GatherV2", x, sources, x.static_rank() - 1)
    operands = with_operand(node, layer.data, x)
    centered = Type("int8", None, quant._replace(zero_point=(0,) * len(quant.scale)))
    operands[layer.weights] = b.const(np.concatenate(parts, axis=-1), centered)
    results = rebuilt(b, node, operands)
    return results if accepts(b.target, plainest(results[0].node)) else None


@rule("widen-bias", *LAYERS, quantized=True, priority=Tier.OTHER_OPERANDS)
def widen_bias(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Give a layer of int16 data the int64 bias that every kernel for it reads."""
    layer = node.trait(Layer)
    if layer is None or layer.bias is None or node.output.dtype != "int16" or accepts(b.target, plainest(node)):
        return None
    x, weights, bias = node.inputs[layer.data], node.inputs[layer.weights], node.operand(layer.bias)
    if bias is not None and bias.dtype != "int32":
        return None
    offsets = np.zeros(node.output.static_shape()[-1]) if bias is None else bias.constant()
    wide = b.const(offsets, Type("int64", None, bias_quant(x, weights)))
    unset = {_BIAS_TYPE: "float32"} if _BIAS_TYPE in node.attrs else {}
    return rebuilt(b, node, with_operand(node, layer.bias, wide), **unset)


@rule("split-batch", "tfl.AVERAGE_POOL_2D", "tfl.DEPTHWISE_CONV_2D", "tfl.MAX_POOL_2D", quantized=True)
def split_batch(node: Node, b: RuleBuilder) -> Value | None:
    """Run a quantized pool or depthwise convolution on one image at a time.

    Pool(batch)   =>   Split -> one Pool for each image -> Concat
    """
    if not (node.output.is_quantized and node.output.type.is_static):
        return None
    count, *sizes = node.output.static_shape()
    if count < 2:
        return None
    images = b.emit("tf.Split", 0, node.inputs[0], num_split=count)
    type = node.output.type.with_shape([1, *sizes])
    results = [b.op(node.op, image, *node.inputs[1:], types=[type], **node.attrs) for image in images]
    return b.op("tf.ConcatV2", *results, 0) if accepts(b.target, plainest(results[0].node)) else None


@rule("softmax-on-rows", "tfl.SOFTMAX", quantized=True, priority=Tier.PREPARATION)
def integer_softmax_on_rows(node: Node, b: RuleBuilder) -> Value | None:
    (x,) = node.inputs
    if not (x.is_quantized and x.type.is_static) or x.rank in (0, 2):
        return None
    rows = b.as_rows(x, x.static_shape()[-1])
    result = b.op(node.op, rows, types=[node.output.type.with_shape(rows.shape)], **node.attrs)
    return b.reshape(result, x.static_shape()) if accepts(b.target, result.node) else None
