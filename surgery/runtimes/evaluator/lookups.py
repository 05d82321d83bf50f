"""Lookup tables whose contents are known. A table is a dict from each key to its row of values."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ...ir import Array, Node
from .ops import handles

if TYPE_CHECKING:
    from . import Evaluator


@handles("nn.Table")
def _table(evaluator: Evaluator, node: Node, keys: Array, values: Array) -> list[Any]:
    return [dict(zip(keys.tolist(), values, strict=True))]


@handles("tf.LookupTableFind", "tf.LookupTableFindV2")
def _find(evaluator: Evaluator, node: Node, table: dict[Any, Any], keys: Array, default: Array) -> list[Array]:
    row = np.shape(next(iter(table.values()), default))
    found = np.broadcast_to(default, keys.shape + row).copy()
    for place, key in np.ndenumerate(keys):
        found[place] = table.get(key, found[place])
    return [found]


@handles("tf.LookupTableSize", "tf.LookupTableSizeV2")
def _size(evaluator: Evaluator, node: Node, table: dict[Any, Any]) -> list[Array]:
    return [np.array(len(table), np.int64)]
