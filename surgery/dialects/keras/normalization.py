"""Normalization layers, and the fixed scaling of inputs."""

from __future__ import annotations

import numpy as np

from ...errors import Decline
from ...ir import Array, Value
from ...ops.sizes import normalize_axes
from ..onnx.building import moved, reshaped, sizes_of
from .describe import Call, Mask, layer

_AFFINE = "gamma:scale beta:center"
_EPSILON = 1e-7  # Keras's least divisor


def _axes(call: Call) -> tuple[int, ...]:
    return normalize_axes(np.ravel(call.get("axis", -1)).tolist(), call.x.static_rank())


def _spread(call: Call, numbers: Array, axes: tuple[int, ...]) -> Array:
    """Numbers for the positions of some axes, in a shape that broadcasts over the input."""
    shape = call.x.shape or ()
    sizes = [shape[axis] or -1 if axis in axes else 1 for axis in range(min(axes, default=len(shape)), len(shape))]
    return np.asarray(numbers, call.dtype).reshape(sizes if numbers.size > 1 else ())


def _affine(call: Call, x: Value, axes: tuple[int, ...]) -> Value:
    call.read.update(["scale", "center"])
    for name, op in (("gamma", "tf.Mul"), ("beta", "tf.Add")):
        x = call.b.op(op, x, _spread(call, call.layer.weights[name], axes)) if name in call.layer.weights else x
    return x


def _standardized(call: Call, x: Value, axes: list[int], centres: bool = True) -> Value:
    b = call.b
    centred = b.op("tf.Sub", x, b.op("tf.Mean", x, axes, keep_dims=True)) if centres else x
    variance = b.op("tf.Mean", b.op("tf.Mul", centred, centred), axes, keep_dims=True)
    return b.op("tf.Mul", centred, b.op("tf.Rsqrt", b.op("tf.Add", variance, call["epsilon"])))


@layer(
    "BatchNormalization SyncBatchNormalization BatchNormalizationV1",
    f"{_AFFINE} !moving_mean !moving_variance",
    Mask.KEPT,
    ignores="momentum synchronized fused renorm_momentum scale center virtual_batch_size",
)
def _batch_normalization(call: Call) -> Value:
    weights = {name: array.astype(np.float64) for name, array in call.layer.weights.items()}
    factor = weights.get("gamma", 1) / np.sqrt(weights["moving_variance"] + call["epsilon"])
    shift = weights.get("beta", 0) - weights["moving_mean"] * factor
    product = call.b.op("tf.Mul", call.x, _spread(call, factor, _axes(call)))
    return call.b.op("tf.Add", product, _spread(call, shift, _axes(call)))


@layer("LayerNormalization", _AFFINE, Mask.KEPT)
def _layer_normalization(call: Call) -> Value:
    x, axes = call.x, _axes(call)
    if axes != tuple(range(axes[0], x.static_rank())) or not call.get("scale"):
        return _affine(call, _standardized(call, x, list(axes)), axes)
    offset = call.weight("beta") if call.get("center") else None
    return call.b.op("nn.LayerNorm", x, call.weight("gamma"), offset, axis=axes[0], epsilon=call["epsilon"])


@layer("GroupNormalization", _AFFINE, Mask.UNCERTAIN)
def _group_normalization(call: Call) -> Value:
    b, (axis,) = call.b, _axes(call)
    if call.mask_of(call.inputs[0]):
        raise Decline("its input has a padding mask, which is not understood here")
    x = moved(b, call.x, axis, -1)
    sizes, channels = sizes_of(b, x), (x.shape or ())[-1] or 0
    groups = channels if call["groups"] == -1 else call["groups"]
    cells = b.op("tf.Prod", b.vector([1, *sizes[1:-1]]), [0])
    grouped = _standardized(call, reshaped(b, x, [sizes[0], cells, groups, channels // groups]), [1, 3])
    return _affine(call, moved(b, reshaped(b, grouped, sizes), -1, axis), (axis,))


@layer("UnitNormalization", mask=Mask.KEPT)
def _unit_normalization(call: Call) -> Value:
    b, x, axes = call.b, call.x, _axes(call)
    if len(axes) == 1:
        return b.op("nn.L2Normalize", x, axis=axes[0])
    squares = b.op("tf.Sum", b.op("tf.Mul", x, x), list(axes), keep_dims=True)
    return b.op("tf.Mul", x, b.op("tf.Rsqrt", b.op("tf.Maximum", squares, 1e-12)))


@layer("Normalization", "!mean:mean= !variance:mean= !count:mean=", Mask.UNCERTAIN)
def _normalization(call: Call) -> Value:
    """Its statistics are weights if they were adapted, and options if they were given."""
    axes = () if call.options.get("axis", -1) in (None, []) else _axes(call)
    call.read.add("axis")
    mean, variance = (np.array(call.get(name, call.layer.weights.get(name))) for name in ("mean", "variance"))
    mean, deviation = _spread(call, mean, axes), _spread(call, np.maximum(np.sqrt(variance), _EPSILON), axes)
    if call.get("invert"):
        return call.b.op("tf.Add", call.b.op("tf.Mul", call.x, deviation), mean)
    return call.b.op("tf.RealDiv", call.b.op("tf.Sub", call.x, mean), deviation)


@layer("Rescaling", mask=Mask.UNCERTAIN)
def _rescaling(call: Call) -> Value:
    scale, offset = (np.array(call.get(name, 0), call.dtype) for name in ("scale", "offset"))
    return call.b.op("tf.Add", call.b.op("tf.Mul", call.x, scale), offset)
