"""TensorFlow's files, read and written without TensorFlow."""

from __future__ import annotations

from collections.abc import Iterable

from ...ir import Model
from ...limits import Limits
from .flex import decode_node, encode_node
from .naming import tensor_name
from .signatures import OpSignature, is_stateful, op_signature

__all__ = ["OpSignature", "decode_node", "encode_node", "is_stateful", "op_signature", "tensor_name", "write"]


def write(model: Model, limits: Limits) -> Iterable[bytes | memoryview]:
    """The pieces of a .pb file. Whatever cannot be written is refused before the first piece."""
    from .writer import write_graph_def  # most jobs write another format

    return write_graph_def(model, limits)
