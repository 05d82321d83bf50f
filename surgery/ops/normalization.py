"""Batch norm in all its spellings, and local response normalization."""

from __future__ import annotations

import numpy as np

from ..ir import Array, Builder, Node, Type, Value
from .declare import composite, primitive
from .padding import pad_array
from .sizes import first_operand_type, product, same_size, shape_of_rank
from .windows import channels_last, is_channels_first, to_channels_last, to_data_format

_FUSED_DEFAULTS = {"epsilon": 1e-4, "exponential_avg_factor": 1.0, "data_format": "NHWC", "is_training": True}


def _normalize(b: Builder, node: Node, x: Value, factor: Value, offset: Value, mean: Value) -> Value:
    """`x * factor + shift`, in which both are constants if the statistics are."""
    shift = b.op("tf.Sub", offset, b.op("tf.Mul", mean, factor))
    factor, shift = (_per_channel(b, node, b.cast(value, x.dtype)) for value in (factor, shift))
    return b.op("tf.Add", b.op("tf.Mul", x, factor), shift)


def _per_channel(b: Builder, node: Node, vector: Value) -> Value:
    return b.reshape(vector, [-1] + [1] * (len(node["data_format"]) - 2)) if is_channels_first(node) else vector


def _inverse_deviation(b: Builder, variance: Value, epsilon: float) -> Value:
    return b.op("tf.Rsqrt", b.op("tf.Add", variance, epsilon))


def _infer_fused(node: Node) -> list[Type]:
    x, scale, offset = node.inputs[:3]
    shape = shape_of_rank(x, len(node["data_format"]))
    channels = same_size(channels_last(node, shape)[-1], *shape_of_rank(scale, 1), *shape_of_rank(offset, 1))
    reserved = [Type(scale.dtype)] * node.op.endswith("V3")
    return [Type(x.dtype, shape), *[Type(scale.dtype, (channels,))] * 4, *reserved]


def _run_fused(node: Node, x: Array, scale: Array, offset: Array, mean: Array, variance: Array) -> list[Array]:
    x = to_channels_last(node, x).astype(scale.dtype, copy=False)
    running = [mean, variance]
    if node["is_training"]:
        axes, count, weight = tuple(range(x.ndim - 1)), x.size // scale.size, node["exponential_avg_factor"]
        mean, variance = (moment(x, axes, np.float64).astype(x.dtype) for moment in (np.mean, np.var))
        batch = [mean, variance * count / max(count - 1, 1)]
        running = batch if weight == 1 else [(1 - weight) * old + weight * new for old, new in zip(running, batch)]
    y = (x - mean) * (scale / np.sqrt(variance + node["epsilon"])) + offset
    return [to_data_format(node, y), *running, mean, variance, *[np.zeros((), x.dtype)] * node.op.endswith("V3")]


def _unbiased(b: Builder, x: Value, axes: list[int], variance: Value) -> Value:
    count = product(shape_of_rank(x, len(axes) + 1)[axis] for axis in axes)
    if count is not None:
        return b.op("tf.Mul", variance, count / max(count - 1, 1))
    size = b.cast(b.op("tf.Prod", b.op("tf.GatherV2", b.op("tf.Shape", x), axes, 0), [0]), variance.dtype)
    return b.op("tf.Mul", variance, b.op("tf.RealDiv", size, b.op("tf.Maximum", b.op("tf.Sub", size, 1), 1)))


def _with_batch_statistics(node: Node, b: Builder) -> list[Value]:
    x, scale, offset, *running = node.inputs
    wide = b.cast(x, scale.dtype)
    axes = [axis for axis, letter in enumerate(node["data_format"]) if letter != "C"]
    mean = b.op("tf.Mean", wide, axes)
    centred = b.op("tf.Sub", wide, _per_channel(b, node, mean))
    variance = b.op("tf.Mean", b.op("tf.Mul", centred, centred), axes)
    factor = b.op("tf.Mul", scale, _inverse_deviation(b, variance, node["epsilon"]))
    y = b.op("tf.Add", b.op("tf.Mul", centred, _per_channel(b, node, factor)), _per_channel(b, node, offset))
    updated, weight = [mean, _unbiased(b, x, axes, variance)], node["exponential_avg_factor"]
    if weight != 1:
        pairs = zip(running, updated)
        updated = [b.op("tf.Add", b.op("tf.Mul", old, 1 - weight), b.op("tf.Mul", new, weight)) for old, new in pairs]
    return [b.cast(y, x.dtype), *updated, mean, variance]


def _fused(node: Node, b: Builder) -> list[Value]:
    x, scale, offset, mean, variance = node.inputs
    reserved = [b.const(0, scale.dtype)] if node.op.endswith("V3") else []
    if node["is_training"]:
        return _with_batch_statistics(node, b) + reserved
    factor = b.op("tf.Mul", scale, _inverse_deviation(b, variance, node["epsilon"]))
    return [_normalize(b, node, x, factor, offset, mean), mean, variance, mean, variance, *reserved]


for _name in ("tf.FusedBatchNorm", "tf.FusedBatchNormV2", "tf.FusedBatchNormV3"):
    composite(_name, "x scale offset mean variance", _FUSED_DEFAULTS, infer=_infer_fused, kernel=_run_fused)(_fused)


def _run_global(node: Node, x: Array, mean: Array, variance: Array, beta: Array, gamma: Array) -> Array:
    y = (x - mean) / np.sqrt(variance + node["variance_epsilon"])
    return (y * gamma if node["scale_after_normalization"] else y) + beta


@composite("tf.BatchNormWithGlobalNormalization", "t m v beta gamma", infer=first_operand_type, kernel=_run_global)
def _global(node: Node, b: Builder) -> Value:
    x, mean, variance, beta, gamma = node.inputs
    factor = _inverse_deviation(b, variance, node["variance_epsilon"])
    return _normalize(
        b, node, x, b.op("tf.Mul", factor, gamma) if node["scale_after_normalization"] else factor, beta, mean
    )


@primitive("tf.LRN", "input", first_operand_type, {"depth_radius": 5, "bias": 1.0, "alpha": 1.0, "beta": 0.5})
def _lrn(node: Node, x: Array) -> Array:
    depth = x.shape[-1]
    radius = min(node["depth_radius"], depth)
    squares = pad_array(np.square(x, dtype=np.float32), [(0, 0)] * (x.ndim - 1) + [(radius, radius)])
    sums = sum(squares[..., start : start + depth] for start in range(2 * radius + 1))
    return x * (node["bias"] + node["alpha"] * sums) ** -node["beta"]
