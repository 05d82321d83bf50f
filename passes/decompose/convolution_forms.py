"""Dilation and groups taken out of a convolution of any dialect. Quantized weights stay as they are."""

from __future__ import annotations

import numpy as np

from surgery.ext import (
    Array,
    Builder,
    Convolution,
    Decline,
    Layer,
    Node,
    Quant,
    Value,
    derived,
    is_channels_first,
    shape_of_rank,
)

from .probing import rebuilt, with_operand
from .views import size_of
from .windows import windows_of


def dilations(node: Node) -> tuple[int, ...]:
    """Empty unless the node is a dilated channels-last convolution."""
    is_plain = node.trait(Convolution) and not is_channels_first(node)
    steps = tuple(window.dilation for window in windows_of(node)) if is_plain else ()
    return steps if max(steps, default=1) > 1 else ()


def without_dilation(node: Node, b: Builder) -> list[Value] | None:
    convolution, steps = node.trait(Convolution), dilations(node)
    if convolution is None or not steps:
        return None
    weights = node.inputs[1]
    taps, zero = weights.constant(), weights.type.quant.zero_point[0] if weights.type.quant else 0
    apart = [1] * taps.ndim
    apart[convolution.kernel_axis : convolution.kernel_axis + len(steps)] = steps

    def with_gaps() -> Array:
        result = b.full([(size - 1) * step + 1 for size, step in zip(taps.shape, apart)], zero, taps.dtype.name)
        result[tuple(slice(None, None, step) for step in apart)] = taps
        return result

    wide = b.const(derived(taps, ("gaps", *apart, zero), with_gaps), weights.type)
    return rebuilt(b, node, with_operand(node, 1, wide), **convolution.dilated([1] * len(steps)))


def in_batches(node: Node, b: Builder) -> Value | None:
    """Conv(dilated)   =>   SpaceToBatchND -> Conv -> BatchToSpaceND"""
    convolution, steps = node.trait(Convolution), dilations(node)
    if convolution is None or not steps:
        return None
    x, paddings, crops, sizes = node.inputs[0], [], [], []
    for axis, window in enumerate(windows_of(node), 1):
        if window.stride > 1:
            raise Decline("a convolution with both strides and dilation cannot be run in batches")
        before, after = window.pads(size := size_of(x, axis))
        excess = -(size + before + after) % window.dilation
        paddings.append([before, after + excess])
        crops.append([0, excess])
        sizes.append((size_of(node.output, axis) + excess) // window.dilation)
    parts = b.op("tf.SpaceToBatchND", x, steps, paddings)
    type = node.output.type.with_shape([shape_of_rank(parts, 4)[0], *sizes, shape_of_rank(node.output, 4)[3]])
    attrs = {**node.attrs, **convolution.dilated((1, 1)), "padding": "VALID"}
    attrs.pop("explicit_paddings", None)
    return b.op("tf.BatchToSpaceND", b.op(node.op, parts, *node.inputs[1:], types=[type], **attrs), steps, crops)


def without_groups(node: Node, b: Builder) -> Value | None:
    """Conv(grouped)   =>   Split -> one Conv for each group -> Concat"""
    convolution, layer = node.trait(Convolution), node.trait(Layer)
    if convolution is None or layer is None or convolution.depth_axis is None or is_channels_first(node):
        return None
    x, weights = node.inputs[layer.data], node.inputs[layer.weights]
    last, is_transposed = weights.static_rank() - 1, layer.data > 0
    groups = size_of(node.output if is_transposed else x, -1) // size_of(weights, convolution.depth_axis)
    if groups == 1:
        return None
    type = node.output.type.with_shape([*shape_of_rank(node.output, last + 1)[:-1], size_of(node.output, -1) // groups])
    parts = {layer.data: _split(b, x, last, groups)}
    parts[layer.weights] = _split(b, weights, convolution.group_axis % (last + 1), groups)
    if layer.bias and (bias := node.operand(layer.bias)):
        parts[layer.bias] = _split(b, bias, 0, groups)
    if is_transposed:
        parts[0] = [b.const([*node.output.static_shape()[:-1], size_of(node.output, -1) // groups])] * groups
    each = zip(*(parts[position] for position in sorted(parts)))
    return b.op("tf.ConcatV2", *[b.op(node.op, *operands, types=[type], **node.attrs) for operands in each], last)


def _split(b: Builder, value: Value, axis: int, count: int) -> list[Value]:
    """Each part of a constant keeps its own scales."""
    if value.const is None:
        return b.emit("tf.Split", axis, value, num_split=count)
    width, quant, parts = size_of(value, axis) // count, value.type.quant, []
    for index, array in enumerate(np.split(value.const, count, axis)):
        run = slice(index * width, (index + 1) * width)
        own = Quant(quant.scale[run], quant.zero_point[run]) if quant and quant.per_channel else quant
        parts.append(b.const(array, value.type._replace(quant=own)))
    return parts
