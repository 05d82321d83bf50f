"""Exponential, hyperbolic, trigonometric and error functions, to float32 accuracy."""

from __future__ import annotations

import math

import numpy as np

from surgery.ext import Array, Term, formula

from ..order import Tier
from .terms import FLOAT32, SMALLEST, interpolate

# erf(x) = tanh(x * P(x * x)) to a relative 1e-7 (a weighted minimax fit). P keeps rising, so x needs no clamp.
_ERF = (1.12837927, 0.102769055, -1.91826965e-4, -6.19789522e-4, 8.76398445e-5, -5.66902351e-6, 1.41893432e-7)
# 2 pi in three parts. The first two have so few bits that their products with a number of turns are exact.
_TURN = (6.28125, 0.0019350051879882812, 3.019915981956752e-07)
# Above this, asinh(x) grows as log(x) to within float32's precision.
_ASINH_IS_LOG = 4096.0


@formula("erf-to-tanh", "tf.Erf", FLOAT32)
def erf_to_tanh(x: Term) -> Term:
    """Compute the error function as the tanh of a polynomial."""
    return ((x * x).polynomial(_ERF) * x).op("Tanh")


def _erfc_exponent(t: Array) -> Array:
    z = 2 / t - 2
    return np.log(np.vectorize(math.erfc)(z) / t) + z * z


@formula("erfc-to-exp", "tf.Erfc", FLOAT32, needs=["tf.Exp"])
def erfc_to_exp(x: Term) -> Term:
    """Compute the complementary error function from exp(-x * x), which keeps its tail accurate."""
    z = abs(x)
    t = (z * 0.5 + 1).op("Reciprocal")
    tail = t * (t.polynomial(interpolate(_erfc_exponent, 0.16, 1.0, 9)) - z * z).op("Exp")
    return tail + x.below(0) * (tail * -2 + 2)


@formula("erf-to-tanh", "tf.Erfc", FLOAT32)
def erfc_to_erf(x: Term) -> Term:
    return 1 - x.op("Erf")


@formula("exp-to-sigmoid", "tf.Exp", FLOAT32, needs=["tf.Sigmoid"])
def exp_to_sigmoid(x: Term) -> Term | None:
    """Compute exp(x) as sigmoid(x) / sigmoid(-x)."""
    return None if x.b.has("tf.Exp") else x.op("Sigmoid") / (-x).op("Sigmoid")


def _log_slope(u: Array) -> Array:
    return np.log1p(u) / u


@formula("log-by-scaling", "tf.Log", FLOAT32, priority=Tier.THIRD_CHOICE)
def log_by_scaling(x: Term) -> Term | None:
    """Compute a logarithm by scaling with powers of two into a range where a polynomial is accurate."""
    if x.b.has("tf.Log"):
        return None
    x.b.note("warning", "a logarithm is spelt out in some 100 ops, and is finite where it should be infinite or NaN")
    # Two lifts leave x above 2 ** -0.5, and each later step halves the range of its exponent.
    steps = [
        (-64, 2.0**-64.5),
        (-64, 2.0**-0.5),
        *((shift, 2.0 ** (shift - 0.5)) for shift in (64, 32, 16, 8, 4, 2, 1, 1)),
    ]
    exponent: Term | int = 0
    for shift, bound in steps:
        moves = x.below(bound) if shift < 0 else x.exceeds(bound)
        x = x * (moves * 2.0**-shift + (1 - moves))
        exponent = moves * shift + exponent
    u = x - 1
    return u.polynomial(interpolate(_log_slope, -0.3, 0.42, 9)) * u + exponent * math.log(2)


@formula("expand-function", "tf.Expm1")
def expm1(x: Term) -> Term:
    """Spell out a hyperbolic, inverse or shifted function by exp, log and roots."""
    return (x * 0.5).op("Tanh") * (x.op("Exp") + 1)


@formula("expand-function", "tf.Log1p")
def log1p(x: Term) -> Term:
    # Put back what rounding 1 + x loses. That matters only near zero, and elsewhere would turn infinities into NaN.
    near = x.clip(-0.5, 1)
    rounded = near + 1
    return (x + 1).op("Log") - (rounded - 1 - near) / rounded


