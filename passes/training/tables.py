"""Lookup tables, whose contents lie outside the graph that reads them."""

from __future__ import annotations

import numpy as np

from surgery.ext import (
    Array,
    Blocker,
    Context,
    Decline,
    Model,
    Node,
    Phase,
    Refusal,
    RuleBuilder,
    Value,
    graph_pass,
    rule,
)

from ..order import Structure
from .vocabulary import tf_ops

_TABLES = tf_ops(
    "HashTable HashTableV2 AnonymousHashTable MutableHashTable MutableHashTableV2 AnonymousMutableHashTable "
    "MutableHashTableOfTensors MutableHashTableOfTensorsV2 AnonymousMutableHashTableOfTensors MutableDenseHashTable "
    "MutableDenseHashTableV2 AnonymousMutableDenseHashTable"
)
_FILLING = ("tf.InitializeTable", "tf.LookupTableImport")
_READS = tf_ops("LookupTableFind LookupTableFindV2 LookupTableSize LookupTableSizeV2")
_SPARSEST = 8  # keys that span more than this many times their number are searched for, not used as positions


@rule("freeze-tables", *_READS, phase=Phase.STRUCTURE, priority=Structure.TABLES)
def look_up_in_constants(node: Node, b: RuleBuilder) -> Value | None:
    """Turn a lookup table that is only read into constants and a gather."""
    handle = node.inputs[0]
    while handle.node.op == "tf.Identity":
        handle = handle.node.inputs[0]
    if handle.node.op != "nn.Table" or not _is_only_read(handle):
        return None
    stored, values = (value.constant() for value in handle.node.inputs)
    keys, first = np.unique(stored, return_index=True)
    if "Size" in node.op:
        return b.const(len(keys), "int64")
    wanted, default = node.inputs[1:]
    if default.static_rank() >= values.ndim:
        raise Decline("it has a default for each key")
    missing = b.op("tf.BroadcastTo", default, [1, *values.shape[1:]]) if values.ndim > 1 else b.reshape(default, [1])
    rows = b.op("tf.ConcatV2", values[first], missing, 0) if len(keys) else missing
    return b.op("tf.GatherV2", rows, _positions(b, keys, wanted), 0)


def _is_only_read(handle: Value) -> bool:
    return all(
        user.op in _READS or (user.op == "tf.Identity" and _is_only_read(user.output)) for user, _ in handle.uses
    )


def _positions(b: RuleBuilder, keys: Array, wanted: Value) -> Value:
    """Where each wanted key is among the sorted `keys`, or their number if it is not there."""
    count = len(keys)
    if wanted.dtype == "string" or not count:
        hits = b.cast(b.op("tf.Equal", b.op("tf.ExpandDims", wanted, -1), keys), "int32")
        return b.op("tf.Sub", count, b.op("tf.Sum", b.op("tf.Mul", hits, count - b.arange(count)), [-1]))
    low, high = int(keys[0]) - 1, int(keys[-1]) + 1
    if high - low <= _SPARSEST * count and max(-low, high) < 1 << 30:
        places = b.full([high - low + 1], count, "int32")
        places[keys - low] = np.arange(count)
        inside = b.cast(b.op("tf.Minimum", b.op("tf.Maximum", wanted, low), high), "int32")
        return b.op("tf.GatherV2", places, b.op("tf.Sub", inside, low), 0)
    table, at = b.const(keys), b.op("tf.Fill", b.op("tf.Shape", wanted), b.const(0))
    for bit in reversed(range((count - 1).bit_length())):  # a binary search for the last key that is not greater
        further = b.op("tf.Minimum", b.op("tf.Add", at, 1 << bit), count - 1)
        at = b.op("tf.SelectV2", b.op("tf.LessEqual", b.op("tf.GatherV2", table, further, 0), wanted), further, at)
    return b.op("tf.SelectV2", b.op("tf.Equal", b.op("tf.GatherV2", table, at, 0), wanted), at, count)


@graph_pass("drop-unused", Phase.STRUCTURE, priority=Structure.SHAPE_CHECK)
def refuse_empty_tables(model: Model, context: Context) -> None:
    """A table is filled by an initializer or from a checkpoint, and the written graph would have neither."""
    tables = [node for node in model.walk() if node.op in _TABLES] if model.dialect == "tf" else []
    # In a graph that came without a checkpoint, a table that is inserted into is state, and starts empty anyway.
    fillers = _FILLING if model.signatures or model.variables else (*_FILLING, "tf.LookupTableInsert")
    if empty := [node for node in tables if not any(user.op.startswith(fillers) for user, _ in node.output.uses)]:
        raise Refusal(f"{model.name} cannot be repaired: a lookup table would be empty.", list(map(_blocker, empty)))


def _blocker(table: Node) -> Blocker:
    found = [value.label for user, _ in table.output.uses if not user.graphs for value in user.outputs]
    advice = f"--inputs {','.join(found)} cuts the model after it; do the lookup in your own code" if found else None
    reason = "the contents of this lookup table cannot be found; they are read only from a SavedModel with signatures"
    return Blocker(table.op.removeprefix("tf."), (table.name,), reason, advice=advice)
