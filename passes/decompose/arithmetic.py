"""Sums, products, quotients, powers and roots in terms of each other."""

from __future__ import annotations

import math

import numpy as np

from surgery.ext import Decline, Node, RuleBuilder, Term, Value, formula, product, rule

from ..order import Tier
from .terms import FLOAT32, NUMBERS, SIGNED, SMALLEST
from .views import reshape, shape_of

_LARGEST_MULTIPLIED_POWER = 64


@rule("constant-last", "tf.Add", "tf.Mul", "tf.Maximum", "tf.Minimum", priority=Tier.PREPARATION)
def constant_last(node: Node, b: RuleBuilder) -> Value | None:
    """Swap the operands of a symmetric op, for targets that take a constant only as the second."""
    x, y = node.inputs
    return b.op(node.op, y, x) if x.const is not None and y.const is None and b.has(node.op) else None


@formula("sub-to-add", "tf.Sub", SIGNED)
def sub_to_add(x: Term, y: Term) -> Term:
    """Subtract by adding the negated operand."""
    negated = -y if y.const is None else y.lift(-y.const)
    return negated + x if x.const is not None else x + negated


@formula("add-to-sub", "tf.Add", SIGNED, needs=["tf.Sub"], priority=Tier.FIFTH_CHOICE)
def add_to_sub(x: Term, y: Term) -> Term | None:
    """Add by subtracting the negated operand."""
    x, y = (y, x) if x.const is not None else (x, y)
    return None if x.b.has("tf.Add") else x.op("Sub", 0 - y)


@formula("add-to-bias-add", "tf.Add", needs=["tf.BiasAdd"], priority=Tier.FOURTH_CHOICE)
def add_to_bias_add(x: Term, y: Term) -> Term | None:
    """Add a constant that varies only along the last axis as a bias."""
    x, y = (y, x) if x.const is not None else (x, y)
    shape = shape_of(x.value)
    if y.const is None or len(shape) < max(2, y.const.ndim) or shape[-1] is None:
        return None
    if y.const.size != 1 and not y.const.size == y.const.shape[-1] == shape[-1]:
        return None
    return x.op("BiasAdd", np.broadcast_to(y.const.reshape(-1), shape[-1]))


@formula("neg-to-mul", "tf.Neg", SIGNED)
def neg_to_mul(x: Term) -> Term:
    """Negate by multiplying with -1."""
    return x * -1


@formula("neg-to-sub", "tf.Neg", SIGNED, needs=["tf.Sub"])
def neg_to_sub(x: Term) -> Term:
    """Negate by subtracting from zero."""
    return 0 - x


@formula("square-to-mul", "tf.Square", NUMBERS)
def square_to_mul(x: Term) -> Term:
    """Square by multiplying."""
    return x * x


@formula("square-to-mul", "tf.SquaredDifference", NUMBERS)
def squared_difference_to_mul(x: Term, y: Term) -> Term:
    return (x - y).op("Square")


@formula("div-to-mul", "tf.RealDiv")
def div_to_mul(x: Term, y: Term) -> Term | None:
    """Divide by multiplying with the reciprocal."""
    if y.const is None:
        return y.op("Reciprocal") * x if x.b.has("tf.Reciprocal", "tf.Rsqrt", "tf.LRN", "tf.Pow") else None
    with np.errstate(all="ignore"):
        inverse = 1 / y.const
    if np.any(np.isinf(inverse) & (y.const != 0)):
        raise Decline("the divisor is so small that its reciprocal overflows")
    return x * inverse


@formula("logic-to-arithmetic", "tf.DivNoNan", FLOAT32)
def div_no_nan_by_masking(x: Term, y: Term) -> Term | None:
    if x.b.has("tf.Select", "tf.SelectV2"):
        return None
    # A mask over the quotient would come too late: zero times infinity is NaN.
    is_zero = y.matches(0)
    return x * (1 - is_zero) / (y + is_zero)


@formula("mul-to-div", "tf.Mul", needs=["tf.RealDiv"], priority=Tier.FIFTH_CHOICE)
def mul_to_div(x: Term, y: Term) -> Term | None:
    """Multiply with a constant by dividing by its reciprocal."""
    x, y = (y, x) if x.const is not None else (x, y)
    if x.b.has("tf.Mul") or y.const is None or np.any(np.abs(y.const) < SMALLEST):
        return None
    return x / (1 / y.const)


@formula("reciprocal-to-div", "tf.Reciprocal", needs=["tf.RealDiv"])
def reciprocal_to_div(x: Term) -> Term:
    """Take the reciprocal by dividing 1."""
    return 1 / x


@formula("root-to-power", "tf.Reciprocal", needs=["tf.Pow"])
def reciprocal_to_power(x: Term) -> Term:
    """Take a root or a reciprocal as a power."""
    return x.op("Pow", -1)


@formula("exchange-roots", "tf.Reciprocal", needs=["tf.Rsqrt"])
def reciprocal_to_rsqrt(x: Term) -> Term:
    """Express the square root, its reciprocal and the reciprocal by each other."""
    root = abs(x).op("Rsqrt")
    return root * root * x.op("Sign")


@formula("exchange-roots", "tf.Rsqrt", needs=["tf.Sqrt"])
def rsqrt_to_sqrt(x: Term) -> Term:
    return x.op("Sqrt").op("Reciprocal")


