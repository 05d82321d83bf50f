"""Activations, and the minimum and maximum that clipping is made of."""

from __future__ import annotations

import numpy as np

from surgery.ext import FLOATS, Array, FusesActivation, Node, RuleBuilder, Term, Value, formula, ops_with, product, rule

from ..order import Tier
from .broadcasting import broadcast_to
from .terms import FLOAT32, LARGEST, NUMBERS, SIGNED, finite, interpolate
from .views import reshape, rows, shape_of, take, warn_finite_only

_OPPOSITE = {"tf.Minimum": "tf.Maximum", "tf.Maximum": "tf.Minimum"}
_RECTIFIERS = ("tf.Relu", "tf.Relu6", "tfl.RELU", "tfl.RELU6")
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _is_rectified(x: Value) -> bool:
    return x.node.op in _RECTIFIERS or x.node.attrs.get(FusesActivation.OPTION) in ("RELU", "RELU6")


def _operands(node: Node, b: RuleBuilder) -> tuple[Term, Term]:
    """The two operands of a symmetric op, a constant last."""
    x, y = sorted(node.inputs, key=lambda value: value.const is not None)
    return Term(b, x), Term(b, y)


@rule("extremum-to-opposite", "tf.Minimum", "tf.Maximum")
def extremum_to_opposite(node: Node, b: RuleBuilder) -> Value | None:
    """Take a minimum as the negated maximum of the negated operands, or the reverse."""
    x, y = _operands(node, b)
    if x.dtype not in SIGNED or b.has(node.op) or not b.has(_OPPOSITE[node.op]):
        return None
    return (-(-x).op(_OPPOSITE[node.op][3:], -y)).value


@rule("extremum-to-clip", "tf.Minimum", "tf.Maximum")
def bound_to_clip(node: Node, b: RuleBuilder) -> Value | None:
    """Take a minimum or maximum with a number as a clip that is open on the other side."""
    x, y = _operands(node, b)
    if x.dtype != "float32" or not y.number or b.has(node.op) or not b.has("tf.ClipByValue"):
        return None
    return x.op("ClipByValue", *((-LARGEST, y.number) if node.op == "tf.Minimum" else (y.number, LARGEST))).value


@rule("extremum-to-relu", "tf.Minimum", "tf.Maximum")
def bound_to_relu(node: Node, b: RuleBuilder) -> Value | None:
    """Take a minimum or maximum by ReLUs."""
    x, y = _operands(node, b)
    bound = y.const
    if x.dtype not in FLOATS or bound is None or b.has(node.op):
        return None
    if bound.size == 1 and np.isinf(bound) and (bound > 0) == (node.op == "tf.Minimum"):
        return x.value
    if not np.all(np.abs(bound) < 1e30):
        return None
    result = _at_most(x, bound) if node.op == "tf.Minimum" else _at_least(x, bound)
    return None if result is None else result.value


def _at_least(x: Term, bound: Array) -> Term | None:
    """Each form is used only where it cancels no digits, so that the error stays relative to the result."""
    if bound.size == 1 and bound == 0:
        return x.op("Relu")
    if np.all(bound >= 0):
        return (x - bound).op("Relu") + bound
    return x.op("Relu") + _clipped(x, bound) if np.all(bound < -1e-30) else None


def _at_most(x: Term, bound: Array) -> Term | None:
    if np.all(bound <= 0):
        return bound - (bound - x).op("Relu")
    if not np.all(bound > 1e-30):
        return None
    return _clipped(x, bound) if _is_rectified(x.value) else _clipped(x, bound) - (-x).op("Relu")


def _clipped(x: Term, bound: Array) -> Term:
    """`x` held between zero and a bound of either sign."""
    if bound.size == 1 and bound == 6:
        return x.op("Relu6")
    return (x * (6 / bound)).op("Relu6") * (bound / 6)


@rule("extremum-to-select", "tf.Minimum", "tf.Maximum")
def extremum_to_select(node: Node, b: RuleBuilder) -> Value | None:
    """Take a minimum or maximum by comparing and selecting."""
    x, y = node.inputs
    if b.has(node.op) or not b.has("tf.Select", "tf.SelectV2"):
        return None
    return b.op("tf.SelectV2", b.op("tf.Less" if node.op == "tf.Minimum" else "tf.Greater", x, y), x, y)


