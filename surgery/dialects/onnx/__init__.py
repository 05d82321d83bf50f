"""ONNX's ops, defined in hub ops. Importing this package does not import `onnx`; looking up one of its ops does."""

from .names import CAPTURES, FUNCTION, OPSET, SUBGRAPHS, domain_and_type, op_name

__all__ = ["CAPTURES", "FUNCTION", "OPSET", "SUBGRAPHS", "domain_and_type", "op_name"]
