""".onnx files."""
