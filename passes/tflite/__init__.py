"""Repairs of TFLite's own forms: quantized weights, op versions and fused ops."""

from surgery.rewrite import Pass, passes_in

from . import conversions, features, fusion, signedness, simulation, weights

PASSES: list[Pass] = passes_in(fusion, weights, features, conversions, simulation, signedness)
