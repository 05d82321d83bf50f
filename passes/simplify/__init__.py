"""Folding and algebra."""

from surgery.rewrite import Pass, passes_in

from . import (
    algebra,
    constants,
    duplicates,
    onnx_activations,
    onnx_batch_norm,
    onnx_raising,
    onnx_sizes,
    rows,
    transposes,
)

PASSES: list[Pass] = passes_in(
    constants,
    algebra,
    rows,
    duplicates,
    onnx_raising,
    onnx_sizes,
    onnx_batch_norm,
    onnx_activations,
    transposes,
)
