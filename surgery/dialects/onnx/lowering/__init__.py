"""Hub ops as ONNX ops."""
