"""Repairs of TFLite's own forms: quantized weights, op versions and fused ops."""

from surgery.rewrite import Pass, passes_in

from . import (
    casts,
    conversions,
    features,
    fused_state,
    fusion,
    in_place,
    integer_forms,
    signedness,
    simulation,
    weights,
)

PASSES: list[Pass] = passes_in(
    fusion, weights, features, fused_state, casts, conversions, integer_forms, simulation, signedness, in_place
)
