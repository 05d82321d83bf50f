"""Repairs of TFLite's own forms: quantized weights, op versions and fused ops."""

from surgery.rewrite import Pass

PASSES: list[Pass] = []
