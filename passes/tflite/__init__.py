"""Repairs of TFLite's own forms: quantized weights, op versions and fused ops."""

from surgery.rewrite import Pass, passes_in

from . import conversions, features, fusion, integer_forms, signedness, simulation, weights

PASSES: list[Pass] = passes_in(fusion, weights, features, conversions, integer_forms, simulation, signedness)
