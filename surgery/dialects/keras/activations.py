"""The activation functions, which a layer names in its configuration."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...errors import Decline
from ...ir import Builder, Value
from ...limits import Limits
from ..onnx.building import clamped, moved
from .describe import Call, tensors_in
from .parsing import parse_layer


def along(b: Builder, op: str, x: Value, axis: int = -1) -> Value:
    """An op of the last axis, along another."""
    return moved(b, b.op(op, moved(b, x, axis, -1)), -1, axis)


def _gate(b: Builder, x: Value) -> Value:
    return b.op("tf.Mul", b.op("tf.Relu6", b.op("tf.Add", x, 3)), 1 / 6)


def elu(b: Builder, x: Value, alpha: float = 1.0) -> Value:
    if alpha == 1:
        return b.op("tf.Elu", x)
    return b.op("tf.Add", b.op("tf.Relu", x), b.op("tf.Mul", b.op("tf.Elu", b.op("tf.Minimum", x, 0)), alpha))


def _plain(op: str) -> Callable[..., Value]:
    return lambda b, x: b.op(op, x)


def _celu(b: Builder, x: Value, alpha: float = 1.0) -> Value:
    return b.op("tf.Mul", b.op("tf.Elu", b.op("tf.Mul", x, 1 / alpha)), alpha)


def _gelu(b: Builder, x: Value, approximate: bool = False) -> Value:
    return b.op("nn.Gelu", x, approximate=approximate)


def _leaky_relu(b: Builder, x: Value, alpha: float = 0.2) -> Value:
    return b.op("tf.LeakyRelu", x, alpha=float(alpha))


def _with_axis(op: str) -> Callable[..., Value]:
    def apply(b: Builder, x: Value, axis: int = -1) -> Value:
        return along(b, op, x, axis)

    return apply


_OF_TENSORFLOW = ("relu", "relu6", "selu", "sigmoid", "softplus", "softsign", "tanh")
# Each takes a builder, a tensor, and the function's own arguments.
FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: _plain(f"tf.{name.title()}") for name in _OF_TENSORFLOW},
    **dict.fromkeys(("swish", "silu"), lambda b, x: b.op("tf.Mul", x, b.op("tf.Sigmoid", x))),
    **dict.fromkeys(("hard_swish", "hard_silu"), _plain("nn.HardSwish")),
    "celu": _celu,
    "elu": elu,
    "exponential": _plain("tf.Exp"),
    "gelu": _gelu,
    "hard_sigmoid": _gate,
    "hard_tanh": lambda b, x: clamped(b, x, -1, 1),
    "leaky_relu": _leaky_relu,
    "linear": lambda b, x: x,
    "log_sigmoid": lambda b, x: b.op("tf.Neg", b.op("tf.Softplus", b.op("tf.Neg", x))),
    "log_softmax": _with_axis("tf.LogSoftmax"),
    "mish": lambda b, x: b.op("tf.Mul", x, b.op("tf.Tanh", b.op("tf.Softplus", x))),
    "softmax": _with_axis("tf.Softmax"),
    "tanh_shrink": lambda b, x: b.op("tf.Sub", x, b.op("tf.Tanh", x)),
}


def activation(call: Call, option: str = "activation") -> Callable[[Builder, Value], Value]:
    """The function that an option names. It takes a builder, since a recurrent cell applies it inside a loop."""
    given: Any = call.get(option, "linear")
    if isinstance(given, dict) and isinstance(given.get("config"), dict):
        layer = parse_layer(given, Limits())
        return lambda b, x: (
            tensors_in(call.scope.apply(layer, [x], {}))[0] if b is call.b else _not_in_a_loop(layer.kind)
        )
    if isinstance(given, dict):
        is_keras = str(given.get("module")).startswith(("keras", "tf_keras", "tensorflow"))
        given = given["config"] if is_keras else f"{given.get('registered_name')} (Python code)"
    if given == "hard_sigmoid" and not call.is_keras_3:
        return lambda b, x: clamped(b, b.op("tf.Add", b.op("tf.Mul", x, 0.2), 0.5), 0, 1)
    name = {"softmax_v2": "softmax", "log_softmax_v2": "log_softmax"}.get(given, given)
    if name not in FUNCTIONS:
        raise Decline(f"its {option} '{given}' is not one that surgery knows")
    return FUNCTIONS[name]


def _not_in_a_loop(kind: str) -> Value:
    raise Decline(f"a {kind} layer cannot be read as the activation of a recurrent cell")
