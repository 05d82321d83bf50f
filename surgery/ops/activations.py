"""Activations, other than the plain functions Sigmoid and Tanh."""

from __future__ import annotations

import numpy as np

from ..ir import Array, Builder, Node, Value
from .declare import composite, primitive
from .elementwise import infer_arithmetic

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


@primitive("tf.Relu", "features", infer_arithmetic, elementwise=True)
def _relu(node: Node, x: Array) -> Array:
    return np.maximum(x, 0)


@primitive("tf.Relu6", "features", infer_arithmetic, elementwise=True)
def _relu6(node: Node, x: Array) -> Array:
    return np.clip(x, 0, 6)


@primitive("tf.LeakyRelu", "features", infer_arithmetic, {"alpha": 0.2}, elementwise=True)
def _leaky_relu(node: Node, x: Array) -> Array:
    return np.where(x > 0, x, x * node["alpha"])


@primitive("tf.Elu", "features", infer_arithmetic, elementwise=True)
def _elu(node: Node, x: Array) -> Array:
    return np.where(x < 0, np.expm1(x), x)


@primitive("tf.Softmax", "logits", infer_arithmetic)
def _softmax(node: Node, x: Array) -> Array:
    powers = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return powers / powers.sum(-1, keepdims=True)


@primitive("tf.LogSoftmax", "logits", infer_arithmetic)
def _log_softmax(node: Node, x: Array) -> Array:
    shifted = x - x.max(-1, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def _run_selu(node: Node, x: Array) -> Array:
    return SELU_SCALE * np.where(x < 0, SELU_ALPHA * np.expm1(x), x)


@composite("tf.Selu", "features", infer=infer_arithmetic, kernel=_run_selu, elementwise=True)
def _selu(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    negative = b.op("tf.Mul", b.op("tf.Elu", b.op("tf.Minimum", x, 0)), SELU_SCALE * SELU_ALPHA)
    return b.op("tf.Add", b.op("tf.Mul", b.op("tf.Relu", x), SELU_SCALE), negative)


@composite(
    "tf.Softplus", "features", infer=infer_arithmetic, kernel=lambda node, x: np.logaddexp(x, 0), elementwise=True
)
def _softplus(node: Node, b: Builder) -> Value:
    """max(x, 0) + log(1 + exp(-|x|)), since exp(x) overflows."""
    (x,) = node.inputs
    tail = b.op("tf.Log1p", b.op("tf.Exp", b.op("tf.Neg", b.op("tf.Abs", x))))
    return b.op("tf.Add", b.op("tf.Relu", x), tail)


@composite(
    "tf.Softsign", "features", infer=infer_arithmetic, kernel=lambda node, x: x / (1 + np.abs(x)), elementwise=True
)
def _softsign(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    return b.op("tf.RealDiv", x, b.op("tf.Add", b.op("tf.Abs", x), 1))
