"""Finds the contents of a graph's lookup tables, in its initializers, its vocabulary files and its checkpoint."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from ...errors import Decline
from ...ir import Array, Builder, Graph, Model, Node, Value
from ...ir.inference import MALFORMED
from ...limits import Limits
from ...ops.tables import CONTENTS, FILLERS, NO_CONTENTS, TABLES, identity_of
from ..files import map_file
from .checkpoints import Checkpoint
from .restoring import CALLS, place_of, source_of

_WHOLE_LINE, _LINE_NUMBER = -2, -1
_DEEPEST_CALL = 6
_MOST_STEPS = 64  # nodes that compute one initializer's keys or values
_INSERTS = ("tf.LookupTableInsert", "tf.LookupTableInsertV2")

Pairs = tuple[Array, Array]


class _Scope(NamedTuple):
    """Inside a call: what each of the function's inputs is to its caller."""

    arguments: Mapping[Value, tuple[Value, _Scope]]
    depth: int = 0


class _Filler(NamedTuple):
    node: Node
    scope: _Scope
    table: Node


def fill_tables(
    model: Model,
    checkpoint: Callable[[], Checkpoint | None],
    assets: Sequence[Any],
    folder: Path | None,
    limits: Limits,
) -> None:
    """Note on each table what it holds when the model has been initialized, or why that cannot be told."""
    namesakes = model.graph.find(*TABLES)
    if not namesakes and not any(map(_gives_resource, model.graph.find(*CALLS))):
        return
    files = {asset.tensor_info.name.partition(":")[0]: asset.filename for asset in assets}
    finder = _Finder(model, checkpoint, files, folder, limits)
    initializing = model.graph.ancestors(node for node in model.graph.nodes if "init_all_tables" in node.name)
    fillers: dict[Hashable, list[_Filler]] = {}
    for filler in finder.fillers(model.graph, _Scope({})):
        if filler.node.op in FILLERS or filler.node in initializing:
            fillers.setdefault(identity_of(filler.table), []).append(filler)
    for identity, own in fillers.items():
        try:
            note: dict[str, Any] = {CONTENTS: finder.contents(own)}
        except Decline as reason:
            note = {NO_CONTENTS: str(reason)}
        except MALFORMED as error:
            note = {NO_CONTENTS: f"what it is filled with does not fit it ({error})"}
        for table in {*(filler.table for filler in own), *(n for n in namesakes if identity_of(n) == identity)}:
            table.attrs.update(note)


def _gives_resource(node: Node) -> bool:
    return any(value.dtype == "resource" for value in node.outputs)


