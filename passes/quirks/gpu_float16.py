"""Equivalent forms of the formulas that overflow in float16, which is what a GPU computes in by default."""

from __future__ import annotations

import math
from typing import NamedTuple

from surgery.ext import (
    Context,
    Model,
    Node,
    Phase,
    Quirk,
    RuleBuilder,
    Term,
    Value,
    expand,
    graph_pass,
    replace,
    rule,
)

from ..decompose.views import move_axis
from ..fuse.matching import operands, reduced, squared, with_number
from ..order import Fuse

_NAME = "avoid-overflow"
_LEAST_NORMAL = 2.0**-14
_VIEWS = ("tf.Reshape", "tf.ExpandDims", "tf.Squeeze")
_ROOTS = {"tf.Sqrt": 0.5, "tf.Rsqrt": -0.5}


def computes_in_float16(context: Context) -> bool:
    """Integer quantization brings its own ranges, and would only lose by these forms."""
    return Quirk.HALF_PRECISION in context.target.quirks and context.options.quantize not in ("int8", "int16")


def _applies(node: Node, b: RuleBuilder) -> bool:
    return computes_in_float16(b.context) and node.output.dtype == "float32"


def _exponent(value: Value) -> Value | None:
    """x, if the value is exp(x) and x may be positive."""
    (x,) = operands(value, "Exp") or (None,)
    if x is None or (x.node.op == "tf.Neg" and operands(x.node.inputs[0], "Abs")):
        return None
    return None if (shift := operands(x, "Sub")) and reduced(shift[1], "Max") else x


def _before_adding_1(value: Value) -> Value | None:
    found = with_number(value, "Add")
    return found[0] if found and found[1] == 1 and found[0].shape == value.shape else None


@rule(_NAME, "tf.Log", "tf.Log1p", phase=Phase.FUSE, priority=Fuse.COMPOSITION)
def stable_logarithm(node: Node, b: RuleBuilder) -> Value | None:
    """Rewrite a softplus, a softmax or a sum of squares so that it does not overflow in float16.

    Exp -> Add(1) -> Log   =>   relu(x) + log(1 + exp(-|x|))
    Exp -> Sum -> Log      =>   max(x) + log(sum(exp(x - max(x))))
    """
    if not _applies(node, b):
        return None
    (operand,) = node.inputs
    power = operand if node.op == "tf.Log1p" else _before_adding_1(operand)
    if power and (found := _exponent(power)):
        x = Term(b, found)
        tail = (-abs(x)).op("Exp")
        return (x.op("Relu") + (tail.op("Log1p") if node.op == "tf.Log1p" else (tail + 1).op("Log"))).value
    total = operands(operand, "Sum") if node.op == "tf.Log" else ()
    if total and node.output.type.is_static and (found := _exponent(total[0])):
        largest = b.op("tf.Max", found, total[1], keep_dims=True)
        (rest,) = b.copy(operand.node, [(Term(b, found) - largest).op("Exp").value, total[1]])
        return (Term(b, rest).op("Log") + b.reshape(largest, rest.static_shape())).value
    return None


@rule(_NAME, "tf.RealDiv", phase=Phase.FUSE, priority=Fuse.COMPOSITION)
def stable_quotient(node: Node, b: RuleBuilder) -> Value | None:
    """exp(x) / (exp(x) + 1)   =>   Sigmoid,   and   exp(x) / sum(exp(x))   =>   Softmax"""
    power, divisor = node.inputs
    if not _applies(node, b) or not (x := _exponent(power)):
        return None
    if _before_adding_1(divisor) is power:
        return b.op("tf.Sigmoid", x)
    total = reduced(divisor, "Sum")
    if total is None or total[0] is not power or len(total[1]) != 1:
        return None
    (axis,) = total[1]
    return move_axis(b, b.op("tf.Softmax", move_axis(b, x, axis, -1)), -1, axis)


@rule(_NAME, "tfl.L2_NORMALIZATION", "nn.L2Normalize", phase=Phase.FUSE, priority=Fuse.COMPOSITION)
def expose_squares(node: Node, b: RuleBuilder) -> list[Value] | None:
    """So that `scale_squares` sees them."""
    return expand(node, b) if _applies(node, b) and not b.has("tfl.L2_NORMALIZATION") else None


