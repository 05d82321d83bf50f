"""Rounding, whole quotients and remainders."""

from __future__ import annotations

import numpy as np

from surgery.ext import INTEGERS, Decline, Quirk, Term, formula

from ..order import Tier
from .terms import FLOAT32, NUMBERS, SIGNED

# From here on every float32 is whole, so adding it rounds.
_FIRST_WHOLE = 2.0**23


@formula("exchange-rounding", "tf.Ceil")
def ceil_to_floor(x: Term) -> Term:
    """Round in one direction by rounding in another."""
    return -(-x).op("Floor")


@formula("exchange-rounding", "tf.Floor", needs=["tf.Ceil"])
def floor_to_ceil(x: Term) -> Term:
    return -(-x).op("Ceil")


@formula("exchange-rounding", "tf.Floor", FLOAT32)
def floor_to_round(x: Term) -> Term | None:
    if not x.b.has("tf.Round") and Quirk.MERGES_CONSTANTS in x.b.target.quirks:
        return None
    nearest = x.op("Round")
    return nearest - nearest.exceeds(x)


@formula("exchange-rounding", "tf.Round", FLOAT32, needs=["tf.Floor", "tf.Ceil"])
def round_to_floor(x: Term) -> Term:
    floor = x.op("Floor")
    odd = floor - (floor * 0.5).op("Floor") * 2
    # One unit in the last place tips a half upwards from an odd number.
    return floor + (x - floor + odd * 2.0**-24).exceeds(0.5)


@formula("round-by-adding", "tf.Round", FLOAT32, priority=Tier.SECOND_CHOICE)
def round_by_adding(x: Term) -> Term | None:
    """Round by adding a number so large that the fraction is lost, and taking it off again."""
    if Quirk.MERGES_CONSTANTS in x.b.target.quirks:
        return None  # the runtime's optimizer would cancel the two constants
    shift = (x.exceeds(0) * 2 - 1) * abs(x).below(_FIRST_WHOLE) * _FIRST_WHOLE
    return x + shift - shift


def _quotient(x: Term, y: Term) -> Term:
    """x / y, for rounding: a product with a rounded reciprocal would fall just short of whole quotients."""
    is_power_of_two = y.const is not None and np.all(np.abs(np.frexp(y.const)[0]) == 0.5)
    if not is_power_of_two and not x.b.has("tf.RealDiv"):
        raise Decline(
            "the target cannot divide, and multiplying with the reciprocal would round some quotients wrongly"
        )
    return x / y


@formula("whole-quotient", "tf.FloorDiv")
def float_floor_div(x: Term, y: Term) -> Term:
    """Divide, then round the quotient."""
    return _quotient(x, y).op("Floor")


@formula("whole-quotient", "tf.TruncateDiv")
def float_truncate_div(x: Term, y: Term) -> Term:
    quotient = _quotient(x, y)
    return quotient.op("Relu").op("Floor") - (-quotient).op("Relu").op("Floor")


@formula("exchange-quotients", "tf.FloorDiv", INTEGERS & SIGNED, needs=["tf.TruncateDiv"])
def floor_div_to_truncate_div(x: Term, y: Term) -> Term:
    """Get the quotient that rounds down from the one that rounds towards zero, or the reverse."""
    quotient = x.op("TruncateDiv", y)
    return quotient - ((x - quotient * y) * y.op("Sign")).below(0)


@formula("exchange-quotients", "tf.TruncateDiv", INTEGERS & SIGNED, needs=["tf.FloorDiv"])
def truncate_div_to_floor_div(x: Term, y: Term) -> Term:
    return abs(x).op("FloorDiv", abs(y)) * x.op("Sign") * y.op("Sign")


@formula("exchange-quotients", "tf.RealDiv", INTEGERS)
def integer_div(x: Term, y: Term) -> Term:
    return x.op("TruncateDiv", y)


@formula("remainder-by-quotient", "tf.Mod", SIGNED, needs=["tf.FloorMod"])
def mod_to_floor_mod(x: Term, y: Term) -> Term:
    """Take a remainder as x - y * quotient, or from the other kind of remainder."""
    return abs(x).op("FloorMod", abs(y)) * x.op("Sign")


@formula("remainder-by-quotient", "tf.Mod", NUMBERS)
def mod_by_quotient(x: Term, y: Term) -> Term:
    return _remainder(x, y, "TruncateDiv")


@formula("remainder-by-quotient", "tf.FloorMod", NUMBERS)
def floor_mod_by_quotient(x: Term, y: Term) -> Term:
    return _remainder(x, y, "FloorDiv")


def _remainder(x: Term, y: Term, division: str) -> Term:
    if x.dtype not in INTEGERS:
        x.b.note(
            "warning", "a remainder is taken from a rounded quotient; next to a multiple it may be one divisor off"
        )
    return x - x.op(division, y) * y
