"""TensorFlow's files, read and written without TensorFlow."""

from .flex import decode_node, encode_node
from .naming import tensor_name
from .signatures import OpSignature, is_stateful, op_signature
from .writer import write

__all__ = ["OpSignature", "decode_node", "encode_node", "is_stateful", "op_signature", "tensor_name", "write"]
