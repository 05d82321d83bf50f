"""Lookup tables, whose contents lie outside the graph that reads them."""

from __future__ import annotations

import shlex
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from surgery.ext import (
    INPUT,
    Array,
    Blocker,
    Context,
    Effect,
    Model,
    ModelError,
    Node,
    Phase,
    Refusal,
    RuleBuilder,
    Type,
    Value,
    graph_pass,
    replace,
    tables,
)

from ..order import Structure
from .editing import graph_holding
from .passing import Owners, origin_of, owners_of

_HANDING_ON = ("tf.Identity", "tf.IdentityN", "while", "if")
_ACCESSES = ("tf.LookupTable", "tf.InitializeTable", "tfl.HASHTABLE_")


@dataclass
class _Table:
    """The `nodes` that stand for one table, and those that read it, fill it, or do anything else to it."""

    nodes: list[Node] = field(default_factory=list)
    reads: list[Node] = field(default_factory=list)
    fillers: list[Node] = field(default_factory=list)
    others: list[Node] = field(default_factory=list)

    def add_user(self, user: Node, owners: Owners) -> None:
        owner = owners.get(graph_holding(user))
        runs_once = not tables.is_mutable(self.nodes[0]) or (owner is not None and owner.op == "tfl.CALL_ONCE")
        if user.op in tables.FINDS or user.op in tables.SIZES:
            self.reads.append(user)
        else:
            (self.fillers if user.op in tables.FILLERS and runs_once else self.others).append(user)

    def note(self, name: str) -> object:
        return next((node.attrs[name] for node in self.nodes if name in node.attrs), None)

    def contents(self) -> tuple[Array, Array] | None:
        """The sorted keys and their values. A .tflite holds its initializer; for any other the reader found them."""
        if isinstance(found := self.note(tables.CONTENTS), tuple):
            return found
        given = [[origin_of(value, {}).const for value in filler.inputs[1:]] for filler in self.fillers]
        arrays = [[array for array in pair if array is not None] for pair in given]
        if not arrays or any(len(pair) != 2 or not all(map(np.array_equal, pair, arrays[0])) for pair in arrays):
            return None
        (keys, values), table = arrays[0], self.nodes[0]
        step = -1 if tables.is_mutable(table) else 1  # which of a key's values counts
        distinct, chosen = np.unique(keys.reshape(-1)[::step], return_index=True)
        return distinct, values.reshape(keys.size, *(table.attrs.get("value_shape") or ()))[::step][chosen]


@graph_pass("freeze-tables", Phase.STRUCTURE, priority=Structure.TABLES)
def freeze_tables(model: Model, context: Context) -> None:
    """Turn a lookup table that is only read into constants and a search."""
    if not model.find(*tables.TABLES):
        return
    found, unclear = _tables_of(model)
    blockers = []
    for table in found:
        # A .tflite carries its own initializer, so there a table stays if the target has its ops.
        members = [*table.nodes, *table.reads, *table.fillers]
        if model.dialect == "tfl" and table.reads and not any(map(context.target.objection, members)):
            continue
        try:
            is_frozen = not (table.others or unclear) and _freeze(table, context)
        except ValueError as error:
            raise ModelError(f"the lookup table '{table.nodes[0].name}' is damaged: {error}") from error
        if not is_frozen and model.dialect == "tf" and not _fills_itself(table, model):
            blockers.append(_blocker(table, unclear))
    if blockers:
        raise Refusal(f"{model.name} cannot be repaired: a lookup table would lose its contents.", blockers)
    for call in [node for node in model.find("tfl.CALL_ONCE") if not node.graphs[0].nodes]:
        graph_holding(call).remove(call)
        context.record([call])


def _tables_of(model: Model) -> tuple[list[_Table], list[Node]]:
    """The tables, and the nodes that use one which is chosen at run time."""
    nodes, owners = list(model.walk()), owners_of(model)
    found: dict[Hashable, _Table] = {}
    unclear = []
    for node in nodes:
        if node.op in tables.TABLES:
            found.setdefault(tables.identity_of(node), _Table()).nodes.append(node)
    for user in nodes:
        for slot, value in enumerate(() if user.op in _HANDING_ON else user.inputs):
            source = origin_of(value, owners).node
            is_handle = value.dtype == "resource" or (slot == 0 and user.op.startswith(_ACCESSES))
            if source.op in tables.TABLES and slot:
                found[tables.identity_of(source)].others.append(user)
            elif source.op in tables.TABLES:
                found[tables.identity_of(source)].add_user(user, owners)
            elif is_handle and (source.graphs or (source.op == INPUT and source.graph in owners)):
                unclear.append(user)
    return list(found.values()), unclear


