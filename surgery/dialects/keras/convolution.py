"""Convolutions and pools, of one to three spatial axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...errors import Decline
from ...ir import Builder, Value
from ..onnx.building import moved, size_of
from .activations import activation
from .describe import Call, Mask, layer

_SIZES = "filters kernel_size groups depth_multiplier"


def in_ranks(names: str, ranks: str = "123") -> str:
    return " ".join(name.replace("#", f"{rank}D") for name in names.split() for rank in ranks)


def channels_last(call: Call, build: Callable[[Value], Value]) -> Value:
    """`build` applied to a layer's input with its channels last."""
    if call.get("data_format", "channels_last") == "channels_last":
        return build(call.x)
    return moved(call.b, build(moved(call.b, call.x, 1, -1)), -1, 1)


def slid(b: Builder, op: str, x: Value, *operands: Value, padding: str, **per_axis: Sequence[int]) -> Value:
    """A hub op whose name has `#` for its rank, on `x` and then `operands`. A sequence is an image of one row."""
    is_sequence = x.rank == 3
    attrs = {name: (1, *[1] * is_sequence, *sizes, 1) for name, sizes in per_axis.items()}
    if padding not in ("same", "valid"):
        raise Decline(f"the padding '{padding}' is not understood")
    if is_sequence:
        x, operands = b.op("tf.ExpandDims", x, 1), tuple(b.op("tf.ExpandDims", kernel, 0) for kernel in operands)
    name = op.replace("#", f"{x.static_rank() - 2}D").replace("Pool2D", "Pool")
    result = b.op(name, x, *operands, padding=padding.upper(), **attrs)
    return b.op("tf.Squeeze", result, squeeze_dims=[1]) if is_sequence else result


def _convolved(call: Call, op: str, x: Value, kernel: Value) -> Value:
    count, padding = x.static_rank() - 2, call["padding"]
    dilations = call.each("dilation_rate", count, 1)
    if padding == "causal":
        x, padding = (
            call.b.op("tf.Pad", x, [[0, 0], [dilations[0] * (kernel.static_shape()[0] - 1), 0], [0, 0]]),
            "valid",
        )
    return slid(call.b, op, x, kernel, padding=padding, strides=call.each("strides", count, 1), dilations=dilations)


def _finished(call: Call, build: Callable[[Value], Value]) -> Value:
    return activation(call)(call.b, channels_last(call, lambda x: call.biased(build(x))))


@layer(in_ranks("Conv# Convolution#"), "kernel bias:use_bias", ignores=_SIZES)
def _conv(call: Call) -> Value:
    return _finished(call, lambda x: _convolved(call, "tf.Conv#", x, call.weight("kernel")))


@layer(in_ranks("DepthwiseConv#", "12"), "kernel bias:use_bias", ignores=_SIZES)
def _depthwise(call: Call) -> Value:
    return _finished(call, lambda x: _convolved(call, "tf.DepthwiseConv2dNative", x, call.weight("kernel")))


@layer(in_ranks("SeparableConv#", "12"), "depthwise_kernel pointwise_kernel bias:use_bias", ignores=_SIZES)
def _separable(call: Call) -> Value:
    def both(x: Value) -> Value:
        x = _convolved(call, "tf.DepthwiseConv2dNative", x, call.weight("depthwise_kernel"))
        ones = [1] * (x.static_rank() - 2)
        return slid(call.b, "tf.Conv#", x, call.weight("pointwise_kernel"), padding="valid", strides=ones)

    return _finished(call, both)


@layer(in_ranks("Conv#Transpose"), "kernel bias:use_bias", ignores=_SIZES)
def _transposed(call: Call) -> Value:
    b, kernel = call.b, call.weight("kernel")
    count = kernel.static_rank() - 2
    strides, dilations = call.each("strides", count, 1), call.each("dilation_rate", count, 1)
    extras = call.each("output_padding", count) if call.get("output_padding") is not None else [None] * count

    def growth(axis: int) -> int:
        """What the result has beyond the input's size times the stride."""
        span, extra = (kernel.static_shape()[axis] - 1) * dilations[axis] + 1, extras[axis]
        if extra is None:
            return max(span - strides[axis], 0) if call["padding"] == "valid" else 0
        return span - strides[axis] + extra - (0 if call["padding"] == "valid" else span // 2 * 2)

    def spread(x: Value) -> Value:
        sizes = [b.op("tf.Add", b.op("tf.Mul", size_of(b, x, at + 1), strides[at]), growth(at)) for at in range(count)]
        row, taps = [1] * (count == 1), kernel
        shape = b.vector([size_of(b, x, 0), *row, *sizes, kernel.static_shape()[-2]])
        if row:
            x, taps = b.op("tf.ExpandDims", x, 1), b.op("tf.ExpandDims", kernel, 0)
        steps = {"strides": (1, *row, *strides, 1), "dilations": (1, *row, *dilations, 1)}
        op = "tf.Conv3DBackpropInputV2" if count == 3 else "tf.Conv2DBackpropInput"
        result = b.op(op, shape, taps, x, padding=call["padding"].upper(), **steps)
        return b.op("tf.Squeeze", result, squeeze_dims=[1]) if row else result

    return _finished(call, spread)


@layer(in_ranks("MaxPooling# AveragePooling# MaxPool# AvgPool#"))
def _pool(call: Call) -> Value:
    window = call.each("pool_size", call.x.static_rank() - 2)
    op, strides = (
        "tf.MaxPool#" if "Max" in call.layer.kind else "tf.AvgPool#",
        call.each("strides", len(window), window),
    )
    return channels_last(call, lambda x: slid(call.b, op, x, padding=call["padding"], ksize=window, strides=strides))


@layer(in_ranks("GlobalMaxPooling# GlobalAveragePooling# GlobalMaxPool# GlobalAvgPool#"), mask=Mask.DROPPED)
def _global_pool(call: Call) -> Value:
    b, x, keeps = call.b, call.x, bool(call.get("keepdims"))
    first = 1 + (call.get("data_format") == "channels_first")
    axes, is_mean = list(range(first, first + x.static_rank() - 2)), "Max" not in call.layer.kind
    mask = call.mask_of(call.inputs[0]) if is_mean and len(axes) == 1 else None
    if mask is None:
        return b.op("tf.Mean" if is_mean else "tf.Max", x, axes, keep_dims=keeps)
    counted = b.op("tf.ExpandDims", b.cast(mask, x.dtype), 3 - first)
    sums = [b.op("tf.Sum", part, axes, keep_dims=keeps) for part in (b.op("tf.Mul", x, counted), counted)]
    return b.op("tf.RealDiv", *sums)
