"""Lookup tables, whose contents lie outside the graph that reads them."""

from __future__ import annotations

from surgery.ext import Blocker, Context, Model, Node, Phase, Refusal, graph_pass

from ..order import Structure
from .vocabulary import tf_ops

_TABLES = tf_ops(
    "HashTable HashTableV2 AnonymousHashTable MutableHashTable MutableHashTableV2 AnonymousMutableHashTable "
    "MutableHashTableOfTensors MutableHashTableOfTensorsV2 AnonymousMutableHashTableOfTensors MutableDenseHashTable "
    "MutableDenseHashTableV2 AnonymousMutableDenseHashTable"
)
_FILLING = ("tf.InitializeTable", "tf.LookupTableImport")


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
    reason = "the contents of a lookup table come from an initializer or a checkpoint, and cannot be frozen"
    return Blocker(table.op.removeprefix("tf."), (table.name,), reason, advice=advice)
