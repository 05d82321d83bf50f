"""Activations. The recurrent layers name the same ones in their attributes."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ...ir import FLOATS, Builder, Node, Value
from ...ops.sizes import normalize_axis
from .building import clamped, moved, per_channel, product, reshaped, scaled, sizes_of
from .declare import define
from .names import OPSET


class Activation(NamedTuple):
    """`build(b, x, *parameters)`, and the parameters' defaults in order."""

    build: Callable[..., Value]
    defaults: dict[str, float]


def _plain(op: str) -> Activation:
    return Activation(lambda b, x: b.op(op, x), {})


def _relu(b: Builder, x: Value) -> Value:
    return b.op("tf.Relu", x) if x.dtype in FLOATS else b.op("tf.Maximum", x, 0)


def _negative_part(b: Builder, x: Value) -> Value:
    return b.op("tf.Minimum", x, 0)


def _elu(b: Builder, x: Value, alpha: float) -> Value:
    if alpha == 1:
        return b.op("tf.Elu", x)
    return b.op("tf.Add", _relu(b, x), scaled(b, b.op("tf.Elu", _negative_part(b, x)), alpha))


def _affine(b: Builder, x: Value, alpha: float, beta: float) -> Value:
    return b.op("tf.Add", scaled(b, x, alpha), beta)


def _hard_sigmoid(b: Builder, x: Value, alpha: float, beta: float) -> Value:
    return clamped(b, _affine(b, x, alpha, beta), 0, 1)


def _shrink(b: Builder, x: Value, bias: float, lambd: float) -> Value:
    upper = b.op("tf.SelectV2", b.op("tf.Greater", x, lambd), b.op("tf.Sub", x, bias), 0)
    return b.op("tf.SelectV2", b.op("tf.Less", x, -lambd), b.op("tf.Add", x, bias), upper)


ACTIVATIONS = {
    **{name: _plain(f"tf.{name}") for name in ("Sigmoid", "Tanh", "Softplus", "Softsign")},
    "Relu": Activation(_relu, {}),
    "LeakyRelu": Activation(lambda b, x, alpha: b.op("tf.LeakyRelu", x, alpha=alpha), {"alpha": 0.01}),
    "ThresholdedRelu": Activation(
        lambda b, x, alpha: b.op("tf.SelectV2", b.op("tf.Greater", x, alpha), x, 0), {"alpha": 1.0}
    ),
    "Elu": Activation(_elu, {"alpha": 1.0}),
    "Celu": Activation(lambda b, x, alpha: scaled(b, _elu(b, scaled(b, x, 1 / alpha), 1), alpha), {"alpha": 1.0}),
    "Selu": Activation(
        lambda b, x, alpha, gamma: scaled(b, _elu(b, x, alpha), gamma), {"alpha": 1.67326319, "gamma": 1.05070102}
    ),
    "HardSigmoid": Activation(_hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": _plain("nn.HardSwish"),
    "Mish": Activation(lambda b, x: b.op("tf.Mul", x, b.op("tf.Tanh", b.op("tf.Softplus", x))), {}),
    "Swish": Activation(lambda b, x, alpha: b.op("tf.Mul", x, b.op("tf.Sigmoid", scaled(b, x, alpha))), {"alpha": 1.0}),
    "Shrink": Activation(_shrink, {"bias": 0.0, "lambd": 0.5}),
    "Affine": Activation(_affine, {"alpha": 1.0, "beta": 0.0}),
    "ScaledTanh": Activation(
        lambda b, x, alpha, beta: scaled(b, b.op("tf.Tanh", scaled(b, x, beta)), alpha), {"alpha": 1.0, "beta": 1.0}
    ),
}


def _define_activation(op_type: str, activation: Activation) -> None:
    @define(op_type, "x")
    def definition(node: Node, b: Builder) -> Value:
        parameters = [node.get(name, default) for name, default in activation.defaults.items()]
        return activation.build(b, node.inputs[0], *parameters)


for _op_type, _activation in ACTIVATIONS.items():
    _define_activation(_op_type, _activation)


@define("PRelu", "x slope")
def _prelu(node: Node, b: Builder) -> Value:
    x, slope = node.inputs
    if node[OPSET] < 7 and slope.rank == 1:
        slope = per_channel(b, slope, x)
    return b.op("nn.PRelu", x, slope)


@define("Gelu", "x", approximate="none")
def _gelu(node: Node, b: Builder) -> Value:
    return b.op("nn.Gelu", *node.inputs, approximate=node["approximate"] == "tanh")


def _define_softmax(op_type: str) -> None:
    @define(op_type, "x")
    def definition(node: Node, b: Builder) -> Value:
        (x,) = node.inputs
        is_old = node[OPSET] < 13
        axis = normalize_axis(node.get("axis", 1 if is_old else -1), x.static_rank())
        if is_old and axis < x.static_rank() - 1:
            # The old op takes all the axes from `axis` on together.
            sizes = sizes_of(b, x)
            rows = reshaped(b, x, [*sizes[:axis], product(b, sizes[axis:])])
            return reshaped(b, b.op(f"tf.{op_type}", rows), sizes)
        return moved(b, b.op(f"tf.{op_type}", moved(b, x, axis, -1)), -1, axis)


_define_softmax("Softmax")
_define_softmax("LogSoftmax")