@formula("expand-function", "tf.Cosh")
def cosh(x: Term) -> Term:
    # exp(x) overflows a little before cosh(x) does.
    rising, falling = (x * 0.5).op("Exp"), (x * -0.5).op("Exp")
    return rising * 0.5 * rising + falling * 0.5 * falling


@formula("expand-function", "tf.Sinh")
def sinh(x: Term) -> Term:
    return x.op("Tanh") * x.op("Cosh")


@formula("expand-function", "tf.Atanh")
def atanh(x: Term) -> Term:
    return (x.op("Log1p") - (-x).op("Log1p")) * 0.5


@formula("expand-function", "tf.Asinh", FLOAT32)
def asinh(x: Term) -> Term:
    magnitude = abs(x)
    near = magnitude.op("Minimum", _ASINH_IS_LOG)
    square = near * near
    beyond = (magnitude * (1 / _ASINH_IS_LOG)).op("Maximum", 1).op("Log")
    return ((near + square / ((square + 1).op("Sqrt") + 1)).op("Log1p") + beyond) * _unit_sign(x)


@formula("expand-function", "tf.Acosh", FLOAT32)
def acosh(x: Term) -> Term:
    return ((x - 1) * 0.5).op("Sqrt").op("Asinh") * 2


def _unit_sign(x: Term) -> Term:
    """-1 for negative numbers, and 1 for all others."""
    return x.below(0) * -2 + 1


@formula("exchange-trigonometry", "tf.Tan")
def tan(x: Term) -> Term:
    """Express a trigonometric function, or its inverse, by the others."""
    return x.op("Sin") / x.op("Cos")


@formula("exchange-trigonometry", "tf.Cos")
def cos(x: Term) -> Term:
    half = (x * 0.5).op("Sin")
    return half * half * -2 + 1


@formula("exchange-trigonometry", "tf.Atan")
def atan(x: Term) -> Term:
    return x.op("Atan2", 1)


@formula("exchange-trigonometry", "tf.Asin")
def asin(x: Term) -> Term:
    return x.op("Atan2", _other_leg(x))


@formula("exchange-trigonometry", "tf.Acos")
def acos(x: Term) -> Term:
    return _other_leg(x).op("Atan2", x)


def _other_leg(x: Term) -> Term:
    return ((1 - x) * (x + 1)).op("Sqrt")


def _sine_slope(square: Array) -> Array:
    return np.sinc(np.sqrt(square) / np.pi)


@formula("trigonometry-by-polynomial", "tf.Sin", FLOAT32, priority=Tier.SECOND_CHOICE)
def sin_by_polynomial(x: Term) -> Term | None:
    """Compute a sine or an arc tangent by a polynomial, after reducing the range."""
    if x.b.has("tf.Sin"):
        return None
    x.b.note("warning", "sines and cosines are spelt out, and lose accuracy for angles beyond 50,000")
    turns = (x * (0.5 / math.pi) + 0.5).op("Floor")
    for part in _TURN:
        x = x + turns * -part
    return (x * x).polynomial(interpolate(_sine_slope, 0.0, 10.0, 6)) * x


def _arc_slope(square: Array) -> Array:
    return np.arctan(np.sqrt(square)) / np.sqrt(square)


@formula("trigonometry-by-polynomial", "tf.Atan2", FLOAT32, priority=Tier.COSTLY)
def atan2_by_polynomial(y: Term, x: Term) -> Term:
    rise, run = abs(y), abs(x)
    slope = rise.op("Minimum", run) / rise.op("Maximum", run).op("Maximum", SMALLEST)
    angle = (slope * slope).polynomial(interpolate(_arc_slope, 0.0, 1.0, 8)) * slope
    angle = angle + rise.exceeds(run) * (angle * -2 + math.pi / 2)
    if x.const is None or np.any(x.const < 0):
        angle = angle + x.below(0) * (angle * -2 + math.pi)
    return angle * _unit_sign(y)