@rule("extremum-to-pool", "tf.Minimum", "tf.Maximum", priority=Tier.SECOND_CHOICE)
def extremum_to_pool(node: Node, b: RuleBuilder) -> Value | None:
    """Take a minimum or maximum by pooling the two operands, laid side by side."""
    if node.output.dtype != "float32" or b.has(node.op) or not b.has("tfl.MAX_POOL_2D"):
        return None
    sign = 1 if node.op == "tf.Maximum" else -1
    shape = shape_of(node.output)
    operands = [broadcast_to(b, (Term(b, x) * sign).value, shape) for x in node.inputs]
    pair = b.op("tf.ConcatV2", *[reshape(b, x, (1, 1, 1, product(shape))) for x in operands], 2)
    pooled = b.op("tf.MaxPool", pair, ksize=[1, 1, 2, 1], strides=[1, 1, 1, 1], padding="VALID")
    return (Term(b, reshape(b, pooled, shape)) * sign).value


@rule("logic-to-arithmetic", "tf.Minimum", "tf.Maximum", priority=Tier.THIRD_CHOICE)
def extremum_by_masking(node: Node, b: RuleBuilder) -> Value | None:
    x, y = (finite(operand) for operand in _operands(node, b))
    if x.dtype != "float32" or b.has(node.op):
        return None
    # The shorter y + relu(x - y) would lose x altogether beside a y such as a mask's -1e9.
    warn_finite_only(b, "a minimum or maximum")
    keeps = x.exceeds(y) if node.op == "tf.Maximum" else x.below(y)
    return (keeps * x + (1 - keeps) * y).value


@formula("relu-to-clip", "tf.Relu", NUMBERS, needs=["tf.Maximum"])
def relu_to_maximum(x: Term) -> Term:
    """Express a ReLU by a maximum and a minimum."""
    return x.op("Maximum", 0)


@formula("relu-to-clip", "tf.Relu6", NUMBERS, needs=["tf.Minimum"])
def relu6_to_minimum(x: Term) -> Term:
    return x.op("Relu").op("Minimum", 6)


