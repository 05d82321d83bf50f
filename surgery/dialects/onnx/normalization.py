"""Normalization layers."""

from __future__ import annotations

from ...errors import Decline
from ...ir import Builder, Node, Value
from ...ops.neural import standardized
from ...ops.sizes import normalize_axis, same_size, shape_of_rank
from .building import moved, per_channel, product, reshaped, sizes_of
from .declare import define
from .names import OPSET
from .reductions import REDUCTIONS


def batch_norm_terms(node: Node, b: Builder) -> tuple[Value, Value]:
    """What a BatchNormalization multiplies by and then adds, in the shape of its statistics."""
    x = node.inputs[0]
    if node["training_mode"] or len(node.outputs) > 1:
        raise Decline("it is in training mode, and uses each batch's statistics; export the model for inference")
    if x.shape and node.inputs[1].rank == 1:
        same_size((*x.shape, 1)[1], *shape_of_rank(node.inputs[1], 1))  # or they would broadcast
    dtype = "float64" if x.dtype == "float64" else "float32"
    scale, offset, mean, variance = (b.cast(value, dtype) for value in node.inputs[1:])
    factor = b.op("tf.RealDiv", scale, b.op("tf.Sqrt", b.op("tf.Add", variance, node["epsilon"])))
    return b.cast(factor, x.dtype), b.cast(b.op("tf.Sub", offset, b.op("tf.Mul", mean, factor)), x.dtype)


@define("BatchNormalization", "x scale offset mean variance", epsilon=1e-5, training_mode=0)
def _batch_normalization(node: Node, b: Builder) -> Value:
    x = node.inputs[0]
    factor, shift = (per_channel(b, term, x) if term.static_rank() == 1 else term for term in batch_norm_terms(node, b))
    return b.op("tf.Add", b.op("tf.Mul", x, factor), shift)


def _scale_channels(b: Builder, x: Value, scale: Value, offset: Value) -> Value:
    return b.op("tf.Add", b.op("tf.Mul", x, per_channel(b, scale, x)), per_channel(b, offset, x))


@define("InstanceNormalization", "x scale offset", epsilon=1e-5)
def _instance_normalization(node: Node, b: Builder) -> Value:
    x, scale, offset = node.inputs
    return _scale_channels(b, standardized(b, x, 2, node["epsilon"])[0], scale, offset)


@define("GroupNormalization", "x scale offset", epsilon=1e-5, own_types=True)
def _group_normalization(node: Node, b: Builder) -> Value:
    x, scale, offset = node.inputs
    sizes, count = sizes_of(b, x), node["num_groups"]
    groups = reshaped(b, x, [sizes[0], count, b.op("tf.FloorDiv", product(b, sizes[1:]), count)])
    groups = standardized(b, groups, 2, node["epsilon"])[0]
    if node[OPSET] < 21:
        return reshaped(b, _scale_channels(b, groups, scale, offset), sizes)
    return _scale_channels(b, reshaped(b, groups, sizes), scale, offset)


@define("LayerNormalization", "x scale offset", axis=-1, epsilon=1e-5)
def _layer_normalization(node: Node, b: Builder) -> list[Value]:
    result = b.op("nn.LayerNorm", *node.inputs[:2], node.operand("offset"), axis=node["axis"], epsilon=node["epsilon"])
    statistics = standardized(b, node.inputs[0], node["axis"], node["epsilon"])[1 : len(node.outputs)]
    return [result, *(b.cast(value, "float32") for value in statistics)]


@define("RMSNormalization", "x scale", axis=-1, epsilon=1e-5)
def _rms_normalization(node: Node, b: Builder) -> Value:
    x, scale = node.inputs
    wide = b.cast(x, "float32") if x.dtype == "float16" else x
    axes = range(normalize_axis(node["axis"], x.static_rank()), x.static_rank())
    mean_square = b.op("tf.Mean", b.op("tf.Mul", wide, wide), list(axes), keep_dims=True)
    result = b.op("tf.Mul", wide, b.op("tf.Rsqrt", b.op("tf.Add", mean_square, node["epsilon"])))
    return b.op("tf.Mul", b.cast(result, scale.dtype), scale)


@define("LpNormalization", "x", axis=-1, p=2)
def _lp_normalization(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    axis = normalize_axis(node["axis"], x.static_rank())
    if node["p"] == 2:
        return b.op("nn.L2Normalize", x, axis=axis, epsilon=0.0)
    return b.op("tf.DivNoNan", x, REDUCTIONS[f"L{node['p']}"](b, x, [axis], True))


@define("LRN", "x", alpha=1e-4, beta=0.75, bias=1.0)
def _lrn(node: Node, b: Builder) -> Value:
    (x,), size = node.inputs, node["size"]
    if size % 2 == 0 or x.static_rank() != 4:
        raise Decline("it can be converted only for images, and an odd size")
    settings = {"depth_radius": size // 2, "alpha": node["alpha"] / size, "beta": node["beta"], "bias": node["bias"]}
    return moved(b, b.op("tf.LRN", moved(b, x, 1, -1), **settings), -1, 1)