def _freeze(table: _Table, context: Context) -> bool:
    """Returns whether its contents are known, as far as they are needed."""
    contents = table.contents()
    for read in table.reads:
        if contents is None:
            return False
        b, (keys, values) = RuleBuilder(context), contents
        _check_operands(read, keys, values)
        if read.op in tables.SIZES:
            replace(read, b, b.const([len(keys)] if read.op.startswith("tfl.") else len(keys), "int64"))
        else:
            replace(read, b, _found(b, read, keys, values, tables.is_mutable(table.nodes[0])))
    for filler in table.fillers:
        graph, sources = graph_holding(filler), [value.node for value in filler.inputs]
        graph.remove(filler)
        context.record([filler, *graph.remove_if_unused(sources)])
    for node in table.nodes:
        if node.graph is not None:  # a loop may still carry it, until that is tidied
            node.effect = Effect.READS
            context.record(node.graph.remove_if_unused([node]))
    return True


def _check_operands(read: Node, keys: Array, values: Array) -> None:
    wanted = [Type.of(array).dtype for array in (keys, values) if read.op in tables.FINDS]
    given = [value.dtype for value in read.inputs[1:]]
    if (
        len(read.outputs) != 1
        or len(given) != len(wanted)
        or any(a not in (b, "unknown") for a, b in zip(given, wanted))
    ):
        raise ValueError(f"it holds {Type.of(values)} by {Type.of(keys)}, which does not fit '{read.name}'")


def _found(b: RuleBuilder, find: Node, keys: Array, values: Array, takes_many_defaults: bool) -> Value:
    _, wanted, default = find.inputs
    default, row = origin_of(default, {}), values.shape[1:]
    if not takes_many_defaults and default.rank != 0:
        default = b.op("tf.GatherV2", b.reshape(default, [-1]), 0, 0)
    if not len(keys):
        return b.op("tf.BroadcastTo", default, b.op("tf.ConcatV2", b.op("tf.Shape", wanted), np.int32(row), 0))
    if default.const is not None and default.const.ndim <= len(row):
        return b.op("nn.Lookup", wanted, keys, np.concatenate([values, np.broadcast_to(default.const, (1, *row))]))
    hits = (np.arange(len(keys) + 1) < len(keys)).astype(np.float32).reshape(-1, *[1] * len(row))
    is_found = b.op("tf.Greater", b.op("nn.Lookup", wanted, keys, hits), b.const(0.5))
    return b.op("tf.SelectV2", is_found, b.op("nn.Lookup", wanted, keys, np.concatenate([values, values[:1]])), default)


def _fills_itself(table: _Table, model: Model) -> bool:
    """Whether the table can stay in a graph as it is. If nothing was saved, one that is written to starts empty."""
    if table.note(tables.CONTENTS) is not None or any("TextFile" in node.op for node in table.fillers):
        return False
    if table.fillers:
        return True
    is_saved = model.signatures or model.variables or table.note(tables.NO_CONTENTS)
    return not is_saved and any(map(_changes, table.others))


def _changes(user: Node) -> bool:
    return user.op.startswith(("tf.LookupTableInsert", "tf.LookupTableImport", "tf.LookupTableRemove"))


def _blocker(table: _Table, unclear: list[Node]) -> Blocker:
    node = table.nodes[0]
    results = [value.label for read in table.reads for value in read.outputs if read.graph is node.graph]
    advice = f"--inputs {shlex.quote(','.join(results))} cuts the model after it; do the lookup in your own code"
    user = next(iter([*filter(_changes, table.others), *table.others, *unclear]), None)
    if user is None:
        reason = str(table.note(tables.NO_CONTENTS) or "the file holds nothing that fills it")
    elif user in unclear:
        reason = f"which table '{user.name}' uses is decided at run time"
    else:
        does = "changes it at run time" if _changes(user) else "needs the table itself"
        reason = f"{user.op.removeprefix('tf.')} '{user.name}' {does}"
    return Blocker(node.op.removeprefix("tf."), (node.name,), reason, advice=advice if results else None)
