"""Convolutions and their transposes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...errors import Decline, Reason
from ...ir import Builder, Node, Value
from .building import joined, size_of, sliced, split
from .declare import define
from .windows import Axis, Pads, channels_last, padding_mode, paddings, per_axis, window_axes


def _spatial_first(b: Builder, weights: Value) -> Value:
    """[first, second, *spatial] as [*spatial, second, first], which is the hub's layout for both kinds of layer."""
    weights = b.op("tf.ExpandDims", weights, 2) if weights.rank == 3 else weights
    return b.transpose(weights, [*range(2, weights.static_rank()), 1, 0])


def _by_group(b: Builder, x: Value, weights: Value, groups: int, layer: Callable[[Value, Value], Value]) -> Value:
    last = x.static_rank() - 1
    return joined(b, list(map(layer, split(b, x, last, groups), split(b, weights, last, groups))), last)


def _biased(node: Node, b: Builder, x: Value) -> Value:
    bias = node.operand("bias")
    return x if bias is None else b.op("tf.BiasAdd", x, bias)


@define("Conv", "x weights bias", group=1)
def _conv(node: Node, b: Builder) -> Value:
    (x, weights), groups = node.inputs[:2], node["group"]
    outputs, depth, *kernel = weights.static_shape()
    axes = window_axes(node, x, kernel)
    mode, weights = padding_mode(axes), _spatial_first(b, weights)
    strides, dilations = per_axis([axis.stride for axis in axes]), per_axis([axis.dilation for axis in axes])
    settings = {"strides": strides, "dilations": dilations, "padding": mode or "VALID"}

    def layer(image: Value) -> Value:
        image = image if mode else b.op("tf.Pad", image, paddings([axis.explicit for axis in axes]))
        if len(axes) == 2 and groups > 1 and depth == 1:
            filters = b.reshape(weights, [*weights.static_shape()[:2], groups, outputs // groups])
            return b.op("tf.DepthwiseConv2dNative", image, filters, **settings)
        return _by_group(b, image, weights, groups, lambda *pair: b.op(f"tf.Conv{len(axes)}D", *pair, **settings))

    return channels_last(b, x, lambda image: _biased(node, b, layer(image)))


def _dilated(b: Builder, weights: Value, axes: Sequence[Axis]) -> Value:
    """Filters with their gaps filled by zeros."""
    for position, axis in enumerate(axes):
        if axis.span > axis.kernel:
            shape = list(weights.static_shape())
            gaps = [(0, axis.dilation - 1 if i == position + 1 else 0) for i in range(len(shape) + 1)]
            shape[position] *= axis.dilation
            weights = b.reshape(b.op("tf.Pad", b.op("tf.ExpandDims", weights, position + 1), gaps), shape)
            weights = sliced(b, weights, {position: slice(0, axis.span)})
    return weights


def _crops(node: Node, axes: Sequence[Axis]) -> list[Pads]:
    """What to take off each end of the full result, in which every input element has its whole window.

    A negative amount adds zeros.
    """
    count = node.inputs[0].static_rank() - 2
    extras = [0] * (2 - count) + list(node.get("output_padding") or [0] * count)
    shape = node.get("output_shape")
    wanted = [1] * (2 - count) + list(shape[-count:]) if shape else [None] * len(axes)
    crops = []
    for axis, extra, size in zip(axes, extras, wanted, strict=True):
        if size is not None and axis.size is None:
            raise Decline(Reason.unsized("its output_shape needs the input's size"))
        if size is None and not node["auto_pad"].startswith("SAME"):
            crops.append((axis.explicit[0], axis.explicit[1] - extra))
            continue
        surplus = axis.span - axis.stride if size is None else ((axis.size or 0) - 1) * axis.stride + axis.span - size
        if size is None and surplus + extra < 0:
            raise Decline("runtimes disagree on its size, as it is padded to SAME with a stride above its kernel")
        total = max(surplus + extra, 0)
        before = total // 2 if node["auto_pad"] == "SAME_UPPER" else total - total // 2
        crops.append((before, surplus - before))
    return crops


@define("ConvTranspose", "x weights bias", group=1, auto_pad="NOTSET", own_types=True)
def _conv_transpose(node: Node, b: Builder) -> Value:
    x, weights = node.inputs[:2]
    axes = window_axes(node, x, weights.static_shape()[2:])
    crops, weights = _crops(node, axes), _dilated(b, _spatial_first(b, weights), axes)
    overhangs = [axis.span - axis.stride for axis in axes]
    is_same = all(crop == (max(over, 0) // 2, over - max(over, 0) // 2) for crop, over in zip(crops, overhangs))

    def full(image: Value, filters: Value) -> Value:
        sizes = [b.op("tf.Mul", size_of(b, image, i + 1), axis.stride) for i, axis in enumerate(axes)]
        sizes = sizes if is_same else [b.op("tf.Add", size, over) for size, over in zip(sizes, overhangs)]
        shape = b.vector([size_of(b, image, 0), *sizes, filters.static_shape()[-2]])
        strides, mode = per_axis([axis.stride for axis in axes]), "SAME" if is_same else "VALID"
        op = "tf.Conv2DBackpropInput" if len(axes) == 2 else "tf.Conv3DBackpropInputV2"
        return b.op(op, shape, filters, image, strides=strides, padding=mode)

    def layer(image: Value) -> Value:
        image = _by_group(b, image, weights, node["group"], full)
        if not is_same:
            if any(after < 0 for _, after in crops):
                image = b.op("tf.Pad", image, paddings([(0, max(-after, 0)) for _, after in crops]))
            runs = [slice(before, -after if after > 0 else None) for before, after in crops]
            image = sliced(b, image, dict(enumerate(runs, 1)))
        return _biased(node, b, image)

    return channels_last(b, x, layer)