class _Norm(NamedTuple):
    """What follows a sum or mean of squares: a `factor`, then an `epsilon`, then a root, with any reshapes between.

    `guard` is the Add or Maximum of the `epsilon`. `last` gives the sum to the `power`, which is 1 without a root.
    """

    factor: float
    guard: str
    epsilon: float
    power: float
    last: Node


def _norm_after(total: Node) -> _Norm:
    factor, guard, epsilon, value = 1.0, "Add", 0.0, total.output
    while (user := value.sole_user) is not None:
        op = user.op.removeprefix("tf.")
        found = with_number(user.output, op) if len(user.inputs) == 2 else None
        amount = found[1] if found and found[0] is value else 0.0
        if user.op in _ROOTS or (op == "Pow" and abs(amount) == 0.5):
            return _Norm(factor, guard, epsilon, _ROOTS.get(user.op, amount), user)
        if op in ("Mul", "RealDiv") and amount > 0 and not epsilon:
            factor *= amount if op == "Mul" else 1 / amount
        elif op in ("Add", "Maximum") and amount > 0 and not epsilon:
            guard, epsilon = op, amount
        elif user.op not in _VIEWS:
            break
        value = user.output
    return _Norm(1, "Add", 0.0, 1, total)


@graph_pass(_NAME, Phase.FUSE, priority=Fuse.PADDING)
def scale_squares(model: Model, context: Context) -> None:
    """Anything above 256 overflows when it is squared, so divide by the largest magnitude s first.

    Square -> Mean -> Add(eps) -> Rsqrt   =>   rsqrt(mean((x / s)^2) + eps / s^2) / s
    """
    totals = model.find("tf.Mean", "tf.Sum") if computes_in_float16(context) else []
    for total in totals:
        if total.graph is None or total.output.dtype != "float32" or not total.inputs[0].type.is_static:
            continue
        b, squares, norm = RuleBuilder(context), total.inputs[0], _norm_after(total)
        pair = operands(squares, "SquaredDifference")
        x = b.op("tf.Sub", *pair) if pair else squared(squares)
        # Without a root, a sum is at least as large as each square.
        if x and x.shape == squares.shape and not _is_scaled(x) and (norm.power != 1 or total.op == "tf.Mean"):
            replace(*_scaled_norm(Term(b, x), total, norm))


def _is_scaled(x: Value) -> bool:
    """Whether this pass has been here, in an earlier repair."""
    found = operands(x, "RealDiv")
    return bool(found and (floor := with_number(found[1], "Maximum")) and reduced(floor[0], "Max"))


def _scaled_norm(x: Term, total: Node, norm: _Norm) -> tuple[Node, RuleBuilder, Value]:
    """The node to replace, and what with."""
    b, axes = x.b, total.inputs[1]
    floor = max(math.sqrt(norm.epsilon), _LEAST_NORMAL)
    scale = Term(b, b.op("tf.Max", abs(x).value, axes, keep_dims=True)).op("Maximum", floor)
    unit = x / scale
    (new,) = b.copy(total, [unit.op("Square").value, axes])
    shape, value = scale.value.static_shape(), norm.last.output
    result, flat = (Term(b, b.reshape(part, value.static_shape())) for part in (new, scale.value))
    result = result * norm.factor
    if norm.epsilon:
        share = norm.epsilon / floor**2
        result = result.op(norm.guard, (floor / flat).op("Square") * (1 if math.isclose(share, 1) else share))
    if norm.power > 0:
        return norm.last, b, ((result * flat if norm.power == 1 else result.op("Sqrt")) * flat).value
    # The inverse norm of zeros may itself be too large. Where x is only multiplied by it, it is never formed.
    user = value.sole_user
    if user and user.op == "tf.Mul" and x.value in user.inputs and value.shape == shape:
        return user, b, (unit * result.op("Rsqrt")).value
    return norm.last, b, (result.op("Rsqrt") / flat).value
