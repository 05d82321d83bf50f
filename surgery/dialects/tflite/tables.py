"""The builtins that look keys up."""

from __future__ import annotations

import numpy as np

from ...errors import Decline
from ...ir import Builder, Node, Type, Value
from ...ir.opspec import OpSpec, parse_operands, register
from ...ops.declare import composite


def _infer_found(node: Node) -> Type:
    return Type(node.inputs[2].dtype, node.inputs[1].shape)


register(OpSpec("tfl.HASHTABLE_FIND", parse_operands("table keys default"), infer=_infer_found, pure=False))


def _infer_lookup(node: Node) -> list[Type]:
    wanted, _, values = node.inputs
    shape = None if wanted.shape is None or values.shape is None else (*wanted.shape, *values.shape[1:])
    return [values.type.with_shape(shape), Type("uint8", wanted.shape)]


@composite("tfl.HASHTABLE_LOOKUP", "wanted:index keys:index values", infer=_infer_lookup)
def _lookup(node: Node, b: Builder) -> list[Value]:
    """A key that is missing gives zeros, and a 0 in the second result."""
    wanted, keys, values = node.inputs
    stored = keys.constant()
    if not stored.size or (stored[1:] <= stored[:-1]).any() or values.dtype == "string":
        raise Decline("it is understood only for keys in rising order, with numbers for values")
    rows = b.op(
        "tf.ConcatV2", values, b.const(b.full([1, *values.static_shape()[1:]], 0, values.dtype), values.type), 0
    )
    hits = b.op("nn.Lookup", wanted, keys, np.append(np.ones(len(stored), np.float32), np.float32(0)))
    if rows.const is not None and not values.type.quant:
        return [b.op("nn.Lookup", wanted, keys, rows), b.cast(hits, "uint8")]
    positions = b.op("nn.Lookup", wanted, keys, b.arange(len(stored) + 1))
    return [b.op("tf.GatherV2", rows, positions, 0), b.cast(hits, "uint8")]