class _Finder:
    def __init__(
        self,
        model: Model,
        checkpoint: Callable[[], Checkpoint | None],
        files: Mapping[str, str],
        folder: Path | None,
        limits: Limits,
    ) -> None:
        self._model, self._checkpoint, self._files, self._folder = model, checkpoint, files, folder
        self._builder = Builder(growth=limits.folded_bytes)
        self._steps = 0

    def fillers(self, graph: Graph, scope: _Scope) -> Iterator[_Filler]:
        """The nodes that put something into a table, in this graph and in the functions that it hands a table to."""
        for node in graph.nodes:
            if (node.op in FILLERS or node.op in _INSERTS) and len(node.inputs) > 1:
                if (table := self._source(node.inputs[0], scope)[0].node).op in TABLES:
                    yield _Filler(node, scope, table)
            elif (call := self._called(node, scope)) and any(
                self._source(value, scope)[0].node.op in TABLES for value in node.inputs
            ):
                yield from self.fillers(*call)

    def contents(self, fillers: Sequence[_Filler]) -> Pairs:
        """The sorted keys, and the row of values of each. A key that is given twice keeps its last value."""
        whole = [_distinct(*self._pairs(filler)) for filler in fillers if filler.node.op in FILLERS]
        if not all(all(map(np.array_equal, whole[0], other)) for other in whole[1:]):
            raise Decline("it is filled in several ways, and nothing says which is meant")
        parts = [*whole[:1], *(self._pairs(filler) for filler in fillers if filler.node.op in _INSERTS)]
        return _distinct(*map(np.concatenate, zip(*parts)))

    def _called(self, node: Node, scope: _Scope) -> tuple[Graph, _Scope] | None:
        is_call = node.op in CALLS and scope.depth < _DEEPEST_CALL
        function = self._model.functions.get(str(node.attrs.get("f"))) if is_call else None
        if function is None or len(function.outputs) != len(node.outputs):
            return None
        return function, _Scope({own: (x, scope) for own, x in zip(function.inputs, node.inputs)}, scope.depth + 1)

    def _source(self, value: Value, scope: _Scope) -> tuple[Value, _Scope]:
        """A tensor where it is computed, be that in a caller or in a function that is called."""
        while True:
            value = source_of(value)
            if value in scope.arguments:
                value, scope = scope.arguments[value]
            elif call := self._called(value.node, scope):
                value, scope = call[0].outputs[value.index], call[1]
            else:
                return value, scope

    def _pairs(self, filler: _Filler) -> Pairs:
        node, scope, table = filler
        if "TextFile" in node.op:
            return _vocabulary(node, table, self._vocabulary_file(node.inputs[1], scope))
        self._steps = 0
        keys, values = (self._constant(value, scope).constant() for value in node.inputs[1:])
        keys = keys.reshape(-1)
        unused = [self._constant(value, _Scope({})).constant() for value in table.inputs]
        if any(marker.size != 1 for marker in unused):
            raise Decline("its keys are vectors, and only single numbers and strings are understood")
        values = values.reshape(len(keys), *(table.attrs.get("value_shape") or ()))
        # A dense table saves its empty and its deleted buckets too.
        is_real = np.array([all(key != marker.item() for marker in unused) for key in keys.tolist()], bool)
        return keys[is_real], values[is_real]

    def _constant(self, value: Value, scope: _Scope) -> Value:
        value, scope = self._source(value, scope)
        node, b = value.node, self._builder
        self._steps += 1
        if place := place_of(value):
            saved = self._checkpoint()
            if saved is None:
                raise Decline("its contents were saved in a checkpoint; name that with --checkpoint")
            if place.key not in saved.types or (array := saved.tensor(place.key)) is None:
                raise Decline(f"the checkpoint {saved.prefix.name} does not hold its contents, '{place.key}'")
            return b.const(array)
        variable = self._source(node.inputs[0], scope)[0].node if node.op == "tf.ReadVariableOp" else node
        if (stored := self._model.variables.get(variable.name)) and stored.initial is not None:
            return b.const(stored.initial)
        if value.const is None and node.inputs and self._steps < _MOST_STEPS:
            value = b.copy(node, [self._constant(operand, scope) for operand in node.inputs])[value.index]
        if value.const is None:
            raise Decline(f"it is filled from '{value.label}', which is known only at run time")
        return value

    def _vocabulary_file(self, value: Value, scope: _Scope) -> Path:
        """TensorFlow 2 keeps the path in a variable. Only its last part counts, so no other folder is ever read."""
        value, scope = self._source(value, scope)
        variable = self._source(value.node.inputs[0], scope)[0] if value.node.op == "tf.ReadVariableOp" else value
        written = [user.inputs[1] for user, _ in variable.uses if user.op == "tf.AssignVariableOp"]
        source = source_of(written[0] if written else value)
        self._steps = 0
        path = self._files.get(source.node.name) or self._constant(source, scope).constant().item()
        name = PureWindowsPath(path.decode(errors="replace") if isinstance(path, bytes) else path).name
        places = [self._folder / "assets" / name, self._folder / name] if self._folder else []
        for place in places:
            if place.is_file():
                return place
        raise Decline(f"its vocabulary is missing: put {name} beside the model's file, or in its assets folder")


def _distinct(keys: Array, values: Array) -> Pairs:
    distinct, last = np.unique(keys[::-1], return_index=True)
    return distinct, values[::-1][last]


def _vocabulary(filler: Node, table: Node, path: Path) -> Pairs:
    """A column is a field's number, the whole line, or the line's number."""
    lines = bytes(map_file(path)).replace(b"\r", b"").removesuffix(b"\n").split(b"\n")
    if len(lines) < (size := filler.get("vocab_size", -1)):
        raise Decline(f"it takes {size} lines, and {path.name} has {len(lines)}")
    lines = lines[:size] if size > 0 else lines
    delimiter = filler.get("delimiter", "\t").encode(errors="surrogateescape")

    def column(index: int, dtype: str) -> Array:
        if index == _LINE_NUMBER:
            return np.arange(len(lines), dtype=dtype) + filler.get("offset", 0)
        fields = lines if index == _WHOLE_LINE else [line.split(delimiter)[index] for line in lines]
        return np.array(fields, object) if dtype == "string" else np.array(fields).astype(dtype)

    return column(filler["key_index"], table["key_dtype"]), column(filler["value_index"], table["value_dtype"])
