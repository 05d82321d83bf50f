"""Defines the activations and normalizations that the hub lacks."""

from __future__ import annotations

import math

from ...ir import Builder, Node, Shape, Value
from ...ops.sizes import broadcast_shapes
from .describe import clip, computes
from .table import FUSES

_SMALLEST_NORM = 1e-6


def _broadcast(node: Node) -> list[Shape | None]:
    return [broadcast_shapes(*[value.shape for value in node.inputs])]


@computes("tfl.RELU_N1_TO_1", "x", shapes=_broadcast, elementwise=True)
def _relu_n1_to_1(node: Node, b: Builder) -> Value:
    return clip(b, node.inputs[0], -1, 1)


@computes("tfl.RELU_0_TO_1", "x", shapes=_broadcast, elementwise=True)
def _relu_0_to_1(node: Node, b: Builder) -> Value:
    return clip(b, node.inputs[0], 0, 1)


@computes("tfl.HARD_SWISH", "x", shapes=_broadcast, elementwise=True)
def _hard_swish(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    return b.op("tf.Mul", x, b.op("tf.Mul", b.op("tf.Relu6", b.op("tf.Add", x, 3)), 1 / 6))


@computes("tfl.PRELU", "x alpha", shapes=_broadcast, elementwise=True)
def _prelu(node: Node, b: Builder) -> Value:
    x, alpha = node.inputs
    below = b.op("tf.Relu", b.op("tf.Mul", x, -1))
    return b.op("tf.Add", b.op("tf.Relu", x), b.op("tf.Mul", below, b.op("tf.Mul", alpha, -1)))


@computes("tfl.GELU", "x", {"approximate": False}, shapes=_broadcast, elementwise=True)
def _gelu(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    if node["approximate"]:
        factor = math.sqrt(2 / math.pi)
        slope = b.op("tf.Add", b.op("tf.Mul", b.op("tf.Mul", x, x), 0.044715 * factor), factor)
        sign = b.op("tf.Tanh", b.op("tf.Mul", x, slope))
    else:
        sign = b.op("tf.Erf", b.op("tf.Mul", x, math.sqrt(0.5)))
    return b.op("tf.Mul", b.op("tf.Mul", x, 0.5), b.op("tf.Add", sign, 1))


@computes("tfl.L2_NORMALIZATION", "x", FUSES, shapes=_broadcast)
def _l2_normalization(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    squares = b.op("tf.Sum", b.op("tf.Mul", x, x), [-1], keep_dims=True)
    return b.op("tf.Mul", x, b.op("tf.Rsqrt", b.op("tf.Maximum", squares, _SMALLEST_NORM**2)))
