"""Lookup tables that are filled once and then only read."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ...ir import Array, Node
from ...ops import tables
from .ops import handles
from .values import CannotEvaluate, describe

if TYPE_CHECKING:
    from . import Evaluator


class Table:
    def __init__(self, node: Node) -> None:
        self.node = node
        self.row_shape = tuple(node.attrs.get("value_shape") or ())
        self._rows: dict[Any, Any] | None = None
        if tables.CONTENTS in node.attrs:
            self.fill(*node.attrs[tables.CONTENTS])

    def fill(self, keys: Array, values: Array) -> None:
        """A table that is not mutable keeps what it was given first."""
        pairs = list(zip(keys.reshape(-1).tolist(), values.reshape(keys.size, *self.row_shape)))
        if tables.is_mutable(self.node):
            self._rows = dict(pairs)
        elif self._rows is None:
            self._rows = dict(reversed(pairs))

    @property
    def rows(self) -> dict[Any, Any]:
        if self._rows is None:
            raise CannotEvaluate(f"the contents of the table {describe(self.node)} are not known")
        return self._rows


@handles(*tables.TABLES)
def _table(evaluator: Evaluator, node: Node, *unused_keys: Array) -> list[Any]:
    identity = tables.identity_of(node)
    if identity not in evaluator.tables:
        evaluator.tables[identity] = Table(node)
    return [evaluator.tables[identity]]


@handles(*tables.IMPORTS)
def _import(evaluator: Evaluator, node: Node, table: Table, keys: Array, values: Array) -> list[Any]:
    table.fill(keys, values)
    return []


@handles(*tables.FILLERS - tables.IMPORTS)
def _read_vocabulary(evaluator: Evaluator, node: Node, table: Table, path: Array) -> list[Any]:
    """The reader has done that."""
    return []


@handles(*tables.FINDS)
def _find(evaluator: Evaluator, node: Node, table: Table, keys: Array, default: Array) -> list[Array]:
    """Only a mutable table takes a default for each key."""
    default = default if tables.is_mutable(table.node) else default.reshape(-1)[:1].reshape(())
    found, rows = np.broadcast_to(default, keys.shape + table.row_shape).copy(), table.rows
    for place, key in np.ndenumerate(keys):
        found[place] = rows.get(key, found[place])
    return [found]


@handles(*tables.SIZES)
def _size(evaluator: Evaluator, node: Node, table: Table) -> list[Array]:
    return [np.full([1] if node.op.startswith("tfl.") else [], len(table.rows), np.int64)]