@rule("relu-to-fused", "tf.Relu", "tf.Relu6")
def relu_to_fused(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Run a ReLU as the fused activation of the op before it, or of an addition of zero."""
    (x,) = node.inputs
    if x.dtype != "float32" or b.has(node.op) or not b.has(*ops_with(FusesActivation, "tfl")):
        return None
    activation = {FusesActivation.OPTION: node.op[3:].upper()}
    before = x.node
    if before.trait(FusesActivation) and x.sole_user is node and before[FusesActivation.OPTION] == "NONE":
        fused = b.like(node, before.op, *before.inputs, **{**before.attrs, **activation})
        if b.target.objection(fused[0].node) == b.target.objection(before):
            return fused
    op, neutral = ("tfl.ADD", 0.0) if b.has("tfl.ADD") else ("tfl.MUL", 1.0)
    return b.like(node, op, x, b.const(neutral), **activation)


@formula("exchange-relus", "tf.Relu6", needs=["tf.Relu"], priority=Tier.SECOND_CHOICE)
def relu6_to_relu(x: Term) -> Term:
    """Express one kind of ReLU by another, or by the magnitude."""
    return 6 - (6 - x.op("Relu")).op("Relu")


@formula("exchange-relus", "tf.Relu", needs=["tf.Abs"], priority=Tier.SECOND_CHOICE)
def relu_to_abs(x: Term) -> Term:
    half = x * 0.5
    return half + abs(half)


@formula("exchange-relus", "tf.Relu", FLOAT32, needs=["tf.Relu6"], priority=Tier.SECOND_CHOICE)
def relu_to_relu6(x: Term) -> Term:
    warn_finite_only(x.b, "a ReLU")
    return x * x.exceeds(0)


@rule("exchange-relus", "tf.LeakyRelu")
def leaky_relu(node: Node, b: RuleBuilder) -> Value:
    x, alpha = Term(b, node.inputs[0]), node["alpha"]
    if 0 < alpha <= 1 and b.has("tf.Maximum"):
        return x.op("Maximum", x * alpha).value
    return (x.op("Relu") + (x * -1).op("Relu") * -alpha).value


@formula("exchange-relus", "nn.PRelu")
def prelu_to_relus(x: Term, slope: Term) -> Term | None:
    return None if x.b.has("tf.Minimum") else x.op("Relu") + (x * -1).op("Relu") * (slope * -1)


@formula("elu-to-tanh", "tf.Elu", FLOAT32)
def elu(x: Term) -> Term:
    """Compute the negative side of an ELU from a tanh, which needs neither exp nor a division."""
    return x.op("Relu") + _expm1_of_negative_part(x)


@formula("elu-to-tanh", "tf.Selu", FLOAT32)
def selu(x: Term) -> Term:
    return x.op("Relu") * _SELU_SCALE + _expm1_of_negative_part(x) * (_SELU_SCALE * _SELU_ALPHA)


def _expm1_slope(t: Array) -> Array:
    return -2 / (1 + t)


def _expm1_of_negative_part(x: Term) -> Term:
    t = (x * -0.5).op("Relu").op("Tanh")
    if x.b.has("tf.RealDiv"):
        return t * -2 / (t + 1)
    return t.polynomial(interpolate(_expm1_slope, 0.0, 1.0, 9)) * t


def _softplus_slope(s: Array) -> Array:
    return -np.log1p(-s) / s


@formula("softplus-to-sigmoid", "tf.Softplus", FLOAT32)
def softplus_to_sigmoid(x: Term) -> Term | None:
    """Compute softplus as relu(x) - log(1 - sigmoid(-|x|)), with a polynomial for the logarithm."""
    if x.b.has("tf.Log") and x.b.has("tf.Exp"):
        return None
    s = (-abs(x)).op("Sigmoid")
    return x.op("Relu") + s.polynomial(interpolate(_softplus_slope, 0.0, 0.5, 8)) * s


@formula("exchange-sigmoids", "tf.Sigmoid", needs=["tf.Tanh"])
def sigmoid_to_tanh(x: Term) -> Term:
    """Express the sigmoid and tanh by each other, by exp or by a softmax."""
    return (x * 0.5).op("Tanh") * 0.5 + 0.5


@formula("exchange-sigmoids", "tf.Sigmoid", needs=["tf.Exp"])
def sigmoid_to_exp(x: Term) -> Term:
    return ((-x).op("Exp") + 1).op("Reciprocal")


@formula("exchange-sigmoids", "tf.Sigmoid", needs=["tf.Softmax"], priority=Tier.SECOND_CHOICE)
def sigmoid_to_softmax(x: Term) -> Term:
    b, shape = x.b, shape_of(x.value)
    pairs = Term(b, reshape(b, x.value, (product(shape), 1))) * [0.5, -0.5]
    return Term(b, reshape(b, take(b, pairs.op("Softmax").value, 1, range(1)), shape))


@formula("exchange-sigmoids", "tf.Tanh", needs=["tf.Sigmoid", "tf.Exp", "tf.Softmax"])
def tanh_to_sigmoid(x: Term) -> Term:
    return (x * 2).op("Sigmoid") * 2 - 1


@rule("softmax-on-rows", "tf.Softmax", "tf.LogSoftmax")
def softmax_on_rows(node: Node, b: RuleBuilder) -> Value | None:
    """Take a softmax on a matrix, for targets that limit its rank."""
    (x,) = node.inputs
    if x.static_rank() == 2 or not b.has(node.op):
        return None
    return rows(b, x, lambda matrix: b.op(node.op, matrix))


@formula("expand-softmax", "tf.Softmax", priority=Tier.SECOND_CHOICE)
def expand_softmax(x: Term) -> Term:
    """Spell out a softmax or its logarithm."""
    weights = (x - x.reduce("Max", -1)).op("Exp")
    return weights / weights.reduce("Sum", -1)


@formula("expand-softmax", "tf.LogSoftmax", priority=Tier.SECOND_CHOICE)
def expand_log_softmax(x: Term) -> Term:
    shifted = x - x.reduce("Max", -1)
    if x.b.has("tf.Softmax") and not x.b.has("tf.Exp"):
        # The largest probability is 1 / sum(exp(shifted)), and unlike the others it cannot underflow.
        return shifted + x.op("Softmax").reduce("Max", -1).op("Log")
    return shifted - shifted.op("Exp").reduce("Sum", -1).op("Log")
