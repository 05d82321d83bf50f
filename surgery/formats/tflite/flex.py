"""Flex ops: a TensorFlow NodeDef, wrapped in a FlexBuffer vector of two strings."""

from __future__ import annotations

from struct import error as OutOfBounds
from struct import pack
from typing import Any

from ...errors import ModelError
from ...ir import Node

PREFIX = "Flex"
_STRING, _VECTOR = 5 << 2 | 2, 10 << 2 | 2  # a FlexBuffer type, with 32-bit lengths


def decode_attributes(options: memoryview, op: str) -> dict[str, Any]:
    from flatbuffers import flexbuffers

    from ..tensorflow import decode_node

    try:
        node_def = bytes(flexbuffers.GetRoot(bytes(options)).AsVector[1].AsStringBytes)
    except (ValueError, TypeError, IndexError, KeyError, OutOfBounds) as error:
        raise ModelError(f"the options of {op} are damaged") from error
    return decode_node(node_def)[1]


def encode_options(node: Node) -> bytes:
    """Written out here because the flexbuffers module takes only UTF-8 as a string, and a NodeDef is binary."""
    from ..tensorflow import encode_node

    data, starts = b"", []
    for text in (node.op.removeprefix("tf.").encode(), encode_node(node)):
        starts.append(len(data) + 4)
        data += pack("<I", len(text)) + text + bytes(4 - len(text) % 4)
    vector = len(data) + 4
    data += pack("<3I2B2x", 2, vector - starts[0], vector + 4 - starts[1], _STRING, _STRING)
    return data + pack("<I2B", len(data) - vector, _VECTOR, 4)
