"""Lookup tables: the ops that make, fill and read one, and the lookup in constants that a table is frozen into."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from ..ir import Array, Node, Type
from .declare import primitive


def _in_both_versions(names: str) -> list[str]:
    return [f"tf.{name}{version}" for name in names.split() for version in ("", "V2")]


_KINDS = "HashTable MutableHashTable MutableHashTableOfTensors MutableDenseHashTable"
TABLES = frozenset([*_in_both_versions(_KINDS), *(f"tf.Anonymous{kind}" for kind in _KINDS.split()), "tfl.HASHTABLE"])
IMPORTS = frozenset([*_in_both_versions("InitializeTable LookupTableImport"), "tfl.HASHTABLE_IMPORT"])
FILLERS = IMPORTS.union(_in_both_versions("InitializeTableFromTextFile"))
FINDS = frozenset([*_in_both_versions("LookupTableFind"), "tfl.HASHTABLE_FIND"])
SIZES = frozenset([*_in_both_versions("LookupTableSize"), "tfl.HASHTABLE_SIZE"])

# Attributes that a reader gives a table which is filled before the first run: its keys and values, or else the reason.
CONTENTS, NO_CONTENTS = "contents", "no_contents"


def identity_of(table: Node) -> Hashable:
    """Nodes for which this is equal stand for one table."""
    if table.op == "tfl.HASHTABLE":
        return int(table.get("table_id", 0))
    name = table.attrs.get("shared_name") or (table.attrs.get("use_node_name_sharing") and table.name)
    return (table.attrs.get("container"), name) if name else table


def is_mutable(table: Node) -> bool:
    return "Mutable" in table.op


def _infer_lookup(node: Node) -> Type:
    wanted, _, rows = node.inputs
    return Type(rows.dtype, None if wanted.shape is None else (*wanted.shape, *rows.static_shape()[1:]))


@primitive("nn.Lookup", "wanted keys rows", _infer_lookup)
def _lookup(node: Node, wanted: Array, keys: Array, rows: Array) -> Array:
    """The keys are sorted and distinct, and there is at least one. A further, last row is for any other key."""
    wanted = wanted.astype(keys.dtype)
    nearest = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.asarray(rows[np.where(keys[nearest] == wanted, nearest, len(keys))], rows.dtype)
