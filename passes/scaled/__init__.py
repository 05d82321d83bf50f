"""Models that were quantized in ONNX or TensorFlow. docs/quantized-sources.md explains."""
