"""ONNX's ops, defined in the hub's."""
