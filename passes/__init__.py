"""The built-in repairs. The core finds `PASSES` by entry point, as it would a third party's."""

from surgery.rewrite import Pass, passes_in

from . import control, decompose, interface, lowering, simplify, tflite, training, weights

PASSES: list[Pass] = [
    *interface.PASSES,
    *training.PASSES,
    *simplify.PASSES,
    *control.PASSES,
    *weights.PASSES,
    *tflite.PASSES,
    *decompose.PASSES,
    *passes_in(lowering),
]