@formula("exchange-roots", "tf.Sqrt", needs=["tf.Rsqrt"])
def sqrt_to_rsqrt(x: Term) -> Term:
    return x * (x + SMALLEST).op("Rsqrt")


@formula("root-to-power", "tf.Sqrt", needs=["tf.Pow"])
def sqrt_to_power(x: Term) -> Term:
    return x.op("Pow", 0.5)


@formula("root-to-power", "tf.Rsqrt", needs=["tf.Pow"])
def rsqrt_to_power(x: Term) -> Term:
    return x.op("Pow", -0.5)


@rule("root-by-iteration", "tf.Sqrt", "tf.Rsqrt", priority=Tier.THIRD_CHOICE)
def root_by_iteration(node: Node, b: RuleBuilder) -> Value | None:
    """Take a square root by nine steps of Heron's method, scaled so as to converge for every float32."""
    x = Term(b, node.inputs[0])
    if x.dtype != "float32" or not b.has("tf.RealDiv"):
        return None
    # The guess is within a factor `spread` of the root. Each step is rescaled to centre what error is left.
    guess, spread = x.lift(1), 2.0**64
    while spread > 1 + 1e-8:
        spread = math.sqrt((spread + 1 / spread) / 2)
        guess = (x / guess + guess) * (0.5 / spread)
    return (x / guess if node.op == "tf.Sqrt" else 1 / guess).value


@formula("power-by-multiplying", "tf.Pow", NUMBERS)
def power_by_multiplying(x: Term, y: Term) -> Term | None:
    """Raise to a constant whole or half power by multiplying."""
    power = y.number
    if power is None or abs(power) > _LARGEST_MULTIPLIED_POWER or (2 * power) % 1:
        return None
    if power == -0.5:
        return x.op("Rsqrt")
    if power == 0:
        return x.op("OnesLike")
    factors = [x.op("Sqrt")] if power % 1 else []
    square, remaining = x, int(abs(power))
    while remaining:
        factors += [square] * (remaining & 1)
        square, remaining = square * square, remaining >> 1
    result = math.prod(factors[1:], start=factors[0])
    return result if power > 0 else result.op("Reciprocal")


@formula("power-by-logarithm", "tf.Pow", FLOAT32, priority=Tier.FIFTH_CHOICE)
def power_by_logarithm(x: Term, y: Term) -> Term:
    """Raise to a power as exp(y * log(x))."""
    if x.const is not None and np.all(x.const > 0):
        return (y * np.log(x.const)).op("Exp")
    power = _power_of_any_base(x, y)
    # A logarithm that is spelt out is finite at zero, so a small power of zero would come out near 1.
    return power if x.b.has("tf.Log") else power * (1 - x.matches(0) * y.exceeds(0))


def _power_of_any_base(x: Term, y: Term) -> Term:
    if y.const is not None and np.all(y.const % 1):
        return (x.op("Log") * y).op("Exp")
    # A finite logarithm keeps 0 ** 0 at 1. A negative base has only whole powers, whose parity gives the sign.
    magnitude = (abs(x).op("Log").op("Maximum", -1e20) * y).op("Exp")
    odd = y - (y * 0.5).op("Floor") * 2
    return magnitude * (x.below(0) * odd * -2 + 1)


@rule("power-by-lrn", "tf.Reciprocal", "tf.Sqrt", "tf.Rsqrt", "tf.Pow", priority=Tier.FOURTH_CHOICE)
def power_by_lrn(node: Node, b: RuleBuilder) -> Value | None:
    """Take a root, reciprocal or constant power by a local response normalization of radius 0, x / (x * x) ** beta."""
    x = node.inputs[0]
    fixed = {"tf.Reciprocal": -1.0, "tf.Sqrt": 0.5, "tf.Rsqrt": -0.5}
    power = fixed.get(node.op) or Term(b, node.inputs[1]).number
    if power is None or x.dtype != "float32" or not b.has("tf.LRN") or (power % 2 == 0):
        return None
    if node.op == "tf.Pow" and b.has("tf.Log") and b.has("tf.Exp"):
        return None
    b.note("warning", "roots and reciprocals are taken by LRN, which is right for magnitudes from 1e-16 to 1e19")
    column = reshape(b, x, (1, 1, product(shape_of(x)), 1))
    result = b.op("tf.LRN", column, depth_radius=0, bias=SMALLEST, alpha=1.0, beta=(1 - power) / 2)
    return reshape(b, result, shape_of(x))


@formula("abs-to-maximum", "tf.Abs", SIGNED, needs=["tf.Maximum"])
def abs_to_maximum(x: Term) -> Term:
    """Take the magnitude as the greater of x and -x."""
    return x.op("Maximum", -x)


@formula("abs-to-relu", "tf.Abs")
def abs_to_relu(x: Term) -> Term:
    """Take the magnitude as relu(x) + relu(-x)."""
    return x.op("Relu") + (-x).op("Relu")


@formula("sign-by-comparing", "tf.Sign", SIGNED)
def sign_by_comparing(x: Term) -> Term:
    """Take the sign as (x > 0) - (x < 0)."""
    return x.exceeds(0) - x.below(0)
